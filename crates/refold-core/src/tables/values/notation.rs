//! Whether a column's points and commas are decimal separators or part thousands.
//!
//! A column's own values decide if they can. `1.200` and `1,200` cannot, and then the table's other
//! columns may. A few odd values never decide for many.

use super::class::{Class, Family};
use super::profile::Profile;
use super::verdict::{Doubt, DoubtKind, is_rare};
use crate::tables::survey::ValueOptions;

fn needs_point(class: Class) -> bool {
    matches!(class, Class::Point | Class::CommaGroups | Class::CommaGroupsPoint)
}

fn needs_comma(class: Class) -> bool {
    matches!(class, Class::Comma | Class::PointGroups | Class::PointGroupsComma)
}

/// What a table's columns, and its delimiter, say of its decimal separator.
#[derive(Clone, Copy, Debug, Default)]
pub struct Evidence {
    delimiter: Option<char>,
    has_several_dialects: bool,
    points: bool,
    commas: bool,
    /// A column has a few decimal commas, which may be slips.
    stray_commas: bool,
}

impl Evidence {
    pub fn of<'a>(
        columns: impl Iterator<Item = &'a Profile>,
        rows: u64,
        options: &ValueOptions,
    ) -> Self {
        let ValueOptions { delimiter, has_several_dialects, .. } = *options;
        let mut evidence = Self { delimiter, has_several_dialects, ..Self::default() };
        for column in columns {
            let values = column.total(|class| class.family() != Family::Missing);
            let others = values - column.total(|class| class.family() == Family::Number);
            let points = column.count(Class::Point) + column.count(Class::CommaGroupsPoint);
            let commas = column.count(Class::Comma) + column.count(Class::PointGroupsComma);
            if 2 * others <= values {
                evidence.points |= !is_rare(points, values);
                evidence.commas |= !is_rare(commas, rows);
                evidence.stray_commas |= commas > 0 && points == 0;
            }
        }
        evidence
    }

    /// Whether the evidence of further columns could give `column` another separator.
    pub fn may_fall_short(self, column: &Profile, given: Option<char>) -> bool {
        let with = |more: u8| {
            let points = self.points || more & 1 != 0;
            let commas = self.commas || more & 2 != 0;
            let stray_commas = self.stray_commas || more & 4 != 0;
            match separator(column, Self { points, commas, stray_commas, ..self }, given) {
                Separator::Is(point) => Ok(point),
                other => Err(matches!(other, Separator::NoNumbers)),
            }
        };
        (1..8).any(|more| with(more) != with(0))
    }
}

pub(super) enum Separator {
    Is(char),
    InDoubt(Doubt),
    /// Its values only look like numbers, as addresses and lists may.
    NoNumbers,
}

/// The decimal separator of a column of numbers, unless one is `given`.
pub(super) fn separator(column: &Profile, table: Evidence, given: Option<char>) -> Separator {
    let (points, commas) = (column.total(needs_point), column.total(needs_comma));
    let (dotted, parted) = (column.count(Class::PointOrGroup), column.count(Class::CommaOrGroup));
    let doubt = |kind, test: fn(Class) -> bool| {
        column
            .first(test)
            .map_or(Separator::NoNumbers, |first| Separator::InDoubt(Doubt::new(kind, first)))
    };
    let ambiguous =
        || doubt(DoubtKind::Separator, |c| matches!(c, Class::PointOrGroup | Class::CommaOrGroup));
    let is_comma_separated = table.delimiter == Some(',');
    let is_addresses =
        column.total(|c| c.family() == Family::Number) == column.count(Class::PointGroups);
    match given {
        Some('.') if commas > 0 => doubt(DoubtKind::MixedSeparators, needs_comma),
        Some(',') if points > 0 => doubt(DoubtKind::MixedSeparators, needs_point),
        Some(given) => Separator::Is(given),
        None if points > 0 && commas > 0 => doubt(
            DoubtKind::MixedSeparators,
            if points + dotted < commas + parted { needs_point } else { needs_comma },
        ),
        None if table.has_several_dialects
            && (parted > 0 || dotted > 0 && (commas > 0 || table.commas)) =>
        {
            ambiguous()
        }
        None if points > 0 && is_rare(points, points + parted) && !table.points => ambiguous(),
        None if points > 0 => Separator::Is('.'),
        None if commas > 0 && is_addresses && !table.commas => Separator::NoNumbers,
        None if commas > 0 && is_comma_separated && table.points => Separator::NoNumbers,
        None if commas > 0 && is_rare(commas, commas + dotted) && !table.commas => ambiguous(),
        None if commas > 0 => Separator::Is(','),
        None if dotted + parted == 0 => Separator::Is('.'),
        None if table.points && (is_comma_separated || !table.commas) => Separator::Is('.'),
        None if table.commas
            && !table.points
            && (dotted == 0 || !is_comma_separated || may_be_thousands(column, table)) =>
        {
            Separator::Is(',')
        }
        None if parted > 0 || table.stray_commas || may_be_thousands(column, table) => ambiguous(),
        None => Separator::Is('.'),
    }
}

/// Whether a column is like `950`, `40`, `1.200`. A program that writes `950` would write `1.2`.
fn may_be_thousands(column: &Profile, table: Evidence) -> bool {
    let integers = column.count(Class::Integer);
    let is_below_1000 = column.widths.1 <= 3 + u32::from(column.negatives > 0);
    is_below_1000
        && !is_rare(integers, integers + column.count(Class::PointOrGroup))
        && (column.has_round_group || table.delimiter == Some(';'))
}
