//! The hosts: real endpoints, told only what a real NIC or socket would tell them.

use crate::agenda::Alarm;
use crate::dice::hash;
use crate::error::{Error, Result};
use crate::frame::{FRAMING, Frame, SHORTEST};
use crate::network::Network;
use crate::payloads::Payloads;
use crate::{NANOSECOND, Picos, Scenario, Software, picos};
use slab::Slab;
use std::collections::VecDeque;
use uet_core::wire::HeaderBytes;
use uet_core::{Arrival, Class, Endpoint, Matching, Message, OpId, PeerId, Placement, Span, Transmit};

/// What a kernel queues for its link before a socket blocks.
const SOFTWARE_BACKLOG: u64 = 256 << 10;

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
    alarm: Picos,
    /// A software host's socket, and the bytes in it.
    socket: VecDeque<Frame>,
    socket_bytes: u64,
}

pub(crate) struct Hosts {
    pub now: Picos,
    pub memory: Payloads,
    /// Hosts that may have something new to complete, send or wait for.
    pub stirred: Vec<u32>,
    hosts: Vec<Host>,
    bodies: Slab<Body>,
    software: Option<Software>,
    seed: u64,
    burst: Vec<Transmit>,
}

impl Hosts {
    pub fn new(scenario: &Scenario) -> Result<Self> {
        let host = |index: u32| {
            let mut config = scenario.endpoint();
            (config.seed, config.initiator) = (hash(scenario.seed) ^ u64::from(index), index);
            let core = Endpoint::new(config)
                .map_err(|error| Error::new(format!("the hosts cannot run on this fabric: {error}")))?;
            Ok(Host { core, alarm: Picos::MAX, socket: VecDeque::new(), socket_bytes: 0 })
        };
        let hosts = (0..scenario.topology.hosts).map(host).collect::<Result<_>>()?;
        let (stirred, bodies, burst) = <_>::default();
        Ok(Self {
            now: 0,
            memory: Payloads::new(scenario.verify),
            stirred,
            hosts,
            bodies,
            software: scenario.software,
            seed: scenario.seed,
            burst,
        })
    }

    pub fn cores(&self) -> impl Iterator<Item = &Endpoint> {
        self.hosts.iter().map(|host| &host.core)
    }

    pub fn core(&mut self, host: u32) -> &mut Endpoint {
        &mut self.hosts[host as usize].core
    }

    pub fn send(&mut self, host: u32, op: OpId, message: Message) {
        self.hosts[host as usize].core.send(self.now / NANOSECOND, op, message);
        self.stirred.push(host);
    }

    pub fn recv(&mut self, host: u32, op: OpId, matching: Matching, span: Span, placement: Placement) {
        self.hosts[host as usize].core.recv(
            self.now / NANOSECOND,
            op,
            matching,
            span,
            placement,
            &mut self.memory,
        );
        self.stirred.push(host);
    }

    pub fn on_arrival(&mut self, frame: Frame, network: &mut Network) {
        let Some(software) = self.software else { return self.deliver(frame) };
        let host = &mut self.hosts[frame.to as usize];
        if host.socket_bytes + u64::from(frame.size) > software.socket_buffer {
            network.losses.overflowed += 1;
            return network.discarded.push(frame.body);
        }
        host.socket_bytes += u64::from(frame.size);
        host.socket.push_back(frame);
        self.wake(frame.to, self.now, network);
    }

    pub fn on_alarm(&mut self, index: u32, network: &mut Network) {
        let host = &mut self.hosts[index as usize];
        if host.alarm != self.now {
            return;
        }
        (host.alarm, host.socket_bytes) = (Picos::MAX, 0);
        while let Some(frame) = self.hosts[index as usize].socket.pop_front() {
            self.deliver(frame);
        }
        self.hosts[index as usize].core.handle_timeout(self.now / NANOSECOND, &mut self.memory);
        self.stirred.push(index);
        network.discarded.drain(..).for_each(|body| _ = self.bodies.remove(body as usize));
    }

    fn deliver(&mut self, frame: Frame) {
        let body = self.bodies.remove(frame.body as usize);
        let mut arrival = Arrival::new(PeerId(body.from), body.entropy);
        (arrival.marked, arrival.trim) = (frame.marked, frame.trim);
        let bytes = match &body.whole {
            _ if frame.trim.is_some() => &body.header[..body.header.len().min((SHORTEST - FRAMING) as usize)],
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
        if self.stirred.last() != Some(&frame.to) {
            self.stirred.push(frame.to);
        }
    }

    /// Sends what the host's link has room for, and sets its alarm. A NIC takes one packet when the
    /// link is idle, and software queues bursts whenever it runs.
    pub fn transmit(&mut self, index: u32, network: &mut Network) {
        if self.next_run(index, self.now) > self.now {
            return self.wake(index, self.now, network);
        }
        let (budget, room) = if self.software.is_some() { (64, SOFTWARE_BACKLOG) } else { (1, 0) };
        while network.backlog(index).is_none_or(|bytes| bytes < room)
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
                let (to, size) = (packet.peer.0, (packet.wire_len() as u32 + FRAMING).max(SHORTEST) as u16);
                let flow =
                    hash(u64::from(index) << 40 | u64::from(to) << 16 | u64::from(packet.entropy)) as u32;
                let is_control = packet.class == Class::Control;
                network.send(
                    self.now,
                    index,
                    Frame { body, to, flow, size, is_control, marked: false, trim: None },
                );
            }
        }
        let is_blocked = self.software.is_some() && network.backlog(index).is_some_and(|bytes| bytes >= room);
        let deadline = self.core(index).next_deadline().map(|deadline| deadline.saturating_mul(NANOSECOND));
        if let Some(at) = is_blocked.then_some(0).or(deadline) {
            self.wake(index, at.max(self.now + 1), network);
        }
    }

    fn wake(&mut self, index: u32, from: Picos, network: &mut Network) {
        let (at, host) = (self.next_run(index, from), &mut self.hosts[index as usize]);
        if at < host.alarm {
            host.alarm = at;
            network.agenda.set(at, Alarm::Host(index));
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
