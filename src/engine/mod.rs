//! The engine: the core, a link and the callers' tasks, behind one lock.

mod call;
mod datapath;
mod directory;
mod group;
mod purpose;
mod regions;
mod tuning;

pub(crate) use call::Collective;
pub(crate) use purpose::TaskId;
pub(crate) use tuning::Terms;

use crate::lending::Loan;
use crate::progress::Drive;
use crate::{Config, Error, ErrorKind, Result};
use call::Call;
use datapath::Datapath;
use purpose::{Copies, Purpose};
use rustc_hash::FxHashMap;
use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;
use uet_collective::Token;
use uet_core::link::{Address, Doorbell, Link};
use uet_core::{
    Completion, Counters, Envelope, Matching, Memory, Message, Nanos, OpError, PeerId, Placement, Span,
};

/// How often waiting tasks are checked for timeouts and disagreements.
const REVIEW_INTERVAL: Nanos = 250_000_000;
/// How long closing waits for peers to confirm that they need nothing more.
const LINGER: Nanos = 1_000_000_000;

/// What a caller wants done with a buffer.
pub(crate) enum Operation {
    Send(PeerId, Option<u64>),
    Recv(Matching),
    Collective(Collective),
}

/// How a task ended, with the envelope of its message if it had just one.
pub(crate) type Outcome = Result<Option<Envelope>>;

#[allow(clippy::large_enum_variant, reason = "boxing a call would allocate for every collective")]
enum Work {
    Message,
    Call(Call),
    Ended(Outcome),
}

struct Task {
    work: Work,
    buffer: Span,
    started: Nanos,
    is_future: bool,
    waker: Option<Waker>,
}

pub(crate) struct Engine {
    path: Datapath,
    tasks: FxHashMap<TaskId, Task>,
    last_task: TaskId,
    /// Tasks that have not ended, and the futures among them.
    running: usize,
    futures: usize,
    woken: Vec<Waker>,
    copies: Copies,
    group: Option<group::Group>,
    timeout: Nanos,
    next_review: Nanos,
    linger_until: Option<Nanos>,
}

impl Engine {
    pub fn new(link: Box<dyn Link>, terms: &Terms, config: &Config) -> Result<Self> {
        Ok(Self {
            path: Datapath::new(terms.endpoint(config, &*link)?, link, config.dscp),
            tasks: FxHashMap::default(),
            last_task: TaskId::default(),
            running: 0,
            futures: 0,
            woken: Vec::new(),
            copies: Copies::new(terms.small_message()),
            group: None,
            timeout: config.timeout.as_nanos() as Nanos,
            next_review: 0,
            linger_until: None,
        })
    }

    pub fn doorbell(&self) -> Arc<dyn Doorbell> {
        self.path.link.doorbell()
    }

    pub fn counters(&self) -> Counters {
        self.path.core.counters()
    }

    pub fn add_peer(&mut self, address: Address) -> Result<PeerId> {
        let ours = self.path.link.address();
        if address.listening().is_ipv4() != ours.listening().is_ipv4() {
            return Err(Error::invalid(format!(
                "{address} cannot be reached from {ours}: use one IP version on both ends"
            )));
        }
        self.path.peers.add(address)
    }

    /// Makes a task that holds `loan` until it is retired.
    pub fn borrow(&mut self, loan: Loan, is_future: bool) -> TaskId {
        self.last_task = self.last_task.next();
        let (buffer, started) = (self.path.memory.borrow(loan), self.path.tick());
        self.tasks
            .insert(self.last_task, Task { work: Work::Message, buffer, started, is_future, waker: None });
        self.running += 1;
        self.futures += usize::from(is_future);
        self.last_task
    }

