//! The `-k` selections of `KeyFieldBasedComparator` and `KeyFieldBasedPartitioner`.

/// `-kF.C,F.C` with its flags. Positions count from 1; an end of 0 means "to the end".
#[derive(Clone, Copy, Debug)]
pub struct KeySpec {
    pub start_field: usize,
    pub start_char: usize,
    pub end_field: usize,
    pub end_char: usize,
    pub numeric: bool,
    pub reverse: bool,
}

#[derive(Clone, Debug)]
pub struct KeyFields {
    pub separator: Vec<u8>,
    pub specs: Vec<KeySpec>,
}

impl KeyFields {
    /// The bytes that `spec` selects, or `None` if the key ends before they start.
    pub(super) fn select<'k>(&self, key: &'k [u8], spec: &KeySpec) -> Option<&'k [u8]> {
        let start = self.field(key, spec.start_field)?.0 + spec.start_char.saturating_sub(1);
        let end = match self.field(key, spec.end_field) {
            None => key.len(),
            Some((_, end)) if spec.end_char == 0 => end,
            Some((start, _)) => start + spec.end_char,
        };
        (start < key.len()).then(|| &key[start..end.clamp(start, key.len())])
    }

    /// Where a field starts and ends. Hadoop's comparator and partitioner step one byte past a
    /// separator when they measure the next field, and then add its whole length, so a longer
    /// separator shifts the later fields. Partitions only match Hadoop's if this does likewise.
    fn field(&self, key: &[u8], number: usize) -> Option<(usize, usize)> {
        let (mut rest, mut start) = (key, 0);
        for _ in 0..number.checked_sub(1)? {
            let len = find(rest, &self.separator)?;
            start += len + self.separator.len();
            rest = &rest[len + 1..];
        }
        Some((start, start + find(rest, &self.separator).unwrap_or(rest.len())))
    }
}

/// Keys are short, so for the usual one-byte separator a plain loop beats any set-up.
#[inline]
pub(super) fn find(bytes: &[u8], separator: &[u8]) -> Option<usize> {
    match separator {
        [only] => bytes.iter().position(|byte| byte == only),
        _ => memchr::memmem::find(bytes, separator),
    }
}
