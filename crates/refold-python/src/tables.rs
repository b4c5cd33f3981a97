//! Text files as tables, and Arrow. Layouts, options, surveys and columns cross over as JSON.

use std::ffi::CStr;
use std::fs::File;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use pyo3::create_exception;
use pyo3::exceptions::PyException;
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use pyo3::types::{PyCapsule, PyIterator};
use refold_core::chunk::Chunk;
use refold_core::digest::Digest;
use refold_core::tables::arrow::{self, FFI_ArrowArrayStream, RecordBatchStreamReader};
use refold_core::tables::{
    self, ColumnFollower, Input, Layout, Piece, Stop, Survey, csv, decode, encode,
};

use crate::rows::{RowVersion, SelectedRows};
use crate::scan::{Follower, Span};
use crate::{call, detached, duplicate, raise};

const STREAM: &CStr = c"arrow_array_stream";

create_exception!(refold._core, RecordError, PyException);

pub fn quoting_of(layout: &[u8]) -> PyResult<csv::Quoting> {
    decode(layout).and_then(|layout: Layout| Ok(layout.quoting()?.0.clone())).map_err(raise)
}

#[pyfunction]
fn sniff(py: Python<'_>, top: &[u8], is_all: bool, options: &[u8]) -> PyResult<Vec<u8>> {
    detached(py, || encode(&tables::sniff(top, is_all, &decode(options)?)?))
}

/// `open` gets the bounds of some chunks, and gives a file that has those.
fn opening(open: Py<PyAny>) -> impl Fn(Range<usize>) -> refold_core::Result<File> {
    move |some| Ok(call(|py| duplicate(open.call1(py, (some.start, some.end))?.bind(py)))?)
}

#[pyfunction]
fn mark_records(
    py: Python<'_>,
    open: Py<PyAny>,
    chunks: &[u8],
    layout: &[u8],
    earlier: &[u8],
) -> PyResult<(Vec<u8>, Vec<u8>)> {
    detached(py, || {
        let (mut chunks, layout) = (Chunk::decode(chunks)?, decode::<Layout>(layout)?);
        let (quoting, lead) = layout.quoting()?;
        let memo = csv::mark_records(opening(open), &mut chunks, quoting, lead, earlier)?;
        Ok((Chunk::encode(&chunks), memo))
    })
}

#[pyfunction]
fn table_head(top: &[u8], layout: &[u8]) -> PyResult<Option<Vec<u8>>> {
    Ok(tables::head(top, &decode(layout).map_err(raise)?))
}

/// What opens its file, that file's path, its span and its layout.
#[derive(FromPyObject)]
pub struct GivenPiece(Py<PyAny>, PathBuf, Span, PyBackedBytes);

impl GivenPiece {
    fn take(self) -> refold_core::Result<Piece> {
        self.take_with(opening)
    }

    pub fn take_with<F>(self, opening: impl FnOnce(Py<PyAny>) -> F) -> refold_core::Result<Piece>
    where
        F: Fn(Range<usize>) -> refold_core::Result<File> + Send + Sync + 'static,
    {
        let Self(opener, path, (offset, size, chunks), layout) = self;
        let open = Box::new(opening(opener));
        Ok(Piece {
            open,
            path,
            offset,
            size,
            chunks: Chunk::decode(&chunks)?,
            layout: decode(&layout)?,
        })
    }
}

#[derive(FromPyObject)]
enum GivenInput {
    Piece(GivenPiece),
    Rows(Py<SelectedRows>),
}

impl GivenInput {
    fn take(self) -> refold_core::Result<Input> {
        Ok(match self {
            Self::Piece(piece) => Input::Piece(piece.take()?),
            Self::Rows(rows) => Input::Rows(rows.get().0.clone()),
        })
    }
}

#[pyclass(frozen)]
pub struct ColumnStore(pub Arc<tables::ColumnStore>);

#[pymethods]
impl ColumnStore {
    #[new]
    fn new(stem: PathBuf, room: i64) -> Self {
        Self(tables::ColumnStore::new(stem, room).into())
    }

    fn allow(&self, room: i64) {
        self.0.allow(room);
    }

    fn patch_from(&self, version: Option<&RowVersion>) {
        self.0.patch_from(version.map(|version| Arc::clone(&version.0)));
    }

    fn add_pack(&self, py: Python<'_>, key: &str, path: PathBuf) {
        py.detach(|| self.0.add_pack(key, path));
    }

    fn follower(
        &self,
        py: Python<'_>,
        layout: &[u8],
        keys: Vec<String>,
    ) -> PyResult<Option<Follower>> {
        let found =
            detached(py, || ColumnFollower::new(decode(layout)?, keys, Arc::clone(&self.0)))?;
        Ok(found.map(|follower| Follower(Box::new(follower))))
    }

    fn lacking(&self, py: Python<'_>, piece: GivenPiece, keys: Vec<String>) -> PyResult<u64> {
        detached(py, || piece.take()?.lacking(&self.0, &keys))
    }

    fn gather(
        &self,
        py: Python<'_>,
        keys: Vec<String>,
        pieces: Vec<GivenPiece>,
    ) -> PyResult<Vec<Option<PathBuf>>> {
        detached(py, || {
            let pieces = pieces.into_iter().map(GivenPiece::take).collect::<Result<Vec<_>, _>>()?;
            keys.iter().map(|key| tables::gather(&self.0, key, &pieces)).collect()
        })
    }

    fn settle(&self, py: Python<'_>) -> (Vec<PackNews>, u64) {
        let (news, parsed) = py.detach(|| self.0.settle());
        let each = |(key, one): (String, tables::PackNews)| {
            (key, one.path.into(), one.digest, one.is_used, one.is_lost)
        };
        (news.into_iter().map(each).collect(), parsed)
    }
}

