//! A list of chunks that is accepted gives a tree over all of its bytes.
#![no_main]

use refold_core::chunk::Chunk;
use refold_core::tree::Tree;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Ok(chunks) = Chunk::decode(bytes) {
        assert_eq!(Chunk::encode(&chunks), bytes);
        let size = |lines| Tree::of_lines(&chunks, lines).nodes().last().unwrap().bytes.end;
        assert_eq!(size(false), chunks.iter().map(|chunk| u64::from(chunk.len)).sum::<u64>());
        assert!(size(true) <= size(false));
    }
});
