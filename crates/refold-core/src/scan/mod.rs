//! From a file to its chunks, and from chunks back to checked bytes.
//!
//! Files are read with `pread` into small buffers, never mapped: logs get truncated under a reader.

mod compare;
mod compressed;
mod cutter;
mod device;
#[cfg(feature = "gpu")]
pub mod gpu;
mod plain;
mod read;

pub use compare::{differs_all_over, new_stretches, stretches_out_of_place};
pub use compressed::{Codec, decompress, scan_compressed};
pub(crate) use cutter::Cutter;
pub use device::{Cuts, Device, Follower, Means, Stretch, Visitor, gpu};
pub use plain::{scan, scan_appended};
pub use read::{copy_chunks, read_chunk, read_chunks};
