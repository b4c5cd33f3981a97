//! A column of text as a dictionary, which lets DuckDB work on each distinct text just once.

use std::sync::Arc;

use arrow_array::builder::make_view;
use arrow_array::{ArrayRef, DictionaryArray, StringViewArray, UInt32Array};
use arrow_buffer::NullBuffer;
use foldhash::HashMap;

/// A view holds a text of up to this length itself.
const INLINE: usize = 12;
const MOST_KNOWN: usize = 1024;

/// Invariant: each view is one that `push` has made, of valid UTF-8 in `data`, and each pick is the
/// index of one.
#[derive(Default)]
pub(super) struct Texts {
    views: Vec<u128>,
    data: Vec<u8>,
    /// Each row's view.
    picks: Vec<u32>,
    /// The views of some short texts that have been repeated.
    known: HashMap<u128, u32>,
}

impl Texts {
    /// What is not UTF-8 becomes U+FFFD.
    #[inline]
    pub fn push(&mut self, text: &[u8]) {
        let decoded;
        let text = if text.is_ascii() {
            text
        } else {
            decoded = String::from_utf8_lossy(text);
            decoded.as_bytes()
        };
        let offset = i32::try_from(self.data.len()).expect("a batch and a record are limited");
        self.picks.push(self.views.len() as u32);
        self.views.push(make_view(text, 0, offset as u32));
        if text.len() > INLINE {
            self.data.extend_from_slice(text);
        }
    }

    pub fn len(&self) -> usize {
        self.picks.len()
    }

    /// Whether each text passes `test`.
    pub fn each(&self, test: impl Fn(&[u8]) -> bool) -> impl Iterator<Item = bool> {
        let views = self.picks.iter().map(|&pick| self.views[pick as usize]);
        views.map(move |view| match view as u32 as usize {
            len @ ..=INLINE => test(&view.to_le_bytes()[4..][..len]),
            len => test(&self.data[(view >> 96) as usize..][..len]),
        })
    }

    /// For rows like those so far.
    pub fn reserve(&mut self, rows: usize) {
        self.data.reserve(self.data.len() * rows / self.len().max(1));
        self.views.reserve(self.views.len() * rows / self.len().max(1));
        self.picks.reserve(rows);
    }

    pub fn spread(&mut self, start: usize, picks: &[i64]) {
        if start == 0 && picks.is_empty() {
            self.views.clear();
            self.data.clear();
            self.known.clear();
            return self.picks.clear();
        }
        // Each of those rows has just been pushed, with a view of its own.
        let first = self.views.len() - (self.picks.len() - start);
        assert!(self.picks[start..].iter().zip(first..).all(|(&pick, at)| pick as usize == at));
        let new: Vec<_> = self.views.drain(first..).collect();
        for (pick, view) in self.picks[start..].iter_mut().zip(new) {
            let (next, is_short) = (self.views.len() as u32, view as u32 as usize <= INLINE);
            let has_room = is_short && self.known.len() < MOST_KNOWN;
            *pick = if has_room { *self.known.entry(view).or_insert(next) } else { next };
            self.views.extend((*pick == next).then_some(view));
        }
        super::builder::spread(&mut self.picks, start, picks);
    }

    /// Within a nested value it is no dictionary.
    pub fn finish(&mut self, nulls: Option<NullBuffer>, is_nested: bool) -> ArrayRef {
        let Self { views, data, picks, .. } = std::mem::take(self);
        let (data, picks) = (vec![data.into()], UInt32Array::new(picks.into(), nulls));
        // SAFETY: by the invariant. Arrow's checks would take as long as reading the texts has.
        unsafe {
            if is_nested {
                let views = picks.values().iter().map(|&pick| views[pick as usize]).collect();
                return Arc::new(StringViewArray::new_unchecked(
                    views,
                    data.into(),
                    picks.into_parts().2,
                ));
            }
            let texts = StringViewArray::new_unchecked(views.into(), data.into(), None);
            Arc::new(DictionaryArray::new_unchecked(picks, Arc::new(texts)))
        }
    }
}
