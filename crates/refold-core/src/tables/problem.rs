//! Places in a table, and the reasons for which a record cannot be read.

use serde::{Deserialize, Serialize};

use crate::Error;

const LONGEST_EXCERPT: usize = 80;

/// A line of a table, as seen from the start of some run of its pieces.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Position {
    /// The files that have started up to here. With none, the run starts within this file.
    pub file: u32,
    /// The line ends before it, in the file or in the run.
    pub line: u64,
}

impl Position {
    /// The same place, as seen from the start of an earlier run that ends at `end`.
    pub(super) fn after(self, end: Self) -> Self {
        let line = if self.file == 0 { end.line + self.line } else { self.line };
        Self { file: end.file + self.file, line }
    }
}

/// The start of a value or a record, and where it stands.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Sighting {
    pub at: Position,
    pub text: String,
}

impl Sighting {
    #[cold]
    pub(super) fn new(at: Position, text: &[u8]) -> Self {
        let start = &text[..text.len().min(4 * LONGEST_EXCERPT)];
        Self { at, text: String::from_utf8_lossy(start).chars().take(LONGEST_EXCERPT).collect() }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "kind", content = "detail", rename_all = "snake_case")]
pub enum Fault {
    /// A record has this many fields, which is not the table's number.
    Fields(usize),
    OpenQuote,
    TextAfterQuote,
    /// The first row is as much like a header as like the rows below it.
    Header,
    /// A header seems to stand below other rows, and so many lines above it.
    LaterHeader(usize),
    Encoding,
    TooLong,
    Json(String),
    DuplicateKey(String),
    TooDeep,
    TooManyKeys,
    /// A value is not of its column's type, which was found without it.
    Value,
}

/// A record that cannot be read.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Problem {
    pub fault: Fault,
    pub record: Sighting,
}

/// Why reading has ended early.
#[derive(Debug)]
pub enum Stop {
    Problem(Box<Problem>),
    Error(Error),
}

pub type Outcome<T = ()> = Result<T, Stop>;

impl Stop {
    /// The same, as seen from the start of an earlier run that ends at `end`.
    pub(super) fn after(mut self, end: Position) -> Self {
        if let Self::Problem(problem) = &mut self {
            problem.record.at = problem.record.at.after(end);
        }
        self
    }
}

impl From<Problem> for Stop {
    fn from(problem: Problem) -> Self {
        Self::Problem(Box::new(problem))
    }
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Self::Error(error)
    }
}
