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

/// Each is its distance from the last, and its length unless that is one.
pub(super) fn encode_runs(runs: impl Iterator<Item = Run>, out: &mut Vec<u8>) {
    let mut end = 0;
    for run in runs {
        let gap = i64::from(run.start) - i64::from(std::mem::replace(&mut end, run.end));
        let (gap, is_long) = (gap << 1 | i64::from(run.len() > 1), run.len() > 1);
        let mut room = [0; 16];
        let written = match is_long {
            true => postcard::to_slice(&(gap, run.len() as u32), &mut room),
            false => postcard::to_slice(&gap, &mut room),
        };
        out.extend_from_slice(written.expect("two numbers fit"));
    }
}

pub(super) fn decode_runs(mut bytes: &[u8]) -> impl Iterator<Item = Run> + use<'_> {
    let mut end = 0;
    std::iter::from_fn(move || {
        let (gap, mut len): (i64, u32);
        ((gap, bytes), len) = (postcard::take_from_bytes(bytes).ok()?, 1);
        if gap & 1 == 1 {
            (len, bytes) = postcard::take_from_bytes(bytes).ok()?;
        }
        let start = (i64::from(end) + (gap >> 1)) as u32;
        end = start + len;
        Some(start..end)
    })
}
