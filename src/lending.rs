//! Lending a caller's buffer to the engine.
//!
//! A [`Loan`] is made only here, and given to exactly one task. The engine uses it only under its
//! lock, and drops it in `Engine::retire`. The owner does not touch, move or free the bytes between
//! making the loan and retiring the task, which a [`Ticket`] does at the latest when it is dropped.

use crate::engine::{Engine, Operation, Outcome, TaskId};
use crate::progress::Progress;
use crate::{Element, Envelope, Failed, Result};
use std::pin::Pin;
use std::ptr::NonNull;
use std::sync::Arc;
use std::task::{Context, Poll};

/// Bytes that belong to a caller.
pub(crate) struct Loan {
    bytes: NonNull<[u8]>,
    writable: bool,
}

// SAFETY: it stands for a borrow of plain bytes, which any thread may hold.
unsafe impl Send for Loan {}

impl Loan {
    pub fn bytes(&self) -> &[u8] {
        // SAFETY: the bytes are alive while the loan exists, and written only through `bytes_mut`.
        unsafe { self.bytes.as_ref() }
    }

    pub fn bytes_mut(&mut self) -> &mut [u8] {
        assert!(self.writable, "only a send has a read-only loan, and it places nothing");
        // SAFETY: a writable loan is the only way to its bytes while it exists, and any bits are valid elements.
        unsafe { self.bytes.as_mut() }
    }
}

/// Retires a task when dropped, as in unwinding, unless its outcome was taken.
struct Ticket<P: AsRef<Progress<Engine>>> {
    progress: P,
    task: Option<TaskId>,
}

impl<P: AsRef<Progress<Engine>>> Drop for Ticket<P> {
    fn drop(&mut self) {
        if let Some(task) = self.task {
            self.progress.as_ref().change(|engine| engine.retire(task));
        }
    }
}

fn block_on(progress: &Arc<Progress<Engine>>, loan: Loan, operation: Operation) -> Outcome {
    let mut ticket = Ticket { progress, task: None };
    let start = |engine: &mut Engine| {
        let task = *ticket.task.insert(engine.borrow(loan, false));
        engine.start(task, operation);
        task
    };
    let outcome = progress.block_on(start, |engine, &task| engine.take_outcome(task));
    ticket.task = None;
    outcome
}

/// Runs an operation that only reads `buffer`.
pub(crate) fn read_blocking(
    progress: &Arc<Progress<Engine>>,
    buffer: &[u8],
    operation: Operation,
) -> Outcome {
    block_on(progress, Loan { bytes: buffer.into(), writable: false }, operation)
}

/// Runs an operation that may write `buffer`.
pub(crate) fn write_blocking(
    progress: &Arc<Progress<Engine>>,
    buffer: &mut [u8],
    operation: Operation,
) -> Outcome {
    block_on(progress, Loan { bytes: buffer.into(), writable: true }, operation)
}

/// An operation that is under way whether or not it is polled, and gives its buffer back at the end.
///
/// Dropping it cancels the operation at once. A collective cannot be left half done, so cancelling
/// one fails its group on every rank.
#[must_use = "dropping it cancels the operation"]
pub struct Pending<T> {
    // Fields drop in this order, so the task is retired before the buffer is freed. If the whole is
    // forgotten, the buffer leaks and so stays valid.
    ticket: Ticket<Arc<Progress<Engine>>>,
    buffer: Vec<T>,
}

impl<T: Element> Pending<T> {
    pub(crate) fn start(progress: &Arc<Progress<Engine>>, buffer: Vec<T>, operation: Operation) -> Self {
        let mut pending = Self { ticket: Ticket { progress: progress.clone(), task: None }, buffer };
        // Moving a vector leaves its elements where they are.
        let loan = Loan { bytes: bytemuck::cast_slice_mut(&mut pending.buffer).into(), writable: true };
        progress.change(|engine| {
            let task = *pending.ticket.task.insert(engine.borrow(loan, true));
            engine.start(task, operation);
        });
        pending
    }

    /// Blocks until the operation ends.
    pub fn wait(mut self) -> Result<Vec<T>, Failed<T>> {
        let task = self.task();
        let outcome = self.ticket.progress.block_on(|_| (), |engine, ()| engine.take_outcome(task));
        self.finish(outcome).map(|(buffer, _)| buffer)
    }

    fn task(&self) -> TaskId {
        self.ticket.task.expect("a future is not used after it has completed")
    }

    fn finish(&mut self, outcome: Outcome) -> Result<(Vec<T>, Option<Envelope>), Failed<T>> {
        self.ticket.task = None;
        let buffer = std::mem::take(&mut self.buffer);
        match outcome {
            Ok(envelope) => Ok((buffer, envelope)),
            Err(error) => Err(Failed { error, buffer }),
        }
    }

    fn poll_outcome(&self, context: &Context) -> Poll<Outcome> {
        let task = self.task();
        self.ticket.progress.inspect(|engine| match engine.take_outcome(task) {
            Some(outcome) => Poll::Ready(outcome),
            None => {
                engine.set_waker(task, context.waker());
                Poll::Pending
            }
        })
    }
}

impl<T: Element> Future for Pending<T> {
    type Output = Result<Vec<T>, Failed<T>>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<Self::Output> {
        self.poll_outcome(context).map(|outcome| self.finish(outcome).map(|(buffer, _)| buffer))
    }
}

/// A receive under way: a [`Pending`] that also tells which message came, and cuts the buffer to it.
#[must_use = "dropping it cancels the receive"]
pub struct PendingRecv(pub(crate) Pending<u8>);

impl Future for PendingRecv {
    type Output = Result<(Vec<u8>, Envelope), Failed<u8>>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<Self::Output> {
        self.0.poll_outcome(context).map(|outcome| {
            let (mut buffer, envelope) = self.0.finish(outcome)?;
            let envelope = envelope.expect("a receive ends with its message's envelope");
            buffer.truncate(envelope.len as usize);
            Ok((buffer, envelope))
        })
    }
}
