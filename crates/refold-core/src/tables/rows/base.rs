//! Makes a base: a version whose pool is its own leaves.

use std::path::Path;
use std::sync::Mutex;

use super::hashes::Hashes;
use super::mask::Mask;
use super::recipe::{self, Lines};
use super::today::{PoolParser, Reader, TableFile, leaves_of, neighbours};
use super::tracker::Tracker;
use super::version::{Directory, Epoch, LeafEntry, Pool, Version, Writer, anchor_of};
use crate::tables::store::Access;
use crate::work::{Work, next};
use crate::{Error, Result};

impl Tracker {
    /// It parses whatever the store lacks of the `files`. No other version may have this `id`.
    pub fn base(
        &self,
        files: &[TableFile],
        wanted: &[String],
        id: u64,
        path: &Path,
    ) -> Result<Version> {
        let keys =
            files.first().map(|file| self.keys_for(wanted, &file.piece.layout)).unwrap_or_default();
        let mut pool = Pool::default();
        let leaves = leaves_of(files, &mut pool.contexts)?;
        let all: Vec<_> = (0..leaves.len()).collect();
        let (waiting, work) =
            (Mutex::new(neighbours(&leaves, &all).into_iter()), Work::new(self.threads));
        let mut briefs = Mutex::new(Vec::with_capacity(leaves.len()));
        work.on_all_threads(|| {
            let mut parser = PoolParser::new(&self.store, &keys)?;
            while let Some(some) = next(&waiting) {
                let mut reader = Reader::of(&leaves, some);
                for (&at, one) in some.iter().zip(&leaves[some[0]..]) {
                    work.advance(0)?;
                    let brief = match parser.stored(one) {
                        Some(hashes) => Hashes::of(hashes).brief(),
                        None => reader.with_block(one, None, |block| {
                            let (hashes, _) =
                                parser.parse(block, one, (one.name, one.spot(), one.leaf.size));
                            Ok(Hashes::of(hashes).brief())
                        })?,
                    };
                    briefs.lock().expect("no holder panics").push((at, brief));
                }
            }
            Ok(())
        })?;
        let briefs = briefs.get_mut().expect("no holder panics");
        briefs.sort_unstable_by_key(|(at, _)| *at);

        let (mut writer, mut entries, mut bytes) = (Writer::create(path)?, Vec::new(), Vec::new());
        for (one, (_, brief)) in leaves.iter().zip(briefs) {
            let run = pool.add(one.name, one.context, brief)?;
            recipe::encode(
                &Lines::default(),
                [run].into_iter().filter(|run| !run.is_empty()),
                &mut bytes,
            );
            entries.push(LeafEntry {
                name: one.name,
                context: one.context,
                rows: brief.rows,
                lines: 0,
                anchor: anchor_of(brief.first, pool.salt(one.context)),
                recipe: writer.add(&bytes)?,
                can_be_patched: false,
                is_shuffled: false,
            });
        }
        if !Access::new(&self.store, &keys).has_each(pool.blocks.iter().map(|one| one.0)) {
            return Err(Error::Invalid("the store has no room".into()));
        }
        let mut live = Mask::new(pool.end());
        let history = vec![Epoch::new(id, pool.end(), &live)];
        live.add(0..pool.end());
        let size = files.iter().map(|file| file.piece.size).sum();
        let mut new =
            Directory { keys, pool, live, leaves: entries, size, history, is_worn: false };
        // A base that only gains columns stays the one that results name.
        if let Some(last) = self.intact().map(|last| &last.directory)
            && last.history.len() == 1
            && last.leaf_names().eq(new.leaf_names())
        {
            new.history.clone_from(&last.history);
        }
        writer.finish(new)
    }
}
