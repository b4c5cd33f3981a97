//! Makes a segment of rows that other segments have.

use std::ops::Range;

use super::Segment;
use super::encode::Encoder;
use super::form::Form;
use super::kernels::Values;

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
        let Values { forms, numbers } = &mut self.values;
        forms.clear();
        numbers.clear();
        self.texts.clear();
        // For each text of each source, its new number once it has one.
        let ends =
            sources.iter().scan(0, |end, one| Some(std::mem::replace(end, *end + one.ends.len)));
        let starts: Vec<_> = ends.collect();
        let mut renumbered = vec![u32::MAX; sources.iter().map(|one| one.ends.len).sum()];
        for Pick { source, rows } in picks {
            let (own, first) = (&sources[*source as usize], forms.len());
            own.forms.extend(rows.start as usize..rows.end as usize, forms);
            own.numbers.extend(rows.start as usize..rows.end as usize, numbers);
            let renumbered = &mut renumbered[starts[*source as usize]..][..own.ends.len];
            for row in (first..forms.len()).take_while(|_| own.ends.len > 0) {
                if forms[row] == i64::from(Form::TEXT) {
                    let new = &mut renumbered[numbers[row] as usize];
                    if *new == u32::MAX {
                        *new = self.texts.look_up(own.text(numbers[row]), row) as u32;
                    }
                    numbers[row] = (*new).into();
                }
            }
        }
        self.write_values(lags, out);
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
