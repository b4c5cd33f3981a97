//! `-reducer aggregate`: keys are `Type:name`, and the type says how the values combine.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use super::Order;
use super::sum::{ExactSum, parse_java, print_java};
use crate::runs::{Merge, RunWriter, Totals, values};
use crate::{Error, Result};

const TYPES: &str = "LongValueSum, LongValueMax, LongValueMin, DoubleValueSum, StringValueMax, \
                     StringValueMin, UniqValueCount and ValueHistogram";

enum State {
    Long(i64, fn(i64, i64) -> i64),
    Double(ExactSum),
    /// The value kept, and which way another must compare with it to replace it.
    Text(Option<String>, std::cmp::Ordering),
    Distinct(BTreeSet<String>),
    Histogram(BTreeMap<String, i64>),
}

impl State {
    fn for_key(key: &str) -> Result<Self> {
        let kind = key.split_once(':').map_or("", |(kind, _)| kind);
        Ok(match kind.to_ascii_lowercase().as_str() {
            "longvaluesum" => Self::Long(0, i64::wrapping_add),
            "longvaluemax" => Self::Long(i64::MIN, i64::max),
            "longvaluemin" => Self::Long(i64::MAX, i64::min),
            "doublevaluesum" => Self::Double(ExactSum::default()),
            "stringvaluemax" => Self::Text(None, std::cmp::Ordering::Greater),
            "stringvaluemin" => Self::Text(None, std::cmp::Ordering::Less),
            "uniqvaluecount" => Self::Distinct(BTreeSet::new()),
            "valuehistogram" => Self::Histogram(BTreeMap::new()),
            _ => {
                let message = format!("the key {key:?} is not TYPE:NAME with one of {TYPES}");
                return Err(Error::Invalid(message));
            }
        })
    }

    /// Gives `None` for a value that is not the number that it should be.
    fn add(&mut self, value: &str) -> Option<()> {
        match self {
            Self::Long(total, step) => *total = step(*total, value.parse().ok()?),
            Self::Double(sum) => sum.add(parse_java(value)?),
            Self::Text(kept, better) => {
                // Java compares strings by their UTF-16 units.
                let beats =
                    |kept: &String| value.encode_utf16().cmp(kept.encode_utf16()) == *better;
                if kept.as_ref().is_none_or(beats) {
                    *kept = Some(value.to_owned());
                }
            }
            Self::Distinct(seen) => drop(seen.insert(value.to_owned())),
            Self::Histogram(counts) => {
                let (item, count) = value.rsplit_once('\t').unwrap_or((value, "1"));
                let total = counts.entry(item.to_owned()).or_default();
                *total = total.wrapping_add(count.parse().ok()?);
            }
        }
        Some(())
    }

    /// Values that, added to a new state, give this one.
    fn into_values(self) -> Vec<String> {
        match self {
            Self::Double(sum) => sum.terms().iter().copied().map(print_java).collect(),
            Self::Distinct(seen) => seen.into_iter().collect(),
            Self::Histogram(counts) => {
                counts.iter().map(|(item, n)| format!("{item}\t{n}")).collect()
            }
            Self::Long(..) | Self::Text(..) => vec![self.into_report()],
        }
    }

    fn into_report(self) -> String {
        match self {
            Self::Long(total, _) => total.to_string(),
            Self::Double(sum) => print_java(sum.rounded()),
            Self::Text(kept, _) => kept.unwrap_or_default(),
            Self::Distinct(seen) => seen.len().to_string(),
            Self::Histogram(counts) => describe(counts.into_values().collect()),
        }
    }
}

/// How many counts there are, and their least, median, greatest, mean and standard deviation.
fn describe(mut counts: Vec<i64>) -> String {
    counts.sort_unstable();
    let n = counts.len();
    let mean = counts.iter().copied().fold(0, i64::wrapping_add) as f64 / n as f64;
    let squares: f64 = counts.iter().map(|&count| (count as f64 - mean).powi(2)).sum();
    let [mean, deviation] = [mean, (squares / n as f64).sqrt()].map(print_java);
    format!("{n}\t{}\t{}\t{}\t{mean}\t{deviation}", counts[0], counts[n / 2], counts[n - 1])
}

/// Folds the values of each key, and hands `emit` the stored key and its state.
fn fold(
    mut entries: Merge,
    order: &Order,
    mut emit: impl FnMut(&[u8], State) -> Result<()>,
) -> Result<()> {
    let mut open: Option<(Vec<u8>, State)> = None;
    while let Some(entry) = entries.next_entry()? {
        let key = String::from_utf8_lossy(order.load(entry.key));
        if let Some((stored, state)) = open.take_if(|(stored, _)| stored != entry.key) {
            emit(&stored, state)?;
        }
        let (_, state) = match &mut open {
            Some(group) => group,
            None => open.insert((entry.key.to_vec(), State::for_key(&key)?)),
        };
        for value in values(entry.packed).map(String::from_utf8_lossy) {
            state.add(&value).ok_or_else(|| {
                Error::Invalid(format!("the key {key:?} cannot add up the value {value:?}"))
            })?;
        }
    }
    open.map_or(Ok(()), |(stored, state)| emit(&stored, state))
}

/// The combiner: a run with the same keys and fewer values.
pub fn combine(runs: &[PathBuf], scratch: &Path, order: &Order, out: &Path) -> Result<Totals> {
    let mut writer = RunWriter::create(out)?;
    fold(Merge::open(runs, scratch)?, order, |stored, state| {
        state.into_values().iter().try_for_each(|value| writer.push(stored, value.as_bytes()))
    })?;
    writer.finish()
}

/// The reducer: the `name separator report` lines of a part file.
pub fn reduce(
    runs: &[PathBuf],
    scratch: &Path,
    order: &Order,
    separator: &[u8],
    out: &Path,
) -> Result<Totals> {
    let mut writer = RunWriter::create(out)?;
    fold(Merge::open(runs, scratch)?, order, |stored, state| {
        let key = String::from_utf8_lossy(order.load(stored));
        let name = key.split_once(':').map_or("", |(_, name)| name);
        writer.push(b"", &[name.as_bytes(), separator, state.into_report().as_bytes()].concat())
    })?;
    writer.finish()
}
