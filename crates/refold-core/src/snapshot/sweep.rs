//! Frees the space of blobs that no snapshot needs, and takes damaged blocks out of their packs.
//!
//! Both copy what stays into new packs, and write one index that retires the old ones. Only then is
//! anything deleted, so a crash leaves garbage at worst. No writer may run meanwhile.

use foldhash::HashSet;

use super::catalog::IndexFile;
use super::entry::{Content, Entry};
use super::index::{At, Index};
use super::pack::{Block, Packed, Packer, Table, Unpacker};
use super::reader::Reader;
use super::store::{INDEXES, PACKS, path_of};
use super::verify::Lost;
use super::work::Work;
use super::writer::{Writer, in_blocks};
use crate::digest::Digest;
use crate::{Error, Result};

/// A pack is copied once this share of it is dead.
const DEAD_SHARE: f64 = 0.05;

/// `roots` must be those of all snapshots. Gives the bytes by which the packs have shrunk.
pub fn sweep(reader: &Reader, roots: &[Entry], work: &Work) -> Result<u64> {
    let writer = Writer::new(reader)?;
    let index = writer.index.clone();
    let live = live_blobs(reader, &index, roots, work)?;
    let keeps = |at: At, digest: &Digest| {
        live.contains(digest) && index.find(digest).is_some_and(|place| place.at == at)
    };
    let (mut copied, mut dropped) = (Vec::new(), Vec::new());
    for (table, one) in (0..).zip(&index.tables) {
        let (mut all, mut kept, mut is_used) = (0.0, 0.0, false);
        for (block, Block { frame, blobs, .. }) in (0..).zip(&one.blocks) {
            let stored = (frame.end - frame.start) as f64;
            let used = blobs.iter().filter(|blob| keeps(At { table, block }, &blob.digest));
            let used = used.map(|blob| f64::from(blob.len)).sum::<f64>();
            all += stored;
            kept += stored * used / one.blocks[block as usize].len().max(1) as f64;
            is_used |= used > 0.0;
        }
        if !is_used {
            dropped.push(one.pack);
        } else if kept < all * (1.0 - DEAD_SHARE) {
            copied.push(table);
        }
    }
    work.expect(
        copied.iter().map(|&t| index.catalog.size_of(&index.tables[t as usize].pack)).sum(),
    );
    work.each(&copied, |&table| copy_live(&writer, table, &keeps, work))?;
    dropped.extend(copied.iter().map(|&table| index.tables[table as usize].pack));
    retire(writer, dropped, work)
}

/// `reader` must be the one that found what is `lost`. The next writer stores those blobs anew.
pub fn repair(reader: &Reader, lost: &Lost, work: &Work) -> Result<u64> {
    let writer = Writer::new(reader)?;
    let index = writer.index.clone();
    let damaged = index.tables.iter().filter(|table| lost.damaged_packs.contains(&table.pack));
    work.each(damaged, |table| {
        let pack = read_pack(&writer, table)?;
        let blocks = (0..).zip(&table.blocks);
        let intact = blocks.filter(|&(at, _)| !index.damaged.contains(&(table.pack, at)));
        writer.add(intact.map(|(_, block)| as_it_is(block, &pack)).collect::<Result<_>>()?)
    })?;
    let missing = index.tables.iter().filter(|table| lost.missing.contains(&table.path()));
    let dropped = missing.map(|table| table.pack).chain(lost.damaged_packs.clone()).collect();
    retire(writer, dropped, work)
}

fn damage() -> Error {
    Error::Invalid("part of a snapshot is damaged or missing".into())
}

/// With the bases of deltas. Fails if any is lost: what it needs cannot be known then, and the pack
/// may yet come back.
fn live_blobs(
    reader: &Reader,
    index: &Index,
    roots: &[Entry],
    work: &Work,
) -> Result<HashSet<Digest>> {
    let (mut live, mut listed) = (HashSet::default(), HashSet::<Content>::default());
    let mut pending = roots.to_vec();
    while let Some(entry) = pending.pop() {
        work.advance(0)?;
        if entry.is_folder() {
            if !listed.insert(entry.content.clone()) {
                continue;
            }
            pending.extend(reader.listing(&entry)?.ok_or_else(damage)?);
        }
        let levels = reader.levels(&entry.content)?.ok_or_else(damage)?;
        let mut needed: Vec<_> = levels.iter().flatten().map(|chunk| chunk.digest).collect();
        while let Some(digest) = needed.pop() {
            if live.insert(digest) {
                needed.extend(&index.block(index.find(&digest).ok_or_else(damage)?.at).bases);
            }
        }
    }
    // Otherwise another copy has stood in for a damaged one, and that copy would count as dead.
    if reader.index().damaged != index.damaged { Err(damage()) } else { Ok(live) }
}