    /// Gives a new task its operation, and sends the first packets.
    pub fn start(&mut self, id: TaskId, operation: Operation) {
        let (op, buffer, path) = (Purpose::Task(id, Token(0)).into(), self.tasks[&id].buffer, &mut self.path);
        let peer = match operation {
            Operation::Send(peer, _) => Some(peer),
            Operation::Recv(matching) => matching.source(),
            Operation::Collective(_) => None,
        };
        if let Some(PeerId(peer)) = peer.filter(|&peer| path.peers.address(peer).is_none()) {
            return self
                .end(id, Err(Error::invalid(format!("peer {peer} is unknown: use an id from add_peer"))));
        }
        match operation {
            Operation::Send(peer, tag) => {
                let message = Message::new(peer, buffer);
                path.core.send(path.now, op, tag.map_or(message, |tag| message.tag(tag)));
            }
            Operation::Recv(matching) => {
                path.core.recv(path.now, op, matching, buffer, Placement::Copy, &mut path.memory)
            }
            Operation::Collective(collective) => match self.new_call(collective) {
                Ok(call) => {
                    self.tasks.entry(id).and_modify(|task| task.work = Work::Call(call));
                    self.advance(id, |_| {});
                }
                Err(error) => self.end(id, Err(error)),
            },
        }
        self.path.transmit();
        self.take_completions();
    }

    pub fn set_waker(&mut self, id: TaskId, waker: &Waker) {
        let Some(task) = self.tasks.get_mut(&id) else { return };
        if !task.waker.as_ref().is_some_and(|known| known.will_wake(waker)) {
            // Dropping the old one here could run its owner's code under the lock.
            self.woken.extend(task.waker.replace(waker.clone()));
        }
    }

    /// Retires the task if it has ended.
    pub fn take_outcome(&mut self, id: TaskId) -> Option<Outcome> {
        let Work::Ended(outcome) = &self.tasks.get(&id)?.work else { return None };
        let outcome = outcome.clone();
        self.retire(id);
        Some(outcome)
    }

    /// Cancels the task if it is running, and gives up its buffer for good.
    pub fn retire(&mut self, id: TaskId) {
        // The loan goes first, so that not even a panic below could leave it behind.
        let Some(task) = self.tasks.get(&id) else { return };
        self.path.memory.release(task.buffer.region);
        if !matches!(task.work, Work::Ended(_)) {
            self.fail_task(
                id,
                &Error::new(ErrorKind::Aborted, "it was cancelled, or its group closed, before it finished"),
            );
        }
        self.tasks.remove(&id);
    }

    /// Fails what is running, and asks peers to close their side.
    pub fn close(&mut self) {
        let running: Vec<_> = self.tasks.keys().copied().collect();
        let error =
            Error::new(ErrorKind::Closed, "the endpoint or group was closed before the operation finished");
        running.into_iter().for_each(|id| self.fail_task(id, &error));
        self.linger_until = Some(self.path.tick() + LINGER);
        self.path.core.close(self.path.now);
    }

    /// A small message outlives its call, so it gets as long as any send would. All else is courtesy.
    pub fn may_leave(&self) -> bool {
        let owes_data = !self.copies.is_empty() && !self.group.as_ref().is_some_and(group::Group::has_failed);
        self.path.core.is_closed()
            || (!owes_data && self.linger_until.is_some_and(|until| until <= self.path.now))
    }

    fn take_completions(&mut self) -> bool {
        let mut any = false;
        while let Some(Completion { op, result, .. }) = self.path.core.poll_completion() {
            any = true;
            match (Purpose::from(op), result) {
                (Purpose::Task(id, token), Ok(envelope)) => {
                    match self.tasks.get(&id).map(|task| &task.work) {
                        Some(Work::Message) => self.end(id, Ok(Some(envelope))),
                        _ => self.advance(id, |call| call.run.complete(token)),
                    }
                }
                (Purpose::Task(_, _), Err(OpError::Cancelled)) | (Purpose::Abort, Err(_)) => {}
                (Purpose::Task(id, _), Err(error)) => self.fail_task(id, &self.explain(error)),
                (Purpose::Abort, Ok(message)) => self.on_abort(message),
                (Purpose::Copy(number), result) => {
                    let Some((region, waiting)) = self.copies.remove(number) else { continue };
                    self.path.memory.release(region);
                    match (result, waiting) {
                        (Err(error), _) => self.fail_group(&self.explain(error)),
                        (Ok(_), Some(id)) => self.advance(id, |call| call.open_copies -= 1),
                        (Ok(_), None) => {}
                    }
                }
            }
        }
        any
    }

