//! The writer of folders' listings, for a new snapshot and for an edited one.

use super::entry::{Entry, LARGEST_LIST};

/// The encoder of one snapshot's listings. It notes which format of repository they need.
pub(super) struct Listings {
    format: u8,
}

impl Listings {
    pub fn new() -> Self {
        Self { format: 1 }
    }

    /// That of a folder with these `entries`, in the order of their names. None if it is too long.
    pub fn encode(&mut self, entries: impl IntoIterator<Item = Entry>) -> Option<Vec<u8>> {
        let mut listing = Vec::new();
        for entry in entries {
            entry.encode(&mut listing);
            self.format = self.format.max(entry.format());
        }
        (listing.len() as u64 <= LARGEST_LIST).then_some(listing)
    }

    /// The first format of repository that can hold them all, and the `root`.
    pub fn format_with(self, root: &Entry) -> u8 {
        self.format.max(root.format())
    }
}
