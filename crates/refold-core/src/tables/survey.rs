//! A survey: what a run of a table's pieces holds, from which its types follow.
//!
//! Invariant: merging is associative, so a table's survey does not depend on its splits. A column
//! widens when an odd value arrives, and narrows when it goes.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::blocks::Blocks;
use super::layout::{Format, Layout};
use super::place::{Place, Tally};
use super::problem::{Fault, Outcome, Position, Problem, Sighting, Stop};
use super::values::{DateFormat, Notation};
use super::{csv, json, log};
use crate::Result;

pub(super) const MOST_PLACES: usize = 100_000;

/// An option that may be given for all columns, or for some by their names in lower case.
#[derive(Debug, Deserialize)]
#[serde(default)]
pub(super) struct ByColumn<T> {
    all: Option<T>,
    each: BTreeMap<String, T>,
}

impl<T> Default for ByColumn<T> {
    fn default() -> Self {
        Self { all: None, each: BTreeMap::new() }
    }
}

impl<T> ByColumn<T> {
    pub fn differs(&self) -> bool {
        !self.each.is_empty()
    }

    /// A field of a struct is named with points, and has its column's value unless it has its own.
    pub fn of(&self, name: &str) -> Option<&T> {
        let name = name.to_lowercase();
        let mut paths =
            std::iter::successors(Some(&name[..]), |path| Some(path.rsplit_once('.')?.0));
        paths.find_map(|path| self.each.get(path)).or(self.all.as_ref())
    }
}

/// What the user has said of a table's values. A survey depends only on the first five.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct ValueOptions {
    pub(super) nulls: ByColumn<Vec<String>>,
    pub(super) quotes_hide_nulls: bool,
    pub(super) notation: Option<Notation>,
    /// Of JSON's records, only these keys are looked at.
    pub(super) keys: Option<Vec<String>>,
    /// JSON from this depth on stays JSON.
    pub(super) depth: Option<usize>,

    pub(super) point: Option<char>,
    pub(super) date_formats: ByColumn<DateFormat>,
    pub(super) delimiter: Option<char>,
    pub(super) json: Option<json::TypeOptions>,
}

impl ValueOptions {
    /// A name in `keys` may stand for a key that differs from another only in case.
    #[inline]
    pub(super) fn wants(&self, key: &str) -> bool {
        self.keys.as_ref().is_none_or(|keys| keys.iter().any(|name| name.starts_with(key)))
    }
}

/// Something about a record that the user may have to hear of.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Event {
    /// A row of nothing but delimiters was left out.
    Delimiters,
    /// So was a repetition of the header.
    Header,
    /// So was a faulty record, as the user has allowed.
    Ignored,
    /// A record has another number of fields.
    Ragged,
    /// Its first value is a word such as `Total`.
    Totals,
    /// A line of an access log is a request.
    Request,
    NoRequest,
    /// A request's time has no offset, or cannot be read.
    LocalTime,
    NoTime,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Survey {
    pub(super) end: Position,
    pub(super) records: u64,
    /// The most fields in a ragged record.
    pub(super) widest: usize,
    pub(super) events: BTreeMap<Event, Tally>,
    /// The first.
    pub(super) problem: Option<Problem>,
    pub(super) root: Place,
}

impl Survey {
    pub fn of(blocks: &mut Blocks, layout: &Layout, options: &ValueOptions) -> Result<Self> {
        let mut survey = Self::default();
        match survey.look(blocks, layout, options) {
            Ok(()) => {}
            Err(Stop::Problem(problem)) => survey.note_problem(*problem),
            Err(Stop::Error(error)) => return Err(error),
        }
        survey.end = blocks.end();
        Ok(survey)
    }

    /// That of a piece which is not looked at.
    pub fn unseen(starts_file: bool) -> Self {
        Self { end: Position { file: starts_file.into(), line: 0 }, ..Self::default() }
    }

    fn look(&mut self, blocks: &mut Blocks, layout: &Layout, options: &ValueOptions) -> Outcome {
        match &layout.format {
            Format::Csv(dialect) => csv::survey(self, blocks, layout, dialect, options),
            Format::Json(framing) => json::survey(self, blocks, layout, *framing, options),
            Format::Lines | Format::AccessLog { .. } => log::survey(self, blocks, layout),
        }
    }

    pub(super) fn note(&mut self, event: Event, sighting: impl FnOnce() -> Sighting) {
        self.events.entry(event).or_default().add(sighting);
    }

    pub(super) fn note_problem(&mut self, problem: Problem) {
        self.problem.get_or_insert(problem);
    }

    /// Adds the run that comes next.
    pub fn merge(&mut self, mut later: Self) {
        if let Some(mut problem) = later.problem {
            problem.record.at = problem.record.at.after(self.end);
            self.note_problem(problem);
        }
        for (event, mut tally) in later.events {
            tally.shift(self.end);
            self.events.entry(event).or_default().merge(tally);
        }
        later.root.shift(self.end);
        self.root.merge(later.root, 0);
        self.end = later.end.after(self.end);
        self.records += later.records;
        self.widest = self.widest.max(later.widest);
        if self.root.objects.count > 0 && self.root.size() > MOST_PLACES {
            self.note_problem(Problem {
                fault: Fault::TooManyKeys,
                record: Sighting::new(self.end, b""),
            });
            self.root = Place::default();
        }
    }
}
