//! An engine with its background thread, from start to orderly end.

use crate::engine::Engine;
use crate::progress::Progress;
use crate::{Error, ErrorKind, Result};
use std::sync::Arc;
use std::thread::JoinHandle;

/// An engine, and the process that it belongs to.
pub(crate) struct Shared {
    progress: Progress<Engine>,
    process: u32,
}

impl Shared {
    /// A forked child has our sockets but not our thread, and perhaps a lock that nobody will release.
    /// It must touch neither.
    pub fn progress(&self) -> Result<&Progress<Engine>> {
        if uet_udp::process_id() == self.process {
            return Ok(&self.progress);
        }
        Err(Error::invalid(format!(
            "this belongs to process {}, from which this one was forked: make a new group in the child",
            self.process
        )))
    }
}

pub(crate) struct Runtime {
    pub shared: Arc<Shared>,
    thread: Option<JoinHandle<()>>,
}

impl Runtime {
    pub fn start(engine: Engine) -> Result<Self> {
        let bell = engine.doorbell();
        let shared =
            Arc::new(Shared { progress: Progress::new(engine, bell), process: uet_udp::process_id() });
        let served = shared.clone();
        let thread =
            std::thread::Builder::new().name("uet-progress".into()).spawn(move || served.progress.serve());
        let thread = thread.map_err(|error| {
            Error::new(ErrorKind::System, format!("cannot start the progress thread: {error}"))
        })?;
        Ok(Self { shared, thread: Some(thread) })
    }

    /// Uses the engine in a way that gives it no new work.
    pub fn inspect<R>(&self, look: impl FnOnce(&mut Engine) -> R) -> Result<R> {
        Ok(self.shared.progress()?.inspect(look))
    }

    pub fn change<R>(&self, change: impl FnOnce(&mut Engine) -> R) -> Result<R> {
        Ok(self.shared.progress()?.change(change))
    }
}

impl Drop for Runtime {
    fn drop(&mut self) {
        let Ok(progress) = self.shared.progress() else { return std::mem::forget(self.thread.take()) };
        progress.block_on(Engine::close, |engine, ()| engine.may_leave().then_some(()));
        progress.stop();
        // A waker that owns the last handle drops it on the progress thread, which cannot wait for itself.
        if let Some(thread) =
            self.thread.take().filter(|thread| thread.thread().id() != std::thread::current().id())
        {
            let _ = thread.join();
        }
    }
}
