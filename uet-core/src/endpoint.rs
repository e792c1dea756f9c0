//! The endpoint: finds the peer that an event concerns, and decides whose turn it is to send.

use crate::config::{BAD_PAYLOAD_SIZE, is_payload_size};
use crate::context::Context;
use crate::op::{LAST_QUEUE, NO_SUCH_QUEUE};
use crate::packet::NOMINAL_OVERHEAD;
use crate::peer::Peer;
use crate::peer_table::{PeerTable, ReadyQueue};
use crate::profile::Sizes;
use crate::ses::{Outgoing, Receive, SendLocation};
use crate::timers::Timers;
use crate::uud::Datagrams;
use crate::wire::trailer::Encapsulation;
use crate::wire::{Headers, Pds};
use crate::{
    Access, Arrival, Completion, Config, ConfigError, Counters, Delivery, Envelope, Fabric, Matching, Memory,
    Message, Nanos, OpError, OpId, PeerId, PeerReport, Placement, RegionId, Span, Transmit, Trim,
};

const TOO_MANY_PEERS: OpError = OpError::Limit("too many peers: raise max_peers");
/// Replies go first, but a flood that draws them must not stop all else.
const MAX_AHEAD_OF_PEERS: usize = 64;
/// No IP packet is longer.
const MAX_PACKET: usize = 65_535;

/// One UET endpoint. Every `now` is the driver's monotonic clock.
pub struct Endpoint {
    cx: Context,
    peers: PeerTable,
    /// Peers whose timer and places in the ready queues are out of date. A batch of packets updates them once.
    touched: ReadyQueue,
    with_feedback: ReadyQueue,
    with_data: ReadyQueue,
    /// Peers that may have been sending registered memory when they were last looked at.
    with_read_data: ReadyQueue,
    timers: Timers,
    datagrams: Datagrams,
    /// The replies and datagrams that have left since a peer had a turn.
    ahead_of_peers: usize,
}

impl Endpoint {
    /// Makes an endpoint with no peers. Their state is made on first use.
    pub fn new(config: Config) -> Result<Self, ConfigError> {
        config.check()?;
        let cx = Context::new(config);
        Ok(Self {
            with_read_data: ReadyQueue::default(),
            peers: PeerTable::default(),
            touched: ReadyQueue::default(),
            with_feedback: ReadyQueue::default(),
            with_data: ReadyQueue::default(),
            timers: Timers::default(),
            datagrams: Datagrams::new(cx.sizes),
            ahead_of_peers: 0,
            cx,
        })
    }

    /// Its settings, with any change by [`Endpoint::resize_packets`].
    pub fn config(&self) -> &Config {
        &self.cx.config
    }

    /// Starts a send, or an operation on a peer's memory. It completes once the peer has placed or stashed every
    /// byte, or a read has all of its own.
    pub fn send(&mut self, now: Nanos, op: OpId, message: Message) {
        self.cx.advance(now);
        let message = message.initiator(message.initiator.unwrap_or(self.cx.config.initiator));
        if let Err(error) = self.try_send(op, &message) {
            self.cx.events.complete(op, Err(error));
        }
    }

    fn try_send(&mut self, op: OpId, message: &Message) -> Result<(), OpError> {
        let mut sizes = self.cx.sizes;
        if message.to.delivery == Delivery::Uud
            && let Some(peer) = self.peers.find(message.to.peer)
        {
            sizes = peer.sender.sizes(&self.cx);
        }
        let len = message.check(sizes.payload)?;
        let (peer, cx) = self.watch(message.to.peer)?;
        let delivery = message.to.delivery;
        let serial = match delivery {
            Delivery::Rud | Delivery::Rod => peer.sender.send(op, message, len, cx),
            Delivery::Rudi => {
                peer.send_idempotent(Outgoing::new(op, message, len, 0, peer.sender.is_foreign()), cx)
            }
            Delivery::Uud => self.datagrams.send(op, message, len),
        };
        self.cx.events.sends.insert(op, SendLocation { peer: message.to.peer, delivery, serial });
        Ok(())
    }

