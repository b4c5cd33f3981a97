//! From a table's survey to its columns.

use std::collections::BTreeMap;

use foldhash::HashMap;
use serde::Serialize;

use super::field_stats::{FieldStats, Tally};
use super::json;
use super::problem::{Problem, Sighting};
use super::survey::{Event, Survey, ValueOptions};
use super::values::{Class, Evidence, Rules, Verdict};

/// All that a table's survey shows.
#[derive(Serialize)]
pub struct Inferred<'a> {
    records: u64,
    widest: usize,
    events: &'a BTreeMap<Event, Tally>,
    problem: &'a Option<Problem>,
    columns: Vec<Column>,
    /// The first record of JSON that is no object, if most are.
    stray: Option<Sighting>,
}

#[derive(Serialize)]
pub(super) struct Column {
    pub name: String,
    /// What finds it in a record. A record of JSON that is a single value has none.
    pub key: Option<String>,
    #[serde(flatten)]
    pub verdict: Verdict,
    /// The first text of each class.
    examples: Vec<(Class, Sighting)>,
    /// The spellings of its missing values.
    missing: Vec<String>,
    /// Whether the columns that were not surveyed may have a say in its type.
    needs_others: bool,
}

impl Column {
    pub fn new(name: String, key: Option<String>, verdict: Verdict, field: &FieldStats) -> Self {
        let examples = field.texts.firsts().map(|(class, first)| (class, first.clone())).collect();
        Self {
            name,
            key,
            verdict,
            examples,
            missing: field.texts.missing.clone(),
            needs_others: false,
        }
    }
}

pub fn infer<'a>(survey: &'a Survey, options: &ValueOptions) -> Inferred<'a> {
    let Survey { records, widest, ref events, ref problem, ref root, .. } = *survey;
    let (columns, stray) = match &options.json {
        Some(types) => json::columns(root, options, types),
        None => (csv_columns(root, records, options), None),
    };
    Inferred { records, widest, events, problem, columns, stray }
}

fn csv_columns(root: &FieldStats, rows: u64, options: &ValueOptions) -> Vec<Column> {
    let evidence = Evidence::of(root.keys.iter().map(|key| &key.field.texts), rows, options);
    let column = |name: &String, field: &FieldStats| {
        let rules = Rules { evidence, ..rules_for(name, options) };
        let needs_others = evidence.may_fall_short(&field.texts, rules.given_point());
        let verdict = Verdict::of(&field.texts, rules);
        Column { needs_others, ..Column::new(name.clone(), Some(name.clone()), verdict, field) }
    };
    root.keys.iter().map(|key| column(&key.text, &key.field)).collect()
}

pub(super) fn rules_for<'a>(name: &str, options: &'a ValueOptions) -> Rules<'a> {
    Rules {
        nulls: options.nulls.of(name).map(Vec::as_slice),
        point: options.point,
        notation: options.notation.as_ref(),
        date_format: options.date_formats.of(name).copied(),
        evidence: Evidence::default(),
        is_json: options.json.is_some(),
    }
}

/// Names that differ in more than case, as DuckDB makes them: `a`, `A` become `a`, `A_1`.
pub(super) fn distinct_names(given: impl Iterator<Item = String>) -> Vec<String> {
    let mut repeats = HashMap::<String, usize>::default();
    let distinct = |given: String| {
        let mut name = given.replace('\0', "\u{fffd}");
        while let Some(count) = repeats.get_mut(&name.to_lowercase()) {
            *count += 1;
            name = format!("{name}_{count}");
        }
        repeats.insert(name.to_lowercase(), 0);
        name
    };
    given.map(distinct).collect()
}
