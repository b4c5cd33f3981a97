//! Logs. Each line is a row that spells it as the file does, wherever the chunks are cut.
#![no_main]

use refold_fuzz::{TextFile, check_cuts, pick, pick_encoding, request, rows_of, with_words};
use serde_json::json;

const TEXTS: [&str; 8] =
    [".host", ".ip", ".remote_user", ".method", ".path", ".protocol", ".referer", ".user_agent"];
const OTHERS: [(&str, &str); 3] = [(".ts", "text"), (".status", "integer"), (".bytes", "integer")];

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Some((&[rule, choices], text)) = bytes.split_first_chunk() else { return };
    let (bits, text) = (&mut choices.into(), with_words(text));
    let options = json!({
        "format": pick(bits, [json!("access_log"), json!("lines")]),
        "virtual_hosts": pick(bits, [json!(null), json!(true), json!(false)]),
        "encoding": pick_encoding(bits),
    });
    let file = || TextFile::new(&text, &options);
    let Some(whole) = file() else { return };
    let kinds = [".line"].iter().chain(&TEXTS).map(|&key| (key, "text")).chain(OTHERS);
    let requests: Vec<_> = kinds.map(|(key, kind)| request(key, &json!({"kind": kind}))).collect();
    let read = |file: &TextFile| rows_of(file.inputs(), &requests, None).unwrap().unwrap();
    let rows = read(&whole);
    assert_eq!(read(&file().unwrap().cut(rule)), rows);
    check_cuts(whole, rule, &[".line".into()]);

    if options["encoding"].is_null() {
        let text = String::from_utf8_lossy(&text);
        let lines = text.strip_prefix('\u{feff}').unwrap_or(&text).split_terminator('\n');
        let lines: Vec<_> = lines.map(|line| line.trim_end_matches('\r')).collect();
        assert_eq!(rows.iter().map(|row| &row[0]).collect::<Vec<_>>(), lines);
        for (row, line) in rows.iter().zip(lines) {
            let mut fields = row[1..=TEXTS.len()].iter().filter_map(|field| field.as_str());
            assert!(fields.all(|field| line.contains(field)));
        }
    }
});
