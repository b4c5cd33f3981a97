//! JSON of any shape. Its types and rows do not depend on where its chunks are cut, and lines that
//! another parser accepts are no fault of syntax.
#![no_main]

use refold_fuzz::{TextFile, check_cuts, pick, pick_encoding, with_words};
use serde_json::{Value, json};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Some((&[rule, choices], text)) = bytes.split_first_chunk() else { return };
    let (bits, text) = (&mut choices.into(), with_words(text));
    let options = json!({
        "format": "json",
        "shape": pick(bits, [json!(null), json!("lines"), json!("array"), json!("sequence")]),
        "is_lenient": pick(bits, [json!(false), json!(true)]),
        "encoding": pick_encoding(bits),
    });
    let Some(file) = TextFile::new(&text, &options) else { return };
    let has_plain_lines = file.layout["shape"] == "lines" && file.layout["encoding"].is_null();
    let findings = check_cuts(file, rule, &["$".into()]);

    let lines = text.split(|&byte| byte == b'\n').filter(|line| !line.is_empty());
    let values: Result<Vec<Value>, _> = lines.map(serde_json::from_slice).collect();
    if let (Ok(values), true) = (values, has_plain_lines) {
        match findings["problem"]["fault"]["kind"].as_str() {
            None => assert_eq!(findings["records"], values.len()),
            Some(fault) => assert!(["duplicate_key", "too_deep"].contains(&fault), "{findings}"),
        }
    }

    // A query that names its columns takes another way.
    let columns = findings["columns"].as_array().into_iter().flatten();
    let named = columns.filter_map(|column| Some(format!(".{}", column["key"].as_str()?)));
    let keys: Vec<_> = named.take(4).collect();
    let keys = if keys.is_empty() { vec![".a".into()] } else { keys };
    check_cuts(TextFile::new(&text, &options).unwrap(), rule, &keys);
});
