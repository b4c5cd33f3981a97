//! The supervisor thread.

mod calls;
mod clock;
mod confine;
mod log;
mod paths;
mod seccomp;
mod sockets;

use std::io;
use std::path::PathBuf;
use std::sync::mpsc::{Sender, channel};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use libc::seccomp_notif;

use self::confine::Confiner;
use self::log::Log;
use self::paths::Paths;
use self::seccomp::{Listener, Reply};
use self::sockets::Sockets;
use super::{Access, Confinement};

pub struct Tracer {
    handover: Sender<Listener>,
    supervisor: Arc<Mutex<Supervisor>>,
    confinement: Option<Confinement>,
}

impl Tracer {
    /// Starts the supervisor. It ends by itself once nothing that carries the filter is left.
    pub fn start(confinement: Option<Confinement>) -> io::Result<Self> {
        let (handover, listeners) = channel::<Listener>();
        let confiner = confinement.map(Confiner::new);
        let log = Log::new(confiner.is_some());
        let supervisor = Supervisor { log, confiner, ..Supervisor::default() };
        let supervisor = Arc::new(Mutex::new(supervisor));
        let shared = Arc::clone(&supervisor);
        let is_in_process = confinement.is_some_and(|rules| rules.is_in_process);
        std::thread::Builder::new().name("refold-trace".into()).spawn(move || {
            let Ok(listener) = listeners.recv() else { return };
            listener.serve(|call| {
                let is_refolds = call.pid == listener.installer && !is_in_process;
                if is_refolds { Reply::Continue } else { locked(&shared).decide(call) }
            });
        })?;
        Ok(Self { handover, supervisor, confinement })
    }

    /// Traces every process that the calling thread starts. This cannot be undone.
    pub fn attach(&self) -> io::Result<()> {
        let mut numbers = calls::numbers();
        if self.confinement.is_some_and(|rules| rules.clock_ahead != 0) {
            numbers.extend(clock::CALLS);
        }
        let listener = Listener::install(&numbers)?;
        self.handover.send(listener).map_err(|_| io::Error::other("a tracer attaches only once"))
    }

    /// The paths used so far, or `None` if some call could not be observed. `only_recent` leaves
    /// out those that were not used since the last call with it.
    pub fn accesses(&self, only_recent: bool) -> Option<Vec<Access>> {
        let Supervisor { log, confiner, .. } = &mut *locked(&self.supervisor);
        confiner.iter().flat_map(Confiner::spared).for_each(|path| log.note_spared(path));
        (!log.incomplete).then(|| log.accesses(only_recent))
    }

    /// The paths at which the commands put something where nothing was.
    pub fn made(&self) -> Vec<PathBuf> {
        locked(&self.supervisor).paths.made().cloned().collect()
    }
}

fn locked(supervisor: &Mutex<Supervisor>) -> MutexGuard<'_, Supervisor> {
    supervisor.lock().unwrap_or_else(PoisonError::into_inner)
}

#[derive(Default)]
struct Supervisor {
    paths: Paths,
    sockets: Sockets,
    log: Log,
    confiner: Option<Confiner>,
}

impl Supervisor {
    fn decide(&mut self, call: &seccomp_notif) -> Reply {
        if let Some(reply) = self.confiner.as_mut().and_then(|one| one.clock.answer(call)) {
            return reply;
        }
        let Ok(decoded) = calls::decode(call) else {
            self.log.incomplete = true;
            return Reply::Continue;
        };
        let events: Vec<_> = decoded
            .into_iter()
            .filter_map(|event| self.sockets.sift(event))
            .map(|event| self.paths.resolve(call.pid, event))
            .collect();
        for event in &events {
            self.log.note(call.pid, event);
        }
        let confined = self.confiner.as_mut().map(|one| one.decide(call.pid, &events, &self.paths));
        let reply = confined.unwrap_or(Reply::Continue);
        if matches!(reply, Reply::Continue) {
            events.iter().for_each(|event| self.paths.note(event));
        }
        reply
    }
}
