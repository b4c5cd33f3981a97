//! A survey: what a run of a table's pieces holds, from which its types follow.
//!
//! Invariant: merging is associative, so a table's survey does not depend on its splits. A column
//! widens when an odd value arrives, and narrows when it goes.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashSet;
use serde::{Deserialize, Serialize};

use super::field_stats::{FieldStats, Tally};
use super::frame::{KeyTally, Remarks};
use super::layout::{Format, Layout};
use super::parse::{WHOLE, name_in};
use super::parts::Input;
use super::problem::{Fault, Position, Problem, Sighting};
use super::segments::Census;
use super::store::ColumnStore;
use super::values::{DateFormat, Notation, net};
use super::{csv, json};
use crate::Result;

pub(super) const MOST_PATHS: usize = 100_000;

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
    /// Then one file's decimal separator says nothing of another's.
    pub(super) has_several_dialects: bool,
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
    pub(super) root: FieldStats,
}

/// The survey of one column in one piece.
struct ColumnSurvey<'a> {
    census: Census,
    classifier: Classifier<'a>,
    field: FieldStats,
}

enum Classifier<'a> {
    Csv(csv::Classifier<'a>),
    Json(json::Classifier<'a>),
}

impl<'a> ColumnSurvey<'a> {
    /// None for a log, whose types are fixed.
    fn new(key: &str, layout: &Layout, options: &'a ValueOptions) -> Option<Self> {
        let name = name_in(key);
        let nulls = options.nulls.of(name.unwrap_or("")).map_or(&[][..], Vec::as_slice);
        let classifier = match &layout.format {
            Format::Csv(dialect) => {
                Classifier::Csv(csv::Classifier::new(&dialect.quoting, options, nulls))
            }
            Format::Json(one) => {
                Classifier::Json(json::Classifier::new(name, one.is_lenient, options))
            }
            Format::Lines | Format::AccessLog { .. } => return None,
        };
        let census = Census::new(nulls, options.notation.is_some());
        Some(Self { census, classifier, field: FieldStats::default() })
    }
}

impl Classifier<'_> {
    #[inline]
    fn note(
        &mut self,
        text: &[u8],
        times: u64,
        at: impl Fn() -> Position,
        to: &mut FieldStats,
    ) -> Result<(), Problem> {
        match self {
            Self::Csv(classifier) => classifier.note(text, times, at, &mut to.texts),
            Self::Json(classifier) => classifier.note(text, times, at(), to)?,
        }
        Ok(())
    }
}

impl Survey {
    /// It checks every record for a query on the columns with these `keys`. If it `has_values`, it
    /// looks at those too.
    pub fn of(
        input: Input,
        keys: &[String],
        options: &ValueOptions,
        store: Option<&Arc<ColumnStore>>,
        has_values: bool,
    ) -> Result<Self> {
        let mut survey = Self::unseen(matches!(&input, Input::Piece(piece) if piece.offset == 0));
        let new = |key: &String| ColumnSurvey::new(key, input.layout(), options);
        let mut columns: Vec<_> = keys.iter().filter(|_| has_values).filter_map(new).collect();
        let is_json = matches!(input.layout().format, Format::Json(_));
        let is_strict = matches!(input.layout().format, Format::Json(one) if !one.is_lenient);
        let is_whole = keys.iter().any(|key| key == WHOLE);
        let names: HashSet<_> = keys.iter().filter_map(|key| name_in(key)).collect();
        let mut parts = input.parts(keys, store)?;
        while let Some(frame) = parts.next()? {
            let (mut remarks, end) = (parts.remarks(has_values && !is_whole)?, survey.end);
            if !is_whole {
                survey.note_keys(&mut remarks, options, |key| is_strict && names.contains(key));
            }
            survey.note_remarks(remarks);
            for (index, ColumnSurvey { census, classifier, field }) in
                columns.iter_mut().enumerate()
            {
                let (segment, _) = parts.segment(index)?;
                let at = |row| Position { file: 0, line: segment.line(row) }.after(end);
                let noted = census
                    .add(&segment, |text, n, row| classifier.note(text, n, || at(row), field));
                survey.note_problem(noted.err());
            }
            survey.records += frame.rows as u64;
            survey.end.line += frame.lines;
        }
        for (guess, (key, column)) in keys.iter().zip(columns).enumerate() {
            let (ColumnSurvey { census, mut classifier, mut field }, end) = (column, survey.end);
            let noted =
                census.finish(|text, times| classifier.note(text, times, || end, &mut field));
            survey.note_problem(noted.err());
            let (root, Some(name)) = (&mut survey.root, name_in(key)) else {
                survey.root = field;
                continue;
            };
            let at = (!is_json).then(|| root.insert(name.into(), (Position::default(), guess)));
            if let Some(at) = at.or_else(|| root.find(name, guess)) {
                root.keys[at].field = field;
            }
        }
        Ok(survey)
    }

