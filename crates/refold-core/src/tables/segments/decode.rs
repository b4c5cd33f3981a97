//! Reads segments as their column's type.

use super::Segment;
use super::form::{Form, Shape};
use crate::tables::csv::Quoting;
use crate::tables::json;
use crate::tables::values::{Builder, Reading};

/// How a format writes a value.
#[derive(Clone, Copy)]
pub enum Spelling<'a> {
    Csv(&'a Quoting),
    Json,
    /// As it is.
    Log,
}

/// The reader of one column.
pub struct Decoder {
    pub builder: Builder,
    /// A text for NULL is plain text where it stands in quotes.
    quotes_hide_nulls: bool,
    forms: Vec<i64>,
    /// After `convert`, each row's place among the values that it has added.
    pub picks: Vec<i64>,
    spelt: Vec<u8>,
    spare: Vec<u8>,
}

/// The row of a value that is not of its column's type.
type Misfit = usize;

impl Decoder {
    pub fn new(reading: Reading, quotes_hide_nulls: bool) -> Self {
        let (builder, (forms, picks, spelt, spare)) = (Builder::new(reading), Default::default());
        Self { builder, quotes_hide_nulls, forms, picks, spelt, spare }
    }

    /// Adds these `rows`, or all.
    pub fn add(
        &mut self,
        segment: &Segment,
        rows: Option<&[u32]>,
        spelling: Spelling,
    ) -> Result<(), Misfit> {
        let start = self.builder.len();
        if self.convert(segment, rows, spelling)? {
            self.builder.spread(start, &self.picks);
        }
        Ok(())
    }

    /// As `add`, but it may add each distinct value just once. It then gives true.
    pub fn convert(
        &mut self,
        segment: &Segment,
        rows: Option<&[u32]>,
        spelling: Spelling,
    ) -> Result<bool, Misfit> {
        segment.numbers.unpack(rows, &mut self.picks);
        if segment.form().is_some_and(|form| self.builder.push_numbers(form, &self.picks)) {
            return Ok(false);
        }
        let (texts, start) = (segment.ends.len as i64, self.builder.len());
        let is_text = segment.forms.least >= Form::TEXT.into()
            && segment.forms.greatest <= Form::ABSENT.into();
        if is_text && segment.ends.len < self.picks.len() && self.builder.is_flat() {
            if (0..texts).all(|number| self.push(segment.text(number), spelling).is_some()) {
                if segment.form() != Some(Form::TEXT) {
                    self.builder.push_null();
                    segment.forms.unpack(rows, &mut self.forms);
                    for (pick, &form) in self.picks.iter_mut().zip(&self.forms) {
                        *pick = if Form::from(form) == Form::ABSENT { texts } else { *pick };
                    }
                }
                return Ok(true);
            }
            self.builder.spread(start, &[]);
        }
        segment.forms.unpack(rows, &mut self.forms);
        let is_decimal = |form: i64| matches!(Form::from(form).shape(), Shape::Decimal { .. });
        let are_decimals = (segment.forms.least..=segment.forms.greatest).all(is_decimal);
        if are_decimals && self.builder.push_decimals(&self.forms, &self.picks) {
            return Ok(false);
        }
        for at in 0..self.picks.len() {
            let pushed = match (Form::from(self.forms[at]), self.picks[at]) {
                (Form::ABSENT, _) => {
                    self.builder.push_null();
                    continue;
                }
                (Form::TEXT, number) => self.push(segment.text(number), spelling),
                (form, number) if self.builder.push_numbers(form, &[number]) => Some(()),
                (form, number) => {
                    let mut spelt = std::mem::take(&mut self.spelt);
                    form.spell(number, &mut spelt);
                    let pushed = self.push(&spelt, spelling);
                    self.spelt = spelt;
                    pushed
                }
            };
            pushed.ok_or(rows.map_or(at, |rows| rows[at] as usize))?;
        }
        Ok(false)
    }

    /// Adds the least and the greatest of its values, if they are known at a glance.
    pub fn add_bounds(&mut self, segment: &Segment) -> bool {
        let bounds = [segment.numbers.least, segment.numbers.greatest];
        segment.form().is_some_and(|form| self.builder.push_numbers(form, &bounds))
    }

    /// The text of the value in this `row`, for a message.
    pub fn spelt(segment: &Segment, row: usize) -> Vec<u8> {
        let (form, number) = (Form::from(segment.forms.get(row)), segment.numbers.get(row));
        let mut spelt = Vec::new();
        form.spell(number, &mut spelt);
        if form == Form::TEXT { segment.text(number).to_vec() } else { spelt }
    }

    /// The same without its quotes, for a reader.
    pub fn shown(segment: &Segment, row: usize, spelling: Spelling) -> String {
        let (spelt, mut spare) = (Self::spelt(segment, row), Vec::new());
        let text = match spelling {
            Spelling::Csv(quoting) => quoting.text(&spelt, &mut spare).0,
            Spelling::Json => match serde_json::from_slice(&spelt) {
                Ok(text) => return text,
                Err(_) => &spelt,
            },
            Spelling::Log => &spelt,
        };
        String::from_utf8_lossy(text).into_owned()
    }

    #[inline]
    fn push(&mut self, spelt: &[u8], spelling: Spelling) -> Option<()> {
        let builder = &mut self.builder;
        match spelling {
            Spelling::Csv(_) if builder.push_plain(spelt) => Some(()),
            Spelling::Csv(quoting) => match quoting.text(spelt, &mut self.spare) {
                (text, true) if self.quotes_hide_nulls => builder.push_value(text),
                (text, true) if builder.push_plain(text) => Some(()),
                (text, _) => builder.push(text),
            },
            Spelling::Json => json::push(spelt, builder),
            Spelling::Log => builder.push(spelt),
        }
    }
}
