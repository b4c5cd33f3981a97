//! Scanning and trees. Lists of chunks cross the boundary encoded, as `bytes`.

use std::fs::File;
use std::path::PathBuf;

use pyo3::exceptions::{PyIndexError, PyValueError};
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use pyo3::types::PyBytes;
use refold_core::chunk::{Chunk, Chunker, Isa};
use refold_core::digest::Digest;
use refold_core::paced::Paced;
use refold_core::scan::{self, Codec, Means};
use refold_core::tree;

use crate::{detached, duplicate};

fn codec(name: &str) -> PyResult<Codec> {
    match name {
        "gzip" => Ok(Codec::Gzip),
        "zstd" => Ok(Codec::Zstd),
        "bzip2" => Ok(Codec::Bzip2),
        _ => Err(PyValueError::new_err(format!("unknown codec {name}"))),
    }
}

#[pyclass(frozen, module = "refold._core")]
pub struct Device(pub &'static dyn scan::Device);

#[pymethods]
impl Device {
    #[staticmethod]
    fn gpu(py: Python<'_>) -> PyResult<Self> {
        detached(py, scan::gpu).map(Self)
    }

    #[getter]
    fn name(&self) -> &str {
        self.0.name()
    }

    #[getter]
    fn is_software(&self) -> bool {
        self.0.is_software()
    }

    #[getter]
    fn scanned(&self) -> u64 {
        self.0.scanned()
    }
}

#[pyclass(frozen, module = "refold._core")]
pub struct Follower(pub Box<dyn scan::Follower + Send>);

impl Follower {
    fn get(&self) -> &dyn scan::Follower {
        &*self.0
    }
}

/// The size of chunks, alone or with a seed.
#[derive(FromPyObject)]
enum Rule {
    Plain(usize),
    Seeded(usize, Option<u64>),
}

impl Rule {
    fn chunker(self) -> Chunker {
        match self {
            Self::Plain(size) => Chunker::new(size),
            Self::Seeded(size, seed) => Chunker::with_seed(size, seed),
        }
    }
}

#[pyfunction]
#[pyo3(signature = (file, size, rule, earlier, threads, device=None, follower=None))]
fn scan_plain(
    file: &Bound<'_, PyAny>,
    size: u64,
    rule: Rule,
    earlier: &[u8],
    threads: usize,
    device: Option<&Device>,
    follower: Option<&Follower>,
) -> PyResult<Vec<u8>> {
    let (py, file, chunker) = (file.py(), duplicate(file)?, rule.chunker());
    let means = Means {
        threads,
        device: device.map(|device| device.0),
        follower: follower.map(Follower::get),
    };
    detached(py, || {
        Ok(Chunk::encode(&scan::scan(&file, size, chunker, &Chunk::decode(earlier)?, means)?))
    })
}

#[pyfunction]
#[pyo3(signature = (file, size, rule, earlier, threads, device=None, follower=None))]
fn scan_appended(
    file: &Bound<'_, PyAny>,
    size: u64,
    rule: Rule,
    earlier: &[u8],
    threads: usize,
    device: Option<&Device>,
    follower: Option<&Follower>,
) -> PyResult<Option<(Vec<u8>, u64)>> {
    let (py, file, chunker) = (file.py(), duplicate(file)?, rule.chunker());
    let means = Means {
        threads,
        device: device.map(|device| device.0),
        follower: follower.map(Follower::get),
    };
    detached(py, || {
        let scanned = scan::scan_appended(&file, size, chunker, &Chunk::decode(earlier)?, means)?;
        Ok(scanned.map(|(chunks, read)| (Chunk::encode(&chunks), read)))
    })
}

#[pyfunction]
fn differs_all_over(
    file: &Bound<'_, PyAny>,
    size: u64,
    chunk_size: usize,
    earlier: &[u8],
) -> PyResult<bool> {
    let (py, file, chunker) = (file.py(), duplicate(file)?, Chunker::new(chunk_size));
    detached(py, || scan::differs_all_over(&file, size, chunker, &Chunk::decode(earlier)?))
}

#[pyfunction]
#[pyo3(signature = (file, format, chunk_size, copy, room, follower=None))]
fn scan_compressed(
    file: &Bound<'_, PyAny>,
    format: &str,
    chunk_size: usize,
    copy: PathBuf,
    room: u64,
    follower: Option<&Follower>,
) -> PyResult<Vec<u8>> {
    let (py, file, codec) = (file.py(), duplicate(file)?, codec(format)?);
    detached(py, || {
        let (chunker, mut copy) = (Chunker::new(chunk_size), File::create(copy)?);
        let follower = follower.map(Follower::get);
        Ok(Chunk::encode(&scan::scan_compressed(&file, codec, chunker, &mut copy, room, follower)?))
    })
}

#[pyfunction]
fn decompress(file: &Bound<'_, PyAny>, format: &str, most: u64, copy: PathBuf) -> PyResult<()> {
    let (py, file, codec) = (file.py(), duplicate(file)?, codec(format)?);
    detached(py, || scan::decompress(&file, codec, most, &mut File::create(copy)?))
}

#[pyfunction]
fn decompress_top(file: &Bound<'_, PyAny>, format: &str, most: u64) -> PyResult<Vec<u8>> {
    let (py, file, codec, mut top) = (file.py(), duplicate(file)?, codec(format)?, Vec::new());
    detached(py, || scan::decompress(&file, codec, most, &mut top).map(|()| top))
}

/// Offset, size and chunks.
pub type Span = (u64, u64, PyBackedBytes);

#[pyfunction]
fn read_span<'py>(file: &Bound<'py, PyAny>, span: Span) -> PyResult<Bound<'py, PyBytes>> {
    let (offset, size, chunks) = span;
    let (py, file, wanted) = (file.py(), duplicate(file)?, offset..offset + size);
    PyBytes::new_with(py, size as usize, |mut out| {
        detached(py, || {
            scan::copy_chunks(&file, offset, &Chunk::decode(&chunks)?, wanted, &mut out)
        })?;
        assert!(out.is_empty(), "the chunks do not cover the span");
        Ok(())
    })
}

