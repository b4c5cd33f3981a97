mod common;

use std::fs::File;
use std::io::{Seek, Write};

use common::{noise, sample};
use proptest::prelude::*;
use refold_core::Error;
use refold_core::chunk::{Chunk, Chunker};
use refold_core::scan::{Codec, read_chunks, scan, scan_appended, scan_compressed};

fn chunker() -> Chunker {
    Chunker::new(1024)
}

fn file_of(data: &[u8]) -> File {
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(data).unwrap();
    file.rewind().unwrap();
    file
}

fn in_memory(data: &[u8]) -> Vec<Chunk> {
    chunker().split(data).map(Chunk::of).collect()
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(60))]

    #[test]
    fn threads_and_earlier_chunks_never_change_the_cuts(
        stretches in prop::collection::vec((any::<u8>(), 0..300_000usize), 0..5),
        seed: u64, threads in 1..6usize, at: prop::sample::Index, inserted in 0..3000usize,
    ) {
        let old: Vec<u8> = stretches.iter().flat_map(|&(kind, len)| sample(kind, seed, len)).collect();
        let (head, tail) = old.split_at(at.index(old.len() + 1));
        let new = [head, &noise(!seed, inserted), tail, b"more"].concat();

        for earlier in [Vec::new(), in_memory(&old)] {
            let chunks = scan(&file_of(&new), new.len() as u64, chunker(), &earlier, threads).unwrap();
            prop_assert_eq!(chunks, in_memory(&new));
        }
    }

    #[test]
    fn an_appended_file_is_cut_as_a_whole_one(
        kind: u8, seed: u64, known in 100_000..400_000usize, added in 0..400_000usize,
    ) {
        let data = sample(kind, seed, known + added);
        let earlier = in_memory(&data[..known]);

        let scanned = scan_appended(&file_of(&data), data.len() as u64, chunker(), &earlier, 2);

        let (chunks, read) = scanned.unwrap().unwrap();
        prop_assert_eq!(chunks, in_memory(&data));
        prop_assert!(read as usize <= added + 3 * chunker().longest());
    }
}

#[test]
fn a_file_that_differs_at_either_end_is_not_taken_as_appended() {
    let old = sample(1, 7, 100_000);
    for at in [0, old.len() - 1] {
        let mut new = [&old[..], b"more\n"].concat();
        new[at] ^= 1;
        let scanned =
            scan_appended(&file_of(&new), new.len() as u64, chunker(), &in_memory(&old), 1);
        assert!(scanned.unwrap().is_none());
    }
}

#[test]
fn a_file_that_shrank_or_changed_is_noticed() {
    let mut data = sample(1, 7, 100_000);
    let chunks = in_memory(&data);
    assert!(matches!(scan(&file_of(&data), 100_001, chunker(), &[], 2), Err(Error::Changed)));

    data[50_000] ^= 1;
    let mut passed = 0;
    let read = read_chunks(&file_of(&data), 0, &chunks, |bytes| {
        passed += bytes.len();
        Ok(())
    });

    assert!(matches!(read, Err(Error::Changed)));
    assert!(passed <= 50_000);
}

#[test]
fn compressed_streams_in_a_row_are_cut_as_their_content() {
    let data = sample(1, 3, 300_000);
    let pack = |part| zstd::encode_all(part, 1).unwrap();
    let packed = [pack(&data[..1234]), pack(&data[1234..])].concat();
    let mut copy = Vec::new();

    let chunks =
        scan_compressed(&file_of(&packed), Codec::Zstd, chunker(), &mut copy, u64::MAX, None);

    assert_eq!(chunks.unwrap(), in_memory(&data));
    assert_eq!(copy, data);
    let cut_short = file_of(&packed[..packed.len() - 1]);
    let failed = scan_compressed(&cut_short, Codec::Zstd, chunker(), &mut copy, 0, None);
    assert!(matches!(failed, Err(Error::Invalid(_))));
}

proptest! {
    #[test]
    fn bytes_outside_the_stretches_out_of_place_are_where_they_were(
        seed: u64, at in 0..20_000usize, removed in 0..300usize, added in 0..300usize, keeps_size: bool,
    ) {
        let (old, chunker) = (common::noise(seed, 20_300), Chunker::new(256));
        let added = common::noise(!seed, if keeps_size { removed } else { added });
        let new = [&old[..at], &added, &old[at + removed..]].concat();
        let [before, now] = [&old, &new].map(|data| Vec::from_iter(chunker.split(data).map(Chunk::of)));

        let stretches = refold_core::scan::stretches_out_of_place(&before, &now);

        let is_listed = |at: &usize| stretches.iter().any(|it| (it.0..it.1).contains(&(*at as u64)));
        let vouched_for = Vec::from_iter((0..21_000).filter(|at| !is_listed(at)));
        prop_assert!(vouched_for.iter().all(|&at| old.get(at) == new.get(at)));
        let least = if keeps_size { 10_000 } else { at };
        prop_assert!(vouched_for.len() + 2 * chunker.longest() >= least);
    }
}
