//! Logs: each line is a record, and a line of an access log has the fields of a request.
//!
//! ```text
//! [HOST] ADDRESSES IDENT USER [TIME] "REQUEST" STATUS BYTES ["REFERER" "AGENT"] [MORE]
//! ```
//!
//! `macros.sql` says the same in SQL, and a test holds the two together.

use super::blocks::{Block, Blocks};
use super::layout::{Format, Layout};
use super::lines_of;
use super::parse::Field;
use super::problem::Outcome;
use super::survey::{Event, Survey};
use super::values::{Class, Moment};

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

/// An empty field is NULL.
type Request<'a> = [&'a [u8]; KEYS.len()];

pub(super) fn survey(survey: &mut Survey, blocks: &mut Blocks, layout: &Layout) -> Outcome {
    while !blocks.is_done() {
        let block = blocks.next(layout)?;
        for (start, line) in lines_of(block.bytes) {
            survey.records += 1;
            let Format::AccessLog { virtual_hosts } = layout.format else { continue };
            let mut note = |event| survey.note(event, || block.sighting(start));
            match request(line, virtual_hosts).map(|request| time(request[TIME])) {
                Some(time) => {
                    note(Event::Request);
                    match time {
                        Some(Class::Instant) => {}
                        Some(_) => note(Event::LocalTime),
                        None => note(Event::NoTime),
                    }
                }
                None if line.trim_ascii().is_empty() => {}
                None => note(Event::NoRequest),
            }
        }
    }
    Ok(())
}

pub(super) fn parse(block: &Block, format: &Format, fields: &mut [Field], starts: &mut Vec<u32>) {
    let place = |field: &Field| KEYS.iter().position(|key| field.key.as_deref() == Some(key));
    let places: Vec<_> = fields.iter().map(place).collect();
    let virtual_hosts = matches!(format, Format::AccessLog { virtual_hosts: true });
    let needs_request = places.iter().any(Option::is_some);
    for (start, line) in lines_of(block.bytes) {
        starts.push(start as u32);
        let request =
            needs_request.then(|| request(line, virtual_hosts)).flatten().unwrap_or_default();
        for (Field { builder, .. }, place) in fields.iter_mut().zip(&places) {
            let text = match *place {
                None => Some(line),
                Some(TIME) => Some(request[TIME]).filter(|text| time(text).is_some()),
                Some(at) => Some(request[at]).filter(|text| !text.is_empty()),
            };
            if text.and_then(|text| builder.push(text)).is_none() {
                builder.push_null();
            }
        }
    }
}

/// Whether some line starts with a host's name. Then a lone address there is a host too.
pub(super) fn has_virtual_hosts(lines: &[u8]) -> bool {
    lines_of(lines).any(|(_, line)| request(line, false).is_some_and(|[host, ..]| !host.is_empty()))
}

fn time(text: &[u8]) -> Option<Class> {
    let class = Moment::of(text).filter(Moment::is_unambiguous)?.class();
    matches!(class, Class::Instant | Class::Timestamp).then_some(class)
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
    words.all(|word| !word.trim_ascii().is_empty()).then_some(taken)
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
