//! One rank's groups, as a state machine over a [`Driver`]: calls, messages, and what happens when ranks
//! disagree, fail or leave. It has no thread, lock or clock.

mod call;
mod control;
mod fingerprint;
mod history;
mod request;
mod state;
mod table;
mod tags;
mod transfers;
mod watchdog;

pub use call::Call;
pub use fingerprint::protocol_fingerprint;
pub use request::{GroupCompletion, Outcome, UnfinishedRequest};
pub use state::CallPosition;
pub use table::{MAX_REQUESTS, Message};
pub use tags::GroupId;
pub use transfers::RequestId;

use crate::MAX_RANKS;
use call::RunningCall;
use control::{ControlChannel, ControlMessage};
use request::Work;
use rustc_hash::{FxHashMap, FxHashSet};
use state::{Departure, GroupState};
use std::time::Duration;
use table::RequestTable;
use transfers::{PostedTransfer, Role};
use uet_core::link::Address;
use uet_core::{Nanos, PeerId};
use uet_driver::{Completion, Driver, Error, ErrorKind, ProbePlan, Result};
use watchdog::Finding;

/// The groups that one rank of a job is in. They have their driver to themselves, and every method must be
/// given that same driver.
///
/// Call [`Groups::poll`] after the driver has received and before it transmits, and at [`Groups::next_deadline`].
/// A request that cannot be started is an error, and has no completion. Any other has exactly one.
pub struct Groups {
    world: GroupId,
    groups: FxHashMap<GroupId, GroupState>,
    requests: RequestTable,
    control: ControlChannel,
    timeout: Option<Nanos>,
    next_watchdog: Nanos,
    /// Messages for a group still arrive after it has ended. The watchdog runs until then to drop them.
    late_messages_until: Option<Nanos>,
}

impl Groups {
    /// Makes the group of the whole job, given every rank's address in order. Rank `n` becomes the driver's peer `n`.
    /// A request that takes longer than `timeout` fails. It sends nothing.
    pub fn join(
        driver: &mut Driver,
        now: Nanos,
        rank: u32,
        ranks: &[Address],
        timeout: Option<Duration>,
    ) -> Result<Self> {
        if rank as usize >= ranks.len() || ranks.len() > MAX_RANKS as usize {
            let size = ranks.len();
            return Err(Error::invalid(format!(
                "there is no rank {rank} of {size}: a job has 1 to {MAX_RANKS}, from 0"
            )));
        }
        for (next, &address) in (0..).zip(ranks) {
            driver.insert_peer(PeerId(next), address).map_err(|error| {
                match ranks.iter().position(|&it| it == address) {
                    Some(first) if first < next as usize => Error::new(
                        ErrorKind::Rendezvous,
                        format!("ranks {first} and {next} both have the address {address}: set UET_IFNAME"),
                    ),
                    _ => error,
                }
            })?;
        }
        driver.memory_mut().set_reducer(crate::place);
        let world = GroupId::of_job(driver.protocol().config().job_id);
        let members = (0..ranks.len() as u32).map(PeerId).collect();
        Ok(Self {
            world,
            groups: [(world, GroupState::new(world, rank, members))].into_iter().collect(),
            requests: RequestTable::default(),
            control: ControlChannel::new(driver, now),
            timeout: timeout.and_then(|timeout| timeout.as_nanos().try_into().ok()),
            late_messages_until: None,
            next_watchdog: 0,
        })
    }

    /// Changes the timeout of all requests, running ones too.
    pub fn set_timeout(&mut self, timeout: Option<Duration>) {
        self.timeout = timeout.and_then(|timeout| timeout.as_nanos().try_into().ok());
    }

    /// The group of the whole job.
    pub fn world(&self) -> GroupId {
        self.world
    }

