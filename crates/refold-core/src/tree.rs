//! Groups leaves into nodes, and nodes into larger nodes, up to one root.
//!
//! Every node has a mark, which is that of its first leaf and comes from that leaf's first chunk.
//! A node starts at a child whose mark says so, given 4 to 16 children.
//!
//! Invariant: the shape is a function of the leaves alone. An edit renames the nodes on one path,
//! and it moves a boundary only where the chunk that decides that boundary is the one edited.
//!
//! Cost: one hash of about 256 bytes for each 8 leaves.

use std::ops::Range;

use crate::chunk::Chunk;
use crate::digest::{self, Digest};

pub const FEWEST_CHILDREN: usize = 4;
pub const MOST_CHILDREN: usize = 16;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Node {
    pub digest: Digest,
    pub mark: u64,
    /// The bytes of the input that lie under this node.
    pub bytes: Range<u64>,
    /// The chunks, or the given leaves, that lie under it.
    pub items: Range<usize>,
    /// Indexes into the tree's nodes. Empty for a leaf.
    pub children: Range<usize>,
}

/// The leaves first, then each level in turn, and the root last.
pub struct Tree {
    nodes: Vec<Node>,
}

impl Tree {
    /// A tree whose leaves are whole lines: a chunk that ends inside a line is fused with the
    /// next. With `complete_lines`, a last line that has no line end is left out.
    pub fn of_lines(chunks: &[Chunk], complete_lines: bool) -> Self {
        let (kept, left_out) = match chunks.iter().rposition(|chunk| chunk.tail < chunk.len) {
            _ if !complete_lines => (chunks, 0),
            Some(last) => (&chunks[..=last], u64::from(chunks[last].tail)),
            None => (&chunks[..0], 0),
        };
        let mut leaves = Vec::with_capacity(kept.len());
        for fused in kept.split_inclusive(|chunk| chunk.tail == 0) {
            let mut size = fused.iter().map(|chunk| u64::from(chunk.len)).sum::<u64>();
            let digest = match fused {
                [chunk] if chunk.tail == 0 => chunk.digest,
                _ => {
                    // Only the last leaf can end inside a line.
                    size -= if fused[fused.len() - 1].tail == 0 { 0 } else { left_out };
                    name(&size.to_le_bytes(), fused.iter().map(|chunk| &chunk.digest))
                }
            };
            let mark = u64::from_le_bytes(std::array::from_fn(|i| fused[0].digest[i]));
            push_leaf(&mut leaves, digest, mark, size, fused.len());
        }
        Self::above(leaves)
    }

    /// A tree over the roots of other trees, or over results, each a (digest, mark, size).
    pub fn of_leaves(given: impl IntoIterator<Item = (Digest, u64, u64)>) -> Self {
        let mut leaves = Vec::new();
        for (digest, mark, size) in given {
            push_leaf(&mut leaves, digest, mark, size, 1);
        }
        Self::above(leaves)
    }

    pub fn nodes(&self) -> &[Node] {
        &self.nodes
    }

    fn above(mut nodes: Vec<Node>) -> Self {
        if nodes.is_empty() {
            push_leaf(&mut nodes, digest::of_bytes(b""), 0, 0, 0);
        }
        let (mut level, mut height) = (0..nodes.len(), 0);
        while level.len() > 1 {
            height += 1;
            let mut start = level.start;
            while start < level.end {
                let furthest = level.end.min(start + MOST_CHILDREN);
                let end = (start + FEWEST_CHILDREN..furthest)
                    .find(|&index| starts_node(nodes[index].mark, height))
                    .unwrap_or(furthest);
                nodes.push(parent(&nodes, start..end));
                start = end;
            }
            level = level.end..nodes.len();
        }
        Self { nodes }
    }
}

fn push_leaf(leaves: &mut Vec<Node>, digest: Digest, mark: u64, size: u64, items: usize) {
    let (byte, item) = leaves.last().map_or((0, 0), |leaf| (leaf.bytes.end, leaf.items.end));
    let (bytes, items) = (byte..byte + size, item..item + items);
    leaves.push(Node { digest, mark, bytes, items, children: 0..0 });
}

/// One mark in five, drawn afresh at each height, gives about 8 children.
fn starts_node(mark: u64, height: u64) -> bool {
    let mixed = mark.wrapping_add(height.wrapping_mul(0x9E37_79B9_7F4A_7C15));
    let mixed = (mixed ^ (mixed >> 32)).wrapping_mul(0xD6E8_FEB8_6659_FD93);
    (mixed >> 32).is_multiple_of(5)
}

fn parent(nodes: &[Node], children: Range<usize>) -> Node {
    let (first, last) = (&nodes[children.start], &nodes[children.end - 1]);
    if children.len() == 1 {
        // A lone child moves up under its own name, so its results stay valid.
        return first.clone();
    }
    Node {
        digest: name(b"", nodes[children.clone()].iter().map(|child| &child.digest)),
        mark: first.mark,
        bytes: first.bytes.start..last.bytes.end,
        items: first.items.start..last.items.end,
        children,
    }
}

/// Keyed, so that no chunk's content can have a node's name.
fn name<'a>(prefix: &[u8], digests: impl Iterator<Item = &'a Digest>) -> Digest {
    let mut hasher = blake3::Hasher::new_keyed(b"refold tree node, format 1......");
    hasher.update(prefix);
    for digest in digests {
        hasher.update(digest);
    }
    hasher.finalize().into()
}
