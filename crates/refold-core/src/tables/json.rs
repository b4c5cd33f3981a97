//! Notes the keys and the forms of value in a piece of JSON Lines.
//!
//! This walks the text and builds no values. It follows only as much of the grammar as it needs,
//! since DuckDB parses the same lines afterwards and refuses what is malformed.

use foldhash::HashMap;

use super::forms::Forms;
use super::{Fault, Piece, Problem};
use crate::Result;

pub const MOST_PLACES: usize = 20_000;
pub const DEEPEST: usize = 100;

/// One example of each kind of value that is neither a string nor a container.
pub const LITERALS: [&str; 6] = ["null", "true", "1", "-1", "10000000000000000000", "1.1"];
const UUID: &[u8] = b"00000000-0000-0000-0000-00000000000a";

/// All the values at one path. The first place is that of the lines themselves.
#[derive(Default)]
pub struct Place {
    pub parent: usize,
    /// As the text spells it. An array's elements have none.
    pub key: Option<Vec<u8>>,
    pub values: u64,
    pub objects: u64,
    pub arrays: u64,
    pub literals: [bool; LITERALS.len()],
    pub strings: Forms,
    members: HashMap<Vec<u8>, usize>,
    element: Option<usize>,
    /// The member that came first last time, and the one that followed this one.
    first: usize,
    next: usize,
}

/// The places in the order of their first appearance, and the number of lines or the problem.
pub fn survey(piece: &Piece) -> Result<(Vec<Place>, std::result::Result<u64, Problem>)> {
    let mut places = vec![Place::default()];
    let outcome = piece.blocks(0, |block, lines| {
        let mut start = 0;
        let ends = memchr::memchr_iter(b'\n', block).chain([block.len()]);
        for (end, line) in ends.zip(lines..) {
            let mut walk = Walk { text: &block[start..end], line, places: &mut places };
            if let Err(fault) = walk.line() {
                return Ok(Some((start, fault)));
            }
            start = end + 1;
        }
        Ok(None)
    })?;
    Ok((places, outcome))
}

type Walked<T = ()> = std::result::Result<T, Fault>;

struct Walk<'a> {
    /// The rest of the line.
    text: &'a [u8],
    line: u64,
    places: &'a mut Vec<Place>,
}

impl<'a> Walk<'a> {
    fn line(&mut self) -> Walked {
        if self.peek() == Some(b'{') {
            self.value(0, 0)?;
        }
        self.peek().map_or(Ok(()), |_| Err(Fault::NotAnObject))
    }

    fn value(&mut self, place: usize, depth: usize) -> Walked {
        self.places[place].values += 1;
        if depth > DEEPEST {
            Err(Fault::TooManyKeys)
        } else if self.take(b'"') {
            self.string_value(place)
        } else if self.take(b'{') {
            self.object(place, depth)
        } else if self.take(b'[') {
            self.array(place, depth)
        } else {
            self.literal(place)
        }
    }

    fn object(&mut self, place: usize, depth: usize) -> Walked {
        self.places[place].objects += 1;
        let mut previous = None;
        while !self.take(b'}') {
            self.expect(b'"')?;
            let key = self.string()?;
            let member = self.member(place, previous, key)?;
            self.expect(b':')?;
            self.value(member, depth + 1)?;
            self.take(b',');
            previous = Some(member);
        }
        Ok(())
    }

    /// Keys mostly come in the same order, which saves hashing them.
    fn member(&mut self, place: usize, previous: Option<usize>, key: &[u8]) -> Walked<usize> {
        let guess = previous.map_or(self.places[place].first, |p| self.places[p].next);
        if self.places[guess].key.as_deref() == Some(key) {
            return Ok(guess);
        }
        let member = match self.places[place].members.get(key) {
            Some(&member) => member,
            None => {
                let member = self.new_place(place, Some(key.to_vec()))?;
                self.places[place].members.insert(key.to_vec(), member);
                member
            }
        };
        match previous {
            Some(previous) => self.places[previous].next = member,
            None => self.places[place].first = member,
        }
        Ok(member)
    }

    fn array(&mut self, place: usize, depth: usize) -> Walked {
        self.places[place].arrays += 1;
        while !self.take(b']') {
            let element =
                self.places[place].element.map_or_else(|| self.new_place(place, None), Ok)?;
            self.places[place].element = Some(element);
            self.value(element, depth + 1)?;
            self.take(b',');
        }
        Ok(())
    }

    fn new_place(&mut self, parent: usize, key: Option<Vec<u8>>) -> Walked<usize> {
        if self.places.len() == MOST_PLACES {
            return Err(Fault::TooManyKeys);
        }
        self.places.push(Place { parent, key, ..Place::default() });
        Ok(self.places.len() - 1)
    }

    fn string_value(&mut self, place: usize) -> Walked {
        let (rest, line) = (self.text, self.line);
        let value = self.string()?;
        let forms = &mut self.places[place].strings;
        if forms.is_settled() {
        } else if is_uuid(value) {
            forms.note_form(UUID, value, || line);
        } else {
            forms.note(rest, value.len(), b'.', || line);
        }
        Ok(())
    }

    fn literal(&mut self, place: usize) -> Walked {
        let is_part = |byte: &&u8| byte.is_ascii_alphanumeric() || b"+-.".contains(byte);
        let (text, rest) = self.text.split_at(self.text.iter().take_while(is_part).count());
        self.text = rest;
        let digits = text.strip_prefix(b"-").unwrap_or(text);
        let negative = digits.len() < text.len();
        let kind = match text {
            [] => return Err(Fault::NotAnObject),
            b"null" => 0,
            b"true" | b"false" => 1,
            _ if !digits.iter().all(u8::is_ascii_digit) => 5,
            _ if digits.len() < 19 => 2 + usize::from(negative),
            _ => match str::from_utf8(text).ok().and_then(|text| text.parse::<i128>().ok()) {
                Some(number) if i64::try_from(number).is_ok() => 2 + usize::from(negative),
                Some(number) if u64::try_from(number).is_ok() => 4,
                _ => 5,
            },
        };
        self.places[place].literals[kind] = true;
        Ok(())
    }

    /// The text up to the closing quote, with its escapes.
    fn string(&mut self) -> Walked<&'a [u8]> {
        let mut end = 0;
        loop {
            let rest = self.text.get(end..).unwrap_or_default();
            end += memchr::memchr2(b'"', b'\\', rest).ok_or(Fault::NotAnObject)?;
            if self.text[end] == b'"' {
                let value = &self.text[..end];
                self.text = &self.text[end + 1..];
                return Ok(value);
            }
            end += 2;
        }
    }

    fn peek(&mut self) -> Option<u8> {
        self.text = self.text.trim_ascii_start();
        self.text.first().copied()
    }

    fn take(&mut self, byte: u8) -> bool {
        let found = self.peek() == Some(byte);
        self.text = &self.text[usize::from(found)..];
        found
    }

    fn expect(&mut self, byte: u8) -> Walked {
        self.take(byte).then_some(()).ok_or(Fault::NotAnObject)
    }
}

fn is_uuid(value: &[u8]) -> bool {
    let like = |(byte, model): (&u8, &u8)| match model {
        b'-' => *byte == b'-',
        _ => byte.is_ascii_hexdigit(),
    };
    value.len() == UUID.len() && value.iter().zip(UUID).all(like)
}