    /// Opens `span` to peers that have the key, which is returned. Its 48 secret bits should be random.
    pub fn register(&mut self, span: Span, access: Access, secret: u64) -> Result<u64, OpError> {
        if access.index > LAST_QUEUE {
            Err(NO_SUCH_QUEUE)
        } else {
            Ok(self.cx.regions.add(span, access, secret))
        }
    }

    /// Closes every span of `region`, which the endpoint never names again. Operations under way there fail.
    pub fn deregister(&mut self, region: RegionId) {
        self.cx.regions.remove(region);
        self.cx.replies.retain(|reply| reply.payload.is_none_or(|span| span.region != region));
        self.refresh();
        while let Some(slot) = self.with_read_data.pop() {
            if let Some(peer) = self.peers.at(slot) {
                peer.sender.revoke(region);
                self.touched.push(slot);
            }
        }
    }

    /// Waits for a write with immediate data to have landed in any region.
    pub fn await_immediate(&mut self, op: OpId) {
        self.cx.immediates.post(op, &mut self.cx.events);
    }

    /// The message that a receive would take now. It shows only once its first packet has arrived,
    /// since that one carries [`Envelope::data`].
    pub fn peek(&self, matching: Matching) -> Option<Envelope> {
        self.cx.matcher.peek(&matching)
    }

    /// The same, and sets it aside: only a receive with the matching that is returned takes it.
    pub fn claim(&mut self, matching: Matching) -> Option<(Envelope, Matching)> {
        self.cx.matcher.claim(matching)
    }

    /// Cancels a receive or an [`Endpoint::await_immediate`] unless a message has matched it, so that none
    /// is lost. Returns whether it did.
    pub fn cancel_unmatched(&mut self, op: OpId) -> bool {
        self.cx.matcher.cancel_unmatched(op, &mut self.cx.events)
            | self.cx.immediates.cancel_operation(op, &mut self.cx.events)
    }

    /// Posts a receive for one message of at most `span.len` bytes.
    pub fn recv(
        &mut self,
        now: Nanos,
        op: OpId,
        matching: Matching,
        span: Span,
        placement: Placement,
        memory: &mut impl Memory,
    ) {
        self.cx.advance(now);
        let checked = match matching.source {
            _ if matching.queue > LAST_QUEUE => Err(NO_SUCH_QUEUE),
            // A removed peer has left only whole messages, so such a receive ends at once and needs no state.
            Some(peer)
                if self.peers.slot_of(peer).is_none()
                    && (matching.claim != 0 || self.cx.matcher.has_match(&matching)) =>
            {
                Ok(())
            }
            Some(peer) => self.watch(peer).map(drop),
            None => Ok(()),
        };
        match checked {
            Ok(()) => {
                self.cx.matcher.post(Receive { op, matching, span, placement }, memory, &mut self.cx.events)
            }
            Err(error) => self.cx.events.complete(op, Err(error)),
        }
        self.pass_events(memory);
    }

    /// Ends every chosen operation at once, with [`OpError::Cancelled`]. A message that was under way
    /// fails at its other end too.
    pub fn cancel(&mut self, now: Nanos, mut chosen: impl FnMut(OpId) -> bool, memory: &mut impl Memory) {
        self.cx.advance(now);
        self.cx.matcher.cancel(&mut chosen, memory, &mut self.cx.events);
        self.cx.immediates.cancel(&mut chosen, &mut self.cx.events);
        self.datagrams.cancel(&mut chosen, &mut self.cx.events);
        for (slot, peer) in self.peers.iter_mut() {
            peer.cancel(&mut chosen, &mut self.cx);
            self.touched.push(slot);
        }
    }

