//! Where there is no seccomp, attaching fails and the caller relies on declared files.

use std::io;

use super::Access;

pub struct Tracer;

impl Tracer {
    pub fn start() -> io::Result<Self> {
        Ok(Self)
    }

    pub fn attach(&self) -> io::Result<()> {
        Err(io::Error::new(io::ErrorKind::Unsupported, "it needs Linux on x86-64 or ARM64"))
    }

    pub fn accesses(&self, _only_recent: bool) -> Option<Vec<Access>> {
        None
    }
}
