//! What a journal records, and the state that its records add up to.
//!
//! A fact replaces the last one about the same thing. Every node that it names was described
//! before, so the state is rebuilt without the repository.

use std::collections::BTreeMap;
use std::ops::Range;

use rangemap::RangeSet;

use crate::snapshot::entry::{Entry, LARGEST_FILE, is_plain};
use crate::snapshot::wire::{Wire, put_sized};

pub(super) type Name = Box<[u8]>;

/// As a snapshot's record has them: each name of a file counts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Totals {
    pub files: u64,
    pub size: u64,
}

impl Totals {
    /// Only differences of them are used, so they may wrap.
    pub fn plus(self, other: Self) -> Self {
        Self {
            files: self.files.wrapping_add(other.files),
            size: self.size.wrapping_add(other.size),
        }
    }
}

pub(super) enum Fact {
    /// Its entry has its first content. With no names left, it is gone.
    Node { id: u64, names: u32, entry: Box<Entry> },
    /// What a folder holds under a name, whatever its first listing says.
    Name { folder: u64, name: Name, id: Option<u64> },
    /// A file has its first content up to `kept`, but for the stretches written, these among them.
    Data { id: u64, kept: u64, written: Vec<Range<u64>> },
    /// That of a new link.
    Target { id: u64, target: Box<[u8]> },
    /// The old snapshot's files that have become nodes here.
    Replaced(Totals),
}

impl Fact {
    pub fn encode(&self, out: &mut Vec<u8>) {
        let mut start = |kind: u8, numbers: &[u64]| {
            out.push(kind);
            out.extend(numbers.iter().flat_map(|number| number.to_le_bytes()));
        };
        match self {
            Self::Node { id, names, entry } => {
                start(b'N', &[*id, (*names).into()]);
                entry.encode(out);
            }
            Self::Name { folder, name, id } => {
                start(b'A', &[*folder, id.unwrap_or(0)]);
                put_sized(name, out);
            }
            Self::Data { id, kept, written } => {
                start(b'D', &[*id, *kept, written.len() as u64]);
                out.extend(
                    written.iter().flat_map(|r| [r.start, r.end]).flat_map(u64::to_le_bytes),
                );
            }
            Self::Target { id, target } => {
                start(b'T', &[*id]);
                put_sized(target, out);
            }
            Self::Replaced(Totals { files, size }) => start(b'R', &[*files, *size]),
        }
    }

    fn decode(wire: &mut Wire) -> Option<Self> {
        let (kind, id) = (wire.u8()?, wire.u64()?);
        Some(match kind {
            b'N' => {
                let names =
                    wire.u64()?.try_into().ok().filter(|_| (1..u64::MAX / 2).contains(&id))?;
                Self::Node { id, names, entry: Entry::decode(wire)?.into() }
            }
            b'A' => {
                let child = Some(wire.u64()?).filter(|&child| child != 0);
                Self::Name {
                    folder: id,
                    name: wire.sized().filter(|name| is_plain(name))?,
                    id: child,
                }
            }
            b'D' => {
                let (kept, count) = (wire.u64().filter(|&kept| kept <= LARGEST_FILE)?, wire.u64()?);
                let range =
                    |wire: &mut Wire| Some(wire.u64()?..wire.u64()?).filter(|r| !r.is_empty());
                Self::Data { id, kept, written: wire.list(count, range)?.into() }
            }
            b'T' => Self::Target { id, target: wire.sized()? },
            b'R' => Self::Replaced(Totals { files: id, size: wire.u64()? }),
            _ => return None,
        })
    }
}

#[derive(Debug, Default, PartialEq)]
pub(super) struct StagedNode {
    pub names: u32,
    pub entry: Entry,
    pub children: BTreeMap<Name, Option<u64>>,
    /// `kept`, and what was written below that.
    pub data: Option<(u64, RangeSet<u64>)>,
    pub target: Option<Box<[u8]>>,
}

/// The nodes that a mount has changed or made, and the folders above them.
#[derive(Debug, Default, PartialEq)]
pub struct Staged {
    pub(super) nodes: BTreeMap<u64, StagedNode>,
    pub(super) replaced: Totals,
}

