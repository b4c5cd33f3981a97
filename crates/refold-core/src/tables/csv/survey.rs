//! Notes the class of a field of CSV.

use super::Quoting;
use crate::tables::problem::Position;
use crate::tables::survey::ValueOptions;
use crate::tables::values::{Class, Family, Profile, class_of, is_same};

/// The classifier of one column's fields.
pub struct Classifier<'a> {
    quoting: Quoting,
    options: &'a ValueOptions,
    nulls: &'a [String],
    spare: Vec<u8>,
    plain: Vec<u8>,
}

impl<'a> Classifier<'a> {
    pub fn new(quoting: &Quoting, options: &'a ValueOptions, nulls: &'a [String]) -> Self {
        Self { quoting: quoting.clone(), options, nulls, spare: Vec::new(), plain: Vec::new() }
    }

    /// Notes a field so many `times`.
    #[inline]
    pub fn note(&mut self, field: &[u8], times: u64, at: impl Fn() -> Position, to: &mut Profile) {
        let (text, is_quoted) = self.quoting.text(field, &mut self.spare);
        let may_be_null = !(is_quoted && self.options.quotes_hide_nulls);
        if may_be_null && self.nulls.iter().any(|null| is_same(null.as_bytes(), text)) {
        } else if !text.is_ascii() && str::from_utf8(text).is_err() {
            to.note_class(Class::Invalid, text, times, at);
        } else if let Some(notation) = &self.options.notation {
            notation.normalise(text, &mut self.plain);
            // A date keeps its points.
            let family = class_of(text).family();
            let is_plain = family == Family::Number
                || (family != Family::Date && class_of(&self.plain).family() == Family::Number);
            to.note(if is_plain { &self.plain } else { text }, text, times, at);
        } else {
            to.note(text, text, times, at);
        }
    }
}
