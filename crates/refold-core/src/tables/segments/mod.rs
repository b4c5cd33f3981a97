//! Segments: one column's values in one block of a file, parsed and tightly packed.
//!
//! Invariant: a segment gives back each value as the file spells it. So it rests on no type and on
//! no guess, and serves any reading of its column. A number or a date as programs write it is kept
//! as an integer and a [`Form`]. Any other text is kept as it is, once.

mod census;
mod decode;
mod dictionary;
mod encode;
mod form;
mod gather;
mod kernels;
mod packed;

use serde::{Deserialize, Serialize};

pub(super) use census::Census;
pub(super) use decode::{Decoder, Spelling};
pub(super) use encode::{Cell, Encoder};
pub(super) use form::{Form, Shape};
pub(super) use gather::Pick;
use packed::Packed;

use crate::Result;

#[derive(Serialize, Deserialize)]
pub(super) struct Segment<'a> {
    #[serde(borrow)]
    forms: Packed<'a>,
    /// A text's number is its place among the `texts`.
    #[serde(borrow)]
    numbers: Packed<'a>,
    /// The line of each value, less its row.
    #[serde(borrow)]
    lags: Packed<'a>,
    /// Where each of the `texts` ends.
    #[serde(borrow)]
    ends: Packed<'a>,
    #[serde(with = "serde_bytes")]
    texts: &'a [u8],
}

impl<'a> Segment<'a> {
    pub fn of(bytes: &'a [u8]) -> Result<Self> {
        Ok(postcard::from_bytes(bytes)?)
    }

    /// The same, for one that must have so many `rows`.
    pub fn of_rows(bytes: &'a [u8], rows: usize) -> Result<Self> {
        Some(Self::of(bytes)?).filter(|one| one.rows() == rows).ok_or_else(super::damaged)
    }

    /// Whether it is as an encoder writes them, which all that reads it takes for granted.
    pub fn is_sound(&self) -> bool {
        let Self { forms, numbers, lags, ends, texts } = self;
        let (rows, most) = (self.rows(), i64::from(u32::MAX));
        [forms, numbers, lags].iter().all(|one| one.len == rows && one.is_sound())
            && rows <= most as usize
            && ends.len <= rows + texts.len() + 1
            && ends.is_sound()
            && forms.lies_within(0..=u8::MAX.into())
            && lags.lies_within(-most..=most)
            && ends.lies_within(0..=texts.len() as i64)
            && ends.is_sorted()
            && (lags.least >= 0 || (0..rows).all(|row| row as i64 + lags.get(row) >= 0))
            && self.has_possible_numbers()
    }

    fn has_possible_numbers(&self) -> bool {
        let forms = self.forms.least..=self.forms.greatest;
        let ranges = forms.map(|form| Form::from(form).numbers(self.ends.len));
        if ranges.clone().all(|range| self.numbers.lies_within(range)) {
            return true;
        } else if self.form().is_some() {
            return self.rows() == 0;
        }
        let (ranges, mut forms, mut numbers) = (Vec::from_iter(ranges), Vec::new(), Vec::new());
        self.forms.unpack(None, &mut forms);
        self.numbers.unpack(None, &mut numbers);
        let range_of = |form: i64| &ranges[(form - self.forms.least) as usize];
        forms.into_iter().zip(&numbers).all(|(form, number)| range_of(form).contains(number))
    }

    pub fn is_all_text(&self) -> bool {
        self.rows() == 0 || self.form() == Some(Form::TEXT)
    }

    pub fn rows(&self) -> usize {
        self.forms.len
    }

    /// Within its block.
    pub fn line(&self, row: usize) -> u64 {
        (row as i64 + self.lags.get(row)) as u64
    }

    /// That of all its values, if they have one.
    fn form(&self) -> Option<Form> {
        (self.forms.least == self.forms.greatest).then(|| Form::from(self.forms.least))
    }

    fn text(&self, number: i64) -> &'a [u8] {
        let start = if number == 0 { 0 } else { self.ends.get(number as usize - 1) };
        &self.texts[start as usize..self.ends.get(number as usize) as usize]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_sound(forms: &[Form], numbers: &[i64], ends: &[i64]) -> bool {
        let forms: Vec<_> = forms.iter().map(|&form| form.into()).collect();
        let [a, b, c] = &mut <[Vec<u8>; 3]>::default();
        let (forms, numbers, ends) =
            (Packed::of(&forms, a), Packed::of(numbers, b), Packed::of(ends, c));
        Segment { lags: Packed::constant(forms.len, 0), forms, numbers, ends, texts: b"abc" }
            .is_sound()
    }

    #[test]
    fn a_segment_that_no_encoder_writes_is_not_sound() {
        assert!(is_sound(&[Form::TEXT, Form::INTEGER, Form::ABSENT], &[1, 900, -5], &[1, 3]));
        assert!(is_sound(&[], &[], &[]));

        assert!(!is_sound(&[Form::TEXT, Form::INTEGER], &[2, 0], &[1, 3]));
        assert!(!is_sound(&[Form::TEXT], &[0], &[4]));
        assert!(!is_sound(&[Form::TEXT], &[1], &[3, 1]));
        assert!(!is_sound(&[Form::DATE], &[i64::MAX], &[]));
        assert!(!is_sound(&[Form::from(0x47)], &[0], &[]));
        assert!(!is_sound(&[Form::INTEGER], &[1, 2], &[]));
    }
}