    /// Ends one operation of any kind at once, with [`OpError::Cancelled`], or does nothing if there is none
    /// with this id. It is for callers whose unfinished operations all have different ids; others must use
    /// [`Endpoint::cancel`], which looks at every operation.
    pub fn cancel_operation(&mut self, now: Nanos, op: OpId, memory: &mut impl Memory) {
        self.cx.advance(now);
        self.cx.matcher.cancel_operation(op, memory, &mut self.cx.events);
        self.cx.immediates.cancel_operation(op, &mut self.cx.events);
        let Some(&SendLocation { peer, delivery, serial }) = self.cx.events.sends.get(&op) else { return };
        if delivery == Delivery::Uud {
            return self.datagrams.cancel_operation(op, serial, &mut self.cx.events);
        }
        let Some((peer, cx)) = self.touch(peer) else { return };
        if delivery == Delivery::Rudi {
            peer.cancel_idempotent(serial, cx);
        } else {
            peer.sender.cancel_operation(op, serial, &mut cx.events);
        }
    }

    /// Whether a send on a PDC still has packets that have never been transmitted.
    pub fn is_unsent(&self, op: OpId) -> bool {
        let Some(&SendLocation { peer, serial, .. }) = self.cx.events.sends.get(&op) else { return false };
        self.peers.find(peer).is_some_and(|peer| peer.sender.is_unsent(op, serial))
    }

    /// Ends every operation that depends on `peer` with [`OpError::Removed`], and frees all its state. The
    /// peer is not told. Its messages that arrived whole and in order can still be received, until
    /// [`Endpoint::discard_messages_from`] drops them.
    ///
    /// A later packet or operation with this id starts afresh. The record of what was delivered is gone too,
    /// so the driver should drop the old peer's late packets.
    pub fn remove_peer(&mut self, now: Nanos, peer: PeerId, memory: &mut impl Memory) {
        self.cx.advance(now);
        let Some((slot, mut state)) = self.peers.remove(peer) else { return };
        self.timers.disarm(slot);
        state.fail(OpError::Removed(peer), memory, &mut self.cx);
        self.datagrams.fail_peer(peer, OpError::Removed(peer), &mut self.cx.events);
        self.cx.replies.retain(|reply| reply.peer != peer);
        self.pass_events(memory);
    }

    /// Drops the unexpected messages of `peer`, even claimed ones, and its immediate data that nobody has taken.
    pub fn discard_messages_from(&mut self, peer: PeerId, memory: &mut impl Memory) {
        self.cx.matcher.discard_from(peer, memory, &mut self.cx.events);
        self.cx.immediates.discard_from(peer);
        self.pass_events(memory);
    }

    /// Drops the chosen unexpected messages, apart from claimed ones. A send that has not completed yet
    /// fails with [`OpError::Refused`].
    pub fn discard_messages(
        &mut self,
        now: Nanos,
        chosen: impl FnMut(&Envelope) -> bool,
        memory: &mut impl Memory,
    ) {
        self.cx.advance(now);
        self.cx.matcher.discard(chosen, memory, &mut self.cx.events);
        self.pass_events(memory);
    }

    /// Takes a packet as it came off the wire, and checks its trailer. One that is whole is data
    /// whatever `arrival.trim` says, since networks re-mark.
    pub fn handle_datagram(
        &mut self,
        now: Nanos,
        arrival: Arrival,
        wrapping: &Encapsulation,
        bytes: &[u8],
        memory: &mut impl Memory,
    ) {
        match wrapping.open(bytes) {
            Some(packet) => self.handle_packet(now, Arrival { trim: None, ..arrival }, packet, memory),
            None if arrival.trim.is_some() => self.handle_packet(now, arrival, bytes, memory),
            None => self.count_damaged(),
        }
    }

