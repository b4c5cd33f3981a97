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
use crate::tables::mark_of;

/// A chunk's digest, its state at entry and at exit, and its tail.
const MEMO_LEN: usize = 38;
/// In place of a state: a file's start, which may have a byte order mark, and one that no memo serves.
const AT_TOP: u8 = u8::MAX - 1;
const UNKNOWN: u8 = u8::MAX;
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
    // The end of the last chunk, if it may be the start of a delimiter.
    let mut held = Vec::new();
    for index in 0..chunks.len() {
        let (chunk, later) = chunks[index..].split_first_mut().expect("it is within the list");
        let start = memos.len();
        memos.extend(chunk.digest);
        // Titles need not obey the quoting, and a chunk with some of them is never looked up.
        let entry = if index == 0 { AT_TOP } else { state as u8 };
        memos.push(if lead > 0 || !held.is_empty() { UNKNOWN } else { entry });
        let memo = known.get(&memos[start..]).filter(|_| memos[start + 32] != UNKNOWN);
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
                let mut at = if index == 0 { mark_of(bytes) } else { 0 };
                while lead > 0 && at < bytes.len() {
                    let feed = memchr::memchr(b'\n', &bytes[at..]);
                    at = feed.map_or(bytes.len(), |feed| at + feed + 1);
                    lead -= u64::from(feed.is_some());
                }
                let joined = (!held.is_empty()).then(|| [&held, &bytes[at..]].concat());
                let text = joined.as_deref().unwrap_or(&bytes[at..]);
                let (last, settled) = last_end(quoting, text, &mut state);
                let after_lead = if at > mark_of(bytes) || index > 0 { at } else { 0 };
                end = if lead > 0 {
                    0
                } else {
                    last.map_or(after_lead, |last| at + last - held.len())
                };
                held = text[settled..].to_vec();
                Ok(())
            })?;
            chunk.tail = chunk.len - end as u32;
        }
        memos.push(if held.is_empty() { state as u8 } else { UNKNOWN });
        memos.extend(chunk.tail.to_le_bytes());
        offset += u64::from(chunk.len);
    }
    Ok(memos)
}

/// Where the last record ends in `bytes`, which are entered in `state`, and how many of them the
/// new state follows. The others may be the start of a delimiter.
fn last_end(quoting: &Quoting, bytes: &[u8], state: &mut State) -> (Option<usize>, usize) {
    let (mut at, mut last, mut next_quote) = (0, None, 0);
    let delimiter = quoting.delimiter.as_bytes();
    while at < bytes.len() {
        // Only a quote can hide a line's end, so the machine starts as close to the next as it can.
        if *state == State::FieldStart && at >= next_quote && Some(bytes[at]) != quoting.quote {
            let quote = quoting.quote.and_then(|quote| memchr::memchr(quote, &bytes[at..]));
            next_quote = quote.map_or(bytes.len(), |quote| at + quote);
            if let Some(feed) = memchr::memrchr(b'\n', &bytes[at..next_quote]) {
                at += feed + 1;
                last = Some(at);
            }
            if let (&[mark], None) = (delimiter, quoting.comment) {
                at += memchr::memrchr(mark, &bytes[at..next_quote]).map_or(0, |mark| mark + 1);
            }
        }
        let entry = *state;
        let (stop, end) = state.end_field(quoting, bytes, at, &mut false);
        if end == End::Input
            && let Some(part) =
                (1..delimiter.len()).rfind(|&n| bytes[at..].ends_with(&delimiter[..n]))
        {
            *state = entry;
            return (last, state.end_field(quoting, &bytes[..stop - part], at, &mut false).0);
        }
        at = stop + quoting.size_of(end);
        last = if end == End::Line { Some(at) } else { last };
    }
    (last, bytes.len())
}

/// Turns the CRs that end a file's lines into LFs, and leaves those within quotes.
pub(in crate::tables) struct Returns {
    state: State,
    /// The lines that are yet to come before the first record. They need not obey the quoting.
    lead: u64,
    /// The bytes at the end of the text that the state does not follow yet. None at the file's top.
    pending: Option<usize>,
}

impl Returns {
    pub fn new(lead: u64) -> Self {
        Self { state: State::FieldStart, lead, pending: None }
    }

