//! A file of questions with their answers. `docs/formats.md` has the layout.
//!
//! Invariant: damage costs only the entries that it touches.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

/// The limit for a question, and for an answer.
pub const LONGEST: usize = 1 << 30;
/// No UTF-8 text holds this byte, so the next entry is easily found after damage.
const MARKER: u8 = 0xFF;
const HEAD: usize = 9;
const FRAME: usize = HEAD + 4;
const READ_SIZE: usize = 1 << 20;

pub struct Entry<'a> {
    pub question: &'a [u8],
    pub answer: &'a [u8],
}

impl<'a> Entry<'a> {
    pub fn size(&self) -> usize {
        FRAME + self.question.len() + self.answer.len()
    }

    pub fn encode(&self, out: &mut Vec<u8>) {
        let start = out.len();
        out.push(MARKER);
        out.extend((self.question.len() as u32).to_le_bytes());
        out.extend((self.answer.len() as u32).to_le_bytes());
        out.extend_from_slice(self.question);
        out.extend_from_slice(self.answer);
        out.extend(crc32fast::hash(&out[start..]).to_le_bytes());
    }

    /// The intact entry that `bytes` start with.
    pub fn decode(bytes: &'a [u8]) -> Option<Self> {
        let (question, answer) = lengths(bytes)?;
        let (body, checksum) = bytes.get(..FRAME + question + answer)?.split_last_chunk()?;
        let (question, answer) = body[HEAD..].split_at(question);
        (crc32fast::hash(body) == u32::from_le_bytes(*checksum))
            .then_some(Self { question, answer })
    }
}

fn lengths(bytes: &[u8]) -> Option<(usize, usize)> {
    let head = bytes.first_chunk::<HEAD>().filter(|head| head[0] == MARKER)?;
    let number = |at| u32::from_le_bytes(std::array::from_fn(|i| head[at + i])) as usize;
    Some((number(1), number(5))).filter(|&(question, answer)| question.max(answer) <= LONGEST)
}

#[derive(Debug, PartialEq, Eq)]
pub struct Scanned {
    /// Where the last intact entry ends.
    pub end: u64,
    /// Whether anything was passed over but a last entry that is cut short, as a crash leaves it.
    pub damaged: bool,
}

/// Hands `visit` each intact entry from `start` on, with its offset.
pub fn scan<E: From<io::Error>>(
    file: &File,
    start: u64,
    mut visit: impl FnMut(u64, Entry) -> Result<(), E>,
) -> Result<Scanned, E> {
    let size = file.metadata()?.len();
    let mut scanned = Scanned { end: start, damaged: false };
    let (mut buffer, mut buffered_at, mut offset) = (Vec::new(), start, start);
    while offset < size {
        let rest = &buffer[(offset - buffered_at) as usize..];
        let wanted = lengths(rest).map_or(HEAD, |(question, answer)| FRAME + question + answer);
        let is_cut_short = offset + wanted as u64 > size;
        if rest.is_empty() || (rest.len() < wanted && !is_cut_short) {
            buffer.resize(wanted.max(READ_SIZE).min((size - offset) as usize), 0);
            buffered_at = offset;
            if read_at(file, &mut buffer, offset)? < buffer.len() {
                break;
            }
        } else if let Some(entry) = Entry::decode(rest) {
            scanned.damaged |= offset != scanned.end;
            scanned.end = offset + entry.size() as u64;
            visit(offset, entry)?;
            offset = scanned.end;
        } else {
            scanned.damaged |= offset == scanned.end && !is_cut_short;
            offset += 1 + memchr::memchr(MARKER, &rest[1..]).unwrap_or(rest.len() - 1) as u64;
        }
    }
    Ok(scanned)
}

/// Fills `buffer` as far as the file goes.
pub(super) fn read_at(file: &File, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
    let mut filled = 0;
    while filled < buffer.len() {
        match file.read_at(&mut buffer[filled..], offset + filled as u64) {
            Ok(0) => break,
            Ok(read) => filled += read,
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
    Ok(filled)
}
