//! From a column's profile to its type, and to the doubts that remain.
//!
//! A column has a type only if that type holds every value in it. Otherwise it is text, which
//! loses nothing, and a doubt says which uses of that text would mislead.

use serde::Serialize;

use super::class::{Class, Family};
use super::moment::{DateFormat, Order, Style};
use super::notation::{Evidence, Separator, separator};
use super::number::{NO_SCALE, Notation};
use super::profile::Profile;
use super::reading::{Kind, Reading};
use crate::tables::problem::Sighting;

const TEXT: &str = "VARCHAR";
const WITH_ZONE: &str = "TIMESTAMP WITH TIME ZONE";
const WIDEST_DECIMAL: u32 = 38;

/// Whether `some` are under 1% of `all`.
pub(super) fn is_rare(some: u64, all: u64) -> bool {
    100 * some < all || some == 0
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum DoubtKind {
    /// A few values are not of the family of all the others.
    Odd,
    /// More are, though most are not.
    Mixed,
    /// Several orders of day, month and year fit every date.
    DateOrder,
    /// None does.
    MixedDates,
    /// A point or a comma may be a decimal separator, or part thousands.
    Separator,
    MixedSeparators,
    /// No type holds both the longest integer and the decimals.
    Precision,
    /// A value is not UTF-8.
    Encoding,
    /// JSON's objects or arrays have other values among them.
    Shapes,
    /// A key differs from an earlier one only in case.
    KeyCase,
}

#[derive(Clone, Debug, Serialize)]
pub struct Doubt {
    pub kind: DoubtKind,
    pub value: Sighting,
    /// The fields that lead from a column to the values in doubt.
    pub path: Vec<String>,
    /// That of most values.
    pub family: Family,
    /// The formats that the user might mean.
    pub formats: Vec<DateFormat>,
    /// The column is plain text, and the doubt arises only if the user gives it a type.
    pub is_latent: bool,
}

impl Doubt {
    pub fn new(kind: DoubtKind, value: &Sighting) -> Self {
        let (value, (path, formats)) = (value.clone(), Default::default());
        Self { kind, value, path, family: Family::Number, formats, is_latent: false }
    }
}

/// All that a verdict depends on, beside the profile.
#[derive(Clone, Copy, Default)]
pub struct Rules<'a> {
    /// The user's texts for NULL. They take the place of blanks and of words such as `NA`.
    pub nulls: Option<&'a [String]>,
    pub point: Option<char>,
    /// The user's separators, which were taken out of the values before they were noted.
    pub notation: Option<&'a Notation>,
    pub date_format: Option<DateFormat>,
    pub evidence: Evidence,
    /// DuckDB has some other types for the same text in JSON.
    pub is_json: bool,
}

