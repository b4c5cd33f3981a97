//! Frees the space of blobs that no snapshot needs, and takes damaged blocks out of their packs.
//!
//! Both copy what stays into new packs. A pack is deleted only after an index has retired it, so a
//! crash leaves garbage at worst. No writer may run meanwhile.

use std::sync::Arc;

use foldhash::HashSet;

use super::catalog::IndexFile;
use super::entry::{Content, Entry};
use super::index::{At, Index};
use super::pack::{Block, Packed, Packer, Table, Unpacker};
use super::reader::Reader;
use super::store::{INDEXES, PACKS, SUMMARIES, named_in, path_of};
use super::verify::Lost;
use super::writer::{Writer, in_blocks};
use crate::digest::Digest;
use crate::work::Work;
use crate::{Error, Result};

/// A pack is copied once this share of it is dead.
const DEAD_SHARE: f64 = 0.05;

/// `roots` must be those of all snapshots. Gives the bytes by which the packs have shrunk.
pub fn sweep(reader: &Arc<Reader>, roots: &[Entry], work: &Work) -> Result<u64> {
    let writer = Writer::new(reader)?;
    let index = writer.index.clone();
    let Live { live, listings } = live_blobs(reader, &index, roots, work)?;
    let keeps = |at: At, digest: &Digest| {
        live.contains(digest) && index.find(digest).is_some_and(|place| place.at == at)
    };
    let (mut copied, mut dropped, mut doubled) = (Vec::new(), Vec::new(), Vec::new());
    for (table, one) in (0..).zip(&index.tables) {
        let (mut all, mut kept, mut is_used, mut spare) = (0.0, 0.0, false, Vec::new());
        for (block, Block { frame, blobs, .. }) in (0..).zip(&one.blocks) {
            let stored = (frame.end - frame.start) as f64;
            let used = blobs.iter().filter(|blob| keeps(At { table, block }, &blob.digest));
            let used = used.map(|blob| f64::from(blob.len)).sum::<f64>();
            all += stored;
            kept += stored * used / one.blocks[block as usize].len().max(1) as f64;
            is_used |= used > 0.0;
            let is_spare = |d: &Digest| live.contains(d) && !keeps(At { table, block }, d);
            spare.extend(blobs.iter().map(|blob| blob.digest).filter(is_spare));
        }
        if !is_used {
            dropped.push(one.pack);
        } else if kept < all * (1.0 - DEAD_SHARE) {
            copied.push(table);
        } else {
            continue;
        }
        doubled.extend(spare);
    }
    // A second copy goes only if the one that stays is intact.
    work.each(doubled.chunks(64), |some| reader.read_all(some)?.map(drop).ok_or_else(damage))?;
    if writer.is_misled() {
        return Err(damage());
    }

    // Packs that are all dead go first, which makes room on a full disk.
    let mut early = None;
    if !dropped.is_empty() {
        let file = IndexFile { tables: Vec::new(), retired: dropped.clone() };
        early = Some(file.write(&*reader.store)?.0);
        work.each(&dropped, |pack| Ok(reader.store.delete(&path_of(PACKS, pack))?))?;
    }
    let pack_of = |&table: &u32| index.tables[table as usize].pack;
    work.expect(copied.iter().map(|table| index.catalog.size_of(&pack_of(table))).sum());
    let (of_listings, of_files): (Vec<u32>, Vec<u32>) = copied.iter().partition(|&&table| {
        let mut blobs = index.tables[table as usize].blocks.iter().flat_map(|block| &block.blobs);
        blobs.any(|blob| listings.contains(&blob.digest))
    });
    for tables in [of_files, of_listings] {
        work.each(tables, |table| copy_live(&writer, table, &keeps, work))?;
        writer.end_pack()?;
    }
    dropped.extend(copied.iter().map(pack_of));
    retire(writer, dropped, early, work)
}

/// `reader` must be the one that found what is `lost`. The next writer stores those blobs anew.
pub fn repair(reader: &Arc<Reader>, lost: &Lost, work: &Work) -> Result<u64> {
    let writer = Writer::new(reader)?;
    let index = writer.index.clone();
    let damaged = index.tables.iter().filter(|table| lost.damaged_packs.contains(&table.pack));
    work.each(damaged, |table| {
        let pack = read_pack(&writer, table)?;
        let blocks = (0..).zip(&table.blocks);
        let intact = blocks.filter(|&(at, _)| !index.damaged.contains(&(table.pack, at)));
        writer.add(intact.map(|(_, block)| as_it_is(block, &pack)).collect::<Result<_>>()?)?;
        writer.end_pack()
    })?;
    let missing = index.tables.iter().filter(|table| lost.missing.contains(&table.path()));
    let dropped = missing.map(|table| table.pack).chain(lost.damaged_packs.clone()).collect();
    retire(writer, dropped, None, work)
}

fn damage() -> Error {
    Error::Invalid("the repository has damage, which `refold snapshot verify` names".into())
}

#[derive(Default)]
struct Live {
    live: HashSet<Digest>,
    listings: HashSet<Digest>,
}

/// With the bases of deltas. Fails if any is lost: what it needs cannot be known then, and the pack
/// may yet come back.
fn live_blobs(reader: &Reader, index: &Index, roots: &[Entry], work: &Work) -> Result<Live> {
    let Live { mut live, mut listings } = Live::default();
    let mut listed = HashSet::<Content>::default();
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
                listings.extend(entry.is_folder().then_some(digest));
                needed.extend(&index.block(index.find(&digest).ok_or_else(damage)?.at).bases);
            }
        }
    }
    Ok(Live { live, listings })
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

/// Leaves one index. `early` is one that the writer has not seen.
fn retire(writer: Writer, dropped: Vec<Digest>, early: Option<Digest>, work: &Work) -> Result<u64> {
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
    let (name, size) = file.write(&*store)?;
    let replaced = catalog.indexes.keys().chain(&early).filter(|&old| *old != name);
    let doomed = retired.iter().map(|pack| path_of(PACKS, pack));
    let doomed = doomed.chain(replaced.map(|old| path_of(INDEXES, old)));
    let summaries = named_in(&*store, SUMMARIES)?.into_iter().filter(|(old, _)| *old != name);
    let doomed = doomed.chain(summaries.map(|(old, _)| path_of(SUMMARIES, &old)));
    work.each(doomed, |path| Ok(store.delete(&path)?))?;
    if !retired.is_empty() {
        file.retired.clear();
        file.write(&*store)?;
        IndexFile::delete(&*store, &name, size)?;
    }
    Ok(retired.iter().map(|pack| catalog.size_of(pack)).sum::<u64>().saturating_sub(written))
}
