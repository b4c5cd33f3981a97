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
