use std::path::{Path, PathBuf};

use proptest::prelude::*;
use refold_core::runs::{Earlier, Merge, RunReader, Sorter, merge, partition, sift, values};
use tempfile::{TempDir, tempdir};

type Records = Vec<(Vec<u8>, Vec<u8>)>;

fn records(most: usize) -> impl Strategy<Value = Records> {
    let key = "(longer than a prefix)?[\0ab]{0,3}(\0\0\0[\0a]{0,3})?".prop_map(String::into_bytes);
    prop::collection::vec((key, prop::collection::vec(any::<u8>(), 0..3)), 0..most)
}

fn sorted(mut records: Records) -> Records {
    records.sort_by(|a, b| a.0.cmp(&b.0));
    records
}

fn write(folder: &TempDir, name: &str, records: &Records, budget: usize) -> PathBuf {
    let (mut sorter, path) = (Sorter::new(folder.path(), budget), folder.path().join(name));
    records.iter().for_each(|(key, value)| sorter.push(key, value).unwrap());
    sorter.finish(&path).unwrap();
    path
}

fn read(run: &Path) -> Records {
    let (mut entries, mut records) = (Merge::open(&[run.to_owned()], run).unwrap(), Vec::new());
    while let Some(entry) = entries.next_entry().unwrap() {
        records.extend(values(entry.packed).map(|value| (entry.key.to_vec(), value.to_vec())));
    }
    records
}

/// A combiner that is associative and not commutative.
fn concatenated(records: Records) -> Records {
    let join = |group: &[(Vec<u8>, Vec<u8>)]| {
        (group[0].0.clone(), group.iter().flat_map(|(_, value)| value.clone()).collect())
    };
    sorted(records).chunk_by(|a, b| a.0 == b.0).map(join).collect()
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(40))]

    #[test]
    fn sorting_is_stable_however_often_it_spills(records in records(300), budget in 1..5000usize) {
        let folder = tempdir().unwrap();
        prop_assert_eq!(read(&write(&folder, "run", &records, budget)), sorted(records));
    }

    #[test]
    fn partitions_hold_their_keys_in_order(records in records(200), count in 1..150usize) {
        let folder = tempdir().unwrap();
        let choose = |key: &[u8]| key.iter().fold(7, |h, &b| (h * 31 + usize::from(b)) % count) % count;
        let outs: Vec<_> = (0..count).map(|n| folder.path().join(n.to_string())).collect();

        partition(&[write(&folder, "run", &records, 1 << 20)], folder.path(), &outs, &choose).unwrap();

        for (index, out) in outs.iter().enumerate() {
            let own = records.iter().filter(|(key, _)| choose(key) == index).cloned().collect();
            prop_assert_eq!(read(out), sorted(own));
        }
    }

    #[test]
    fn an_earlier_merge_settles_the_keys_that_an_edit_leaves_alone(
        parts in prop::collection::vec(records(30), 3), edit in records(3), keep in 0..30usize,
    ) {
        let folder = tempdir().unwrap();
        let put = |name: &str, records: Records| write(&folder, name, &concatenated(records), 1 << 20);
        let kept = keep.min(parts[1].len());
        let edited = [&parts[1][..kept], &edit].concat();
        let runs = [put("a", parts[0].clone()), put("b", edited.clone()), put("c", parts[2].clone())];
        let removed = vec![put("old", parts[1].clone())];
        let earlier = Earlier { added: 1..2, removed, merged: put("merged", parts.concat()) };
        let (settled, contested) = (folder.path().join("s"), folder.path().join("t"));

        sift(&runs, Some(&earlier), &settled, &contested).unwrap().unwrap();

        let touched = [&parts[1][kept..], &edit].concat();
        prop_assert!(read(&contested).iter().all(|(key, _)| touched.iter().any(|(k, _)| k == key)));
        let expected = concatenated([&parts[0][..], &edited, &parts[2]].concat());
        prop_assert_eq!(sorted([read(&settled), concatenated(read(&contested))].concat()), expected);
    }
}

#[test]
fn a_run_is_the_same_bytes_however_it_was_put_together() {
    let folder = tempdir().unwrap();
    let records: Records =
        (0..200_000u32).map(|n| (vec![n as u8 % 3], n.to_le_bytes().to_vec())).collect();
    let halves = [("a", &records[..77_777]), ("b", &records[77_777..])];
    let halves = halves.map(|(name, half)| write(&folder, name, &half.to_vec(), 300_000));
    let merged = folder.path().join("merged");

    assert_eq!(merge(&halves, folder.path(), &merged).unwrap().keys, 3);

    let whole = write(&folder, "whole", &records, 1 << 30);
    assert!(std::fs::read(merged).unwrap() == std::fs::read(whole).unwrap());
}

#[test]
fn a_run_that_is_cut_short_or_claims_a_huge_block_is_refused() {
    let folder = tempdir().unwrap();
    let path = write(&folder, "run", &vec![(b"key".to_vec(), b"value".to_vec())], 1000);
    let whole = std::fs::read(&path).unwrap();
    let mut huge = whole.clone();
    huge[16..24].fill(0x7F);

    for damaged in (0..whole.len()).map(|len| &whole[..len]).chain([&huge[..]]) {
        std::fs::write(&path, damaged).unwrap();
        let read = RunReader::open(&path).and_then(|mut run| Ok(run.advance()? && run.advance()?));
        assert!(read.is_err());
    }
}