impl Staged {
    /// Takes in some encoded facts. `None` if they make no sense.
    pub fn add(&mut self, facts: &[u8]) -> Option<()> {
        let mut wire = Wire(facts);
        while !wire.0.is_empty() {
            self.learn(Fact::decode(&mut wire)?)?;
        }
        Some(())
    }

    fn learn(&mut self, fact: Fact) -> Option<()> {
        match fact {
            Fact::Node { id, names: 0, .. } => drop(self.nodes.remove(&id)),
            Fact::Node { id, names, entry } => {
                let node = self.nodes.entry(id).or_default();
                (node.names, node.entry) = (names, *entry);
            }
            Fact::Name { folder, name, id } => {
                let folder = self.nodes.get_mut(&folder)?;
                if id.is_none() && folder.entry.content.size == 0 {
                    folder.children.remove(&name);
                } else {
                    folder.children.insert(name, id);
                }
            }
            Fact::Data { id, kept, written } => {
                let data = self.nodes.get_mut(&id)?.data.get_or_insert_default();
                data.0 = kept;
                data.1.extend(written);
                data.1.remove(kept..u64::MAX);
            }
            Fact::Target { id, target } => self.nodes.get_mut(&id)?.target = Some(target),
            Fact::Replaced(totals) => self.replaced = totals,
        }
        Some(())
    }

    /// Whether every name leads to a node, and no folder lies in two places or within itself.
    pub fn is_tree(&self) -> bool {
        let top = super::tree::TOP;
        let (mut pending, mut names) = (vec![top], BTreeMap::from([(top, 1)]));
        while let Some(id) = pending.pop() {
            let Some(node) = self.nodes.get(&id) else { return self.nodes.is_empty() };
            for &child in node.children.values().flatten() {
                let count = names.entry(child).or_insert(0u32);
                *count += 1;
                pending.extend((*count == 1).then_some(child));
            }
        }
        let is_right = |(id, node): (&u64, &StagedNode)| {
            let found = names.get(id).copied().unwrap_or(0);
            let is_folder = node.entry.is_folder();
            found <= node.names
                && if is_folder {
                    found == 1 && node.names == 1
                } else {
                    node.children.is_empty() && *id != top
                }
                && node.data.as_ref().is_none_or(|(kept, _)| *kept <= node.entry.content.size)
        };
        self.nodes.iter().all(is_right)
    }

    /// The fewest facts that give this state, encoded, in groups.
    pub fn facts(&self) -> impl Iterator<Item = Vec<u8>> {
        let of_node = |(&id, node): (&u64, &StagedNode)| {
            let mut facts =
                vec![Fact::Node { id, names: node.names, entry: node.entry.clone().into() }];
            for (name, &child) in &node.children {
                facts.push(Fact::Name { folder: id, name: name.clone(), id: child });
            }
            if let Some((kept, written)) = &node.data {
                facts.push(Fact::Data {
                    id,
                    kept: *kept,
                    written: written.iter().cloned().collect(),
                });
            }
            facts.extend(node.target.clone().map(|target| Fact::Target { id, target }));
            encoded(&facts)
        };
        self.nodes.iter().map(of_node).chain([encoded(&[Fact::Replaced(self.replaced)])])
    }
}

pub(super) fn encoded(facts: &[Fact]) -> Vec<u8> {
    let mut bytes = Vec::new();
    facts.iter().for_each(|fact| fact.encode(&mut bytes));
    bytes
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::snapshot::entry::FOLDER;

    #[test]
    fn a_folder_has_one_name() {
        let is_tree = |names| {
            let entry = Entry { mode: FOLDER, ..Entry::default() }.into();
            let mut staged = Staged::default();
            staged.add(&encoded(&[Fact::Node { id: 1, names, entry }])).unwrap();
            staged.is_tree()
        };
        assert_eq!([1, 2].map(is_tree), [true, false]);
    }

    #[test]
    fn totals_keep_their_differences_however_large_they_are() {
        let huge = Totals { files: 1, size: u64::MAX };
        assert_eq!(huge.plus(Totals { files: 1, size: 5 }).size.wrapping_sub(huge.size), 5);
    }
}
