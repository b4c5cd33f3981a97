//! A folder's listing that is accepted has one spelling, and no name that leads out of the folder.
#![no_main]

use refold_core::snapshot::Entry;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    Entry::root(bytes);
    if let Some(entries) = Entry::listing(bytes) {
        let mut again = Vec::new();
        for entry in &entries {
            assert!(&*entry.name != b".." && !entry.name.contains(&b'/'));
            entry.encode(&mut again);
        }
        assert_eq!(again, bytes);
    }
});