    /// That of a piece which is not looked at.
    pub fn unseen(starts_file: bool) -> Self {
        Self { end: Position { file: starts_file.into(), line: 0 }, ..Self::default() }
    }

    /// Those of JSON's records. The values of each count as null until they are looked at.
    fn note_keys(
        &mut self,
        remarks: &mut Remarks,
        options: &ValueOptions,
        is_once: impl Fn(&str) -> bool,
    ) {
        remarks.others.shift(self.end);
        self.root.arrays.merge(std::mem::take(&mut remarks.others));
        self.root.objects.count += remarks.objects;
        self.root.nulls += remarks.nulls;
        let keys = remarks.keys.drain(..).filter(|key| key.count > 0 && options.wants(&key.text));
        for (guess, KeyTally { text, count, line, repetition }) in keys.enumerate() {
            if let Some(mut record) = repetition.filter(|_| is_once(&text)).map(|boxed| *boxed) {
                record.at = record.at.after(self.end);
                self.note_problem(Some(Problem {
                    fault: Fault::DuplicateKey(text.to_string()),
                    record,
                }));
            }
            let first = (Position { file: 0, line }.after(self.end), self.root.keys.len());
            let at = self
                .root
                .find(&text, guess)
                .unwrap_or_else(|| self.root.insert(text.into(), first));
            self.root.keys[at].field.nulls += count;
        }
        self.root.limit_keys(0);
    }

    /// Those of the run that comes next.
    fn note_remarks(&mut self, Remarks { mut problem, events, widest, .. }: Remarks) {
        problem.iter_mut().for_each(|one| one.record.at = one.record.at.after(self.end));
        self.note_problem(problem);
        for (event, mut tally) in events {
            tally.shift(self.end);
            self.events.entry(event).or_default().merge(tally);
        }
        self.widest = self.widest.max(widest);
    }

    fn note_problem(&mut self, problem: Option<Problem>) {
        if problem.is_some() {
            self.problem =
                self.problem.take().into_iter().chain(problem).min_by_key(|p| p.record.at);
        }
    }

    /// Adds what `other` has found in the columns with these `keys` of the same records.
    pub fn widen(&mut self, other: Self, keys: &[String]) {
        let names: HashSet<_> = keys.iter().filter_map(|key| name_in(key)).collect();
        self.note_problem(other.problem);
        self.root.widen(other.root, |name| names.contains(name));
    }

    /// That of a whole table, from this one of its `head`, from one of its `records` without their
    /// values, and from those of an earlier version and of the rows added and removed since.
    ///
    /// Counts can be subtracted. What cannot, such as where a class first appears, must be in the
    /// head. None if it is not.
    pub fn patched(mut self, records: Self, delta: [&Self; 3]) -> Option<Self> {
        let is_sound = delta.iter().chain([&&self, &&records]).all(|one| one.problem.is_none());
        (is_sound && net(delta.map(|one| one.records))? == records.records).then_some(())?;
        self.root.patch(delta.map(|one| &one.root))?;
        Some(Self { root: self.root, ..records })
    }

    /// Adds the run that comes next.
    pub fn merge(&mut self, mut later: Self) {
        let (problem, events, widest) = (later.problem, later.events, later.widest);
        self.note_remarks(Remarks { problem, events, widest, ..Remarks::default() });
        later.root.shift(self.end);
        self.root.merge(later.root, 0);
        self.end = later.end.after(self.end);
        self.records += later.records;
        if self.root.objects.count > 0 && self.root.size() > MOST_PATHS {
            let record = Sighting::new(self.end, b"");
            self.note_problem(Some(Problem { fault: Fault::TooManyKeys, record }));
            self.root = FieldStats::default();
        }
    }
}
