//! Hadoop Streaming's text protocol.

use std::path::PathBuf;

use pyo3::prelude::*;
use refold_core::chunk::Chunk;
use refold_core::paced::{PIPE_SIZE, Paced};
use refold_core::runs;
use refold_core::streaming::{self, KeyFields, KeySpec, Layout, Order, Partitioner, aggregate};

use crate::runs::{Counts, counts};
use crate::{detached, duplicate};

type Fields = (Vec<u8>, Vec<(usize, usize, usize, usize, bool, bool)>);

fn key_fields((separator, specs): Fields) -> KeyFields {
    let spec = |(start_field, start_char, end_field, end_char, numeric, reverse)| KeySpec {
        start_field,
        start_char,
        end_field,
        end_char,
        numeric,
        reverse,
    };
    KeyFields { separator, specs: specs.into_iter().map(spec).collect() }
}

fn layout((separator, key_fields): (Vec<u8>, usize)) -> Layout {
    Layout { separator, key_fields }
}

#[pyfunction]
fn feed_input(
    file: &Bound<'_, PyAny>,
    offset: u64,
    size: u64,
    chunks: &[u8],
    pipe: &Bound<'_, PyAny>,
) -> PyResult<()> {
    let (py, file, pipe) = (file.py(), duplicate(file)?, Paced::new(duplicate(pipe)?));
    detached(py, || streaming::feed_input(&file, offset, size, &Chunk::decode(chunks)?, pipe))
}

#[pyfunction]
fn collect_lines(
    pipe: &Bound<'_, PyAny>,
    fields: (Vec<u8>, usize),
    separator: &[u8],
    out: PathBuf,
) -> PyResult<Counts> {
    let (py, pipe) = (pipe.py(), Paced::new(duplicate(pipe)?));
    detached(py, || streaming::collect_lines(pipe, &layout(fields), separator, &out).map(counts))
}

#[pyfunction]
fn write_lines(runs: Vec<PathBuf>, file: &Bound<'_, PyAny>) -> PyResult<()> {
    let (py, file) = (file.py(), duplicate(file)?);
    detached(py, || runs.iter().try_for_each(|run| streaming::write_lines(run, &file)))
}

/// Operations on runs whose keys are stored in one order.
#[pyclass(frozen, module = "refold._core")]
struct Records {
    order: Order,
    scratch: PathBuf,
}

#[pymethods]
impl Records {
    #[new]
    fn new(comparator: Option<Fields>, scratch: PathBuf) -> Self {
        Self { order: comparator.map(key_fields).map_or(Order::Bytes, Order::Fields), scratch }
    }

    fn collect(
        &self,
        pipe: &Bound<'_, PyAny>,
        fields: (Vec<u8>, usize),
        out: PathBuf,
    ) -> PyResult<Counts> {
        let (py, pipe, layout) = (pipe.py(), Paced::new(duplicate(pipe)?), layout(fields));
        detached(py, || streaming::collect_sorted(pipe, &layout, &self.order, &self.scratch, &out))
            .map(counts)
    }

    fn feed(&self, runs: Vec<PathBuf>, separator: &[u8], pipe: &Bound<'_, PyAny>) -> PyResult<()> {
        let (py, pipe) = (pipe.py(), Paced::new(duplicate(pipe)?));
        detached(py, || streaming::feed_records(&runs, &self.scratch, &self.order, separator, pipe))
    }

    fn first_foreign_key(
        &self,
        py: Python<'_>,
        run: PathBuf,
        known: PathBuf,
    ) -> PyResult<Option<Vec<u8>>> {
        let stored = detached(py, || runs::first_foreign_key(&run, &known))?;
        Ok(stored.map(|stored| self.order.load(&stored).to_vec()))
    }

    fn partition(
        &self,
        py: Python<'_>,
        runs: Vec<PathBuf>,
        partitioner: Option<Fields>,
        outs: Vec<PathBuf>,
    ) -> PyResult<Vec<Counts>> {
        let partitioner =
            partitioner.map(key_fields).map_or(Partitioner::Hash, Partitioner::Fields);
        let choose = |stored: &[u8]| partitioner.choose(self.order.load(stored), outs.len());
        let totals = detached(py, || runs::partition(&runs, &self.scratch, &outs, &choose))?;
        Ok(totals.into_iter().map(counts).collect())
    }

    fn aggregate(&self, py: Python<'_>, runs: Vec<PathBuf>, out: PathBuf) -> PyResult<Counts> {
        detached(py, || aggregate::combine(&runs, &self.scratch, &self.order, &out).map(counts))
    }

    fn report_aggregates(
        &self,
        py: Python<'_>,
        runs: Vec<PathBuf>,
        separator: &[u8],
        out: PathBuf,
    ) -> PyResult<Counts> {
        detached(py, || aggregate::reduce(&runs, &self.scratch, &self.order, separator, &out))
            .map(counts)
    }
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add("PIPE_SIZE", PIPE_SIZE)?;
    module.add_function(wrap_pyfunction!(feed_input, module)?)?;
    module.add_function(wrap_pyfunction!(collect_lines, module)?)?;
    module.add_function(wrap_pyfunction!(write_lines, module)?)?;
    module.add_class::<Records>()
}