impl Rules<'_> {
    /// The decimal separator of the values as they were noted, if the user has said.
    pub fn given_point(&self) -> Option<char> {
        self.notation.map(|_| '.').or(self.point)
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct Verdict {
    /// As DuckDB spells it.
    #[serde(rename = "type")]
    pub type_name: String,
    pub reading: Reading,
    /// That of most values, even where the column is text.
    pub family: Family,
    /// The first value that rules out a narrower type.
    pub cause: Option<Sighting>,
    pub doubts: Vec<Doubt>,
    /// By their paths, the formats that were found for dates.
    pub date_formats: Vec<(Vec<String>, DateFormat)>,
}

impl Verdict {
    pub fn new(type_name: impl Into<String>, kind: Kind) -> Self {
        let (type_name, reading) = (type_name.into(), kind.into());
        let (cause, doubts, date_formats) = Default::default();
        Self { type_name, reading, family: Family::Text, cause, doubts, date_formats }
    }

    pub fn text() -> Self {
        Self::new(TEXT, Kind::Text)
    }

    pub fn of(column: &Profile, rules: Rules) -> Self {
        let has_dates = column.total(|class| class.family() == Family::Date) > 0;
        let family_of = |class: Class| match class {
            Class::Infinity if has_dates => Family::Date,
            Class::Uuid if !rules.is_json => Family::Text,
            _ => class.family(),
        };
        let count = |family| column.total(|class| family_of(class) == family);
        let typed = [Family::Uuid, Family::Boolean, Family::Time, Family::Date, Family::Number];
        let family = typed.into_iter().filter(|one| count(*one) > 0).max_by_key(|one| count(*one));
        let family = family.unwrap_or(Family::Text);
        let mut verdict = match family {
            Family::Number => of_numbers(column, rules),
            Family::Date => of_dates(column, rules),
            Family::Time => Self::new("TIME", Kind::Time),
            Family::Boolean => Self::new("BOOLEAN", Kind::Boolean),
            Family::Uuid => Self::new("UUID", Kind::Text),
            Family::Missing | Family::Text => Self::text(),
        };
        verdict.family = family;

        // No other type of number reads `0x1F`.
        let is_odd = |class: Class| match class {
            Class::Based if family == Family::Number => verdict.reading.kind != Kind::Integer,
            _ => ![family, Family::Missing].contains(&family_of(class)),
        };
        let (odd, values) =
            (column.total(is_odd), column.total(|c| family_of(c) != Family::Missing));
        let unlisted = column.first(|c| family_of(c) == Family::Missing && rules.nulls.is_some());
        if family == Family::Text {
            verdict.cause = column.first(|class| family_of(class) == family).cloned();
        } else if let Some(first) = column.first(is_odd).or(unlisted) {
            let is_plain = family == Family::Number && are_codes(column);
            let is_few = is_rare(odd, values) && !is_plain;
            verdict.doubts.iter_mut().for_each(|doubt| doubt.is_latent = !is_few);
            // Amounts may each have a sign, as `+12` and `-3` do.
            let is_signed = column.negatives > 0 && odd == column.count(Class::Code);
            if !is_plain
                && (2 * odd <= values || is_signed)
                && matches!(family, Family::Number | Family::Date | Family::Time)
            {
                let kind = if is_few { DoubtKind::Odd } else { DoubtKind::Mixed };
                verdict.doubts.push(Doubt::new(kind, first));
            }
            verdict.become_text(first);
        }
        if let Some(first) = column.first(|class| class == Class::Invalid) {
            verdict.doubts.insert(0, Doubt::new(DoubtKind::Encoding, first));
        }
        verdict.doubts.iter_mut().for_each(|doubt| doubt.family = family);
        verdict.reading.has_null_words = verdict.type_name != TEXT && rules.nulls.is_none();
        verdict.reading.nulls = rules.nulls.unwrap_or_default().to_vec();
        verdict
    }

    /// The notation and the order stay, for a type that the user may give.
    pub fn become_text(&mut self, cause: &Sighting) {
        (self.type_name, self.reading.kind) = (TEXT.into(), Kind::Text);
        (self.cause, self.reading.has_null_words) = (Some(cause.clone()), false);
    }

    fn in_doubt(doubt: Doubt) -> Self {
        Self { cause: Some(doubt.value.clone()), doubts: vec![doubt], ..Self::text() }
    }

    fn caused_by(mut self, column: &Profile, test: impl Fn(Class) -> bool) -> Self {
        self.cause = column.first(test).cloned();
        self
    }
}

/// Whether its numerals have one width, and something shows that they are not amounts: a leading
/// zero, or letters in a value of the same width.
fn are_codes(column: &Profile) -> bool {
    let has_letters = column.widths.0 > 2 && column.text_widths == column.widths;
    column.has_one_width() && (column.count(Class::Code) > 0 || has_letters)
}

fn of_numbers(column: &Profile, rules: Rules) -> Verdict {
    let point = match separator(column, rules.evidence, rules.given_point()) {
        Separator::Is(point) => point,
        Separator::InDoubt(doubt) => return Verdict::in_doubt(doubt),
        Separator::NoNumbers => {
            let mut verdict = Verdict::text();
            verdict.reading.notation = Notation::with_point(',');
            return verdict
                .caused_by(column, |c| c.family() == Family::Number && c != Class::Integer);
        }
    };
    let is_decimal = |class| match class {
        Class::PointOrGroup => point == '.',
        Class::CommaOrGroup => point == ',',
        Class::Point | Class::Comma | Class::CommaGroupsPoint | Class::PointGroupsComma => true,
        _ => matches!(class, Class::Float | Class::Infinity),
    };
    let is_long = |class| matches!(class, Class::Long | Class::Huge | Class::Vast);
    let has = |class| column.count(class) > 0;
    let fits_decimal = column.scale != NO_SCALE && column.whole + column.scale <= WIDEST_DECIMAL;
    let mut verdict = match (column.total(is_decimal) > 0, column.first(is_long)) {
        (true, Some(_)) if fits_decimal => {
            let type_name = format!("DECIMAL({WIDEST_DECIMAL},{})", column.scale);
            let mut verdict = Verdict::new(type_name, Kind::Numeral);
            verdict.cause = column.first(is_decimal).max(column.first(is_long)).cloned();
            verdict
        }
        (true, Some(long)) if column.is_inexact => {
            Verdict::in_doubt(Doubt::new(DoubtKind::Precision, long))
        }
        (true, _) => Verdict::new("DOUBLE", Kind::Double).caused_by(column, is_decimal),
        _ if has(Class::Vast) => {
            Verdict::new("BIGNUM", Kind::Numeral).caused_by(column, |c| c == Class::Vast)
        }
        _ if has(Class::Huge) => {
            Verdict::new("HUGEINT", Kind::Numeral).caused_by(column, |c| c == Class::Huge)
        }
        _ => {
            // DuckDB takes JSON's integers for unsigned unless they have a sign.
            let all = column.total(|class| class.family() == Family::Number);
            let has_both = rules.is_json && (1..all).contains(&column.negatives);
            Verdict::new(if has_both { "HUGEINT" } else { "BIGINT" }, Kind::Integer)
        }
    };
    verdict.reading.notation = rules.notation.cloned().unwrap_or(Notation::with_point(point));
    verdict
}

fn of_dates(column: &Profile, rules: Rules) -> Verdict {
    let format = match date_format(&column.styles, rules.date_format) {
        Ok(format) => format,
        Err(doubt) => return Verdict::in_doubt(*doubt),
    };
    let has = |class| column.count(class) > 0;
    let has_zone = |class| matches!(class, Class::Instant | Class::Zoned);
    let mut verdict = if column.total(has_zone) > 0 {
        // Only DuckDB knows the session's time zone, and the rules of the others.
        let is_local = has(Class::Date) || has(Class::Timestamp) || has(Class::Zoned);
        let kind = if is_local { Kind::Moment } else { Kind::Instant };
        Verdict::new(WITH_ZONE, kind).caused_by(column, has_zone)
    } else if has(Class::Timestamp) {
        let is_text = rules.is_json && 2 * column.fine_timestamps > column.total(|_| true);
        let verdict =
            if is_text { Verdict::text() } else { Verdict::new("TIMESTAMP", Kind::Timestamp) };
        verdict.caused_by(column, |class| class == Class::Timestamp)
    } else {
        Verdict::new("DATE", Kind::Date)
    };
    verdict.reading.order = format.map(|format| format.order).unwrap_or_default();
    verdict.date_formats.extend(format.map(|format| (Vec::new(), format)));
    verdict
}

/// The one format that fits all these spellings, if there are any.
fn date_format(
    styles: &[(Style, Sighting)],
    given: Option<DateFormat>,
) -> Result<Option<DateFormat>, Box<Doubt>> {
    let mut styles: Vec<_> = styles.iter().collect();
    styles.sort_by_key(|(_, first)| first);
    let Some(&(Style { separator, is_year_short, .. }, _)) = styles.first().copied() else {
        return Ok(None);
    };
    // With a point the day is first, and with a slash the year is last.
    let is_usual = |order: &Order| match separator {
        '.' => *order == Order::Dmy,
        '/' => *order != Order::Ymd,
        _ => true,
    };
    let of = |order| DateFormat { order, separator, is_year_short };
    let mut formats: Vec<_> = match given.filter(|given| *given == of(given.order)) {
        Some(given) => vec![given],
        None => Order::ALL.into_iter().filter(is_usual).map(of).collect(),
    };
    for (style, value) in &styles {
        let is_alike = (style.separator, style.is_year_short) == (separator, is_year_short);
        let fits = |format: &DateFormat| is_alike && style.fits[format.order as usize];
        if !formats.iter().any(fits) {
            return Err(Box::new(Doubt { formats, ..Doubt::new(DoubtKind::MixedDates, value) }));
        }
        formats.retain(fits);
    }
    match styles.iter().find(|(style, _)| style.differs) {
        Some((_, value)) if formats.len() > 1 => {
            Err(Box::new(Doubt { formats, ..Doubt::new(DoubtKind::DateOrder, value) }))
        }
        _ => Ok(formats.first().copied()),
    }
}
