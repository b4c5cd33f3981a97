//! Answers for each line.

use std::sync::{Mutex, MutexGuard, PoisonError};

use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use refold_core::answers::log::{self, Entry};
use refold_core::answers::{self, CsvField, JsonField};

use crate::tables::quoting_of;
use crate::{detached, duplicate};

/// The bytes, the offset to start at, and the number of the first line.
type Block = (PyBackedBytes, usize, u64);
/// Each question with its record's span and line.
type Questions = Vec<(Vec<u8>, (usize, usize), u64)>;
/// The fields of `answers::Rendered`.
type Rendered = (Vec<u8>, usize, usize, Vec<usize>, bool);

fn block((bytes, start, first_line): &Block) -> answers::Block<'_> {
    answers::Block { bytes, start: *start, first_line: *first_line }
}

#[pyclass(frozen, module = "refold._core")]
struct Shape(answers::Shape);

#[pymethods]
impl Shape {
    #[staticmethod]
    fn lines(layout: Option<&[u8]>) -> PyResult<Self> {
        Ok(Self(
            layout.map(quoting_of).transpose()?.map_or(answers::Shape::Lines, answers::Shape::Csv),
        ))
    }

    #[staticmethod]
    fn csv_field(
        layout: &[u8],
        width: usize,
        field: usize,
        into: usize,
        json: bool,
    ) -> PyResult<Self> {
        let quoting = quoting_of(layout)?;
        Ok(Self(answers::Shape::CsvField(CsvField { quoting, width, field, into, json })))
    }

    #[staticmethod]
    fn json_field(field: String, into: String, json: bool) -> Self {
        Self(answers::Shape::JsonField(JsonField { field, into, json }))
    }

    fn whole(&self, py: Python<'_>, bytes: &[u8], most: usize) -> (usize, usize) {
        py.detach(|| self.0.whole(bytes, most))
    }

    fn refusal(&self, answers: Vec<PyBackedBytes>) -> Option<(usize, &'static str)> {
        answers.iter().enumerate().find_map(|(at, answer)| Some((at, self.0.refusal(answer)?)))
    }
}

/// The lock is taken only without the GIL, since its holder may call back into Python.
#[pyclass(frozen, module = "refold._core")]
struct AnswerIndex(Mutex<answers::Index>);

impl AnswerIndex {
    fn lock(&self) -> MutexGuard<'_, answers::Index> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[pymethods]
impl AnswerIndex {
    #[new]
    fn new() -> Self {
        Self(Mutex::default())
    }

    fn attach(&self, file: &Bound<'_, PyAny>) -> PyResult<usize> {
        let (py, file) = (file.py(), duplicate(file)?);
        Ok(py.detach(|| self.lock().attach(file)))
    }

    fn detach(&self, py: Python<'_>, log: usize) {
        py.detach(|| self.lock().detach(log));
    }

    fn entries(&self, log: usize, start: u64, visit: &Bound<'_, PyAny>) -> PyResult<()> {
        let file = visit.py().detach(|| self.lock().log(log)?.try_clone())?;
        log::scan(&file, start, |_, entry| visit.call1((entry.question, entry.answer)).map(drop))
            .map(drop)
    }

    fn count(&self, py: Python<'_>) -> usize {
        py.detach(|| self.lock().count())
    }

    fn used(&self, py: Python<'_>) -> (usize, u64) {
        py.detach(|| {
            let index = self.lock();
            (index.used, index.used_bytes)
        })
    }

    fn load(
        &self,
        py: Python<'_>,
        log: usize,
        start: u64,
        is_stale: Option<Py<PyAny>>,
    ) -> PyResult<(u64, bool)> {
        let is_stale = |answer: &[u8]| match &is_stale {
            Some(call) => Python::attach(|py| call.call1(py, (answer,))?.is_truthy(py)),
            None => Ok(false),
        };
        let scanned = py.detach(|| self.lock().load(log, start, is_stale))?;
        Ok((scanned.end, scanned.damaged))
    }

    fn append(
        &self,
        py: Python<'_>,
        log: usize,
        questions: Vec<PyBackedBytes>,
        answers: Vec<PyBackedBytes>,
    ) -> PyResult<()> {
        let entries = questions.iter().zip(&answers);
        let entries: Vec<_> =
            entries.map(|(question, answer)| Entry { question, answer }).collect();
        detached(py, || self.lock().append(log, &entries))
    }

    fn current(
        &self,
        py: Python<'_>,
        log: usize,
        start: u64,
        only_used: bool,
        visit: Py<PyAny>,
    ) -> PyResult<()> {
        let visit = |entry: Entry, is_used: bool| match only_used && !is_used {
            true => Ok(()),
            false => Python::attach(|py| visit.call1(py, (entry.question, entry.answer)).map(drop)),
        };
        py.detach(|| self.lock().current(log, start, visit)).map(drop)
    }

    fn get(&self, py: Python<'_>, question: &[u8]) -> PyResult<Option<Vec<u8>>> {
        detached(py, || self.lock().get(question))
    }

    fn missing(
        &self,
        py: Python<'_>,
        shape: &Shape,
        given: Block,
        most: usize,
    ) -> PyResult<(Questions, usize)> {
        let mut questions = Vec::new();
        let ask = |question: &[u8], span, line| questions.push((question.to_vec(), span, line));
        let end = detached(py, || self.lock().missing(&shape.0, block(&given), most, ask))?;
        Ok((questions, end))
    }

    fn forget_asked(&self, py: Python<'_>) {
        py.detach(|| self.lock().forget_asked());
    }

    fn render(
        &self,
        py: Python<'_>,
        shape: &Shape,
        given: Block,
        threads: usize,
    ) -> PyResult<Rendered> {
        let done = detached(py, || self.lock().render(&shape.0, block(&given), threads))?;
        Ok((done.output, done.end, done.records, done.lacking, done.waits))
    }
}

#[pyfunction]
fn encode_answer(question: &[u8], answer: &[u8]) -> Vec<u8> {
    let mut bytes = Vec::new();
    Entry { question, answer }.encode(&mut bytes);
    bytes
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add("LONGEST_LINE", log::LONGEST)?;
    module.add_function(wrap_pyfunction!(encode_answer, module)?)?;
    module.add_class::<Shape>()?;
    module.add_class::<AnswerIndex>()
}
