//! Finds the fields of a tidy block 64 bytes at a time, by the parity of its quotes.

use super::Dialect;
use super::records::Records;
use crate::tables::lanes::{Lanes, Work, dispatch};
use crate::tables::without_returns;

struct Search<'a>(&'a mut Records, &'a [u8], &'a Dialect);

impl Work for Search<'_> {
    type Output = Option<bool>;

    #[inline(always)]
    fn run(self, lanes: impl Lanes) -> Option<bool> {
        find(lanes, self.0, self.1, self.2)
    }
}

/// `None` unless each record has the table's fields, and each quote opens or closes one.
/// Otherwise it gives whether each record is one line.
pub(super) fn find_tidy(records: &mut Records, block: &[u8], dialect: &Dialect) -> Option<bool> {
    dispatch(Search(records, block, dialect), 0)?
}

#[inline(always)]
fn find(lanes: impl Lanes, records: &mut Records, block: &[u8], dialect: &Dialect) -> Option<bool> {
    let (quoting, width) = (&dialect.quoting, records.width);
    let delimiter = match *quoting.delimiter.as_bytes() {
        [] => b'\n',
        [delimiter] => delimiter,
        _ => return None,
    };
    let has_escapes =
        |escape| Some(escape) != quoting.quote && memchr::memchr(escape, block).is_some();
    (block.ends_with(b"\n") && !quoting.escape.is_some_and(has_escapes)).then_some(())?;
    let doubles = if quoting.escape == quoting.quote { !0 } else { 0 };
    let (whole, rest) = block.as_chunks::<64>();
    let mut last = [b'\n'; 64];
    last[..rest.len()].copy_from_slice(rest);

    // Each carries the previous word's top bit.
    let (mut inside, mut may_open, mut closed, mut returned) = (0u64, 1, 0, 0);
    let (mut untidy, mut count, mut fields, mut base) = (0, 0, 0, 0);
    let mut quoted_feeds = 0;
    let (quote, quoting_bits) = quoting.quote.map_or((0, 0), |quote| (quote, !0));
    for words in whole.chunks(64).chain([&[last][..]]) {
        records.ends.resize(records.ends.len().max(fields + 64 * words.len() + 72), 0);
        let positions = &mut records.ends[..];
        for bytes in words {
            let quotes = lanes.mask(bytes, quote) & quoting_bits;
            let quoted = lanes.parity(quotes) ^ inside;
            let all_feeds = lanes.mask(bytes, b'\n');
            let feeds = all_feeds & !quoted;
            quoted_feeds |= all_feeds & quoted;
            let ends = feeds | lanes.mask(bytes, delimiter) & !quoted;
            let (opens, closes) = (quotes & quoted, quotes & !quoted);
            let after_close = closes << 1 | closed;
            untidy |= opens & !(ends << 1 | may_open | after_close & doubles);
            let others = after_close & !(ends | opens);
            if others | returned != 0 {
                untidy |= others & !lanes.mask(bytes, b'\r') | (others << 1 | returned) & !feeds;
                returned = others >> 63;
            }
            (inside, may_open, closed) = ((quoted as i64 >> 63) as u64, ends >> 63, closes >> 63);
            lanes.positions(ends, base, positions[fields..].first_chunk_mut()?);
            count += feeds.count_ones() as usize;
            (fields, base) = (fields + ends.count_ones() as usize, base + 64);
        }
    }
    // The last word was filled up with empty lines.
    let added = 64 - rest.len();
    let (fields, count) = (fields.checked_sub(added)?, count.checked_sub(added)?);
    (untidy | inside == 0 && fields == count * width).then_some(())?;

    let is_word = |text: &str| !text.starts_with(|first: char| first.is_ascii_digit());
    let has_no_digit_first =
        is_word(&quoting.delimiter) && dialect.header.as_deref().is_none_or(is_word);
    let mut start = 0;
    for ends in records.ends[..fields].chunks_exact_mut(width) {
        let feed = ends[width - 1] as usize;
        let record = without_returns(&block[start..feed]);
        ends[width - 1] = (start + record.len()) as u32;
        let is_trailing_empty =
            ends[width - 1] - ends[width - 1 - dialect.trailing] == dialect.trailing as u32;
        let is_row = (has_no_digit_first && record.first().is_some_and(u8::is_ascii_digit))
            || !(dialect.is_empty(record) || dialect.is_header(record));
        (block[feed] == b'\n' && is_trailing_empty && is_row).then_some(())?;
        records.starts.push(start as u32);
        start = feed + 1;
    }
    Some(quoted_feeds == 0)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::tables::blocks::Block;
    use crate::tables::csv::Quoting;

    proptest! {
        #[test]
        fn the_fast_path_finds_what_the_state_machine_does(
            rows in prop::collection::vec(["[ab ]{0,2}|[ab ]{0,9}a|\"([a,\n\r]|\"\"){0,30}a\"|"; 2], 1..20),
            damage in prop::option::of((any::<prop::sample::Index>(), "[\", \r\n]")),
            end in "\r?\n",
        ) {
            let names = vec![String::new(); 3];
            let dialect = Dialect { quoting: Quoting::usual(","), names, ..Dialect::default() };
            let mut text: String = rows.iter().map(|row| format!("1,{}{end}", row.join(","))).collect();
            if let Some((at, byte)) = &damage {
                text.insert_str(at.index(text.len()), byte);
            }
            let (mut fast, mut slow) = (Records::default(), Records::default());
            let block = Block::new(text.as_bytes(), Default::default());
            slow.reset(&dialect);
            let found = slow.find_any(&block, &dialect);
            for skip in 0.. {
                fast.reset(&dialect);
                let Some(tidy) = dispatch(Search(&mut fast, block.bytes, &dialect), skip) else { break };
                prop_assert!(tidy.is_some() || damage.is_some());
                if tidy.is_some() {
                    fast.ends.truncate(3 * fast.starts.len());
                    prop_assert_eq!(&found, &Ok(()));
                    prop_assert_eq!(&fast.ends, &slow.ends);
                    prop_assert!(fast.spans(text.len()).eq(slow.spans(text.len())) && slow.left_out.is_empty());
                }
            }
        }
    }
}
