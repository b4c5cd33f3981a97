//! JSON: a value on each line, an array of values, or values that span lines.

mod finder;
mod records;
mod scalars;
mod survey;
mod template;
mod types;
mod values;

use jiter::{Jiter, JiterError, JiterErrorType, JsonErrorType};

pub(super) use finder::Finder;
pub(super) use records::{Framing, Shape, first_keys, shape_of, whole_records};
pub(super) use survey::Classifier;
pub(super) use types::{TypeOptions, columns};
pub(super) use values::push;

use super::problem::Fault;

/// A fault, and its offset in a record's text.
type Walked<T = ()> = Result<T, (usize, Fault)>;

/// Python writes `NaN` and `Infinity`, which the standard lacks.
fn reader(text: &[u8]) -> Jiter<'_> {
    Jiter::new(text).with_allow_inf_nan()
}

#[cold]
fn malformed(error: JiterError) -> (usize, Fault) {
    let fault = match error.error_type {
        JiterErrorType::JsonError(JsonErrorType::InvalidUnicodeCodePoint) => Fault::Encoding,
        JiterErrorType::JsonError(JsonErrorType::RecursionLimitExceeded) => Fault::TooDeep,
        other => Fault::Json(other.to_string()),
    };
    (error.index, fault)
}

fn first_line(text: &[u8]) -> &[u8] {
    &text[..memchr::memchr(b'\n', text).unwrap_or(text.len())]
}
