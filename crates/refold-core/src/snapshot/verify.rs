//! Reads every pack, and finds the files that need what is damaged or missing.

use std::path::{Path, PathBuf};

use foldhash::HashMap;

use super::entry::{Content, Entry};
use super::index::BlockName;
use super::pack::{Table, Unpacker};
use super::reader::Reader;
use super::store::{INDEXES, PACKS, path_of};
use crate::Result;
use crate::digest::{self, Digest};
use crate::work::Work;

/// The repository's own files.
#[derive(Default)]
pub struct Lost {
    pub damaged: Vec<String>,
    pub missing: Vec<String>,
    pub(super) damaged_packs: Vec<Digest>,
}

/// From here on, `reader` knows which blocks are damaged.
pub fn check_packs(reader: &Reader, work: &Work) -> Result<Lost> {
    let index = reader.renew(&[])?;
    let size_of = |table: &Table| index.catalog.size_of(&table.pack);
    work.expect(index.tables.iter().map(|table| size_of(table)).sum());
    let checked = work.each(&index.tables, |table| {
        let bytes = reader.store.read(&table.path(), 0..size_of(table))?.unwrap_or_default();
        let damaged = damaged_blocks(reader, table, &bytes)?;
        work.advance(size_of(table))?;
        let is_intact = damaged.is_empty() && digest::of_bytes(&bytes) == table.pack;
        Ok((!is_intact).then_some((table.pack, damaged)))
    })?;
    let faulty: HashMap<_, _> = checked.into_iter().flatten().collect();
    let blocks: Vec<_> = faulty.values().flatten().copied().collect();

    // What a sweep has removed meanwhile is no longer listed.
    let now = reader.renew(&blocks)?;
    let is_there = |pack: &Digest| now.catalog.sizes.as_ref().is_some_and(|s| s.contains_key(pack));
    let mut lost = Lost::default();
    for table in now.tables.iter().filter(|table| faulty.contains_key(&table.pack)) {
        if is_there(&table.pack) {
            lost.damaged_packs.push(table.pack);
        } else {
            lost.missing.push(table.path());
        }
    }
    let unreadable = now.catalog.unindexed.iter().filter(|(_, table)| table.is_none());
    lost.damaged_packs.extend(unreadable.map(|(pack, _)| pack));
    lost.damaged.extend(lost.damaged_packs.iter().map(|pack| path_of(PACKS, pack)));
    let indexes = now.catalog.indexes.iter().filter(|(_, listed)| listed.file.is_none());
    lost.damaged.extend(indexes.map(|(name, _)| path_of(INDEXES, name)));
    lost.damaged.sort();
    lost.missing.sort();
    Ok(lost)
}

/// A delta whose base is lost cannot be judged, and may be of use again.
fn damaged_blocks(reader: &Reader, table: &Table, pack: &[u8]) -> Result<Vec<BlockName>> {
    let (mut unpacker, mut damaged) = (Unpacker::default(), Vec::new());
    for (at, block) in (0..).zip(&table.blocks) {
        let is_intact = match pack.get(block.frame.start as usize..block.frame.end as usize) {
            Some(frame) => (reader.read_all(&block.bases)?)
                .is_none_or(|bases| block.unpack(&mut unpacker, frame, &bases.concat()).is_some()),
            None => false,
        };
        if !is_intact {
            damaged.push((table.pack, at));
        }
    }
    Ok(damaged)
}

/// For each root, the paths that cannot be restored. A folder's ends in a slash.
pub fn lost_paths(reader: &Reader, roots: &[Entry], work: &Work) -> Result<Vec<Vec<PathBuf>>> {
    let mut lost = Vec::new();
    // Snapshots share most folders and files, so the intact ones are passed over the next time.
    let mut intact = foldhash::HashSet::<Content>::default();
    for root in roots {
        let (mut paths, mut seen) = (Vec::new(), Vec::new());
        let mut pending = vec![(PathBuf::new(), root.clone())];
        while let Some((path, entry)) = pending.pop() {
            work.advance(0)?;
            if entry.is_folder() && intact.contains(&entry.content) {
                continue;
            }
            if !entry.is_folder() {
                paths.extend((!is_whole(reader, &entry.content)?).then_some(path));
            } else if let Some(listing) = reader.listing(&entry)? {
                pending.extend(listing.into_iter().map(|child| (child.within(&path), child)));
                seen.push((path, entry.content));
            } else {
                paths.push(
                    Path::new(if entry.name.is_empty() { "." } else { "" }).join(path).join(""),
                );
            }
        }
        let above: foldhash::HashSet<_> = paths.iter().flat_map(|path| path.ancestors()).collect();
        intact.extend(seen.into_iter().filter(|(path, _)| !above.contains(&**path)).map(|s| s.1));
        paths.sort();
        lost.push(paths);
    }
    Ok(lost)
}

/// Whether the repository still lists all that a snapshot needs. It reads no file's bytes.
pub fn has_all(reader: &Reader, root: &Entry, work: &Work) -> Result<bool> {
    reader.renew(&[])?;
    Ok(lost_paths(reader, std::slice::from_ref(root), work)?.concat().is_empty())
}

fn is_whole(reader: &Reader, content: &Content) -> Result<bool> {
    let (chunks, index) = (reader.chunks(content)?, reader.index());
    Ok(chunks.is_some_and(|chunks| chunks.iter().all(|chunk| index.find(&chunk.digest).is_some())))
}
