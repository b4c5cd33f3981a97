//! Turns the kernel's requests into calls on `Folders`, and their answers into replies.
//!
//! Every change comes through the kernel, so it may cache all but a top folder of snapshots for good.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use fuser::{
    BsdFileFlags, Errno, FileHandle, Filesystem, FopenFlags, Generation, INodeNo, LockOwner,
    OpenAccMode, OpenFlags, Owner, RenameFlags, ReplyAttr, ReplyCreate, ReplyData, ReplyDirectory,
    ReplyEmpty, ReplyEntry, ReplyOpen, ReplyStatfs, ReplyWrite, ReplyXattr, Request, TimeOrNow,
    WriteFlags,
};

use super::edits::{Attributes, Place};
use super::folders::{Folders, LONGEST_NAME};
use super::top::FOR_NOW;
use super::tree::{Answer, TOP};
use crate::snapshot::entry::{FOLDER, LINK};

const FOR_GOOD: Duration = Duration::from_secs(86_400);

pub(super) struct Fuse(pub Arc<Folders>);

/// Sends an answer: its value in the way given, or else its error.
macro_rules! send {
    ($reply:ident, $answer:expr) => {
        send!($reply, $answer, () => $reply.ok())
    };
    ($reply:ident, $answer:expr, $value:pat => $send:expr) => {
        match $answer {
            Ok($value) => $send,
            Err(error) => $reply.error(error),
        }
    };
}

fn at(folder: INodeNo, name: &OsStr) -> Place<'_> {
    (folder.0, name.as_bytes())
}

fn send_xattr(reply: ReplyXattr, room: u32, bytes: Answer<Vec<u8>>) {
    send!(reply, bytes, bytes => match room {
        0 => reply.size(bytes.len() as u32),
        _ if bytes.len() > room as usize => reply.error(Errno::ERANGE),
        _ => reply.data(&bytes),
    })
}

impl Fuse {
    fn lasting(&self, folder: u64) -> &'static Duration {
        if folder == TOP && self.0.top.is_some() { &FOR_NOW } else { &FOR_GOOD }
    }

    fn send_entry(&self, reply: ReplyEntry, folder: INodeNo, inode: Answer<u64>) {
        let attributes = inode.and_then(|inode| self.0.attributes(inode));
        send!(reply, attributes, found => reply.entry(self.lasting(folder.0), &found, Generation(0)))
    }
}

impl Filesystem for Fuse {
    fn lookup(&self, _: &Request, folder: INodeNo, name: &OsStr, reply: ReplyEntry) {
        self.send_entry(reply, folder, self.0.find(folder.0, name.as_bytes()));
    }

    fn getattr(&self, _: &Request, inode: INodeNo, _: Option<FileHandle>, reply: ReplyAttr) {
        send!(reply, self.0.attributes(inode.0), found => reply.attr(&FOR_GOOD, &found))
    }

    fn setattr(
        &self,
        _: &Request,
        inode: INodeNo,
        mode: Option<u32>,
        user: Option<u32>,
        group: Option<u32>,
        size: Option<u64>,
        _atime: Option<TimeOrNow>,
        mtime: Option<TimeOrNow>,
        _: Option<SystemTime>,
        _: Option<FileHandle>,
        _: Option<SystemTime>,
        _: Option<SystemTime>,
        _: Option<SystemTime>,
        _: Option<BsdFileFlags>,
        _: bool,
        reply: ReplyAttr,
    ) {
        let mtime = mtime.map(|time| match time {
            TimeOrNow::SpecificTime(time) => time.into(),
            TimeOrNow::Now => SystemTime::now().into(),
        });
        let set = self.0.set_attributes(inode.0, Attributes { mode, user, group, size, mtime });
        send!(reply, set.and_then(|()| self.0.attributes(inode.0)), now => reply.attr(&FOR_GOOD, &now))
    }

    fn readlink(&self, _: &Request, inode: INodeNo, reply: ReplyData) {
        send!(reply, self.0.target(inode.0), target => reply.data(&target))
    }

    fn mknod(
        &self,
        _: &Request,
        folder: INodeNo,
        name: &OsStr,
        mode: u32,
        _: u32,
        _: u32,
        _: Owner,
        reply: ReplyEntry,
    ) {
        self.send_entry(reply, folder, self.0.make(at(folder, name), mode, None));
    }

    fn mkdir(
        &self,
        _: &Request,
        folder: INodeNo,
        name: &OsStr,
        mode: u32,
        _: u32,
        _: Owner,
        reply: ReplyEntry,
    ) {
        self.send_entry(reply, folder, self.0.make(at(folder, name), FOLDER | mode, None));
    }

    fn symlink(
        &self,
        _: &Request,
        folder: INodeNo,
        name: &OsStr,
        target: &Path,
        _: Owner,
        reply: ReplyEntry,
    ) {
        let target = Some(target.as_os_str().as_bytes());
        self.send_entry(reply, folder, self.0.make(at(folder, name), LINK | 0o777, target));
    }

    fn link(&self, _: &Request, inode: INodeNo, folder: INodeNo, name: &OsStr, reply: ReplyEntry) {
        self.send_entry(reply, folder, self.0.link(inode.0, at(folder, name)));
    }

    fn create(
        &self,
        _: &Request,
        folder: INodeNo,
        name: &OsStr,
        mode: u32,
        _: u32,
        _: i32,
        _: bool,
        _: Owner,
        reply: ReplyCreate,
    ) {
        let made = self.0.make(at(folder, name), mode, None);
        let opened =
            made.and_then(|inode| Ok((self.0.attributes(inode)?, self.0.open(inode, true)?)));
        send!(reply, opened, (attributes, handle) => {
            let flags = FopenFlags::FOPEN_KEEP_CACHE;
            reply.created(&FOR_GOOD, &attributes, Generation(0), FileHandle(handle), flags)
        })
    }