    /// The `text` is new from `start` on. Before that it has at least the record at hand.
    pub fn convert(&mut self, quoting: &Quoting, text: &mut [u8], mut start: usize) {
        let mut at = self.pending.map_or_else(|| mark_of(text), |pending| start - pending);
        while let Some(next) = memchr::memchr2(b'\r', b'\n', &text[start..]) {
            let end = start + next;
            let has_quotes = quoting.quote.is_some_and(|quote| text[at..end].contains(&quote));
            if self.lead > 0 {
                self.lead -= 1;
            } else if has_quotes || self.state.is_quoted() {
                last_end(quoting, &text[at..=end], &mut self.state);
            }
            if !self.state.is_quoted() {
                (text[end], self.state) = (b'\n', State::FieldStart);
            }
            (at, start) = (end + 1, end + 1);
        }
        self.pending = Some(text.len() - at);
    }
}

/// The size of the whole records that `bytes` start with.
pub(in crate::tables) fn whole_records(dialect: &Dialect, bytes: &[u8]) -> usize {
    last_end(&dialect.quoting, bytes, &mut State::FieldStart).0.unwrap_or(0)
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

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    /// The tails of these chunks of one file, which a memo must give too.
    fn tails(delimiter: &str, texts: &[&str]) -> Vec<u32> {
        let (mut file, mut memo) = (tempfile::tempfile().unwrap(), Vec::new());
        file.write_all(texts.concat().as_bytes()).unwrap();
        let [first, again] = [(); 2].map(|()| {
            let mut chunks: Vec<_> = texts.iter().map(|text| Chunk::of(text.as_bytes())).collect();
            let (open, quoting) = (|_| Ok(file.try_clone()?), Quoting::usual(delimiter));
            memo = mark_records(open, &mut chunks, &quoting, 0, &memo).unwrap();
            chunks.iter().map(|chunk| chunk.tail).collect::<Vec<_>>()
        });
        assert_eq!(again, first);
        first
    }

    #[test]
    fn a_quote_opens_after_a_byte_order_mark() {
        assert_eq!(tails(",", &["\u{feff}\"a\n", "b\",c\n"]), [6, 0]);
    }

    #[test]
    fn a_quote_opens_after_a_delimiter_that_two_chunks_share() {
        assert_eq!(tails("<>", &["a<", ">\"b\n", "c\"\n"]), [2, 4, 0]);
        assert_eq!(tails("||", &["a||", "\"b\n", "c\"\nd|", "e\n"]), [3, 3, 2, 0]);
    }

    #[test]
    fn a_forgiven_quote_at_a_cut_leaves_its_field_open() {
        let quoting = Quoting { is_lenient: true, ..Quoting::usual(",") };
        assert_eq!(last_end(&quoting, b"b\nc\n", &mut State::Closed).0, None);
    }

    #[test]
    fn passing_over_text_without_quotes_changes_no_end_and_no_state() {
        const BYTES: &[u8] = b"a,\"\n #\\";
        let usual = || Quoting::usual(",");
        let quotings = [
            usual(),
            Quoting::usual(" "),
            Quoting::usual(""),
            Quoting { quote: None, ..usual() },
            Quoting { comment: Some(b'#'), escape: Some(b'\\'), ..usual() },
            Quoting { is_lenient: true, ..usual() },
        ];
        for number in 0..BYTES.len().pow(5) {
            let text = [0, 1, 2, 3, 4].map(|n| BYTES[number / BYTES.len().pow(n) % BYTES.len()]);
            for (quoting, entry) in quotings.iter().flat_map(|q| State::ALL.map(|s| (q, s))) {
                let (mut ours, mut plain, mut at, mut last) = (entry, entry, 0, None);
                while at < text.len() {
                    let (stop, end) = plain.end_field(quoting, &text, at, &mut false);
                    at = stop + 1;
                    last = if end == End::Line { Some(at) } else { last };
                }
                let found = last_end(quoting, &text, &mut ours).0;
                assert_eq!((found, ours), (last, plain), "{text:?} from {entry:?}, {quoting:?}");
            }
        }
    }

    #[test]
    fn a_return_within_quotes_stays_wherever_the_text_is_cut() {
        let file = b"5'\"\ra,\"b\r\"\"\r\n\"\r6'1\",c\r";
        for cut in 0..file.len() {
            let (mut returns, mut text) = (Returns::new(1), file.to_vec());
            returns.convert(&Quoting::usual(","), &mut text[..cut], 0);
            returns.convert(&Quoting::usual(","), &mut text, cut);
            assert_eq!(text, b"5'\"\na,\"b\r\"\"\r\n\"\n6'1\",c\n");
        }
    }
}
