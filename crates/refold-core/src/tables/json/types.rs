//! The types of JSON's fields: structs, lists and maps as DuckDB has them, over columns' verdicts.

use serde::Deserialize;

use crate::tables::field_stats::{FieldStats, Key};
use crate::tables::infer::{Column, distinct_names, rules_for};
use crate::tables::problem::Sighting;
use crate::tables::survey::ValueOptions;
use crate::tables::values::{
    Class, Doubt, DoubtKind, Family, Kind, Member, Reading, Rules, Verdict,
};

/// The options of `read_json` that concern types.
#[derive(Debug, Deserialize)]
pub struct TypeOptions {
    /// Whether the keys of the records are the columns, if the user has said so.
    records: Option<bool>,
    /// An object is a map if its keys are there less often than this, on average.
    field_appearance_threshold: f64,
    /// So is one with this many keys, if their values are alike.
    map_inference_threshold: usize,
    convert_strings_to_integers: bool,
}

/// The columns, and the first record that is no object where most are.
pub fn columns(
    root: &FieldStats,
    options: &ValueOptions,
    types: &TypeOptions,
) -> (Vec<Column>, Option<Sighting>) {
    let inference = Inference { options, types };
    let others = root.count() - root.nulls - root.objects.count;
    // A few records with many keys of their own do not make a map of a table.
    let is_common = |key: &Key| 2 * key.field.count() > root.objects.count;
    let is_sparse = inference.is_sparse(root) && !root.keys.iter().any(is_common);
    let is_struct = !root.keys.is_empty() && !is_sparse && !inference.is_uniform(root, 0);
    if !types.records.unwrap_or(is_struct && root.objects.count > others) {
        let is_empty = root.count() == 0;
        let verdict = if is_empty { json() } else { inference.verdict(root, "", 0) };
        return (vec![Column::new("json".into(), None, verdict, root)], None);
    }
    let columns = inference
        .members(root, "", 0)
        .into_iter()
        .map(|(name, key, verdict)| Column::new(name, Some(key.text.clone()), verdict, &key.field));
    let scalars = [&root.texts, &root.literals].map(|profile| profile.first(|_| true));
    (
        columns.collect(),
        scalars.into_iter().chain([root.arrays.first.as_ref()]).flatten().min().cloned(),
    )
}

fn json() -> Verdict {
    Verdict::new("JSON", Kind::Json)
}

struct Inference<'a> {
    options: &'a ValueOptions,
    types: &'a TypeOptions,
}

