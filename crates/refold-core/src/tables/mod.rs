//! Text files as tables, and the results of SQL steps.
//!
//! ```text
//! top of a file ──sniff──▶ Layout
//! block, Layout ──parse──▶ frame and segments, which a store keeps
//! segments ──survey──▶ Survey ──merge──▶ Survey of the table ──infer──▶ types
//! segments, types ──decode──▶ Arrow
//! new block, last version ──compare──▶ recipe ──gather──▶ segments (`rows`)
//! ```
//!
//! Invariant: each arrow is a pure function, and a table's survey does not depend on where its
//! pieces were cut. So the same bytes and options always make the same table.

pub mod arrow;
mod batches;
mod blocks;
pub mod csv;
mod field_stats;
mod filter;
mod follow;
mod frame;
mod infer;
mod json;
mod lanes;
mod layout;
mod log;
mod parse;
mod parts;
mod problem;
pub mod rows;
mod segments;
mod store;
mod survey;
mod values;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::{Error, Result};
pub use batches::{Batches, ColumnRequest};
pub use blocks::head;
pub use filter::Condition;
pub use follow::ColumnFollower;
pub use infer::{Inferred, infer};
pub use layout::{Layout, SniffOptions, Sniffed, sniff};
pub use parts::{Input, Piece, gather};
pub use problem::{Outcome, Problem, Stop};
pub use store::{ColumnStore, PackNews};
pub use survey::{Survey, ValueOptions};

const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";

/// Layouts, options and surveys are stored and passed on as JSON.
pub fn decode<T: DeserializeOwned>(json: &[u8]) -> Result<T> {
    let mut reader = serde_json::Deserializer::from_slice(json);
    // A survey has three levels for each of a record's, which are limited.
    reader.disable_recursion_limit();
    T::deserialize(&mut reader).map_err(|error| Error::Invalid(error.to_string()))
}

pub fn encode(value: &impl Serialize) -> Result<Vec<u8>> {
    serde_json::to_vec(value).map_err(|error| Error::Invalid(error.to_string()))
}

/// For stored bytes that have the right checksum, but that nothing here would have written.
fn damaged() -> Error {
    Error::Invalid("the cache has a damaged part of the table".into())
}

/// The size of the byte order mark that `text` starts with, if any.
fn mark_of(text: &[u8]) -> usize {
    BYTE_ORDER_MARK.len() * usize::from(text.starts_with(BYTE_ORDER_MARK))
}

fn count_lines(bytes: &[u8]) -> u64 {
    memchr::memchr_iter(b'\n', bytes).count() as u64
}

/// A line without the carriage returns at its end. Programs on Windows sometimes write two.
#[inline]
fn without_returns(mut line: &[u8]) -> &[u8] {
    while let [rest @ .., b'\r'] = line {
        line = rest;
    }
    line
}

/// Each line's offset, and its bytes without the line end.
fn lines_of(bytes: &[u8]) -> impl Iterator<Item = (usize, &[u8])> {
    let open = bytes.last().is_some_and(|&last| last != b'\n').then_some(bytes.len());
    memchr::memchr_iter(b'\n', bytes).chain(open).scan(0, |start, end| {
        let start = std::mem::replace(start, end + 1);
        Some((start, without_returns(&bytes[start..end])))
    })
}
