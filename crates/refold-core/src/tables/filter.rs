//! Conditions that DuckDB hands down to a scan. A block in which no row meets them is skipped.

use foldhash::HashSet;
use serde::Deserialize;

use super::batches::{FieldRequest, Keys, misfit};
use super::parts::Parts;
use super::problem::Outcome;
use super::segments::Decoder;
use super::values::{KeySet, Test};

/// None of these holds for NULL, but the one that asks for it.
#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Condition {
    All(Vec<Condition>),
    Any(Vec<Condition>),
    /// Whether it is NULL.
    Null(FieldRequest, bool),
    /// Its rank lies in one of these ranges, as `Test` has them.
    Within(FieldRequest, Vec<(i64, i64)>),
    /// Whether it is among these texts.
    Among(FieldRequest, Vec<String>, bool),
    /// Whether it is one of these integers, which may be many.
    Key(FieldRequest, Vec<i64>),
}

/// A condition, ready for one part after another.
pub(super) enum Filter {
    All(Vec<Filter>),
    Any(Vec<Filter>),
    Column(usize, Box<Decoder>, Test),
}

impl Filter {
    pub fn new(condition: Condition, keys: &mut Keys) -> Self {
        let mut each = |all: Vec<Condition>| all.into_iter().map(|c| Self::new(c, keys)).collect();
        let (field, test) = match condition {
            Condition::All(all) => return Self::All(each(all)),
            Condition::Any(any) => return Self::Any(each(any)),
            Condition::Null(field, is) => (field, Test::Null(is)),
            Condition::Within(field, ranges) => (field, Test::Within(ranges)),
            Condition::Key(field, keys) => (field, Test::Key(KeySet::of(keys))),
            Condition::Among(field, texts, is) => {
                let texts: HashSet<_> = texts.into_iter().map(String::into_bytes).collect();
                (field, Test::Among(texts, is))
            }
        };
        let (column, decoder) = field.decoder(keys);
        Self::Column(column, decoder.into(), test)
    }

    /// Writes over `holds` whether it does for each of the part's `rows`, which are the `chosen` ones
    /// of its segments, or all. Gives whether for any.
    pub fn test(
        &mut self,
        parts: &mut dyn Parts,
        chosen: Option<&[u32]>,
        rows: usize,
        holds: &mut Vec<bool>,
    ) -> Outcome<bool> {
        let is_all = matches!(self, Self::All(_));
        holds.clear();
        match self {
            Self::All(filters) | Self::Any(filters) => {
                holds.resize(rows, is_all);
                let mut own = Vec::new();
                for filter in filters {
                    if filter.test(parts, chosen, rows, &mut own)? {
                        let pairs = holds.iter_mut().zip(&own);
                        pairs.for_each(|(a, &b)| *a = if is_all { *a & b } else { *a | b });
                    } else if is_all {
                        return Ok(false);
                    }
                }
            }
            Self::Column(column, decoder, test) => {
                let (segment, layout) = parts.segment(*column)?;
                decoder.builder.clear();
                if decoder.add_bounds(&segment) && !decoder.builder.may_pass_between(test) {
                    return Ok(false);
                }
                decoder.builder.clear();
                let is_spread = decoder.convert(&segment, chosen, layout.spelling());
                let is_spread = is_spread.map_err(|row| misfit(&segment, row))?;
                decoder.builder.test(test, holds);
                if is_spread && holds.contains(&true) {
                    *holds = decoder.picks.iter().map(|&pick| holds[pick as usize]).collect();
                }
            }
        }
        Ok(holds.iter().fold(false, |any, one| any | one))
    }
}
