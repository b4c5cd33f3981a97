//! Reads a file straight into memory that is mapped for the device, on several threads.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;

use wgpu::WriteOnly;

const SMALLEST_PART: usize = 1 << 20;

/// Gives the number of bytes, which is less than `target` takes only if the file ends first.
pub(super) fn read(
    file: &File,
    offset: u64,
    mut target: WriteOnly<'_, [u8]>,
    threads: usize,
) -> io::Result<usize> {
    let size = target.len().div_ceil(threads.max(1)).max(SMALLEST_PART);
    let mut next_part = || target.split_off(..size.min(target.len())).filter(|p| !p.is_empty());
    let Some(own) = next_part() else { return Ok(0) };
    std::thread::scope(|scope| {
        let others: Vec<_> = (std::iter::from_fn(next_part).zip(1..))
            .map(|(part, index)| {
                scope.spawn(move || fill(file, offset + index * size as u64, part))
            })
            .collect();
        let mut total = fill(file, offset, own)?;
        for (index, other) in others.into_iter().enumerate() {
            let read = other.join().expect("reading does not panic")?;
            // What follows a short part would leave a gap.
            if total == (index + 1) * size {
                total += read;
            }
        }
        Ok(total)
    })
}

fn fill(file: &File, offset: u64, mut part: WriteOnly<'_, [u8]>) -> io::Result<usize> {
    let mut filled = 0;
    while filled < part.len() {
        let mut rest = part.slice(filled..);
        let (len, at) = (rest.len(), (offset + filled as u64) as libc::off_t);
        // SAFETY: `rest` is `len` bytes that only this call may write, and `pread` never reads them.
        // wgpu allows no `&mut [u8]` to such memory, which `read_at` would need.
        match unsafe { libc::pread(file.as_raw_fd(), rest.as_raw_ptr().as_ptr().cast(), len, at) } {
            0 => break,
            read @ 1.. => filled += read as usize,
            _ => match io::Error::last_os_error() {
                error if error.kind() == io::ErrorKind::Interrupted => {}
                error => return Err(error),
            },
        }
    }
    Ok(filled)
}
