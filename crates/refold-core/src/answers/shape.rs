//! How bytes make records, what each record asks, and where its answer goes.

use std::borrow::Cow;
use std::ops::Range;

use foldhash::HashMap;
use serde_json::value::RawValue;

use crate::tables::csv::{self, Quoting};
use crate::{Error, Result};

/// Whole records, of which those from `start` on are wanted. The last one has a line end too.
#[derive(Clone, Copy)]
pub struct Block<'a> {
    pub bytes: &'a [u8],
    pub start: usize,
    /// The number in its file of the line that `bytes` start with.
    pub first_line: u64,
}

impl Block<'_> {
    fn fault(&self, offset: usize, problem: impl std::fmt::Display) -> Error {
        let lines = memchr::memchr_iter(b'\n', &self.bytes[..offset]).count() as u64;
        Error::Invalid(format!("line {}: {problem}", self.first_line + lines))
    }
}

pub struct CsvField {
    pub quoting: Quoting,
    /// The columns of the header.
    pub width: usize,
    pub field: usize,
    /// `width` adds a column.
    pub into: usize,
    /// Questions and answers are JSON values.
    pub json: bool,
}

pub struct JsonField {
    pub field: String,
    pub into: String,
    pub json: bool,
}

pub enum Shape {
    Lines,
    /// Lines that go on past a line break in quotes.
    Csv(Quoting),
    CsvField(CsvField),
    JsonField(JsonField),
}

pub(super) struct Record<'a> {
    pub start: usize,
    /// After its line end.
    pub end: usize,
    /// There is none for a blank line among fields, and none for a field that is null or absent.
    pub question: Option<Cow<'a, [u8]>>,
    pub lacks_field: bool,
    slot: Slot,
}

/// Where a record takes its answer.
enum Slot {
    Whole,
    Nowhere,
    /// In place of a field's value.
    Value(Range<usize>),
    /// As a new field at this offset.
    Added(usize),
}

impl Shape {
    /// The size and the number of the whole records that `bytes` start with, up to `most`.
    pub fn whole(&self, bytes: &[u8], most: usize) -> (usize, usize) {
        let (mut size, mut count) = (0, 0);
        while count < most
            && let Some(end) = self.line_end(bytes, size)
        {
            (size, count) = (end + 1, count + 1);
        }
        (size, count)
    }

    fn line_end(&self, bytes: &[u8], start: usize) -> Option<usize> {
        let end = start + memchr::memchr(b'\n', &bytes[start..])?;
        match self {
            Self::Csv(quoting) | Self::CsvField(CsvField { quoting, .. })
                if memchr::memchr(b'"', &bytes[start..end]).is_some() =>
            {
                csv::record_end(quoting, bytes, start, &mut false, |_| ())
            }
            _ => Some(end),
        }
    }

    pub(super) fn record<'a>(&self, block: Block<'a>, start: usize) -> Result<Record<'a>> {
        let Some(end) = self.line_end(block.bytes, start) else {
            return Err(block.fault(start, "a quote is not closed"));
        };
        let line = &block.bytes[start..end];
        let blank =
            Record { start, end: end + 1, question: None, lacks_field: false, slot: Slot::Nowhere };
        match self {
            Self::Lines | Self::Csv(_) => {
                Ok(Record { question: Some(line.into()), slot: Slot::Whole, ..blank })
            }
            _ if line.trim_ascii().is_empty() && !line.contains(&b'\t') => Ok(blank),
            Self::CsvField(field) => field.find(block.bytes, blank),
            Self::JsonField(_) if line.trim_ascii().is_empty() => Ok(blank),
            Self::JsonField(field) => field.find(block.bytes, blank),
        }
        .map_err(|problem| block.fault(start, problem))
    }

    /// Why `answer` can be put in no record.
    pub fn refusal(&self, answer: &[u8]) -> Option<&'static str> {
        match self {
            Self::CsvField(CsvField { json: true, .. })
            | Self::JsonField(JsonField { json: true, .. }) => {
                serde_json::from_slice::<&RawValue>(answer).err().map(|_| "is not one JSON value")
            }
            Self::JsonField(_) => str::from_utf8(answer).err().map(|_| "is not UTF-8"),
            _ => None,
        }
    }

    /// Writes the output for `record`, with its line end.
    pub(super) fn write(
        &self,
        block: Block,
        record: &Record,
        answer: Option<&[u8]>,
        out: &mut Vec<u8>,
    ) -> Result<()> {
        if let Some(refusal) = answer.and_then(|answer| self.refusal(answer)) {
            return Err(block.fault(
                record.start,
                format_args!("its stored answer {refusal}. --retry-matching asks again."),
            ));
        }
        let (span, is_added) = match &record.slot {
            Slot::Whole => {
                out.extend_from_slice(answer.unwrap_or_default());
                out.push(b'\n');
                return Ok(());
            }
            Slot::Nowhere => {
                out.extend_from_slice(&block.bytes[record.start..record.end]);
                return Ok(());
            }
            Slot::Value(span) => (span.clone(), false),
            Slot::Added(at) => (*at..*at, true),
        };
        let answer = answer.map(|answer| answer.strip_suffix(b"\r").unwrap_or(answer));
        out.extend_from_slice(&block.bytes[record.start..span.start]);
        match self {
            Self::CsvField(field) => field.quoting.write(answer.unwrap_or_default(), is_added, out),
            Self::JsonField(field) => field.write(answer, is_added, out),
            Self::Lines | Self::Csv(_) => {}
        }
        out.extend_from_slice(&block.bytes[span.end..record.end]);
        Ok(())
    }
}

