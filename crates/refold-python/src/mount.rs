//! Mounts of snapshots.

use std::path::PathBuf;
use std::sync::Arc;

use pyo3::prelude::*;
use refold_core::snapshot::{self, Time};

use crate::snapshot::{Entry, Reader, Work, encoded};
use crate::{call, detached};

fn warner(warn: Py<PyAny>) -> Box<dyn Fn(String) + Send + Sync> {
    Box::new(move |message| drop(call(|py| warn.call1(py, (message,)).map(drop))))
}

#[pyclass(frozen, module = "refold._core")]
struct MountedFolders(Arc<snapshot::Folders>);

#[pymethods]
impl MountedFolders {
    #[staticmethod]
    fn read_only(reader: &Reader, roots: Py<PyAny>, warn: Py<PyAny>) -> Self {
        let roots = Box::new(move || {
            let roots: Vec<(String, i64, Entry, bool)> = call(|py| roots.call0(py)?.extract(py))?;
            let root = |(id, seconds, Entry(entry), is_latest)| snapshot::Root {
                id,
                time: Time { seconds, nanos: 0 },
                entry,
                is_latest,
            };
            Ok(roots.into_iter().map(root).collect())
        });
        Self(snapshot::Folders::read_only(reader.0.clone(), roots, warner(warn)).into())
    }

    #[staticmethod]
    fn writable(
        py: Python<'_>,
        reader: &Reader,
        root: Entry,
        seconds: i64,
        staging: PathBuf,
        warn: Py<PyAny>,
    ) -> PyResult<Self> {
        let (reader, taken) = (reader.0.clone(), Time { seconds, nanos: 0 });
        let open = || snapshot::Folders::writable(reader, root.0, taken, &staging, warner(warn));
        Ok(Self(detached(py, open)?.into()))
    }

    fn has_changes(&self, py: Python<'_>) -> bool {
        py.detach(|| self.0.has_changes())
    }

    fn tidy(&self, py: Python<'_>) -> bool {
        py.detach(|| self.0.tidy())
    }

    fn save_ahead(&self, py: Python<'_>, work: &Work) -> PyResult<u64> {
        detached(py, || self.0.save_ahead(&work.0))
    }

    fn freeze(&self, py: Python<'_>) -> Vec<String> {
        py.detach(|| self.0.freeze())
    }

    fn forget_saves(&self, py: Python<'_>) {
        py.detach(|| self.0.forget_saves());
    }

    fn save(&self, py: Python<'_>, work: &Work) -> PyResult<(Vec<u8>, u8, i64, i64, u64)> {
        let saved = detached(py, || self.0.save(&work.0))?;
        Ok((encoded(&saved.root), saved.format, saved.more_files, saved.more_size, saved.stored))
    }
}

#[pyclass(frozen, module = "refold._core")]
struct Mount(snapshot::Mount);

#[pymethods]
impl Mount {
    #[new]
    fn new(py: Python<'_>, folders: &MountedFolders, at: PathBuf) -> PyResult<Self> {
        detached(py, || Ok(Self(snapshot::Mount::new(folders.0.clone(), &at)?)))
    }

    fn serve(&self, py: Python<'_>) -> PyResult<()> {
        detached(py, || Ok(self.0.serve()?))
    }

    fn unmount(&self, py: Python<'_>) -> PyResult<()> {
        detached(py, || Ok(self.0.unmount()?))
    }
}

#[pyfunction]
fn sync_file_system(py: Python<'_>, folder: PathBuf) -> PyResult<()> {
    detached(py, || Ok(refold_core::folders::sync_file_system(&folder)?))
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(sync_file_system, module)?)?;
    module.add_class::<MountedFolders>()?;
    module.add_class::<Mount>()
}