fn read_pack(writer: &Writer, table: &Table) -> Result<bytes::Bytes> {
    let size = writer.index.catalog.size_of(&table.pack);
    writer.reader.store.read(&table.path(), 0..size)?.ok_or_else(damage)
}

fn as_it_is(block: &Block, pack: &bytes::Bytes) -> Result<Packed> {
    let frame =
        pack.get(block.frame.start as usize..block.frame.end as usize).ok_or_else(damage)?;
    Ok(Packed {
        frame: pack.slice_ref(frame),
        bases: block.bases.clone(),
        blobs: block.blobs.clone(),
    })
}

fn copy_live(
    writer: &Writer,
    table: u32,
    keeps: &(impl Fn(At, &Digest) -> bool + Sync),
    work: &Work,
) -> Result<()> {
    let one = &writer.index.tables[table as usize];
    let (pack, mut unpacker, mut packer) =
        (read_pack(writer, one)?, Unpacker::default(), Packer::default());
    let (mut blocks, mut loose) = (Vec::new(), Vec::new());
    for (block, stored) in (0..).zip(&one.blocks) {
        let kept: Vec<_> =
            stored.blobs.iter().map(|b| keeps(At { table, block }, &b.digest)).collect();
        if !kept.contains(&true) {
            continue;
        }
        let copy = as_it_is(stored, &pack)?;
        let bases = writer.reader.read_all(&stored.bases)?.ok_or_else(damage)?;
        let blobs =
            stored.unpack(&mut unpacker, &copy.frame, &bases.concat()).ok_or_else(damage)?;
        if kept.contains(&false) {
            let named = stored.blobs.iter().map(|blob| blob.digest).zip(blobs).zip(kept);
            loose.extend(named.filter_map(|(blob, is_kept)| is_kept.then_some(blob)));
        } else {
            blocks.push(copy);
        }
        if loose.len() >= 256 {
            blocks.extend(in_blocks(loose.iter().map(|(d, bytes)| (*d, &bytes[..])), &mut packer));
            loose.clear();
        }
    }
    blocks.extend(in_blocks(loose.iter().map(|(d, bytes)| (*d, &bytes[..])), &mut packer));
    writer.add(blocks)?;
    work.advance(pack.len() as u64)
}

fn retire(writer: Writer, dropped: Vec<Digest>, work: &Work) -> Result<u64> {
    let (index, store) = (writer.index.clone(), writer.reader.store.clone());
    let catalog = &index.catalog;
    let (mut tables, written) = writer.close()?;
    let mut retired = catalog.retired();
    retired.extend(dropped);
    tables.extend(index.tables.iter().filter(|table| !retired.contains(&table.pack)).cloned());
    let is_tidy = catalog.unindexed.values().all(Option::is_none)
        && catalog.indexes.values().all(|listed| listed.file.is_some());
    if retired.is_empty() && is_tidy {
        return Ok(0);
    }
    let mut file = IndexFile { tables, retired: retired.iter().copied().collect() };
    let (name, _) = file.write(&*store)?;
    let replaced = catalog.indexes.keys().filter(|&old| *old != name);
    let doomed = retired.iter().map(|pack| path_of(PACKS, pack));
    let doomed = doomed.chain(replaced.map(|old| path_of(INDEXES, old)));
    work.each(doomed, |path| Ok(store.delete(&path)?))?;
    if !retired.is_empty() {
        file.retired.clear();
        file.write(&*store)?;
        store.delete(&path_of(INDEXES, &name))?;
    }
    Ok(retired.iter().map(|pack| catalog.size_of(pack)).sum::<u64>().saturating_sub(written))
}
