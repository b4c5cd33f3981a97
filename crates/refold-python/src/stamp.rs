//! Files' stamps, and whether they are settled.

use std::fs::{self, Metadata};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use pyo3::prelude::*;
use pyo3::types::PyTuple;
use refold_core::digest::of_parts;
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

/// Each of the `files` is a tuple that starts with a path and a stamp.
#[pyfunction]
fn tokens(here: PathBuf, files: Vec<Bound<'_, PyTuple>>) -> PyResult<Vec<String>> {
    let token = |file: &Bound<'_, PyTuple>| {
        let path: PathBuf = file.get_item(0)?.extract()?;
        let is_url = path.as_os_str().as_bytes().windows(3).any(|three| three == b"://");
        let path = if is_url { path } else { here.join(path) };
        let (mode, size, mtime, ctime, inode) =
            file.get_item(1)?.extract::<Option<Stamp>>()?.unwrap_or_default();
        let numbers = [mode.into(), size.into(), mtime, ctime, inode.into()].map(i128::to_le_bytes);
        let digest = of_parts([path.as_os_str().as_bytes(), numbers.as_flattened()]);
        let start = digest.first_chunk().copied().map_or(0, u128::from_le_bytes);
        Ok(format!("{:024x}", start >> 32))
    };
    files.iter().map(token).collect()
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
    module.add_function(wrap_pyfunction!(tokens, module)?)?;
    module.add_function(wrap_pyfunction!(observe, module)?)
}
