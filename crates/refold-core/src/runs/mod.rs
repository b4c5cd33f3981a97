//! Sorted runs: files of records in the byte order of their keys.
//!
//! Invariant: sorting and merging are stable, so a key's values stay in input order, and a run's
//! bytes depend on its records alone, so equal content gets one name.
//!
//! Cost: memory is a fixed sort buffer, or one block for each run being merged, plus the longest
//! record. Everything else is on disk.

mod format;
mod merge;
mod partition;
mod sift;
mod sort;

pub use format::{RunReader, RunWriter, Totals, values};
pub use merge::{Merge, first_foreign_key, merge};
pub use partition::partition;
pub use sift::{Earlier, sift};
pub use sort::Sorter;
