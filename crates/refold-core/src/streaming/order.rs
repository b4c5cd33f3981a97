//! Key order. Runs only know byte order, so under `KeyFieldBasedComparator` a key is stored behind
//! a rank: bytes that sort as the comparator would sort the key.

use super::fields::KeyFields;

#[derive(Clone, Debug)]
pub enum Order {
    Bytes,
    Fields(KeyFields),
}

impl Order {
    /// The form in which runs hold `key`: its rank, the key, and the key's length.
    #[inline]
    pub fn store<'a>(&self, key: &'a [u8], stored: &'a mut Vec<u8>) -> &'a [u8] {
        let Self::Fields(fields) = self else { return key };
        stored.clear();
        for spec in &fields.specs {
            let start = stored.len();
            let selected = fields.select(key, spec);
            stored.push(u8::from(selected.is_some()));
            match selected {
                Some(text) if spec.numeric => rank_number(text, stored),
                Some(text) => rank_text(text, stored),
                None => {}
            }
            if spec.reverse {
                invert(&mut stored[start..]);
            }
        }
        stored.extend_from_slice(key);
        stored.extend((key.len() as u32).to_be_bytes());
        stored
    }

    /// The key that `store` was given.
    #[inline]
    pub fn load<'a>(&self, stored: &'a [u8]) -> &'a [u8] {
        match (self, stored.split_last_chunk()) {
            (Self::Fields(_), Some((rest, len))) => {
                &rest[rest.len().saturating_sub(u32::from_be_bytes(*len) as usize)..]
            }
            _ => stored,
        }
    }
}

fn invert(bytes: &mut [u8]) {
    bytes.iter_mut().for_each(|byte| *byte = !*byte);
}

/// Escaped and terminated, so that no rank is a prefix of another.
fn rank_text(text: &[u8], out: &mut Vec<u8>) {
    for &byte in text {
        out.push(byte);
        if byte == 0 {
            out.push(1);
        }
    }
    out.extend([0, 0]);
}

/// The leading `-digits.digits`, at any length. Like Hadoop, it knows no `+` and no exponent.
fn rank_number(text: &[u8], out: &mut Vec<u8>) {
    fn digits(text: &[u8]) -> (&[u8], &[u8]) {
        text.split_at(text.iter().take_while(|byte| byte.is_ascii_digit()).count())
    }
    let unsigned = text.strip_prefix(b"-").unwrap_or(text);
    let (mut whole, after) = digits(unsigned);
    let (mut fraction, after) = after.strip_prefix(b".").map_or((&[][..], after), digits);
    while let [b'0', rest @ ..] = whole {
        whole = rest;
    }
    while let [rest @ .., b'0'] = fraction {
        fraction = rest;
    }
    let zero = whole.is_empty() && fraction.is_empty();
    let negative = unsigned.len() < text.len() && !zero;
    out.push(u8::from(!negative));
    let start = out.len();
    out.extend((whole.len() as u32).to_be_bytes());
    out.extend(whole.iter().chain(fraction).chain(&[0]));
    // Hadoop tells equal numbers apart by the byte after them, else by their first byte.
    out.push(after.first().copied().unwrap_or(0));
    out.push(if zero { 0 } else { text[0] });
    if negative {
        invert(&mut out[start..]);
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::super::KeySpec;
    use super::*;

    fn stored(key: &[u8], numeric: bool, reverse: bool) -> Vec<u8> {
        let spec =
            KeySpec { start_field: 1, start_char: 1, end_field: 0, end_char: 0, numeric, reverse };
        let order = Order::Fields(KeyFields { separator: b"\t".to_vec(), specs: vec![spec] });
        let stored = order.store(key, &mut Vec::new()).to_vec();
        assert_eq!(order.load(&stored), key);
        stored
    }

    proptest! {
        #[test]
        fn numbers_rank_by_value(a in "-?[0-9]{1,4}(\\.[0-9]{1,3})?", b in "-?[0-9]{1,4}(\\.[0-9]{1,3})?") {
            let (x, y) = (a.parse::<f64>().unwrap(), b.parse::<f64>().unwrap());
            prop_assume!(x != y);
            prop_assert_eq!(stored(a.as_bytes(), true, false) < stored(b.as_bytes(), true, false), x < y);
            prop_assert_eq!(stored(a.as_bytes(), true, true) < stored(b.as_bytes(), true, true), x > y);
        }

        #[test]
        fn reversed_text_ranks_backwards(a in "[\0\x01a]{0,3}", b in "[\0\x01a]{0,3}") {
            let ranked = stored(a.as_bytes(), false, true).cmp(&stored(b.as_bytes(), false, true));
            prop_assert_eq!(ranked, b.cmp(&a));
        }
    }
}
