//! What the targets for tables share: a file in chunks, and its reading by the calls that Python makes.

use std::fs::File;
use std::io::Write;
use std::sync::Arc;

use arrow_array::Array;
use arrow_array::cast::AsArray;
use refold_core::chunk::Chunk;
use refold_core::scan::Follower;
use refold_core::tables::{
    self, Batches, ColumnStore, Input, Layout, Piece, Stop, Survey, ValueOptions, csv,
};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

pub type Store<'a> = Option<&'a Arc<ColumnStore>>;
/// Each value is a string that is equal for equal values, or null.
pub type Rows = Vec<Vec<Value>>;

/// The bytes from 0x10 on stand for these, which a fuzzer is slow to find.
const WORDS: [&str; 16] = [
    "2020-01-13",
    " 23:59:59",
    "+00:00",
    "01/02/2020",
    "13 Jan 2020",
    "9223372036854775807",
    "1.200,50",
    "null",
    "true",
    "\u{feff}",
    "Total",
    r#"{"a":1,"b":"x"}"#,
    r#"{"a":[1.5],"c":{"d":"\u00e9"}}"#,
    "1.2.3.4 - - ",
    "[10/Oct/2020:13:55:36 +0200] ",
    r#""GET /a HTTP/1.1" 200 12 "-" "b""#,
];

pub fn with_words(bytes: &[u8]) -> Vec<u8> {
    let word = |byte: u8| WORDS.get(usize::from(byte.wrapping_sub(0x10)));
    let each = bytes.chunks(1).map(|one| word(one[0]).map_or(one, |word| word.as_bytes()));
    each.flatten().copied().collect()
}

fn from_json<T: DeserializeOwned>(value: &Value) -> T {
    tables::decode(value.to_string().as_bytes()).unwrap()
}

/// The options of one of the formats whose records are lines, with the keys of some columns.
pub fn some_format(choice: u8) -> (Value, Vec<String>) {
    let (options, keys) = match choice % 5 {
        0 => (json!({"format": "csv", "header": false}), [".column0", ".column1"]),
        1 => (json!({"format": "csv", "header": true, "pads": true}), [".a", ".column1"]),
        2 => (json!({"format": "json", "shape": "lines", "is_lenient": false}), [".a", ".b"]),
        3 => (json!({"format": "json", "shape": "lines", "is_lenient": true}), [".a", "$"]),
        _ => (json!({"format": "access_log"}), [".line", ".ts"]),
    };
    (options, keys.map(String::from).into())
}

pub struct TextFile {
    text: Vec<u8>,
    file: Arc<File>,
    /// As `sniff` gives it.
    pub layout: Value,
    /// Those of a scan, and the same with the ends of CSV's records in place of the ends of lines.
    pub scanned: Vec<Chunk>,
    chunks: Vec<Chunk>,
}

impl TextFile {
    /// It is one chunk. `None` if it is empty, or if its top has a fault.
    pub fn new(text: &[u8], options: &Value) -> Option<Self> {
        let sniffed = json!(tables::sniff(text, true, &from_json(options)).unwrap().unwrap());
        (!text.is_empty() && sniffed["problem"].is_null()).then_some(())?;
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(text).unwrap();
        let (layout, (scanned, chunks)) = (sniffed["layout"].clone(), Default::default());
        Some(Self { text: text.into(), file: file.into(), layout, scanned, chunks }.cut(0))
    }

    /// The same, cut where its bytes and the `rule` say: at line ends, and within lines too.
    pub fn cut(mut self, rule: u8) -> Self {
        let (at_lines, within) = (u32::from(rule & 7), u32::from(rule >> 3));
        let (mut hash, mut len) = (0u32, 0);
        let is_cut = |&byte: &u8| {
            hash = (hash << 4).wrapping_add(u32::from(byte).wrapping_mul(0x9e37_79b9));
            let period = if byte == b'\n' { at_lines } else { within * within };
            len += 1;
            // No real chunk is too short for a byte order mark.
            len > 3 && period > 0 && (hash >> 16).is_multiple_of(period)
        };
        self.scanned = self.text.split_inclusive(is_cut).map(Chunk::of).collect();
        self.chunks.clone_from(&self.scanned);
        if let Ok((quoting, lead)) = self.typed_layout().quoting()
            && self.layout["is_split"] == true
        {
            let open = |_| Ok(self.file.try_clone()?);
            let memo = csv::mark_records(open, &mut self.chunks, quoting, lead, &[]).unwrap();
            let mut again = self.scanned.clone();
            csv::mark_records(open, &mut again, quoting, lead, &memo).unwrap();
            assert_eq!(again, self.chunks);
        }
        self
    }

