//! File tracing.

use std::ffi::OsString;

use pyo3::prelude::*;
use refold_core::trace::{self, Confinement, Stamp, uses};

use crate::raise;

#[pyclass(frozen, module = "refold._core")]
struct Tracer(trace::Tracer);

#[pymethods]
impl Tracer {
    #[new]
    fn new() -> PyResult<Self> {
        trace::Tracer::start(None).map(Self).map_err(raise)
    }

    #[staticmethod]
    fn confining(clock_ahead: i64, is_in_process: bool) -> PyResult<Self> {
        let confinement = Confinement { clock_ahead, is_in_process };
        trace::Tracer::start(Some(confinement)).map(Self).map_err(raise)
    }

    fn attach(&self) -> PyResult<()> {
        self.0.attach().map_err(raise)
    }

    fn made(&self) -> Vec<OsString> {
        self.0.made().into_iter().map(OsString::from).collect()
    }

    fn accesses(&self, only_recent: bool) -> Option<Vec<(OsString, u16, Option<Stamp>)>> {
        let accesses = self.0.accesses(only_recent)?.into_iter();
        Some(accesses.map(|access| (access.path.into(), access.uses, access.stamp)).collect())
    }
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add("EXAMINED", uses::EXAMINED)?;
    module.add("READ", uses::READ)?;
    module.add("EXECUTED", uses::EXECUTED)?;
    module.add("LISTED", uses::LISTED)?;
    module.add("SEARCHED", uses::SEARCHED)?;
    module.add("WRITTEN", uses::WRITTEN)?;
    module.add("CREATED", uses::CREATED)?;
    module.add("CONNECTED", uses::CONNECTED)?;
    module.add("EMPTIED", uses::EMPTIED)?;
    module.add("ALTERED", uses::ALTERED)?;
    module.add("SPARED", uses::SPARED)?;
    module.add_class::<Tracer>()
}
