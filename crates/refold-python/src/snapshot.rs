//! Snapshots. The store is a Python object, which the core's threads call.

use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use pyo3::types::PyBytes;
use refold_core::chunk::Chunk;
use refold_core::digest::Digest;
use refold_core::snapshot;

use crate::scan::Device;
use crate::{call, detached, duplicate};

struct Store {
    object: Py<PyAny>,
    gap: u64,
}

impl snapshot::Store for Store {
    fn list(&self, folder: &str) -> io::Result<Vec<(String, u64)>> {
        let files: Vec<(PathBuf, u64, f64)> =
            call(|py| self.object.call_method1(py, "list", (folder,))?.extract(py))?;
        Ok(files.into_iter().map(|(name, size, _)| (name.display().to_string(), size)).collect())
    }

    fn read(&self, path: &str, range: Range<u64>) -> io::Result<Option<Bytes>> {
        let bytes: Option<PyBackedBytes> = call(|py| {
            let read = self.object.call_method1(py, "read", (path, range.start, range.end))?;
            Ok(read.extract(py)?)
        })?;
        Ok(bytes.map(Bytes::from_owner))
    }

    fn write(&self, path: &str, bytes: &[u8]) -> io::Result<()> {
        call(|py| self.object.call_method1(py, "write", (path, PyBytes::new(py, bytes))).map(drop))
    }

    fn delete(&self, path: &str) -> io::Result<()> {
        call(|py| self.object.call_method1(py, "delete", (path,)).map(drop))
    }

    fn gap(&self) -> u64 {
        self.gap
    }
}

#[pyclass(frozen, module = "refold._core")]
pub struct Work(pub snapshot::Work);

#[pymethods]
impl Work {
    #[new]
    fn new(threads: usize, device: Option<&Device>) -> Self {
        Self(snapshot::Work::new(threads).on(device.map(|device| device.0)))
    }

    fn progress(&self) -> (u64, u64) {
        self.0.progress()
    }

    fn stop(&self) {
        self.0.stop();
    }
}

#[pyclass(frozen, from_py_object, module = "refold._core")]
#[derive(Clone)]
pub struct Entry(pub snapshot::Entry);

#[pymethods]
impl Entry {
    #[staticmethod]
    fn root(bytes: &[u8]) -> Option<Self> {
        snapshot::Entry::root(bytes).map(Self)
    }

    #[getter]
    fn name(&self) -> &[u8] {
        &self.0.name
    }

    #[getter]
    fn mode(&self) -> u32 {
        self.0.mode
    }

    #[getter]
    fn size(&self) -> u64 {
        self.0.content.size
    }

    #[getter]
    fn head(&self) -> &[u8] {
        &self.0.head[..self.0.content.size.min(4) as usize]
    }

    #[getter]
    fn digest(&self) -> Digest {
        self.0.content.digest()
    }

    fn has_xattrs_of(&self, other: &Self) -> bool {
        self.0.xattrs == other.0.xattrs
    }
}

pub fn encoded(entry: &snapshot::Entry) -> Vec<u8> {
    let mut bytes = Vec::new();
    entry.encode(&mut bytes);
    bytes
}

fn unwrapped(entries: Vec<Entry>) -> Vec<snapshot::Entry> {
    entries.into_iter().map(|entry| entry.0).collect()
}

#[pyclass(frozen, module = "refold._core")]
struct StoredFile(snapshot::OpenFile);

#[pymethods]
impl StoredFile {
    fn chunks(&self, py: Python<'_>) -> PyResult<Vec<u8>> {
        detached(py, || Ok(Chunk::encode(&self.0.chunks()?)))
    }

    fn copy(&self, start: u64, end: u64, file: &Bound<'_, PyAny>) -> PyResult<bool> {
        let (py, file) = (file.py(), duplicate(file)?);
        detached(py, || self.0.copy(start..end, &file))
    }
}

#[pyclass(frozen, module = "refold._core")]
pub struct Reader(pub Arc<snapshot::Reader>);