    pub fn typed_layout(&self) -> Layout {
        from_json(&self.layout)
    }

    /// Shows its chunks to a `follower`, as a scan does that knows the `earlier` ones.
    pub fn scan(&self, follower: &dyn Follower, earlier: &[Chunk]) {
        let (mut visitor, mut offset) = (follower.visitor(), 0);
        for chunk in &self.scanned {
            let bytes = &self.text[offset..][..chunk.len as usize];
            visitor.visit(offset as u64, chunk, bytes, !earlier.contains(chunk));
            offset += bytes.len();
        }
    }

    /// All of it, in pieces of at most so many leaves.
    pub fn pieces(&self, most: usize) -> Vec<Piece> {
        let (is_split, mut leaves, mut end) = (self.layout["is_split"] == true, 0, 0);
        let ends_piece = |chunk: &Chunk| {
            leaves += usize::from(chunk.tail == 0);
            is_split && chunk.tail == 0 && leaves.is_multiple_of(most)
        };
        let layout = self.typed_layout();
        let piece = |chunks: &[Chunk]| {
            let (file, size) = (self.file.clone(), chunks.iter().map(|c| u64::from(c.len)).sum());
            end += size;
            Piece {
                open: Box::new(move |_| Ok(file.try_clone()?)),
                path: "table".into(),
                offset: end - size,
                size,
                chunks: chunks.into(),
                layout: layout.clone(),
            }
        };
        self.chunks.split_inclusive(ends_piece).map(piece).collect()
    }

    pub fn inputs(&self) -> Vec<Input> {
        self.pieces(3).into_iter().map(Input::Piece).collect()
    }

    /// What `infer` makes of the surveys of its pieces.
    pub fn findings(&self, keys: &[String], store: Store) -> refold_core::Result<Value> {
        let types = json!({
            "field_appearance_threshold": 0.1,
            "map_inference_threshold": 8,
            "convert_strings_to_integers": false,
        });
        let options: ValueOptions =
            from_json(&json!({"json": (self.layout["format"] == "json").then_some(types)}));
        let mut merged = Survey::default();
        for input in self.inputs() {
            let survey = Survey::of(input, keys, &options, store, true)?;
            merged.merge(tables::decode(&tables::encode(&survey)?)?);
        }
        let mut findings = json!(tables::infer(&merged, &options));
        if self.layout["format"] == "json" && self.layout["is_split"] == false {
            drop_excerpts(&mut findings);
        }
        // Requests are only counted, so rows that were not parsed show none.
        if let Some(first) = findings.pointer_mut("/events/request/first") {
            first.take();
        }
        // Nothing else is used of a table that has a fault.
        let has_problem = !findings["problem"].is_null();
        Ok(if has_problem { json!({"problem": findings["problem"]}) } else { findings })
    }

    /// The requests for columns that take any value of this format.
    pub fn as_texts(&self, keys: &[String]) -> Vec<Value> {
        let reading = match self.layout["format"].as_str() {
            Some("json") => json!({"kind": "json"}),
            _ => json!({"kind": "text"}),
        };
        keys.iter().map(|key| request(key, &reading)).collect()
    }
}

/// Where records share a line, an excerpt of it goes back only to the start of its block.
fn drop_excerpts(findings: &mut Value) {
    match findings {
        Value::Object(sighting) if sighting.contains_key("at") => drop(sighting.remove("text")),
        Value::Object(all) => all.values_mut().for_each(drop_excerpts),
        Value::Array(all) => all.iter_mut().for_each(drop_excerpts),
        _ => {}
    }
}

pub fn request(key: &str, reading: &Value) -> Value {
    json!({"field": {"key": key, "reading": reading, "quotes_hide_nulls": false}})
}

/// The rows of the `inputs`, or else the first fault.
pub fn rows_of(
    inputs: Vec<Input>,
    requests: &[Value],
    store: Store,
) -> refold_core::Result<Result<Rows, String>> {
    let named = requests.iter().map(|request| (String::new(), from_json(request)));
    let (mut batches, mut rows) = (Batches::new(named.collect(), None, store.cloned()), Vec::new());
    for input in inputs {
        batches.begin(input, Vec::new(), 0)?;
        match batches.add(1 << 20) {
            Ok(_) => {}
            Err(Stop::Error(error)) => return Err(error),
            Err(Stop::Problem(problem)) => return Ok(Err(format!("{:?}", problem.fault))),
        }
    }
    let batch = batches.finish()?;
    // Texts are put together without Arrow's checks.
    batch.columns().iter().for_each(|column| column.to_data().validate_full().unwrap());
    for row in 0..batch.num_rows() {
        rows.push(batch.columns().iter().map(|column| value_at(column, row)).collect());
    }
    Ok(Ok(rows))
}

