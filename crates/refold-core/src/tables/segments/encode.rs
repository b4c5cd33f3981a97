//! Makes a segment of a column's cells.

use super::Segment;
use super::dictionary::Dictionary;
use super::form::Form;
use super::kernels::{self, UNKNOWN, Values, Words};
use super::packed::Packed;
use crate::tables::blocks::Block;

/// So many values are looked at for the form that the others are likely to have.
const LOOKED_AT: usize = 8;

/// Where a record has a column's value. It is absent if it starts after its end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cell {
    pub start: u32,
    pub end: u32,
}

impl Cell {
    #[inline(always)]
    pub fn of(span: std::ops::Range<usize>) -> Self {
        Self { start: span.start as u32, end: span.end as u32 }
    }

    /// In the record at this offset.
    pub fn absent(at: usize) -> Self {
        Self::of(at + 1..at)
    }

    #[inline(always)]
    pub(super) fn within(self, text: &[u8]) -> Option<&[u8]> {
        text.get(self.start as usize..self.end as usize)
    }
}

/// Reused from column to column.
#[derive(Default)]
pub struct Encoder {
    /// Whether `"` is a quote, and each record a line.
    pub has_quotes: bool,
    pub has_row_a_line: bool,
    words: Words,
    pub(super) values: Values,
    pub(super) texts: Dictionary,
    lags: Vec<i64>,
    rooms: [Vec<u8>; 4],
}

impl Encoder {
    /// Writes the segment over `out`.
    pub fn encode(&mut self, block: &Block, cells: &[Cell], out: &mut Vec<u8>) {
        let (text, has_quotes) = (block.bytes, self.has_quotes);
        let Values { forms, numbers } = &mut self.values;
        forms.resize(cells.len(), 0);
        numbers.resize(cells.len(), 0);
        self.texts.clear();
        let present = cells.iter().filter_map(|cell| cell.within(text)).filter(|v| !v.is_empty());
        let like = present.take(LOOKED_AT).find_map(|value| Form::of(value, has_quotes));
        let Some((like, usual)) = like else {
            forms.fill(Form::TEXT.into());
            self.texts.number_all(text, cells, &mut self.values);
            return self.write(block, cells, out);
        };
        kernels::parse(&mut self.words, text, cells, like, &mut self.values);
        let Values { forms, numbers } = &mut self.values;
        let mut row = 0;
        while let Some(known) = first_unknown(&forms[row..]) {
            row += known;
            let (form, number) = match cells[row].within(text) {
                // A number like the others keeps them narrow.
                None => (Form::ABSENT, usual),
                Some(value) => Form::of(value, has_quotes)
                    .unwrap_or_else(|| (Form::TEXT, self.texts.number_of(text, cells[row], row))),
            };
            (forms[row], numbers[row]) = (form.into(), number);
        }
        self.write(block, cells, out);
    }

    /// For values that are parsed already, one in each line.
    pub fn encode_values(&mut self, block: &Block, values: &[(Form, i64)], out: &mut Vec<u8>) {
        (self.values.forms, self.values.numbers) =
            values.iter().map(|&(form, number)| (i64::from(form), number)).unzip();
        self.texts.clear();
        self.write(block, &[], out);
    }

    fn write(&mut self, block: &Block, cells: &[Cell], out: &mut Vec<u8>) {
        let (mut lags, line) =
            (std::mem::take(&mut self.lags), |at: u32| block.position(at as usize).line as i64);
        lags.clear();
        match self.has_row_a_line {
            true => lags.push(line(0)),
            false => {
                lags.extend(cells.iter().zip(0..).map(|(c, row)| line(c.start.min(c.end)) - row))
            }
        }
        self.write_values(&lags, out);
        self.lags = lags;
    }

    /// If there is only one of the `lags`, all rows have it.
    pub(super) fn write_values(&mut self, lags: &[i64], out: &mut Vec<u8>) {
        let ([forms, numbers, room, ends], rows) = (&mut self.rooms, self.values.forms.len());
        let lags =
            if let [lag] = *lags { Packed::constant(rows, lag) } else { Packed::of(lags, room) };
        let segment = Segment {
            forms: Packed::of(&self.values.forms, forms),
            numbers: Packed::of(&self.values.numbers, numbers),
            lags,
            ends: Packed::of(&self.texts.ends, ends),
            texts: &self.texts.bytes,
        };
        out.clear();
        postcard::to_io(&segment, out).expect("a vector takes any bytes");
    }
}

#[inline]
fn first_unknown(forms: &[i64]) -> Option<usize> {
    let are_known = |some: &&[i64; 16]| some.iter().fold(0, |all, form| all | form) != UNKNOWN;
    let known = 16 * forms.as_chunks().0.iter().take_while(are_known).count();
    Some(known + forms[known..].iter().position(|&form| form == UNKNOWN)?)
}
