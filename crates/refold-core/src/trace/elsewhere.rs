//! Where there is no seccomp, attaching fails and the caller relies on declared files.

use std::io;
use std::path::PathBuf;

use super::{Access, Confinement};

pub struct Tracer;

impl Tracer {
    pub fn start(_confinement: Option<Confinement>) -> io::Result<Self> {
        Ok(Self)
    }

    pub fn attach(&self) -> io::Result<()> {
        Err(io::Error::new(io::ErrorKind::Unsupported, "it needs Linux on x86-64 or ARM64"))
    }

    pub fn made(&self) -> Vec<PathBuf> {
        Vec::new()
    }

    pub fn accesses(&self, _only_recent: bool) -> Option<Vec<Access>> {
        None
    }
}
