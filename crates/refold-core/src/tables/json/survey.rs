//! Notes the keys and the classes of value at each place within a value of JSON.

use jiter::{Jiter, Peek};

use super::{Walked, first_line, malformed, reader};
use crate::tables::blocks::Block;
use crate::tables::place::Place;
use crate::tables::problem::{Fault, Position, Problem, Sighting};
use crate::tables::survey::{MOST_PLACES, ValueOptions};
use crate::tables::values::Class;

const DEEPEST: usize = 100;

/// The noter of one key's values, or of whole records.
pub struct Noter<'a> {
    options: &'a ValueOptions,
    is_lenient: bool,
    nulls: Option<&'a Vec<String>>,
    depth: usize,
    /// The different keys so far.
    keys: usize,
    /// Those above the value at hand, if some place has its own texts for NULL.
    path: Vec<String>,
}

impl<'a> Noter<'a> {
    pub fn new(key: Option<&str>, is_lenient: bool, options: &'a ValueOptions) -> Self {
        let (nulls, depth) = (options.nulls.of(key.unwrap_or("")), key.is_some().into());
        let path = key.filter(|_| options.nulls.differs()).map(String::from).into_iter().collect();
        Self { options, is_lenient, nulls, depth, keys: 0, path }
    }

    /// Notes a valid value that starts `at` some line so many `times`.
    pub(in crate::tables) fn note(
        &mut self,
        text: &[u8],
        times: u64,
        at: Position,
        place: &mut Place,
    ) -> Result<(), Problem> {
        let (block, mut value) = (Block::new(text, at), reader(text));
        let (depth, nulls) = (self.depth, self.nulls);
        let mut walk = Walk { noter: self, block: &block, times };
        let peek = value.peek().map_err(malformed);
        let noted = peek.and_then(|peek| walk.value(&mut value, peek, place, depth, nulls));
        noted.map_err(|(offset, fault)| block.problem(offset.min(text.len()), fault))
    }
}

/// The walk through one value.
struct Walk<'a, 'w> {
    noter: &'w mut Noter<'a>,
    block: &'w Block<'w>,
    times: u64,
}

impl<'a> Walk<'a, '_> {
    fn value(
        &mut self,
        reader: &mut Jiter,
        peek: Peek,
        place: &mut Place,
        depth: usize,
        nulls: Option<&'a Vec<String>>,
    ) -> Walked {
        let (block, offset, times) = (self.block, reader.current_index(), self.times);
        let at = || block.position(offset);
        let sighting = || Sighting::new(at(), first_line(&block.bytes[offset..]));
        match peek {
            _ if depth > DEEPEST => return Err((reader.current_index(), Fault::TooDeep)),
            _ if self.noter.options.depth == Some(depth) => {
                place.nulls += times;
                reader.known_value(peek).map_err(malformed)?;
            }
            Peek::Null => {
                place.nulls += times;
                reader.known_null().map_err(malformed)?;
            }
            Peek::True | Peek::False => {
                let text =
                    if reader.known_bool(peek).map_err(malformed)? { "true" } else { "false" };
                if nulls.is_some_and(|nulls| nulls.iter().any(|null| null == text)) {
                    place.nulls += times;
                } else {
                    place.literals.note_class(Class::Boolean, text.as_bytes(), times, at);
                }
            }
            Peek::String => {
                let text = reader.known_str().map_err(malformed)?;
                if nulls.is_some_and(|nulls| nulls.iter().any(|null| null == text)) {
                    place.nulls += times;
                } else if !place.texts.note_plain(text.as_bytes(), text.len(), times) {
                    place.texts.note(text.as_bytes(), text.as_bytes(), times, at);
                }
            }
            Peek::Array => {
                place.arrays.add(times, sighting);
                let mut next = reader.known_array().map_err(malformed)?;
                while let Some(peek) = next {
                    self.value(
                        reader,
                        peek,
                        place.element.get_or_insert_default(),
                        depth + 1,
                        nulls,
                    )?;
                    next = reader.array_step().map_err(malformed)?;
                }
            }
            Peek::Object => {
                place.objects.add(times, sighting);
                self.object(reader, place, depth, nulls)?;
            }
            _ => {
                let text = reader.known_number_bytes(peek).map_err(malformed)?;
                let is_listed =
                    |nulls: &Vec<String>| nulls.iter().any(|null| null.as_bytes() == text);
                if nulls.is_some_and(is_listed) {
                    place.nulls += times;
                } else if !place.literals.note_plain(&block.bytes[offset..], text.len(), times) {
                    place.literals.note(text, text, times, at);
                }
            }
        }
        Ok(())
    }

    fn object(
        &mut self,
        reader: &mut Jiter,
        place: &mut Place,
        depth: usize,
        nulls: Option<&'a Vec<String>>,
    ) -> Walked {
        let (mut guess, mut offset) = (0, reader.current_index());
        let mut next = reader.known_object().map_err(malformed)?;
        while let Some(key) = next {
            let is_wanted = depth > 0 || self.noter.options.wants(key);
            let by_path = self.noter.options.nulls.differs();
            if by_path {
                self.noter.path.push(key.to_owned());
            }
            let nulls = if by_path {
                self.noter.options.nulls.of(&self.noter.path.join("."))
            } else {
                nulls
            };
            let below = match is_wanted {
                true => self.place_of(key, offset, place, &mut guess, depth)?,
                false => None,
            };
            let peek = reader.peek().map_err(malformed)?;
            match below {
                Some(below) => self.value(reader, peek, below, depth + 1, nulls)?,
                None => reader.known_skip(peek).map_err(malformed)?,
            }
            self.noter.path.pop_if(|_| by_path);
            offset = reader.current_index();
            next = reader.next_key().map_err(malformed)?;
        }
        Ok(())
    }

    /// None for a repetition of a key, where the user has allowed faults.
    fn place_of<'p>(
        &mut self,
        key: &str,
        offset: usize,
        object: &'p mut Place,
        guess: &mut usize,
        depth: usize,
    ) -> Walked<Option<&'p mut Place>> {
        let mut found = object.find(key, *guess);
        if found.is_none() && object.any_key.is_none() {
            self.noter.keys += 1;
            if self.noter.keys > 2 * MOST_PLACES {
                return Err((offset, Fault::TooManyKeys));
            }
            let first = (self.block.position(offset), self.noter.keys);
            found = Some(object.insert(key.to_owned(), first));
            object.limit_keys(depth);
        }
        let number = object.objects.count;
        let Some(at) = found.filter(|_| object.any_key.is_none()) else {
            return Ok(object.any_key.as_deref_mut());
        };
        *guess = at + 1;
        let known = &mut object.keys[at];
        match std::mem::replace(&mut known.last_object, number) == number {
            false => Ok(Some(&mut known.place)),
            true if self.noter.is_lenient => Ok(None),
            true => Err((offset, Fault::DuplicateKey(key.to_owned()))),
        }
    }
}
