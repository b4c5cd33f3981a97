//! CSV under any options. Its types and rows do not depend on where its chunks are cut.
#![no_main]

use refold_fuzz::{TextFile, check_cuts, pick, pick_encoding, with_words};
use serde_json::json;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Some((&[rule, a, b, c], text)) = bytes.split_first_chunk() else { return };
    let bits = &mut u32::from_le_bytes([a, b, c, 0]);
    let options = json!({
        "format": "csv",
        "delimiter": pick(bits, [json!(null), json!(","), json!(" "), json!("||")]),
        "quote": pick(bits, [json!(null), json!(null), json!("'"), json!("")]),
        "escape": pick(bits, [json!(null), json!("\\")]),
        "comment": pick(bits, [json!(null), json!("#")]),
        "header": pick(bits, [json!(null), json!(null), json!(true), json!(false)]),
        "skip": pick(bits, [json!(null), json!(null), json!(0), json!(1)]),
        "width": pick(bits, [json!(null), json!(null), json!(1), json!(3)]),
        "pads": pick(bits, [json!(false), json!(true)]),
        "ignores": pick(bits, [json!(false), json!(true)]),
        "is_lenient": pick(bits, [json!(false), json!(true)]),
        "encoding": pick_encoding(bits),
    });
    let Some(file) = TextFile::new(&with_words(text), &options) else { return };
    let names = file.layout["names"].as_array().unwrap().iter().take(12);
    let keys: Vec<_> = names.map(|name| format!(".{}", name.as_str().unwrap())).collect();
    if !keys.is_empty() {
        check_cuts(file, rule, &keys);
    }
});
