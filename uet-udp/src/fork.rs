//! Keeping sockets from forked children, such as a data loader's workers. Linux has no close-on-fork flag, and a
//! child that held a socket would hold its port after the parent had closed it.

use crate::sys::process_id;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use std::cell::RefCell;
use std::collections::BTreeSet;
use std::io::{PipeReader, PipeWriter};
use std::os::fd::{AsFd, AsRawFd, RawFd};
use std::sync::{Mutex, MutexGuard, Once, PoisonError};

/// How long a parent waits for its child to let go, which a debugger may have stopped.
const MAX_WAIT: Timespec = Timespec { tv_sec: 1, tv_nsec: 0 };

static DESCRIPTORS: Mutex<BTreeSet<RawFd>> = Mutex::new(BTreeSet::new());

/// What the forking thread holds from before the fork until after it, in both processes.
struct Fork {
    descriptors: MutexGuard<'static, BTreeSet<RawFd>>,
    /// The child closes its writing end once it has let go of the sockets.
    pipe: Option<(PipeReader, PipeWriter)>,
}

thread_local! {
    static FORK: RefCell<Option<Fork>> = const { RefCell::new(None) };
}

fn lock() -> MutexGuard<'static, BTreeSet<RawFd>> {
    DESCRIPTORS.lock().unwrap_or_else(PoisonError::into_inner)
}

extern "C" fn before_fork() {
    let descriptors = lock();
    let pipe = if descriptors.is_empty() { None } else { std::io::pipe().ok() };
    let _ = FORK.try_with(|fork| fork.replace(Some(Fork { descriptors, pipe })));
}

extern "C" fn in_parent() {
    if let Ok(Some(Fork { pipe: Some((reader, writer)), .. })) = FORK.try_with(RefCell::take) {
        drop(writer);
        let _ = poll(&mut [PollFd::new(&reader, PollFlags::IN)], Some(&MAX_WAIT));
    }
}

extern "C" fn in_child() {
    let Ok(Some(Fork { mut descriptors, pipe })) = FORK.try_with(RefCell::take) else { return };
    if let Some((reader, _)) = &pipe {
        for &descriptor in descriptors.iter() {
            // SAFETY: a registered descriptor is open, and its owner has agreed to lose it. It is replaced and
            // not closed, so that its owner cannot later close a file that has been given the same number.
            unsafe { libc::dup3(reader.as_raw_fd(), descriptor, libc::O_CLOEXEC) };
        }
    }
    // The child may close them all, and use their numbers for files that its own children need.
    std::mem::forget(std::mem::take(&mut *descriptors));
}

/// Descriptors that children do not get. It must be dropped before they are closed.
pub(crate) struct Registration {
    descriptors: Vec<RawFd>,
    process: u32,
}

impl Registration {
    pub fn new(sockets: impl IntoIterator<Item = impl AsFd>) -> Self {
        static HANDLERS: Once = Once::new();
        HANDLERS.call_once(|| {
            // SAFETY: in the child the handler only makes system calls and releases a lock that its own thread holds.
            unsafe { libc::pthread_atfork(Some(before_fork), Some(in_parent), Some(in_child)) };
        });
        let descriptors: Vec<_> = sockets.into_iter().map(|socket| socket.as_fd().as_raw_fd()).collect();
        lock().extend(&descriptors);
        Self { descriptors, process: process_id() }
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        if self.process == process_id() {
            let mut registered = lock();
            for descriptor in &self.descriptors {
                registered.remove(descriptor);
            }
        }
    }
}

/// A socket that a forked child does not get. In the child, every use of it fails.
pub struct CloseOnFork<T> {
    // Fields drop in this order.
    _registration: Registration,
    socket: T,
}

impl<T: AsFd> CloseOnFork<T> {
    /// Takes the socket.
    pub fn new(socket: T) -> Self {
        Self { _registration: Registration::new([&socket]), socket }
    }
}

impl<T> std::ops::Deref for CloseOnFork<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.socket
    }
}
