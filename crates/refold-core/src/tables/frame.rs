//! A frame: all that is known of a block's records, beside their columns.

use std::borrow::Cow;
use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::field_stats::Tally;
use super::problem::{Problem, Sighting};
use super::rows::RowNotes;
use super::survey::Event;
use crate::{Error, Result};

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(super) struct Frame {
    pub rows: usize,
    /// Its line ends and its bytes, with any that precede the table.
    pub lines: u64,
    pub size: u64,
    /// Whether another block follows in the same leaf of the tree.
    pub has_more: bool,
    pub has_problem: bool,
}

/// The part of a frame that only a survey or an error needs. Lines count from the block's start.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Remarks<'a> {
    /// The first.
    pub problem: Option<Problem>,
    pub events: BTreeMap<Event, Tally>,
    /// The most fields in a ragged record.
    pub widest: usize,
    /// Of JSON's records, those that are null, and those that are no objects either.
    pub nulls: u64,
    pub others: Tally,
    /// Its objects, and their keys in the order in which they first appear. Every block of JSON has
    /// these, so they are not stored as JSON.
    #[serde(skip)]
    pub objects: u64,
    #[serde(skip)]
    pub keys: Vec<KeyTally<'a>>,
    /// Only a block whose rows are to be hashed has these, and they are not stored.
    #[serde(skip)]
    pub rows: Option<RowNotes>,
}

/// A key of JSON's records.
#[derive(Serialize, Deserialize)]
pub(super) struct KeyTally<'a> {
    #[serde(borrow)]
    pub text: Cow<'a, str>,
    pub count: u64,
    /// Where it first appears, and a record that has it twice.
    pub line: u64,
    pub repetition: Option<Box<Sighting>>,
}

impl Remarks<'_> {
    pub fn note(&mut self, event: Event, sighting: impl FnOnce() -> Sighting) {
        self.events.entry(event).or_default().add(1, sighting);
    }

    /// The row with this number has a remark of its own.
    pub fn note_odd(&mut self, row: usize) {
        self.rows.iter_mut().for_each(|rows| rows.odd.push(row as u32));
    }

    /// Counts objects that have the keys at these places.
    pub fn count_objects(&mut self, keys: impl Iterator<Item = usize>, count: u64) {
        keys.for_each(|key| self.keys[key].count += count);
        self.objects += count;
    }

    fn is_empty(&self) -> bool {
        self.problem.is_none() && self.events.is_empty() && self.nulls + self.others.count == 0
    }
}

impl Frame {
    /// Writes both over `out`.
    pub fn encode(self, remarks: &Remarks, out: &mut Vec<u8>) {
        out.clear();
        let frame = Self { has_problem: remarks.problem.is_some(), ..self };
        postcard::to_io(&(frame, remarks.objects, &remarks.keys), &mut *out)
            .expect("a vector takes any bytes");
        if !remarks.is_empty() {
            serde_json::to_writer(out, remarks).expect("a vector takes any bytes");
        }
    }

    pub fn decode(bytes: &[u8]) -> Result<Self> {
        Ok(postcard::from_bytes(bytes)?)
    }

    /// Whether its remarks can be read, and have no number that is too large for a block.
    pub fn is_sound(bytes: &[u8]) -> bool {
        Self::remarks(bytes).is_ok_and(
            |Remarks { problem, events, nulls, others, objects, keys, .. }| {
                let tallies = || events.values().chain([&others]);
                let sightings = (tallies().filter_map(|tally| tally.first.as_ref()))
                    .chain(problem.iter().map(|problem| &problem.record))
                    .chain(keys.iter().filter_map(|key| key.repetition.as_deref()));
                (tallies().map(|tally| tally.count).chain([nulls, objects]))
                    .chain(keys.iter().flat_map(|key| [key.count, key.line]))
                    .chain(
                        sightings.map(|one| if one.at.file == 0 { one.at.line } else { u64::MAX }),
                    )
                    .all(|number| number <= u32::MAX.into())
            },
        )
    }

    pub fn remarks(bytes: &[u8]) -> Result<Remarks<'_>> {
        let ((_, objects, keys), json): ((Self, _, _), _) = postcard::take_from_bytes(bytes)?;
        let rest = if json.is_empty() { Remarks::default() } else { super::decode(json)? };
        Ok(Remarks { objects, keys, ..rest })
    }
}

impl From<postcard::Error> for Error {
    fn from(error: postcard::Error) -> Self {
        Self::Invalid(error.to_string())
    }
}
