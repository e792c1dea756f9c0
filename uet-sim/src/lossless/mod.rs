//! Models of RoCEv2 and InfiniBand: NICs with reliable connections, on fabrics that do not drop.

mod connection;
mod dcqcn;
mod memory;
mod messages;
mod switches;

pub use dcqcn::Dcqcn;

use crate::event_queue::{Event, Timer};
use crate::frame::{Framing, sending_time};
use crate::links::Links;
use crate::payloads::Contents;
use crate::rng::hash;
use crate::simulation::{HostEvent, Model, Nics, Post};
use crate::{Fabric, MICROSECOND, Picos, Report, Sample, Scenario, trace};
use connection::{Connection, Response};
use memory::Memory;
use messages::Messages;
use rustc_hash::FxHashMap;
use std::collections::VecDeque;
use switches::Switches;
use uet_core::{Counters, Placement, RegionId, Span};

/// The transport's timer at a setting of 8. It fires only after a real loss, however long a pause lasts.
const ACK_TIMEOUT: Picos = 1049 * MICROSECOND;
const MAX_RETRIES: u32 = 7;
/// A message is striped over as many planes as get this much.
const MIN_STRIPE: u64 = 16 << 10;

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Data,
    Ack,
    Nak,
    Cnp,
}

#[derive(Clone, Copy)]
struct Packet {
    kind: Kind,
    connection: u32,
    number: u64,
    to: u32,
    /// A hash of its addresses and ports.
    flow: u32,
    size: u16,
    marked: bool,
}

impl Packet {
    fn is_data(&self) -> bool {
        self.kind == Kind::Data
    }
}

/// A host's port: the connections that take turns on it, and when it next looks at them.
#[derive(Default)]
struct NicQueue {
    connections: VecDeque<u32>,
    wake_at: Option<Picos>,
}

pub(crate) struct Lossless {
    now: Picos,
    switches: Switches,
    messages: Messages,
    connections: Vec<Connection>,
    /// By sender, receiver and the plane that it started on.
    by_ends: FxHashMap<(u32, u32, u32), u32>,
    nic_queues: FxHashMap<u32, NicQueue>,
    framing: Framing,
    any_order: bool,
    timers: Option<dcqcn::Timers>,
    counters: Counters,
}

impl Lossless {
    pub fn new(scenario: &Scenario) -> Self {
        let (connections, by_ends, nic_queues, counters) = <_>::default();
        Self {
            now: 0,
            switches: Switches::new(scenario),
            messages: Messages::new(Memory::new(scenario.verify)),
            connections,
            by_ends,
            nic_queues,
            framing: scenario.framing(),
            any_order: scenario.fabric == Fabric::Infiniband,
            timers: if let Fabric::Roce(tuning) = scenario.fabric { tuning.timers() } else { None },
            counters,
        }
    }

    /// The planes on which routing knows of a way, or all if it knows of none.
    fn usable_planes(&self, (from, to): (u32, u32)) -> Vec<u32> {
        let (links, known) = (&self.switches.links, self.switches.known_faults(self.now));
        let works = |&plane: &u32| known.is_none_or(|then| links.leads_to(links.nic(from, plane), to, then));
        let all = 0..links.topology.planes;
        Some(all.clone().filter(works).collect::<Vec<_>>())
            .filter(|it| !it.is_empty())
            .unwrap_or(all.collect())
    }

    fn packet(&self, kind: Kind, index: u32, number: u64, size: u64) -> (u32, Packet) {
        let Connection { ends: (from, to), plane, .. } = self.connections[index as usize];
        let (from, to) = if kind == Kind::Data { (from, to) } else { (to, from) };
        let flow = hash(u64::from(from) << 40 | u64::from(to) << 16 | u64::from(plane)) as u32;
        (
            self.switches.links.nic(from, plane),
            Packet { kind, connection: index, number, to, flow, size: size as u16, marked: false },
        )
    }