    /// Makes the group of these ranks of `parent`, numbered in this order. Only they do so, and it sends nothing.
    pub fn subgroup(
        &mut self,
        driver: &mut Driver,
        now: Nanos,
        parent: GroupId,
        ranks: &[u32],
    ) -> Result<GroupId> {
        let group = self.groups.get_mut(&parent).ok_or_else(unknown_group)?.subgroup(ranks)?;
        let id = group.id;
        self.groups.insert(id, group);
        for (_, from, message) in self.control.take_early(id) {
            self.on_control(driver, now, id, from, message);
        }
        Ok(id)
    }

    /// Starts a collective. One that is refused still takes its place in the history, so the other ranks get an error.
    pub fn start_call(
        &mut self,
        driver: &mut Driver,
        now: Nanos,
        group: GroupId,
        call: Call,
        context: u64,
    ) -> Result<RequestId> {
        let state = usable(&mut self.groups, group)?;
        if let Err(error) = self.requests.check_room().and_then(|()| call.check(state)) {
            if call.position.is_none() {
                state.refuse_call();
            }
            return Err(error);
        }
        let position = state.enter(call.descriptor, call.position);
        let id = self.requests.add_call(RunningCall::new(call, position, state, driver), group, context, now);
        if let Err(error) = self.requests.advance(driver, now, id, state) {
            self.fail_request(driver, now, id, &error);
        }
        Ok(self.on_started(driver, now, id))
    }

    /// The position of the call that was started last, for its stripes on other engines.
    pub fn latest_call(&self, group: GroupId) -> Option<CallPosition> {
        self.groups.get(&group)?.latest
    }

    /// Takes the place in the history of a collective that this rank cannot make.
    pub fn skip_call(&mut self, group: GroupId) {
        if let Some(group) = self.groups.get_mut(&group) {
            group.refuse_call();
        }
    }

    /// Starts sending a message to a rank of its group.
    pub fn start_send(
        &mut self,
        driver: &mut Driver,
        now: Nanos,
        to: u32,
        message: Message,
    ) -> Result<RequestId> {
        let to = usable(&mut self.groups, message.group)?.peer(to)?;
        self.requests.check_room()?;
        let id = self.requests.add_send(driver, now, message, to)?;
        Ok(self.on_started(driver, now, id))
    }

    /// Starts receiving a message from one rank of its group, or from any.
    pub fn start_recv(
        &mut self,
        driver: &mut Driver,
        now: Nanos,
        from: Option<u32>,
        message: Message,
    ) -> Result<RequestId> {
        let group = usable(&mut self.groups, message.group)?;
        let from = from.map(|rank| group.peer(rank)).transpose()?;
        self.requests.check_room()?;
        let id = self.requests.add_recv(driver, now, message, from)?;
        Ok(self.on_started(driver, now, id))
    }

    /// Starts probing one rank, or with `None` the few that a barrier and a ring pair this one with.
    pub fn start_probes(
        &mut self,
        driver: &mut Driver,
        now: Nanos,
        group: GroupId,
        rank: Option<u32>,
        plan: ProbePlan,
        context: u64,
    ) -> Result<RequestId> {
        let state = usable(&mut self.groups, group)?;
        let peers = match rank {
            Some(rank) => vec![state.peer(rank)?],
            None => state.neighbours(),
        };
        self.requests.check_room()?;
        self.requests.add_probes(driver, now, group, &peers, plan, context)
    }

    /// Ends a request at once, if it has not ended. A collective cannot be left half done, so that fails its group.
    pub fn cancel(&mut self, driver: &mut Driver, now: Nanos, request: RequestId) {
        if self.requests.running.contains_key(request) {
            let error = Error::new(ErrorKind::Aborted, "it was cancelled before it finished");
            self.fail_request(driver, now, request, &error);
        }
    }

    /// Fails every request of a group, now and later, and tells its other ranks, which may be waiting for this one.
    pub fn fail(&mut self, driver: &mut Driver, now: Nanos, group: GroupId, error: &Error) {
        let Some(state) = self.groups.get(&group).filter(|state| state.failure.is_none()) else { return };
        control::send(
            &mut self.requests.transfers,
            driver,
            now,
            group,
            state.others(),
            &ControlMessage::failure(error),
        );
        self.fail_locally(driver, now, group, error);
    }

