//! Parquet files, as far as their footers tell. No page is ever decoded here: DuckDB does that.
//!
//! A *column* is a field at the top of the schema, by its position, with all that is nested in it.
//! A *leaf* is the chunks of some columns in one row group.
//!
//! Invariant: a leaf's digest covers all that decides its values, and nothing of any other column,
//! nor its place in the file.
//!
//! Cost: one pass over the footer, and one read of a leaf's bytes for its digest or its excerpt.

mod bounds;
mod excerpt;
mod schema;

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use ::parquet::errors::ParquetError;
use ::parquet::file::metadata::{ColumnChunkMetaData, ParquetMetaData, ParquetMetaDataReader};

pub use bounds::{Bounds, Value};
pub use schema::Field;

use crate::digest::Digest;
use crate::{Error, Result};

/// Bytes are hashed while the processor's cache has them.
const BLOCK: usize = 256 << 10;
/// The magic number at a file's start.
const MAGIC_SIZE: u64 = 4;

/// A file's footer, whose chunks are known to lie within the file.
pub struct Footer {
    metadata: ParquetMetaData,
    /// For each column, the positions of its chunks in a row group.
    columns: Vec<Range<usize>>,
}

/// Some columns of one row group.
pub struct Leaf<'a> {
    footer: &'a Footer,
    group: usize,
    columns: &'a [usize],
}

impl From<ParquetError> for Error {
    fn from(error: ParquetError) -> Self {
        match error {
            ParquetError::External(cause) => match cause.downcast::<io::Error>() {
                Ok(cause) => Self::Io(*cause),
                Err(cause) => Self::Invalid(cause.to_string()),
            },
            other => Self::Invalid(other.to_string()),
        }
    }
}

impl Footer {
    /// `encoded` is the footer without its length and the magic number, and starts at `offset`.
    pub fn parse(encoded: &[u8], offset: u64) -> Result<Self> {
        let metadata = ParquetMetaDataReader::decode_metadata(encoded)?;
        let schema = metadata.file_metadata().schema_descr();
        let mut columns = vec![0..0; schema.root_schema().get_fields().len()];
        for chunk in 0..schema.num_columns() {
            let own = &mut columns[schema.get_column_root_idx(chunk)];
            *own = if own.start == own.end { chunk } else { own.start }..chunk + 1;
        }
        for group in metadata.row_groups().iter().filter(|group| group.num_rows() != 0) {
            let fits = |chunk: &ColumnChunkMetaData| {
                let is_here = chunk.file_path().is_none_or(str::is_empty);
                is_here && chunk.compressed_size() >= 0 && range_of(chunk).end <= offset
            };
            if group.num_rows() < 0 || !group.columns().iter().all(fits) {
                return Err(Error::Invalid("a column lies outside the file".into()));
            }
        }
        Ok(Self { metadata, columns })
    }

    /// Those of each row group.
    pub fn rows(&self) -> Vec<u64> {
        self.metadata.row_groups().iter().map(|group| group.num_rows() as u64).collect()
    }

    pub fn leaf<'a>(&'a self, group: usize, columns: &'a [usize]) -> Result<Leaf<'a>> {
        let has_rows = self.metadata.row_groups().get(group).is_some_and(|one| one.num_rows() > 0);
        if has_rows && columns.iter().all(|&column| column < self.columns.len()) {
            Ok(Leaf { footer: self, group, columns })
        } else {
            Err(Error::Changed)
        }
    }
}

impl Leaf<'_> {
    /// Where its bytes lie, in order. Chunks that adjoin make one range.
    pub fn ranges(&self) -> Vec<Range<u64>> {
        let mut ranges: Vec<_> = self.chunks().map(range_of).collect();
        ranges.sort_by_key(|range| range.start);
        ranges.dedup_by(|next, last| {
            let adjoins = next.start <= last.end;
            last.end = if adjoins { last.end.max(next.end) } else { last.end };
            adjoins
        });
        ranges
    }

    /// `file` needs to hold only its `ranges`.
    pub fn digest(&self, file: &File) -> Result<Digest> {
        let mut hasher = blake3::Hasher::new_keyed(b"refold Parquet leaf, format 1...");
        hasher.update(&self.rows().to_le_bytes());
        for field in self.fields() {
            schema::describe(field, &mut hasher);
        }
        let longest = self.chunks().map(|chunk| chunk.compressed_size() as usize).max();
        let mut block = vec![0; longest.unwrap_or(0).min(BLOCK)];
        for chunk in self.chunks() {
            let codec = chunk.compression_codec() as i64;
            hasher.update(bytemuck::bytes_of(&[codec, chunk.num_values()]));
            // A hasher of its own starts on a boundary, and so takes its widest path.
            let (mut own, range) = (blake3::Hasher::new(), range_of(chunk));
            for start in range.clone().step_by(BLOCK) {
                let part = &mut block[..BLOCK.min((range.end - start) as usize)];
                file.read_exact_at(part, start).map_err(cut_short)?;
                own.update(part);
            }
            hasher.update(own.finalize().as_bytes());
        }
        Ok(hasher.finalize().into())
    }

    fn rows(&self) -> i64 {
        self.footer.metadata.row_group(self.group).num_rows()
    }

    fn fields(&self) -> impl Iterator<Item = &::parquet::schema::types::TypePtr> {
        let all = self.footer.metadata.file_metadata().schema().get_fields();
        self.columns.iter().map(|&column| &all[column])
    }

    fn chunks(&self) -> impl Iterator<Item = &ColumnChunkMetaData> {
        let all = self.footer.metadata.row_group(self.group).columns();
        self.columns.iter().flat_map(|&column| &all[self.footer.columns[column].clone()])
    }
}

/// Some writers give 0 for a page that is not there.
fn range_of(chunk: &ColumnChunkMetaData) -> Range<u64> {
    let pages =
        [chunk.dictionary_page_offset(), chunk.index_page_offset(), Some(chunk.data_page_offset())];
    let offsets = pages.into_iter().flatten().filter_map(|offset| u64::try_from(offset).ok());
    let start = offsets.filter(|&offset| offset >= MAGIC_SIZE).min().unwrap_or(MAGIC_SIZE);
    start..start.saturating_add(chunk.compressed_size() as u64)
}

fn cut_short(error: io::Error) -> Error {
    if error.kind() == io::ErrorKind::UnexpectedEof { Error::Changed } else { error.into() }
}
