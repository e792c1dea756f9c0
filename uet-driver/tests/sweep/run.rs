//! The events of one network, on the virtual clock.

use crate::conditions::{Conditions, FRAMING};
use crate::host::Host;
use crate::path::Path;
use crate::rival::Cubic;
use std::collections::BTreeMap;
use uet_core::Nanos;
use uet_core::link::{Dscp, Flow};
use uet_driver::Error;
use uet_testkit::Rng;

/// Rates are in bits per second. They and `resent` leave out the first two fifths of the run.
#[derive(Debug)]
pub struct Outcome {
    pub rate: f64,
    pub rival_rate: f64,
    /// Retransmissions for each new packet.
    pub resent: f64,
    /// The longest time in which no message arrived.
    pub longest_gap: Nanos,
    /// Packets that met each fault.
    pub overflowed: u64,
    pub lost: u64,
    pub sent_to_dead_paths: u64,
}

enum Event {
    Arrival { to: usize, flow: Flow, bytes: Vec<u8>, len: usize },
    Wake(usize),
    RivalAck { sent_at: Nanos },
    RivalLoss { sent_at: Nanos },
}

struct Run {
    net: Conditions,
    now: Nanos,
    rng: Rng,
    hosts: [Host; 2],
    wakes: [Nanos; 2],
    /// Both by the sending host. `routes` has the path of each source port.
    paths: [Vec<Path>; 2],
    routes: [Vec<usize>; 2],
    rival: Cubic,
    events: BTreeMap<(Nanos, u64), Event>,
    serial: u64,
    sent_to_dead_paths: u64,
}

pub fn run(net: Conditions, seed: u64) -> Result<Outcome, Error> {
    let mut run = Run::new(net, seed);
    let (start, end) = (net.duration() * 2 / 5, net.duration());
    run.until(start)?;
    let before = run.totals();
    run.until(end)?;
    let after = run.totals();
    let [received, rival, packets, resent] = [0, 1, 2, 3].map(|index| (after[index] - before[index]) as f64);
    let (seconds, receiver) = ((end - start) as f64 / 1e9, &run.hosts[1]);
    Ok(Outcome {
        rate: 8.0 * received / seconds,
        rival_rate: 8.0 * rival * net.mtu as f64 / seconds,
        resent: resent / packets.max(1.0),
        longest_gap: receiver.longest_gap.max(end - receiver.last_received),
        overflowed: receiver.overflowed + run.paths[0].iter().map(|path| path.overflowed).sum::<u64>(),
        lost: run.paths[0].iter().map(|path| path.lost).sum(),
        sent_to_dead_paths: run.sent_to_dead_paths,
    })
}

impl Run {
    fn new(net: Conditions, seed: u64) -> Self {
        let mut rng = Rng::new(!seed);
        // Every path has a source port, so that the capacity can be reached.
        let mut route =
            |port: usize| if port < net.paths { port } else { rng.below(net.paths as u64) as usize };
        let mut routes = [(); 2].map(|()| (0..32).map(&mut route).collect::<Vec<_>>());
        routes[1].reverse();
        let mut run = Self {
            net,
            now: 0,
            rng,
            hosts: [0, 1].map(|index| Host::new(index, &net, seed)),
            wakes: [Nanos::MAX; 2],
            paths: [(); 2].map(|()| vec![Path::default(); net.paths]),
            routes,
            rival: Cubic::new(),
            events: BTreeMap::new(),
            serial: 0,
            sent_to_dead_paths: 0,
        };
        run.wake(0, 0);
        run.wake(1, 0);
        run.send_rival();
        run
    }

    fn totals(&self) -> [u64; 4] {
        let counters = self.hosts[0].driver.protocol().counters();
        [self.hosts[1].received, self.rival.delivered, counters.data_packets, counters.retransmits]
    }

    fn until(&mut self, end: Nanos) -> Result<(), Error> {
        while let Some(entry) = self.events.first_entry().filter(|entry| entry.key().0 < end) {
            let event;
            ((self.now, _), event) = entry.remove_entry();
            match event {
                Event::Arrival { to, flow, bytes, len } => {
                    self.hosts[to].deliver(flow, &bytes, len, &self.net);
                    self.wake(to, self.now);
                }
                Event::Wake(host) if self.wakes[host] == self.now => self.run_host(host)?,
                Event::Wake(_) => {}
                Event::RivalAck { sent_at } => self.rival.on_ack(self.now, sent_at),
                Event::RivalLoss { sent_at } => self.rival.on_loss(self.now, sent_at),
            }
            self.send_rival();
        }
        Ok(())
    }

    fn schedule(&mut self, at: Nanos, event: Event) {
        self.serial += 1;
        self.events.insert((at, self.serial), event);
    }

    fn wake(&mut self, host: usize, from: Nanos) {
        let at = self.hosts[host].next_run(from, &self.net);
        if at < self.wakes[host] {
            self.wakes[host] = at;
            self.schedule(at, Event::Wake(host));
        }
    }

    fn run_host(&mut self, host: usize) -> Result<(), Error> {
        self.wakes[host] = Nanos::MAX;
        self.hosts[host].run(self.now)?;
        let mut sent = Vec::new();
        self.hosts[host].link().take_sent(&mut |flow, bytes| sent.push((*flow, bytes.to_vec())));
        for (flow, bytes) in sent {
            self.send(host, flow, bytes);
        }
        if let Some(deadline) = self.hosts[host].driver.next_deadline(self.now) {
            self.wake(host, deadline.max(self.now + 1));
        }
        Ok(())
    }

    fn send(&mut self, from: usize, mut flow: Flow, mut bytes: Vec<u8>) {
        let port = self.hosts[from].driver.address().entropy_of(flow.source).unwrap();
        let path = self.routes[from][usize::from(port)];
        if self.is_dead(path) {
            self.sent_to_dead_paths += 1;
            return;
        }
        // A datagram without its payload ends in the payload's length.
        let mut len = bytes.len() + u32::from_be_bytes(*bytes.last_chunk().unwrap()) as usize;
        let carried =
            self.paths[from][path].carry(self.now, (len + FRAMING) as u64, &self.net, &mut self.rng);
        let Some(delivery) = carried else { return };
        if delivery.is_marked && flow.tos & 0b11 != 0 {
            flow.tos |= 0b11;
        }
        if delivery.is_trimmed {
            (flow.tos, len) = (Dscp::default().trimmed << 2, 16);
            bytes.truncate(len);
        }
        self.schedule(delivery.at, Event::Arrival { to: 1 - from, flow, bytes, len });
    }

    fn is_dead(&self, path: usize) -> bool {
        let tenths = 10 * self.now / self.net.duration();
        path < self.net.dead_paths && tenths >= 2 && (!self.net.flapping || tenths % 4 >= 2)
    }

    fn send_rival(&mut self) {
        while self.net.rival && self.rival.sends() {
            // Without some noise, flows in lockstep would always meet a full queue in the same order.
            let noise = self.rng.below(self.net.sending_time(self.net.mtu as u64));
            match self.paths[0][0].carry(self.now, self.net.mtu as u64 + 18, &self.net, &mut self.rng) {
                Some(delivery) => self.schedule(
                    delivery.at + self.net.round_trip / 2 + noise,
                    Event::RivalAck { sent_at: self.now },
                ),
                None => self.schedule(
                    self.now + self.net.slowest_round_trip(),
                    Event::RivalLoss { sent_at: self.now },
                ),
            }
        }
    }
}
