//! Ports that hold traffic back rather than drop it: by PFC, or by InfiniBand's credits.
//!
//! A frame waits at its output port, and counts against the input that it came by until it has left.

use super::Packet;
use crate::event_queue::{EventQueue, Timer};
use crate::fault::FaultKind;
use crate::frame::{PAYLOAD, sending_time};
use crate::links::Links;
use crate::rng::Rng;
use crate::{Dcqcn, Fabric, Losses, MICROSECOND, Picos, Scenario};
use rustc_hash::FxHashMap;
use std::collections::VecDeque;

/// Sizes are bytes for each Mb/s of a link. At 100 Gb/s a switch shares 32 MB, marking rises from
/// 400 kB to 20% at 1.6 MB, and an InfiniBand input holds 256 kB.
const SHARED_BUFFER: u64 = 320;
const MARKING: (u64, u64) = (4, 16);
const MAX_MARKED_PERCENT: u64 = 20;
const CREDITS: f64 = 2.56;
/// An input pauses its sender once it has this part of what is free.
const PAUSE_DIVISOR: u64 = 8;
const MAX_FRAME: u64 = PAYLOAD as u64 + 128;
/// Routing avoids a fault from this long after it.
pub(super) const REROUTE_DELAY: Picos = 1000 * MICROSECOND;

/// What crosses a link. All but packets go back to the port that they are filed under.
#[derive(Clone, Copy)]
pub(super) enum LinkFrame {
    Packet(Packet),
    Pause(bool),
    Credit(u16),
}

#[derive(Default)]
struct Port {
    /// Each with the port that it came from. ACKs and notifications go first, and are never held.
    data: VecDeque<(Packet, u32)>,
    control: VecDeque<Packet>,
    bytes: u64,
    sending: Option<(Packet, Option<u32>)>,
    is_paused: bool,
    credits: u64,
    /// At the far end of its link: the switch, what that holds of ours, and while it pauses us, the most that it can.
    switch: usize,
    held: u64,
    headroom_ends: Option<u64>,
}

pub(super) struct Switches {
    pub links: Links,
    pub events: EventQueue<LinkFrame>,
    pub losses: Losses,
    pub deepest_queue: u64,
    /// The connections whose frames have just been lost.
    pub connections_with_loss: Vec<u32>,
    ports: Vec<Port>,
    /// By switch.
    buffered: Vec<u64>,
    /// Each port that faces a stalled host, from when and until when.
    stalls: Vec<(u32, Picos, Picos)>,
    first_death: Picos,
    fabric: Fabric,
    rng: Rng,
}

impl Switches {
    pub fn new(scenario: &Scenario) -> Self {
        let (links, mut events, mut switches) =
            (Links::new(scenario), EventQueue::default(), FxHashMap::default());
        let port = |link: &crate::links::Link| {
            let (count, name) = (switches.len(), (link.plane, links.topology.far_switch(link.hop)));
            let credits = ((CREDITS * link.mbps as f64) as u64).max(2 * in_flight(link.mbps, link.delay));
            Port { switch: *switches.entry(name).or_insert(count), credits, ..Port::default() }
        };
        let (ports, mut stalls): (Vec<_>, _) = (links.all.iter().map(port).collect(), Vec::new());
        for (fault, plane) in
            scenario.faults.iter().flat_map(|it| (0..links.topology.planes).map(move |plane| (it, plane)))
        {
            if let FaultKind::Stalls(host, from, until) = fault.0 {
                stalls.push((links.nic(host, plane) + 1, from, until));
                events.schedule_arrival(0, until, links.nic(host, plane) + 1, LinkFrame::Pause(false));
            }
        }
        let first_death = links.all.iter().map(|link| link.dies_at).min().unwrap_or(Picos::MAX);
        let (buffered, rng, (losses, deepest_queue, connections_with_loss)) =
            (vec![0; switches.len()], Rng::new(!scenario.seed), <_>::default());
        Self {
            links,
            events,
            losses,
            deepest_queue,
            connections_with_loss,
            ports,
            buffered,
            stalls,
            first_death,
            fabric: scenario.fabric,
            rng,
        }
    }