    /// Splits a message over the planes, with one segment on the connection of each.
    fn stripe(&mut self, post: Post, is_copy: bool) {
        let (ends, len) = ((post.host, post.peer), post.span.len);
        let planes = self.usable_planes(ends);
        let stripes = (len / MIN_STRIPE).clamp(1, planes.len() as u64);
        let message = self.messages.add(post, is_copy, stripes as u32);
        for stripe in 0..stripes {
            let plane = planes[(hash(post.tag).wrapping_add(stripe) % planes.len() as u64) as usize];
            let index = *self.by_ends.entry((ends.0, ends.1, plane)).or_insert_with(|| {
                self.connections.push(Connection::new(ends, plane));
                self.connections.len() as u32 - 1
            });
            self.connections[index as usize]
                .push(message, len * (stripe + 1) / stripes - len * stripe / stripes);
            self.activate(index);
        }
    }

    fn respond(&mut self, kind: Kind, index: u32, number: u64) {
        let (nic, packet) = self.packet(kind, index, number, self.framing.ack);
        self.switches.send(self.now, nic, packet);
    }

    fn activate(&mut self, index: u32) {
        let connection = &mut self.connections[index as usize];
        let nic = self.switches.links.nic(connection.ends.0, connection.plane);
        if !std::mem::replace(&mut connection.is_queued, true) {
            self.nic_queues.entry(nic).or_default().connections.push_back(index);
        }
        self.transmit(nic);
    }

    /// Sends a packet of the first connection whose rate allows one.
    fn transmit(&mut self, nic: u32) {
        let (now, connections) = (self.now, &mut self.connections);
        let Some(queue) = self.nic_queues.get_mut(&nic).filter(|_| self.switches.is_ready(now, nic)) else {
            return;
        };
        let mut soonest = Picos::MAX;
        for _ in 0..queue.connections.len() {
            let Some(index) = queue.connections.pop_front() else { break };
            let connection = &mut connections[index as usize];
            connection.is_queued = connection.has_unsent();
            queue.connections.extend(connection.is_queued.then_some(index));
            if connection.is_queued && connection.next_send_at > now {
                soonest = soonest.min(connection.next_send_at);
            } else if connection.is_queued {
                let (number, len, is_repeat) = connection.next_packet();
                *if is_repeat { &mut self.counters.retransmits } else { &mut self.counters.data_packets } +=
                    1;
                self.timers.into_iter().for_each(|timers| connection.reaction.advance(now, timers));
                let size = len + self.framing.overhead;
                let time = sending_time(size, self.switches.links.all[nic as usize].mbps) as f64
                    / connection.reaction.rate;
                connection.next_send_at = now + time as Picos;
                let (_, packet) = self.packet(Kind::Data, index, number, size);
                return self.switches.send(now, nic, packet);
            }
        }
        if soonest < queue.wake_at.filter(|&at| at > now).unwrap_or(Picos::MAX) {
            queue.wake_at = Some(soonest);
            self.switches.wake(soonest, nic);
        }
    }

    fn deliver(&mut self, Packet { kind, connection: index, number, marked, .. }: Packet) {
        let (now, connection) = (self.now, &mut self.connections[index as usize]);
        match (kind, self.timers) {
            (Kind::Data, timers) => {
                let is_due =
                    |timers: dcqcn::Timers| connection.last_cnp.is_none_or(|at| now >= at + timers.decrease);
                let notifies = marked && timers.is_some_and(is_due);
                connection.last_cnp = if notifies { Some(now) } else { connection.last_cnp };
                match connection
                    .on_data(number, self.any_order, |message| self.messages.on_delivered(message))
                {
                    Some(Response::Ack(until)) => self.respond(Kind::Ack, index, until),
                    Some(Response::Nak(to)) => self.respond(Kind::Nak, index, to),
                    None => {}
                }
                self.counters.ecn_marks += u64::from(marked);
                if notifies {
                    self.respond(Kind::Cnp, index, 0);
                }
            }
            (Kind::Cnp, timers) => timers.into_iter().for_each(|it| connection.reaction.on_cnp(now, it)),
            (Kind::Ack | Kind::Nak, _) => {
                connection.on_ack(number, |message| self.messages.on_segment_ended(message, true));
                if kind == Kind::Nak {
                    connection.go_back();
                    self.activate(index);
                }
            }
        }
    }