fn value_at(array: &dyn Array, row: usize) -> Value {
    let all = |array: &dyn Array| (0..array.len()).map(|row| value_at(array, row)).collect();
    if array.is_null(row) || array.data_type().is_null() {
        Value::Null
    } else if let Some(texts) = array.as_dictionary_opt::<arrow_array::types::UInt32Type>() {
        value_at(texts.values(), texts.keys().value(row) as usize)
    } else if let Some(texts) = array.as_string_view_opt() {
        texts.value(row).into()
    } else if let Some(flags) = array.as_boolean_opt() {
        flags.value(row).into()
    } else if let Some(fields) = array.as_struct_opt() {
        fields.columns().iter().map(|field| value_at(field, row)).collect()
    } else if let Some(lists) = array.as_list_opt::<i64>() {
        all(&lists.value(row))
    } else if let Some(maps) = array.as_map_opt() {
        all(&maps.value(row))
    } else {
        let (data, width) = (array.to_data(), array.data_type().primitive_width().unwrap());
        format!("{:?}", &data.buffers()[0][(data.offset() + row) * width..][..width]).into()
    }
}

/// Checks that the columns with these `keys` have the same types and values when the file is cut
/// by the `rule`, and that every value fits the type that was found. Gives the findings.
pub fn check_cuts(whole: TextFile, rule: u8, keys: &[String]) -> Value {
    let findings = whole.findings(keys, None).unwrap();
    let typed = findings["columns"].as_array().into_iter().flatten().filter_map(|column| {
        let key = column["key"].as_str().map_or("$".into(), |key| format!(".{key}"));
        (keys == ["$"] || keys.contains(&key)).then(|| request(&key, &column["reading"]))
    });
    let typed: Vec<_> = typed.chain([json!("nothing")]).collect();
    let read = |file: &TextFile| {
        [&typed, &file.as_texts(keys)].map(|all| rows_of(file.inputs(), all, None).unwrap())
    };
    let rows = findings["problem"].is_null().then(|| read(&whole));
    if let Some([typed, _]) = &rows {
        assert_eq!(findings["records"], typed.as_ref().unwrap().len());
    }

    let cut = whole.cut(rule);
    let again = cut.findings(keys, None).unwrap();
    let [one, other] = [&findings, &again].map(|findings| &findings["problem"]);
    if one["fault"]["kind"] == "encoding" || other["fault"]["kind"] == "encoding" {
        // A byte that the encoding lacks hides the other faults of its block.
        assert_eq!(one.is_null(), other.is_null());
    } else if !one.is_null() && cut.layout["is_split"] == false {
        // Of two faults in a line that blocks share, either may be named.
        assert_eq!(one["record"]["at"], other["record"]["at"]);
    } else {
        assert_eq!(again, findings);
    }
    assert_eq!(rows.is_some().then(|| read(&cut)), rows);
    findings
}

/// One of the `choices`, by some of the `bits`, which it uses up.
pub fn pick<const N: usize>(bits: &mut u32, choices: [Value; N]) -> Value {
    let chosen = *bits as usize % N;
    *bits /= N as u32;
    choices[chosen].clone()
}

pub fn pick_encoding(bits: &mut u32) -> Value {
    pick(bits, [json!(null), json!(null), json!("windows-1252"), json!("utf-16")])
}

/// A change to some stored bytes: at one place, so many give way to others.
pub struct Damage<'a> {
    at: usize,
    removed: usize,
    inserted: &'a [u8],
}

impl<'a> Damage<'a> {
    /// The one that the `bytes` start with, and the rest of those.
    pub fn take(bytes: &'a [u8]) -> Option<(Self, &'a [u8])> {
        let (&[low, high, removed, inserted], rest) = bytes.split_first_chunk()?;
        let (inserted, rest) = rest.split_at_checked(usize::from(inserted % 32))?;
        let (at, removed) = (u16::from_le_bytes([low, high]).into(), usize::from(removed % 32));
        Some((Self { at, removed, inserted }, rest))
    }

    pub fn done_to(&self, bytes: &[u8]) -> Vec<u8> {
        let (before, after) = bytes.split_at(self.at % (bytes.len() + 1));
        [before, self.inserted, after.get(self.removed..).unwrap_or_default()].concat()
    }
}
