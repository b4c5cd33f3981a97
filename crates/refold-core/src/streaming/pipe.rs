//! What goes into a command's standard input, and what becomes of its standard output.

use std::fs::File;
use std::io::{BufWriter, Read, Write};
use std::path::{Path, PathBuf};

use super::Order;
use super::fields::find;
use super::lines::{LineEnds, for_each_line};
use crate::Result;
use crate::chunk::Chunk;
use crate::runs::{Merge, RunReader, RunWriter, Sorter, Totals, values};
use crate::scan::read_chunks;

const BYTE_ORDER_MARK: &[u8] = b"\xEF\xBB\xBF";
const SORT_BUDGET: usize = 32 << 20;

/// How a line of a command's output divides into key and value.
#[derive(Clone, Debug)]
pub struct Layout {
    pub separator: Vec<u8>,
    pub key_fields: usize,
}

impl Layout {
    /// A line with too few separators is all key.
    #[inline]
    fn split<'a>(&self, line: &'a [u8]) -> (&'a [u8], &'a [u8]) {
        let mut value = 0;
        for _ in 0..self.key_fields.max(1) {
            let Some(at) = find(&line[value..], &self.separator) else { return (line, &[]) };
            value += at + self.separator.len();
        }
        (&line[..value - self.separator.len()], &line[value..])
    }
}

/// Writes the first `size` bytes of the chunks at `offset` as a mapper gets them: no byte order
/// mark at the start of the file, and every line ended by LF.
pub fn feed_input(
    file: &File,
    offset: u64,
    size: u64,
    chunks: &[Chunk],
    mut out: impl Write,
) -> Result<()> {
    let (mut ends, mut left, mut line_open) = (LineEnds::default(), size, false);
    read_chunks(file, offset, chunks, |bytes| {
        let at_start = offset == 0 && left == size;
        let mut bytes = &bytes[..left.min(bytes.len() as u64) as usize];
        left -= bytes.len() as u64;
        if at_start {
            bytes = bytes.strip_prefix(BYTE_ORDER_MARK).unwrap_or(bytes);
        }
        let lines = ends.normalise(bytes);
        line_open = lines.last().map_or(line_open, |&last| last != b'\n');
        Ok(out.write_all(lines)?)
    })?;
    Ok(out.write_all(if line_open { b"\n" } else { b"" })?)
}

/// Writes the merged records of `runs` as `key separator value` lines.
pub fn feed_records(
    runs: &[PathBuf],
    scratch: &Path,
    order: &Order,
    separator: &[u8],
    out: impl Write,
) -> Result<()> {
    let (mut entries, mut out) =
        (Merge::open(runs, scratch)?, BufWriter::with_capacity(128 << 10, out));
    let mut start = Vec::new();
    while let Some(entry) = entries.next_entry()? {
        order.load(entry.key).clone_into(&mut start);
        start.extend_from_slice(separator);
        for value in values(entry.packed) {
            out.write_all(&start)?;
            out.write_all(value)?;
            out.write_all(b"\n")?;
        }
    }
    Ok(out.flush()?)
}

/// Sorts a command's output into the run `out`.
pub fn collect_sorted(
    output: impl Read,
    layout: &Layout,
    order: &Order,
    scratch: &Path,
    out: &Path,
) -> Result<Totals> {
    let (mut sorter, mut stored) = (Sorter::new(scratch, SORT_BUDGET), Vec::new());
    for_each_line(output, |line| {
        let (key, value) = layout.split(line);
        sorter.push(order.store(key, &mut stored), value)
    })?;
    sorter.finish(out)
}

/// Keeps a command's output, in its order, as the `key separator value` lines of a part file.
pub fn collect_lines(
    output: impl Read,
    layout: &Layout,
    separator: &[u8],
    out: &Path,
) -> Result<Totals> {
    let (mut writer, mut joined) = (RunWriter::create(out)?, Vec::new());
    for_each_line(output, |line| {
        let (key, value) = layout.split(line);
        joined.clear();
        for part in [key, separator, value] {
            joined.extend_from_slice(part);
        }
        writer.push(b"", &joined)
    })?;
    writer.finish()
}

/// Writes out the lines of a part file.
pub fn write_lines(run: &Path, out: impl Write) -> Result<()> {
    let (mut entries, mut out) = (RunReader::open(run)?, BufWriter::with_capacity(256 << 10, out));
    while entries.advance()? {
        for line in values(entries.packed()) {
            out.write_all(line)?;
            out.write_all(b"\n")?;
        }
    }
    Ok(out.flush()?)
}
