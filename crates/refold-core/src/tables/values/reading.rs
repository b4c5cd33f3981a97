//! A reading: all that it takes to turn a column's text into Arrow.

use serde::{Deserialize, Serialize};

use super::moment::Order;
use super::number::Notation;

/// What the values become. DuckDB converts those that are handed over as text.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    /// Text as it stands.
    #[default]
    Text,
    /// Text, in which a number is written as a program would.
    Numeral,
    /// Text, in which a date or a time is written as in ISO 8601.
    Moment,
    /// Text that is JSON.
    Json,
    Null,
    Boolean,
    Integer,
    Double,
    Date,
    Time,
    Timestamp,
    /// A timestamp in UTC.
    Instant,
    Struct(Vec<Member>),
    List(Box<Reading>),
    Map(Box<Reading>),
}

/// A field of a struct, or a column.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Member {
    /// Two keys that differ only in case have names that differ in more.
    pub name: String,
    pub key: String,
    pub reading: Reading,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Reading {
    pub kind: Kind,
    pub notation: Notation,
    pub order: Order,
    /// These texts are NULL.
    pub nulls: Vec<String>,
    /// So are blanks, and words such as `NA`.
    pub has_null_words: bool,
    /// So is JSON of another shape.
    pub is_lenient: bool,
}

impl From<Kind> for Reading {
    fn from(kind: Kind) -> Self {
        Self { kind, ..Self::default() }
    }
}
