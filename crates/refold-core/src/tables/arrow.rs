//! The results of SQL steps, as Arrow IPC files.

use std::fs::File;
use std::io::{self, BufWriter};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow_array::{RecordBatch, RecordBatchIterator, RecordBatchReader};
use arrow_buffer::Buffer;
use arrow_ipc::reader::StreamDecoder;
use arrow_ipc::writer::StreamWriter;
use arrow_schema::{ArrowError, SchemaRef};
use arrow_select::concat::concat_batches;

use crate::{Error, Result};

pub use arrow_array::RecordBatch as Batch;
pub use arrow_array::ffi_stream::{FFI_ArrowArrayStream, RecordBatchStreamReader};

/// DuckDB gives each batch to one thread. Up to this many rows make one batch, so that functions
/// such as `first` and `list` see a small table in order, as they do in a small file.
const ONE_BATCH: u64 = 122_880;

impl From<ArrowError> for Error {
    fn from(error: ArrowError) -> Self {
        match error {
            ArrowError::IoError(_, error) => error.into(),
            other => Self::Invalid(other.to_string()),
        }
    }
}

/// Gives the number of rows.
pub fn write(batches: impl RecordBatchReader, path: &Path) -> Result<u64> {
    let mut writer = StreamWriter::try_new(BufWriter::new(File::create(path)?), &batches.schema())?;
    let mut rows = 0;
    for batch in batches {
        let batch = batch?;
        rows += batch.num_rows() as u64;
        writer.write(&batch)?;
    }
    writer.into_inner()?.into_inner().map_err(io::IntoInnerError::into_error)?;
    Ok(rows)
}

/// The `rows` rows in `paths`, in order. The files must be as `write` left them, and begin with so
/// many `columns` that they all have.
pub fn read(
    paths: Vec<PathBuf>,
    rows: u64,
    columns: usize,
) -> Result<Box<dyn RecordBatchReader + Send>> {
    let columns: Vec<_> = (0..columns).collect();
    let schema = Arc::new(load(&paths[..paths.len().min(1)])?.0.project(&columns)?);
    let mut batches: Box<dyn Iterator<Item = _> + Send> =
        Box::new(paths.into_iter().flat_map(move |path| match decode(&path) {
            Ok((_, batches)) => batches.iter().map(|batch| batch.project(&columns)).collect(),
            Err(error) => vec![Err(error)],
        }));
    if rows <= ONE_BATCH {
        let (schema, parts) = (Arc::clone(&schema), batches);
        batches = Box::new(std::iter::once_with(move || {
            concat_batches(&schema, &parts.collect::<std::result::Result<Vec<_>, _>>()?)
        }));
    }
    Ok(Box::new(RecordBatchIterator::new(batches, schema)))
}

/// The schema and all the batches of such files.
pub(super) fn load(paths: &[PathBuf]) -> Result<(SchemaRef, Vec<RecordBatch>)> {
    let files =
        paths.iter().map(|path| decode(path)).collect::<std::result::Result<Vec<_>, _>>()?;
    let (schema, _) = files.first().ok_or_else(|| Error::Invalid("there are no results".into()))?;
    Ok((Arc::clone(schema), files.into_iter().flat_map(|(_, batches)| batches).collect()))
}

/// The batches that `next` gives, which have the columns of the `first`.
pub fn stream(
    first: RecordBatch,
    mut next: impl FnMut() -> io::Result<Option<RecordBatch>> + Send + 'static,
) -> Box<dyn RecordBatchReader + Send> {
    let (schema, rest) = (first.schema(), std::iter::from_fn(move || next().transpose()));
    let batches = [Ok(first)].into_iter().chain(rest.map(|batch| Ok(batch?)));
    Box::new(RecordBatchIterator::new(batches, schema))
}

fn decode(path: &Path) -> std::result::Result<(SchemaRef, Vec<RecordBatch>), ArrowError> {
    // SAFETY: a result is never written again, and the cache hands out a link of this run's own.
    let mapped = unsafe { memmap2::Mmap::map(&File::open(path)?)? };
    let mut buffer = Buffer::from(bytes::Bytes::from_owner(mapped));
    let (mut decoder, mut batches) = (StreamDecoder::new(), Vec::new());
    while !buffer.is_empty() {
        batches.extend(decoder.decode(&mut buffer)?);
    }
    let schema = decoder.schema().ok_or_else(|| ArrowError::IpcError("no schema".into()))?;
    Ok((schema, batches))
}
