//! Files' stamps, and whether they are settled.

use std::fs::{self, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use pyo3::prelude::*;
use refold_core::stamp::{Observation, each, fresh};

use crate::{detached, duplicate};

type Stamp = (u32, u64, i128, i128, u64);

fn stamp_of(status: &Metadata) -> Stamp {
    let time = |seconds: i64, nanos: i64| i128::from(seconds) * 1_000_000_000 + i128::from(nanos);
    let (mtime, ctime) =
        (time(status.mtime(), status.mtime_nsec()), time(status.ctime(), status.ctime_nsec()));
    (status.mode(), status.size(), mtime, ctime, status.ino())
}

#[pyfunction]
fn stamp(py: Python<'_>, path: PathBuf) -> PyResult<Stamp> {
    detached(py, || Ok(stamp_of(&fresh(&path, fs::metadata(&path)?))))
}

#[pyfunction]
fn stamps(py: Python<'_>, paths: Vec<PathBuf>, threads: usize) -> Vec<Option<Stamp>> {
    py.detach(|| each(&paths, threads, stamp_of))
}

#[pyfunction]
fn observe(py: Python<'_>, file: &Bound<'_, PyAny>, now: u64) -> PyResult<(Stamp, bool, bool)> {
    let now = SystemTime::UNIX_EPOCH + Duration::from_nanos(now);
    let seen = if let Ok(path) = file.extract::<PathBuf>() {
        detached(py, || Ok(Observation::at(&path, now)?))
    } else {
        let file = duplicate(file)?;
        detached(py, || Ok(Observation::of(&file, now)?))
    }?;
    Ok((stamp_of(&seen.status), seen.is_quiet, seen.is_settled))
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(stamp, module)?)?;
    module.add_function(wrap_pyfunction!(stamps, module)?)?;
    module.add_function(wrap_pyfunction!(observe, module)?)
}
