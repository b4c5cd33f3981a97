//! Finds the records and fields of CSV as DuckDB's strict mode does.

mod boundaries;
mod columns;
mod fields;
mod machine;
mod project;
mod survey;
pub(super) mod values;

pub use boundaries::{mark_records, record_end};
pub use columns::Columns;
pub use project::project;
pub use survey::{Survey, survey};
pub use values::Values;

/// How a file's bytes make records.
#[derive(Clone, Copy, Debug, Default)]
pub struct Layout {
    pub delimiter: u8,
    pub quote: Option<u8>,
    /// The same as `quote` if quotes are doubled.
    pub escape: Option<u8>,
    /// A record that holds this byte is a problem.
    pub comment: Option<u8>,
    pub crlf: bool,
    /// The fields of a record.
    pub width: usize,
    /// The bytes before the first record: titles and the header.
    pub preamble: usize,
    /// Records with too few fields get empty ones.
    pub pad: bool,
    /// Records with another number of fields are left out.
    pub drop: bool,
}
