//! CSV: its dialect, its records and its fields.

mod boundaries;
mod finder;
mod header;
mod machine;
mod records;
mod sniff;
mod survey;
mod tidy;
mod titles;

use serde::{Deserialize, Serialize};

pub(super) use boundaries::{Returns, whole_records};
pub use boundaries::{mark_records, record_end};
pub(super) use finder::Finder;
pub use machine::Quoting;
pub(super) use records::Records;
pub(super) use sniff::{Options, Top, sniff};
pub(super) use survey::Classifier;

/// How a file's lines make rows.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Dialect {
    #[serde(flatten)]
    pub quoting: Quoting,
    /// One for each column. There are none in an empty file.
    names: Vec<String>,
    /// As it is written, if there is one.
    header: Option<String>,
    /// A space after a delimiter is no part of a field.
    is_spaced: bool,
    /// Each record ends in so many empty fields that have no name.
    trailing: usize,
    /// Records with too few fields get NULLs.
    pads: bool,
    /// Faulty records are left out.
    ignores: bool,
}
