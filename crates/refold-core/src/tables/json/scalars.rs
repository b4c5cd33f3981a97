//! Finds where a value ends. Plain strings and numbers take a glance, and the library judges the rest.

use wide::u8x16;

use super::reader;

/// The length of the valid value that `text` starts with.
#[inline(always)]
pub(super) fn value_len(text: &[u8]) -> Option<usize> {
    let plain = match text.first_chunk::<17>() {
        Some([b'"', ..]) => string_len(text),
        Some(bytes) => number_len(bytes),
        None => None,
    };
    if plain.is_some() { plain } else { any_len(text) }
}

#[inline(never)]
fn any_len(text: &[u8]) -> Option<usize> {
    let mut value = reader(text);
    text.first().filter(|first| !first.is_ascii_whitespace())?;
    value.next_skip().ok().map(|()| value.current_index())
}

/// Of one without escapes.
#[inline(always)]
fn string_len(text: &[u8]) -> Option<usize> {
    let mut at = 1;
    loop {
        let lanes = u8x16::new(*text[at..].first_chunk()?);
        let is = |byte| lanes.simd_eq(u8x16::splat(byte));
        let marks =
            (is(b'"') | is(b'\\') | lanes.min(u8x16::splat(0x1f)).simd_eq(lanes)).to_bitmask();
        if marks != 0 {
            at += marks.trailing_zeros() as usize;
            return (text[at] == b'"').then_some(at + 1);
        }
        at += 16;
    }
}

/// Of a short one without an exponent.
#[inline(always)]
fn number_len(bytes: &[u8; 17]) -> Option<usize> {
    let values = u8x16::new(*bytes.first_chunk()?) - u8x16::splat(b'0');
    let others = !values.min(u8x16::splat(9)).simd_eq(values).to_bitmask();
    let start = usize::from(bytes[0] == b'-');
    let others = others >> start << start;
    let mut len = (others | 1 << 16).trailing_zeros() as usize;
    (len > start && (bytes[start] != b'0' || len == start + 1)).then_some(())?;
    if bytes[len] == b'.' {
        let whole = len;
        len = (others & others.wrapping_sub(1) | 1 << 16).trailing_zeros() as usize;
        (len > whole + 1).then_some(())?;
    }
    (len < 16 && bytes[len] | 0x20 != b'e').then_some(len)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn a_glance_agrees_with_the_library(
            value in "[-019.eE]{0,6}|-?[0-9]{1,17}(\\.[0-9]{1,9})?|\"[a é\\\\\tn\"]{0,40}\"",
            end in "[,} x]",
        ) {
            let text = format!("{value}{end}{}", " ".repeat(32));
            prop_assert_eq!(value_len(text.as_bytes()), any_len(text.as_bytes()));
        }
    }
}
