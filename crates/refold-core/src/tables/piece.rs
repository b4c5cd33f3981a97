//! Reads a piece of a file as blocks of whole records.

use std::fs::File;
use std::io::Write;

use super::{Fault, Found, Problem, count_lines};
use crate::Result;
use crate::chunk::Chunk;
use crate::scan::read_chunks;

const LONGEST_RECORD: usize = 256 << 20;
const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";

/// The first `size` bytes of the `chunks` that start at `offset`.
pub struct Piece<'a> {
    pub file: &'a File,
    pub offset: u64,
    pub size: u64,
    pub chunks: &'a [Chunk],
}

impl Piece<'_> {
    /// Hands `visit` blocks that end where records do, each with the lines before it. The file's
    /// first `preamble` bytes are passed over. Gives the number of lines, or the first problem.
    pub(super) fn blocks(
        &self,
        preamble: usize,
        mut visit: impl FnMut(&[u8], u64) -> Result<Option<Found>>,
    ) -> Result<std::result::Result<u64, Problem>> {
        let (mut pending, mut left, mut tails) = (Vec::new(), self.size, self.chunks.iter());
        let (mut lines, mut problem, mut starts_file) = (0, None, self.offset == 0);
        read_chunks(self.file, self.offset, self.chunks, |bytes| {
            let bytes = &bytes[..left.min(bytes.len() as u64) as usize];
            left -= bytes.len() as u64;
            let ends_record = tails.next().is_some_and(|chunk| chunk.tail == 0) || left == 0;
            if problem.is_some() {
                return Ok(());
            }
            if !ends_record || !pending.is_empty() {
                pending.extend_from_slice(bytes);
            }
            if pending.len() > LONGEST_RECORD {
                problem = Some(Problem { line: lines, fault: Fault::TooLong });
            } else if ends_record {
                let whole = if pending.is_empty() { bytes } else { &pending };
                let mut skipped = 0;
                if std::mem::take(&mut starts_file) {
                    let mark = BYTE_ORDER_MARK.len() * whole.starts_with(BYTE_ORDER_MARK) as usize;
                    skipped = preamble.max(mark).min(whole.len());
                    lines += count_lines(&whole[..skipped]);
                }
                let block = &whole[skipped..];
                problem = visit(block, lines)?
                    .map(|(at, fault)| Problem { line: lines + count_lines(&block[..at]), fault });
                lines += count_lines(block);
                pending.clear();
            }
            Ok(())
        })?;
        Ok(problem.map_or(Ok(lines), Err))
    }

    /// Writes its lines as they are, but for a byte order mark, and ends the last one.
    pub fn copy_lines(&self, out: &mut impl Write) -> Result<Option<Problem>> {
        let copied = self.blocks(0, |block, _| {
            out.write_all(block)?;
            if block.last().is_some_and(|&last| last != b'\n') {
                out.write_all(b"\n")?;
            }
            Ok(None)
        })?;
        Ok(copied.err())
    }
}
