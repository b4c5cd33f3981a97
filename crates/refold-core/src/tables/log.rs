//! Logs: each line is a record, and a line of an access log has the fields of a request.
//!
//! ```text
//! [HOST] ADDRESSES IDENT USER [TIME] "REQUEST" STATUS BYTES ["REFERER" "AGENT"] [MORE]
//! ```
//!
//! `macros.sql` says the same in SQL, and a test holds the two together.

use super::blocks::Block;
use super::frame::Remarks;
use super::layout::Format;
use super::lines_of;
use super::parse::name_in;
use super::segments::{Cell, Encoder, Form};
use super::survey::Event;
use super::values::{Class, Moment, integer};

/// The keys of a request's fields, in the order of `Request`.
const KEYS: [&str; 11] = [
    "host",
    "ip",
    "remote_user",
    "ts",
    "method",
    "path",
    "protocol",
    "status",
    "bytes",
    "referer",
    "user_agent",
];
const TIME: usize = 3;
const NUMBERS: [usize; 2] = [7, 8];

/// An empty field is NULL.
type Request<'a> = [&'a [u8]; KEYS.len()];

/// The finder of the wanted fields in a block of a log.
pub(super) struct Finder {
    /// None if its lines are not requests.
    virtual_hosts: Option<bool>,
    /// Each wanted field's place in a request. The line itself has none.
    places: Vec<Option<usize>>,
    found: Vec<Found>,
}

/// A field's cells, or its values if they are parsed already.
type Found = (Vec<Cell>, Vec<(Form, i64)>);

impl Finder {
    pub fn new(format: &Format, keys: &[String]) -> Self {
        let place = |key: &String| KEYS.iter().position(|&own| name_in(key) == Some(own));
        let virtual_hosts = match *format {
            Format::AccessLog { virtual_hosts } => Some(virtual_hosts),
            _ => None,
        };
        let found = vec![Default::default(); keys.len()];
        Self { virtual_hosts, places: keys.iter().map(place).collect(), found }
    }

    /// Gives the number of lines.
    pub fn parse(
        &mut self,
        block: &Block,
        remarks: &mut Remarks,
        encoder: &mut Encoder,
        segments: &mut [Vec<u8>],
    ) -> usize {
        let (mut rows, mut last_time) = (0, (&b""[..], None));
        for (start, line) in lines_of(block.bytes) {
            rows += 1;
            let found = self.virtual_hosts.and_then(|hosts| request(line, hosts));
            let request = found.unwrap_or_default();
            if request[TIME].len() != last_time.0.len() || request[TIME].iter().ne(last_time.0) {
                last_time = (request[TIME], time(request[TIME]));
            }
            let is_plain = found.is_some() && matches!(last_time.1, Some((Class::Instant, _)));
            if !is_plain && self.virtual_hosts.is_some() {
                remarks.note_odd(rows - 1);
            }
            remarks.rows.iter_mut().for_each(|notes| notes.spans.push(start..start + line.len()));
            let mut note = |event| remarks.note(event, || block.sighting(start));
            match (found, last_time.1) {
                (None, _) if self.virtual_hosts.is_none() || line.trim_ascii().is_empty() => {}
                (None, _) => note(Event::NoRequest),
                (_, Some((Class::Instant, _))) => note(Event::Request),
                (_, Some(_)) => [Event::Request, Event::LocalTime].into_iter().for_each(note),
                (_, None) => [Event::Request, Event::NoTime].into_iter().for_each(note),
            }
            for (place, (cells, values)) in self.places.iter().zip(&mut self.found) {
                let absent = (Form::ABSENT, values.last().map_or(0, |last| last.1));
                match *place {
                    None => cells.push(Cell::of(start..start + line.len())),
                    Some(TIME) => values.push(last_time.1.map_or(absent, |(_, value)| value)),
                    Some(at) if NUMBERS.contains(&at) => {
                        let number = integer(request[at]);
                        values.push(number.map_or(absent, |number| (Form::INTEGER, number)));
                    }
                    Some(at) if request[at].is_empty() => cells.push(Cell::absent(start)),
                    Some(at) => {
                        let from = request[at].as_ptr().addr() - block.bytes.as_ptr().addr();
                        cells.push(Cell::of(from..from + request[at].len()));
                    }
                }
            }
        }
        (encoder.has_quotes, encoder.has_row_a_line) = (false, true);
        for ((cells, values), segment) in self.found.iter_mut().zip(segments) {
            match values.is_empty() {
                true => encoder.encode(block, cells, segment),
                false => encoder.encode_values(block, values, segment),
            }
            cells.clear();
            values.clear();
        }
        rows
    }
}

/// Whether some line starts with a host's name. Then a lone address there is a host too.
pub(super) fn has_virtual_hosts(lines: &[u8]) -> bool {
    lines_of(lines).any(|(_, line)| request(line, false).is_some_and(|[host, ..]| !host.is_empty()))
}

fn time(text: &[u8]) -> Option<(Class, (Form, i64))> {
    let moment = Moment::of(text).filter(Moment::is_unambiguous)?;
    let value = Form::of_micros(moment.timestamp(Default::default())?, !moment.is_local());
    matches!(moment.class(), Class::Instant | Class::Timestamp).then(|| (moment.class(), value))
}