#[pyfunction]
fn feed_span(
    file: &Bound<'_, PyAny>,
    span: Span,
    start: u64,
    pipe: &Bound<'_, PyAny>,
) -> PyResult<Option<u8>> {
    let (offset, size, chunks) = span;
    let (py, file, mut pipe) = (file.py(), duplicate(file)?, Paced::new(duplicate(pipe)?));
    let wanted = start.min(offset + size)..offset + size;
    detached(py, || scan::copy_chunks(&file, offset, &Chunk::decode(&chunks)?, wanted, &mut pipe))
}

#[pyfunction]
fn collect(pipe: &Bound<'_, PyAny>, file: &Bound<'_, PyAny>) -> PyResult<Digest> {
    let (py, pipe, file) = (pipe.py(), Paced::new(duplicate(pipe)?), duplicate(file)?);
    detached(py, || Ok(refold_core::digest::of_copy(pipe, file)?))
}

#[pyfunction]
fn copy(source: &Bound<'_, PyAny>, target: &Bound<'_, PyAny>) -> PyResult<u64> {
    let (py, mut source, mut target) = (source.py(), duplicate(source)?, duplicate(target)?);
    detached(py, || Ok(std::io::copy(&mut source, &mut target)?))
}

#[pyfunction]
fn new_stretches(py: Python<'_>, earlier: &[u8], chunks: &[u8]) -> PyResult<Vec<(u64, u64)>> {
    detached(py, || Ok(scan::new_stretches(&Chunk::decode(earlier)?, &Chunk::decode(chunks)?)))
}

#[pyfunction]
fn stretches_out_of_place(py: Python<'_>, old: &[u8], new: &[u8]) -> PyResult<Vec<(u64, u64)>> {
    detached(py, || Ok(scan::stretches_out_of_place(&Chunk::decode(old)?, &Chunk::decode(new)?)))
}

/// Digest, mark, and the bounds of its bytes, its items and its children.
type NodeFields = (Digest, u64, (u64, u64), (usize, usize), (usize, usize));

#[pyclass(frozen, module = "refold._core")]
struct Tree(tree::Tree);

#[pymethods]
impl Tree {
    #[staticmethod]
    fn of_lines(py: Python<'_>, chunks: &[u8], complete_lines: bool) -> PyResult<Self> {
        detached(py, || Ok(Self(tree::Tree::of_lines(&Chunk::decode(chunks)?, complete_lines))))
    }

    #[staticmethod]
    fn of_leaves(leaves: Vec<(Digest, u64, u64)>) -> Self {
        Self(tree::Tree::of_leaves(leaves))
    }

    #[getter]
    fn root(&self) -> usize {
        self.0.nodes().len() - 1
    }

    fn node(&self, index: usize) -> PyResult<NodeFields> {
        let node = self.0.nodes().get(index).ok_or_else(|| PyIndexError::new_err(index))?;
        let tree::Node { digest, mark, bytes, items, children } = node;
        let children = (children.start, children.end);
        Ok((*digest, *mark, (bytes.start, bytes.end), (items.start, items.end), children))
    }
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add("INSTRUCTION_SET", Isa::best().name())?;
    module.add("CHUNK_SIZE", Chunker::AVERAGE)?;
    module.add("ENCODED_CHUNK_SIZE", Chunk::ENCODED_LEN)?;
    module.add_function(wrap_pyfunction!(scan_plain, module)?)?;
    module.add_function(wrap_pyfunction!(scan_appended, module)?)?;
    module.add_function(wrap_pyfunction!(scan_compressed, module)?)?;
    module.add_function(wrap_pyfunction!(decompress, module)?)?;
    module.add_function(wrap_pyfunction!(read_span, module)?)?;
    module.add_function(wrap_pyfunction!(feed_span, module)?)?;
    module.add_function(wrap_pyfunction!(collect, module)?)?;
    module.add_function(wrap_pyfunction!(copy, module)?)?;
    module.add_function(wrap_pyfunction!(differs_all_over, module)?)?;
    module.add_function(wrap_pyfunction!(new_stretches, module)?)?;
    module.add_function(wrap_pyfunction!(stretches_out_of_place, module)?)?;
    module.add_function(wrap_pyfunction!(decompress_top, module)?)?;
    module.add_class::<Device>()?;
    module.add_class::<Follower>()?;
    module.add_class::<Tree>()
}
