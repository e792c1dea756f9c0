//! Telling an event loop which requests have ended. The progress thread does so, and must never take the GIL.

use pyo3::prelude::*;
use std::io::{Read, Write};
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Wake, Waker};

/// The socket holds one byte while there are tokens, and none otherwise.
struct Queue {
    tokens: Mutex<Vec<u64>>,
    reader: UnixStream,
    writer: UnixStream,
}

impl Queue {
    fn tokens(&self) -> MutexGuard<'_, Vec<u64>> {
        self.tokens.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// The tokens of the wakers that have been woken, and a descriptor that is readable while there are any.
#[pyclass(frozen)]
pub struct WakeQueue(Arc<Queue>);

#[pymethods]
impl WakeQueue {
    #[new]
    fn new() -> PyResult<Self> {
        let (reader, writer) = UnixStream::pair()?;
        Ok(Self(Arc::new(Queue { tokens: Mutex::default(), reader, writer })))
    }

    fn fileno(&self) -> RawFd {
        self.0.reader.as_raw_fd()
    }

    fn waker(&self, token: u64) -> TokenWaker {
        TokenWaker(Waker::from(Arc::new(Entry { queue: self.0.clone(), token })))
    }

    fn take(&self) -> PyResult<Vec<u64>> {
        let mut tokens = self.0.tokens();
        if !tokens.is_empty() {
            (&self.0.reader).read_exact(&mut [0])?;
        }
        Ok(std::mem::take(&mut tokens))
    }
}

/// Puts its token into its queue when it is woken.
#[pyclass(frozen)]
pub struct TokenWaker(pub Waker);

struct Entry {
    queue: Arc<Queue>,
    token: u64,
}

impl Wake for Entry {
    fn wake(self: Arc<Self>) {
        let mut tokens = self.queue.tokens();
        if tokens.is_empty() {
            // The socket is empty and both of its ends are open, so this neither blocks nor fails.
            let _ = (&self.queue.writer).write_all(&[0]);
        }
        tokens.push(self.token);
    }
}