type Found<'a> = std::result::Result<Record<'a>, String>;

impl CsvField {
    fn find<'a>(&self, bytes: &'a [u8], blank: Record<'a>) -> Found<'a> {
        let (mut value, mut slot, mut count, mut broken) = (0..0, Slot::Nowhere, 0, false);
        csv::record_end(&self.quoting, bytes, blank.start, &mut broken, |span| {
            if count == self.into {
                slot = Slot::Value(span.clone());
            } else if count < self.into {
                slot = Slot::Added(span.end);
            }
            if count == self.field {
                value = span;
            }
            count += 1;
        });
        if broken {
            return Err("text follows a closing quote".into());
        }
        if count != self.width {
            return Err(format!("the header has {} fields, and this row {count}", self.width));
        }
        let text = self.quoting.unquoted(&bytes[value]);
        let question = if self.json {
            let text = str::from_utf8(&text).map_err(|_| "it is not UTF-8")?;
            serde_json::Value::from(text).to_string().into_bytes().into()
        } else {
            on_one_line(text)
        };
        Ok(Record { question: Some(question), slot, ..blank })
    }
}

impl JsonField {
    fn find<'a>(&self, bytes: &'a [u8], blank: Record<'a>) -> Found<'a> {
        let line = bytes[blank.start..blank.end].trim_ascii_end();
        let members: HashMap<String, &RawValue> =
            serde_json::from_slice(line).map_err(|error| {
                format!("it is not one JSON object: {error}")
                    .replace(" at line 1 column", " at byte")
            })?;
        let slot = members.get(&self.into).map_or(Slot::Added(blank.start + line.len() - 1), |v| {
            let start = v.get().as_ptr().addr() - bytes.as_ptr().addr();
            Slot::Value(start..start + v.get().len())
        });
        let value = members.get(&self.field).map(|value| value.get());
        let question = match value {
            None | Some("null") => None,
            Some(text) if !self.json && text.starts_with('"') => {
                let text: String = serde_json::from_str(text)
                    .map_err(|_| format!("{} holds half of a surrogate pair", self.field))?;
                Some(on_one_line(text.into_bytes().into()))
            }
            Some(text) => Some(text.as_bytes().into()),
        };
        Ok(Record { question, lacks_field: value.is_none(), slot, ..blank })
    }

    fn write(&self, answer: Option<&[u8]>, is_added: bool, out: &mut Vec<u8>) {
        let string = |text: &str, out: &mut Vec<u8>| {
            serde_json::to_writer(out, text).expect("a Vec takes any string");
        };
        if is_added {
            out.extend((!out.trim_ascii_end().ends_with(b"{")).then_some(b','));
            string(&self.into, out);
            out.push(b':');
        }
        match answer {
            None => out.extend_from_slice(b"null"),
            Some(value) if self.json => out.extend_from_slice(value.trim_ascii()),
            Some(text) => string(&String::from_utf8_lossy(text), out),
        }
    }
}

/// A line break in a value is sent as a backslash and a letter.
fn on_one_line(text: Cow<'_, [u8]>) -> Cow<'_, [u8]> {
    if memchr::memchr2(b'\n', b'\r', &text).is_none() {
        return text;
    }
    let spelt = text.iter().flat_map(|byte| match byte {
        b'\n' => b"\\n",
        b'\r' => b"\\r",
        other => std::slice::from_ref(other),
    });
    spelt.copied().collect()
}
