//! Finds the records in JSON.

use serde::{Deserialize, Serialize};

use super::{Finder, Walked, reader};
use crate::tables::blocks::Block;
use crate::tables::frame::Remarks;
use crate::tables::lines_of;
use crate::tables::problem::{Fault, Position, Problem};
use crate::tables::segments::Encoder;

const MOST_FIRST_KEYS: usize = 255;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Shape {
    Lines,
    Array,
    /// Values one after another, which may span lines.
    Sequence,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Framing {
    pub shape: Shape,
    /// A malformed line is a record of NULLs.
    pub is_lenient: bool,
}

impl Framing {
    pub fn has_lines(self) -> bool {
        self.shape == Shape::Lines
    }
}

/// What has been passed of a file that is an array.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Progress {
    #[default]
    Nothing,
    Opening,
    Element,
    Comma,
    Closing,
}

/// `None` if it takes more than this `top`.
pub fn shape_of(top: &[u8], is_all: bool) -> Option<Shape> {
    let text = top.trim_ascii_start();
    let Some(&first) = text.first() else { return is_all.then_some(Shape::Lines) };
    let mut value = reader(text);
    let end = value.next_skip().map(|()| value.current_index());
    let is_followed = end.as_ref().is_ok_and(|&end| !text[end..].trim_ascii().is_empty());
    let seen = &text[..end.unwrap_or_else(|error| error.index).min(text.len())];
    // A first line that is cut short or malformed says nothing of the others.
    let spans_lines = lines_of(seen).nth(1).is_some_and(|(_, line)| !line.starts_with(b"{"));
    Some(match first {
        b'[' if !is_followed => Shape::Array,
        _ if spans_lines => Shape::Sequence,
        _ => Shape::Lines,
    })
}

/// Those of the records in a file's `top`, which may end anywhere.
pub fn first_keys(top: &[u8], framing: Framing) -> Vec<String> {
    let (block, mut remarks) = (Block::new(top, Position::default()), Remarks::default());
    Finder::new(framing, &[]).parse(&block, &mut remarks, &mut Encoder::default(), &mut []);
    remarks.keys.into_iter().take(MOST_FIRST_KEYS).map(|key| key.text.into()).collect()
}

/// The size of the whole records that `text` starts with.
pub fn whole_records(text: &[u8], opens_array: bool) -> usize {
    let mut at = if opens_array { memchr::memchr(b'[', text).map_or(0, |at| at + 1) } else { 0 };
    let mut whole = 0;
    loop {
        at +=
            text[at..].iter().take_while(|b| b.is_ascii_whitespace() || b",]".contains(b)).count();
        let mut value = reader(&text[at..]);
        match value.next_skip() {
            // A number at the very end may go on.
            Ok(()) if at + value.current_index() < text.len() => at += value.current_index(),
            // Whoever reads the records names this fault.
            Err(error) if at + error.index + 16 < text.len() => return text.len(),
            _ => return whole,
        }
        whole = at;
    }
}

/// Has `visit` read each record of an array or a sequence. It gets where that starts, and gives
/// where it ends.
#[inline]
pub(super) fn each_record(
    block: &Block,
    framing: Framing,
    progress: &mut Progress,
    mut visit: impl FnMut(usize) -> Walked<usize>,
) -> Result<(), Problem> {
    let end = block.bytes.len();
    let mut read = |start: usize| {
        visit(start).map_err(|(offset, fault)| block.problem(end.min(start + offset), fault))
    };
    let after_spaces = |at: usize| end - block.bytes[at..].trim_ascii_start().len();
    let mut at = after_spaces(0);
    while at < end {
        let unexpected = |what: &str| Err(block.problem(at, Fault::Json(what.into())));
        (*progress, at) = match (*progress, block.bytes[at]) {
            _ if framing.shape == Shape::Sequence => (*progress, read(at)?),
            (Progress::Nothing, b'[') => (Progress::Opening, at + 1),
            (Progress::Nothing, _) => return unexpected("expected `[`"),
            (Progress::Closing, _) => return unexpected("more follows the array"),
            (Progress::Comma, b']') => return unexpected("trailing comma"),
            (_, b']') => (Progress::Closing, at + 1),
            (Progress::Element, b',') => (Progress::Comma, at + 1),
            (Progress::Element, _) => return unexpected("expected `,` or `]`"),
            _ => (Progress::Element, read(at)?),
        };
        at = after_spaces(at);
    }
    Ok(())
}