    fn advance(&mut self, id: TaskId, news: impl FnOnce(&mut Call)) {
        let Some(Task { work: Work::Call(call), buffer, .. }) = self.tasks.get_mut(&id) else { return };
        news(call);
        if call.advance(id, *buffer, &mut self.path, &mut self.copies) {
            self.end(id, Ok(None));
        }
    }

    fn end(&mut self, id: TaskId, outcome: Outcome) {
        let Some(task) = self.tasks.get_mut(&id).filter(|task| !matches!(task.work, Work::Ended(_))) else {
            return;
        };
        task.work = Work::Ended(outcome);
        self.running -= 1;
        self.futures -= usize::from(task.is_future);
        self.woken.extend(task.waker.take());
    }

    /// A failed collective takes its whole group with it.
    fn fail_task(&mut self, id: TaskId, error: &Error) {
        match self.tasks.get(&id).map(|task| &task.work) {
            Some(Work::Call(Call { number: 0, .. })) => {
                self.fail_group(&Error::new(error.kind(), format!("at start-up: {error}")))
            }
            Some(Work::Call(call)) => self.fail_group(&Error::new(
                error.kind(),
                format!("call {} ({}): {error}", call.number, call.collective),
            )),
            Some(Work::Message) => self.fail(&[id], error),
            _ => {}
        }
    }

    fn fail(&mut self, ids: &[TaskId], error: &Error) {
        let chosen = |op| matches!(Purpose::from(op), Purpose::Task(id, _) if ids.contains(&id));
        self.path.core.cancel(self.path.now, chosen, &mut self.path.memory);
        ids.iter().for_each(|&id| self.end(id, Err(error.clone())));
    }

    fn explain(&self, error: OpError) -> Error {
        let Some((peer, address)) =
            error.peer().and_then(|peer| Some((peer.0, self.path.peers.address(peer)?)))
        else {
            return Error::invalid(error);
        };
        let (noun, ours) = (if self.group.is_some() { "rank" } else { "peer" }, self.path.link.address());
        let refusal = self
            .path
            .link
            .last_error()
            .map(|it| format!(" (the kernel has refused a datagram: {it})"))
            .unwrap_or_default();
        let kind =
            if matches!(error, OpError::DoesNotFit { .. }) { ErrorKind::Mismatch } else { ErrorKind::Peer };
        Error::new(kind, format!("{noun} {peer} at {address}, seen from {ours}: {error}{refusal}"))
    }

    fn review(&mut self) {
        let now = self.path.now;
        self.next_review = now + REVIEW_INTERVAL.min(self.timeout / 4);
        let late = || {
            Error::new(
                ErrorKind::Timeout,
                format!(
                    "not finished after {:?}: see whether every peer made its matching call, or raise UET_TIMEOUT",
                    Duration::from_nanos(self.timeout)
                ),
            )
        };
        let mut failures = Vec::new();
        for (&id, task) in &self.tasks {
            match &task.work {
                Work::Ended(_) => {}
                _ if now - task.started >= self.timeout => failures.push((id, late())),
                Work::Call(call) => failures.extend(self.contradiction(call).map(|error| (id, error))),
                Work::Message => {}
            }
        }
        for (id, error) in failures {
            if error.kind() == ErrorKind::Mismatch {
                self.fail_group(&error)
            } else {
                self.fail_task(id, &error)
            }
        }
    }
}

impl Drive for Engine {
    fn turn(&mut self) -> bool {
        let running = self.running;
        let received = self.path.receive();
        let completed = self.take_completions();
        if self.running > 0 && self.path.now >= self.next_review {
            self.review();
        }
        self.path.transmit() || received || completed || self.running != running
    }

    fn time_to_deadline(&mut self) -> Option<Duration> {
        let review = (self.running > 0).then_some(self.next_review);
        let linger = self.linger_until.filter(|&until| until > self.path.now);
        self.path.time_to_deadline(review.into_iter().chain(linger).min())
    }

    fn has_futures(&self) -> bool {
        self.futures > 0
    }

    fn take_wakers(&mut self) -> Vec<Waker> {
        std::mem::take(&mut self.woken)
    }
}