    /// The time whose faults routing knows of, if there were any.
    pub fn known_faults(&self, now: Picos) -> Option<Picos> {
        now.checked_sub(REROUTE_DELAY).filter(|&then| then >= self.first_death)
    }

    fn is_held(&self, now: Picos, index: u32) -> bool {
        let port = &self.ports[index as usize];
        port.is_paused
            || port.credits < MAX_FRAME
            || self.stalls.iter().any(|it| it.0 == index && (it.1..it.2).contains(&now))
    }

    /// Whether a host's port could send a data packet at once.
    pub fn is_ready(&self, now: Picos, nic: u32) -> bool {
        self.ports[nic as usize].sending.is_none() && !self.is_held(now, nic)
    }

    pub fn held_ports(&self, now: Picos) -> u32 {
        (0..self.ports.len() as u32).filter(|&index| self.is_held(now, index)).count() as u32
    }

    pub fn max_queue_bytes(&self) -> u64 {
        self.ports.iter().map(|port| port.bytes).max().unwrap_or(0)
    }

    /// A host sends data only when its port [is ready](Self::is_ready).
    pub fn send(&mut self, now: Picos, nic: u32, packet: Packet) {
        if packet.is_data() {
            return self.begin_sending(now, nic, packet, None);
        }
        self.ports[nic as usize].control.push_back(packet);
        self.start(now, nic);
    }

    /// Returns a packet that has reached its host.
    pub fn on_arrival(&mut self, now: Picos, from: u32, frame: LinkFrame) -> Option<Packet> {
        match frame {
            LinkFrame::Packet(packet) => match self.route(now, from, &packet) {
                Some(next) => self.enqueue(now, from, next, packet),
                None => {
                    self.return_credit(now, from, &packet);
                    return Some(packet);
                }
            },
            LinkFrame::Pause(is_paused) => self.ports[from as usize].is_paused = is_paused,
            LinkFrame::Credit(bytes) => self.ports[from as usize].credits += u64::from(bytes),
        }
        self.start(now, from);
        None
    }

    fn route(&mut self, now: Picos, from: u32, packet: &Packet) -> Option<u32> {
        let (links, known) = (&self.links, self.known_faults(now));
        if self.fabric != Fabric::Infiniband && known.is_none() {
            return links.hashed(from, packet.to, packet.flow);
        }
        let all = links.choices(from, packet.to);
        let usable =
            all.clone().filter(|&port| known.is_none_or(|then| links.leads_to(port, packet.to, then)));
        let chosen = if self.fabric == Fabric::Infiniband {
            // The least that it has not yet passed on, and among equals any.
            usable.min_by_key(|&port| (self.ports[port as usize].bytes, self.rng.below(1 << 16)))
        } else {
            // Only the connections of a dead path move.
            let hashed = links
                .hashed(from, packet.to, packet.flow)
                .filter(|&port| usable.clone().any(|it| it == port));
            hashed.or_else(|| usable.min_by_key(|&port| links.pick(0, port, packet.flow, u32::MAX)))
        };
        chosen.or(all.min())
    }

    fn enqueue(&mut self, now: Picos, from: u32, next: u32, packet: Packet) {
        let (size, input) = (u64::from(packet.size), &self.ports[from as usize]);
        if !packet.is_data() {
            self.ports[next as usize].control.push_back(packet);
        } else if input.headroom_ends.is_some_and(|max| input.held + size > max) {
            self.losses.dropped += 1;
            self.connections_with_loss.push(packet.connection);
        } else {
            self.charge_input(now, from, size as i64);
            let port = &mut self.ports[next as usize];
            port.data.push_back((packet, from));
            port.bytes += size;
            self.deepest_queue = self.deepest_queue.max(port.bytes);
        }
        self.start(now, next);
    }

