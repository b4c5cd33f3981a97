use std::collections::HashSet;

use proptest::prelude::*;
use refold_core::chunk::Chunk;
use refold_core::tree::{FEWEST_CHILDREN, MOST_CHILDREN, Tree};

fn chunks(lines: impl Iterator<Item = usize>) -> Vec<Chunk> {
    lines.map(|n| Chunk::of(format!("line {n}\n").as_bytes())).collect()
}

#[test]
fn an_insert_renames_about_one_path() {
    let old = chunks(0..20_000);
    let tree = Tree::of_lines(&old, false);
    let known: HashSet<_> = tree.nodes().iter().map(|node| node.digest).collect();
    let fan_out = tree.nodes().len() as f64 / (tree.nodes().len() - old.len()) as f64;
    assert!((7.0..9.0).contains(&fan_out), "{fan_out}");

    let renamed = |at: usize| {
        let new = [&old[..at], &chunks(100_000 + at..100_001 + at), &old[at..]].concat();
        let tree = Tree::of_lines(&new, false);
        tree.nodes().iter().filter(|node| !known.contains(&node.digest)).count()
    };
    let counts: Vec<_> = (0..20_000).step_by(200).map(renamed).collect();

    // A path has six nodes.
    assert!(counts.iter().sum::<usize>() < 8 * counts.len(), "{counts:?}");
}

#[test]
fn chunks_that_end_inside_a_line_are_fused() {
    let parts = ["one\ntw", "o and", " more\n", "three\n", "four\nfi", "ve"];
    let chunks = parts.map(|part| Chunk::of(part.as_bytes()));
    let leaves = |complete_lines| {
        let tree = Tree::of_lines(&chunks, complete_lines);
        let leaves = tree.nodes().iter().filter(|node| node.children.is_empty());
        leaves
            .map(|leaf| {
                parts.concat()[leaf.bytes.start as usize..leaf.bytes.end as usize].to_owned()
            })
            .collect::<Vec<_>>()
    };

    assert_eq!(leaves(false), ["one\ntwo and more\n", "three\n", "four\nfive"]);
    assert_eq!(leaves(true), ["one\ntwo and more\n", "three\n", "four\n"]);
}

proptest! {
    #[test]
    fn children_tile_their_parent(count in 0..2000usize, distinct in 1..3000usize) {
        let chunks = chunks((0..count).map(|n| n % distinct));
        let tree = Tree::of_lines(&chunks, false);
        let nodes = tree.nodes();

        prop_assert_eq!(&nodes[nodes.len() - 1].items, &(0..count));
        for node in nodes.iter().filter(|node| !node.children.is_empty()) {
            let children = &nodes[node.children.clone()];
            prop_assert!((2..=MOST_CHILDREN).contains(&children.len()));
            prop_assert!(children.len() >= FEWEST_CHILDREN || node.items.end == count);
            prop_assert!(children.windows(2).all(|pair| pair[0].bytes.end == pair[1].bytes.start));
            prop_assert_eq!(&node.bytes, &(children[0].bytes.start..children[children.len() - 1].bytes.end));
        }
    }
}
