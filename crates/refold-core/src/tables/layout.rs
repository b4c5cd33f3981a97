//! A file's layout: all that it takes to find its records, from its top and the user's options.

use std::borrow::Cow;

use encoding_rs::{Encoding, UTF_8};
use serde::{Deserialize, Serialize};

use super::blocks::LONGEST_RECORD;
use super::problem::Problem;
use super::segments::Spelling;
use super::{BYTE_ORDER_MARK, csv, json, lines_of, log};
use crate::digest::{self, Digest};
use crate::{Error, Result};

/// A top is enough once it has this many lines that are no comments, or two that are very long.
const ENOUGH_LINES: usize = 24;
const LONG_TOP: usize = 1 << 20;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Layout {
    /// Its name in the WHATWG standard, unless it is UTF-8.
    encoding: Option<String>,
    /// Lines end in a lone CR, which is read as LF.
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
    let mark = BYTE_ORDER_MARK.len() * usize::from(text.starts_with(BYTE_ORDER_MARK));
    let is_all = is_all || top.len() > LONGEST_RECORD;
    let ends_in_cr = matches!(options.format, FormatOptions::Csv(_)) && ends_in_cr(&text, is_all);
    if ends_in_cr {
        returns_to_feeds(text.to_mut());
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

/// Whether the first line does, as on an old Mac. A line break within quotes may be of any kind.
fn ends_in_cr(text: &[u8], is_all: bool) -> bool {
    let mut is_quoted = false;
    let first = text.iter().position(|&byte| {
        is_quoted ^= byte == b'"';
        !is_quoted && matches!(byte, b'\r' | b'\n')
    });
    let after = first.map(|at| text[at..].iter().find(|&&byte| byte != b'\r'));
    let count = |byte| memchr::memchr_iter(byte, text).count();
    after.is_some_and(|next| next.map_or(is_all, |&byte| byte != b'\n'))
        && count(b'\r') > count(b'\n')
        && memchr::memmem::find(text, b"\r\n").is_none()
}

pub(super) fn returns_to_feeds(text: &mut [u8]) {
    for byte in text {
        *byte = if *byte == b'\r' { b'\n' } else { *byte };
    }
}