fn request(line: &[u8], virtual_hosts: bool) -> Option<Request<'_>> {
    let bracket = memchr::memchr_iter(b'[', line)
        .find(|&at| at > 1 && line[at - 1] == b' ' && is_time(&line[at..]))?;
    let [host, ip, user] = client(&line[..bracket - 1], virtual_hosts)?;
    let mut rest = &line[bracket + 1..];
    let ts = take(&mut rest, b']')?;
    rest = rest.strip_prefix(b" ")?;
    let [method, path, protocol] = target(quoted(&mut rest)?).unwrap_or_default();
    rest = rest.strip_prefix(b" ")?;
    let status = take(&mut rest, b' ').filter(|text| text.len() == 3 && is_number(text))?;
    let size = take(&mut rest, b' ').unwrap_or_else(|| std::mem::take(&mut rest));
    let bytes: &[u8] = if size == b"-" { b"0" } else { is_number(size).then_some(size)? };
    let mut pair = || {
        let referer = quoted(&mut rest)?;
        rest = rest.strip_prefix(b" ")?;
        Some([referer, quoted(&mut rest)?]).filter(|_| matches!(rest, [] | [b' ', ..]))
    };
    let [referer, agent] = pair().unwrap_or_default().map(unless_dash);
    Some([host, ip, unless_dash(user), ts, method, path, protocol, status, bytes, referer, agent])
}

/// A bracket may also hold an IPv6 address, which is not followed by the request.
fn is_time(rest: &[u8]) -> bool {
    memchr::memchr2(b'[', b']', &rest[1..]).is_some_and(|end| rest[1 + end..].starts_with(b"] \""))
}

/// The host, the client's address and the user, in what stands before the time.
fn client(mut rest: &[u8], virtual_hosts: bool) -> Option<[&[u8]; 3]> {
    let first = list(&mut rest)?;
    let mut after = rest;
    let second = list(&mut after)?;
    let (host, addresses, user): (&[u8], _, _) = match after.strip_prefix(b"- ") {
        Some(user) if second != b"-" && !user.is_empty() => match first {
            b"-" => (b"", second, user),
            _ if first.contains(&b',') || (is_address(first) && !virtual_hosts) => {
                (b"", first, user)
            }
            _ => (first, second, user),
        },
        _ if second == b"-" || !(after.contains(&b' ') || second.contains(&b',')) => {
            (b"", first, after)
        }
        _ => return None,
    };
    let ip = addresses.split(|&byte| byte == b',').next()?;
    (!user.is_empty() && !user.contains(&b'[') && !ip.is_empty()).then_some([host, ip, user])
}

/// A word, or several that commas part, and the space after them.
fn list<'a>(rest: &mut &'a [u8]) -> Option<&'a [u8]> {
    let end = (0..rest.len()).find(|&at| rest[at] == b' ' && (at == 0 || rest[at - 1] != b','))?;
    let taken = &rest[..end];
    *rest = &rest[end + 1..];
    let mut words = taken.split(|&byte| byte == b',');
    words.all(|word| word.iter().any(|&byte| byte != b' ')).then_some(taken)
}

fn is_address(text: &[u8]) -> bool {
    let count = |mark| text.iter().filter(|&&byte| byte == mark).count();
    let is_version_4 = text.iter().all(|byte| byte.is_ascii_digit() || *byte == b'.');
    let is_version_6 = text.iter().all(|byte| byte.is_ascii_hexdigit() || b":.".contains(byte));
    is_version_4 || (is_version_6 && count(b':') > 1)
}

/// The method, the path and the protocol.
fn target(mut request: &[u8]) -> Option<[&[u8]; 3]> {
    let is_method = |byte: &u8| byte.is_ascii_uppercase() || *byte == b'-';
    let method = take(&mut request, b' ').filter(|m| !m.is_empty() && m.iter().all(is_method))?;
    let is_protocol = |text: &[u8]| {
        let version = text.strip_prefix(b"HTTP/").unwrap_or_default();
        !version.is_empty() && version.iter().all(|byte| byte.is_ascii_digit() || *byte == b'.')
    };
    let is_escaped =
        |at: usize| request[..at].iter().rev().take_while(|&&b| b == b'\\').count() % 2 == 1;
    match memchr::memrchr(b' ', request)
        .filter(|&at| at > 0 && !is_escaped(at) && is_protocol(&request[at + 1..]))
    {
        Some(at) => Some([method, &request[..at], &request[at + 1..]]),
        None => (!request.is_empty()).then_some([method, request, b""]),
    }
}

/// What stands before `end`, which is passed over too.
fn take<'a>(rest: &mut &'a [u8], end: u8) -> Option<&'a [u8]> {
    let (taken, after) = rest.split_at(memchr::memchr(end, rest)?);
    *rest = &after[1..];
    Some(taken)
}

/// The text within quotes, with its escapes as they are.
fn quoted<'a>(rest: &mut &'a [u8]) -> Option<&'a [u8]> {
    let (text, mut end) = (rest.strip_prefix(b"\"")?, 0);
    loop {
        end += memchr::memchr2(b'"', b'\\', text.get(end..)?)?;
        if text[end] == b'"' {
            *rest = &text[end + 1..];
            return Some(&text[..end]);
        }
        end += 2;
    }
}

fn is_number(text: &[u8]) -> bool {
    !text.is_empty() && text.iter().all(u8::is_ascii_digit)
}

fn unless_dash(text: &[u8]) -> &[u8] {
    if text == b"-" { b"" } else { text }
}
