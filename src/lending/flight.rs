//! An operation that outlasts the call that started it, on one engine or striped over several.

use super::{Loan, Ticket};
use crate::engine::{Engine, GroupId, GroupOperation, Operation, Outcome, TaskId};
use crate::runtime::Shared;
use crate::{Element, Result};
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Instant;

pub(crate) enum Job {
    Whole(Operation),
    Striped(Vec<Stripe>),
}

/// One engine's share of a collective: `width` bytes of each part.
pub(crate) struct Stripe {
    pub shared: Arc<Shared>,
    pub group: GroupId,
    pub operation: GroupOperation,
    pub width: usize,
}

impl From<Operation> for Job {
    fn from(operation: Operation) -> Self {
        Self::Whole(operation)
    }
}

pub(super) struct Flight {
    /// Those that have not ended.
    tickets: Vec<Ticket<Arc<Shared>>>,
    /// The groups of stripes, which fail together.
    groups: Vec<(Arc<Shared>, GroupId)>,
    /// It is final once there are no tickets.
    outcome: Outcome,
}

impl Flight {
    /// `is_future`: no caller is about to wait, so the background thread must take over at once.
    pub fn start(
        shared: &Arc<Shared>,
        input: Option<Loan>,
        output: Loan,
        job: Result<Job>,
        is_future: bool,
    ) -> Self {
        let mut flight = Self { tickets: Vec::new(), groups: Vec::new(), outcome: Ok(None) };
        let started = job.and_then(|job| match job {
            Job::Whole(operation) => flight.add(shared, input, output, operation, is_future),
            Job::Striped(stripes) => {
                let widths: Vec<_> = stripes.iter().map(|it| it.width).collect();
                let mut inputs = input.into_iter().flat_map(|loan| loan.split(&widths));
                stripes.into_iter().zip(output.split(&widths)).try_for_each(|(it, output)| {
                    let is_future = is_future || !flight.groups.is_empty();
                    flight.groups.push((it.shared.clone(), it.group));
                    flight.add(
                        &it.shared,
                        inputs.next(),
                        output,
                        Operation::InGroup(it.group, it.operation),
                        is_future,
                    )
                })
            }
        });
        flight.outcome = started.map(|()| None);
        flight
    }

    fn add(
        &mut self,
        shared: &Arc<Shared>,
        input: Option<Loan>,
        output: Loan,
        operation: Operation,
        is_future: bool,
    ) -> Result<()> {
        let (progress, mut ticket) = (shared.progress()?, Ticket { shared: shared.clone(), task: None });
        let start = |engine: &mut Engine| {
            let task = *ticket.task.insert(engine.borrow(input, output, is_future));
            engine.start(task, operation);
        };
        if is_future {
            progress.change(start)
        } else {
            progress.begin(start)
        }
        self.tickets.push(ticket);
        Ok(())
    }

    /// Asks each task in turn for its outcome, until one has none.
    fn settle(&mut self, mut ask: impl FnMut(&Shared, TaskId) -> Result<Option<Outcome>>) -> Option<Outcome> {
        while let Some(Ticket { shared, task: Some(task) }) = self.tickets.first() {
            // An error from `ask` means a forked child, which has nothing to retire.
            self.outcome = ask(shared, *task).unwrap_or_else(|error| Some(Err(error)))?;
            self.tickets.remove(0).task = None;
            if let Err(error) = &self.outcome {
                for (shared, group) in self.groups.drain(..) {
                    let _ = shared.progress().map(|it| it.change(|engine| engine.fail_group(group, error)));
                }
                self.tickets.clear();
            }
        }
        // They would keep their engines' links open.
        self.groups.clear();
        Some(self.outcome.clone())
    }

    pub fn wait(&mut self) -> Outcome {
        self.wait_until(None).expect("there is no deadline")
    }

    pub fn wait_until(&mut self, deadline: Option<Instant>) -> Option<Outcome> {
        self.settle(|shared, task| {
            Ok(shared.progress()?.block_until(deadline, |_| (), |engine, ()| engine.take_outcome(task)))
        })
    }

    pub fn poll(&mut self, context: &Context) -> Poll<Outcome> {
        let look = |engine: &mut Engine, task| {
            let outcome = engine.take_outcome(task);
            engine.set_waker(task, context.waker());
            outcome
        };
        self.settle(|shared, task| Ok(shared.progress()?.inspect(|engine| look(engine, task))))
            .map_or(Poll::Pending, Poll::Ready)
    }

    pub fn hand_over(&self) {
        if let Some(Ticket { shared, task: Some(task) }) = self.tickets.first() {
            let _ = shared.progress().map(|it| it.change(|engine| engine.make_future(*task)));
        }
    }
}

/// A flight that owns its buffers: the input, which is empty in place, and the output.
pub(crate) struct Owned<T> {
    // Fields drop in this order, so the tasks are retired before the buffers are freed. If the whole is
    // forgotten, the buffers leak and so stay valid.
    flight: Flight,
    buffers: [Vec<T>; 2],
}

impl<T: Element> Owned<T> {
    pub fn start(
        shared: &Arc<Shared>,
        input: Option<Vec<T>>,
        output: Vec<T>,
        job: Result<impl Into<Job>>,
    ) -> Self {
        let (has_input, mut buffers) = (input.is_some(), [input.unwrap_or_default(), output]);
        // Moving a vector leaves its elements where they are.
        let [input, output] =
            buffers.each_mut().map(|buffer| Loan::to_write(bytemuck::cast_slice_mut(buffer)));
        Self {
            flight: Flight::start(shared, has_input.then_some(input), output, job.map(Into::into), true),
            buffers,
        }
    }

    pub fn ends_within(&mut self, time: std::time::Duration) -> bool {
        self.flight.wait_until(Instant::now().checked_add(time)).is_some()
    }

    #[allow(clippy::result_large_err, reason = "it is the receive itself, going on")]
    pub fn cancel_unmatched(self) -> Result<Vec<T>, Self> {
        let Some(Ticket { shared, task: Some(task) }) = self.flight.tickets.first() else { return Err(self) };
        if !shared.progress().is_ok_and(|it| it.change(|engine| engine.cancel_unmatched(*task))) {
            return Err(self);
        }
        drop(self.flight);
        let [_, buffer] = self.buffers;
        Ok(buffer)
    }

    pub fn wait(mut self) -> (Outcome, [Vec<T>; 2]) {
        (self.flight.wait(), self.buffers)
    }

    pub fn poll(&mut self, context: &Context) -> Poll<(Outcome, [Vec<T>; 2])> {
        self.flight.poll(context).map(|outcome| (outcome, std::mem::take(&mut self.buffers)))
    }
}