    /// Takes a packet whose trailer the driver has checked and removed, or a trimmed one.
    pub fn handle_packet(
        &mut self,
        now: Nanos,
        mut arrival: Arrival,
        bytes: &[u8],
        memory: &mut impl Memory,
    ) {
        self.cx.advance(now);
        if arrival.entropy >= self.cx.config.entropies && !arrival.is_foreign {
            arrival.entropy %= self.cx.config.entropies;
        }
        if let Some(trim) = arrival.trim {
            return self.handle_trimmed(&arrival, trim, bytes);
        }
        let len = bytes.len().saturating_add(arrival.elided as usize);
        let (Ok((headers, payload)), ..=MAX_PACKET) = (Headers::parse(bytes), len) else {
            self.cx.counters.malformed += 1;
            return;
        };
        if let Some(pacer) = &mut self.cx.grants.pacer {
            match headers.pds {
                Pds::Request(_) => pacer.on_data(self.cx.now, arrival.marked, None),
                _ => pacer.on_overhead(self.cx.now, len as u32 + NOMINAL_OVERHEAD),
            }
        }
        let Some((peer, cx)) = self.touch(arrival.peer) else { return self.count_foreign() };
        peer.on_packet(&arrival, &headers, payload, len as u32, memory, cx);
        self.pass_events(memory);
    }

    fn handle_trimmed(&mut self, arrival: &Arrival, trim: Trim, bytes: &[u8]) {
        if let Some(pacer) = &mut self.cx.grants.pacer {
            pacer.on_overhead(self.cx.now, bytes.len() as u32 + NOMINAL_OVERHEAD - 4);
            pacer.on_data(self.cx.now, arrival.marked, Some(trim));
        }
        match (Pds::parse(bytes), self.touch(arrival.peer)) {
            (Ok(pds), Some((peer, cx))) => peer.on_trimmed(arrival, trim, &pds, cx),
            (Ok(_), _) => self.cx.counters.stale += 1,
            (Err(_), _) => self.cx.counters.malformed += 1,
        }
    }

    /// Counts a datagram that the driver dropped because it comes from no known peer.
    pub fn count_foreign(&mut self) {
        self.cx.counters.foreign += 1;
    }

    /// Counts one whose trailer the driver found wrong.
    pub fn count_damaged(&mut self) {
        self.cx.counters.crc_errors += 1;
    }

    /// Counts one that the driver dropped because TSS refused it: as a replay, or else as unauthentic.
    pub fn count_rejected(&mut self, is_replay: bool) {
        if is_replay {
            self.cx.counters.replays += 1;
        } else {
            self.cx.counters.unauthentic += 1;
        }
    }

    /// Acts on the deadlines that have passed. Hand over waiting packets first, or a pause of this
    /// process looks like the peer's silence.
    pub fn handle_timeout(&mut self, now: Nanos, memory: &mut impl Memory) {
        self.cx.advance(now);
        self.refresh();
        while let Some(slot) = self.timers.pop_due(self.cx.now) {
            let Some(peer) = self.peers.at(slot) else { continue };
            peer.on_timeout(memory, &mut self.cx);
            self.touched.push(slot);
        }
        self.pass_events(memory);
    }

    /// When to call [`Endpoint::handle_timeout`] next. It may be early, never late.
    pub fn next_deadline(&mut self) -> Option<Nanos> {
        self.refresh();
        match (self.timers.next(), self.cx.grants.deadline()) {
            (Some(timer), Some(grant)) => Some(timer.min(grant)),
            (timer, grant) => timer.or(grant),
        }
    }

    /// Appends the next few packets to `out`, at most `budget`, and returns whether there were any.
    /// Data comes in bursts for one peer and entropy value, fit for one segmentation-offload send.
    pub fn poll_transmit(&mut self, now: Nanos, budget: usize, out: &mut Vec<Transmit>) -> bool {
        self.cx.advance(now);
        self.refresh();
        let before = out.len();
        let is_peers_turn = self.ahead_of_peers >= MAX_AHEAD_OF_PEERS;
        if is_peers_turn || !self.transmit_ready(budget, out) {
            self.ahead_of_peers = 0;
            while budget > 0 && out.len() == before {
                let Some(slot) = self.with_feedback.pop().or_else(|| self.with_data.pop()) else { break };
                let Some(peer) = self.peers.at(slot) else { continue };
                peer.transmit(budget, out, &mut self.cx);
                self.touched.push(slot);
            }
        }
        out.len() > before || (is_peers_turn && self.transmit_ready(budget, out))
    }

