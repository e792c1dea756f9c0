//! The hosts: real endpoints, told only what a real NIC or socket would tell them.

use crate::error::{Error, Result};
use crate::event_queue::{Event, Timer};
use crate::fault::FaultKind;
use crate::frame::{FRAMING, Frame, MIN_FRAME, PAYLOAD};
use crate::links::Links;
use crate::network::Network;
use crate::payloads::Payloads;
use crate::rng::hash;
use crate::simulation::{HostEvent, Model, Nics, Post};
use crate::traffic::Kind;
use crate::{NANOSECOND, Picos, Report, Sample, Scenario, Software, picos, trace};
use slab::Slab;
use std::collections::VecDeque;
use uet_core::wire::HeaderBytes;
use uet_core::{Arrival, Class, Endpoint, Matching, Message, OpError, PeerId, Placement, Transmit};

/// What a kernel queues for its link before a socket blocks.
const SOFTWARE_BACKLOG: u64 = 256 << 10;

/// The core chooses the plane, so a NIC with several queues this much for each to keep them all busy.
const PLANE_BACKLOG: u64 = 8 * PAYLOAD as u64;

struct Body {
    from: u32,
    entropy: u16,
    header: HeaderBytes,
    payload_len: u32,
    /// Header and payload together, if payloads are carried.
    whole: Option<Box<[u8]>>,
}

struct Host {
    core: Endpoint,
    wake_at: Picos,
    /// A software host's socket, and the bytes in it.
    socket: VecDeque<Frame>,
    socket_bytes: u64,
}

pub(crate) struct Uet {
    now: Picos,
    memory: Payloads,
    /// Hosts that may have something new to complete, send or wait for.
    ready: Vec<u32>,
    polling: Option<u32>,
    started: Option<u32>,
    network: Network,
    stalls: Vec<FaultKind>,
    matches_source: bool,
    hosts: Vec<Host>,
    bodies: Slab<Body>,
    software: Option<Software>,
    seed: u64,
    burst: Vec<Transmit>,
}

impl Uet {
    pub fn new(scenario: &Scenario) -> Result<Self> {
        let host = |index: u32| {
            let mut config = scenario.endpoint();
            (config.seed, config.initiator) = (hash(scenario.seed) ^ u64::from(index), index);
            let core = Endpoint::new(config)
                .map_err(|error| Error::new(format!("the hosts cannot run on this fabric: {error}")))?;
            Ok(Host { core, wake_at: Picos::MAX, socket: VecDeque::new(), socket_bytes: 0 })
        };
        let hosts = (0..scenario.topology.hosts).map(host).collect::<Result<_>>()?;
        let (ready, bodies, burst) = <_>::default();
        Ok(Self {
            now: 0,
            polling: None,
            started: None,
            network: Network::new(scenario),
            stalls: scenario
                .faults
                .iter()
                .map(|it| it.0)
                .filter(|it| matches!(it, FaultKind::Stalls(..)))
                .collect(),
            matches_source: matches!(scenario.traffic.kind, Kind::AllReduce { .. }),
            memory: Payloads::new(scenario.verify),
            ready,
            hosts,
            bodies,
            software: scenario.software,
            seed: scenario.seed,
            burst,
        })
    }

    fn on_arrival(&mut self, frame: Frame) {
        // A stalled NIC has no way to pause the switch, and drops the data that it cannot pass on.
        let is_stalled = |it: &FaultKind| matches!(*it, FaultKind::Stalls(host, from, until) if host == frame.to && (from..until).contains(&self.now));
        let room = match self.software {
            _ if !frame.is_control
                && frame.size > 2 * MIN_FRAME as u16
                && self.stalls.iter().any(is_stalled) =>
            {
                0
            }
            Some(software) => software.socket_buffer,
            None => return self.deliver(frame),
        };
        let host = &mut self.hosts[frame.to as usize];
        if host.socket_bytes + u64::from(frame.size) > room {
            self.network.losses.overflowed += 1;
            return self.network.discarded.push(frame.body);
        }
        host.socket_bytes += u64::from(frame.size);
        host.socket.push_back(frame);
        self.wake(frame.to, self.now);
    }

