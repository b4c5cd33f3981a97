//! Finds the fields of a tidy block 64 bytes at a time, by the parity of its quotes.

use multiversion::multiversion;
use wide::u8x16;

use super::Dialect;
use super::records::Records;
use crate::tables::without_returns;

/// `None` unless each record has the table's fields, and each quote opens or closes one.
#[multiversion(targets("x86_64+avx2+bmi1+bmi2+popcnt"))]
pub(super) fn find_tidy(records: &mut Records, block: &[u8], dialect: &Dialect) -> Option<()> {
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
    let mut last = [delimiter; 64];
    last[..rest.len()].copy_from_slice(rest);

    // Each carries the previous word's top bit.
    let (mut inside, mut may_open, mut closed, mut returned) = (0u64, 1, 0, 0);
    let (mut untidy, mut count) = (0, 0);
    for (index, bytes) in whole.iter().chain([&last]).enumerate() {
        let real = if index < whole.len() { !0 } else { (1u64 << rest.len()) - 1 };
        let quotes = quoting.quote.map_or(0, |quote| mask(bytes, quote));
        let (mut feeds, mut delimiters) =
            (mask(bytes, b'\n') & real, mask(bytes, delimiter) & real);
        if quotes | inside | closed | returned != 0 {
            let quoted = [1, 2, 4, 8, 16, 32].iter().fold(quotes, |bits, by| bits ^ bits << by);
            let quoted = quoted ^ 0u64.wrapping_sub(inside);
            (feeds, delimiters) = (feeds & !quoted, delimiters & !quoted);
            let (opens, closes) = (quotes & quoted, quotes & !quoted);
            let after_close = closes << 1 | closed;
            let returns = mask(bytes, b'\r') & after_close;
            untidy |= opens & !((feeds | delimiters) << 1 | may_open | after_close & doubles);
            untidy |= after_close & !(feeds | delimiters | opens | returns);
            untidy |= (returns << 1 | returned) & !feeds;
            (inside, closed, returned) = (quoted >> 63, closes >> 63, returns >> 63);
        }
        may_open = (feeds | delimiters) >> 63;
        count += feeds.count_ones() as usize;
        push_positions(&mut records.ends, index as u32 * 64, feeds | delimiters);
    }
    (untidy | inside == 0 && records.ends.len() == count * width).then_some(())?;

    let mut start = 0;
    for ends in records.ends.chunks_exact_mut(width) {
        let feed = ends[width - 1] as usize;
        let record = without_returns(&block[start..feed]);
        ends[width - 1] = (start + record.len()) as u32;
        let is_trailing_empty =
            ends[width - 1] - ends[width - 1 - dialect.trailing] == dialect.trailing as u32;
        let is_row = !dialect.is_empty(record) && !dialect.is_header(record);
        (block[feed] == b'\n' && is_trailing_empty && is_row).then_some(())?;
        records.starts.push(start as u32);
        start = feed + 1;
    }
    Some(())
}

#[inline(always)]
fn mask(bytes: &[u8; 64], byte: u8) -> u64 {
    let mut bits = 0;
    for (index, lane) in bytes.as_chunks().0.iter().enumerate() {
        let equal = u8x16::new(*lane).simd_eq(u8x16::splat(byte));
        bits |= u64::from(equal.to_bitmask()) << (16 * index);
    }
    bits
}

/// Writing twelve at a time, needed or not, saves a mispredicted branch for each word.
#[inline(always)]
fn push_positions(positions: &mut Vec<u32>, base: u32, mut bits: u64) {
    let len = positions.len() + bits.count_ones() as usize;
    while bits != 0 {
        let mut twelve = [base; 12];
        for position in &mut twelve {
            *position += bits.trailing_zeros();
            bits &= bits.wrapping_sub(1);
        }
        positions.extend_from_slice(&twelve);
    }
    positions.truncate(len);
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
            rows in prop::collection::vec(["[ab ]{0,9}a|\"([a,\n\r]|\"\"){0,30}a\"|"; 2], 1..20),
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
            fast.reset(&dialect);
            slow.reset(&dialect);
            let is_tidy = find_tidy(&mut fast, text.as_bytes(), &dialect).is_some();
            prop_assert!(is_tidy || damage.is_some());
            if is_tidy {
                let block = Block::new(text.as_bytes(), Default::default());
                prop_assert_eq!(slow.find_any(&block, &dialect), Ok(()));
                prop_assert_eq!(format!("{fast:?}"), format!("{slow:?}"));
            }
        }
    }
}
