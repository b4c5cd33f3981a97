//! Lines as Hadoop reads them: LF, CRLF and a lone CR each end one.

use std::io::{ErrorKind, Read};

use crate::{Error, Result};

/// Hadoop's own limit, the largest Java array.
const LONGEST_LINE: usize = i32::MAX as usize;

/// Rewrites every line end as LF, over a stream that arrives in pieces.
#[derive(Default)]
pub(super) struct LineEnds {
    after_cr: bool,
    rewritten: Vec<u8>,
}

impl LineEnds {
    pub fn normalise<'a>(&'a mut self, piece: &'a [u8]) -> &'a [u8] {
        let Some(&last) = piece.last() else { return piece };
        let after_cr = std::mem::replace(&mut self.after_cr, last == b'\r');
        let mut rest = &piece[usize::from(after_cr && piece[0] == b'\n')..];
        if memchr::memchr(b'\r', rest).is_none() {
            return rest;
        }
        self.rewritten.clear();
        while let Some(at) = memchr::memchr(b'\r', rest) {
            self.rewritten.extend_from_slice(&rest[..at]);
            self.rewritten.push(b'\n');
            rest = &rest[at + 1..];
            rest = rest.strip_prefix(b"\n").unwrap_or(rest);
        }
        self.rewritten.extend_from_slice(rest);
        &self.rewritten
    }
}

/// Hands `consume` each line of `reader`, without its line end.
pub(super) fn for_each_line(
    mut reader: impl Read,
    mut consume: impl FnMut(&[u8]) -> Result<()>,
) -> Result<()> {
    let (mut buffer, mut ends) = (vec![0; 256 << 10], LineEnds::default());
    let mut unfinished = Vec::new();
    loop {
        let piece = match reader.read(&mut buffer) {
            Ok(0) if unfinished.is_empty() => return Ok(()),
            Ok(0) => return consume(&unfinished),
            Ok(read) => ends.normalise(&buffer[..read]),
            Err(error) if error.kind() == ErrorKind::Interrupted => continue,
            Err(error) => return Err(error.into()),
        };
        let mut start = 0;
        for end in memchr::memchr_iter(b'\n', piece) {
            if unfinished.is_empty() {
                consume(&piece[start..end])?;
            } else {
                unfinished.extend_from_slice(&piece[..end]);
                consume(&unfinished)?;
                unfinished.clear();
            }
            start = end + 1;
        }
        unfinished.extend_from_slice(&piece[start..]);
        if unfinished.len() > LONGEST_LINE {
            return Err(Error::Invalid("it wrote a line longer than the limit of 2 GiB".into()));
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn lines_do_not_depend_on_where_reads_end(text in "[a\r\n]{0,24}", cut in 0..25usize) {
            let (first, second) = text.as_bytes().split_at(cut.min(text.len()));
            let mut lines = Vec::new();
            for_each_line(first.chain(second), |line| {
                lines.push(String::from_utf8(line.to_vec()).unwrap());
                Ok(())
            })
            .unwrap();

            let plain = text.replace("\r\n", "\n").replace('\r', "\n");
            prop_assert_eq!(lines, plain.lines().collect::<Vec<_>>());
        }
    }
}