    /// [`Groups::fail`] for every group.
    pub fn fail_all(&mut self, driver: &mut Driver, now: Nanos, error: &Error) {
        for group in self.groups.keys().copied().collect::<Vec<_>>() {
            self.fail(driver, now, group, error);
        }
    }

    /// Ends this rank's part in a group, and tells the ranks that could be waiting for it.
    pub fn leave(&mut self, driver: &mut Driver, now: Nanos, group: GroupId) {
        for id in self.requests.of_group(group) {
            let error = Error::new(ErrorKind::Closed, "the group was closed before the operation finished");
            self.fail_request(driver, now, id, &error);
        }
        let Some(state) = self.groups.remove(&group) else { return };
        let transfers = &mut self.requests.transfers;
        if state.failure.is_some() {
            return transfers.cancel_where(driver, now, |it| it.group == group && it.role == Role::Detached);
        }
        let mut told: FxHashSet<_> = state.monitored().into_iter().collect();
        if told.len() + state.departed.len() + 1 < state.members.len() {
            told.extend(driver.protocol().peer_ids());
        }
        let message = ControlMessage::Left { calls: state.calls(), last_call: state.history.latest() };
        control::send(
            transfers,
            driver,
            now,
            group,
            state.others().filter(|peer| told.contains(peer)),
            &message,
        );
        self.on_group_end(driver, now, group, message);
    }

    /// Takes the driver's completions, moves the calls on, and looks over the requests when that is due.
    /// Returns whether the driver had any.
    pub fn poll(&mut self, driver: &mut Driver, now: Nanos) -> bool {
        let any = self.take_completions(driver, now);
        if self.next_deadline().is_some_and(|deadline| deadline <= now) {
            self.run_watchdog(driver, now);
            self.take_completions(driver, now);
        }
        any
    }

    /// When to call [`Groups::poll`] even if nothing happens.
    pub fn next_deadline(&self) -> Option<Nanos> {
        let expects_late_messages = self.late_messages_until.is_some_and(|until| self.next_watchdog <= until);
        (!self.requests.running.is_empty() || expects_late_messages).then_some(self.next_watchdog)
    }

    /// The next request that has ended.
    pub fn poll_completion(&mut self) -> Option<GroupCompletion> {
        self.requests.completions.pop_front()
    }

    /// The requests that have not ended, oldest first.
    pub fn unfinished(&self) -> Vec<UnfinishedRequest> {
        self.requests.unfinished()
    }

    /// Whether small messages of calls that have ended here are still unacknowledged. Other ranks may need them.
    pub fn owes_data(&self) -> bool {
        self.requests.transfers.has_detached()
    }

    /// A new request may depend on ranks that have left. Only it is looked over, so the others cost nothing.
    fn on_started(&mut self, driver: &mut Driver, now: Nanos, id: RequestId) -> RequestId {
        let group = self.requests.running.get(id).and_then(|request| self.groups.get(&request.group));
        if group.is_some_and(|group| !group.departed.is_empty()) {
            // What those ranks sent before they left comes first.
            self.take_completions(driver, now);
            self.watch(driver, now, id);
        }
        id
    }

    fn take_completions(&mut self, driver: &mut Driver, now: Nanos) -> bool {
        let mut any = false;
        while let Some(completion) = driver.poll_completion() {
            any = true;
            if completion.is_event() {
                continue;
            }
            if completion.context == control::RECEIVE_CONTEXT {
                match self.control.on_receive(driver, now, &completion) {
                    Some((group, from, message)) => self.on_control(driver, now, group, from, message),
                    None => tracing::debug!(peer = ?completion.peer, "a control message was malformed"),
                }
            } else if let Some(transfer) = self.requests.transfers.complete(completion.context) {
                self.on_transfer(driver, now, transfer, completion);
            }
        }
        any
    }

