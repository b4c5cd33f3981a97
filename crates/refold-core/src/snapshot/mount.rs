//! Shows every snapshot as a read-only folder, through FUSE.
//!
//! A folder gets its inodes when it is first looked into, and keeps them. Snapshots never change,
//! so the kernel may cache all but the top folder for good.

use std::ffi::OsStr;
use std::io;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, RwLock};
use std::time::{Duration, Instant, SystemTime};

use foldhash::HashMap;
use fuser::{
    Config, Errno, FileAttr, FileHandle, FileType, Filesystem, FopenFlags, Generation, INodeNo,
    LockOwner, MountOption, OpenFlags, ReplyAttr, ReplyData, ReplyDirectory, ReplyEmpty,
    ReplyEntry, ReplyOpen, Request, Session, SessionUnmounter,
};

use super::entry::{Entry, Time};
use super::open_file::OpenFile;
use super::reader::Reader;

const FOR_GOOD: Duration = Duration::from_secs(86_400);
const FOR_NOW: Duration = Duration::from_secs(1);
const THREADS: usize = 4;
const TOP: u64 = 1;
const LATEST: u64 = 2;

pub struct Root {
    pub id: String,
    pub time: Time,
    pub entry: Entry,
    /// Whether the link `latest` leads to it. If that is so of none, there is no link.
    pub is_latest: bool,
}

/// Gives the snapshots that there are now.
type Roots = Box<dyn Fn() -> io::Result<Vec<Root>> + Send + Sync>;
/// Is told why a request has failed. Its caller only learns that it has.
type Warn = Box<dyn Fn(String) + Send + Sync>;

pub struct Mount {
    session: Mutex<Option<Session<Folders>>>,
    unmounter: Mutex<SessionUnmounter>,
}

impl Mount {
    pub fn new(reader: Arc<Reader>, folder: &Path, roots: Roots, warn: Warn) -> io::Result<Self> {
        let mut config = Config::default();
        config.mount_options = vec![MountOption::RO, MountOption::FSName("refold".into())];
        config.n_threads = Some(THREADS);
        let (user, group) =
            (rustix::process::geteuid().as_raw(), rustix::process::getegid().as_raw());
        let since = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let time = Time { seconds: since.as_secs() as i64, nanos: 0 };
        let own = |name: &[u8], mode| {
            let entry =
                Entry { name: name.into(), mode, user, group, mtime: time, ..Entry::default() };
            Node { entry: Arc::new(entry), parent: TOP, taken: time, children: None }
        };
        let nodes = vec![own(b"", 0), own(b"", 0o040_555), own(b"latest", 0o120_777)];
        let (top, files, handles) = Default::default();
        let folders =
            Folders { reader, roots, warn, nodes: RwLock::new(nodes), top, files, handles };
        let mut session = Session::new(folders, folder, &config)?;
        let unmounter = Mutex::new(session.unmount_callable());
        Ok(Self { session: Mutex::new(Some(session)), unmounter })
    }

    /// Until it is unmounted, by `unmount` or from outside.
    pub fn serve(&self) -> io::Result<()> {
        let session = self.session.lock().unwrap().take();
        session.map_or(Ok(()), Session::run)
    }

    pub fn unmount(&self) -> io::Result<()> {
        self.unmounter.lock().unwrap().unmount()
    }
}

#[derive(Clone)]
struct Node {
    entry: Arc<Entry>,
    parent: u64,
    /// When its snapshot was taken. As the ctime, it tells one snapshot's files from another's.
    taken: Time,
    /// In the order of their names.
    children: Option<Range<u64>>,
}

#[derive(Default)]
struct Top {
    listed: Option<Instant>,
    current: Vec<u64>,
    latest: Option<u64>,
    by_id: HashMap<String, u64>,
}

struct Folders {
    reader: Arc<Reader>,
    roots: Roots,
    warn: Warn,
    /// By inode.
    nodes: RwLock<Vec<Node>>,
    top: Mutex<Top>,
    files: RwLock<HashMap<u64, Arc<OpenFile>>>,
    handles: AtomicU64,
}

type Answer<T> = Result<T, Errno>;

impl Folders {
    fn node(&self, inode: u64) -> Answer<Node> {
        self.nodes.read().unwrap().get(inode as usize).cloned().ok_or(Errno::ENOENT)
    }

