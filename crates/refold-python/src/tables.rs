//! Text files as tables, and Arrow. Layouts, options, surveys and columns cross over as JSON.

use std::ffi::CStr;
use std::path::PathBuf;

use pyo3::create_exception;
use pyo3::exceptions::PyException;
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use pyo3::types::{PyCapsule, PyIterator};
use refold_core::chunk::Chunk;
use refold_core::tables::arrow::{self, FFI_ArrowArrayStream, RecordBatchStreamReader};
use refold_core::tables::{self, Blocks, Layout, Piece, Stop, Survey, csv, decode, encode};

use crate::scan::Span;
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

#[pyfunction]
fn mark_records(
    py: Python<'_>,
    open: Py<PyAny>,
    chunks: &[u8],
    layout: &[u8],
    earlier: &[u8],
) -> PyResult<(Vec<u8>, Vec<u8>)> {
    let open = |some: std::ops::Range<usize>| {
        Ok(call(|py| duplicate(open.call1(py, (some.start, some.end))?.bind(py)))?)
    };
    detached(py, || {
        let (mut chunks, layout) = (Chunk::decode(chunks)?, decode::<Layout>(layout)?);
        let (quoting, lead) = layout.quoting()?;
        let memo = csv::mark_records(open, &mut chunks, quoting, lead, earlier)?;
        Ok((Chunk::encode(&chunks), memo))
    })
}

#[pyclass]
struct TablePiece(Blocks, Layout);

#[pymethods]
impl TablePiece {
    #[new]
    fn new(file: &Bound<'_, PyAny>, span: Span, layout: &[u8]) -> PyResult<Self> {
        let ((offset, size, chunks), file) = (span, duplicate(file)?);
        let (chunks, layout) =
            (Chunk::decode(&chunks).map_err(raise)?, decode(layout).map_err(raise)?);
        Ok(Self(Blocks::new(Piece { file, offset, size, chunks }, &layout).map_err(raise)?, layout))
    }

    fn survey(&mut self, py: Python<'_>, options: &[u8]) -> PyResult<Vec<u8>> {
        detached(py, || encode(&Survey::of(&mut self.0, &self.1, &decode(options)?)?))
    }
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
struct TableParser(tables::Parser);

#[pymethods]
impl TableParser {
    #[new]
    fn new(columns: &[u8]) -> PyResult<Self> {
        Ok(Self(tables::Parser::new(decode(columns).map_err(raise)?)))
    }

    fn add(
        &mut self,
        py: Python<'_>,
        records: &mut TablePiece,
        constants: Vec<Option<String>>,
        first_line: i64,
        most: usize,
    ) -> PyResult<bool> {
        let (parser, TablePiece(blocks, layout)) = (&mut self.0, records);
        match py.detach(|| parser.add(blocks, layout, &constants, first_line, most)) {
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
fn read_arrow(py: Python<'_>, paths: Vec<PathBuf>, rows: u64) -> PyResult<Bound<'_, PyCapsule>> {
    let stream = FFI_ArrowArrayStream::new(arrow::read(paths, rows).map_err(raise)?);
    PyCapsule::new_with_value(py, stream, STREAM)
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add("RecordError", module.py().get_type::<RecordError>())?;
    module.add_class::<TablePiece>()?;
    module.add_class::<TableParser>()?;
    module.add_class::<Batch>()?;
    module.add_function(wrap_pyfunction!(sniff, module)?)?;
    module.add_function(wrap_pyfunction!(mark_records, module)?)?;
    module.add_function(wrap_pyfunction!(unseen_survey, module)?)?;
    module.add_function(wrap_pyfunction!(merge_surveys, module)?)?;
    module.add_function(wrap_pyfunction!(infer, module)?)?;
    module.add_function(wrap_pyfunction!(write_arrow, module)?)?;
    module.add_function(wrap_pyfunction!(read_arrow, module)?)
}
