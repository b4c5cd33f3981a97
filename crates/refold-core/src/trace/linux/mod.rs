//! The supervisor thread.

mod calls;
mod log;
mod seccomp;

use std::io;
use std::sync::mpsc::{Sender, channel};
use std::sync::{Arc, Mutex, PoisonError};

use self::log::Log;
use self::seccomp::Listener;
use super::Access;

pub struct Tracer {
    handover: Sender<Listener>,
    log: Arc<Mutex<Log>>,
}

impl Tracer {
    /// Starts the supervisor. It ends by itself once nothing that carries the filter is left.
    pub fn start() -> io::Result<Self> {
        let (handover, listeners) = channel::<Listener>();
        let log = Arc::new(Mutex::new(Log::default()));
        let shared = Arc::clone(&log);
        std::thread::Builder::new().name("refold-trace".into()).spawn(move || {
            let Ok(listener) = listeners.recv() else { return };
            listener.serve(|call| {
                let mut log = shared.lock().unwrap_or_else(PoisonError::into_inner);
                match calls::decode(call) {
                    Ok(events) => events.into_iter().for_each(|event| log.note(call.pid, event)),
                    Err(calls::Opaque) => log.incomplete = true,
                }
            });
        })?;
        Ok(Self { handover, log })
    }

    /// Traces every process that the calling thread starts. This cannot be undone.
    pub fn attach(&self) -> io::Result<()> {
        let listener = Listener::install(&calls::numbers())?;
        self.handover.send(listener).map_err(|_| io::Error::other("a tracer attaches only once"))
    }

    /// The paths used so far, or `None` if some call could not be observed. `only_recent` leaves
    /// out those that were not used since the last call with it.
    pub fn accesses(&self, only_recent: bool) -> Option<Vec<Access>> {
        let mut log = self.log.lock().unwrap_or_else(PoisonError::into_inner);
        (!log.incomplete).then(|| log.accesses(only_recent))
    }
}