impl Inference<'_> {
    /// `path` names the field in options, with points.
    fn verdict(&self, field: &FieldStats, path: &str, depth: usize) -> Verdict {
        let rules = Rules { point: Some('.'), ..rules_for(path, self.options) };
        let is_there = |class: Class| class.family() != Family::Missing || rules.nulls.is_some();
        let scalars = field.texts.total(is_there) + field.literals.total(|_| true);
        let (objects, arrays) = (&field.objects, &field.arrays);
        let first_nested = objects.first.iter().chain(&arrays.first).min();
        let mut verdict = match first_nested {
            _ if self.options.depth.is_some_and(|most| depth >= most) => return json(),
            None if field.count() == field.nulls => return Verdict::new("\"NULL\"", Kind::Null),
            None => return self.scalar(field, rules),
            Some(first) if scalars > objects.count + arrays.count => {
                let mut verdict = self.scalar(field, rules);
                if matches!(verdict.family, Family::Number | Family::Date) {
                    verdict.doubts.push(Doubt {
                        family: verdict.family,
                        ..Doubt::new(DoubtKind::Odd, first)
                    });
                }
                verdict.become_text(first);
                return verdict;
            }
            Some(_) if scalars > 0 || (objects.count > 0 && arrays.count > 0) => {
                let rarer = if objects.count < arrays.count { objects } else { arrays };
                let firsts = [
                    field.texts.first(is_there),
                    field.literals.first(|_| true),
                    rarer.first.as_ref(),
                ];
                let cause = firsts.into_iter().flatten().min();
                let doubt = cause.map(|cause| Doubt {
                    family: Family::Text,
                    ..Doubt::new(DoubtKind::Shapes, cause)
                });
                return Verdict {
                    cause: cause.cloned(),
                    doubts: doubt.into_iter().collect(),
                    ..json()
                };
            }
            Some(_) if arrays.count > 0 => {
                let element = field
                    .element
                    .as_ref()
                    .map_or_else(json, |one| self.verdict(one, path, depth + 1));
                around(element, |name| format!("{name}[]"), Kind::List)
            }
            Some(_) => self.object(field, path, depth),
        };
        verdict.reading.has_null_words = rules.nulls.is_none();
        verdict.reading.nulls = rules.nulls.unwrap_or_default().to_vec();
        verdict
    }

    /// A few numbers in quotes are numbers, and a few without among strings are text.
    fn scalar(&self, field: &FieldStats, rules: Rules) -> Verdict {
        let mut all = field.texts.clone();
        all.merge(field.literals.clone());
        let mut verdict = Verdict::of(&all, rules);
        let is_typed = |class: Class| matches!(class.family(), Family::Number | Family::Boolean);
        let (bare, quoted) = (field.literals.total(|_| true), field.texts.total(is_typed));
        let is_converted =
            self.types.convert_strings_to_integers && verdict.reading.kind == Kind::Integer;
        if matches!(verdict.family, Family::Number | Family::Boolean)
            && bare < quoted
            && !is_converted
        {
            verdict.doubts.iter_mut().for_each(|doubt| doubt.is_latent = true);
            if let Some(first) = field.texts.first(is_typed) {
                let is_amount =
                    verdict.family == Family::Number && verdict.reading.kind != Kind::Text;
                if is_amount && !all.has_one_width() {
                    verdict.doubts.push(Doubt::new(DoubtKind::Mixed, first));
                }
                verdict.become_text(first);
            }
        }
        verdict
    }

    fn object(&self, field: &FieldStats, path: &str, depth: usize) -> Verdict {
        if field.keys.is_empty() || self.is_sparse(field) || self.is_uniform(field, depth) {
            let values = values_of(field, depth);
            let is_mixed = kinds(&values) > 1;
            let value = if values.count() == 0 || is_mixed {
                json()
            } else {
                self.verdict(&values, path, depth + 1)
            };
            return around(value, |name| format!("MAP(VARCHAR, {name})"), Kind::Map);
        }
        let (mut all, mut members, mut types) = (Verdict::text(), Vec::new(), Vec::new());
        for (name, key, verdict) in self.members(field, path, depth) {
            let within = |path: Vec<String>| [vec![name.clone()], path].concat();
            all.doubts.extend(
                verdict
                    .doubts
                    .into_iter()
                    .map(|one| Doubt { path: within(one.path.clone()), ..one }),
            );
            all.date_formats
                .extend(verdict.date_formats.into_iter().map(|(path, one)| (within(path), one)));
            all.cause = all.cause.max(verdict.cause);
            types.push(format!("\"{}\" {}", name.replace('"', "\"\""), verdict.type_name));
            members.push(Member { name, key: key.text.clone(), reading: verdict.reading });
        }
        Verdict {
            type_name: format!("STRUCT({})", types.join(", ")),
            reading: Kind::Struct(members).into(),
            ..all
        }
    }

    /// In the order in which they first appear.
    fn members<'p>(
        &self,
        field: &'p FieldStats,
        path: &str,
        depth: usize,
    ) -> Vec<(String, &'p Key, Verdict)> {
        let mut keys: Vec<_> = field.keys.iter().collect();
        keys.sort_by_key(|key| key.first);
        let names =
            keys.iter().map(|key| if key.text.is_empty() { "C0".into() } else { key.text.clone() });
        let member = |(name, key): (String, &&'p Key)| {
            let path = if depth == 0 { key.text.clone() } else { format!("{path}.{}", key.text) };
            let mut verdict = self.verdict(&key.field, &path, depth + 1);
            if name != key.text && !key.text.is_empty() {
                let value = Sighting::new(key.first.0, key.text.as_bytes());
                verdict.doubts.push(Doubt::new(DoubtKind::KeyCase, &value));
            }
            (name, *key, verdict)
        };
        distinct_names(names).into_iter().zip(&keys).map(member).collect()
    }

    fn is_sparse(&self, field: &FieldStats) -> bool {
        // Added up as DuckDB does, since for ten keys of which each object has one, rounding decides.
        let shares =
            field.keys.iter().map(|key| key.field.count() as f64 / field.objects.count as f64);
        shares.sum::<f64>() / (field.keys.len() as f64) < self.types.field_appearance_threshold
    }

    /// Whether its keys seem to be data: one is empty, or they are many and their values are alike.
    fn is_uniform(&self, field: &FieldStats, depth: usize) -> bool {
        if depth > 0 && field.keys.iter().any(|key| key.text.is_empty()) {
            return true;
        }
        if field.keys.len() < self.types.map_inference_threshold {
            return false;
        }
        let values = values_of(field, depth);
        let is_alike = |key: &Key| 5 * key.field.keys.len() >= 4 * values.keys.len();
        kinds(&values) <= 1
            && 5 * field.keys.iter().filter(|key| is_alike(key)).count() >= 4 * field.keys.len()
    }
}

/// Of strings, booleans, numbers, objects and arrays, how many kinds it has.
fn kinds(field: &FieldStats) -> usize {
    let numbers = field.literals.total(|class| class != Class::Boolean);
    let (strings, booleans) = (field.texts.total(|_| true), field.literals.count(Class::Boolean));
    [strings, booleans, numbers, field.objects.count, field.arrays.count]
        .iter()
        .filter(|&&n| n > 0)
        .count()
}

/// The values of all an object's keys, as one field.
fn values_of(object: &FieldStats, depth: usize) -> FieldStats {
    let mut values = object.any_key.as_deref().cloned().unwrap_or_default();
    object.keys.iter().for_each(|key| values.merge(key.field.clone(), depth + 1));
    values
}

fn around(
    inner: Verdict,
    name: impl FnOnce(&str) -> String,
    kind: impl FnOnce(Box<Reading>) -> Kind,
) -> Verdict {
    let (type_name, reading) = (name(&inner.type_name), kind(Box::new(inner.reading)).into());
    Verdict { type_name, reading, family: Family::Text, ..inner }
}