type PackNews = (String, std::ffi::OsString, Option<Digest>, bool, bool);

#[pyfunction]
fn survey(
    py: Python<'_>,
    input: GivenInput,
    keys: Vec<String>,
    options: &[u8],
    store: Option<&ColumnStore>,
    has_values: bool,
) -> PyResult<Vec<u8>> {
    let store = store.map(|store| &store.0);
    detached(py, || {
        encode(&Survey::of(input.take()?, &keys, &decode(options)?, store, has_values)?)
    })
}

#[pyfunction]
fn widen_survey(
    py: Python<'_>,
    survey: &[u8],
    other: &[u8],
    keys: Vec<String>,
) -> PyResult<Vec<u8>> {
    detached(py, || {
        let mut survey: Survey = decode(survey)?;
        survey.widen(decode(other)?, &keys);
        encode(&survey)
    })
}

#[pyfunction]
fn unseen_survey(starts_file: bool) -> PyResult<Vec<u8>> {
    encode(&Survey::unseen(starts_file)).map_err(raise)
}

#[pyfunction]
fn merge_surveys(py: Python<'_>, surveys: Vec<PyBackedBytes>) -> PyResult<Vec<u8>> {
    detached(py, || {
        let mut merged = Survey::default();
        for survey in &surveys {
            merged.merge(decode(survey)?);
        }
        encode(&merged)
    })
}

#[pyfunction]
fn infer(py: Python<'_>, survey: &[u8], options: &[u8]) -> PyResult<Vec<u8>> {
    detached(py, || encode(&tables::infer(&decode(survey)?, &decode(options)?)))
}

#[pyclass]
struct TableBatches(tables::Batches);

#[pymethods]
impl TableBatches {
    #[new]
    fn new(columns: &[u8], condition: &[u8], store: Option<&ColumnStore>) -> PyResult<Self> {
        let (columns, condition) =
            (decode(columns).map_err(raise)?, decode(condition).map_err(raise)?);
        Ok(Self(tables::Batches::new(columns, condition, store.map(|store| Arc::clone(&store.0)))))
    }

    fn begin(
        &mut self,
        py: Python<'_>,
        input: GivenInput,
        constants: Vec<Option<String>>,
        first_line: i64,
    ) -> PyResult<()> {
        detached(py, || self.0.begin(input.take()?, constants, first_line))
    }

    #[getter]
    fn evaluated(&self) -> u64 {
        self.0.evaluated
    }

    fn add(&mut self, py: Python<'_>, most: u64) -> PyResult<bool> {
        match py.detach(|| self.0.add(most)) {
            Ok(has_more) => Ok(has_more),
            Err(Stop::Error(error)) => Err(raise(error)),
            Err(Stop::Problem(problem)) => {
                Err(RecordError::new_err(encode(&problem).map_err(raise)?))
            }
        }
    }

    fn finish(&mut self, py: Python<'_>) -> PyResult<Batch> {
        detached(py, || self.0.finish()).map(Batch)
    }
}

#[pyclass(frozen)]
struct Batch(arrow::Batch);

#[pymethods]
impl Batch {
    fn stream<'py>(&self, rest: Bound<'py, PyIterator>) -> PyResult<Bound<'py, PyCapsule>> {
        let (py, rest) = (rest.py(), rest.unbind());
        let next = move || {
            call(|py| {
                let batch = rest.bind(py).clone().next().transpose()?;
                batch.map(|batch| Ok(batch.cast::<Self>()?.get().0.clone())).transpose()
            })
        };
        let stream = FFI_ArrowArrayStream::new(arrow::stream(self.0.clone(), next));
        PyCapsule::new_with_value(py, stream, STREAM)
    }

    fn __len__(&self) -> usize {
        self.0.num_rows()
    }
}

#[pyfunction]
fn write_arrow(stream: &Bound<'_, PyCapsule>, path: PathBuf) -> PyResult<u64> {
    let pointer = stream.pointer_checked(Some(STREAM))?;
    // SAFETY: a capsule of this name holds such a stream, which its consumer may move out.
    let owned = unsafe { FFI_ArrowArrayStream::from_raw(pointer.as_ptr().cast()) };
    detached(stream.py(), || arrow::write(RecordBatchStreamReader::try_new(owned)?, &path))
}

#[pyfunction]
fn read_arrow(
    py: Python<'_>,
    paths: Vec<PathBuf>,
    rows: u64,
    columns: usize,
) -> PyResult<Bound<'_, PyCapsule>> {
    let stream = FFI_ArrowArrayStream::new(arrow::read(paths, rows, columns).map_err(raise)?);
    PyCapsule::new_with_value(py, stream, STREAM)
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add("RecordError", module.py().get_type::<RecordError>())?;
    module.add_class::<ColumnStore>()?;
    module.add_class::<TableBatches>()?;
    module.add_class::<Batch>()?;
    module.add_function(wrap_pyfunction!(sniff, module)?)?;
    module.add_function(wrap_pyfunction!(mark_records, module)?)?;
    module.add_function(wrap_pyfunction!(table_head, module)?)?;
    module.add_function(wrap_pyfunction!(survey, module)?)?;
    module.add_function(wrap_pyfunction!(widen_survey, module)?)?;
    module.add_function(wrap_pyfunction!(unseen_survey, module)?)?;
    module.add_function(wrap_pyfunction!(merge_surveys, module)?)?;
    module.add_function(wrap_pyfunction!(infer, module)?)?;
    module.add_function(wrap_pyfunction!(write_arrow, module)?)?;
    module.add_function(wrap_pyfunction!(read_arrow, module)?)
}