    fn on_transfer(
        &mut self,
        driver: &mut Driver,
        now: Nanos,
        transfer: PostedTransfer,
        mut completion: Completion,
    ) {
        let Some(group) = self.groups.get(&transfer.group) else { return };
        let result = match completion.error.take() {
            None => self.requests.on_success(driver, now, transfer.role, completion, group),
            Some(error) => Err(error),
        };
        let Err(error) = result else { return };
        let Some(id) = transfer.role.request() else {
            if transfer.peer.is_some_and(|peer| !group.departed.contains_key(&peer)) {
                self.fail(driver, now, transfer.group, &error);
            }
            return;
        };
        match self.requests.running.get_mut(id) {
            // The rank that abandoned its side of the call has sent the reason too, which makes a better error.
            Some(request) if error.kind() == ErrorKind::Aborted && matches!(request.work, Work::Call(_)) => {
                request.deferred_error.get_or_insert((now + watchdog::INTERVAL, error));
            }
            // A rank that is gone is gone for all.
            Some(request) if error.kind() == ErrorKind::Peer && !matches!(request.work, Work::Call(_)) => {
                self.fail(driver, now, transfer.group, &error)
            }
            _ => self.fail_request(driver, now, id, &error),
        }
    }

    fn on_control(
        &mut self,
        driver: &mut Driver,
        now: Nanos,
        id: GroupId,
        from: PeerId,
        message: ControlMessage,
    ) {
        let is_question = matches!(message, ControlMessage::Compare(_));
        if let Some(last_message) = self.control.last_message(id) {
            if is_question {
                control::send(&mut self.requests.transfers, driver, now, id, [from], last_message);
            }
            return self.discard_orphans(driver, now);
        }
        let Some(group) = self.groups.get_mut(&id) else {
            // A question will be asked again.
            if !is_question {
                self.control.keep_early(id, from, message);
            }
            return;
        };
        if group.rank_of(from).is_none() {
            return;
        }
        let compared = match message {
            ControlMessage::Failed { reason, is_mismatch, rank } => {
                let kind = if is_mismatch { ErrorKind::Mismatch } else { ErrorKind::Aborted };
                let rank = rank.filter(|&rank| rank != group.own_id().0).unwrap_or(from.0);
                let error = Error::new(kind, format!("rank {} failed: {reason}", from.0)).with_rank(rank);
                return self.fail_locally(driver, now, id, &error);
            }
            ControlMessage::Left { calls, last_call } => {
                // It has left, so there is nothing more to ask it.
                let compared =
                    last_call.as_ref().map_or(Ok(None), |last| group.compare(from, last).map(|_| None));
                group.departed.insert(from, Departure { calls, last_call, at: now });
                let is_for_it = |it: &PostedTransfer| {
                    it.group == id && it.peer == Some(from) && it.role.request().is_none()
                };
                self.requests.transfers.cancel_where(driver, now, is_for_it);
                self.next_watchdog = 0;
                compared
            }
            ControlMessage::Compare(Some(theirs)) => group.compare(from, &theirs),
            ControlMessage::Compare(None) => Ok(None),
        };
        match compared {
            Ok(None) => {}
            Ok(next) => control::send(
                &mut self.requests.transfers,
                driver,
                now,
                id,
                [from],
                &ControlMessage::Compare(next),
            ),
            Err(error) => self.fail(driver, now, id, &error),
        }
    }

