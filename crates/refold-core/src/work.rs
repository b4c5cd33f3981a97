//! What a long operation shares with its caller: threads, progress, and a way to stop it.

use std::io;
use std::path::Path;
use std::sync::Mutex;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use crate::scan::Device;
use crate::{Error, Result};

#[derive(Default)]
pub struct Work {
    pub(crate) threads: usize,
    pub(crate) device: Option<&'static dyn Device>,
    total: AtomicU64,
    done: AtomicU64,
    stopped: AtomicBool,
}

impl Work {
    pub fn new(threads: usize) -> Self {
        Self { threads: threads.max(1), ..Self::default() }
    }

    pub fn on(self, device: Option<&'static dyn Device>) -> Self {
        Self { device, ..self }
    }

    /// The bytes done, and the bytes to do.
    pub fn progress(&self) -> (u64, u64) {
        (self.done.load(Relaxed), self.total.load(Relaxed))
    }

    pub fn stop(&self) {
        self.stopped.store(true, Relaxed);
    }

    pub(crate) fn expect(&self, bytes: u64) {
        self.total.fetch_add(bytes, Relaxed);
    }

    /// Fails once the work has been stopped.
    pub(crate) fn advance(&self, bytes: u64) -> Result<()> {
        self.done.fetch_add(bytes, Relaxed);
        if self.stopped.load(Relaxed) { Err(io::Error::other("stopped").into()) } else { Ok(()) }
    }

    /// Runs `job` once on each thread. The first failure stops the others, and is the outcome.
    pub(crate) fn on_all_threads(&self, job: impl Fn() -> Result<()> + Sync) -> Result<()> {
        let failure = Mutex::new(None);
        let run = || {
            if let Err(error) = job() {
                failure.lock().unwrap().get_or_insert(error);
                self.stop();
            }
        };
        std::thread::scope(|scope| {
            for _ in 1..self.threads {
                scope.spawn(run);
            }
            run();
        });
        failure.into_inner().unwrap().map_or(Ok(()), Err)
    }

    /// The values come in no particular order.
    pub(crate) fn each<T, V: Send>(
        &self,
        items: impl IntoIterator<Item = T, IntoIter: Send>,
        job: impl Fn(T) -> Result<V> + Sync,
    ) -> Result<Vec<V>> {
        let (items, values) = (Mutex::new(items.into_iter()), Mutex::new(Vec::new()));
        self.on_all_threads(|| {
            while let Some(item) = next(&items) {
                self.advance(0)?;
                let value = job(item)?;
                values.lock().unwrap().push(value);
            }
            Ok(())
        })?;
        Ok(values.into_inner().unwrap())
    }
}

/// In a `while let`, the lock would be held for the loop's body.
pub(crate) fn next<I: Iterator>(shared: &Mutex<I>) -> Option<I::Item> {
    shared.lock().unwrap().next()
}

/// Neighbours in groups of about `most` bytes.
pub(crate) fn batches<T>(
    mut items: impl Iterator<Item = T>,
    most: u64,
    size: impl Fn(&T) -> u64,
) -> impl Iterator<Item = Vec<T>> {
    std::iter::from_fn(move || {
        let (mut batch, mut total) = (Vec::new(), 0);
        while total < most
            && let Some(item) = items.next()
        {
            // Even an empty file takes system calls.
            total += size(&item).max(4096);
            batch.push(item);
        }
        (!batch.is_empty()).then_some(batch)
    })
}

/// For a failure on one of the user's own files.
pub(crate) fn cannot<'a>(verb: &'a str, path: &'a Path) -> impl Fn(io::Error) -> Error + 'a {
    move |error| Error::Invalid(format!("cannot {verb} {}: {}", path.display(), cause(&error)))
}

fn cause(error: &io::Error) -> String {
    error.to_string().split(" (os error").next().unwrap_or_default().to_owned()
}
