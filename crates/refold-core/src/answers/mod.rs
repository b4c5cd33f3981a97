//! An answer for each distinct line: the logs that hold them, the index over those, and the
//! records that ask for them.
//!
//! A *question* is what the command gets for one record, without its line end.

mod index;
pub mod log;
mod shape;

pub use index::{Index, Rendered};
pub use shape::{Block, CsvField, JsonField, Shape};
