//! The two files through which the runtime and refold talk: the plan, and the journal.
//!
//! Both are lines of a word and fields. The journal is written as the run goes, since a program
//! can end at any moment and in any way.

use std::ffi::CString;
use std::fmt::{Arguments, Write};

use crate::sys::{self, File};

pub struct Journal {
    folder: Vec<u8>,
    unwritten: String,
    /// Nothing is written after a failure, so that the journal has no gaps.
    state: sys::Result<()>,
}

/// One line of the plan. A field is a number, or bytes in hex.
pub struct Fields<'a>(std::str::Split<'a, char>);

impl Fields<'_> {
    pub fn number(&mut self) -> u64 {
        self.next().expect("refold writes the plan")
    }

    pub fn path(&mut self) -> CString {
        let digits = self.0.next().unwrap_or_default();
        let byte =
            |at| u8::from_str_radix(&digits[at..at + 2], 16).expect("refold writes the plan");
        CString::new(Vec::from_iter((0..digits.len()).step_by(2).map(byte))).unwrap_or_default()
    }
}

impl Iterator for Fields<'_> {
    type Item = u64;

    fn next(&mut self) -> Option<u64> {
        self.0.next()?.parse().ok()
    }
}

pub fn lines(plan: &str) -> impl Iterator<Item = (&str, Fields<'_>)> {
    plan.lines().map(|line| line.split(' ')).filter_map(|mut it| Some((it.next()?, Fields(it))))
}

pub fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

impl Journal {
    pub fn new(folder: &[u8]) -> Self {
        Self { folder: folder.to_vec(), unwritten: String::new(), state: Ok(()) }
    }

    pub fn path(&self, name: &str) -> CString {
        CString::new([&self.folder, &b"/"[..], name.as_bytes()].concat()).unwrap_or_default()
    }

    pub fn plan(&self) -> sys::Result<String> {
        Ok(String::from_utf8(File::open(&self.path("plan"))?.read_all()?).unwrap_or_default())
    }

    pub fn note(&mut self, line: Arguments) {
        let _ = writeln!(self.unwritten, "{line}");
    }

    pub fn note_numbers(&mut self, word: &str, numbers: impl IntoIterator<Item = u64>) {
        self.unwritten += word;
        for number in numbers {
            let _ = write!(self.unwritten, " {number}");
        }
        self.unwritten += "\n";
    }

    /// Something for the user, which is written at once.
    pub fn say(&mut self, word: &str, sentence: &str) -> sys::Result<()> {
        self.note(format_args!("{word} {}", hex(sentence.as_bytes())));
        self.flush()
    }

    pub fn flush(&mut self) -> sys::Result<()> {
        let lines = std::mem::take(&mut self.unwritten);
        let write = |()| File::append_to(&self.path("journal"))?.write(lines.as_bytes());
        self.state = self.state.and_then(write);
        self.state
    }
}
