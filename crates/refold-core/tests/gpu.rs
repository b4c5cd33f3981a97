//! The real shaders and the real pipeline give the processor's chunks. Any adapter will do.

mod common;

use std::fs::File;
use std::io::Write;
use std::sync::{LazyLock, Mutex, MutexGuard};

use common::{noise, sample};
use proptest::prelude::*;
use refold_core::Error;
use refold_core::chunk::{Chunk, Chunker};
use refold_core::scan::gpu::Gpu;
use refold_core::scan::{Device, Means, Stretch, scan, scan_appended};

/// Small, so that a few megabytes go round the ring more than once.
const BUFFER: usize = 640 << 10;
const KINDS: std::ops::Range<u8> = 0..5;

fn gpu() -> MutexGuard<'static, Gpu> {
    static GPU: LazyLock<Mutex<Gpu>> = LazyLock::new(|| Mutex::new(Gpu::open(BUFFER).unwrap()));
    GPU.lock().unwrap_or_else(|poisoned| poisoned.into_inner())
}

fn usual() -> Chunker {
    Chunker::new(Chunker::AVERAGE)
}

fn file_of(data: &[u8]) -> File {
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(data).unwrap();
    file
}

fn whole(file: &File, chunker: Chunker) -> Stretch<'_> {
    Stretch { file, range: 0..file.metadata().unwrap().len(), chunker, wants_bytes: false }
}

fn on_gpu(gpu: &Gpu, stretch: Stretch) -> (Vec<Chunk>, Vec<u8>) {
    let (mut cuts, mut found) = (gpu.cuts(stretch, 3).unwrap(), (Vec::new(), Vec::new()));
    while let Some((chunk, bytes)) = cuts.next(None).unwrap() {
        found.0.push(chunk);
        found.1.extend(bytes);
    }
    found
}

fn on_cpu(data: &[u8], chunker: Chunker) -> Vec<Chunk> {
    chunker.split(data).map(Chunk::of).collect()
}

fn agrees(gpu: &Gpu, data: &[u8], chunker: Chunker) -> bool {
    on_gpu(gpu, whole(&file_of(data), chunker)).0 == on_cpu(data, chunker)
}

#[test]
fn lengths_around_words_blocks_leaves_tiles_and_chunks() {
    let edges = [1, 4, 32, 64, 1024, 2048, 3072, 8192, 16 << 10, 64 << 10, 256 << 10, 272 << 10];
    for kind in KINDS {
        let data = sample(kind, 1, 273 << 10);
        for len in edges.into_iter().flat_map(|edge| edge - 1..=edge + 1) {
            assert!(agrees(&gpu(), &data[..len], usual()), "kind {kind}, {len} bytes");
        }
    }
}

#[test]
fn lengths_around_the_start_and_the_end_of_every_buffer() {
    let step = BUFFER - usual().longest();
    for kind in KINDS {
        let data = sample(kind, 2, BUFFER + 3 * step + 1);
        let edges = (0..4).flat_map(|n| [n * step + step, n * step + BUFFER]);
        for len in edges.flat_map(|edge| edge - 1..=edge + 1) {
            assert!(agrees(&gpu(), &data[..len], usual()), "kind {kind}, {len} bytes");
        }
    }
}

#[test]
fn full_buffers_of_data_whose_chains_of_cuts_never_meet() {
    let gpu = Gpu::open(Gpu::BUFFER).unwrap();
    // A line of four bytes that has a candidate gives the shortest chunks.
    let shortest = (0..).map(|seed| [&noise(seed, 3)[..], b"\n"].concat().repeat(5000));
    let shortest = shortest.take(200_000).find(|data| usual().cut(data).is_some()).unwrap();
    let zeros = vec![0; Gpu::BUFFER];
    let data = [&noise(3, 100_001)[..], &zeros, &shortest.repeat(Gpu::BUFFER / 20_000)].concat();
    assert!(agrees(&gpu, &data, usual()));
}

#[test]
fn a_scan_that_is_given_up_leaves_the_device_free_and_sound() {
    let (gpu, data) = (gpu(), noise(4, 3 << 20));
    let file = file_of(&data);
    let mut cuts = gpu.cuts(whole(&file, usual()), 1).unwrap();
    cuts.next(None).unwrap();
    assert!(gpu.cuts(whole(&file, usual()), 1).is_none());
    drop(cuts);

    let folder = File::open(".").unwrap();
    let unreadable = Stretch { file: &folder, ..whole(&file, usual()) };
    assert!(gpu.cuts(unreadable, 1).unwrap().next(None).is_err());
    assert!(agrees(&gpu, &data, usual()));
}

#[test]
fn a_scan_uses_it_for_what_is_new_and_notices_a_file_cut_short() {
    let (gpu, data) = (gpu(), sample(1, 5, 3 << 20));
    let (file, size, before) = (file_of(&data), data.len() as u64, gpu.scanned());
    let means = Means { threads: 2, device: Some(&*gpu), follower: None };
    let earlier = on_cpu(&data[..1 << 20], usual());

    let (chunks, _) = scan_appended(&file, size, usual(), &earlier, means).unwrap().unwrap();

    assert_eq!(chunks, on_cpu(&data, usual()));
    assert_eq!(gpu.scanned() - before, (2 << 20) + u64::from(earlier.last().unwrap().len));
    assert!(matches!(scan(&file, size + 1, usual(), &[], means), Err(Error::Changed)));
}

#[test]
fn a_file_that_is_emptied_meanwhile_ends_its_chunks_early() {
    let (gpu, data) = (gpu(), noise(6, 4 << 20));
    let (file, mut size) = (file_of(&data), 0);
    let mut cuts = gpu.cuts(whole(&file, usual()), 1).unwrap();
    while let Some((chunk, _)) = cuts.next(None).unwrap() {
        size += chunk.len as usize;
        file.set_len(0).unwrap();
    }
    assert!((1..data.len()).contains(&size));
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(24))]

    #[test]
    fn any_mix_of_data_gives_the_same_chunks_and_their_bytes(
        stretches in prop::collection::vec((any::<u8>(), 0..600_000usize), 0..5),
        average in prop::sample::select(&[128, 1024, 5000, Chunker::AVERAGE, Chunker::AVERAGE]),
        seed: u64, skipped: prop::sample::Index,
    ) {
        let data: Vec<u8> = stretches.iter().flat_map(|&(kind, len)| sample(kind, seed, len)).collect();
        let (file, chunker) = (file_of(&data), Chunker::new(average));
        let start = skipped.index(data.len() / 4 + 1);
        let range = start as u64..data.len() as u64;

        let (chunks, bytes) = on_gpu(&gpu(), Stretch { file: &file, range, chunker, wants_bytes: true });

        prop_assert!(chunks == on_cpu(&data[start..], chunker));
        prop_assert!(bytes == data[start..]);
    }
}