    fn run_watchdog(&mut self, driver: &mut Driver, now: Nanos) {
        self.next_watchdog =
            now + self.timeout.map_or(watchdog::INTERVAL, |it| (it / 4).clamp(1, watchdog::INTERVAL));
        self.discard_orphans(driver, now);
        let (mut awaited, mut asked) = (None, FxHashSet::default());
        // Nothing is allocated while all is well.
        let is_troubled = |request: &request::Request| {
            !matches!(
                watchdog::inspect(request, &self.groups[&request.group], self.timeout, now),
                Finding::Fine
            )
        };
        let troubled: Vec<_> =
            self.requests.running.iter().filter(|(_, it)| is_troubled(it)).map(|(id, _)| id).collect();
        for id in troubled {
            let Some(finding) = self.watch(driver, now, id) else { continue };
            let mut peers = awaited
                .get_or_insert_with(|| self.requests.transfers.awaited())
                .remove(&id)
                .unwrap_or_default();
            if let (Finding::TimedOut, Some(timeout)) = (finding, self.timeout) {
                self.fail_request(driver, now, id, &watchdog::timeout_error(&peers, timeout));
                continue;
            }
            let request = &mut self.requests.running[id];
            let group = &self.groups[&request.group];
            request.next_comparison = now + watchdog::STALL_THRESHOLD;
            if matches!(request.work, Work::Recv { from: None, .. }) {
                peers = group.possible_senders();
            }
            peers.retain(|&peer| asked.insert((group.id, peer)));
            let question = ControlMessage::Compare(group.history.latest());
            control::send(&mut self.requests.transfers, driver, now, group.id, peers, &question);
        }
    }

    /// Ends a request that cannot go on. Returns the finding if it has stalled or timed out.
    fn watch(&mut self, driver: &mut Driver, now: Nanos, id: RequestId) -> Option<Finding> {
        let request = self.requests.running.get(id)?;
        match watchdog::inspect(request, &self.groups[&request.group], self.timeout, now) {
            Finding::Fine => {}
            Finding::Over => self.requests.stop(driver, now, id, Ok(Outcome::Done)),
            Finding::Fails(error) => self.fail_request(driver, now, id, &error),
            finding @ (Finding::TimedOut | Finding::Stalled) => return Some(finding),
        }
        None
    }

    fn fail_request(&mut self, driver: &mut Driver, now: Nanos, id: RequestId, error: &Error) {
        match self.requests.running.get(id) {
            Some(request::Request { work: Work::Call(call), group, .. }) => {
                self.fail(driver, now, *group, &call.name_in(error))
            }
            Some(_) => self.requests.stop(driver, now, id, Err(error.clone())),
            None => {}
        }
    }

    fn fail_locally(&mut self, driver: &mut Driver, now: Nanos, group: GroupId, error: &Error) {
        let Some(state) = self.groups.get_mut(&group).filter(|state| state.failure.is_none()) else { return };
        state.failure = Some(error.clone());
        self.requests.stop_group(driver, now, group, error);
        self.on_group_end(driver, now, group, ControlMessage::failure(error));
        tracing::debug!(%error, "the group has failed");
    }

    /// `last_message` is the answer to any rank that asks about the group from now on.
    fn on_group_end(
        &mut self,
        driver: &mut Driver,
        now: Nanos,
        group: GroupId,
        last_message: ControlMessage,
    ) {
        self.control.remember_end(group, last_message);
        self.late_messages_until = Some(now + watchdog::STALL_THRESHOLD);
        self.discard_orphans(driver, now);
    }

    /// Drops the messages of groups that have ended, which nobody will receive. All groups share their room.
    fn discard_orphans(&mut self, driver: &mut Driver, now: Nanos) {
        if self.control.ended_groups().next().is_none() || driver.protocol().unexpected().next().is_none() {
            return;
        }
        let mut channels: FxHashSet<_> = self.control.ended_groups().map(GroupId::channel).collect();
        for group in self.groups.values().filter(|group| group.failure.is_none()) {
            channels.remove(&group.id.channel());
        }
        driver
            .discard_messages(now, |message| message.tag.is_some() && channels.contains(&message.initiator));
    }
}

impl std::fmt::Debug for Groups {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Groups").field("groups", &self.groups.len()).finish_non_exhaustive()
    }
}

/// The group, unless it has failed or been left.
fn usable(groups: &mut FxHashMap<GroupId, GroupState>, id: GroupId) -> Result<&mut GroupState> {
    let group = groups.get_mut(&id).ok_or_else(unknown_group)?;
    match &group.failure {
        Some(error) => Err(error.clone()),
        None => Ok(group),
    }
}

fn unknown_group() -> Error {
    Error::new(ErrorKind::Closed, "this rank has left the group, or was never in it")
}
