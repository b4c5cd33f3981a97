//! A table's rows, followed from one version of its files to the next.
//!
//! ```text
//! new leaf ──hash──▶ align with the last order ──▶ match the rest by partition ──▶ parse what is new
//! ```
//!
//! The *pool* has every row since the *base*, the last version that was parsed whole. It is a list
//! of blocks in the column store, and only grows, so a row keeps its *place*. A *version* tells
//! which places are live, and for each leaf of its files the *recipe*: its rows, as runs of places.
//!
//! Invariant: the rows at a recipe's places are those that parsing its leaf would give, and each
//! live place is in one recipe, once. So equal rows are counted, and a delta is a set of places.

mod advance;
mod align;
mod base;
mod draft;
mod gather;
mod hashes;
mod index;
mod mask;
mod masked;
mod order;
mod partitions;
mod placing;
mod recipe;
mod selection;
mod spill;
mod today;
mod tracker;
mod units;
mod version;

pub(super) use draft::RowVisit;
pub(super) use gather::{Gatherer, remarks_of};
pub(super) use hashes::{RowNotes, SHAPES, are_hashes, seed_in};
pub use selection::{SelectedRows, Selection};
pub use today::TableFile;
pub use tracker::{Effort, Tracker};
pub use version::Version;
