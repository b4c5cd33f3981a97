//! The statistics of a field: all the values at one path in JSON's records, or a column of CSV.

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use super::problem::{Position, Sighting};
use super::values::{Profile, net};

/// An object with more different keys than this is a map, and its keys are not told apart.
const MOST_COLUMNS: usize = 20_000;
const MOST_FIELDS: usize = 2_000;

/// How often something has occurred, and where it first did.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Tally {
    pub count: u64,
    pub first: Option<Sighting>,
}

impl Tally {
    #[inline]
    pub fn add(&mut self, times: u64, sighting: impl FnOnce() -> Sighting) {
        self.count += times;
        self.first.get_or_insert_with(sighting);
    }

    pub fn shift(&mut self, end: Position) {
        self.first.iter_mut().for_each(|first| first.at = first.at.after(end));
    }

    fn patch(&mut self, delta: [&Self; 3]) -> Option<()> {
        let seen = std::mem::replace(&mut self.count, net(delta.map(|one| one.count))?);
        ((seen > 0) == (self.count > 0)).then_some(())
    }

    pub fn merge(&mut self, other: Self) {
        self.count += other.count;
        self.first = self.first.take().into_iter().chain(other.first).min_by_key(|first| first.at);
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct FieldStats {
    /// A field of CSV, or a string of JSON.
    pub texts: Profile,
    /// JSON's numbers and booleans.
    pub literals: Profile,
    pub nulls: u64,
    pub objects: Tally,
    pub arrays: Tally,
    pub element: Option<Box<FieldStats>>,
    pub keys: Vec<Key>,
    /// Instead of the `keys`, once they are too many.
    pub any_key: Option<Box<FieldStats>>,
    #[serde(skip)]
    index: HashMap<String, usize>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Key {
    pub text: String,
    /// Where it first appears, with a number that orders the keys of one line.
    pub first: (Position, usize),
    pub field: FieldStats,
    /// The number of the last object that had it.
    #[serde(skip)]
    pub last_object: u64,
}

impl FieldStats {
    pub fn count(&self) -> u64 {
        let scalars = self.texts.total(|_| true) + self.literals.total(|_| true);
        scalars + self.nulls + self.objects.count + self.arrays.count
    }

    /// The index of a key, if it is known. Keys mostly come in order, so `guess` saves a hash.
    #[inline]
    pub fn find(&mut self, text: &str, guess: usize) -> Option<usize> {
        if self.keys.get(guess).is_some_and(|key| key.text == text) {
            return Some(guess);
        }
        for (at, key) in self.keys.iter().enumerate().skip(self.index.len()) {
            self.index.insert(key.text.clone(), at);
        }
        self.index.get(text).copied()
    }

    pub fn insert(&mut self, text: String, first: (Position, usize)) -> usize {
        self.keys.push(Key { text, first, field: Self::default(), last_object: 0 });
        self.keys.len() - 1
    }

    /// Stops telling keys apart if they are too many for an object at this `depth`.
    pub fn limit_keys(&mut self, depth: usize) {
        let most = if depth == 0 { MOST_COLUMNS } else { MOST_FIELDS };
        if self.keys.len() > most || self.any_key.is_some() {
            let keys = std::mem::take(&mut self.keys);
            let any_key = self.any_key.get_or_insert_default();
            keys.into_iter().for_each(|key| any_key.merge(key.field, depth + 1));
            self.index.clear();
        }
    }

    /// Adds the keys that `other` has of the same records, or takes its fields for those `taken`.
    pub fn widen(&mut self, other: Self, taken: impl Fn(&str) -> bool) {
        for (guess, key) in other.keys.into_iter().enumerate() {
            match self.find(&key.text, guess) {
                Some(at) if taken(&key.text) => self.keys[at].field = key.field,
                Some(_) => {}
                None => self.keys.push(key),
            }
        }
    }

    /// As `Survey::patched`.
    pub fn patch(&mut self, delta: [&Self; 3]) -> Option<()> {
        let (empty, [old, added, _]) = (Self::default(), delta);
        delta.iter().chain([&&*self]).all(|one| one.any_key.is_none()).then_some(())?;
        self.texts.patch(delta.map(|one| &one.texts))?;
        self.literals.patch(delta.map(|one| &one.literals))?;
        self.nulls = net(delta.map(|one| one.nulls))?;
        self.objects.patch(delta.map(|one| &one.objects))?;
        self.arrays.patch(delta.map(|one| &one.arrays))?;
        match &mut self.element {
            Some(own) => own.patch(delta.map(|one| one.element.as_deref().unwrap_or(&empty)))?,
            None => (old.element.is_none() && added.element.is_none()).then_some(())?,
        }
        old.keys.iter().chain(&added.keys).try_for_each(|key| self.find(&key.text, 0).map(drop))?;
        let by_text = delta.map(|one| {
            one.keys.iter().map(|key| (&key.text, &key.field)).collect::<HashMap<_, _>>()
        });
        self.keys.iter_mut().try_for_each(|key| {
            key.field
                .patch(by_text.each_ref().map(|one| one.get(&key.text).copied().unwrap_or(&empty)))
        })
    }

    /// The fields that it holds, itself included.
    pub fn size(&self) -> usize {
        let keys = self.keys.iter().map(|key| &key.field);
        1 + keys
            .chain(self.element.as_deref())
            .chain(self.any_key.as_deref())
            .map(Self::size)
            .sum::<usize>()
    }

    pub fn shift(&mut self, end: Position) {
        self.texts.shift(end);
        self.literals.shift(end);
        self.objects.shift(end);
        self.arrays.shift(end);
        self.element.iter_mut().chain(&mut self.any_key).for_each(|below| below.shift(end));
        for key in &mut self.keys {
            key.first.0 = key.first.0.after(end);
            key.field.shift(end);
        }
    }

    pub fn merge(&mut self, other: Self, depth: usize) {
        self.texts.merge(other.texts);
        self.literals.merge(other.literals);
        self.nulls += other.nulls;
        self.objects.merge(other.objects);
        self.arrays.merge(other.arrays);
        for (own, more) in [(&mut self.element, other.element), (&mut self.any_key, other.any_key)]
        {
            if let Some(more) = more {
                own.get_or_insert_default().merge(*more, depth + 1);
            }
        }
        for (guess, key) in other.keys.into_iter().enumerate() {
            match self.find(&key.text, guess) {
                Some(at) => {
                    self.keys[at].first = self.keys[at].first.min(key.first);
                    self.keys[at].field.merge(key.field, depth + 1);
                }
                None => self.keys.push(key),
            }
        }
        // CSV has no objects, and any number of columns.
        if self.objects.count > 0 {
            self.limit_keys(depth);
        }
    }
}
