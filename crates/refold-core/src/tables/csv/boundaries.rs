//! Finds the chunks that end inside a record, so that the tree fuses them with the next.
//!
//! Cost: one pass over each chunk that was not seen before in the same state.

use std::fs::File;
use std::ops::Range;

use foldhash::{HashMap, HashSet};

use super::Dialect;
use super::machine::{End, Quoting, State};
use crate::Result;
use crate::chunk::Chunk;
use crate::scan::read_chunks;

/// A chunk's digest, its state at entry and at exit, and its tail.
const MEMO_LEN: usize = 38;
const MOST_AT_ONCE: usize = 256;

/// Sets the `tail` of each of a file's chunks to the bytes after its last record. Gives a memo,
/// which as `earlier` spares a later call with the same quoting the chunks that both have.
///
/// No chunk ends within the first `lead` lines. `open` gives a file that holds at least some chunks, by their places in the list, at their own
/// offsets. It is asked only for those that are read.
pub fn mark_records(
    mut open: impl FnMut(Range<usize>) -> Result<File>,
    chunks: &mut [Chunk],
    quoting: &Quoting,
    mut lead: u64,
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
        memos.push(if lead > 0 { u8::MAX } else { state as u8 });
        let memo = known.get(&memos[start..]).filter(|_| lead == 0);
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
                let mut at = 0;
                while lead > 0 && at < bytes.len() {
                    let feed = memchr::memchr(b'\n', &bytes[at..]);
                    at = feed.map_or(bytes.len(), |feed| at + feed + 1);
                    lead -= u64::from(feed.is_some());
                }
                let last = last_end(quoting, &bytes[at..], &mut state);
                end = if lead > 0 { 0 } else { at + last.unwrap_or(0) };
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

/// Where the last record ends in `bytes`, which are entered in `state`.
fn last_end(quoting: &Quoting, bytes: &[u8], state: &mut State) -> Option<usize> {
    let (mut at, mut last) = (0, None);
    let has_quotes = quoting.quote.is_some_and(|quote| memchr::memchr(quote, bytes).is_some());
    if !has_quotes
        && !state.is_quoted()
        && let Some(feed) = memchr::memrchr(b'\n', bytes)
    {
        (*state, at, last) = (State::FieldStart, feed + 1, Some(feed + 1));
    }
    while at < bytes.len() {
        let (stop, end) = state.end_field(quoting, bytes, at, &mut false);
        at = stop + quoting.size_of(end);
        last = if end == End::Line { Some(at) } else { last };
    }
    last
}

/// The size of the whole records that `bytes` start with.
pub(in crate::tables) fn whole_records(dialect: &Dialect, bytes: &[u8]) -> usize {
    last_end(&dialect.quoting, bytes, &mut State::FieldStart).unwrap_or(0)
}

/// The line feed that ends the record at `start`. Hands `visit` the span of each field, and sets
/// `is_broken` if text follows a closing quote.
pub fn record_end(
    quoting: &Quoting,
    bytes: &[u8],
    start: usize,
    is_broken: &mut bool,
    visit: impl FnMut(Range<usize>),
) -> Option<usize> {
    let extent = quoting.split(bytes, start, visit);
    *is_broken |= extent.is_broken;
    extent.has_line_end.then(|| extent.next - 1)
}
