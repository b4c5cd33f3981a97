//! An index and a pack, as `verify` reads them. The input is the pack's frames and its table, and
//! it gets the right digests, since a fuzzer would never find those.
#![no_main]

use std::io;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use refold_core::digest::of_bytes;
use refold_core::snapshot::{IndexFile, Reader, Store, Summary, Table, Work, check_packs};

struct Files(Vec<(&'static str, Bytes)>);

fn name_of(bytes: &[u8]) -> String {
    of_bytes(bytes).map(|byte| format!("{byte:02x}")).concat()
}

impl Store for Files {
    fn list(&self, folder: &str) -> io::Result<Vec<(String, u64)>> {
        let files = self.0.iter().filter(|file| file.0 == folder);
        Ok(files.map(|(_, bytes)| (name_of(bytes), bytes.len() as u64)).collect())
    }

    fn read(&self, path: &str, range: Range<u64>) -> io::Result<Option<Bytes>> {
        let file = self.0.iter().find(|(_, bytes)| path.ends_with(&name_of(bytes)));
        Ok(file.map(|(_, bytes)| {
            let within = |at: u64| bytes.len().min(at as usize);
            bytes.slice(within(range.start)..within(range.end))
        }))
    }

    fn write(&self, _: &str, _: &[u8]) -> io::Result<()> {
        unreachable!("a reader writes nothing")
    }

    fn delete(&self, _: &str) -> io::Result<()> {
        unreachable!("a reader deletes nothing")
    }

    fn gap(&self) -> u64 {
        16
    }
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    IndexFile::decode(&[b"refoldI1", bytes].concat());
    Summary::decode(&[b"refoldS1", bytes].concat());
    Table::at_end_of([0; 32], bytes);

    let Some((&[frames, is_indexed], rest)) = bytes.split_first_chunk() else { return };
    let table = &rest[rest.len().min(frames.into())..];
    let len = (table.len() as u32).to_le_bytes();
    let pack = [rest, &of_bytes(table), &len, &[0; 16], b"refoldP1"].concat();
    let index = [b"refoldI1\x01\0\0\0", &of_bytes(&pack)[..], table].concat();
    let mut files = vec![("packs", pack.into())];
    files.extend((is_indexed & 1 == 1).then(|| ("indexes", index.into())));
    check_packs(&Reader::open(Arc::new(Files(files))).unwrap(), &Work::new(1)).unwrap();
});