    fn on_timer(&mut self, index: u32) {
        let host = &mut self.hosts[index as usize];
        if host.wake_at != self.now {
            return;
        }
        (host.wake_at, host.socket_bytes) = (Picos::MAX, 0);
        while let Some(frame) = self.hosts[index as usize].socket.pop_front() {
            self.deliver(frame);
        }
        self.hosts[index as usize].core.handle_timeout(self.now / NANOSECOND, &mut self.memory);
        self.ready.push(index);
        self.network.discarded.drain(..).for_each(|body| _ = self.bodies.remove(body as usize));
    }

    fn deliver(&mut self, frame: Frame) {
        let body = self.bodies.remove(frame.body as usize);
        let mut arrival = Arrival::new(PeerId(body.from), body.entropy);
        (arrival.marked, arrival.trim) = (frame.marked, frame.trim);
        let bytes = match &body.whole {
            _ if frame.trim.is_some() => {
                &body.header[..body.header.len().min((MIN_FRAME - FRAMING) as usize)]
            }
            Some(whole) => whole,
            None => {
                arrival.elided = body.payload_len;
                &body.header[..]
            }
        };
        self.hosts[frame.to as usize].core.handle_packet(
            self.now / NANOSECOND,
            arrival,
            bytes,
            &mut self.memory,
        );
        if self.ready.last() != Some(&frame.to) {
            self.ready.push(frame.to);
        }
    }

    /// Sends what the host's link has room for, and sets its wake_at. A NIC takes one packet when the
    /// link is idle, and software queues bursts whenever it runs.
    fn transmit(&mut self, index: u32) {
        if self.next_run(index, self.now) > self.now {
            return self.wake(index, self.now);
        }
        let (budget, room) = match u64::from(self.network.links.topology.planes) {
            planes if self.software.is_some() => (64, planes * SOFTWARE_BACKLOG),
            1 => (1, 0),
            planes => (1, planes * PLANE_BACKLOG),
        };
        while self.network.backlog(index).is_none_or(|bytes| bytes < room)
            && self.hosts[index as usize].core.poll_transmit(self.now / NANOSECOND, budget, &mut self.burst)
        {
            for packet in self.burst.drain(..) {
                let payload = packet.payload.and_then(|span| self.memory.read(span));
                let body = self.bodies.insert(Body {
                    from: index,
                    entropy: packet.entropy,
                    header: packet.header,
                    payload_len: packet.payload.map_or(0, |span| span.len as u32),
                    whole: payload.map(|payload| [&packet.header[..], payload].concat().into()),
                }) as u32;
                let (to, size) = (packet.peer.0, (packet.wire_len() as u32 + FRAMING).max(MIN_FRAME) as u16);
                let flow =
                    hash(u64::from(index) << 40 | u64::from(to) << 16 | u64::from(packet.entropy)) as u32;
                let is_control = packet.class == Class::Control;
                self.network.send(
                    self.now,
                    index,
                    packet.entropy,
                    Frame { body, to, flow, size, is_control, marked: false, trim: None },
                );
            }
        }
        let is_blocked =
            self.software.is_some() && self.network.backlog(index).is_some_and(|bytes| bytes >= room);
        let deadline = self.hosts[index as usize]
            .core
            .next_deadline()
            .map(|deadline| deadline.saturating_mul(NANOSECOND));
        if let Some(at) = is_blocked.then_some(0).or(deadline) {
            self.wake(index, at.max(self.now + 1));
        }
    }

    fn wake(&mut self, index: u32, from: Picos) {
        let (at, host) = (self.next_run(index, from), &mut self.hosts[index as usize]);
        if at < host.wake_at {
            host.wake_at = at;
            self.network.events.set_timer(at, Timer::Host(index));
        }
    }

