//! Finds the chunks that end inside a record, so that the tree fuses them with the next.
//!
//! Cost: one pass over each chunk that was not seen before in the same state.

use std::fs::File;
use std::ops::Range;

use foldhash::{HashMap, HashSet};

use super::Layout;
use super::machine::State;
use crate::Result;
use crate::chunk::Chunk;
use crate::scan::read_chunks;

/// A chunk's digest, its state at entry and at exit, and its tail.
const MEMO_LEN: usize = 38;
const MOST_AT_ONCE: usize = 256;

/// Sets the `tail` of each of a file's chunks to the bytes after its last record. Gives a memo,
/// which as `earlier` spares a later call with the same quoting the chunks that both have.
///
/// `open` gives a file that holds at least some chunks, by their places in the list, at their own
/// offsets. It is asked only for those that are read.
pub fn mark_records(
    mut open: impl FnMut(Range<usize>) -> Result<File>,
    chunks: &mut [Chunk],
    layout: &Layout,
    earlier: &[u8],
) -> Result<Vec<u8>> {
    let known: HashMap<_, _> =
        earlier.as_chunks::<MEMO_LEN>().0.iter().map(|memo| (&memo[..33], memo)).collect();
    let (mut memos, mut state, mut offset) = (Vec::new(), State::FieldStart, 0);
    let seen: HashSet<_> = known.keys().map(|key| &key[..32]).collect();
    let mut opened: Option<(File, usize)> = None;
    for index in 0..chunks.len() {
        let (chunk, later) = chunks[index..].split_first_mut().expect("it is within the list");
        let start = memos.len();
        memos.extend(chunk.digest);
        // Titles need not obey the quoting, and a chunk with some of them is never looked up.
        let skipped = (layout.preamble as u64).saturating_sub(offset).min(chunk.len.into());
        memos.push(if skipped > 0 { u8::MAX } else { state as u8 });
        let memo = known.get(&memos[start..]).filter(|_| skipped == 0);
        if let Some((memo, &exit)) = memo.and_then(|m| Some((m, State::ALL.get(m[33] as usize)?))) {
            (state, chunk.tail) = (exit, u32::from_le_bytes(std::array::from_fn(|i| memo[34 + i])));
        } else {
            let (file, _) = match opened.take().filter(|(_, end)| index < *end) {
                Some(same) => opened.insert(same),
                None => {
                    let unseen = later.iter().take_while(|next| !seen.contains(&next.digest[..]));
                    let end = index + 1 + unseen.take(MOST_AT_ONCE - 1).count();
                    opened.insert((open(index..end)?, end))
                }
            };
            let mut end = 0;
            read_chunks(file, offset, &[*chunk], |bytes| {
                let mut at = skipped as usize;
                let has_quotes = layout.quote.is_some_and(|q| memchr::memchr(q, bytes).is_some());
                if !has_quotes
                    && !matches!(state, State::Quoted | State::Escaped)
                    && let Some(last) = memchr::memrchr(b'\n', &bytes[at..])
                {
                    (state, at, end) = (State::FieldStart, at + last + 1, at + last + 1);
                }
                while at < bytes.len() {
                    at = state.end_field(layout, bytes, at, &mut false) + 1;
                    end = if bytes.get(at - 1) == Some(&b'\n') { at } else { end };
                }
                Ok(())
            })?;
            chunk.tail = chunk.len - end as u32;
        }
        memos.push(state as u8);
        memos.extend(chunk.tail.to_le_bytes());
        offset += u64::from(chunk.len);
    }
    Ok(memos)
}

/// The line feed that ends the record at `start`, in CSV that doubles its `"`. Hands `visit` the
/// span of each field, and sets `broken` if text follows a closing quote.
pub fn record_end(
    delimiter: u8,
    bytes: &[u8],
    mut start: usize,
    broken: &mut bool,
    mut visit: impl FnMut(Range<usize>),
) -> Option<usize> {
    let layout = Layout { delimiter, quote: Some(b'"'), escape: Some(b'"'), ..Layout::default() };
    loop {
        let end = State::FieldStart.end_field(&layout, bytes, start, broken);
        let is_last = *bytes.get(end)? == b'\n';
        visit(start..end);
        if is_last {
            return Some(end);
        }
        start = end + 1;
    }
}