    fn or_failure<T>(&self, inode: u64, read: crate::Result<Option<T>>) -> Answer<T> {
        let cause = match read {
            Ok(Some(value)) => return Ok(value),
            Ok(None) => "it is damaged or missing in the repository".to_owned(),
            Err(error) => error.to_string(),
        };
        let above = |node: &Node| self.node(node.parent).ok().filter(|_| node.parent != TOP);
        let mut names: Vec<_> = std::iter::successors(self.node(inode).ok(), above).collect();
        names.reverse();
        let names: Vec<_> = names.iter().map(|n| String::from_utf8_lossy(&n.entry.name)).collect();
        (self.warn)(format!("cannot read {}: {cause}", names.join("/")));
        Err(Errno::EIO)
    }

    /// A name that is not there yet is worth a new look at once.
    fn top(&self, wanted: Option<&OsStr>) -> Answer<MutexGuard<'_, Top>> {
        let mut top = self.top.lock().unwrap();
        let is_id = |name: &&str| name.len() == 16 && name.bytes().all(|b| b.is_ascii_hexdigit());
        let id = wanted.and_then(OsStr::to_str).filter(is_id);
        let is_new = id.is_some_and(|id| !top.by_id.contains_key(id));
        if is_new || top.listed.is_none_or(|listed| listed.elapsed() > FOR_NOW) {
            let roots = self.or_failure(TOP, (self.roots)().map(Some).map_err(Into::into))?;
            let mut nodes = self.nodes.write().unwrap();
            let latest = roots.iter().position(|root| root.is_latest);
            let inode_of = |Root { id, time, mut entry, .. }| {
                entry.name = id.as_bytes().into();
                *top.by_id.entry(id).or_insert_with(|| {
                    nodes.push(Node {
                        entry: Arc::new(entry),
                        parent: TOP,
                        taken: time,
                        children: None,
                    });
                    nodes.len() as u64 - 1
                })
            };
            let current: Vec<_> = roots.into_iter().map(inode_of).collect();
            top.latest = latest.map(|at| current[at]);
            (top.current, top.listed) = (current, Some(Instant::now()));
        }
        Ok(top)
    }

    fn top_folder(&self, wanted: Option<&OsStr>) -> Answer<Vec<u64>> {
        let top = self.top(wanted)?;
        Ok(top.current.iter().copied().chain(top.latest.and(Some(LATEST))).collect())
    }

    fn children(&self, inode: u64) -> Answer<Range<u64>> {
        let folder = self.node(inode)?;
        if let Some(children) = folder.children {
            return Ok(children);
        }
        let listing = self.or_failure(inode, self.reader.listing(&folder.entry))?;
        let mut nodes = self.nodes.write().unwrap();
        if let Some(children) = nodes[inode as usize].children.clone() {
            return Ok(children);
        }
        let (start, taken) = (nodes.len() as u64, folder.taken);
        let node = |entry| Node { entry: Arc::new(entry), parent: inode, taken, children: None };
        nodes.extend(listing.into_iter().map(node));
        let children = start..nodes.len() as u64;
        nodes[inode as usize].children = Some(children.clone());
        Ok(children)
    }

    fn find(&self, parent: u64, name: &OsStr) -> Answer<u64> {
        if parent == TOP {
            let has_name =
                |&inode: &u64| self.node(inode).is_ok_and(|n| *n.entry.name == *name.as_bytes());
            return self.top_folder(Some(name))?.into_iter().find(has_name).ok_or(Errno::ENOENT);
        }
        let Range { start, end } = self.children(parent)?;
        let nodes = &self.nodes.read().unwrap()[start as usize..end as usize];
        let at = nodes.binary_search_by(|node| (*node.entry.name).cmp(name.as_bytes()));
        at.map(|at| start + at as u64).map_err(|_| Errno::ENOENT)
    }

    fn target(&self, inode: u64) -> Answer<Vec<u8>> {
        if inode == LATEST {
            let latest = self.top(None)?.latest.ok_or(Errno::ENOENT)?;
            return Ok(self.node(latest)?.entry.name.to_vec());
        }
        self.or_failure(inode, self.reader.content(&self.node(inode)?.entry.content))
    }

    fn attributes(&self, inode: u64) -> Answer<FileAttr> {
        let Node { entry, taken, .. } = self.node(inode)?;
        let (mtime, size) = (entry.mtime.system(), entry.content.size);
        Ok(FileAttr {
            ino: INodeNo(inode),
            size,
            blocks: size.div_ceil(512),
            atime: mtime,
            mtime,
            ctime: taken.system(),
            crtime: mtime,
            kind: kind(&entry),
            perm: (entry.mode & 0o7777) as u16,
            // For a folder, this tells `find` that its subfolders have not been counted.
            nlink: 1,
            uid: entry.user,
            gid: entry.group,
            rdev: 0,
            flags: 0,
            blksize: 1 << 20,
        })
    }

    fn list(&self, inode: u64, offset: u64, reply: &mut ReplyDirectory) -> Answer<()> {
        let children: Box<dyn Iterator<Item = u64>> = match inode {
            TOP => Box::new(self.top_folder(None)?.into_iter()),
            _ => Box::new(self.children(inode)?),
        };
        let all = [inode, self.node(inode)?.parent].into_iter().chain(children);
        for (at, child) in all.enumerate().skip(offset as usize) {
            let entry = self.node(child)?.entry;
            let name = [&b"."[..], b".."].get(at).copied().unwrap_or(&entry.name);
            if reply.add(INodeNo(child), at as u64 + 1, kind(&entry), OsStr::from_bytes(name)) {
                break;
            }
        }
        Ok(())
    }

    fn open_file(&self, inode: u64) -> Answer<u64> {
        let chunks =
            self.or_failure(inode, self.reader.chunks(&self.node(inode)?.entry.content))?;
        let handle = self.handles.fetch_add(1, Ordering::Relaxed);
        let file = Arc::new(OpenFile::new(self.reader.clone(), chunks));
        self.files.write().unwrap().insert(handle, file);
        Ok(handle)
    }
}

