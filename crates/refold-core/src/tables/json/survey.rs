//! Checks every record of JSON, and notes the keys and the classes of value at each place.

use jiter::{Jiter, Peek};

use super::records::{Framing, Progress, each_record};
use super::{Walked, malformed};
use crate::tables::blocks::{Block, Blocks};
use crate::tables::layout::Layout;
use crate::tables::place::Place;
use crate::tables::problem::{Fault, Outcome, Problem, Sighting};
use crate::tables::survey::{Event, MOST_PLACES, Survey, ValueOptions};
use crate::tables::values::Class;

const DEEPEST: usize = 100;

pub fn survey(
    survey: &mut Survey,
    blocks: &mut Blocks,
    layout: &Layout,
    framing: Framing,
    options: &ValueOptions,
) -> Outcome {
    let (mut progress, mut keys) = (Progress::default(), 0);
    while !blocks.is_done() {
        let block = blocks.next(layout)?;
        each_record(&block, framing, &mut progress, |start, record| {
            survey.records += 1;
            let Some(record) = record else {
                survey.note(Event::Ignored, || block.sighting(start));
                return Ok(());
            };
            let is_lenient = framing.is_lenient;
            let mut walk = Walk {
                block: &block,
                start,
                options,
                is_lenient,
                keys: &mut keys,
                path: Vec::new(),
            };
            let peek = record.peek().map_err(malformed)?;
            walk.value(record, peek, &mut survey.root, 0, options.nulls.of(""))
        })?;
    }
    if matches!(progress, Progress::Nothing | Progress::Closing) {
        return Ok(());
    }
    let record = Sighting::new(blocks.end(), b"");
    Err(Problem { fault: Fault::Json("the array is not closed".into()), record }.into())
}

/// The walk through one record.
struct Walk<'a> {
    block: &'a Block<'a>,
    start: usize,
    options: &'a ValueOptions,
    is_lenient: bool,
    /// The different keys so far.
    keys: &'a mut usize,
    /// Those above the value at hand, if some place has its own texts for NULL.
    path: Vec<String>,
}

impl<'a> Walk<'a> {
    fn value(
        &mut self,
        reader: &mut Jiter,
        peek: Peek,
        place: &mut Place,
        depth: usize,
        nulls: Option<&'a Vec<String>>,
    ) -> Walked {
        let (block, offset) = (self.block, self.start + reader.current_index());
        let at = || block.position(offset);
        let sighting = || {
            Sighting::new(
                at(),
                block.bytes[offset..].split(|&b| b == b'\n').next().unwrap_or_default(),
            )
        };
        match peek {
            _ if depth > DEEPEST => return Err((reader.current_index(), Fault::TooDeep)),
            _ if self.options.depth == Some(depth) => {
                place.nulls += 1;
                reader.known_value(peek).map_err(malformed)?;
            }
            Peek::Null => {
                place.nulls += 1;
                reader.known_null().map_err(malformed)?;
            }
            Peek::True | Peek::False => {
                let text =
                    if reader.known_bool(peek).map_err(malformed)? { "true" } else { "false" };
                place.literals.note_class(Class::Boolean, text.as_bytes(), at);
            }
            Peek::String => {
                let text = reader.known_str().map_err(malformed)?;
                if nulls.is_some_and(|nulls| nulls.iter().any(|null| null == text)) {
                    place.nulls += 1;
                } else if !place.texts.note_plain(text.as_bytes(), text.len()) {
                    place.texts.note(text.as_bytes(), text.as_bytes(), at);
                }
            }
            Peek::Array => {
                place.arrays.add(sighting);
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
                place.objects.add(sighting);
                self.object(reader, place, depth, nulls)?;
            }
            _ => {
                let text = reader.known_number_bytes(peek).map_err(malformed)?;
                let is_listed =
                    |nulls: &Vec<String>| nulls.iter().any(|null| null.as_bytes() == text);
                if nulls.is_some_and(is_listed) {
                    place.nulls += 1;
                } else if !place.literals.note_plain(&block.bytes[offset..], text.len()) {
                    place.literals.note(text, text, at);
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
            let is_wanted = depth > 0 || self.options.wants(key);
            let by_path = self.options.nulls.differs();
            if by_path {
                self.path.push(key.to_owned());
            }
            let nulls = if by_path { self.options.nulls.of(&self.path.join(".")) } else { nulls };
            let below = match is_wanted {
                true => self.place_of(key, offset, place, &mut guess, depth)?,
                false => None,
            };
            let peek = reader.peek().map_err(malformed)?;
            match below {
                Some(below) => self.value(reader, peek, below, depth + 1, nulls)?,
                None => reader.known_skip(peek).map_err(malformed)?,
            }
            self.path.pop();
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
            *self.keys += 1;
            if *self.keys > 2 * MOST_PLACES {
                return Err((offset, Fault::TooManyKeys));
            }
            let first = (self.block.position(self.start + offset), *self.keys);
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
            true if self.is_lenient => Ok(None),
            true => Err((offset, Fault::DuplicateKey(key.to_owned()))),
        }
    }
}