    /// The first time from `from` on at which the host runs. Each has its own phase, and its own pauses.
    fn next_run(&self, index: u32, from: Picos) -> Picos {
        let Some(software) = self.software else { return from };
        let [batch, pause, period] = [software.batch, software.pause, software.pause_every].map(picos);
        let phase = hash(self.seed << 32 | u64::from(index));
        let into_period = |at: Picos| (at + phase % period) % period;
        let on_beat = |at: Picos| at + (batch - (at + phase % batch) % batch) % batch;
        let at = on_beat(from);
        on_beat(at + pause.saturating_sub(into_period(at)))
    }
}

impl Nics for Uet {
    fn now(&self) -> Picos {
        self.now
    }

    fn memory(&mut self) -> &mut Payloads {
        &mut self.memory
    }

    fn send(&mut self, Post { host, peer, op, tag, span }: Post, is_lazy: bool) {
        let message = Message::new(PeerId(peer), span).tag(tag);
        self.hosts[host as usize].core.send(
            self.now / NANOSECOND,
            op,
            if is_lazy { message.lazy() } else { message },
        );
        self.ready.push(host);
    }

    fn recv(&mut self, Post { host, peer, op, tag, span }: Post, placement: Placement) {
        let (core, matching) = (&mut self.hosts[host as usize].core, Matching::tag(tag).any_order());
        // Flows' tags are unique, and naming the sender would keep state for it before it has sent anything.
        let matching = if self.matches_source { matching.from(PeerId(peer)) } else { matching };
        core.recv(self.now / NANOSECOND, op, matching, span, placement, &mut self.memory);
        self.ready.push(host);
    }
}

impl Model for Uet {
    fn schedule_start(&mut self, at: Picos, index: u32) {
        self.network.events.set_timer(at, Timer::Start(index));
    }

    fn step(&mut self) -> bool {
        let Some((now, event)) = self.network.events.pop() else { return false };
        self.now = now;
        match event {
            Event::Arrival(port, frame) => {
                self.network.on_arrival(now, port, frame).into_iter().for_each(|it| self.on_arrival(it))
            }
            Event::Timer(Timer::PortFree(port)) => self.ready.extend(self.network.on_port_free(now, port)),
            Event::Timer(Timer::Host(host)) => self.on_timer(host),
            Event::Timer(Timer::Start(index)) => self.started = Some(index),
            Event::Timer(Timer::Connection(_)) => unreachable!("the cores keep their own timers"),
        }
        true
    }

    /// A host sends once its program has heard all that it has to tell.
    fn poll_event(&mut self) -> Option<HostEvent> {
        if let Some(index) = self.started.take() {
            return Some(HostEvent::Start(index));
        }
        while let Some(host) = self.polling.take().or_else(|| self.ready.pop()) {
            if let Some(completion) = self.hosts[host as usize].core.poll_completion() {
                self.polling = Some(host);
                return Some(HostEvent::Completion(
                    host,
                    completion.op,
                    completion.result.map(drop).map_err(explain),
                ));
            }
            self.transmit(host);
        }
        None
    }

    fn links(&self) -> &Links {
        &self.network.links
    }

    fn sample(&self) -> Sample {
        let windows = self.hosts.iter().flat_map(|host| host.core.peers()).filter(|peer| peer.rtt.is_some());
        let (allowance, network) =
            (trace::mean_and_min(windows.map(|peer| peer.window as f64)), &self.network);
        Sample {
            deepest_queue: network.max_queue_bytes(),
            allowance,
            losses: network.losses,
            ..Sample::default()
        }
    }

    fn fill_report(&self, report: &mut Report) {
        report.counters = self.hosts.iter().map(|host| host.core.counters()).sum();
        (report.losses, report.deepest_queue) = (self.network.losses, self.network.deepest_queue);
    }
}

fn explain(error: OpError) -> String {
    match error {
        OpError::PeerSilent(peer) | OpError::Undeliverable(peer) => {
            format!("no path to host {} worked for 10 s", peer.0)
        }
        other => other.to_string(),
    }
}
