//! The control channel: what ranks tell each other outside their calls. A message is JSON, and passes queued data.

use super::history::{CallDigest, History};
use super::tags::{CONTROL_QUEUE, GroupId};
use super::transfers::{PostedTransfer, Role, Transfers};
use crate::{Descriptor, Kind};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};
use std::collections::VecDeque;
use uet_core::{DType, Matching, Nanos, PeerId, Span, Target};
use uet_driver::{Completion, Driver, Error, ErrorKind, Operation};

/// The context of the receive that waits for a control message. No transfer's key is 0.
pub(super) const RECEIVE_CONTEXT: u64 = 0;
const MAX_REASON_CHARS: usize = 600;
/// Room for a reason whose every character is escaped.
const MAX_MESSAGE_BYTES: usize = 4096;
/// Messages kept for subgroups that this rank has not made yet.
const MAX_EARLY: usize = 4096;
/// Groups whose end is remembered.
const MAX_ENDED: usize = 1024;

#[derive(Clone, Serialize, Deserialize)]
pub(super) enum ControlMessage {
    /// The group has failed on the sender. `rank` is the one that its error was about.
    Failed { reason: String, is_mismatch: bool, rank: Option<u32> },
    /// The sender has left the group, after starting this many calls.
    Left { calls: u64, last_call: Option<CallDigest> },
    /// One step of comparing histories. It also finds out whether the receiver is still there.
    Compare(Option<CallDigest>),
}

impl ControlMessage {
    pub fn failure(error: &Error) -> Self {
        Self::Failed {
            reason: error.to_string().chars().take(MAX_REASON_CHARS).collect(),
            is_mismatch: error.kind() == ErrorKind::Mismatch,
            rank: error.rank(),
        }
    }

    /// One of each kind, for the protocol's fingerprint.
    pub fn samples() -> [Self; 3] {
        let mut history = History::new(1);
        history.push(Descriptor::new(Kind::Barrier, 0, DType::U8));
        let left = Self::Left { calls: 1, last_call: history.latest() };
        [Self::failure(&Error::invalid("").with_rank(1)), left, Self::Compare(None)]
    }
}

pub(super) fn encode(group: GroupId, message: &ControlMessage) -> Vec<u8> {
    serde_json::to_vec(&(group, message)).expect("a control message is plain data")
}

pub(super) fn send(
    transfers: &mut Transfers,
    driver: &mut Driver,
    now: Nanos,
    group: GroupId,
    peers: impl IntoIterator<Item = PeerId>,
    message: &ControlMessage,
) {
    let bytes = encode(group, message);
    for peer in peers {
        let operation = Operation::send(Target::new(peer).index(CONTROL_QUEUE), None, &bytes[..]).urgent();
        // It is refused only once the driver is closing, when the peer will notice by itself.
        let _ = transfers.post(
            driver,
            now,
            operation,
            PostedTransfer { group, peer: Some(peer), role: Role::Control },
        );
    }
}

/// The receiving half, with what it must remember of groups that do not exist yet, or any more.
pub(super) struct ControlChannel {
    buffer: Span,
    early: VecDeque<(GroupId, PeerId, ControlMessage)>,
    /// Groups that have failed or been left, with what to tell a rank that has not heard; and their order.
    ended: FxHashMap<GroupId, ControlMessage>,
    ended_order: VecDeque<GroupId>,
}

impl ControlChannel {
    pub fn new(driver: &mut Driver, now: Nanos) -> Self {
        let channel = Self {
            buffer: driver.memory_mut().allocate(MAX_MESSAGE_BYTES as u64),
            early: VecDeque::new(),
            ended: FxHashMap::default(),
            ended_order: VecDeque::new(),
        };
        channel.post_receive(driver, now);
        channel
    }

    fn post_receive(&self, driver: &mut Driver, now: Nanos) {
        let matching = Matching::untagged().queue(CONTROL_QUEUE).any_order();
        // It is refused only once the driver is closing.
        let _ = driver.post(now, Operation::recv(matching, self.buffer), RECEIVE_CONTEXT);
    }

    /// Takes the receive's completion, and posts the next. Returns the message if it was one.
    pub fn on_receive(
        &self,
        driver: &mut Driver,
        now: Nanos,
        completion: &Completion,
    ) -> Option<(GroupId, PeerId, ControlMessage)> {
        let parsed = completion.envelope.and_then(|envelope| {
            let mut bytes = vec![0; envelope.len as usize];
            driver.memory().read(self.buffer.part(0, envelope.len.into()), &mut bytes).ok()?;
            let (group, message) = serde_json::from_slice(&bytes).ok()?;
            Some((group, envelope.peer, message))
        });
        self.post_receive(driver, now);
        parsed
    }

    pub fn keep_early(&mut self, group: GroupId, from: PeerId, message: ControlMessage) {
        if self.early.len() == MAX_EARLY {
            self.early.pop_front();
        }
        self.early.push_back((group, from, message));
    }

    /// The messages that came for a group before it was made.
    pub fn take_early(&mut self, group: GroupId) -> VecDeque<(GroupId, PeerId, ControlMessage)> {
        let taken;
        (taken, self.early) = self.early.drain(..).partition(|early| early.0 == group);
        taken
    }

    pub fn remember_end(&mut self, group: GroupId, last_message: ControlMessage) {
        if self.ended_order.len() == MAX_ENDED
            && let Some(oldest) = self.ended_order.pop_front()
        {
            self.ended.remove(&oldest);
        }
        self.ended_order.push_back(group);
        self.ended.insert(group, last_message);
    }

    /// What this rank said last in a group that has ended.
    pub fn last_message(&self, group: GroupId) -> Option<&ControlMessage> {
        self.ended.get(&group)
    }

    pub fn ended_groups(&self) -> impl Iterator<Item = GroupId> {
        self.ended_order.iter().copied()
    }
}
