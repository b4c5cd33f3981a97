//! A table's rows from version to version.

use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use refold_core::tables::rows::{self, Selection, TableFile, Tracker, Version};
use refold_core::tables::{ColumnFollower, Survey, decode, encode};

use crate::scan::Follower;
use crate::tables::{ColumnStore, GivenPiece};
use crate::{ChangedError, call, detached, duplicate, raise};

#[pyclass(frozen)]
pub struct RowVersion(pub Arc<Version>);

#[pymethods]
impl RowVersion {
    #[new]
    fn new(py: Python<'_>, path: PathBuf) -> PyResult<Self> {
        detached(py, || Ok(Self(Version::open(&path)?.into())))
    }

    #[getter]
    fn id(&self) -> Option<u64> {
        self.0.id()
    }

    #[getter]
    fn base_id(&self) -> Option<u64> {
        self.0.base_id()
    }

    #[getter]
    fn keys(&self) -> &[String] {
        self.0.keys()
    }

    #[getter]
    fn rows(&self) -> u32 {
        self.0.rows()
    }

    fn live(&self) -> RowSelection {
        RowSelection(Selection::live(&self.0).into())
    }

    fn earlier(&self, id: u64) -> Option<RowSelection> {
        Some(RowSelection(Selection::earlier(&self.0, id)?.into()))
    }

    fn delta(&self, since: u64, until: u64) -> Option<(RowSelection, RowSelection)> {
        Some(Selection::delta(&self.0, since, until)?.map(|one| RowSelection(one.into())).into())
    }

    fn in_order(&self, py: Python<'_>, results: Vec<PathBuf>, path: PathBuf) -> PyResult<u64> {
        detached(py, || self.0.in_order(&results, &path))
    }
}

#[pyclass(frozen)]
struct RowSelection(Arc<Selection>);

#[pymethods]
impl RowSelection {
    #[getter]
    fn rows(&self) -> u64 {
        self.0.rows()
    }

    #[getter]
    fn parts(&self) -> usize {
        self.0.count_parts()
    }

    fn matching(
        &self,
        py: Python<'_>,
        condition: &[u8],
        store: &ColumnStore,
        threads: usize,
    ) -> PyResult<Self> {
        detached(py, || Ok(Self(self.0.matching(condition, &store.0, threads)?.into())))
    }

    fn pieces(&self, most: usize) -> PyResult<Vec<SelectedRows>> {
        Ok(self.0.pieces(most).map_err(raise)?.into_iter().map(SelectedRows).collect())
    }
}

#[pyclass(frozen)]
pub struct SelectedRows(pub rows::SelectedRows);

#[pymethods]
impl SelectedRows {
    #[getter]
    fn rows(&self) -> u64 {
        self.0.rows()
    }

    #[getter]
    fn parts(&self) -> usize {
        self.0.count_parts()
    }

    #[getter]
    fn size(&self) -> u64 {
        self.0.size()
    }

    #[getter]
    fn partition(&self) -> &str {
        self.0.partition()
    }

    fn texts(
        &self,
        py: Python<'_>,
        keys: Vec<String>,
        store: &ColumnStore,
    ) -> PyResult<Vec<Vec<String>>> {
        detached(py, || self.0.texts(&keys, &store.0))
    }
}

/// A whole file, whose opener gives a context manager, and its partition.
#[derive(FromPyObject)]
struct GivenFile(GivenPiece, String);

impl GivenFile {
    fn take(self) -> refold_core::Result<TableFile> {
        let entering = |open: Py<PyAny>| {
            move |some: Range<usize>| {
                Ok(call(|py| {
                    let manager = open.bind(py).call1((some.start, some.end))?;
                    let file = duplicate(&manager.call_method0("__enter__")?);
                    manager.call_method1("__exit__", (py.None(), py.None(), py.None())).and(file)
                })?)
            }
        };
        Ok(TableFile::new(self.0.take_with(entering)?, self.1))
    }
}

/// Raises `ChangedError` with the number of a file that has changed.
fn on_files<T: Send>(
    py: Python<'_>,
    files: Vec<GivenFile>,
    work: impl FnOnce(&[TableFile]) -> refold_core::Result<T> + Send,
) -> PyResult<T> {
    let files: Vec<_> = detached(py, || files.into_iter().map(GivenFile::take).collect())?;
    detached(py, || work(&files)).map_err(|error| {
        files.iter().position(TableFile::has_changed).map_or(error, ChangedError::new_err)
    })
}

#[pyclass(frozen)]
struct RowTracker(Arc<Tracker>);

#[pymethods]
impl RowTracker {
    #[new]
    fn new(
        store: &ColumnStore,
        last: Option<&RowVersion>,
        seed: u64,
        effort: &[u8],
        folder: PathBuf,
        threads: usize,
    ) -> PyResult<Self> {
        let effort = decode(effort).map_err(raise)?;
        let last = last.map(|last| Arc::clone(&last.0));
        Ok(Self(Tracker::new(Arc::clone(&store.0), last, seed, effort, folder, threads).into()))
    }

    fn compares(&self, py: Python<'_>, keys: Vec<String>) -> bool {
        py.detach(|| self.0.compares(&keys))
    }

    fn follower(
        &self,
        py: Python<'_>,
        store: &ColumnStore,
        layout: &[u8],
        keys: Vec<String>,
        partition: String,
    ) -> PyResult<Option<Follower>> {
        detached(py, || {
            let found = ColumnFollower::new(decode(layout)?, keys, Arc::clone(&store.0))?;
            Ok(found.map(|one| Follower(Box::new(one.tracking(Arc::clone(&self.0), partition)))))
        })
    }

    fn must_read(&self, py: Python<'_>, file: GivenFile, keys: Vec<String>) -> PyResult<bool> {
        detached(py, || self.0.must_read(&file.take()?, &keys))
    }

    fn is_mostly_new(&self, size: u64) -> bool {
        self.0.is_mostly_new(size)
    }

    fn advance(
        &self,
        py: Python<'_>,
        files: Vec<GivenFile>,
        keys: Vec<String>,
        id: u64,
        path: PathBuf,
    ) -> PyResult<Option<RowVersion>> {
        let version = on_files(py, files, |files| self.0.advance(files, &keys, id, &path))?;
        Ok(version.map(|version| RowVersion(version.into())))
    }

    fn base(
        &self,
        py: Python<'_>,
        files: Vec<GivenFile>,
        keys: Vec<String>,
        id: u64,
        path: PathBuf,
    ) -> PyResult<RowVersion> {
        on_files(py, files, |files| Ok(RowVersion(self.0.base(files, &keys, id, &path)?.into())))
    }

    fn sketch(&self, path: PathBuf) -> PyResult<RowVersion> {
        Ok(RowVersion(self.0.sketch(&path).map_err(raise)?.into()))
    }
}

#[pyfunction]
fn patch_survey(
    py: Python<'_>,
    head: &[u8],
    records: &[u8],
    delta: [PyBackedBytes; 3],
) -> PyResult<Option<Vec<u8>>> {
    detached(py, || {
        let [old, added, removed] = delta.each_ref().map(|one| decode::<Survey>(one));
        let patched =
            decode::<Survey>(head)?.patched(decode(records)?, [&old?, &added?, &removed?]);
        patched.as_ref().map(encode).transpose()
    })
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<RowVersion>()?;
    module.add_class::<RowSelection>()?;
    module.add_class::<SelectedRows>()?;
    module.add_class::<RowTracker>()?;
    module.add_function(wrap_pyfunction!(patch_survey, module)?)
}
