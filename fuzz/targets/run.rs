//! A sorted run. The input is also tried as a block's content, which gets it past zstd.
#![no_main]

use refold_core::runs::{RunReader, values};

fn read(blocks: &[u8]) -> refold_core::Result<()> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, [b"refoldR1", blocks].concat()).unwrap();
    let mut reader = RunReader::open(file.path())?;
    while reader.advance()? {
        assert!(values(reader.packed()).map(<[u8]>::len).sum::<usize>() <= reader.packed().len());
    }
    Ok(())
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let _ = read(bytes);
    // A frame with a window of 512 KiB, whose one block is stored as it is.
    let header = ((bytes.len() as u32) << 3 | 1).to_le_bytes();
    let frame = [b"\x28\xb5\x2f\xfd\x00\x48", &header[..3], bytes].concat();
    let lengths = [frame.len(), bytes.len()].map(|len| (len as u64).to_le_bytes());
    let _ = read(&[lengths.as_flattened(), &frame, &[0; 16]].concat());
});
