//! Makes a segment of rows that other segments have.

use std::ops::Range;

use super::Segment;
use super::encode::Encoder;
use super::form::Form;
use super::kernels::Values;
use crate::Result;

/// Some rows of one among several segments.
pub struct Pick {
    pub source: u32,
    pub rows: Range<u32>,
}

impl Encoder {
    /// Writes the segment over `out`. If there is only one of the `lags`, all rows have it.
    pub(in crate::tables) fn gather(
        &mut self,
        sources: &[Segment],
        picks: &[Pick],
        lags: &[i64],
        out: &mut Vec<u8>,
    ) {
        self.begin();
        let ends =
            sources.iter().scan(0, |end, one| Some(std::mem::replace(end, *end + one.ends.len)));
        let starts: Vec<_> = ends.collect();
        let mut renumbered = vec![u32::MAX; sources.iter().map(|one| one.ends.len).sum()];
        for Pick { source, rows } in picks {
            let source = *source as usize;
            self.add(&sources[source], rows.clone(), &mut renumbered[starts[source]..]);
        }
        self.write_values(lags, out);
    }

    /// The same with no lags, for `picks` that are sorted by their sources. `read` shows each source
    /// once, so none has to be held.
    pub(in crate::tables) fn gather_in_order(
        &mut self,
        picks: &[Pick],
        mut read: impl FnMut(u32, &mut dyn FnMut(Segment)) -> Result<()>,
        out: &mut Vec<u8>,
    ) -> Result<()> {
        self.begin();
        let mut renumbered = Vec::new();
        for some in picks.chunk_by(|one, next| one.source == next.source) {
            read(some[0].source, &mut |source| {
                renumbered.clear();
                renumbered.resize(source.ends.len, u32::MAX);
                some.iter().for_each(|pick| self.add(&source, pick.rows.clone(), &mut renumbered));
            })?;
        }
        self.write_values(&[0], out);
        Ok(())
    }

    fn begin(&mut self) {
        self.values.forms.clear();
        self.values.numbers.clear();
        self.texts.clear();
    }

    /// `renumbered` has the new number of each text of the `source`, once that has one.
    #[inline]
    fn add(&mut self, source: &Segment, rows: Range<u32>, renumbered: &mut [u32]) {
        let Values { forms, numbers } = &mut self.values;
        let (rows, first) = (rows.start as usize..rows.end as usize, forms.len());
        source.forms.extend(rows.clone(), forms);
        source.numbers.extend(rows, numbers);
        for row in (first..forms.len()).take_while(|_| source.ends.len > 0) {
            if forms[row] == i64::from(Form::TEXT) {
                let new = &mut renumbered[numbers[row] as usize];
                if *new == u32::MAX {
                    *new = self.texts.look_up(source.text(numbers[row]), row) as u32;
                }
                numbers[row] = (*new).into();
            }
        }
    }

    /// Writes over `out` a segment in which each row has the text with that number.
    pub fn encode_texts(
        &mut self,
        numbers: &[i64],
        texts: &[Vec<u8>],
        lags: &[i64],
        out: &mut Vec<u8>,
    ) {
        self.texts.clear();
        texts.iter().for_each(|text| _ = self.texts.push(text));
        numbers.clone_into(&mut self.values.numbers);
        self.values.forms = vec![Form::TEXT.into(); numbers.len()];
        self.write_values(lags, out);
    }

    /// Writes a segment of these `numbers` over `out`.
    pub fn encode_integers(&mut self, numbers: impl Iterator<Item = i64>, out: &mut Vec<u8>) {
        self.texts.clear();
        self.values.numbers = numbers.collect();
        self.values.forms = vec![Form::INTEGER.into(); self.values.numbers.len()];
        self.write_values(&[0], out);
    }
}

impl<'a> Segment<'a> {
    /// For one of texts alone: each in the order in which they appear, with its count and its first line.
    pub fn tallies(&self) -> Vec<(&'a [u8], u64, u64)> {
        let (mut tallies, mut places) = (Vec::new(), vec![usize::MAX; self.ends.len]);
        for row in 0..self.rows() {
            let number = self.numbers.get(row);
            if places[number as usize] == usize::MAX {
                places[number as usize] = tallies.len();
                tallies.push((self.text(number), 0, self.line(row)));
            }
            tallies[places[number as usize]].1 += 1;
        }
        tallies
    }
}
