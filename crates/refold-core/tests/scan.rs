mod common;

use std::fs::File;
use std::io::{Seek, Write};

use common::{noise, sample};
use proptest::prelude::*;
use refold_core::Error;
use refold_core::chunk::{Chunk, Chunker};
use refold_core::scan::{
    Codec, differs_all_over, read_chunks, scan, scan_appended, scan_compressed,
};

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
    cut_by(chunker(), data)
}

fn cut_by(chunker: Chunker, data: &[u8]) -> Vec<Chunk> {
    chunker.split(data).map(|bytes| chunker.chunk_of(bytes)).collect()
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(60))]

    #[test]
    fn threads_and_earlier_chunks_never_change_the_cuts(
        stretches in prop::collection::vec((any::<u8>(), 0..300_000usize), 0..5),
        seed: u64, threads in 1..6usize, at: prop::sample::Index, inserted in 0..3000usize,
        is_seeded: bool,
    ) {
        let old: Vec<u8> = stretches.iter().flat_map(|&(kind, len)| sample(kind, seed, len)).collect();
        let (head, tail) = old.split_at(at.index(old.len() + 1));
        let new = [head, &noise(!seed, inserted), tail, b"more"].concat();

        let chunker = Chunker::with_seed(1024, is_seeded.then_some(seed));
        for earlier in [Vec::new(), in_memory(&old), cut_by(chunker, &old)] {
            let chunks = scan(&file_of(&new), new.len() as u64, chunker, &earlier, threads).unwrap();
            prop_assert_eq!(chunks, cut_by(chunker, &new));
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
fn a_seeded_chunk_is_checked_by_its_digest_alone() {
    let mut data = sample(1, 7, 100_000);
    let chunks = cut_by(Chunker::with_seed(1024, Some(5)), &data);
    assert_ne!(chunks, cut_by(Chunker::with_seed(1024, Some(6)), &data));
    assert!(read_chunks(&file_of(&data), 0, &chunks, |_| Ok(())).is_ok());

    data[50_000] ^= 1;
    assert!(matches!(read_chunks(&file_of(&data), 0, &chunks, |_| Ok(())), Err(Error::Changed)));
}

#[test]
fn a_file_differs_all_over_only_if_its_edits_are_everywhere() {
    let old = noise(7, 500_000);
    let differs = |edited: std::ops::Range<usize>, step, added| {
        let mut new = [old.clone(), noise(8, added)].concat();
        edited.step_by(step).for_each(|at| new[at] ^= 1);
        differs_all_over(&file_of(&new), new.len() as u64, chunker(), &in_memory(&old)).unwrap()
    };

    assert!(differs(0..500_000, 2000, 0));
    assert!(!differs(0..500_000, 50_000, 0));
    assert!(!differs(0..250_000, 100, 0));
    assert!(!differs(0..0, 1, 5_000_000));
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
