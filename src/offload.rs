//! Running a blocking call for an asynchronous caller, under any executor.

use uet_driver::{Error, ErrorKind, Result};

/// Starts `call` on a thread of its own. If the future is dropped, the call runs to its end and its result is
/// dropped on that thread.
pub(crate) fn offload<T: Send + 'static, F: FnOnce() -> Result<T> + Send + 'static>(
    call: F,
) -> impl Future<Output = Result<T>> + Send + 'static + use<T, F> {
    let (sender, receiver) = futures_channel::oneshot::channel();
    let spawned =
        std::thread::Builder::new().name("uet-blocking".into()).spawn(move || _ = sender.send(call()));
    async move {
        spawned.map_err(|error| Error::new(ErrorKind::System, format!("cannot start a thread: {error}")))?;
        receiver
            .await
            .unwrap_or_else(|_| Err(Error::new(ErrorKind::Internal, "uet panicked: please report it")))
    }
}
