//! A log of answers gives only entries that lie in it, in order.
#![no_main]

use std::io::{self, Write};

use refold_core::answers::log;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(bytes).unwrap();
    let mut end = 0;
    let scanned = log::scan::<io::Error>(&file, 0, |offset, entry| {
        let mut again = Vec::new();
        entry.encode(&mut again);
        assert!(offset >= end && bytes[offset as usize..].starts_with(&again));
        end = offset + again.len() as u64;
        Ok(())
    });
    assert_eq!(scanned.unwrap().end, end);
});
