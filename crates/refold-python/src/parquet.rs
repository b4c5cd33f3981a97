//! Parquet footers, and the leaves that they describe.

use std::path::PathBuf;

use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use pyo3::types::{PyBytes, PyTuple};
use refold_core::digest::{Digest, of_parts};
use refold_core::parquet::{Field, Footer, Value};

use crate::{detached, duplicate, raise};

#[pyclass(frozen, module = "refold._core")]
struct ParquetFooter(Footer);

#[pymethods]
impl ParquetFooter {
    #[new]
    fn new(py: Python<'_>, encoded: PyBackedBytes, offset: u64) -> PyResult<Self> {
        detached(py, || Footer::parse(&encoded, offset)).map(Self)
    }

    fn schema_digest(&self) -> Digest {
        self.0.schema_digest()
    }

    fn fields<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        fields(py, &self.0.fields())
    }

    fn rows(&self) -> Vec<u64> {
        self.0.rows()
    }

    fn bounds<'py>(&self, py: Python<'py>, column: usize) -> PyResult<Vec<Bound<'py, PyAny>>> {
        let each = self.0.bounds(column).into_iter().map(|bounds| {
            let (least, most) = bounds.extremes.unzip();
            (value(py, least)?, value(py, most)?, bounds.nulls).into_bound_py_any(py)
        });
        each.collect()
    }

    fn ranges(&self, group: usize, columns: Vec<usize>) -> PyResult<Vec<(u64, u64)>> {
        let ranges = self.0.leaf(group, &columns).map_err(raise)?.ranges();
        Ok(ranges.into_iter().map(|range| (range.start, range.end)).collect())
    }

    fn digests(
        &self,
        file: &Bound<'_, PyAny>,
        groups: Vec<usize>,
        columns: Vec<usize>,
    ) -> PyResult<Vec<Digest>> {
        let own = duplicate(file)?;
        let digest = |&group: &usize| self.0.leaf(group, &columns)?.digest(&own);
        detached(file.py(), || groups.iter().map(digest).collect())
    }

    fn write_excerpt(
        &self,
        file: &Bound<'_, PyAny>,
        group: usize,
        columns: Vec<usize>,
        path: PathBuf,
    ) -> PyResult<()> {
        let own = duplicate(file)?;
        detached(file.py(), || self.0.leaf(group, &columns)?.write(&own, &path))
    }
}

fn fields<'py>(py: Python<'py>, some: &[Field]) -> PyResult<Bound<'py, PyTuple>> {
    let each = some.iter().map(|Field(name, id, inner)| Ok((name, id, fields(py, inner)?)));
    PyTuple::new(py, each.collect::<PyResult<Vec<_>>>()?)
}

fn value(py: Python<'_>, value: Option<Value>) -> PyResult<Bound<'_, PyAny>> {
    match value {
        Some(Value::Integer(number)) => number.into_bound_py_any(py),
        Some(Value::Float(number)) => number.into_bound_py_any(py),
        Some(Value::Bytes(bytes)) => Ok(PyBytes::new(py, &bytes).into_any()),
        None => Ok(py.None().into_bound(py)),
    }
}

#[pyfunction]
fn file_outlines(files: Vec<(PyBackedBytes, Vec<Digest>, u64)>) -> Vec<(Digest, u64, u64)> {
    let outline = |(context, leaves, size): (PyBackedBytes, Vec<Digest>, u64)| {
        let mark = leaves.first().and_then(|leaf| leaf.first_chunk().copied()).unwrap_or_default();
        (of_parts([&context[..], leaves.as_flattened()]), u64::from_le_bytes(mark), size)
    };
    files.into_iter().map(outline).collect()
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(file_outlines, module)?)?;
    module.add_class::<ParquetFooter>()
}
