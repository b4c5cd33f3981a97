//! What `refold sql` does to bytes before DuckDB parses them, and to its results afterwards.

pub mod arrow;
pub mod csv;
pub mod forms;
pub mod json;
mod piece;

pub use piece::Piece;

/// Why a piece does not read as its table should.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Problem {
    /// The line ends before it, in the piece.
    pub line: u64,
    pub fault: Fault,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// A record has this many fields, which is not the table's number.
    Fields(usize),
    Quote,
    LineEnd,
    Comment,
    Encoding,
    TooLong,
    NotAnObject,
    TooManyKeys,
    /// A value is not in the plainest spelling of its type.
    Value,
}

/// A fault, and its offset in a block.
type Found = (usize, Fault);

fn count_lines(bytes: &[u8]) -> u64 {
    memchr::memchr_iter(b'\n', bytes).count() as u64
}
