//! Reads a value of JSON as its column's type.

use jiter::{Jiter, Peek};

use super::{Walked, malformed, reader};
use crate::tables::problem::Fault;
use crate::tables::values::{Builder, Kind};

/// `None` if the value that `text` spells is not of the builder's kind.
#[inline]
pub fn push(text: &[u8], builder: &mut Builder) -> Option<()> {
    let mut reader = reader(text);
    let peek = reader.peek().ok()?;
    value(&mut reader, peek, builder).ok()
}

/// Reads a key's value as the `rows`th of `builder`, unless it is unwanted or a repetition.
#[inline]
fn member(reader: &mut Jiter, builder: Option<&mut Builder>, rows: usize) -> Walked {
    let peek = reader.peek().map_err(malformed)?;
    match builder.filter(|builder| builder.len() < rows) {
        Some(builder) => value(reader, peek, builder),
        None => reader.known_skip(peek).map_err(malformed),
    }
}

/// A key that an object lacks is NULL.
fn fill<'a>(builders: impl Iterator<Item = &'a mut Builder>, rows: usize) {
    builders.filter(|builder| builder.len() < rows).for_each(Builder::push_null);
}

fn value(reader: &mut Jiter, peek: Peek, builder: &mut Builder) -> Walked {
    let offset = reader.current_index();
    let is_read = match (peek, &builder.reading.kind) {
        (Peek::Null, _) => {
            builder.push_null();
            return reader.known_null().map_err(malformed);
        }
        (Peek::Object, Kind::Struct(_)) => return object(reader, builder),
        (Peek::Object, Kind::Map(_)) => return map(reader, builder),
        (Peek::Array, Kind::List(_)) => return list(reader, builder),
        (Peek::Object | Peek::Array, _) | (_, Kind::Json) => {
            let mut text = Vec::new();
            compact(reader, peek, &mut text)?;
            builder.push_value(&text)
        }
        (Peek::String, _) => builder.push(reader.known_str().map_err(malformed)?.as_bytes()),
        _ => {
            reader.known_skip(peek).map_err(malformed)?;
            let text = reader.slice_to_current(offset);
            if builder.push_plain(text) { Some(()) } else { builder.push(text) }
        }
    };
    match is_read {
        None if builder.reading.is_lenient => builder.push_null(),
        None => return Err((offset, Fault::Value)),
        Some(()) => {}
    }
    Ok(())
}

fn object(reader: &mut Jiter, builder: &mut Builder) -> Walked {
    let (rows, mut guess) = (builder.len() + 1, 0);
    let Builder { reading, children, .. } = builder;
    let Kind::Struct(members) = &reading.kind else { return Ok(()) };
    // Keys mostly come in the same order, so the search goes on from the last.
    let mut find = |key: &str| {
        let found = (guess..members.len()).chain(0..guess).find(|&at| members[at].key == key)?;
        guess = found + 1;
        Some(found)
    };
    let mut next = reader.known_object().map_err(malformed)?.map(&mut find);
    while let Some(found) = next {
        member(reader, found.map(|at| &mut children[at]), rows)?;
        next = reader.next_key().map_err(malformed)?.map(&mut find);
    }
    fill(children.iter_mut(), rows);
    builder.push_nested(1);
    Ok(())
}

fn map(reader: &mut Jiter, builder: &mut Builder) -> Walked {
    let (mut next, mut count) = (reader.known_object().map_err(malformed)?, 0);
    while let Some(key) = next {
        builder.children[0].push_value(key.as_bytes());
        member(reader, Some(&mut builder.children[1]), usize::MAX)?;
        (next, count) = (reader.next_key().map_err(malformed)?, count + 1);
    }
    builder.push_nested(count);
    Ok(())
}

fn list(reader: &mut Jiter, builder: &mut Builder) -> Walked {
    let (mut next, mut count) = (reader.known_array().map_err(malformed)?, 0);
    while let Some(peek) = next {
        value(reader, peek, &mut builder.children[0])?;
        (next, count) = (reader.array_step().map_err(malformed)?, count + 1);
    }
    builder.push_nested(count);
    Ok(())
}

/// Writes a value without spaces or needless escapes. Numbers keep their digits.
fn compact(reader: &mut Jiter, peek: Peek, out: &mut Vec<u8>) -> Walked {
    let string = |text: &str, out: &mut Vec<u8>| {
        out.extend(serde_json::Value::from(text).to_string().bytes())
    };
    let (start, mut separator) = (reader.current_index(), None);
    match peek {
        Peek::String => string(reader.known_str().map_err(malformed)?, out),
        Peek::Array => {
            out.push(b'[');
            let mut next = reader.known_array().map_err(malformed)?;
            while let Some(peek) = next {
                out.extend(separator.replace(b','));
                compact(reader, peek, out)?;
                next = reader.array_step().map_err(malformed)?;
            }
            out.push(b']');
        }
        Peek::Object => {
            out.push(b'{');
            let mut next = reader.known_object().map_err(malformed)?;
            while let Some(key) = next {
                out.extend(separator.replace(b','));
                string(key, out);
                out.push(b':');
                let peek = reader.peek().map_err(malformed)?;
                compact(reader, peek, out)?;
                next = reader.next_key().map_err(malformed)?;
            }
            out.push(b'}');
        }
        _ => {
            reader.known_skip(peek).map_err(malformed)?;
            out.extend(reader.slice_to_current(start));
        }
    }
    Ok(())
}
