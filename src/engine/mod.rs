//! The engine: the core, a link and the callers' tasks, behind one lock.

mod call;
mod copies;
mod datapath;
mod directory;
mod group;
mod history;
mod membership;
mod notices;
mod planes;
mod probe;
mod protection;
mod purpose;
mod regions;
mod remote;
mod review;
mod survey;
mod tuning;

pub(crate) use call::Request;
pub(crate) use group::GroupId;
pub(crate) use history::mix;
pub(crate) use membership::GroupOperation;
pub(crate) use purpose::TaskId;
pub(crate) use survey::Plan;
pub(crate) use tuning::Terms;

use crate::lending::Loan;
use crate::progress::Drive;
use crate::status::{PathReport, PeerStatus, Status};
use crate::{Config, Error, ErrorKind, Result};
use call::{Call, Lent};
use copies::{Copies, Copy};
use datapath::Datapath;
use purpose::Purpose;
use rustc_hash::FxHashMap;
use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;
use uet_collective::Token;
use uet_core::link::{Address, Doorbell, Link};
use uet_core::wire::ReturnCode;
use uet_core::{
    Completion, Counters, Envelope, Matching, Memory, Message, Nanos, OpError, PeerId, Placement, Span,
};

/// How long closing waits for peers to confirm that they need nothing more.
const LINGER: Nanos = 1_000_000_000;

/// What a caller wants done with its buffers.
pub(crate) enum Operation {
    /// Its data is the task's buffer.
    Send(Message),
    AwaitImmediate,
    Recv(Matching),
    InGroup(GroupId, GroupOperation),
}

/// What some tasks end with.
#[derive(Clone)]
pub(crate) enum Product {
    Message(Completed),
    Reports(Vec<PathReport>),
}

#[derive(Clone, Copy)]
pub(crate) struct Completed {
    pub envelope: Envelope,
    /// The sender's, in the task's group if it has one.
    pub rank: u32,
    pub value: u64,
}

pub(crate) type Outcome = Result<Option<Product>>;

#[allow(clippy::large_enum_variant, reason = "boxing a call would allocate for every collective")]
enum Work {
    Send(PeerId),
    Recv(Option<PeerId>),
    Call(Call),
    Survey(survey::Survey),
    Ended(Outcome),
}

impl Work {
    fn describe(&self) -> Option<String> {
        match self {
            Self::Send(_) => Some("send".into()),
            Self::Recv(_) => Some("receive".into()),
            Self::Call(call) => Some(format!("call {} ({})", call.number, call.descriptor)),
            Self::Survey(_) => Some("probe".into()),
            Self::Ended(_) => None,
        }
    }
}

struct Task {
    work: Work,
    lent: Lent,
    group: Option<GroupId>,
    started: Nanos,
    next_comparison: Nanos,
    /// When and how it fails, unless a better reason comes first.
    doom: Option<(Nanos, Error)>,
    is_future: bool,
    waker: Option<Waker>,
}

pub(crate) struct Engine {
    path: Datapath,
    terms: Terms,
    tasks: FxHashMap<TaskId, Task>,
    last_task: TaskId,
    /// Tasks that have not ended, and the futures among them.
    running: usize,
    futures: usize,
    surveys: Vec<TaskId>,
    woken: Vec<Waker>,
    copies: Copies,
    /// In the whole job, if this is a rank of one.
    rank: Option<u32>,
    groups: FxHashMap<GroupId, group::Group>,
    board: Option<notices::Noticeboard>,
    planes: planes::PlaneWatch,
    timeout: Nanos,
    next_review: Nanos,
    linger_until: Option<Nanos>,
}

