//! The driver: routes calls and events between the datapath, the control plane and the completion queue.

use crate::control::{Control, Departure, Event};
use crate::datapath::{Datapath, ReceivedProbe};
use crate::operation::Action;
use crate::peers::PeerState;
use crate::posted::Posted;
use crate::queue::Queue;
use crate::users::RegionUsers;
use crate::{
    Completion, CompletionKind, Error, ErrorKind, MemoryTable, Operation, OperationId, Options, Result,
    Unfinished, nanos, options, posting,
};
use std::any::Any;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::Duration;
use uet_core::link::{Address, Link};
use uet_core::{Access, Endpoint, Envelope, Matching, Nanos, PeerId, RegionId, Span};

/// Timers wait for the link to be drained, but only for this many batches, or a flood would stop them.
const MAX_BATCHES_WITHOUT_TIMERS: u32 = 256;
/// How soon to try again when the link has no room.
const BACK_PRESSURE: Nanos = 50_000;

/// One UET endpoint on one link. Nothing happens between calls, and no call blocks.
///
/// Every `now` is the owner's monotonic clock, in nanoseconds from any start. The owner calls
/// [`Driver::progress`] after posting, whenever the link's [descriptor](uet_core::link::WaitObject::descriptor)
/// is readable, and at [`Driver::next_deadline`]; and each time again, until it returns false.
pub struct Driver {
    path: Datapath,
    control: Control,
    queue: Queue,
    region_users: Option<RegionUsers>,
    /// Between the datapath and the control plane, and from there to here. Both are empty between calls.
    probes: Vec<ReceivedProbe>,
    events: Vec<Event>,
    /// Batches in a row after which the link had more.
    undrained_batches: u32,
    is_closing: bool,
    has_said_goodbye: bool,
    /// Made once, so that cancelling allocates nothing.
    cancelled: Error,
}

impl Driver {
    /// The bursts that [`Driver::progress`] sends before the link is read again, so that neither direction starves.
    pub const BURSTS_PER_PROGRESS: usize = 4;
    /// The most packets that it puts in one.
    pub const PACKETS_PER_BURST: usize = 64;

    /// Makes a driver with no peers and no regions.
    pub fn new(link: impl Link + 'static, options: Options) -> Result<Self> {
        // With the address, drivers that share a seed still have different handles and cookies.
        let seed = (options.protocol.seed, link.address());
        let derive = |purpose: &str| {
            let mut hasher = DefaultHasher::new();
            (seed, purpose).hash(&mut hasher);
            hasher.finish()
        };
        Ok(Self {
            path: Datapath::new(Box::new(link), options, derive("regions"))?,
            control: Control::new(derive("incarnation"), derive("cookies")),
            queue: Queue::new(derive("operations")),
            region_users: None,
            probes: Vec::new(),
            events: Vec::new(),
            undrained_batches: 0,
            is_closing: false,
            has_said_goodbye: false,
            cancelled: Error::new(ErrorKind::Cancelled, "the operation was cancelled"),
        })
    }

    /// What peers need to reach this endpoint.
    pub fn address(&self) -> Address {
        self.path.port.address
    }

    /// The link, whose [`Link::doorbell`] is the means to sleep.
    pub fn link(&self) -> &dyn Link {
        &*self.path.port.link
    }

