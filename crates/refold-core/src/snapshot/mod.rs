//! Snapshots: folders stored as deduplicated blobs in packs. `docs/formats.md` is the
//! specification.
//!
//! A blob is a chunk of a file, of a folder's listing, or of a long list of chunks. Records, and
//! the claims that keep writers apart from a sweep, are the caller's business.

mod catalog;
mod chunk_list;
mod create;
mod entry;
mod hard_links;
mod index;
mod likeness;
mod listing;
#[cfg(target_os = "linux")]
mod mount;
mod open_file;
mod pack;
mod reader;
mod restore;
mod saver;
#[cfg(target_os = "linux")]
mod splice;
mod store;
mod summary;
mod sweep;
mod verify;
mod walk;
mod wire;
mod writer;
mod xattrs;

pub use crate::work::Work;
pub use catalog::IndexFile;
pub use create::{Created, create};
pub use entry::{Content, Entry, Time};
#[cfg(target_os = "linux")]
pub use mount::{Folders, Mount, Root, Saved, Staged};
pub use open_file::OpenFile;
pub use pack::Table;
pub use reader::Reader;
pub use restore::{Restored, restore};
pub use store::Store;
pub use summary::Summary;
pub use sweep::{repair, sweep};
pub use verify::{Lost, check_packs, has_all, lost_paths};
pub use walk::Exclude;
