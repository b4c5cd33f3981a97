mod common;

use common::{noise, sample};
use proptest::prelude::*;
use refold_core::chunk::{Chunk, Chunker, Isa};

fn lengths(chunker: Chunker, data: &[u8]) -> Vec<usize> {
    chunker.split(data).map(<[u8]>::len).collect()
}

/// `docs/formats.md`, word for word.
fn specified(mut data: &[u8], average: usize) -> Vec<usize> {
    let (min, max, near) = (average / 4, average * 4, 16384);
    let threshold = u32::MAX - u32::MAX / (average - min) as u32;
    let mut lengths = Vec::new();
    while !data.is_empty() {
        let word = |end: usize| u32::from_le_bytes(data[end - 4..end].try_into().unwrap());
        let term = |p: usize, k: u32| {
            word(p - 4 * k as usize).wrapping_mul(0x9E37_79B5u32.wrapping_pow(k + 1))
        };
        let hash = |p| (0..8).map(|k| term(p, k)).fold(0, u32::wrapping_add);
        let start = (min..max.min(data.len())).find(|&p| hash(p) >= threshold).unwrap_or(max);
        let line_end = (start..start + near).find(|&p| data.get(p) == Some(&b'\n'));
        let len = line_end.map_or(start + near, |p| p + 1).min(data.len());
        lengths.push(len);
        data = &data[len..];
    }
    lengths
}

#[test]
fn every_instruction_set_gives_the_reference_cuts() {
    let data = noise(1, 500_000);
    let reference = [28807, 133272, 85373, 19486, 31851, 24118, 77551, 35468, 17506, 46568];
    assert_eq!(specified(&data, Chunker::AVERAGE), reference);
    for isa in Isa::available() {
        assert_eq!(lengths(Chunker::new(Chunker::AVERAGE).using(isa), &data), reference, "{isa:?}");
    }
}

#[test]
fn chunks_of_a_log_with_little_variety_are_of_a_useful_size_and_survive_an_insert() {
    let line = |n| format!("127.0.0.1 - - \"GET /index.html HTTP/1.1\" 200 request={n}\n");
    let log: String = (0..300_000).map(line).collect();
    let chunker = Chunker::new(Chunker::AVERAGE);
    let chunks = |text: &str| chunker.split(text.as_bytes()).map(Chunk::of).collect::<Vec<_>>();

    let (before, after) = (chunks(&log), chunks(&format!("a new line\n{log}")));

    assert!((50_000..130_000).contains(&(log.len() / before.len())));
    assert!(before.iter().all(|chunk| chunk.tail == 0));
    assert_eq!(after.iter().filter(|chunk| !before.contains(chunk)).count(), 1);
}

#[test]
fn a_damaged_list_of_chunks_is_refused() {
    let mut encoded = Chunk::encode(&[Chunk::of(b"a line\n")]);
    assert_eq!(Chunk::decode(&encoded).unwrap(), [Chunk::of(b"a line\n")]);
    assert!(Chunk::decode(&encoded[1..]).is_err());
    encoded[35] = 0xFF;
    assert!(Chunk::decode(&encoded).is_err());
}

proptest! {
    #[test]
    fn every_instruction_set_follows_the_specification(
        kind: u8, seed: u64, len in 0..40_000usize, average in 128..3000usize,
    ) {
        let data = sample(kind, seed, len);
        let expected = specified(&data, average);
        for isa in Isa::available() {
            prop_assert_eq!(&lengths(Chunker::new(average).using(isa), &data), &expected);
        }
    }

    #[test]
    fn a_cut_depends_on_the_chunk_alone(kind: u8, seed: u64) {
        let (chunker, data) = (Chunker::new(512), sample(kind, seed, 40_000));
        let len = chunker.cut(&data).unwrap();

        prop_assert_eq!(chunker.cut(&data[..len]), Some(len));
        prop_assert_eq!(chunker.cut(&[&data[..len], &noise(!seed, 20_000)].concat()), Some(len));
    }
}
