//! The facts of a mount's journal. What they add up to survives being written anew.
#![no_main]

use refold_core::snapshot::Staged;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let (mut staged, mut again) = (Staged::default(), Staged::default());
    if staged.add(bytes).is_some() {
        staged.facts().for_each(|facts| again.add(&facts).unwrap());
        assert_eq!(staged.is_tree(), again.is_tree());
        assert!(staged.facts().eq(again.facts()));
    }
});
