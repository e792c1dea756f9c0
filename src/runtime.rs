//! An engine with its background thread, from start to orderly end.

use crate::engine::Engine;
use crate::progress::Progress;
use crate::{Error, ErrorKind, Result};
use std::sync::Arc;
use std::thread::JoinHandle;

pub(crate) struct Runtime {
    pub progress: Arc<Progress<Engine>>,
    thread: Option<JoinHandle<()>>,
}

impl Runtime {
    pub fn start(engine: Engine) -> Result<Self> {
        let bell = engine.doorbell();
        let progress = Arc::new(Progress::new(engine, bell));
        let served = progress.clone();
        let thread = std::thread::Builder::new().name("uet-progress".into()).spawn(move || served.serve());
        let thread = thread.map_err(|error| {
            Error::new(ErrorKind::System, format!("cannot start the progress thread: {error}"))
        })?;
        Ok(Self { progress, thread: Some(thread) })
    }
}

impl Drop for Runtime {
    fn drop(&mut self) {
        self.progress.block_on(Engine::close, |engine, ()| engine.may_leave().then_some(()));
        self.progress.stop();
        // A waker that owns the last handle drops it on the progress thread, which cannot wait for itself.
        if let Some(thread) =
            self.thread.take().filter(|thread| thread.thread().id() != std::thread::current().id())
        {
            let _ = thread.join();
        }
    }
}
