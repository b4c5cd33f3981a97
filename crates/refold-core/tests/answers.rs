use std::io::{self, Write};

use proptest::prelude::*;
use refold_core::answers::log::{self, Entry};
use refold_core::answers::{Block, Index, Shape};

fn bytes() -> impl Strategy<Value = Vec<u8>> {
    prop::collection::vec(prop_oneof![Just(0xFF), Just(0), any::<u8>()], 0..30)
}

proptest! {
    #[test]
    fn damage_costs_only_the_entry_that_it_touches(
        pairs in prop::collection::vec((bytes(), bytes()), 1..20),
        at: prop::sample::Index, flipped in 1..=255u8,
    ) {
        let (mut stored, mut ends) = (Vec::new(), Vec::new());
        for (question, answer) in &pairs {
            Entry { question, answer }.encode(&mut stored);
            ends.push(stored.len());
        }
        let at = at.index(stored.len());
        stored[at] ^= flipped;
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(&stored).unwrap();

        let mut found = Vec::new();
        let scanned = log::scan::<io::Error>(&file, 0, |_, entry| {
            found.push((entry.question.to_vec(), entry.answer.to_vec()));
            Ok(())
        });

        let (mut others, hit) = (pairs.clone(), ends.partition_point(|&end| end <= at));
        others.remove(hit);
        prop_assert_eq!(found, others);
        // A longer length in the last entry looks like a write that was cut short.
        prop_assert!(scanned.unwrap().damaged || hit == pairs.len() - 1);
    }
}

#[test]
fn shuffled_lines_get_their_own_answers_up_to_the_first_that_has_none() {
    let questions: Vec<_> = (0..50_000).map(|number| number.to_string()).collect();
    let answer = |number: usize| questions[number].repeat(number % 7 * (1 + number % 100));
    let answers: Vec<_> = (0..questions.len()).map(answer).collect();
    let mut index = Index::default();
    for half in [0..25_000, 25_000..50_000] {
        let entry = |at: usize| Entry {
            question: questions[at].as_bytes(),
            answer: answers[at].as_bytes(),
        };
        let log = index.attach(tempfile::tempfile().unwrap());
        index.append(log, &half.map(entry).collect::<Vec<_>>()).unwrap();
    }
    let order = || (0..60_000).map(|step| step * 7919 % 50_000);
    let known: String = order().map(|at| format!("{}\n", questions[at])).collect();
    let input = format!("{known}new\n1\nnew\n");
    let block = Block { bytes: input.as_bytes(), start: 0, first_line: 1 };

    let rendered = index.render(&Shape::Lines, block, 3).unwrap();
    let mut asked = Vec::new();
    index
        .missing(&Shape::Lines, block, 9, |text, _, line| asked.push((text.to_vec(), line)))
        .unwrap();

    let expected: String = order().map(|at| format!("{}\n", answers[at])).collect();
    assert!(rendered.output == expected.as_bytes());
    assert_eq!((rendered.end, rendered.waits, index.used), (known.len(), true, 50_000));
    assert_eq!(asked, [(b"new".to_vec(), 60_001)]);
}
