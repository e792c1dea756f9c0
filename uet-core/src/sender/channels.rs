//! Which of a peer's RUD PDCs a message takes, so that it does not wait behind bulk data.
//!
//! A target matches the messages of one PDC in order. So a channel is bound to a PDC while it has
//! unanswered messages there, and is free to move afterwards. A free channel takes the first idle PDC,
//! which keeps ordinary traffic on one, and shares the least loaded if none is idle.

use super::queue::{Role, SendQueue};
use super::{FIRST_UNORDERED, Sender};
use crate::Message;
use crate::context::Context;
use crate::op::Action;
use crate::ses::{LARGE, Outbox, Outgoing};
use rustc_hash::FxHashMap;

/// A target admits 16 PDCs from a peer, and counts the return directions of its own among them. With the
/// ordered PDCs and the urgent one, both ends can then use this many at once.
const MAX_UNORDERED: usize = 6;
/// The last idle PDC is kept for messages up to this size, so that bulk channels cannot take them all.
const MAX_ON_LAST_PDC: u32 = 16 << 10;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Traffic {
    Sends,
    /// RUD executes operations on memory in any order, so small ones need not follow large ones.
    SmallRemoteAccess,
    LargeRemoteAccess,
}

/// Messages that keep their order, and so wait for each other.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Channel {
    number: u32,
    index: u16,
    traffic: Traffic,
}

impl Channel {
    pub fn of(message: &Message, len: u32) -> Self {
        let traffic = match message.action {
            Action::Send => Traffic::Sends,
            _ if len > LARGE => Traffic::LargeRemoteAccess,
            _ => Traffic::SmallRemoteAccess,
        };
        Self { number: message.channel, index: message.to.index, traffic }
    }
}

/// The channels that are bound to one PDC, each with the serial of its latest message. A binding has
/// lapsed once that message is answered, and is removed when it is next looked at.
#[derive(Default)]
pub(super) struct Bindings {
    /// As a rule there is only this one.
    first: Option<(Channel, u32)>,
    others: Option<Box<FxHashMap<Channel, u32>>>,
}

impl Bindings {
    fn holds(&mut self, channel: Channel, outbox: &Outbox) -> bool {
        if let Some((first, serial)) = self.first {
            if !outbox.has_unanswered_up_to(serial) {
                self.first = None;
            } else if first == channel {
                return true;
            }
        }
        let Some(others) = &mut self.others else { return false };
        if others.get(&channel).is_some_and(|&serial| outbox.has_unanswered_up_to(serial)) {
            return true;
        }
        others.remove(&channel);
        false
    }

    fn add(&mut self, channel: Channel, serial: u32, outbox: &Outbox) {
        if self.first.is_none_or(|(first, _)| first == channel) {
            self.first = Some((channel, serial));
            return;
        }
        let others = self.others.get_or_insert_default();
        // Pruning only before the map grows keeps the cost constant for each message.
        if others.len() == others.capacity() {
            others.retain(|_, serial| outbox.has_unanswered_up_to(*serial));
            others.reserve(others.len());
        }
        others.insert(channel, serial);
    }
}

impl Sender {
    /// The queue for `message`, to which its channel is then bound.
    pub(super) fn bind(&mut self, channel: Channel, message: &Outgoing, cx: &Context) -> usize {
        if !self.has_had_several && self.queues[FIRST_UNORDERED].outbox.is_idle() {
            // The usual case for small messages. Every earlier binding has lapsed.
            self.queues[FIRST_UNORDERED].bindings =
                Bindings { first: Some((channel, message.serial)), others: None };
            return FIRST_UNORDERED;
        }
        let bound = self.queues.iter_mut().position(|queue| queue.bindings.holds(channel, &queue.outbox));
        let index = bound.unwrap_or_else(|| self.free_queue(message.envelope.len, cx));
        let queue = &mut self.queues[index];
        queue.bindings.add(channel, message.serial, &queue.outbox);
        index
    }

    /// The queue for the restart of a message that was deferred in queue `index`. Its receive is fixed,
    /// so it may take any PDC.
    pub(super) fn restart_queue(&mut self, index: usize, message: &Outgoing, cx: &Context) -> usize {
        let queue = &self.queues[index];
        if queue.role == Role::Unordered && !message.is_large() && queue.outbox.backlog() > LARGE.into() {
            self.free_queue(message.envelope.len, cx)
        } else {
            index
        }
    }

    /// Moves what is queued behind a large message to an idle PDC, with its channels.
    pub(super) fn bypass_large_message(&mut self, index: usize, cx: &Context) {
        let Some(first) = self.queues[index].outbox.movable_backlog(self.ccc.cwnd.window().max(LARGE.into()))
        else {
            return;
        };
        let Some(idle) = self.idle_queue(first.envelope.len, cx) else { return };
        let Ok([from, to]) = self.queues.get_disjoint_mut([index, idle]) else { return };
        to.resume(cx.now);
        from.outbox.swap_backlogs(&mut to.outbox);
        to.bindings = std::mem::take(&mut from.bindings);
    }

    fn pool(&self) -> impl Iterator<Item = (usize, &SendQueue)> {
        self.queues.iter().enumerate().filter(|(_, queue)| queue.role == Role::Unordered)
    }

    /// An idle queue, or else the least loaded.
    fn free_queue(&mut self, len: u32, cx: &Context) -> usize {
        if let Some(index) = self.idle_queue(len, cx) {
            return index;
        }
        let busy = self.pool().filter(|(_, queue)| !queue.outbox.is_idle());
        busy.min_by_key(|(_, queue)| queue.outbox.backlog()).expect("the pool is full of busy queues").0
    }

    /// The first idle queue, which is made if need be, unless a message of `len` bytes may have none.
    fn idle_queue(&mut self, len: u32, cx: &Context) -> Option<usize> {
        let (mut first_idle, mut busy) = (None, 0);
        for (index, queue) in self.pool() {
            if !queue.outbox.is_idle() {
                busy += 1;
            } else if first_idle.is_none() {
                first_idle = Some(index);
            }
        }
        let reserved = if len > MAX_ON_LAST_PDC { 1 } else { 0 };
        if busy + reserved >= MAX_UNORDERED {
            return None;
        }
        Some(first_idle.unwrap_or_else(|| self.add_queue(Role::Unordered, cx)))
    }
}
