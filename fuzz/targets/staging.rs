//! A mount's journal. What its facts add up to survives being written anew, and a staging folder
//! that opens is saved as a snapshot whose listings can be read, or else gives an error.
//!
//! The facts follow those of a top folder with one file, and get the right checksum.
#![no_main]

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, Mutex};
use std::{fs, io};

use bytes::Bytes;
use refold_core::snapshot::{Entry, Folders, Reader, Staged, Store, Time, Work, lost_paths};
use twox_hash::XxHash3_64;

#[derive(Default)]
struct Files(Mutex<BTreeMap<String, Bytes>>);

impl Store for Files {
    fn list(&self, folder: &str) -> io::Result<Vec<(String, u64)>> {
        let within = |(path, bytes): (&String, &Bytes)| {
            Some((path.strip_prefix(folder)?.strip_prefix('/')?.to_owned(), bytes.len() as u64))
        };
        Ok(self.0.lock().unwrap().iter().filter_map(within).collect())
    }

    fn read(&self, path: &str, range: Range<u64>) -> io::Result<Option<Bytes>> {
        Ok(self.0.lock().unwrap().get(path).map(|bytes| {
            let within = |at: u64| bytes.len().min(at as usize);
            bytes.slice(within(range.start)..within(range.end))
        }))
    }

    fn write(&self, path: &str, bytes: &[u8]) -> io::Result<()> {
        self.0.lock().unwrap().insert(path.into(), Bytes::copy_from_slice(bytes));
        Ok(())
    }

    fn delete(&self, path: &str) -> io::Result<()> {
        self.0.lock().unwrap().remove(path);
        Ok(())
    }

    fn gap(&self) -> u64 {
        16
    }
}

fn fact(kind: u8, numbers: [u64; 2], rest: &[u8]) -> Vec<u8> {
    [&[kind], numbers.map(u64::to_le_bytes).as_flattened(), rest].concat()
}

fn sized(bytes: &[u8]) -> Vec<u8> {
    [&(bytes.len() as u32).to_le_bytes(), bytes].concat()
}

fn node(id: u64, mode: u32) -> Vec<u8> {
    let mut entry = Vec::new();
    Entry { name: [b'a'].into(), mode, ..Entry::default() }.encode(&mut entry);
    fact(b'N', [id, 1], &entry)
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let first = [node(1, 0o40_755), node(2, 0o100_644), fact(b'A', [1, 2], &sized(b"a"))];
    let facts = [&first.concat(), bytes].concat();
    let (mut staged, mut again) = (Staged::default(), Staged::default());
    if staged.add(&facts).is_none() {
        return;
    }
    staged.facts().for_each(|facts| again.add(&facts).unwrap());
    assert_eq!(staged.is_tree(), again.is_tree());
    assert!(staged.facts().eq(again.facts()));

    let folder = tempfile::tempdir().unwrap();
    let frame = [&XxHash3_64::oneshot(&facts).to_le_bytes()[..], &sized(&facts)].concat();
    fs::write(folder.path().join("journal"), [&b"refoldJ1"[..], &[0; 8], &frame].concat()).unwrap();
    fs::create_dir(folder.path().join("files")).unwrap();
    fs::write(folder.path().join("files/2"), "staged").unwrap();
    let (reader, work) =
        (Arc::new(Reader::open(Arc::new(Files::default())).unwrap()), Work::new(1));
    let root = Entry { mode: 0o40_755, ..Entry::default() };
    let opened =
        Folders::writable(reader.clone(), root, Time::default(), folder.path(), Box::new(drop));
    assert!(staged.is_tree() || opened.is_err());
    let Ok(folders) = opened else { return };
    folders.freeze();
    if let Ok(saved) = folders.save(&work) {
        let mut root = Vec::new();
        saved.root.encode(&mut root);
        assert_eq!(Entry::root(&root).as_ref(), Some(&saved.root));
        refold_core::snapshot::has_all(&reader, &saved.root, &work).unwrap();
        let lost = lost_paths(&reader, &[saved.root], &work).unwrap().concat();
        // The facts may name chunks that this repository never had, but the top is always new.
        assert!(lost.iter().all(|path| path.file_name().is_some()));
    }
});
