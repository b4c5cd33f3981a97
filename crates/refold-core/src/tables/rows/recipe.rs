//! A recipe: a leaf's rows as runs of places, and the lines that they stand in.

use serde::{Deserialize, Serialize};

use super::mask::Run;
use crate::Result;

/// Where a leaf's rows stand. Only a leaf that is never parsed needs this.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Lines {
    /// The line ends before its first row, and in all of it.
    pub lead: u64,
    pub ends: u64,
    /// The rows that span lines, each with the line ends within it.
    pub tall: Vec<(u32, u32)>,
}

impl Lines {
    /// Whether a leaf of so many `rows` can have them.
    pub fn is_sound(&self, rows: u32) -> bool {
        self.lead <= u32::MAX.into() && self.tall.iter().all(|&(row, _)| row < rows)
    }

    /// Writes over `out` each row's line, less its number. One stands for all, if they are equal.
    pub fn lags(&self, rows: usize, out: &mut Vec<i64>) {
        out.clear();
        let mut lag = self.lead as i64;
        for &(row, within) in &self.tall {
            out.resize(row as usize + 1, lag);
            lag += i64::from(within);
        }
        out.resize(if self.tall.is_empty() { 1 } else { rows }, lag);
    }
}

/// Writes a recipe over `out`.
pub(super) fn encode(lines: &Lines, runs: impl Iterator<Item = Run>, out: &mut Vec<u8>) {
    out.clear();
    postcard::to_io(lines, &mut *out).expect("a vector takes any bytes");
    encode_runs(runs, out);
}

pub(super) fn decode(recipe: &[u8]) -> Result<(Lines, impl Iterator<Item = Run> + use<'_>)> {
    let (lines, runs) = postcard::take_from_bytes(recipe)?;
    Ok((lines, decode_runs(runs)))
}

/// Each is its start and a byte for its length, which is 0 if four more follow.
pub(super) fn encode_runs(runs: impl Iterator<Item = Run>, out: &mut Vec<u8>) {
    for run in runs {
        let ([a, b, c, d], short) = (run.start.to_le_bytes(), u8::try_from(run.len()).unwrap_or(0));
        out.extend([a, b, c, d, short]);
        if short == 0 {
            out.extend((run.len() as u32).to_le_bytes());
        }
    }
}

pub(super) fn decode_runs(mut bytes: &[u8]) -> impl Iterator<Item = Run> + use<'_> {
    std::iter::from_fn(move || {
        let (&[a, b, c, d, short], rest) = bytes.split_first_chunk()?;
        let (start, mut len) = (u32::from_le_bytes([a, b, c, d]), [short, 0, 0, 0]);
        bytes = rest;
        if short == 0 {
            (len, bytes) = rest.split_first_chunk().map(|(len, rest)| (*len, rest))?;
        }
        Some(start..start.saturating_add(u32::from_le_bytes(len)))
    })
}
