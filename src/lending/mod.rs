//! Lending a caller's buffers to an engine.
//!
//! A [`Loan`] is made only here, and given to exactly one task. The engine uses it only under its
//! lock, and drops it in `Engine::retire`. The owner does not touch, move or free the bytes between
//! making the loan and retiring the task, which a [`Ticket`] does at the latest when it is dropped.
//! In a forked child nothing is retired, and nothing needs to be: no thread there turns the engine.

mod flight;
mod loan;
mod raw;

pub(crate) use flight::{Job, Owned, Stripe};
pub(crate) use loan::Loan;
pub use raw::InFlight;

use crate::engine::{Engine, Operation, Outcome, TaskId};
use crate::runtime::Shared;
use flight::Flight;
use std::sync::Arc;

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

/// Runs a job that may write `output`.
pub(crate) fn write_blocking(
    shared: &Arc<Shared>,
    input: Option<&[u8]>,
    output: &mut [u8],
    job: impl Into<Job>,
) -> Outcome {
    let (input, output) = (input.map(|bytes| Loan::to_read(bytes)), Loan::to_write(output));
    match job.into() {
        Job::Whole(operation) => block_on(shared, input, output, operation),
        striped => Flight::start(shared, input, output, Ok(striped), false).wait(),
    }
}
