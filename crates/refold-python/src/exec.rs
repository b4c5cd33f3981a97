//! What `refold exec` needs to start a program.

use pyo3::prelude::*;

use crate::raise;

#[pyfunction]
fn exec_runtime() -> &'static [u8] {
    include_bytes!(concat!(env!("OUT_DIR"), "/runtime.so"))
}

#[pyfunction]
fn fix_addresses(are_fixed: bool) -> PyResult<bool> {
    refold_core::addresses::fix(are_fixed).map_err(raise)
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(exec_runtime, module)?)?;
    module.add_function(wrap_pyfunction!(fix_addresses, module)?)
}
