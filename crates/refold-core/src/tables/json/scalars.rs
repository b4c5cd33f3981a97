//! Finds where a value ends. Plain strings and numbers take a glance, and the library judges the rest.

use wide::u8x32;

use super::reader;

/// The length of the valid value that `text` starts with.
pub(super) fn value_len(text: &[u8]) -> Option<usize> {
    let plain = match text.first_chunk::<32>() {
        Some([b'"', ..]) => long_string_len(text),
        Some(bytes) => number_len(bytes),
        None => None,
    };
    plain.or_else(|| any_len(text))
}

fn any_len(text: &[u8]) -> Option<usize> {
    let mut value = reader(text);
    text.first().filter(|first| !first.is_ascii_whitespace())?;
    value.next_skip().ok().map(|()| value.current_index())
}

/// A bit for each quote, and one for each byte that ends a run of plain text.
#[inline(always)]
fn marks(bytes: &[u8; 32]) -> (u32, u32) {
    let lanes = u8x32::new(*bytes);
    let is = |byte| lanes.simd_eq(u8x32::splat(byte));
    let is_control = lanes.min(u8x32::splat(0x1f)).simd_eq(lanes);
    (is(b'"').to_bitmask(), (is(b'"') | is(b'\\') | is_control).to_bitmask())
}

/// Of a string without escapes that lies within these `bytes`.
#[inline(always)]
pub(super) fn string_len(bytes: &[u8; 32]) -> Option<usize> {
    let (quotes, marks) = marks(bytes);
    let later = marks & !1;
    let own = later & later.wrapping_neg() | 1;
    (later != 0 && quotes & own == own).then_some(later.trailing_zeros() as usize + 1)
}

/// Of one without escapes.
fn long_string_len(text: &[u8]) -> Option<usize> {
    let mut words = text[1..].as_chunks().0.iter().map(marks).enumerate();
    let (word, (quotes, marks)) = words.find(|(_, (_, marks))| *marks != 0)?;
    let at = marks.trailing_zeros();
    (quotes >> at & 1 == 1).then_some(32 * word + at as usize + 2)
}

/// Of a number without an exponent that lies within these `bytes`.
#[inline(always)]
pub(super) fn number_len(bytes: &[u8; 32]) -> Option<usize> {
    let values = u8x32::new(*bytes) - u8x32::splat(b'0');
    let start = u32::from(bytes[0] == b'-');
    let others = !values.min(u8x32::splat(9)).simd_eq(values).to_bitmask() ^ start;
    let byte = |at: u32| bytes[at as usize % 32];
    let whole = others.trailing_zeros();
    let len = (others & others.wrapping_sub((byte(whole) == b'.').into())).trailing_zeros();
    let has_digits = (whole > start) & (len != whole + 1);
    let is_plain = (byte(start) != b'0') | (whole == start + 1);
    (has_digits & is_plain & (len < 32) & (byte(len) | 0x20 != b'e')).then_some(len as usize)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn a_glance_agrees_with_the_library(
            value in "[-019.eE\"]{0,6}|-?[0-9]{1,34}(\\.[0-9]{1,9})?|\"[a-z]{0,70}[a é\\\\\tn\"]{0,4}\"",
            end in "[,} x]",
        ) {
            let text = format!("{value}{end}{}", " ".repeat(64)).into_bytes();
            let (right, first) = (any_len(&text), text.first_chunk().unwrap());
            prop_assert_eq!(value_len(&text), right);
            prop_assert_eq!(string_len(first).or(right), right);
            prop_assert_eq!(number_len(first).or(right), right);
        }
    }
}
