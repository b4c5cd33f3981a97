//! What `refold exec` needs to start a program.

use std::os::fd::{IntoRawFd, RawFd};

use pyo3::prelude::*;
use refold_core::exec;

use crate::raise;

#[pyfunction]
fn exec_runtime() -> &'static [u8] {
    include_bytes!(concat!(env!("OUT_DIR"), "/runtime.so"))
}

#[pyfunction]
fn file_for_runtime() -> PyResult<RawFd> {
    exec::file_for_runtime().map(IntoRawFd::into_raw_fd).map_err(raise)
}

#[pyfunction]
fn fix_addresses(are_fixed: bool) -> PyResult<bool> {
    exec::fix_addresses(are_fixed).map_err(raise)
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(exec_runtime, module)?)?;
    module.add_function(wrap_pyfunction!(file_for_runtime, module)?)?;
    module.add_function(wrap_pyfunction!(fix_addresses, module)?)
}
