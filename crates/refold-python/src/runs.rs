//! Sorted runs.

use std::path::PathBuf;

use pyo3::prelude::*;
use refold_core::runs::{self, Earlier, Totals};

use crate::detached;

pub type Counts = (u64, u64);

pub fn counts(totals: Totals) -> Counts {
    (totals.keys, totals.bytes)
}

#[pyfunction]
fn merge_runs(
    py: Python<'_>,
    runs: Vec<PathBuf>,
    scratch: PathBuf,
    out: PathBuf,
) -> PyResult<Counts> {
    detached(py, || runs::merge(&runs, &scratch, &out).map(counts))
}

#[pyfunction]
fn sift_runs(
    py: Python<'_>,
    runs: Vec<PathBuf>,
    earlier: Option<(usize, usize, Vec<PathBuf>, PathBuf)>,
    settled: PathBuf,
    contested: PathBuf,
) -> PyResult<Option<(Counts, Counts)>> {
    let earlier =
        earlier.map(|(start, end, removed, merged)| Earlier { added: start..end, removed, merged });
    let sifted = detached(py, || runs::sift(&runs, earlier.as_ref(), &settled, &contested))?;
    Ok(sifted.map(|(settled, contested)| (counts(settled), counts(contested))))
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(merge_runs, module)?)?;
    module.add_function(wrap_pyfunction!(sift_runs, module)?)
}
