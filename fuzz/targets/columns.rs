//! Stored columns. They give what parsing gives, and so does a store with a damaged pack. Damage
//! that has the right checksums may change values, but it ends in no panic and no huge allocation.
#![no_main]

use std::fs;
use std::sync::Arc;

use refold_core::digest::{of_bytes, of_parts};
use refold_core::tables::{ColumnFollower, ColumnStore, Piece, encode};
use refold_fuzz::{Damage, Store, TextFile, request, rows_of, some_format, with_words};
use serde_json::json;
use twox_hash::XxHash3_64;

fn word(bytes: &[u8]) -> u64 {
    u64::from_le_bytes(*bytes.first_chunk().unwrap())
}

/// A leaf's key in a pack's directory, and the seed of its checksum in this `column`.
fn name_of(leaf: &Piece, column: &str) -> (u64, u64) {
    let layout = of_bytes(&encode(&leaf.layout).unwrap());
    let extent = (leaf.size << 1 | u64::from(leaf.offset == 0)).to_le_bytes();
    let chunks = leaf.chunks.iter().map(|chunk| &chunk.digest[..]);
    let digest = of_parts([&layout[..], &extent].into_iter().chain(chunks));
    (word(&digest), word(&digest[8..]) ^ XxHash3_64::oneshot(column.as_bytes()))
}

fn sealed(bytes: &[u8], seed: u64) -> Vec<u8> {
    [bytes, &XxHash3_64::oneshot_with_seed(seed, bytes).to_le_bytes()].concat()
}

/// The segments of a pack, and its directory with their count.
fn parts_of(pack: &[u8]) -> (&[u8], &[u8]) {
    let count = word(&pack[pack.len() - 16..]) as usize;
    pack[..pack.len() - 8].split_at(pack.len() - 16 - 12 * count)
}

/// The `pack` with `damage` in the segment that has this name.
fn with_segment(pack: &[u8], (key, seed): (u64, u64), damage: &Damage) -> Vec<u8> {
    let ((mut rest, directory), mut segments) = (parts_of(pack), Vec::new());
    let mut directory = directory.to_vec();
    for entry in directory.as_chunks_mut::<12>().0 {
        let len = u32::from_le_bytes(*entry.last_chunk().unwrap()) as usize;
        let mut stored = rest.split_off(..len).unwrap().to_vec();
        if word(entry) == key {
            assert_eq!(sealed(&stored[..len - 8], seed), stored);
            stored = sealed(&damage.done_to(&stored[..len - 8]), seed);
            entry[8..].copy_from_slice(&(stored.len() as u32).to_le_bytes());
        }
        segments.extend(stored);
    }
    [segments, sealed(&directory, 0)].concat()
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Some((&[format, rule, way, column, leaf], rest)) = bytes.split_first_chunk() else {
        return;
    };
    let Some((damage, text)) = Damage::take(rest) else { return };
    let (options, keys) = some_format(format);
    let Some(file) = TextFile::new(&with_words(text), &options) else { return };
    let file = file.cut(rule);
    let kind = ["integer", "double", "date", "timestamp", "instant"][usize::from(format / 5 % 5)];
    let typed = keys.iter().map(|key| request(key, &json!({"kind": kind})));
    let requests = [file.as_texts(&keys), typed.chain([json!("line")]).collect()];
    let read = |store: Store| {
        let rows = requests.each_ref().map(|all| rows_of(file.inputs(), all, store).ok());
        (file.findings(&keys, store).ok(), rows)
    };

    let (parsed, folder) = (read(None), tempfile::tempdir().unwrap());
    let open = |name| Arc::new(ColumnStore::new(folder.path().join(name), 1 << 30));
    let store = open("first");
    let follower = ColumnFollower::new(file.typed_layout(), keys.clone(), store.clone()).unwrap();
    follower.filter(|_| way & 4 != 0).inspect(|follower| file.scan(follower, &[]));
    assert_eq!(read(Some(&store)), parsed);
    let (mut packs, _) = store.settle();
    packs.sort_by(|a, b| a.0.cmp(&b.0));

    let (column, news) = &packs[usize::from(column) % packs.len()];
    let (pack, leaves) = (fs::read(&news.path).unwrap(), file.pieces(1));
    let damaged = match way & 3 {
        0 => pack.clone(),
        1 => damage.done_to(&pack),
        2 => [parts_of(&pack).0, &sealed(&damage.done_to(parts_of(&pack).1), 0)].concat(),
        _ => {
            with_segment(&pack, name_of(&leaves[usize::from(leaf) % leaves.len()], column), &damage)
        }
    };
    fs::write(&news.path, &damaged).unwrap();
    let store = open("second");
    packs.iter().for_each(|(key, news)| store.add_pack(key, news.path.clone()));
    let stored = read(Some(&store));
    if way & 3 != 3 {
        assert_eq!(stored, parsed);
    }
    if damaged == pack {
        assert_eq!(store.settle().1, 0);
    }
});