fn kind(entry: &Entry) -> FileType {
    match (entry.is_folder(), entry.is_link()) {
        (true, _) => FileType::Directory,
        (_, true) => FileType::Symlink,
        _ => FileType::RegularFile,
    }
}

impl Filesystem for Folders {
    fn lookup(&self, _: &Request, parent: INodeNo, name: &OsStr, reply: ReplyEntry) {
        let lasting = if parent.0 == TOP { &FOR_NOW } else { &FOR_GOOD };
        match self.find(parent.0, name).and_then(|inode| self.attributes(inode)) {
            Ok(attributes) => reply.entry(lasting, &attributes, Generation(0)),
            Err(error) => reply.error(error),
        }
    }

    fn getattr(&self, _: &Request, inode: INodeNo, _: Option<FileHandle>, reply: ReplyAttr) {
        match self.attributes(inode.0) {
            Ok(attributes) => reply.attr(&FOR_GOOD, &attributes),
            Err(error) => reply.error(error),
        }
    }

    fn readlink(&self, _: &Request, inode: INodeNo, reply: ReplyData) {
        match self.target(inode.0) {
            Ok(target) => reply.data(&target),
            Err(error) => reply.error(error),
        }
    }

    fn readdir(
        &self,
        _: &Request,
        inode: INodeNo,
        _: FileHandle,
        offset: u64,
        mut reply: ReplyDirectory,
    ) {
        match self.list(inode.0, offset, &mut reply) {
            Ok(()) => reply.ok(),
            Err(error) => reply.error(error),
        }
    }

    fn open(&self, _: &Request, inode: INodeNo, _: OpenFlags, _: bool, reply: ReplyOpen) {
        match self.open_file(inode.0) {
            Ok(handle) => reply.opened(FileHandle(handle), FopenFlags::FOPEN_KEEP_CACHE),
            Err(error) => reply.error(error),
        }
    }

    fn read(
        &self,
        _: &Request,
        inode: INodeNo,
        handle: FileHandle,
        offset: u64,
        size: u32,
        _: OpenFlags,
        _: Option<LockOwner>,
        reply: ReplyData,
    ) {
        let file = self.files.read().unwrap().get(&handle.0).cloned().ok_or(Errno::EBADF);
        match file.and_then(|file| self.or_failure(inode.0, file.read(offset, size.into()))) {
            Ok(bytes) => reply.data(&bytes),
            Err(error) => reply.error(error),
        }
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
        self.files.write().unwrap().remove(&handle.0);
        reply.ok();
    }
}
