//! The names that one file has within a folder that is being stored.
//!
//! Invariant: the file is read once, so that all its names get the same entry.

use foldhash::{HashMap, HashSet};

use super::entry::{Entry, HardLink};
use super::walk::{Folder, Item, State};

/// For each file, the places of its names: a folder, and an item there.
pub(super) struct HardLinks(Vec<Vec<(usize, usize)>>);

impl HardLinks {
    /// Leaves only each file's first name to be read.
    pub fn find(folders: &mut [Folder]) -> Self {
        let mut places = HashMap::<_, Vec<_>>::default();
        for (folder, Folder { items, .. }) in folders.iter_mut().enumerate() {
            for (at, item) in items.iter_mut().enumerate() {
                let Some(link) = item.entry.hard_link else { continue };
                // An inode that is reused during the walk is another file, with another stamp.
                let names = places.entry((link.id, item.entry.stamp())).or_default();
                item.state = if names.is_empty() { item.state } else { State::Linked };
                names.push((folder, at));
            }
        }
        Self(places.into_values().collect())
    }

    /// Gives the other names what the first has got. If that is gone, they are left to be read.
    pub fn fill_in(self, folders: &mut [Folder]) {
        let mut used = HashSet::default();
        for places in self.0 {
            let Item { entry, state, .. } = &folders[places[0].0].items[places[0].1];
            let (mut shared, is_saved) = (entry.clone(), *state == State::Saved);
            let names = places.len() as u32;
            shared.hard_link = (shared.hard_link.take())
                .filter(|link| names > 1 && is_saved && used.insert(link.id))
                .map(|link| HardLink { names, ..link });
            for (folder, at) in places {
                let item = &mut folders[folder].items[at];
                item.entry = Entry { name: std::mem::take(&mut item.entry.name), ..shared.clone() };
                if item.state == State::Linked {
                    item.state = if is_saved { State::Saved } else { State::Unread };
                }
            }
        }
    }
}