impl Engine {
    pub fn new(
        link: Box<dyn Link>,
        terms: Terms,
        domain: Option<uet_tss::Domain>,
        config: &Config,
    ) -> Result<Self> {
        Ok(Self {
            path: Datapath::new(terms.endpoint(config, &*link)?, link, config.dscp, domain),
            terms,
            tasks: FxHashMap::default(),
            last_task: TaskId::default(),
            running: 0,
            futures: 0,
            surveys: Vec::new(),
            woken: Vec::new(),
            copies: Copies::new(terms.small_message()),
            rank: None,
            groups: FxHashMap::default(),
            board: None,
            planes: <_>::default(),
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

    pub fn status(&mut self) -> Status {
        let peer = |it: uet_core::PeerReport| Some(PeerStatus::new(&it, *self.path.peers.address(it.peer)?));
        let mut peers: Vec<_> = self.path.core.peers().filter_map(peer).collect();
        peers.sort_by_key(|peer| peer.rank);
        let (address, payload) = (self.path.link.address(), self.terms.payload());
        Status {
            rank: self.rank,
            address,
            payload,
            counters: self.counters(),
            peers,
            waiting: self.waiting(),
        }
    }

    pub fn add_peer(&mut self, address: Address) -> Result<PeerId> {
        let ours = self.path.link.address();
        if address.listening().is_ipv4() != ours.listening().is_ipv4() {
            return Err(Error::invalid(format!(
                "{address} cannot be reached from {ours}: use one IP version on both ends"
            )));
        }
        if address.planes().len() != ours.planes().len() {
            let [theirs, ours] = [address, ours].map(|it| it.planes().len());
            return Err(Error::invalid(format!(
                "{address} is on {theirs} planes and this end on {ours}: UET_PLANES must match as many on all"
            )));
        }
        self.path.peers.add(address)
    }

    /// Makes a task that holds the loans until it is retired.
    pub fn borrow(&mut self, input: Option<Loan>, output: Loan, is_future: bool) -> TaskId {
        self.last_task = self.last_task.next();
        let lent = Lent {
            input: input.map(|loan| self.path.memory.borrow(loan)),
            output: self.path.memory.borrow(output),
        };
        let task = Task {
            work: Work::Recv(None),
            lent,
            group: None,
            started: self.path.tick(),
            next_comparison: 0,
            doom: None,
            is_future,
            waker: None,
        };
        self.tasks.insert(self.last_task, task);
        self.running += 1;
        self.futures += usize::from(is_future);
        self.last_task
    }

    /// Gives a new task its operation, and sends the first packets.
    pub fn start(&mut self, id: TaskId, operation: Operation) {
        let lent = self.tasks[&id].lent;
        let known = |peer: PeerId| match self.path.peers.address(peer) {
            Some(_) => Ok(()),
            None => Err(Error::invalid(format!("peer {} is unknown: use an id from add_peer", peer.0))),
        };
        let started = match operation {
            Operation::Send(message) => {
                known(message.peer()).map(|()| self.send(id, message.with_data(lent.output)))
            }
            Operation::AwaitImmediate => {
                self.path.core.await_immediate(Purpose::Task(id, Token(0)).into());
                Ok(())
            }
            Operation::Recv(matching) => {
                matching.source().map_or(Ok(()), known).map(|()| self.recv(id, matching, lent.output))
            }
            Operation::InGroup(group, operation) => self.start_in_group(id, group, operation, lent),
        };
        if let Err(error) = started {
            self.end(id, Err(error));
        }
        self.path.transmit();
        self.take_completions();
    }

    fn set_work(&mut self, id: TaskId, work: Work) {
        self.tasks.entry(id).and_modify(|task| task.work = work);
    }

    fn send(&mut self, id: TaskId, message: Message) {
        self.set_work(id, Work::Send(message.peer()));
        self.path.core.send(self.path.now, Purpose::Task(id, Token(0)).into(), message);
    }

    fn recv(&mut self, id: TaskId, matching: Matching, span: Span) {
        self.set_work(id, Work::Recv(matching.source()));
        let (op, path) = (Purpose::Task(id, Token(0)).into(), &mut self.path);
        path.core.recv(path.now, op, matching, span, Placement::Copy, &mut path.memory);
    }

    /// No caller will drive the task.
    pub fn make_future(&mut self, id: TaskId) {
        if let Some(task) = self.tasks.get_mut(&id).filter(|task| !matches!(task.work, Work::Ended(_))) {
            self.futures += usize::from(!std::mem::replace(&mut task.is_future, true));
        }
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

    /// Cancels the task if it is running, and gives up its buffers for good.
    pub fn retire(&mut self, id: TaskId) {
        // The loans go first, so that not even a panic below could leave them behind.
        let Some(Task { lent, work, .. }) = self.tasks.get(&id) else { return };
        lent.input.into_iter().chain([lent.output]).for_each(|span| self.path.memory.release(span.region));
        if !matches!(work, Work::Ended(_)) {
            self.fail_task(id, &Error::new(ErrorKind::Aborted, "it was cancelled before it finished"));
        }
        self.tasks.remove(&id);
    }

    /// Fails what is running, and asks peers to close their side.
    pub fn close(&mut self) {
        let running: Vec<_> = self.tasks.keys().copied().collect();
        self.stop(
            &running,
            &Err(Error::new(ErrorKind::Closed, "the endpoint was closed before the operation finished")),
        );
        self.linger_until = Some(self.path.tick() + LINGER);
        self.path.core.close(self.path.now);
    }

    /// A small message outlives its call, so it gets as long as any send would. All else is courtesy.
    pub fn may_leave(&self) -> bool {
        self.path.core.is_closed()
            || (self.linger_until.is_some_and(|until| until <= self.path.now) && !self.copies.owe_data())
    }

    fn take_completions(&mut self) -> bool {
        let mut any = false;
        while let Some(Completion { op, result, value, .. }) = self.path.core.poll_completion() {
            any = true;
            match (Purpose::from(op), result) {
                (Purpose::Task(id, token), Ok(envelope)) => match self.tasks.get(&id) {
                    Some(Task { work: Work::Send(_) | Work::Recv(_), group, .. }) => {
                        let members =
                            group.and_then(|id| self.groups.get(&id)).map_or(&[][..], |group| &group.members);
                        let rank = members.iter().position(|&peer| peer == envelope.peer).unwrap_or(0);
                        self.end(
                            id,
                            Ok(Some(Product::Message(Completed { envelope, rank: rank as u32, value }))),
                        );
                    }
                    _ => self.advance(id, Some(token)),
                },
                (Purpose::Task(..), Err(OpError::Cancelled)) | (Purpose::Discard, _) => {}
                (Purpose::Task(id, _), Err(error)) if self.awaits_reason(id, error) => {}
                (Purpose::Task(id, _), Err(error)) => self.fail_task(id, &self.explain(error)),
                (Purpose::Notice, result) => self.on_notice(result.ok()),
                (Purpose::Copy(number), result) => {
                    let Some(copy) = self.copies.remove(number) else { continue };
                    self.path.memory.release(copy.region);
                    match (result, copy.waiter) {
                        (Ok(_), Some((id, token))) => self.advance(id, Some(token)),
                        (Err(error), _)
                            if error != OpError::Cancelled && self.is_present(copy.group, copy.to) =>
                        {
                            self.fail_group(copy.group, &self.explain(error))
                        }
                        _ => {}
                    }
                }
            }
        }
        any
    }

    fn is_present(&self, group: GroupId, peer: PeerId) -> bool {
        self.groups.get(&group).is_some_and(|group| !group.departed.contains_key(&peer))
    }

    fn advance(&mut self, id: TaskId, completed: Option<Token>) {
        let Some(Task { work: Work::Call(call), group: Some(group), .. }) = self.tasks.get_mut(&id) else {
            return;
        };
        completed.into_iter().for_each(|token| call.run.complete(token));
        match call.advance(id, &self.groups[group], &mut self.path, &mut self.copies) {
            Ok(false) => {}
            Ok(true) => self.end(id, Ok(None)),
            Err(error) => self.fail_task(id, &error),
        }
    }

    fn end(&mut self, id: TaskId, outcome: Outcome) {
        let Some(task) = self.tasks.get_mut(&id).filter(|task| !matches!(task.work, Work::Ended(_))) else {
            return;
        };
        if let Work::Call(call) = &mut task.work {
            call.release(&mut self.path);
        }
        task.work = Work::Ended(outcome);
        self.running -= 1;
        self.futures -= usize::from(task.is_future);
        self.woken.extend(task.waker.take());
    }

    /// A collective cannot be left half done, and a rank that is gone is gone for all: either fails the whole group.
    fn fail_task(&mut self, id: TaskId, error: &Error) {
        match self.tasks.get(&id) {
            Some(Task { work: Work::Ended(_), .. }) | None => {}
            Some(Task { work: Work::Call(call), group: Some(group), .. }) => {
                self.fail_group(*group, &call.blame(error))
            }
            Some(Task { group: Some(group), .. }) if error.kind() == ErrorKind::Peer => {
                self.fail_group(*group, error)
            }
            Some(_) => self.stop(&[id], &Err(error.clone())),
        }
    }

    /// Ends tasks whatever they have under way.
    fn stop(&mut self, ids: &[TaskId], outcome: &Outcome) {
        let chosen: rustc_hash::FxHashSet<_> = ids.iter().collect();
        let is_chosen = |op| matches!(Purpose::from(op), Purpose::Task(id, _) if chosen.contains(&id));
        self.path.core.cancel(self.path.now, is_chosen, &mut self.path.memory);
        ids.iter().for_each(|&id| self.end(id, outcome.clone()));
    }

    fn noun(&self) -> &'static str {
        if self.rank.is_some() { "rank" } else { "peer" }
    }

    fn explain(&self, error: OpError) -> Error {
        let Some((peer, address)) =
            error.peer().and_then(|peer| Some((peer.0, self.path.peers.address(peer)?)))
        else {
            return Error::invalid(error);
        };
        let kind = match error {
            OpError::DoesNotFit { .. } | OpError::Refused(_, ReturnCode::TOO_LONG) => ErrorKind::Mismatch,
            OpError::Abandoned(_)
            | OpError::Refused(_, ReturnCode::CANCELLED | ReturnCode::INITIATOR_ERROR) => ErrorKind::Aborted,
            OpError::Refused(..) => ErrorKind::Invalid,
            _ => ErrorKind::Peer,
        };
        Error::new(
            kind,
            format!(
                "{} {peer} at {address}, seen from {}: {error}{}",
                self.noun(),
                self.path.link.address(),
                self.path.refusal()
            ),
        )
        .with_code(if let OpError::Refused(_, code) = error { Some(code) } else { None })
    }
}

impl Drive for Engine {
    fn turn(&mut self) -> bool {
        let running = self.running;
        let received = self.path.receive();
        let completed = self.take_completions();
        if !(self.path.probes.is_empty() && self.surveys.is_empty()) {
            self.tend_probes();
        }
        if self.running > 0 && self.path.now >= self.next_review {
            self.review();
        }
        self.path.transmit() || received || completed || self.running != running
    }

    fn time_to_deadline(&mut self) -> Option<Duration> {
        let review = (self.running > 0).then_some(self.next_review);
        let linger = self.linger_until.filter(|&until| until > self.path.now);
        self.path.time_to_deadline([review, linger, self.next_probe()].into_iter().flatten().min())
    }

    fn has_futures(&self) -> bool {
        self.futures > 0
    }

    fn take_wakers(&mut self) -> Vec<Waker> {
        std::mem::take(&mut self.woken)
    }
}