    /// Replies and datagrams. Returns whether there were any.
    fn transmit_ready(&mut self, budget: usize, out: &mut Vec<Transmit>) -> bool {
        if self.cx.replies.is_empty() && self.datagrams.is_empty() {
            return false;
        }
        let (before, replies) = (out.len(), budget.min(self.cx.replies.len()));
        out.extend(self.cx.replies.drain(..replies));
        out.extend(std::iter::from_fn(|| self.datagrams.transmit(&mut self.cx)).take(budget - replies));
        self.ahead_of_peers += out.len() - before;
        out.len() > before
    }

    /// Whether [`Endpoint::poll_completion`] has one.
    #[inline]
    pub fn has_completions(&self) -> bool {
        !self.cx.events.completions.is_empty()
    }

    /// The next operation that has ended.
    pub fn poll_completion(&mut self) -> Option<Completion> {
        self.cx.events.completions.pop_front()
    }

    /// The messages that have arrived, in whole or in part, and match no receive.
    pub fn unexpected(&self) -> impl Iterator<Item = Envelope> {
        self.cx.matcher.unexpected()
    }

    /// Each unfinished operation that depends on one peer, with that peer.
    pub fn awaited(&self) -> impl Iterator<Item = (OpId, PeerId)> {
        self.cx.matcher.operations().chain(self.peers.iter().flat_map(Peer::operations))
    }

    /// Every peer that has been in touch, or been sent to.
    pub fn peers(&self) -> impl Iterator<Item = PeerReport> {
        self.peers.iter().map(|peer| peer.sender.report())
    }

    /// The ids of the same peers. It allocates nothing.
    pub fn peer_ids(&self) -> impl Iterator<Item = PeerId> {
        self.peers.iter().map(|peer| peer.id)
    }

    /// The report on one peer, if it has state here.
    pub fn peer_report(&self, peer: PeerId) -> Option<PeerReport> {
        Some(self.peers.find(peer)?.sender.report())
    }

    /// Changes [`Config::payload_size`] and [`Config::max_burst`]. Packets that have left keep their size.
    pub fn resize_packets(&mut self, payload_size: u32, max_burst: u16) -> Result<(), ConfigError> {
        let config = Config { payload_size, max_burst, ..self.cx.config.clone() };
        config.check()?;
        (self.cx.sizes, self.cx.config) = (Sizes::new(&config), config);
        for (_, peer) in self.peers.iter_mut() {
            peer.sender.resize(&self.cx);
        }
        Ok(())
    }

    /// Changes to the rules for a known fabric, as its peers must do at about the same time. What is under way goes on.
    pub fn set_fabric(&mut self, fabric: Fabric) -> Result<(), ConfigError> {
        let config = self.cx.config.clone().with_fabric(fabric);
        config.check()?;
        self.cx.reconfigure(config);
        for (slot, peer) in self.peers.iter_mut() {
            peer.sender.reconfigure(&mut self.cx);
            peer.receiver.reconfigure(&mut self.cx);
            self.touched.push(slot);
        }
        Ok(())
    }

    /// Packets to `peer` carry at most `payload_size` bytes from now on, or [`Config::payload_size`] if that is
    /// less. It replaces any earlier limit. Packets that have left keep their size when they are resent.
    pub fn limit_payload(&mut self, peer: PeerId, payload_size: u32) -> Result<(), ConfigError> {
        if !is_payload_size(payload_size) {
            return Err(BAD_PAYLOAD_SIZE);
        }
        let Some((state, cx)) = self.touch(peer) else {
            return Err(ConfigError { setting: "max_peers", allowed: "at least the number of peers" });
        };
        state.sender.limit_payload(payload_size, cx);
        self.datagrams.limit_payload(peer, payload_size, &mut self.cx.events);
        Ok(())
    }

    /// Says that `peer` is another implementation, before anything is sent to it. It then gets only what every
    /// implementation must accept: `docs/protocol.md` lists what that leaves out.
    pub fn set_foreign(&mut self, peer: PeerId) {
        if let Some((state, cx)) = self.touch(peer) {
            state.sender.set_foreign(cx);
        }
    }

