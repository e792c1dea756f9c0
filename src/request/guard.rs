//! One request on one engine.

use crate::engine::{Engine, Output, RequestKey, Work};
use crate::runtime::Shared;
use std::sync::Arc;
use uet_driver::Result;

/// Retires a request when dropped, unless its result has been taken.
pub(super) struct RequestGuard {
    pub shared: Arc<Shared>,
    pub key: Option<RequestKey>,
}

impl Drop for RequestGuard {
    fn drop(&mut self) {
        if let Some(key) = self.key
            && let Ok(progress) = self.shared.progress()
        {
            // The result is dropped here, outside the lock, since it may hold the last handle to a shared buffer.
            drop(progress.change(|engine| engine.retire(key)));
        }
    }
}

/// Runs a request to its end. It needs no guard: a panic can leave it only after the engine has ended all requests.
pub(crate) fn block_on(shared: &Shared, work: Work) -> Result<Output> {
    let start = |engine: &mut Engine| engine.start(work, false).inspect(|&key| engine.begin_blocking(key));
    shared.progress()?.block_on(start, |engine, started| match started {
        Ok(key) => engine.take_result(*key),
        Err(error) => Some(Err(error.clone())),
    })
}
