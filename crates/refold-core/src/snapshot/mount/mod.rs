//! Shows snapshots as folders through FUSE: all of them read-only, or one of them writable.
//!
//! `tree` has the nodes, which `folders` reads and `edits` changes. A file's bytes are in `data`.
//! Changes are staged on the local disk, as files and a `journal` of `facts`, until `save` stores
//! them. `fuse` only translates.
//!
//! Invariant: the staging folder and the old snapshot always hold all that `fsync` has acknowledged.
//! What is stored before the end is only work done ahead, which may be lost at any time.

mod data;
mod edits;
mod facts;
mod folders;
mod fuse;
mod journal;
mod save;
mod top;
mod tree;

use std::io;
use std::path::Path;
use std::sync::{Arc, Mutex};

use fuser::{Config, MountOption, Session, SessionUnmounter};

pub use facts::Staged;
pub use folders::Folders;
pub use save::Saved;
pub use top::Root;

const THREADS: usize = 4;

pub struct Mount {
    session: Mutex<Option<Session<fuse::Fuse>>>,
    unmounter: Mutex<SessionUnmounter>,
}

impl Mount {
    pub fn new(folders: Arc<Folders>, at: &Path) -> io::Result<Self> {
        let access = if folders.journal.is_some() {
            MountOption::DefaultPermissions
        } else {
            MountOption::RO
        };
        let mut config = Config::default();
        config.mount_options = vec![access, MountOption::FSName("refold".into())];
        config.n_threads = Some(THREADS);
        let mut session = Session::new(fuse::Fuse(folders), at, &config)?;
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
