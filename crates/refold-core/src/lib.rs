//! The parts of refold that touch every byte. `docs/design.md` says how they fit together.

pub mod answers;
pub mod chunk;
pub mod digest;
mod error;
pub mod exec;
pub mod folders;
pub mod paced;
pub mod parquet;
pub mod runs;
pub mod scan;
pub mod snapshot;
pub mod stamp;
pub mod streaming;
pub mod tables;
pub mod trace;
pub mod tree;
mod work;

pub use error::{Error, Result};
