//! Notes the keys and the classes of value at each field within a value of JSON.

use jiter::{Jiter, Peek};

use super::{Walked, first_line, malformed, reader};
use crate::tables::blocks::Block;
use crate::tables::field_stats::FieldStats;
use crate::tables::problem::{Fault, Position, Problem, Sighting};
use crate::tables::survey::{MOST_PATHS, ValueOptions};
use crate::tables::values::Class;

const DEEPEST: usize = 100;

/// The classifier of one key's values, or of whole records.
pub struct Classifier<'a> {
    options: &'a ValueOptions,
    is_lenient: bool,
    nulls: Option<&'a Vec<String>>,
    depth: usize,
    /// The different keys so far.
    keys: usize,
    /// Those above the value at hand, if some field has its own texts for NULL.
    path: Vec<String>,
}

impl<'a> Classifier<'a> {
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
        field: &mut FieldStats,
    ) -> Result<(), Problem> {
        let (block, mut value) = (Block::new(text, at), reader(text));
        let (depth, nulls) = (self.depth, self.nulls);
        let mut walk = Walk { classifier: self, block: &block, times };
        let peek = value.peek().map_err(malformed);
        let noted = peek.and_then(|peek| walk.value(&mut value, peek, field, depth, nulls));
        noted.map_err(|(offset, fault)| block.problem(offset.min(text.len()), fault))
    }
}

/// The walk through one value.
struct Walk<'a, 'w> {
    classifier: &'w mut Classifier<'a>,
    block: &'w Block<'w>,
    times: u64,
}

impl<'a> Walk<'a, '_> {
    fn value(
        &mut self,
        reader: &mut Jiter,
        peek: Peek,
        field: &mut FieldStats,
        depth: usize,
        nulls: Option<&'a Vec<String>>,
    ) -> Walked {
        let (block, offset, times) = (self.block, reader.current_index(), self.times);
        let at = || block.position(offset);
        let sighting = || Sighting::new(at(), first_line(&block.bytes[offset..]));
        match peek {
            _ if depth > DEEPEST => return Err((reader.current_index(), Fault::TooDeep)),
            _ if self.classifier.options.depth == Some(depth) => {
                field.nulls += times;
                reader.known_value(peek).map_err(malformed)?;
            }
            Peek::Null => {
                field.nulls += times;
                reader.known_null().map_err(malformed)?;
            }
            Peek::True | Peek::False => {
                let text =
                    if reader.known_bool(peek).map_err(malformed)? { "true" } else { "false" };
                if nulls.is_some_and(|nulls| nulls.iter().any(|null| null == text)) {
                    field.nulls += times;
                } else {
                    field.literals.note_class(Class::Boolean, text.as_bytes(), times, at);
                }
            }
            Peek::String => {
                let text = reader.known_str().map_err(malformed)?;
                if nulls.is_some_and(|nulls| nulls.iter().any(|null| null == text)) {
                    field.nulls += times;
                } else if !field.texts.note_plain(text.as_bytes(), text.len(), times) {
                    field.texts.note(text.as_bytes(), text.as_bytes(), times, at);
                }
            }
            Peek::Array => {
                field.arrays.add(times, sighting);
                let mut next = reader.known_array().map_err(malformed)?;
                while let Some(peek) = next {
                    self.value(
                        reader,
                        peek,
                        field.element.get_or_insert_default(),
                        depth + 1,
                        nulls,
                    )?;
                    next = reader.array_step().map_err(malformed)?;
                }
            }
            Peek::Object => {
                field.objects.add(times, sighting);
                self.object(reader, field, depth, nulls)?;
            }
            _ => {
                let text = reader.known_number_bytes(peek).map_err(malformed)?;
                let is_listed =
                    |nulls: &Vec<String>| nulls.iter().any(|null| null.as_bytes() == text);
                if nulls.is_some_and(is_listed) {
                    field.nulls += times;
                } else if !field.literals.note_plain(&block.bytes[offset..], text.len(), times) {
                    field.literals.note(text, text, times, at);
                }
            }
        }
        Ok(())
    }

    fn object(
        &mut self,
        reader: &mut Jiter,
        field: &mut FieldStats,
        depth: usize,
        nulls: Option<&'a Vec<String>>,
    ) -> Walked {
        let (mut guess, mut offset) = (0, reader.current_index());
        let mut next = reader.known_object().map_err(malformed)?;
        while let Some(key) = next {
            let is_wanted = depth > 0 || self.classifier.options.wants(key);
            let by_path = self.classifier.options.nulls.differs();
            if by_path {
                self.classifier.path.push(key.to_owned());
            }
            let nulls = if by_path {
                self.classifier.options.nulls.of(&self.classifier.path.join("."))
            } else {
                nulls
            };
            let below = match is_wanted {
                true => self.field_of(key, offset, field, &mut guess, depth)?,
                false => None,
            };
            let peek = reader.peek().map_err(malformed)?;
            match below {
                Some(below) => self.value(reader, peek, below, depth + 1, nulls)?,
                None => reader.known_skip(peek).map_err(malformed)?,
            }
            self.classifier.path.pop_if(|_| by_path);
            offset = reader.current_index();
            next = reader.next_key().map_err(malformed)?;
        }
        Ok(())
    }

    /// None for a repetition of a key, where the user has allowed faults.
    fn field_of<'p>(
        &mut self,
        key: &str,
        offset: usize,
        object: &'p mut FieldStats,
        guess: &mut usize,
        depth: usize,
    ) -> Walked<Option<&'p mut FieldStats>> {
        let mut found = object.find(key, *guess);
        if found.is_none() && object.any_key.is_none() {
            self.classifier.keys += 1;
            if self.classifier.keys > 2 * MOST_PATHS {
                return Err((offset, Fault::TooManyKeys));
            }
            let first = (self.block.position(offset), self.classifier.keys);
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
            false => Ok(Some(&mut known.field)),
            true if self.classifier.is_lenient => Ok(None),
            true => Err((offset, Fault::DuplicateKey(key.to_owned()))),
        }
    }
}