/// Its root, format, files and size, the bytes read and stored, the paths left out, and any damage.
type Created = (Vec<u8>, u8, u64, u64, u64, u64, Vec<PathBuf>, bool);
/// Its files and size, and the paths that are lost, in the way, without attributes, and copied.
type Restored = (u64, u64, Vec<PathBuf>, Vec<PathBuf>, Vec<PathBuf>, Vec<PathBuf>);
/// Damaged files, missing files, and each root's lost paths.
type Verified = (Vec<String>, Vec<String>, Vec<Vec<std::ffi::OsString>>);

#[pymethods]
impl Reader {
    #[new]
    fn new(store: &Bound<'_, PyAny>) -> PyResult<Self> {
        let (object, gap) = (store.clone().unbind(), store.getattr("gap")?.extract()?);
        let open = || snapshot::Reader::open(Arc::new(Store { object, gap }));
        Ok(Self(Arc::new(detached(store.py(), open)?)))
    }

    fn listing(&self, py: Python<'_>, folder: &Entry) -> PyResult<Option<Vec<Entry>>> {
        let listing = detached(py, || self.0.listing(&folder.0))?;
        Ok(listing.map(|entries| entries.into_iter().map(Entry).collect()))
    }

    fn content(&self, py: Python<'_>, entry: &Entry) -> PyResult<Option<Vec<u8>>> {
        detached(py, || self.0.content(&entry.0.content))
    }

    fn open(&self, py: Python<'_>, file: &Entry) -> PyResult<Option<StoredFile>> {
        let chunks = detached(py, || self.0.chunks(&file.0.content))?;
        Ok(chunks.map(|chunks| StoredFile(snapshot::OpenFile::new(self.0.clone(), chunks))))
    }

    fn create(
        &self,
        py: Python<'_>,
        top: PathBuf,
        earlier: Option<(Entry, bool)>,
        exclude: Option<Py<PyAny>>,
        work: &Work,
    ) -> PyResult<Created> {
        let exclude = exclude.map(|exclude| {
            move |path: &Path, is_folder: bool| {
                call(|py| exclude.call1(py, (path.as_os_str(), is_folder))?.is_truthy(py))
            }
        });
        let trusts_stamps = earlier.as_ref().is_some_and(|(_, trusts)| *trusts);
        let made = detached(py, || {
            let earlier = earlier.as_ref().map(|(root, _)| &root.0);
            let exclude = exclude.as_ref().map(|exclude| exclude as snapshot::Exclude);
            snapshot::create(&self.0, &top, earlier, trusts_stamps, exclude, &work.0)
        })?;
        let snapshot::Created { root, format, files, size, read, stored, skipped, met_damage } =
            made;
        Ok((encoded(&root), format, files, size, read, stored, skipped, met_damage))
    }

    fn restore(
        &self,
        py: Python<'_>,
        root: &Entry,
        only: Vec<Vec<u8>>,
        target: PathBuf,
        overwrite: bool,
        work: &Work,
    ) -> PyResult<Restored> {
        let restore = || snapshot::restore(&self.0, &root.0, &only, &target, overwrite, &work.0);
        let done = detached(py, restore)?;
        Ok((done.files, done.size, done.lost, done.in_the_way, done.without_xattrs, done.copied))
    }

    fn verify(
        &self,
        py: Python<'_>,
        roots: Vec<Entry>,
        repair: bool,
        work: &Work,
    ) -> PyResult<Verified> {
        detached(py, || {
            let lost = snapshot::check_packs(&self.0, &work.0)?;
            let paths = snapshot::lost_paths(&self.0, &unwrapped(roots), &work.0)?;
            if repair {
                snapshot::repair(&self.0, &lost, &work.0)?;
            }
            let spelt = |paths: Vec<PathBuf>| paths.into_iter().map(Into::into).collect();
            Ok((lost.damaged, lost.missing, paths.into_iter().map(spelt).collect()))
        })
    }

    fn has_all(&self, py: Python<'_>, root: &Entry, work: &Work) -> PyResult<bool> {
        detached(py, || snapshot::has_all(&self.0, &root.0, &work.0))
    }

    fn sweep(&self, py: Python<'_>, roots: Vec<Entry>, work: &Work) -> PyResult<u64> {
        detached(py, || snapshot::sweep(&self.0, &unwrapped(roots), &work.0))
    }
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<Work>()?;
    module.add_class::<Entry>()?;
    module.add_class::<StoredFile>()?;
    module.add_class::<Reader>()
}
