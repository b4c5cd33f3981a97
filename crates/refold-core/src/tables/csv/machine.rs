//! The state machine of quoting. A quote opens a field only at its start, so `5'11"` is plain text.

use std::borrow::Cow;
use std::ops::Range;

use serde::{Deserialize, Serialize};

/// All that the ends of fields and records depend on.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Quoting {
    /// It is empty in a file of one column.
    pub(super) delimiter: String,
    pub(in crate::tables) quote: Option<u8>,
    /// The same as `quote` if quotes are doubled.
    pub(super) escape: Option<u8>,
    pub(super) comment: Option<u8>,
    /// A quote that does not end its field is text, and surplus fields are dropped.
    pub(super) is_lenient: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum State {
    FieldStart,
    /// DuckDB lets one space stand before an opening quote.
    AfterSpace,
    Bare,
    Quoted,
    Escaped,
    Closed,
    Comment,
}

/// What ends a field.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum End {
    Delimiter,
    Line,
    /// The next call gives the end of its line.
    Comment,
    Input,
}

/// What was found of one record, beside the ends of its fields.
pub(super) struct Extent {
    /// Where the next one starts.
    pub next: usize,
    pub has_line_end: bool,
    pub has_comment: bool,
    /// The input ends within quotes.
    pub is_open: bool,
    /// Something other than a delimiter follows a closing quote.
    pub is_broken: bool,
}

impl State {
    pub const ALL: [Self; 7] = [
        Self::FieldStart,
        Self::AfterSpace,
        Self::Bare,
        Self::Quoted,
        Self::Escaped,
        Self::Closed,
        Self::Comment,
    ];

    pub fn is_quoted(self) -> bool {
        matches!(self, Self::Quoted | Self::Escaped)
    }

    /// Runs from `at` to the end of a field. Gives that position, and what stands there.
    #[inline]
    pub fn end_field(
        &mut self,
        quoting: &Quoting,
        bytes: &[u8],
        mut at: usize,
        is_broken: &mut bool,
    ) -> (usize, End) {
        let Quoting { quote, escape, comment, .. } = *quoting;
        let delimiter = quoting.delimiter.as_bytes();
        while let Some(&byte) = bytes.get(at) {
            let is_quote = Some(byte) == quote;
            *self = match *self {
                Self::Quoted if is_quote => Self::Closed,
                Self::Quoted if Some(byte) == escape => Self::Escaped,
                Self::Quoted => {
                    let quote = quote.unwrap_or_default();
                    let next = memchr::memchr2(quote, escape.unwrap_or(quote), &bytes[at..]);
                    at = next.map_or(bytes.len(), |next| at + next);
                    continue;
                }
                Self::Escaped => Self::Quoted,
                _ if byte == b'\n' => return self.enter(Self::FieldStart, at, End::Line),
                Self::Comment => Self::Comment,
                _ if Some(&byte) == delimiter.first() && bytes[at..].starts_with(delimiter) => {
                    return self.enter(Self::FieldStart, at, End::Delimiter);
                }
                _ if Some(byte) == comment => return self.enter(Self::Comment, at, End::Comment),
                Self::FieldStart | Self::AfterSpace if is_quote => Self::Quoted,
                Self::FieldStart if byte == b' ' => Self::AfterSpace,
                Self::Closed if is_quote && escape == quote => Self::Quoted,
                Self::Closed if byte == b' ' || byte == b'\r' => Self::Closed,
                Self::Closed if quoting.is_lenient && is_quote => Self::Closed,
                Self::Closed if quoting.is_lenient => Self::Quoted,
                Self::Closed => {
                    *is_broken = true;
                    Self::Bare
                }
                _ => Self::Bare,
            };
            at += 1;
        }
        (at, End::Input)
    }

    fn enter(&mut self, next: Self, at: usize, end: End) -> (usize, End) {
        *self = next;
        (at, end)
    }
}

impl Quoting {
    /// That of RFC 4180, with this delimiter.
    #[cfg(test)]
    pub(super) fn usual(delimiter: &str) -> Self {
        Self {
            delimiter: delimiter.into(),
            quote: Some(b'"'),
            escape: Some(b'"'),
            ..Self::default()
        }
    }

    /// The bytes to pass over at such an end.
    pub(super) fn size_of(&self, end: End) -> usize {
        if end == End::Delimiter { self.delimiter.len() } else { 1 }
    }

    /// Hands `visit` the span of each field of the record at `at`, without the line's end.
    pub(super) fn split(
        &self,
        bytes: &[u8],
        mut at: usize,
        mut visit: impl FnMut(Range<usize>),
    ) -> Extent {
        let (mut state, mut is_broken) = (State::FieldStart, false);
        loop {
            let (stop, end) = state.end_field(self, bytes, at, &mut is_broken);
            if end == End::Delimiter {
                visit(at..stop);
                at = stop + self.delimiter.len();
                continue;
            }
            visit(at..at + crate::tables::without_returns(&bytes[at..stop]).len());
            let has_comment = end == End::Comment;
            let (stop, end) = if has_comment {
                state.end_field(self, bytes, stop, &mut is_broken)
            } else {
                (stop, end)
            };
            let (next, has_line_end) = (bytes.len().min(stop + 1), end == End::Line);
            return Extent {
                next,
                has_line_end,
                has_comment,
                is_open: state.is_quoted(),
                is_broken,
            };
        }
    }

    /// Writes `text` as a field, after a delimiter if it `is_added` to a record.
    pub fn write(&self, text: &[u8], is_added: bool, out: &mut Vec<u8>) {
        out.extend(self.delimiter.bytes().filter(|_| is_added));
        let is_mark =
            |byte: &u8| b"\"\r\n".contains(byte) || self.delimiter.as_bytes().contains(byte);
        let Some(quote) = self.quote.filter(|_| text.iter().any(is_mark)) else {
            return out.extend(text);
        };
        out.push(quote);
        for &byte in text {
            out.extend(self.escape.filter(|&escape| byte == quote || byte == escape));
            out.push(byte);
        }
        out.push(quote);
    }

    pub fn unquoted<'a>(&self, field: &'a [u8]) -> Cow<'a, [u8]> {
        match self.text(field, &mut Vec::new()) {
            (text, true) => text.to_vec().into(),
            _ => field.into(),
        }
    }

    /// A field's text, and whether it is in quotes. `spare` holds it if it had escapes.
    #[inline(always)]
    pub(in crate::tables) fn text<'a>(
        &self,
        field: &'a [u8],
        spare: &'a mut Vec<u8>,
    ) -> (&'a [u8], bool) {
        let Some(quote) = self.quote else { return (field, false) };
        let [first, rest @ ..] = field.strip_prefix(b" ").unwrap_or(field) else {
            return (field, false);
        };
        if *first != quote {
            return (field, false);
        }
        let text = &rest[..rest.iter().rposition(|&byte| byte == quote).unwrap_or(rest.len())];
        let Some(escape) = self.escape.filter(|escape| text.contains(escape)) else {
            return (text, true);
        };
        spare.clear();
        let mut bytes = text.iter().copied().peekable();
        while let Some(byte) = bytes.next() {
            let escaped =
                bytes.next_if(|&next| byte == escape && (next == quote || next == escape));
            spare.push(escaped.unwrap_or(byte));
        }
        (spare, true)
    }
}
