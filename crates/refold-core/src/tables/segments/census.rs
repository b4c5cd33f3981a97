//! Hands a survey a column's values, with one standing for all those of its kind.
//!
//! All that a profile says of a number follows from its form, its sign and its length, so a survey
//! looks at a few values in a million.

use foldhash::HashMap;
use multiversion::multiversion;

use super::Segment;
use super::form::{Form, Shape};
use super::packed::Packed;

/// The census of one column, over one block after another.
#[derive(Default)]
pub struct Census {
    /// Those that the user's options make NULL, whatever their kind.
    nulls: Vec<(Form, i64)>,
    /// Whether options may give two numbers of one form and sign different classes.
    has_options: bool,
    /// By kind, the first value and how many have come since.
    kinds: HashMap<(Form, u8), (i64, u64)>,
    forms: Vec<i64>,
    numbers: Vec<i64>,
    counts: Vec<u64>,
    spelt: Vec<u8>,
}

impl Census {
    pub fn new(nulls: &[String], has_notation: bool) -> Self {
        let nulls: Vec<_> =
            nulls.iter().filter_map(|one| Form::of(one.as_bytes(), false)).collect();
        Self { has_options: has_notation || !nulls.is_empty(), nulls, ..Self::default() }
    }

    /// `note` gets a value as it is spelt, how many it stands for, and its row. The first of each
    /// kind comes in its turn.
    pub fn add<E>(
        &mut self,
        segment: &Segment,
        mut note: impl FnMut(&[u8], u64, usize) -> Result<(), E>,
    ) -> Result<(), E> {
        let Packed { least, greatest, .. } = segment.numbers;
        let has_one_class = |form: i64| match Form::from(form).shape() {
            _ if self.has_options || segment.rows() == 0 => false,
            Shape::Decimal { scale } => scale != 3 && least >= 0 && greatest < 1 << 53,
            shape => shape != Shape::Text && shape != Shape::Absent,
        };
        let forms = segment.forms.least..=segment.forms.greatest;
        let are_plain = forms.clone().all(has_one_class);
        if let Some(form) = segment.form().filter(|_| are_plain) {
            let (first, count) = (segment.numbers.get(0), segment.rows() as u64);
            return self.count_all(form, 0, first, (count, least, greatest), &mut note);
        }
        segment.forms.unpack(None, &mut self.forms);
        segment.numbers.unpack(None, &mut self.numbers);
        if are_plain {
            let first = |form| Some((self.forms.iter().position(|&own| own == form)?, form));
            let mut firsts: Vec<_> = forms.filter_map(first).collect();
            firsts.sort_unstable();
            return firsts.into_iter().try_for_each(|(row, form)| {
                let all = tally(&self.forms, &self.numbers, form);
                self.count_all(form.into(), row, self.numbers[row], all, &mut note)
            });
        }
        let (text, mut left) = (i64::from(Form::TEXT), segment.rows() as u64);
        self.counts.clear();
        self.counts.resize(segment.ends.len, 0);
        if segment.form() == Some(Form::TEXT) && segment.ends.len <= 4 {
            for (count, own) in self.counts.iter_mut().zip(0..) {
                *count = tally(&self.numbers, &self.numbers, own).0;
            }
        } else if segment.ends.len > 0 {
            for (_, &number) in self.forms.iter().zip(&self.numbers).filter(|one| *one.0 == text) {
                self.counts[number as usize] += 1;
            }
        }
        for row in 0..segment.rows() {
            match (Form::from(self.forms[row]), self.numbers[row]) {
                _ if left == 0 => break,
                (Form::ABSENT, _) => left -= 1,
                (Form::TEXT, number) => match std::mem::take(&mut self.counts[number as usize]) {
                    0 => {}
                    times => {
                        left -= times;
                        note(segment.text(number), times, row)?;
                    }
                },
                (form, number) => {
                    left -= 1;
                    self.count(form, number, 1, row, &mut note)?;
                }
            }
        }
        Ok(())
    }

    /// Notes those that others have stood for.
    pub fn finish<E>(mut self, mut note: impl FnMut(&[u8], u64) -> Result<(), E>) -> Result<(), E> {
        self.kinds.into_iter().try_for_each(|((form, _), (number, times))| {
            form.spell(number, &mut self.spelt);
            note(&self.spelt, times)
        })
    }

    /// For values of one form and one class, whose `first` stands in this `row`.
    fn count_all<E>(
        &mut self,
        form: Form,
        row: usize,
        first: i64,
        (count, least, greatest): (u64, i64, i64),
        note: &mut impl FnMut(&[u8], u64, usize) -> Result<(), E>,
    ) -> Result<(), E> {
        self.count(form, first, count, row, note)?;
        self.count(form, least, 0, row, note)?;
        self.count(form, greatest, 0, row, note)
    }

    #[inline(always)]
    fn count<E>(
        &mut self,
        form: Form,
        number: i64,
        times: u64,
        row: usize,
        note: &mut impl FnMut(&[u8], u64, usize) -> Result<(), E>,
    ) -> Result<(), E> {
        if !self.nulls.contains(&(form.unquoted(), number)) {
            let kind = (form, kind_of(form, number));
            if let Some((_, count)) = self.kinds.get_mut(&kind) {
                *count += times;
                return Ok(());
            }
            self.kinds.insert(kind, (number, 0));
        }
        form.spell(number, &mut self.spelt);
        note(&self.spelt, times, row)
    }
}

/// How many have this `form`, and the least and the greatest of those.
#[multiversion(targets("x86_64+avx512f+avx512vl", "x86_64+avx2"))]
fn tally(forms: &[i64], numbers: &[i64], form: i64) -> (u64, i64, i64) {
    let (mut count, mut least, mut greatest) = (0i64, i64::MAX, i64::MIN);
    for (&own, &number) in forms.iter().zip(numbers) {
        // All ones if they are equal. A choice here would keep the loop from being vectorised.
        let is_it = (own ^ form).wrapping_sub(1) >> 63;
        count = count.wrapping_sub(is_it);
        least = least.min(number & is_it | i64::MAX & !is_it);
        greatest = greatest.max(number & is_it | i64::MIN & !is_it);
    }
    (count as u64, least, greatest)
}

#[inline(always)]
fn kind_of(form: Form, number: i64) -> u8 {
    let (Shape::Decimal { scale }, size) = (form.shape(), number.unsigned_abs()) else { return 0 };
    let special = match size > 1 << 53 {
        true => 2 + u8::from(size as f64 as u64 != size),
        false => u8::from(scale == 3 && size % 10 == 0),
    };
    (size | 1).ilog10() as u8 | special << 5 | u8::from(number < 0) << 7
}
