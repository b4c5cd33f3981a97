//! The state machine of quoting. A quote opens a field only at its start, so `5'11"` is plain text.

use super::Layout;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum State {
    FieldStart,
    /// DuckDB lets one space stand before an opening quote.
    AfterSpace,
    Bare,
    Quoted,
    Escaped,
    Closed,
}

impl State {
    pub const ALL: [Self; 6] =
        [Self::FieldStart, Self::AfterSpace, Self::Bare, Self::Quoted, Self::Escaped, Self::Closed];

    /// Runs from `at` to the delimiter or line feed that ends the field, or to the end of `bytes`,
    /// and gives that position. Sets `broken` if something else follows a closing quote.
    pub fn end_field(
        &mut self,
        layout: &Layout,
        bytes: &[u8],
        mut at: usize,
        broken: &mut bool,
    ) -> usize {
        while let Some(&byte) = bytes.get(at) {
            let is_quote = Some(byte) == layout.quote;
            *self = match *self {
                Self::Quoted if is_quote => Self::Closed,
                Self::Quoted if Some(byte) == layout.escape => Self::Escaped,
                Self::Quoted => {
                    let quote = layout.quote.unwrap_or_default();
                    let next = memchr::memchr2(quote, layout.escape.unwrap_or(quote), &bytes[at..]);
                    at = next.map_or(bytes.len(), |next| at + next);
                    continue;
                }
                Self::Escaped => {
                    *broken |= !is_quote && Some(byte) != layout.escape;
                    Self::Quoted
                }
                _ if byte == layout.delimiter || byte == b'\n' => {
                    *self = Self::FieldStart;
                    return at;
                }
                Self::FieldStart | Self::AfterSpace if is_quote => Self::Quoted,
                Self::FieldStart if byte == b' ' => Self::AfterSpace,
                Self::Closed if is_quote && layout.escape == layout.quote => Self::Quoted,
                Self::Closed if byte == b' ' || byte == b'\r' => Self::Closed,
                Self::Closed => {
                    *broken = true;
                    Self::Bare
                }
                _ => Self::Bare,
            };
            at += 1;
        }
        at
    }
}
