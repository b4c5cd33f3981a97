//! The process's mappings, as they are when a round begins.

use std::ffi::c_int;

use crate::Range;
use crate::layout::{self, HEAPS, PAGE};
use crate::sys::{File, Result};

#[derive(Clone)]
pub struct Region {
    pub range: Range,
    pub access: c_int,
    pub is_shared: bool,
    /// Zero if it maps no file.
    pub inode: u64,
    pub offset: usize,
    pub name: Vec<u8>,
}

pub struct Maps(pub Vec<Region>);

impl Maps {
    /// All but the `left_out`, which must be in order.
    pub fn read(left_out: &[Range]) -> Result<Self> {
        let text = File::open(c"/proc/thread-self/maps")?.read_all()?;
        let mut regions = Vec::new();
        for region in text.split(|&byte| byte == b'\n').filter_map(Region::parse) {
            for range in layout::without(region.range.clone(), left_out) {
                let offset = region.offset + (range.start - region.range.start);
                regions.push(Region { range, offset, ..region.clone() });
            }
        }
        Ok(Self(regions))
    }

    pub fn index_of(&self, address: usize) -> Option<usize> {
        let index = self.0.partition_point(|region| region.range.end <= address);
        self.0.get(index).filter(|region| region.range.start <= address).map(|_| index)
    }

    pub fn find(&self, address: usize) -> Option<&Region> {
        self.index_of(address).map(|index| &self.0[index])
    }

    /// Whether a write at one address may show at another.
    pub fn has_aliases(&self) -> bool {
        let bytes = |it: &Region| it.offset..it.offset_of(it.range.end);
        self.0.iter().filter(|it| it.writes_through()).any(|one| {
            let mut others =
                self.0.iter().filter(|it| it.inode == one.inode && it.range != one.range);
            others.any(|other| layout::overlap(&bytes(one), &bytes(other)))
        })
    }

    /// For the user.
    pub fn describe(&self, address: usize) -> String {
        let name = self.find(address).map(|region| String::from_utf8_lossy(&region.name));
        match name.as_deref().unwrap_or_default() {
            _ if HEAPS.contains(&address) => "memory from malloc".into(),
            "[stack]" => "the main thread's stack".into(),
            "" => "static data, a stack or an anonymous mapping".into(),
            path => format!("the data of {path}"),
        }
    }
}

impl Region {
    fn parse(line: &[u8]) -> Option<Self> {
        let mut fields = line.splitn(6, |&byte| byte == b' ');
        let mut next = || std::str::from_utf8(fields.next()?).ok();
        let hex = |text| usize::from_str_radix(text, 16).ok();
        let ((start, end), mode) = (next()?.split_once('-')?, next()?);
        let (offset, _device, inode) = (next()?, next()?, next()?);
        let letters = [('r', libc::PROT_READ), ('w', libc::PROT_WRITE), ('x', libc::PROT_EXEC)];
        Some(Self {
            range: hex(start)?..hex(end)?,
            access: letters.iter().filter(|it| mode.contains(it.0)).map(|it| it.1).sum(),
            is_shared: mode.ends_with('s'),
            inode: inode.parse().ok()?,
            offset: hex(offset)?,
            name: fields.next().unwrap_or_default().trim_ascii_start().to_vec(),
        })
    }

    /// The kernel's clock, which is no memory of the program's.
    pub fn is_special(&self) -> bool {
        self.name.starts_with(b"[v")
    }

    pub fn writes_through(&self) -> bool {
        self.is_shared && self.access & libc::PROT_WRITE != 0
    }

    pub fn allows(&self, range: &Range, access: c_int) -> bool {
        range.end <= self.range.end && self.access & access == access && !self.is_special()
    }

    pub fn offset_of(&self, address: usize) -> usize {
        self.offset + (address - self.range.start)
    }
}

/// Whether these pages of a file's mapping show the file, and no private copy.
pub fn are_pristine(pagemap: &File, pages: &Range) -> bool {
    const PRESENT: u64 = 1 << 63;
    const SWAPPED: u64 = 1 << 62;
    const OF_A_FILE: u64 = 1 << 61;
    let mut entries = vec![0u64; pages.len() / PAGE];
    pagemap.read_at(bytemuck::cast_slice_mut(&mut entries), pages.start / PAGE * 8).is_ok()
        && entries.iter().all(|entry| entry & OF_A_FILE != 0 || entry & (PRESENT | SWAPPED) == 0)
}
