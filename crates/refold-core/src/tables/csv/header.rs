//! Whether a row is a header, by how it stands to the rows below it.

use std::ops::Range;

use crate::tables::values::{Class, Family};

/// What people write for a value that they do not have. It names no column.
const PLACEHOLDERS: [&str; 8] = ["-", "--", "?", ".", "n.a.", "nil", "missing", "unknown"];

/// A record at the top of a file.
pub(super) struct Row {
    pub span: Range<usize>,
    /// Where the next record starts.
    pub next: usize,
    pub cells: Vec<Cell>,
    pub is_broken: bool,
    /// A blank line follows it.
    pub stands_apart: bool,
}

pub(super) struct Cell {
    /// Without its quotes.
    pub text: Vec<u8>,
    pub class: Class,
    pub is_spaced: bool,
}

impl Cell {
    /// Codes such as `007` count as numbers here.
    pub fn family(&self) -> Family {
        if self.class == Class::Code { Family::Number } else { self.class.family() }
    }

    pub fn is_typed(&self) -> bool {
        !matches!(self.family(), Family::Missing | Family::Text | Family::Uuid)
    }

    fn number(&self) -> Option<f64> {
        fast_float2::parse(self.text.trim_ascii()).ok()
    }

    fn is_year(&self) -> bool {
        self.class == Class::Integer && self.number().is_some_and(|n| (1700.0..2200.0).contains(&n))
    }
}

impl Row {
    pub fn width(&self) -> usize {
        self.cells.len()
    }

    /// Its width without the empty cells at its end.
    pub fn extent(&self) -> usize {
        self.cells.iter().rposition(|cell| cell.class != Class::Blank).map_or(0, |last| last + 1)
    }

    pub fn is_comment(&self) -> bool {
        self.cells[0].text.starts_with(b"#")
    }

    /// Whether it could be a row of the table that starts with `first`.
    pub fn fits(&self, first: &Self) -> bool {
        let is_trailing = self.extent() <= first.width() && first.extent() <= self.width();
        !self.is_broken && (self.width() == first.width() || (is_trailing && self.width() > 1))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Role {
    /// It has names where the rows below have numbers, dates or booleans.
    Header,
    /// It is text above text, which is taken for a header.
    Text,
    Data,
    /// It has both names and values.
    Unclear,
}

pub(super) fn role(first: &Row, below: &[Row]) -> Role {
    let below: Vec<_> = below.iter().filter(|row| row.fits(first)).collect();
    let column = |index: usize| below.iter().filter_map(move |row| row.cells.get(index));
    // The columns in which `first` has a name, a value of the column's family, or neither.
    let (mut names, mut values, mut missing) = (Vec::new(), Vec::new(), Vec::new());
    for (index, cell) in first.cells.iter().enumerate() {
        let count = |family| column(index).filter(|cell| cell.family() == family).count();
        let present = column(index).count() - count(Family::Missing);
        let families = [Family::Number, Family::Date, Family::Time, Family::Boolean];
        let is_placeholder =
            |word: &&str| word.as_bytes().eq_ignore_ascii_case(cell.text.trim_ascii());
        match families.into_iter().find(|&family| 2 * count(family) > present) {
            None if below.is_empty() && cell.is_typed() && cell.class != Class::Boolean => {
                values.push(index)
            }
            None => {}
            Some(family) if family == cell.family() => values.push(index),
            Some(_) if cell.family() == Family::Missing => missing.push(index),
            Some(_) if PLACEHOLDERS.iter().any(is_placeholder) => missing.push(index),
            Some(_) => names.push(index),
        }
    }
    // `no`, `t` and `f` are names too.
    if !names.is_empty() {
        values.retain(|&index| first.cells[index].class != Class::Boolean);
    }

    // Years, and the numbers that a pivot or pandas gives to columns, are names.
    let cells = || values.iter().map(|&index| &first.cells[index]);
    let numbers: Vec<_> = cells().map_while(Cell::number).collect();
    let steps = || numbers.windows(2).map(|pair| pair[1] - pair[0]);
    let is_sorted =
        numbers.len() == values.len() && (steps().all(|s| s > 0.0) || steps().all(|s| s < 0.0));
    let is_unlike = |test: fn(&Cell) -> bool| {
        !below.is_empty()
            && values
                .iter()
                .all(|&index| 2 * column(index).filter(|cell| test(cell)).count() < below.len())
    };
    let are_years = is_sorted && cells().all(Cell::is_year) && is_unlike(Cell::is_year);
    let counts_up = numbers.len() > 1 && is_sorted && steps().all(|step| step == 1.0);
    let has_index = first.cells[0].class == Class::Blank && is_index(column(0));
    match (names.len(), values.len()) {
        (0, 0) if missing.is_empty() => Role::Text,
        (0, 0) if missing == [0] && has_index => Role::Header,
        (0, 2..) if are_years => Role::Header,
        (0, 1..) if has_index && numbers.first() == Some(&0.0) && (counts_up || values == [1]) => {
            Role::Header
        }
        (0, _) => Role::Data,
        (_, 0) => Role::Header,
        (named, valued) if are_years || named > valued => Role::Header,
        (named, valued)
            if names[named - 1] < values[0] && (counts_up || (is_sorted && valued > 3)) =>
        {
            Role::Header
        }
        _ => Role::Unclear,
    }
}

/// Whether a column holds what pandas or R writes beside each row: integers that only rise.
fn is_index<'a>(column: impl Iterator<Item = &'a Cell>) -> bool {
    let numbers: Option<Vec<_>> =
        column.map(|cell| cell.number().filter(|_| cell.class == Class::Integer)).collect();
    numbers.is_some_and(|all| !all.is_empty() && all.is_sorted_by(|a, b| a < b))
}
