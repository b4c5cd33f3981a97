//! A file's layout: all that it takes to find its records, from its top and the user's options.

use std::borrow::Cow;

use encoding_rs::{Encoding, UTF_8};
use serde::{Deserialize, Serialize};

use super::blocks::LONGEST_RECORD;
use super::problem::Problem;
use super::segments::Spelling;
use super::{csv, json, lines_of, log, mark_of};
use crate::digest::{self, Digest};
use crate::{Error, Result};

/// A top is enough once it has this many lines that are no comments, or two that are very long.
const ENOUGH_LINES: usize = 24;
const LONG_TOP: usize = 1 << 20;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Layout {
    /// Its name in the WHATWG standard, unless it is UTF-8.
    encoding: Option<String>,
    /// Lines end in a lone CR, which is read as LF unless it stands within quotes.
    pub(super) ends_in_cr: bool,
    /// A record can start after any LF byte that is not within quotes. Otherwise a piece must be
    /// the whole file.
    pub(super) is_split: bool,
    /// The lines before the first record: titles and the header.
    pub(super) lead: u64,
    #[serde(flatten)]
    pub(super) format: Format,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "format", rename_all = "snake_case")]
pub(super) enum Format {
    Csv(csv::Dialect),
    Json(json::Framing),
    Lines,
    AccessLog { virtual_hosts: bool },
}

impl Layout {
    pub(super) fn encoding(&self) -> Result<Option<&'static Encoding>> {
        self.encoding.as_deref().map(encoding_of).transpose()
    }

    /// That of CSV, with the lines before its first record.
    pub fn quoting(&self) -> Result<(&csv::Quoting, u64)> {
        match &self.format {
            Format::Csv(dialect) => Ok((&dialect.quoting, self.lead)),
            _ => Err(Error::Invalid("only CSV has quotes".into())),
        }
    }

    pub(super) fn digest(&self) -> Result<Digest> {
        Ok(digest::of_bytes(&super::encode(self)?))
    }

    pub(super) fn spelling(&self) -> Spelling<'_> {
        match &self.format {
            Format::Csv(dialect) => Spelling::Csv(&dialect.quoting),
            Format::Json(_) => Spelling::Json,
            Format::Lines | Format::AccessLog { .. } => Spelling::Log,
        }
    }

    /// Whether its marks and line ends are the file's own bytes.
    pub(super) fn is_as_stored(&self) -> bool {
        let encoding = self.encoding().ok().flatten();
        !self.ends_in_cr && encoding.is_none_or(Encoding::is_ascii_compatible)
    }

    pub(super) fn is_log(&self) -> bool {
        matches!(self.format, Format::Lines | Format::AccessLog { .. })
    }
}

/// What the user has said of a file's layout.
#[derive(Deserialize)]
pub struct SniffOptions {
    encoding: Option<String>,
    #[serde(flatten)]
    format: FormatOptions,
}

#[derive(Deserialize)]
#[serde(tag = "format", rename_all = "snake_case")]
enum FormatOptions {
    Csv(csv::Options),
    Json { shape: Option<json::Shape>, is_lenient: bool },
    Lines,
    AccessLog { virtual_hosts: Option<bool> },
}

/// What the top of a file shows.
#[derive(Serialize)]
pub struct Sniffed {
    layout: Layout,
    /// Only CSV has one.
    top: Option<csv::Top>,
    problem: Option<Problem>,
    /// Some keys of JSON's first records.
    keys: Vec<String>,
}

/// `None` if it takes more than this `top`. One that `is_all` there is always does.
pub fn sniff(top: &[u8], is_all: bool, options: &SniffOptions) -> Result<Option<Sniffed>> {
    let (mut text, mut encoding) = (Cow::Borrowed(top), UTF_8);
    if let Some(label) = &options.encoding {
        let decoded;
        (decoded, encoding, _) = encoding_of(label)?.decode(top);
        if encoding != UTF_8 {
            text = decoded.into_owned().into_bytes().into();
        }
    }
    let mark = mark_of(&text);
    let is_all = is_all || top.len() > LONGEST_RECORD;
    let ends_in_cr = matches!(&options.format, FormatOptions::Csv(given) if ends_in_cr(&text[mark..], is_all, given));
    if ends_in_cr {
        text.to_mut().iter_mut().filter(|byte| **byte == b'\r').for_each(|byte| *byte = b'\n');
    }
    let end = memchr::memrchr(b'\n', &text).map_or(mark, |last| last + 1);
    let lines = &text[mark..if is_all { text.len() } else { end }];

    let (mut csv_top, mut problem, mut lead) = (None, None, 0);
    let format = match &options.format {
        FormatOptions::Lines => Format::Lines,
        FormatOptions::AccessLog { virtual_hosts } => Format::AccessLog {
            virtual_hosts: virtual_hosts.unwrap_or_else(|| log::has_virtual_hosts(lines)),
        },
        &FormatOptions::Json { shape, is_lenient } => {
            match shape.or_else(|| json::shape_of(&text[mark..], is_all)) {
                Some(shape) => Format::Json(json::Framing { shape, is_lenient }),
                None => return Ok(None),
            }
        }
        FormatOptions::Csv(given) => {
            let skipped = lines_of(lines).skip(given.skip.unwrap_or(0) as usize);
            let count = skipped.filter(|(_, line)| !matches!(line, [] | [b'#', ..])).count();
            let is_enough = count >= if top.len() < LONG_TOP { ENOUGH_LINES } else { 2 };
            let found = (is_all || is_enough).then(|| csv::sniff(lines, is_all, given));
            let Some(found) = found.flatten() else { return Ok(None) };
            (csv_top, problem, lead) = (Some(found.top), found.problem, found.lead);
            Format::Csv(found.dialect)
        }
    };
    let (has_lines, keys) = match &format {
        Format::Json(framing) => (framing.has_lines(), json::first_keys(&text[mark..], *framing)),
        _ => (true, Vec::new()),
    };
    let is_split = has_lines && !ends_in_cr && encoding.is_ascii_compatible();
    let encoding = (encoding != UTF_8).then(|| encoding.name().to_owned());
    let layout = Layout { encoding, ends_in_cr, is_split, lead, format };
    Ok(Some(Sniffed { layout, top: csv_top, problem, keys }))
}

fn encoding_of(label: &str) -> Result<&'static Encoding> {
    Encoding::for_label_no_replacement(label.as_bytes())
        .ok_or_else(|| Error::Invalid(format!("there is no encoding named {label:?}")))
}

/// Whether the first line does, as on an old Mac, and most others. A line break within quotes may be
/// of any kind.
fn ends_in_cr(text: &[u8], is_all: bool, given: &csv::Options) -> bool {
    let mut breaks = given.unquoted_breaks(text).peekable();
    let after = breaks.peek().map(|&at| text[at..].iter().find(|&&byte| byte != b'\r'));
    let score = |score: i64, at: usize| match text[at..] {
        [b'\r', b'\n', ..] => None,
        [b'\r', ..] => Some(score + 1),
        _ => Some(score - 1),
    };
    after.is_some_and(|next| next.map_or(is_all, |&byte| byte != b'\n'))
        && breaks.try_fold(0, score).is_some_and(|score| score > 0)
}
