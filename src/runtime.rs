//! An engine with its background thread, from start to orderly end.

use crate::engine::Engine;
use crate::metrics;
use crate::progress::Progress;
use std::sync::{Arc, OnceLock};
use std::thread::JoinHandle;
use uet_core::Counters;
use uet_driver::{Error, ErrorKind, Result};

/// An engine, and the process that it belongs to.
pub(crate) struct Shared {
    progress: Progress<Engine>,
    process: u32,
    has_thread: bool,
}

impl Shared {
    /// Whether a thread of ours makes progress, or the program's event loop, which has asked for the descriptor.
    pub fn is_polled(&self) -> bool {
        self.has_thread
            || self.progress().is_ok_and(|progress| progress.inspect(|engine| engine.has_descriptors()))
    }

    /// A forked child has neither our sockets nor our thread, and perhaps a lock that nobody will release.
    pub fn progress(&self) -> Result<&Progress<Engine>> {
        if uet_udp::process_id() == self.process {
            return Ok(&self.progress);
        }
        Err(Error::invalid(format!(
            "this belongs to process {}, from which this one was forked: make a new group or endpoint in the child",
            self.process
        )))
    }
}

pub(crate) struct Runtime {
    pub shared: Arc<Shared>,
    thread: Option<JoinHandle<()>>,
    metrics: OnceLock<metrics::Server>,
}

impl Runtime {
    pub fn start(engine: Engine, has_thread: bool) -> Result<Self> {
        let link = engine.driver().link().doorbell();
        let shared = Arc::new(Shared {
            progress: Progress::new(engine, link),
            process: uet_udp::process_id(),
            has_thread,
        });
        if !has_thread {
            return Ok(Self { shared, thread: None, metrics: OnceLock::new() });
        }
        let served = shared.clone();
        match std::thread::Builder::new().name("uet-progress".into()).spawn(move || served.progress.serve()) {
            Ok(thread) => Ok(Self { shared, thread: Some(thread), metrics: OnceLock::new() }),
            Err(error) => {
                Err(Error::new(ErrorKind::System, format!("cannot start the progress thread: {error}")))
            }
        }
    }

    /// Uses the engine in a way that gives it no new work.
    pub fn inspect<R>(&self, look: impl FnOnce(&mut Engine) -> R) -> Result<R> {
        Ok(self.shared.progress()?.inspect(look))
    }

    pub fn change<R>(&self, change: impl FnOnce(&mut Engine) -> R) -> Result<R> {
        Ok(self.shared.progress()?.change(change))
    }

    /// They are all 0 in a forked child.
    pub fn counters(&self) -> Counters {
        self.inspect(|engine| engine.driver().protocol().counters()).unwrap_or_default()
    }

    /// Serves the metrics for as long as the engine runs.
    pub fn keep(&self, server: Result<metrics::Server>) {
        match server {
            Ok(server) => _ = self.metrics.set(server),
            // The job is worth more than its metrics.
            Err(error) => tracing::warn!("{error}"),
        }
    }
}

impl Drop for Runtime {
    fn drop(&mut self) {
        let Ok(progress) = self.shared.progress() else {
            return std::mem::forget((self.thread.take(), self.metrics.take()));
        };
        progress.block_on(Engine::close, |engine, ()| engine.is_closed().then_some(()));
        progress.stop();
        // A waker that owns the last handle drops it on the progress thread, which cannot wait for itself.
        if let Some(thread) = self.thread.take()
            && thread.thread().id() != std::thread::current().id()
        {
            let _ = thread.join();
        }
    }
}
