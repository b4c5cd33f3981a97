//! A table's rows over several nights. Each version has the rows that parsing gives, and its delta
//! leads from the last one's to those. A damaged version is refused, or is harmless to read.
//!
//! The input is some lines and then, after each 0xff, a night's file as a byte for each of its lines.
#![no_main]

use std::fs;
use std::sync::Arc;

use refold_core::tables::rows::{Effort, Selection, TableFile, Tracker, Version};
use refold_core::tables::{ColumnFollower, ColumnStore, Input};
use refold_fuzz::{Damage, Rows, TextFile, rows_of, some_format, with_words};
use serde_json::Value;

fn multiset(rows: Rows) -> Vec<String> {
    let mut all: Vec<_> = rows.into_iter().map(|row| Value::from(row).to_string()).collect();
    all.sort();
    all
}

fn sum(a: &[String], b: &[String]) -> Vec<String> {
    let mut all = [a, b].concat();
    all.sort();
    all
}

fn selected(some: Selection, requests: &[Value], store: &Arc<ColumnStore>) -> Option<Vec<String>> {
    let inputs = Arc::new(some).pieces(2).ok()?.into_iter().map(Input::Rows).collect();
    Some(multiset(rows_of(inputs, requests, Some(store)).ok()?.ok()?))
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Some((&[format, rule, way], rest)) = bytes.split_first_chunk() else { return };
    let Some((damage, rest)) = Damage::take(rest) else { return };
    let mut nights = rest.split(|&byte| byte == 0xff);
    let text = with_words(nights.next().unwrap());
    let lines: Vec<_> = text.split_inclusive(|&byte| byte == b'\n').collect();
    let ((options, keys), folder) = (some_format(format), tempfile::tempdir().unwrap());
    let store = Arc::new(ColumnStore::new(folder.path().join("pack"), 1 << 30));
    let effort = [Effort::Always, Effort::UnlessNew, Effort::InOrder][usize::from(way % 3)];
    let mut last: Option<(Arc<Version>, Vec<String>, TextFile, u64)> = None;

    for (night, id) in nights.take(4).zip(0..) {
        let chosen = night.iter().take(100).filter_map(|&at| lines.get(usize::from(at % 32)));
        let text: Vec<u8> = chosen.flat_map(|line| line.iter().copied()).take(4000).collect();
        let Some(file) = TextFile::new(&text, &options) else { continue };
        let file = file.cut(rule);
        let (version, earlier) =
            last.as_ref().map(|last| (last.0.clone(), &last.2.scanned)).unzip();
        store.patch_from(None);
        let tracker = Tracker::new(store.clone(), version, 7, effort, folder.path().into(), 1);
        let tracker = Arc::new(tracker);
        let follower = ColumnFollower::new(file.typed_layout(), keys.clone(), store.clone());
        if let Some(follower) = follower.unwrap().filter(|_| way >> (4 + id) & 1 == 0) {
            let follower = follower.tracking(tracker.clone(), String::new());
            file.scan(&follower, earlier.map_or(&[], Vec::as_slice));
        }
        let today = [TableFile::new(file.pieces(usize::MAX).remove(0), String::new())];
        let path = folder.path().join(id.to_string());
        let made = tracker.advance(&today, &keys, id, &path).transpose();
        let made = made.unwrap_or_else(|| tracker.base(&today, &keys, id, &path));
        let version = made.ok().map(|_| Arc::new(Version::open(&path).unwrap()));
        store.patch_from(version.clone());

        let findings = file.findings(&keys, None).unwrap();
        assert_eq!(file.findings(&keys, Some(&store)).unwrap(), findings);
        if !findings["problem"].is_null() || file.layout["is_split"] == false {
            continue;
        }
        let (version, requests) = (version.unwrap(), file.as_texts(&keys));
        let Ok(rows) = rows_of(file.inputs(), &requests, None).unwrap() else { continue };
        assert_eq!(rows_of(file.inputs(), &requests, Some(&store)).unwrap().unwrap(), rows);
        let (rows, read) = (multiset(rows), |some| selected(some, &requests, &store).unwrap());
        assert_eq!(read(Selection::live(&version)), rows);
        if let Some((_, before, _, since)) = &last {
            let [added, removed] = Selection::delta(&version, *since, id).unwrap().map(read);
            assert_eq!(sum(before, &added), sum(&rows, &removed));
            assert_eq!(&read(Selection::earlier(&version, *since).unwrap()), before);
        }
        store.settle();
        last = Some((version, rows, file, id));
    }

    let Some((version, _, file, id)) = last else { return };
    let [path, damaged] = [&id.to_string(), "damaged"].map(|name| folder.path().join(name));
    let whole = fs::read(path).unwrap();
    fs::write(&damaged, damage.done_to(&whole)).unwrap();
    let Ok(damaged) = Version::open(&damaged).map(Arc::new) else { return };
    let (requests, since) = (file.as_texts(&keys), version.base_id().unwrap());
    store.patch_from(Some(damaged.clone()));
    let _ = (file.findings(&keys, Some(&store)), rows_of(file.inputs(), &requests, Some(&store)));
    let live = Selection::live(&damaged);
    assert_eq!(live.rows(), u64::from(damaged.rows()));
    let delta = Selection::delta(&damaged, since, id).into_iter().flatten();
    for some in delta.chain([live]).chain(Selection::earlier(&damaged, since)) {
        let count = some.rows() as usize;
        assert!(selected(some, &requests, &store).is_none_or(|rows| rows.len() == count));
    }
});
