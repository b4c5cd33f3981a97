//! CSV, JSON Lines and Arrow for `refold sql`.

use std::ffi::CStr;
use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::PathBuf;

use pyo3::prelude::*;
use pyo3::types::PyCapsule;
use refold_core::Result;
use refold_core::chunk::Chunk;
use refold_core::tables::arrow::{self, FFI_ArrowArrayStream, RecordBatchStreamReader};
use refold_core::tables::forms::{self, Forms};
use refold_core::tables::{Fault, Piece, Problem, csv, json};

use crate::scan::Span;
use crate::{call, detached, duplicate, raise};

const STREAM: &CStr = c"arrow_array_stream";

/// Line, kind of fault, and the number of fields where that is the fault.
type Trouble = Option<(u64, &'static str, usize)>;
/// The texts that mean NULL, whether they do in quotes, and the decimal separator.
type Values = (Vec<String>, bool, char);
type Sightings = Vec<(String, u64, String)>;

#[derive(FromPyObject)]
struct Layout {
    delimiter: String,
    quote: String,
    escape: String,
    comment: String,
    crlf: bool,
    names: Vec<String>,
    preamble: usize,
    pad: bool,
    drop: bool,
}

impl From<Layout> for csv::Layout {
    fn from(given: Layout) -> Self {
        let Layout { crlf, preamble, pad, drop, .. } = given;
        let [delimiter, quote, escape, comment] =
            [given.delimiter, given.quote, given.escape, given.comment].map(|s| s.bytes().next());
        let (delimiter, width) = (delimiter.unwrap_or_default(), given.names.len().max(1));
        Self { delimiter, quote, escape, comment, crlf, width, preamble, pad, drop }
    }
}

fn csv_values((nulls, quoted_nulls, point): Values) -> csv::Values {
    let nulls = nulls.into_iter().map(String::into_bytes).collect();
    csv::Values { nulls, quoted_nulls, point: point as u8 }
}

fn with_piece<T: Send>(
    file: &Bound<'_, PyAny>,
    (offset, size, chunks): Span,
    work: impl FnOnce(&Piece) -> Result<T> + Send,
) -> PyResult<T> {
    let (py, file) = (file.py(), duplicate(file)?);
    detached(py, || work(&Piece { file: &file, offset, size, chunks: &Chunk::decode(&chunks)? }))
}

fn buffered(
    out: File,
    write: impl FnOnce(&mut BufWriter<File>) -> Result<Option<Problem>>,
) -> Result<Trouble> {
    let mut out = BufWriter::with_capacity(256 << 10, out);
    let problem = write(&mut out)?;
    out.flush()?;
    Ok(trouble(problem))
}

fn trouble(problem: Option<Problem>) -> Trouble {
    problem.map(|Problem { line, fault }| match fault {
        Fault::Fields(count) => (line, "fields", count),
        Fault::Quote => (line, "quote", 0),
        Fault::LineEnd => (line, "line end", 0),
        Fault::Comment => (line, "comment", 0),
        Fault::Encoding => (line, "encoding", 0),
        Fault::TooLong => (line, "too long", 0),
        Fault::NotAnObject => (line, "not an object", 0),
        Fault::TooManyKeys => (line, "too many keys", 0),
        Fault::Value => (line, "value", 0),
    })
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

fn sightings(forms: &Forms) -> Sightings {
    forms.seen.iter().map(|seen| (text(&seen.form), seen.line, text(&seen.example))).collect()
}

#[pyfunction]
fn mark_records(
    py: Python<'_>,
    open: Py<PyAny>,
    chunks: &[u8],
    layout: Layout,
    earlier: &[u8],
) -> PyResult<(Vec<u8>, Vec<u8>)> {
    let open = |some: std::ops::Range<usize>| {
        Ok(call(|py| duplicate(open.call1(py, (some.start, some.end))?.bind(py)))?)
    };
    detached(py, || {
        let mut chunks = Chunk::decode(chunks)?;
        let memo = csv::mark_records(open, &mut chunks, &layout.into(), earlier)?;
        Ok((Chunk::encode(&chunks), memo))
    })
}

#[pyfunction]
fn survey_csv(
    file: &Bound<'_, PyAny>,
    span: Span,
    layout: Layout,
    values: Values,
) -> PyResult<(u64, [bool; 5], Vec<Sightings>, Trouble)> {
    let values = csv_values(values);
    let found = with_piece(file, span, |piece| csv::survey(piece, &layout.into(), &values))?;
    let flags =
        [found.has_records, found.multiline, found.quoted, found.other_quotes, found.empty_rows];
    Ok((found.lines, flags, found.columns.iter().map(sightings).collect(), trouble(found.problem)))
}

#[pyclass]
struct CsvColumns(csv::Columns);

#[pymethods]
impl CsvColumns {
    #[staticmethod]
    fn of(types: Vec<String>, values: Values) -> Option<Self> {
        csv::Columns::new(&types, csv_values(values)).map(Self)
    }

    fn add(
        &mut self,
        file: &Bound<'_, PyAny>,
        span: Span,
        layout: Layout,
        places: Vec<Option<usize>>,
    ) -> PyResult<bool> {
        with_piece(file, span, |piece| self.0.add(piece, &layout.into(), &places))
    }

    fn finish(&mut self, py: Python<'_>) -> PyResult<Batch> {
        detached(py, || self.0.finish()).map(Batch)
    }
}

#[pyclass(frozen)]
struct Batch(arrow::Batch);

#[pymethods]
impl Batch {
    fn stream<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyCapsule>> {
        let stream = FFI_ArrowArrayStream::new(arrow::one_batch(self.0.clone()));
        PyCapsule::new_with_value(py, stream, STREAM)
    }

    fn __len__(&self) -> usize {
        self.0.num_rows()
    }
}

#[pyfunction]
fn project_csv(
    file: &Bound<'_, PyAny>,
    span: Span,
    layout: Layout,
    columns: Vec<Option<usize>>,
    values: Values,
    out: &Bound<'_, PyAny>,
) -> PyResult<Trouble> {
    let (out, layout) = (duplicate(out)?, layout.into());
    with_piece(file, span, |piece| {
        buffered(out, |out| csv::project(piece, &layout, &columns, &csv_values(values), out))
    })
}

#[pyfunction]
fn copy_lines(file: &Bound<'_, PyAny>, span: Span, out: &Bound<'_, PyAny>) -> PyResult<Trouble> {
    let out = duplicate(out)?;
    with_piece(file, span, |piece| buffered(out, |out| piece.copy_lines(out)))
}

/// Parent, key, the counts of values, objects and arrays, literals, and the forms of strings.
type PlaceFields = (usize, Option<String>, [u64; 3], Vec<&'static str>, Sightings);

#[pyfunction]
fn survey_json(file: &Bound<'_, PyAny>, span: Span) -> PyResult<(u64, Vec<PlaceFields>, Trouble)> {
    let (places, outcome) = with_piece(file, span, json::survey)?;
    let fields = |place: &json::Place| {
        let seen = json::LITERALS.into_iter().zip(place.literals).filter(|(_, seen)| *seen);
        let (key, literals) =
            (place.key.as_deref().map(text), seen.map(|(text, _)| text).collect());
        let counts = [place.values, place.objects, place.arrays];
        (place.parent, key, counts, literals, sightings(&place.strings))
    };
    Ok((outcome.clone().unwrap_or(0), places.iter().map(fields).collect(), trouble(outcome.err())))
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
    module.add("TEXT_FORM", text(forms::TEXT))?;
    module.add("MOST_FORMS", forms::MOST_FORMS)?;
    module.add("MOST_JSON_PLACES", json::MOST_PLACES)?;
    module.add_class::<CsvColumns>()?;
    module.add_class::<Batch>()?;
    module.add_function(wrap_pyfunction!(mark_records, module)?)?;
    module.add_function(wrap_pyfunction!(survey_csv, module)?)?;
    module.add_function(wrap_pyfunction!(project_csv, module)?)?;
    module.add_function(wrap_pyfunction!(copy_lines, module)?)?;
    module.add_function(wrap_pyfunction!(survey_json, module)?)?;
    module.add_function(wrap_pyfunction!(write_arrow, module)?)?;
    module.add_function(wrap_pyfunction!(read_arrow, module)?)
}
