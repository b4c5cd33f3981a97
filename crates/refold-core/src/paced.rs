//! One end of a pipe to a slow command, which moves data in large steps.
//!
//! A script reads and writes 4 or 8 KiB at a time, and each time it wakes whoever is blocked at the
//! other end. Those context switches cost more than the data does. So instead of blocking, this end
//! sleeps until there is a good amount to do. A fast command never makes it sleep for long.

use std::fs::File;
use std::io::{self, Read, Write};
use std::thread::sleep;
use std::time::Duration;

/// The capacity that pipes should be given, where the system allows it.
pub const PIPE_SIZE: usize = 512 << 10;
const STEP: usize = PIPE_SIZE / 4;
const PAUSE: Duration = Duration::from_millis(1);
/// After this many pauses a writer blocks, which is also how it learns that the reader has gone.
const MOST_PAUSES: usize = 16;

pub struct Paced {
    pipe: File,
    trickling: bool,
}

impl Paced {
    pub fn new(pipe: File) -> Self {
        Self { pipe, trickling: false }
    }
}

impl Read for Paced {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.trickling {
            sleep(PAUSE);
        }
        let read = self.pipe.read(buffer)?;
        self.trickling = read < STEP.min(buffer.len());
        Ok(read)
    }
}

impl Write for Paced {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let bytes = &bytes[..bytes.len().min(STEP)];
        for _ in 0..MOST_PAUSES {
            let queued = rustix::io::ioctl_fionread(&self.pipe).unwrap_or(0) as usize;
            if queued + bytes.len() < PIPE_SIZE - STEP / 4 {
                break;
            }
            sleep(PAUSE);
        }
        self.pipe.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