    fn unlink(&self, _: &Request, folder: INodeNo, name: &OsStr, reply: ReplyEmpty) {
        send!(reply, self.0.remove(at(folder, name)))
    }

    fn rmdir(&self, _: &Request, folder: INodeNo, name: &OsStr, reply: ReplyEmpty) {
        send!(reply, self.0.remove(at(folder, name)))
    }

    fn rename(
        &self,
        _: &Request,
        folder: INodeNo,
        name: &OsStr,
        new_folder: INodeNo,
        new_name: &OsStr,
        flags: RenameFlags,
        _: Option<Owner>,
        reply: ReplyEmpty,
    ) {
        send!(reply, self.0.rename(at(folder, name), at(new_folder, new_name), flags))
    }

    fn open(&self, _: &Request, inode: INodeNo, flags: OpenFlags, _: bool, reply: ReplyOpen) {
        let writes = flags.acc_mode() != OpenAccMode::O_RDONLY;
        let quiet = if writes { FopenFlags::empty() } else { FopenFlags::FOPEN_NOFLUSH };
        send!(reply, self.0.open(inode.0, writes), handle => {
            reply.opened(FileHandle(handle), FopenFlags::FOPEN_KEEP_CACHE | quiet)
        })
    }

    fn read(
        &self,
        _: &Request,
        _: INodeNo,
        handle: FileHandle,
        offset: u64,
        len: u32,
        _: OpenFlags,
        _: Option<LockOwner>,
        reply: ReplyData,
    ) {
        send!(reply, self.0.read(handle.0, offset, len), bytes => reply.data(&bytes))
    }

    fn write(
        &self,
        _: &Request,
        _: INodeNo,
        handle: FileHandle,
        offset: u64,
        bytes: &[u8],
        _: WriteFlags,
        _: OpenFlags,
        _: Option<LockOwner>,
        reply: ReplyWrite,
    ) {
        send!(reply, self.0.write(handle.0, offset, bytes), len => reply.written(len as u32))
    }

    fn flush(&self, _: &Request, inode: INodeNo, _: FileHandle, _: LockOwner, reply: ReplyEmpty) {
        send!(reply, self.0.settle(inode.0, false))
    }

    fn release(
        &self,
        _: &Request,
        _: INodeNo,
        handle: FileHandle,
        _: OpenFlags,
        _: Option<LockOwner>,
        _: bool,
        reply: ReplyEmpty,
    ) {
        send!(reply, self.0.close(handle.0))
    }

    fn fsync(&self, _: &Request, inode: INodeNo, _: FileHandle, _: bool, reply: ReplyEmpty) {
        send!(reply, self.0.settle(inode.0, true))
    }

    fn opendir(&self, _: &Request, _: INodeNo, _: OpenFlags, reply: ReplyOpen) {
        reply.opened(FileHandle(self.0.new_handle()), FopenFlags::empty());
    }

    fn readdir(
        &self,
        _: &Request,
        inode: INodeNo,
        handle: FileHandle,
        offset: u64,
        mut reply: ReplyDirectory,
    ) {
        send!(reply, self.0.listing(inode.0, handle.0, offset == 0), listing => {
            for (at, (name, child, kind)) in listing.iter().enumerate().skip(offset as usize) {
                if reply.add(INodeNo(*child), at as u64 + 1, *kind, OsStr::from_bytes(name)) {
                    break;
                }
            }
            reply.ok()
        })
    }

    fn releasedir(
        &self,
        _: &Request,
        _: INodeNo,
        handle: FileHandle,
        _: OpenFlags,
        reply: ReplyEmpty,
    ) {
        self.0.close_folder(handle.0);
        reply.ok();
    }

    fn fsyncdir(&self, _: &Request, inode: INodeNo, _: FileHandle, _: bool, reply: ReplyEmpty) {
        send!(reply, self.0.settle(inode.0, true))
    }

    /// The room is that of the disk on which changes are staged.
    fn statfs(&self, _: &Request, _: INodeNo, reply: ReplyStatfs) {
        let longest = LONGEST_NAME as u32;
        match self.0.journal.as_ref().and_then(|journal| rustix::fs::statvfs(journal.folder()).ok())
        {
            Some(disk) => {
                let (blocks, files, unit) = (disk.f_blocks, disk.f_files, disk.f_frsize as u32);
                reply.statfs(
                    blocks,
                    disk.f_bfree,
                    disk.f_bavail,
                    files,
                    disk.f_ffree,
                    unit,
                    longest,
                    unit,
                )
            }
            None => reply.statfs(0, 0, 0, 0, 0, 512, longest, 512),
        }
    }

    fn getxattr(&self, _: &Request, inode: INodeNo, name: &OsStr, room: u32, reply: ReplyXattr) {
        send_xattr(reply, room, self.0.xattr(inode.0, name.as_bytes()));
    }

    fn listxattr(&self, _: &Request, inode: INodeNo, room: u32, reply: ReplyXattr) {
        send_xattr(reply, room, self.0.xattr_names(inode.0));
    }

    fn setxattr(
        &self,
        _: &Request,
        inode: INodeNo,
        name: &OsStr,
        value: &[u8],
        flags: i32,
        _: u32,
        reply: ReplyEmpty,
    ) {
        send!(reply, self.0.set_xattr(inode.0, name.as_bytes(), Some(value), flags))
    }

    fn removexattr(&self, _: &Request, inode: INodeNo, name: &OsStr, reply: ReplyEmpty) {
        send!(reply, self.0.set_xattr(inode.0, name.as_bytes(), None, 0))
    }
}