    /// The timer restarts with each ACK, so it is set again for as long as there is progress.
    fn on_timer(&mut self, index: u32) {
        let planes = self.usable_planes(self.connections[index as usize].ends);
        let connection = &mut self.connections[index as usize];
        let Some(acked) = connection.timer.take().filter(|_| !connection.is_idle()) else { return };
        if connection.acked > acked {
            return self.set_timer(index);
        }
        self.counters.timeouts += 1;
        connection.retries += 1;
        if connection.retries > MAX_RETRIES {
            return connection
                .abandon()
                .into_iter()
                .for_each(|message| self.messages.on_segment_ended(message, false));
        }
        if !planes.contains(&connection.plane) {
            let old = self.switches.links.nic(connection.ends.0, connection.plane);
            self.nic_queues.entry(old).or_default().connections.retain(|&it| it != index);
            (connection.plane, connection.is_queued) = (planes[index as usize % planes.len()], false);
        }
        connection.go_back();
        self.activate(index);
    }

    fn set_timer(&mut self, index: u32) {
        let connection = &mut self.connections[index as usize];
        if connection.timer.is_none() {
            connection.timer = Some(connection.acked);
            self.switches.events.set_timer(self.now + ACK_TIMEOUT, Timer::Connection(index));
        }
    }
}

impl Nics for Lossless {
    fn now(&self) -> Picos {
        self.now
    }

    fn allocate(&mut self, _host: u32, len: u64, contents: Contents) -> Span {
        self.messages.memory.allocate(len, contents)
    }

    fn free(&mut self, _host: u32, region: RegionId) -> Option<Vec<u8>> {
        self.messages.memory.free(region)
    }

    fn send(&mut self, post: Post) {
        self.stripe(post, false);
    }

    fn send_copy(&mut self, post: Post) {
        let span = self.messages.memory.copy_of(post.span);
        self.stripe(Post { span, ..post }, true);
    }

    fn recv(&mut self, post: Post, placement: Placement) {
        self.messages.recv(post, placement);
    }
}

impl Model for Lossless {
    fn schedule_start(&mut self, at: Picos, index: u32) {
        self.switches.events.set_timer(at, Timer::Start(index));
    }

    fn step(&mut self) -> bool {
        let Some((now, event)) = self.switches.events.pop() else { return false };
        self.now = now;
        let port = match event {
            Event::Arrival(port, frame) => {
                self.switches
                    .on_arrival(now, port, frame)
                    .into_iter()
                    .for_each(|packet| self.deliver(packet));
                Some(port)
            }
            Event::Timer(Timer::PortFree(port)) => {
                Some(port).inspect(|_| self.switches.on_port_free(now, port))
            }
            Event::Timer(Timer::Host(nic)) => Some(nic),
            Event::Timer(Timer::Connection(index)) => {
                self.on_timer(index);
                None
            }
            Event::Timer(Timer::Start(index)) => {
                self.messages.host_events.push_back(HostEvent::Start(index));
                None
            }
        };
        if let Some(nic) = port.filter(|&port| self.switches.links.all[port as usize].is_from_host()) {
            self.transmit(nic);
        }
        while let Some(index) = self.switches.connections_with_loss.pop() {
            self.set_timer(index);
        }
        true
    }

    fn poll_event(&mut self) -> Option<HostEvent> {
        self.messages.host_events.pop_front()
    }

    fn links(&self) -> &Links {
        &self.switches.links
    }

    fn sample(&self) -> Sample {
        let (switches, gbps) = (&self.switches, self.switches.links.topology.tier(0).mbps as f64 / 1e3);
        let rates = self.connections.iter().filter(|it| !it.is_idle()).map(|it| it.reaction.rate * gbps);
        Sample {
            deepest_queue: switches.max_queue_bytes(),
            allowance: trace::mean_and_min(rates),
            held_ports: switches.held_ports(self.now),
            losses: switches.losses,
            ..Sample::default()
        }
    }

    fn fill_report(&self, report: &mut Report) {
        (report.counters, report.losses, report.deepest_queue) =
            (self.counters, self.switches.losses, self.switches.deepest_queue);
    }
}
