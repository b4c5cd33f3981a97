//! Sets of places, a bit for each.

use std::ops::Range;

use serde::{Deserialize, Serialize};

/// Neighbouring places.
pub(in crate::tables) type Run = Range<u32>;

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Mask(Vec<u64>);

impl Mask {
    /// An empty one, for the places below `end`.
    pub fn new(end: u32) -> Self {
        Self(vec![0; end.div_ceil(64) as usize])
    }

    /// Whether it is for the places below `end`.
    pub fn ends_at(&self, end: u32) -> bool {
        self.0.len() == end.div_ceil(64) as usize
    }

    pub fn grow(&mut self, end: u32) {
        self.0.resize(end.div_ceil(64) as usize, 0);
    }

    #[inline]
    pub fn has(&self, place: u32) -> bool {
        self.0[place as usize / 64] >> (place % 64) & 1 != 0
    }

    #[inline]
    pub fn add(&mut self, run: Run) {
        words(run).for_each(|(at, bits)| self.0[at] |= bits);
    }

    #[inline]
    pub fn remove(&mut self, run: Run) {
        words(run).for_each(|(at, bits)| self.0[at] &= !bits);
    }

    /// Removes a place, and gives whether it had it.
    #[inline]
    pub fn take(&mut self, place: u32) -> bool {
        let (word, bit) = (&mut self.0[place as usize / 64], 1 << (place % 64));
        std::mem::replace(word, *word & !bit) & bit != 0
    }

    pub fn remove_all(&mut self, other: &Self) {
        self.0.iter_mut().zip(&other.0).for_each(|(own, other)| *own &= !other);
    }

    #[inline]
    pub fn count(&self, run: Run) -> u32 {
        words(run).map(|(at, bits)| (self.0[at] & bits).count_ones()).sum()
    }

    /// Those of its runs that lie `within` these places.
    pub fn runs(&self, Range { mut start, end }: Run) -> impl Iterator<Item = Run> + use<'_> {
        std::iter::from_fn(move || {
            let first = self.first(start..end, 0)?;
            start = self.first(first..end, !0).unwrap_or(end);
            Some(first..start)
        })
    }

    /// The first of these places that it has, or lacks if `flip` is all ones.
    #[inline]
    fn first(&self, run: Run, flip: u64) -> Option<u32> {
        let (at, bits) =
            words(run).map(|(at, bits)| (at, (self.0[at] ^ flip) & bits)).find(|one| one.1 != 0)?;
        Some(64 * at as u32 + bits.trailing_zeros())
    }
}

/// The words that hold a run, each with the run's bits.
#[inline]
fn words(Range { start, end }: Run) -> impl Iterator<Item = (usize, u64)> {
    let (first, last) = (start / 64, end.saturating_sub(1) / 64);
    (first..last + u32::from(start < end)).map(move |at| {
        let low = if at == first { !0 << (start % 64) } else { !0 };
        let high = if at == last { !0 >> (63 - (end - 1) % 64) } else { !0 };
        (at as usize, low & high)
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn it_holds_what_a_list_of_flags_does(
            edits in prop::collection::vec((0..200u32, 0..100u32, any::<bool>()), 0..8),
            (start, len) in (0..200u32, 0..100u32),
        ) {
            let (mut mask, mut flags) = (Mask::new(300), [false; 300]);
            for (start, len, adds) in edits {
                if adds { mask.add(start..start + len) } else { mask.remove(start..start + len) }
                flags[start as usize..][..len as usize].fill(adds);
            }
            let within: Vec<_> = (start..start + len).filter(|&at| flags[at as usize]).collect();
            prop_assert_eq!(mask.count(start..start + len) as usize, within.len());
            prop_assert_eq!(mask.runs(start..start + len).flatten().collect::<Vec<_>>(), within);
        }
    }
}
