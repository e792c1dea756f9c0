//! Lending a caller's buffers to the engine.
//!
//! A [`Loan`] is made only here, and given to exactly one task. The engine uses it only under its
//! lock, and drops it in `Engine::retire`. The owner does not touch, move or free the bytes between
//! making the loan and retiring the task, which a [`Ticket`] does at the latest when it is dropped.
//! In a forked child nothing is retired, and nothing needs to be: no thread there turns the engine.

use crate::engine::{Engine, Operation, Outcome, TaskId};
use crate::runtime::Shared;
use crate::{Element, Result};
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
    fn to_read(bytes: &[u8]) -> Self {
        Self { bytes: bytes.into(), writable: false }
    }

    fn to_write(bytes: &mut [u8]) -> Self {
        Self { bytes: bytes.into(), writable: true }
    }

    pub fn bytes(&self) -> &[u8] {
        // SAFETY: the bytes are alive while the loan exists, and written only through `bytes_mut`.
        unsafe { self.bytes.as_ref() }
    }

    pub fn bytes_mut(&mut self) -> &mut [u8] {
        assert!(self.writable, "nothing is placed in an input");
        // SAFETY: a writable loan is the only way to its bytes while it exists, and any bits are valid elements.
        unsafe { self.bytes.as_mut() }
    }
}

/// Retires a task when dropped, as in unwinding, unless its outcome was taken.
struct Ticket<S: AsRef<Shared>> {
    shared: S,
    task: Option<TaskId>,
}

impl<S: AsRef<Shared>> Drop for Ticket<S> {
    fn drop(&mut self) {
        if let Some(task) = self.task
            && let Ok(progress) = self.shared.as_ref().progress()
        {
            progress.change(|engine| engine.retire(task));
        }
    }
}

fn block_on(shared: &Arc<Shared>, input: Option<Loan>, output: Loan, operation: Operation) -> Outcome {
    let mut ticket = Ticket { shared, task: None };
    let start = |engine: &mut Engine| {
        let task = *ticket.task.insert(engine.borrow(input, output, false));
        engine.start(task, operation);
        task
    };
    let outcome = shared.progress()?.block_on(start, |engine, &task| engine.take_outcome(task));
    ticket.task = None;
    outcome
}

/// Runs an operation that only reads `buffer`.
pub(crate) fn read_blocking(shared: &Arc<Shared>, buffer: &[u8], operation: Operation) -> Outcome {
    block_on(shared, None, Loan::to_read(buffer), operation)
}

/// Runs an operation that may write `output`.
pub(crate) fn write_blocking(
    shared: &Arc<Shared>,
    input: Option<&[u8]>,
    output: &mut [u8],
    operation: Operation,
) -> Outcome {
    block_on(shared, input.map(Loan::to_read), Loan::to_write(output), operation)
}

/// A task that owns its buffers: the input, which is empty in place, and the output.
pub(crate) struct Owned<T> {
    // Fields drop in this order, so the task is retired before the buffers are freed. If the whole is
    // forgotten, the buffers leak and so stay valid.
    ticket: Ticket<Arc<Shared>>,
    buffers: [Vec<T>; 2],
    /// Why it never started.
    refusal: Option<crate::Error>,
}

impl<T: Element> Owned<T> {
    pub fn start(
        shared: &Arc<Shared>,
        input: Option<Vec<T>>,
        output: Vec<T>,
        operation: Result<Operation>,
    ) -> Self {
        let (has_input, ticket) = (input.is_some(), Ticket { shared: shared.clone(), task: None });
        let mut owned = Self { ticket, buffers: [input.unwrap_or_default(), output], refusal: None };
        // Moving a vector leaves its elements where they are.
        let [input, output] =
            owned.buffers.each_mut().map(|buffer| Loan::to_write(bytemuck::cast_slice_mut(buffer)));
        match shared.progress().and_then(|progress| Ok((progress, operation?))) {
            Ok((progress, operation)) => progress.change(|engine| {
                let task = *owned.ticket.task.insert(engine.borrow(has_input.then_some(input), output, true));
                engine.start(task, operation);
            }),
            Err(error) => owned.refusal = Some(error),
        }
        owned
    }

    pub fn wait(mut self) -> (Outcome, [Vec<T>; 2]) {
        let outcome = self.task().and_then(|task| {
            self.ticket.shared.progress()?.block_on(|_| (), |engine, ()| engine.take_outcome(task))
        });
        self.finish(outcome)
    }

    pub fn poll(&mut self, context: &Context) -> Poll<(Outcome, [Vec<T>; 2])> {
        let look = |task| {
            Ok(self.ticket.shared.progress()?.inspect(|engine| {
                let outcome = engine.take_outcome(task);
                engine.set_waker(task, context.waker());
                outcome
            }))
        };
        match self.task().and_then(look) {
            Ok(None) => Poll::Pending,
            Ok(Some(outcome)) => Poll::Ready(self.finish(outcome)),
            Err(error) => Poll::Ready(self.finish(Err(error))),
        }
    }

    fn task(&self) -> Result<TaskId> {
        self.ticket
            .task
            .ok_or_else(|| self.refusal.clone().expect("a future is not used after it has completed"))
    }

    /// The task has been retired, or this is a forked child.
    fn finish(&mut self, outcome: Outcome) -> (Outcome, [Vec<T>; 2]) {
        self.ticket.task = None;
        (outcome, std::mem::take(&mut self.buffers))
    }
}