    /// Changes what a switch holds for an input, and pauses or resumes its sender.
    fn charge_input(&mut self, now: Picos, from: u32, bytes: i64) {
        let (input, link) = (&mut self.ports[from as usize], &self.links.all[from as usize]);
        let buffered = &mut self.buffered[input.switch];
        (input.held, *buffered) =
            (input.held.wrapping_add_signed(bytes), buffered.wrapping_add_signed(bytes));
        let threshold = (SHARED_BUFFER * link.mbps).saturating_sub(*buffered) / PAUSE_DIVISOR;
        let must_pause = match input.headroom_ends {
            _ if self.fabric == Fabric::Infiniband => return,
            None if bytes > 0 && input.held > threshold => true,
            Some(_) if input.held == 0 || input.held + 2 * MAX_FRAME < threshold => false,
            _ => return,
        };
        input.headroom_ends = must_pause.then(|| input.held + in_flight(link.mbps, link.delay));
        self.losses.pauses += u64::from(must_pause);
        self.events.schedule_arrival(now, link.delay, from, LinkFrame::Pause(must_pause));
    }

    fn return_credit(&mut self, now: Picos, to: u32, packet: &Packet) {
        if self.fabric == Fabric::Infiniband && packet.is_data() {
            self.events.schedule_arrival(
                now,
                self.links.all[to as usize].delay,
                to,
                LinkFrame::Credit(packet.size),
            );
        }
    }

    pub fn on_port_free(&mut self, now: Picos, index: u32) {
        let Some((mut packet, from)) = self.ports[index as usize].sending.take() else { return };
        if let Some(from) = from {
            self.ports[index as usize].bytes -= u64::from(packet.size);
            self.charge_input(now, from, -i64::from(packet.size));
            self.return_credit(now, from, &packet);
            packet.marked |= self.marks(index);
        }
        let link = &mut self.links.all[index as usize];
        if link.carry(now, packet.size, &mut self.rng) {
            self.events.schedule_arrival(now, link.delay, index, LinkFrame::Packet(packet));
        } else {
            self.losses.lost += 1;
            self.connections_with_loss.push(packet.connection);
            self.return_credit(now, index, &packet);
        }
        self.start(now, index);
    }

    fn marks(&mut self, index: u32) -> bool {
        let (bytes, mbps) = (self.ports[index as usize].bytes, self.links.all[index as usize].mbps);
        let (never, always) = (MARKING.0 * mbps, MARKING.1 * mbps);
        matches!(self.fabric, Fabric::Roce(tuning) if tuning != Dcqcn::Off)
            && bytes > never
            && (bytes > always
                || self.rng.below(100 * (always - never)) < MAX_MARKED_PERCENT * (bytes - never))
    }

    fn start(&mut self, now: Picos, index: u32) {
        let (is_held, port) = (self.is_held(now, index), &mut self.ports[index as usize]);
        if port.sending.is_some() {
        } else if let Some(packet) = port.control.pop_front() {
            self.begin_sending(now, index, packet, None);
        } else if !is_held && let Some((packet, from)) = port.data.pop_front() {
            self.begin_sending(now, index, packet, Some(from));
        }
    }

    fn begin_sending(&mut self, now: Picos, index: u32, packet: Packet, from: Option<u32>) {
        let port = &mut self.ports[index as usize];
        if self.fabric == Fabric::Infiniband && packet.is_data() {
            port.credits -= u64::from(packet.size);
        }
        port.sending = Some((packet, from));
        self.events.schedule_port_free(
            now,
            sending_time(packet.size.into(), self.links.all[index as usize].mbps),
            index,
        );
    }

    pub fn wake(&mut self, at: Picos, nic: u32) {
        self.events.set_timer(at, Timer::Host(nic));
    }
}

/// What can still arrive after a pause has been sent: a round trip of the link, and a frame at each end.
fn in_flight(mbps: u64, delay: Picos) -> u64 {
    (u128::from(2 * delay) * u128::from(mbps) / 8_000_000) as u64 + 2 * MAX_FRAME
}