    /// Starts shutting down: each PDC closes once it has nothing left to send, and peers are asked
    /// to close theirs, which they do only when they have all our ACKs.
    pub fn close(&mut self, now: Nanos) {
        self.cx.advance(now);
        self.cx.closing = true;
        for (slot, _) in self.peers.iter_mut() {
            self.touched.push(slot);
        }
    }

    /// Whether no PDC is open in either direction and nothing waits to be sent, so that leaving
    /// now harms nobody.
    pub fn is_closed(&self) -> bool {
        self.cx.replies.is_empty() && self.datagrams.is_empty() && self.peers.iter().all(Peer::is_closed)
    }

    /// Whether any packet on its way here is known to have been lost or trimmed.
    pub fn has_missed_packets(&self) -> bool {
        self.cx.has_missed_packets
    }

    /// Running totals.
    pub fn counters(&self) -> Counters {
        self.cx.counters
    }

    /// The peer's state, which is made if there is room, and will be looked at again before the next transmission.
    #[inline]
    fn touch(&mut self, id: PeerId) -> Option<(&mut Peer, &mut Context)> {
        let slot = match self.peers.slot_of(id) {
            Some(slot) => slot,
            None => self.add_peer(id)?,
        };
        self.touched.push(slot);
        Some((self.peers.at(slot)?, &mut self.cx))
    }

    #[cold]
    #[inline(never)]
    fn add_peer(&mut self, id: PeerId) -> Option<usize> {
        if self.peers.len() >= self.cx.config.max_peers {
            return None;
        }
        Some(self.peers.insert(Peer::new(id, &mut self.cx)))
    }

    /// An operation now depends on this peer.
    fn watch(&mut self, id: PeerId) -> Result<(&mut Peer, &mut Context), OpError> {
        let (peer, cx) = self.touch(id).ok_or(TOO_MANY_PEERS)?;
        peer.liveness.watch(cx.now, cx.config.peer_timeout);
        Ok((peer, cx))
    }

    /// Hands what the match engine and the senders have noted about deferred messages to each other.
    #[inline]
    fn pass_events(&mut self, memory: &mut impl Memory) {
        if !self.cx.events.not_restarted.is_empty() || !self.cx.events.ready_to_restart.is_empty() {
            self.pass_restarts(memory);
        }
    }

    #[cold]
    fn pass_restarts(&mut self, memory: &mut impl Memory) {
        let cx = &mut self.cx;
        while let Some((peer, tokens, error)) = cx.events.not_restarted.pop() {
            cx.matcher.fail_restart(peer, tokens, error, memory, &mut cx.events);
        }
        while let Some((peer, tokens, len)) = self.cx.events.ready_to_restart.pop() {
            if let Ok((peer, _)) = self.watch(peer) {
                peer.sender.ask_for_restart(tokens, len);
            }
        }
    }

    /// Hands out credit, and brings the timers and ready queues of the touched peers up to date.
    #[inline]
    fn refresh(&mut self) {
        if !self.touched.is_empty() || self.cx.grants.has_waiting() {
            self.refresh_touched();
        }
    }

    fn refresh_touched(&mut self) {
        let cx = &mut self.cx;
        while let Some(holder) = cx.grants.next_holder(cx.now) {
            if let Some(slot) = self.peers.slot_of(holder.peer)
                && let Some(peer) = self.peers.at(slot)
                && let Some(account) = peer.receiver.account(holder.pdc)
            {
                cx.grants.serve(account, cx.now);
                self.touched.push(slot);
            }
        }
        while let Some(slot) = self.touched.pop() {
            let Some(peer) = self.peers.at(slot) else { continue };
            peer.settle(cx);
            if peer.receiver.has_urgent_feedback(cx) {
                self.with_feedback.push(slot);
            }
            if peer.sender.has_read_data() {
                self.with_read_data.push(slot);
            }
            if peer.can_send(cx) {
                self.with_data.push(slot);
            }
            let deadline = peer.deadline(cx);
            if deadline != crate::NEVER {
                self.timers.arm(slot, deadline);
            }
        }
    }
}
