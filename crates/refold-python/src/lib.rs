//! `refold._core`: conversions between Python and `refold-core`, and no logic.
//! Whatever touches bulk data releases the GIL. `python/refold/_core.pyi` documents each name.

mod answers;
mod exec;
mod memory;
#[cfg(target_os = "linux")]
mod mount;
mod parquet;
mod rows;
mod runs;
mod scan;
mod snapshot;
mod stamp;
mod streaming;
mod tables;
mod trace;

use std::fs::File;
use std::io;
use std::os::fd::{BorrowedFd, RawFd};
use std::path::PathBuf;

use pyo3::create_exception;
use pyo3::exceptions::{PyException, PyOSError};
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use refold_core::digest::Digest;
use refold_core::{Error, Result};

create_exception!(refold._core, ChangedError, PyException);
create_exception!(refold._core, InvalidError, PyException);

fn raise(error: impl Into<Error>) -> PyErr {
    match error.into() {
        error @ Error::Changed => ChangedError::new_err(error.to_string()),
        Error::Invalid(message) => InvalidError::new_err(message),
        Error::Io(error) => match error.raw_os_error() {
            // Given a number, Python picks the subclass and sets `errno`.
            Some(number) => {
                let text = error.to_string();
                let cause = text.split(" (os error").next().unwrap_or_default().to_owned();
                PyOSError::new_err((number, cause))
            }
            None => error.downcast().unwrap_or_else(|error| PyOSError::new_err(error.to_string())),
        },
    }
}

fn detached<T: Send>(py: Python<'_>, work: impl FnOnce() -> Result<T> + Send) -> PyResult<T> {
    py.detach(work).map_err(raise)
}

/// Calls Python from the core, on any thread. `raise` finds its exception again.
fn call<T>(body: impl FnOnce(Python<'_>) -> PyResult<T>) -> io::Result<T> {
    let outcome = Python::try_attach(body).ok_or_else(|| io::Error::other("Python is exiting"))?;
    outcome.map_err(io::Error::other)
}

/// A duplicate of an open Python file's descriptor.
fn duplicate(file: &Bound<'_, PyAny>) -> PyResult<File> {
    let fd: RawFd = file.call_method0("fileno")?.extract()?;
    // SAFETY: `fileno` raises on a closed file, and the GIL is held, so it is still open.
    let borrowed = unsafe { BorrowedFd::borrow_raw(fd) };
    Ok(borrowed.try_clone_to_owned().map_err(raise)?.into())
}

#[pyfunction]
#[pyo3(signature = (*parts))]
fn digest(parts: Vec<PyBackedBytes>) -> Digest {
    refold_core::digest::of_parts(parts.iter().map(|part| &part[..]))
}

#[pyfunction]
fn digest_file(py: Python<'_>, path: PathBuf) -> PyResult<Digest> {
    detached(py, || Ok(refold_core::digest::of_file(&path)?))
}

#[pyfunction]
fn exchange(a: PathBuf, b: PathBuf) -> PyResult<()> {
    refold_core::folders::exchange(&a, &b).map_err(raise)
}

#[pyfunction]
fn sync(py: Python<'_>, file: &Bound<'_, PyAny>) -> PyResult<()> {
    let file = match file.extract::<RawFd>() {
        Ok(fd @ 0..) => {
            // SAFETY: the number is not -1. If it names no open file, duplicating it fails.
            let borrowed = unsafe { BorrowedFd::borrow_raw(fd) };
            borrowed.try_clone_to_owned().map_err(raise)?.into()
        }
        _ => duplicate(file)?,
    };
    detached(py, || Ok(refold_core::folders::sync(&file)?))
}

#[pymodule]
fn _core(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add("VERSION", env!("CARGO_PKG_VERSION"))?;
    module.add("SOURCES", env!("REFOLD_SOURCES"))?;
    module.add("ChangedError", module.py().get_type::<ChangedError>())?;
    module.add("InvalidError", module.py().get_type::<InvalidError>())?;
    module.add_function(wrap_pyfunction!(digest, module)?)?;
    module.add_function(wrap_pyfunction!(digest_file, module)?)?;
    module.add_function(wrap_pyfunction!(exchange, module)?)?;
    module.add_function(wrap_pyfunction!(sync, module)?)?;
    answers::register(module)?;
    exec::register(module)?;
    memory::register(module)?;
    #[cfg(target_os = "linux")]
    mount::register(module)?;
    parquet::register(module)?;
    scan::register(module)?;
    rows::register(module)?;
    runs::register(module)?;
    snapshot::register(module)?;
    stamp::register(module)?;
    streaming::register(module)?;
    tables::register(module)?;
    trace::register(module)
}