    /// The link under its own type, if that is `L`.
    pub fn link_mut<L: Link + 'static>(&mut self) -> Option<&mut L> {
        (&mut *self.path.port.link as &mut dyn Any).downcast_mut()
    }

    /// The protocol, for its settings, counters and reports, and to [peek](Endpoint::peek) at messages.
    pub fn protocol(&self) -> &Endpoint {
        &self.path.core
    }

    /// The secure domain, if packets are encrypted: for changing its key.
    pub fn domain_mut(&mut self) -> Option<&mut uet_tss::Domain> {
        self.path.port.protection.domain()
    }

    /// The longest datagram that it sends.
    pub fn full_datagram(&self) -> usize {
        self.path.full_datagram()
    }

    /// Sends no datagram longer than this from now on, to any peer.
    pub fn limit_datagrams(&mut self, datagram: usize) -> Result<()> {
        self.path.limit_datagrams(datagram)
    }

    /// Whether the link is a polled port that knows its speed, and so could pace its grants at that speed.
    pub fn can_pace(&self) -> bool {
        options::fabric_of(self.link(), Duration::ZERO).is_some()
    }

    /// Gives a rank the longest of the round trips that its job's start-up probes have measured. Call it on all ranks
    /// or none, and only if all [can pace](Driver::can_pace). Returns whether that round trip is a data centre's, so
    /// that the rules for a known fabric now apply.
    pub fn set_job_round_trip(&mut self, round_trip: Duration) -> bool {
        options::fabric_of(self.link(), round_trip)
            .is_some_and(|fabric| self.path.core.set_fabric(fabric).is_ok())
    }

    /// The regions, for reading them.
    pub fn memory(&self) -> &MemoryTable {
        &self.path.memory
    }

    /// The regions, for registering and writing them.
    pub fn memory_mut(&mut self) -> &mut MemoryTable {
        &mut self.path.memory
    }

    /// Opens a span of a region to the peers that have the key, which is returned. The low 48 bits of `secret`
    /// become the key's, and should be random.
    pub fn expose(&mut self, span: Span, access: Access, secret: u64) -> Result<u64> {
        self.path.memory.check(span, access.allows_writes())?;
        let key = self.path.core.register(span, access, secret).map_err(Error::invalid)?;
        self.path.memory.mark_exposed(span.region);
        Ok(key)
    }

    /// Ends a region, which the driver never touches again. Operations that use it fail, ours and peers'.
    /// Returns its bytes if it was made of a vector.
    pub fn deregister(&mut self, now: Nanos, region: RegionId) -> Result<Vec<u8>> {
        let usage = self.path.memory.usage(region)?;
        if usage.by_peers {
            self.path.core.deregister(region);
        }
        if usage.by_operations {
            let users = self
                .region_users
                .get_or_insert_with(|| RegionUsers::new(&self.queue.posted, &self.path.memory));
            let error =
                Error::new(ErrorKind::Cancelled, "its region was deregistered before the operation finished");
            for id in users.take(region) {
                self.fail(now, id, &error);
            }
        }
        Ok(self.path.memory.deregister(region))
    }

    /// Makes a peer known, or returns the id that it has. Ids count up from 0. A peer that sends from any of the
    /// same ports has evidently gone, and is replaced. The other end must add this one too, or else see
    /// [`Operation::connect`].
    pub fn add_peer(&mut self, address: Address) -> Result<PeerId> {
        let Some(id) = self.path.peers.find(&address) else {
            return self.replace_peers(address, PeerState::Added);
        };
        if let Some(peer) = self.path.peers.get_mut(id)
            && peer.state == PeerState::Connecting
        {
            peer.state = PeerState::Added;
        }
        Ok(id)
    }

    /// Makes a peer known under an id of the caller's, such as its rank. It replaces no other.
    pub fn insert_peer(&mut self, id: PeerId, address: Address) -> Result<()> {
        self.path.peers.check_reachable(&address)?;
        self.path.insert_peer(Some(id), address, PeerState::Added).map(drop)
    }

    /// Where a peer listens, unless it is unknown or has been removed.
    pub fn peer_address(&self, peer: PeerId) -> Option<Address> {
        self.path.peers.get(peer).map(|peer| peer.address)
    }

    /// Forgets a peer, and its messages that have not been received. Its operations fail, and no others.
    /// For a peer that has left already, it only drops those messages.
    pub fn remove_peer(&mut self, peer: PeerId) -> Result<()> {
        if !self.path.peers.was_issued(peer) {
            return Err(self.path.peers.unknown(peer));
        }
        self.remove_known_peer(peer);
        Ok(())
    }

    /// Changes [`Options::accepts_peers`].
    pub fn set_accepts_peers(&mut self, accepts: bool) {
        self.path.accepts_peers = accepts && !self.is_closing;
    }

    /// Starts an operation, whose one [`Completion`] will have `context`. Nothing is sent until the next
    /// [`Driver::progress`], so a batch of posts shares its system calls. After an error there is no completion.
    pub fn post(&mut self, now: Nanos, operation: Operation, context: u64) -> Result<OperationId> {
        if self.is_closing {
            return Err(closed());
        }
        let Operation { action, buffer, modifiers } = operation;
        let span = posting::prepare(&action, buffer, &modifiers, &mut self.path)?;
        let peer = match &action {
            Action::Connect(address) => Some(self.begin_connecting(**address)?),
            _ => action.peer(),
        };
        let id = self.queue.posted.insert(Posted {
            context,
            kind: action.kind(),
            peer,
            span,
            posted_at: now,
            reason: None,
        });
        if let Some(span) = span {
            self.region_users.take_if(|users| !users.add(id, span, &self.path.memory));
        }
        match (action, peer) {
            (Action::Connect(_), Some(peer)) => self.control.prober.connect(now, id, peer, &self.path),
            (Action::Probe(peer, plan), _) => self.control.prober.probe(now, id, peer, plan, &self.path),
            (action, _) => posting::submit(now, id, action, span, &modifiers, &mut self.path),
        }
        if let Some(timeout) = modifiers.timeout {
            self.set_timeout(now, id, timeout);
        }
        self.queue.collect(&mut self.path);
        Ok(id)
    }

    /// Fails an operation unless it ends within `timeout` from now. Of two timeouts, the earlier counts.
    pub fn set_timeout(&mut self, now: Nanos, id: OperationId, timeout: Duration) {
        self.queue.posted.add_deadline(id, now.saturating_add(nanos(timeout)));
    }

    /// Ends an operation at once, with [`ErrorKind::Cancelled`]. A message that was under way fails at its
    /// other end too. Returns false if the operation has ended already.
    pub fn cancel(&mut self, now: Nanos, id: OperationId) -> bool {
        self.fail(now, id, &self.cancelled.clone())
    }

    /// Cancels a receive unless a message has matched it, so that none is lost. Returns whether it did.
    pub fn cancel_unmatched(&mut self, id: OperationId) -> bool {
        let Some(posted) = self.queue.posted.get_mut(id) else { return false };
        if !self.path.core.cancel_unmatched(id.for_core()) {
            return false;
        }
        posted.reason = Some(self.cancelled.clone());
        self.queue.collect(&mut self.path);
        true
    }

    /// [`Driver::cancel`] with an error of the caller's.
    pub fn fail(&mut self, now: Nanos, id: OperationId, error: &Error) -> bool {
        let Some(posted) = self.queue.posted.get_mut(id) else { return false };
        if matches!(posted.kind, CompletionKind::Connect | CompletionKind::Probe) {
            self.fail_attempt(id, error.clone());
        } else {
            posted.reason = Some(error.clone());
            self.path.core.cancel_operation(now, id.for_core(), &mut self.path.memory.for_core());
            self.queue.collect(&mut self.path);
        }
        true
    }

    /// Sets aside the message that a receive would take now. Only a receive with the matching that is returned
    /// takes it, and one must.
    pub fn claim(&mut self, matching: Matching) -> Option<(Envelope, Matching)> {
        self.path.core.claim(matching)
    }

    /// Drops the chosen ones among the messages that no receive has matched.
    pub fn discard_messages(&mut self, now: Nanos, chosen: impl FnMut(&Envelope) -> bool) {
        self.path.core.discard_messages(now, chosen, &mut self.path.memory.for_core());
    }

    /// The operations that have not ended, in no order.
    pub fn unfinished(&self) -> impl Iterator<Item = Unfinished> {
        self.queue.posted.iter().map(|(id, posted)| {
            let Posted { context, kind, peer, posted_at, .. } = *posted;
            Unfinished { id, context, kind, peer, posted_at }
        })
    }

    /// Whether a send is still waiting, for credit or for its turn, to put its last packet on the link.
    pub fn is_unsent(&self, id: OperationId) -> bool {
        self.path.core.is_unsent(id.for_core())
    }

    /// The oldest entry of the completion queue.
    pub fn poll_completion(&mut self) -> Option<Completion> {
        self.queue.completions.pop_front()
    }

    /// Does a bounded amount of work: one batch of arrivals, the timers, and a few bursts. Returns whether there
    /// was any, in which case there may be more.
    pub fn progress(&mut self, now: Nanos) -> bool {
        let queued = self.queue.completions.len();
        let mut any = self.receive(now);
        self.handle_timeout(now);
        for _ in 0..Self::BURSTS_PER_PROGRESS {
            if !self.transmit(now, Self::PACKETS_PER_BURST) {
                break;
            }
            any = true;
        }
        any || self.queue.completions.len() > queued
    }

    /// The first step of [`Driver::progress`]. A caller that takes the steps itself can answer a message before
    /// its ACK leaves, and so send both in one system call.
    pub fn receive(&mut self, now: Nanos) -> bool {
        let batch = self.path.receive(now, &mut self.probes);
        self.undrained_batches =
            if batch.more { (self.undrained_batches + 1) % MAX_BATCHES_WITHOUT_TIMERS } else { 0 };
        while let Some(peer) = self.path.accepted.pop() {
            self.queue.completions.push_back(Completion::new(0, CompletionKind::PeerJoined, Some(peer)));
        }
        self.queue.collect(&mut self.path);
        if !self.probes.is_empty() {
            let mut probes = std::mem::take(&mut self.probes);
            for probe in probes.drain(..) {
                self.control.on_probe(now, &probe, &mut self.path, &mut self.events);
                self.handle_events(now);
            }
            self.probes = probes;
        }
        batch.any || batch.more
    }

    /// The second step. It waits until the link has been drained, or a pause of this process would look like
    /// the peers' silence.
    pub fn handle_timeout(&mut self, now: Nanos) {
        if self.undrained_batches > 0 {
            return;
        }
        self.path.core.handle_timeout(now, &mut self.path.memory.for_core());
        self.queue.collect(&mut self.path);
        self.control.on_timeout(now, &mut self.path, &mut self.events);
        self.handle_events(now);
        while let Some(id) = self.queue.posted.pop_expired(now) {
            if let Some(&mut Posted { peer, posted_at, .. }) = self.queue.posted.get_mut(id) {
                self.fail(now, id, &self.timeout_error(peer, now.saturating_sub(posted_at)));
            }
        }
    }

    /// The third step: sends one burst of at most `budget` packets. Returns whether there was one.
    pub fn transmit(&mut self, now: Nanos, budget: usize) -> bool {
        let has_sent = self.path.transmit(now, budget);
        // An unreliable datagram ends as it leaves.
        self.queue.collect(&mut self.path);
        if self.is_closing
            && !self.has_said_goodbye
            && self.path.core.is_closed()
            && self.path.port.make_room()
        {
            self.has_said_goodbye = true;
            for peer in self.path.peers.iter_mut().map(|(id, _)| id).collect::<Vec<_>>() {
                self.control.say_goodbye(peer, &mut self.path);
            }
            return true;
        }
        has_sent
    }

    /// When there is work even if no datagram comes. It may be early, never late. It does not count completions
    /// that wait, and posting or cancelling can make one at once, so empty the queue before sleeping.
    pub fn next_deadline(&mut self, now: Nanos) -> Option<Nanos> {
        let retry = self.path.port.has_backlog().then_some(now + BACK_PRESSURE);
        let deadlines = [
            self.path.core.next_deadline(),
            self.control.deadline(),
            self.queue.posted.next_deadline(),
            retry,
        ];
        deadlines.into_iter().flatten().min()
    }

    /// Starts an orderly end. Nothing more can be posted, connecting stops, and sends that are under way go on.
    /// Keep making progress until [`Driver::is_closed`], or for as long as the peers are worth waiting for.
    pub fn close(&mut self, now: Nanos) {
        (self.is_closing, self.path.accepts_peers, self.path.accepts_foreign_peers) = (true, false, false);
        let connections: Vec<_> = self.unfinished().filter(|it| it.kind == CompletionKind::Connect).collect();
        for connection in connections {
            self.fail_attempt(connection.id, closed());
        }
        self.path.core.close(now);
    }

    /// Whether no peer needs anything more from this endpoint, so that dropping it harms nobody.
    pub fn is_closed(&self) -> bool {
        self.has_said_goodbye && !self.path.port.has_backlog()
    }

    fn begin_connecting(&mut self, address: Address) -> Result<PeerId> {
        if address.is_foreign() {
            return Err(Error::invalid(format!(
                "{address} is another implementation, which cannot connect: use add_peer"
            )));
        }
        match self.path.peers.find(&address) {
            Some(peer) => Ok(peer),
            None => self.replace_peers(address, PeerState::Connecting),
        }
    }

    /// Adds a peer in place of any that had its ports. A foreign peer has all ports, and so proves nothing.
    fn replace_peers(&mut self, address: Address, state: PeerState) -> Result<PeerId> {
        self.path.peers.check_reachable(&address)?;
        let mut security = None;
        while let Some(old) = self.path.peers.overlapping(&address)
            && let Some(peer) = self.path.peers.get_mut(old)
            && !peer.address.is_foreign()
            && !address.is_foreign()
        {
            // The replay windows stay with the ports, since old packets could be replayed from them.
            security = peer.security.take();
            self.depart(old, Departure::Replaced);
        }
        let id = self.path.insert_peer(None, address, state)?;
        if let Some(peer) = self.path.peers.get_mut(id) {
            peer.security = security;
        }
        Ok(id)
    }

    fn remove_known_peer(&mut self, peer: PeerId) {
        self.control.say_goodbye(peer, &mut self.path);
        self.depart(peer, Departure::Removed);
        self.path.core.discard_messages_from(peer, &mut self.path.memory.for_core());
    }

    fn depart(&mut self, id: PeerId, why: Departure) {
        let Some(state) = self.path.peers.get(id).map(|peer| peer.state) else { return };
        let error = self.path.error_about(id, ErrorKind::Peer, why.explain());
        self.path.peers.remove(id);
        if let PeerState::Connected { incarnation } = state {
            self.control.responder.revoke_cookies(incarnation);
        }
        for attempt in self.control.prober.attempts_with(id) {
            self.fail_attempt(attempt, error.clone());
        }
        // The core's clock never runs backwards, so 0 stands for its latest time.
        self.path.core.remove_peer(0, id, &mut self.path.memory.for_core());
        self.queue.collect_with(&mut self.path, Some(&error));
        if matches!(state, PeerState::Connected { .. }) && why != Departure::Removed {
            self.queue.completions.push_back(Completion::new(0, CompletionKind::PeerLeft, Some(id)));
        }
        tracing::debug!(peer = id.0, ?why, "the peer is removed");
    }

    /// Fails a probe or a connection. A peer that was added only for the connection goes with it.
    fn fail_attempt(&mut self, id: OperationId, error: Error) {
        self.control.prober.forget(id);
        let Some(completion) = self.queue.complete(id) else { return };
        completion.error = Some(error);
        if let Some(peer) = completion.peer
            && self.path.peers.get(peer).is_some_and(|peer| peer.state == PeerState::Connecting)
            && self.control.prober.attempts_with(peer).is_empty()
        {
            self.remove_known_peer(peer);
        }
    }

    fn handle_events(&mut self, now: Nanos) {
        while let Some(event) = self.events.pop() {
            match event {
                Event::Probed(id, report) => {
                    if let Some(completion) = self.queue.complete(id) {
                        completion.path = Some(Box::new(report));
                    }
                }
                Event::Connected { id, peer, incarnation, report } => {
                    self.on_connected(now, peer, incarnation, report.longest_datagram);
                    if let Some(completion) = self.queue.complete(id) {
                        completion.path = Some(Box::new(report));
                    }
                }
                Event::Accepted { address, incarnation, datagram } => {
                    if let Ok(peer) = self.replace_peers(address, PeerState::Connecting) {
                        self.on_connected(now, peer, incarnation, datagram);
                        self.queue.completions.push_back(Completion::new(
                            0,
                            CompletionKind::PeerJoined,
                            Some(peer),
                        ));
                    }
                }
                Event::Restarted(id, address) => self.connect_to_successor(now, id, address),
                Event::Failed(id, error) => self.fail_attempt(id, error),
                Event::Departed(peer, why) => self.depart(peer, why),
            }
        }
    }

    /// Replaces a peer that has restarted before the successor accepts us, so that nothing which the successor
    /// sends is taken for the old peer's.
    fn connect_to_successor(&mut self, now: Nanos, id: OperationId, address: Address) {
        self.control.prober.forget(id);
        match self.replace_peers(address, PeerState::Connecting) {
            Ok(peer) => {
                if let Some(posted) = self.queue.posted.get_mut(id) {
                    posted.peer = Some(peer);
                }
                self.control.prober.connect(now, id, peer, &self.path);
            }
            Err(error) => self.fail_attempt(id, error),
        }
    }

    fn on_connected(&mut self, now: Nanos, id: PeerId, incarnation: u64, datagram: usize) {
        let Some(peer) = self.path.peers.get_mut(id) else { return };
        (peer.state, peer.silent_checks) = (PeerState::Connected { incarnation }, 0);
        self.path.limit_datagrams_to(id, datagram);
        self.control.keep_alive.start(now, &self.path);
        tracing::debug!(peer = id.0, datagram, "the peer is connected");
    }

    fn timeout_error(&self, peer: Option<PeerId>, waited: Nanos) -> Error {
        let whom = peer.map_or("a message".into(), |peer| format!("{} {}", self.path.peers.noun(), peer.0));
        let error = Error::timeout(whom, Duration::from_nanos(waited));
        match peer {
            Some(peer) => error.with_peer(peer, self.path.peers.peers_are_ranks),
            None => error,
        }
    }
}

fn closed() -> Error {
    Error::new(ErrorKind::Closed, "the endpoint has been closed")
}

impl std::fmt::Debug for Driver {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Driver").field("address", &self.address()).finish_non_exhaustive()
    }
}
