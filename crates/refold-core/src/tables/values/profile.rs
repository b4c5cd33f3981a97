//! A profile: how many values of each class a column has, and where the first of each stands.
//!
//! Invariant: the profile of two runs of values is the merge of their profiles.

use std::cmp::Reverse;

use serde::{Deserialize, Serialize};
use wide::u8x16;

use super::class::{Class, Family, Scanned};
use super::moment::{DAYS, Style, iso_timestamp};
use super::number::Numeral;
use crate::tables::problem::{Position, Sighting};

/// The least and the greatest of some numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Span(pub u32, pub u32);

impl Default for Span {
    fn default() -> Self {
        Self(u32::MAX, 0)
    }
}

impl Span {
    #[inline(always)]
    pub fn with(self, other: Self) -> Self {
        Self(self.0.min(other.0), self.1.max(other.1))
    }

    #[inline(always)]
    fn add(&mut self, number: usize) {
        *self = self.with(Self(number as u32, number as u32));
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Profile {
    counts: [u64; Class::COUNT],
    firsts: Vec<(Class, Sighting)>,
    pub(super) styles: Vec<(Style, Sighting)>,
    /// Each spelling of a missing value, in order of their bytes.
    pub(in crate::tables) missing: Vec<String>,
    /// The lengths of the integers and codes, and those of the text.
    pub(super) widths: Span,
    pub(super) text_widths: Span,
    /// The most digits before a decimal separator, and after one.
    pub(super) whole: u32,
    pub(super) scale: u32,
    pub(super) negatives: u64,
    /// A double would round one of the integers.
    pub(super) is_inexact: bool,
    /// Some value such as `1.200` ends in a zero.
    pub(super) has_round_group: bool,
    /// Timestamps such as `2000-01-01T00:00:00.5`, which DuckDB takes for text in JSON.
    pub(super) fine_timestamps: u64,
}

impl Profile {
    pub fn count(&self, class: Class) -> u64 {
        self.counts[class as usize]
    }

    /// Of the classes that pass `test`.
    pub fn total(&self, test: impl Fn(Class) -> bool) -> u64 {
        self.firsts
            .iter()
            .filter(|(class, _)| test(*class))
            .map(|(class, _)| self.count(*class))
            .sum()
    }

    pub fn first(&self, test: impl Fn(Class) -> bool) -> Option<&Sighting> {
        self.firsts().filter(|(class, _)| test(*class)).map(|(_, first)| first).min()
    }

    /// Whether its numbers are integers of one length, which sort as their text does.
    pub fn has_one_width(&self) -> bool {
        let is_whole =
            |class| matches!(class, Class::Integer | Class::Long | Class::Huge | Class::Vast);
        let others = self.total(|class| class.family() == Family::Number && !is_whole(class));
        self.widths.0 == self.widths.1 && others == 0
    }

    pub fn firsts(&self) -> impl Iterator<Item = (Class, &Sighting)> {
        self.firsts.iter().map(|(class, first)| (*class, first))
    }

    /// Notes `text[..len]` if it is a plain number or date of a class that has been seen. Bytes
    /// beyond `len` only let it be loaded in one step.
    ///
    /// This runs for nearly every value within JSON, and no branch in it depends on the digits.
    #[inline(always)]
    pub fn note_plain(&mut self, text: &[u8], len: usize, times: u64) -> bool {
        let Some(bytes) = text.first_chunk::<16>().filter(|_| (1..=15).contains(&len)) else {
            return len == 19
                && self.add_known(Class::Timestamp, times, iso_timestamp(&text[..len]).is_some());
        };
        let (lanes, all) = (u8x16::new(*bytes), (1 << len) - 1);
        let values = lanes - u8x16::splat(b'0');
        let digits = values.min(u8x16::splat(9)).simd_eq(values).to_bitmask() & all;
        if (len, digits) == (10, 0b11_0110_1111) {
            let pair = |at: usize| (bytes[at] & 15) * 10 + (bytes[at + 1] & 15);
            let days = DAYS[usize::from(pair(5)).min(DAYS.len() - 1)];
            let has_marks = (bytes[4] == b'-') & (bytes[7] == b'-') & (bytes[0] != b'0');
            return self.add_known(
                Class::Date,
                times,
                has_marks & (pair(8).wrapping_sub(1) < days),
            );
        }
        let sign = u32::from(bytes[0] == b'-');
        let others = all ^ digits ^ sign;
        let points = lanes.simd_eq(u8x16::splat(b'.')).to_bitmask() & all;
        let ends = 1 << sign | 1 << (len - 1);
        let is_small = bytes[sign as usize] == b'0';
        let is_padded = is_small & (digits & 2 << sign != 0);
        let point = (points | 1 << len).trailing_zeros();
        let (whole, scale) = (point - sign, (len as u32 - point).saturating_sub(1));
        let may_be_group = (scale == 3) & (whole <= 3) & !is_small;
        let is_plain = (others == points) & (points & points.wrapping_sub(1) == 0);
        let is_integer = points == 0;
        let class = if is_integer { Class::Integer } else { Class::Point };
        if !self.add_known(
            class,
            times,
            is_plain & (digits & ends == ends) & !is_padded & !may_be_group,
        ) {
            return false;
        }
        (self.whole, self.scale) = (self.whole.max(whole), self.scale.max(scale));
        self.negatives += times * u64::from(sign);
        if is_integer {
            self.widths.add(len);
        }
        true
    }

    #[inline(always)]
    fn add_known(&mut self, class: Class, times: u64, is_of_it: bool) -> bool {
        let count = &mut self.counts[class as usize];
        let is_known = is_of_it & (*count > 0);
        *count += times * u64::from(is_known);
        is_known
    }

    /// Notes a value that is `spelt` so in the file so many `times`, which may be none if its class
    /// has been seen. `text` is the same in the usual notation.
    #[inline(never)]
    pub fn note(&mut self, text: &[u8], spelt: &[u8], times: u64, at: impl Fn() -> Position) {
        let scanned = Scanned::of(text);
        let class = scanned.class();
        match scanned {
            Scanned::Number(numeral) => self.note_numeral(numeral, text.trim_ascii(), times),
            Scanned::Moment(moment) => {
                let has_nanoseconds = text.get(26).is_some_and(u8::is_ascii_digit);
                let is_fine = matches!(text.get(10..20), Some([mark, .., b'.']) if *mark == b'T' || has_nanoseconds);
                self.fine_timestamps += times * u64::from(is_fine && class == Class::Timestamp);
                let is_new = |style: &Style| self.styles.iter().all(|(known, _)| known != style);
                if let Some(style) = moment.style().filter(is_new) {
                    self.styles.push((style, Sighting::new(at(), spelt)));
                }
            }
            Scanned::Other(Class::Blank | Class::NullWord) => self.note_missing(text.trim_ascii()),
            Scanned::Other(_) => self.text_widths.add(text.len()),
        }
        self.note_class(class, spelt, times, at);
    }

    #[inline]
    pub fn note_class(
        &mut self,
        class: Class,
        spelt: &[u8],
        times: u64,
        at: impl Fn() -> Position,
    ) {
        if self.count(class) == 0 {
            self.firsts.push((class, Sighting::new(at(), spelt)));
        }
        self.counts[class as usize] += times;
    }

    fn note_numeral(&mut self, numeral: Numeral, text: &[u8], times: u64) {
        (self.whole, self.scale) = (self.whole.max(numeral.whole), self.scale.max(numeral.scale));
        self.negatives += times * u64::from(numeral.is_negative);
        self.is_inexact |= numeral.is_inexact;
        match numeral.class {
            Class::Integer | Class::Long | Class::Huge | Class::Vast | Class::Code => {
                self.widths.add(text.len());
            }
            Class::PointOrGroup => self.has_round_group |= text.ends_with(b"0"),
            _ => {}
        }
    }

    fn note_missing(&mut self, text: &[u8]) {
        if let Err(at) =
            self.missing.binary_search_by(|known| known.bytes().cmp(text.iter().copied()))
        {
            self.missing.insert(at, String::from_utf8_lossy(text).into_owned());
        }
    }

    /// Moves its positions, which were seen from `end`.
    pub fn shift(&mut self, end: Position) {
        let firsts = self.firsts.iter_mut().map(|(_, first)| first);
        for first in firsts.chain(self.styles.iter_mut().map(|(_, first)| first)) {
            first.at = first.at.after(end);
        }
    }

    pub fn merge(&mut self, other: Self) {
        for (count, more) in self.counts.iter_mut().zip(other.counts) {
            *count += more;
        }
        merge_firsts(&mut self.firsts, other.firsts);
        merge_firsts(&mut self.styles, other.styles);
        other.missing.iter().for_each(|word| self.note_missing(word.as_bytes()));
        self.widths = self.widths.with(other.widths);
        self.text_widths = self.text_widths.with(other.text_widths);
        (self.whole, self.scale) = (self.whole.max(other.whole), self.scale.max(other.scale));
        self.negatives += other.negatives;
        self.is_inexact |= other.is_inexact;
        self.has_round_group |= other.has_round_group;
        self.fine_timestamps += other.fine_timestamps;
    }
}

impl Profile {
    /// As `Survey::patched`.
    pub fn patch(&mut self, delta: [&Self; 3]) -> Option<()> {
        let [old, added, removed] = delta;
        for (class, count) in self.counts.iter_mut().enumerate() {
            let now = net(delta.map(|one| one.counts[class]))?;
            ((std::mem::replace(count, now) > 0) == (now > 0)).then_some(())?;
        }
        let has_style = |(style, _): &(Style, _)| self.styles.iter().any(|own| own.0 == *style);
        old.styles.iter().chain(&added.styles).all(has_style).then_some(())?;
        for word in old.missing.iter().chain(&added.missing) {
            let has = |one: &Self| one.missing.contains(word);
            extreme(has(self), delta.map(has))?;
            self.note_missing(word.as_bytes());
        }
        let span = |seen: Span, delta: [Span; 3]| {
            let Reverse(least) = extreme(Reverse(seen.0), delta.map(|one| Reverse(one.0)))?;
            Some(Span(least, extreme(seen.1, delta.map(|one| one.1))?))
        };
        self.widths = span(self.widths, [old.widths, added.widths, removed.widths])?;
        self.text_widths = span(self.text_widths, delta.map(|one| one.text_widths))?;
        self.whole = extreme(self.whole, delta.map(|one| one.whole))?;
        self.scale = extreme(self.scale, delta.map(|one| one.scale))?;
        self.is_inexact = extreme(self.is_inexact, delta.map(|one| one.is_inexact))?;
        self.has_round_group = extreme(self.has_round_group, delta.map(|one| one.has_round_group))?;
        self.negatives = net(delta.map(|one| one.negatives))?;
        self.fine_timestamps = net(delta.map(|one| one.fine_timestamps))?;
        Some(())
    }
}

/// A count after some rows were added and some removed.
pub fn net([old, added, removed]: [u64; 3]) -> Option<u64> {
    (old + added).checked_sub(removed)
}

/// A maximum after that, unless it may have gone with the removed rows. `seen` is that of some others.
fn extreme<T: Ord + Copy>(seen: T, [old, added, removed]: [T; 3]) -> Option<T> {
    (seen.max(added) >= old || removed < old).then_some(old.max(added))
}

fn merge_firsts<K: PartialEq>(firsts: &mut Vec<(K, Sighting)>, others: Vec<(K, Sighting)>) {
    for (key, other) in others {
        match firsts.iter_mut().find(|(known, _)| *known == key) {
            Some((_, first)) if other.at < first.at => *first = other,
            Some(_) => {}
            None => firsts.push((key, other)),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const NUMBER: &str = "-?[019]{0,4}([.,][05]{0,4})?";
    const MOMENT: &str = "[012]000-[01][0-3]-[0-3][019]([ T][012][0-4]:[056]0:[056]9)?";

    proptest! {
        #[test]
        fn the_shortcut_and_a_merge_change_nothing(
            values in prop::collection::vec(prop_oneof![NUMBER, MOMENT, "[0-9]{14,17}"], 1..200),
            cut in any::<prop::sample::Index>(),
        ) {
            let (mut halves, mut plain) = ([Profile::default(), Profile::default()], Profile::default());
            for (line, value) in values.iter().enumerate() {
                let (text, at) = (value.as_bytes(), || Position { file: 1, line: line as u64 });
                let quick = &mut halves[usize::from(line > cut.index(values.len()))];
                if !quick.note_plain(format!("{value},{}", "1".repeat(16)).as_bytes(), text.len(), 1) {
                    quick.note(text, text, 1, at);
                }
                plain.note(text, text, 1, at);
            }
            let [mut merged, later] = halves;
            merged.merge(later);
            prop_assert_eq!(merged, plain);
        }
    }
}
