use crate::{CheckedMemory, Dice};
use std::collections::{BTreeMap, HashMap};
use std::net::SocketAddr;
use uet_core::wire::trailer::Encapsulation;
use uet_core::wire::{Headers, Pds};
use uet_core::{
    Access, Arrival, Class, Config, Counters, Endpoint, Envelope, Matching, Message, Nanos, OpError, OpId,
    PeerId, Placement, RegionId, Span, Trim,
};

/// The delay of every path, one way.
pub const LATENCY: Nanos = 20_000;
const KEPT_BY_TRIMMING: usize = 16;
const PATIENCE: Nanos = 120_000_000_000;

/// The percentages of packets, of any type, that meet each fault.
#[derive(Clone, Copy, Debug, Default)]
#[allow(missing_docs, reason = "each names its fault")]
pub struct Faults {
    pub loss: u64,
    pub trim: u64,
    pub duplicate: u64,
    pub reorder: u64,
    pub corrupt: u64,
    pub mark: u64,
}

impl Faults {
    /// Up to 20% loss, and up to 10% of everything else on top.
    pub fn random(dice: &mut Dice) -> Self {
        let [trim, duplicate, reorder, corrupt, mark] = [(); 5].map(|()| dice.pick(&[0, 3, 10]));
        Self { loss: dice.pick(&[0, 1, 5, 20, 20]), trim, duplicate, reorder, corrupt, mark }
    }
}

/// A packet as it was sent.
#[derive(Clone, Debug)]
#[allow(missing_docs, reason = "they are the fields of `Transmit`")]
pub struct Packet {
    pub at: Nanos,
    pub from: usize,
    pub to: usize,
    pub entropy: u16,
    pub class: Class,
    pub headers: Headers,
    /// Everything, with the trailer.
    pub bytes: Vec<u8>,
}

impl Packet {
    /// Whether it is a request.
    pub fn is_data(&self) -> bool {
        matches!(self.headers.pds, Pds::Request(_))
    }

    /// Whether it is a request that was sent before.
    pub fn is_retransmission(&self) -> bool {
        matches!(self.headers.pds, Pds::Request(request) if request.retx)
    }

    fn wrapping(&self) -> Encapsulation {
        let address = |host: usize, port| SocketAddr::from(([192, 0, 2, host as u8], port));
        Encapsulation::Udp {
            source: address(self.from, 50_000 + self.entropy),
            destination: address(self.to, 4793),
        }
    }
}

/// What a test's rule does to a packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "each names its effect")]
pub enum Fate {
    Deliver,
    Drop,
    Trim,
    Mark,
    Delay(Nanos),
}

/// An endpoint and its memory.
pub struct Host {
    /// The protocol.
    pub endpoint: Endpoint,
    /// What its spans name.
    pub memory: CheckedMemory,
    ended: HashMap<OpId, (Result<Envelope, OpError>, Vec<u8>)>,
    open: HashMap<OpId, RegionId>,
    values: HashMap<OpId, u64>,
}

impl Host {
    /// A fresh host, as after a restart.
    pub fn new(config: &Config, seed: u64) -> Self {
        let mut config = config.clone();
        config.seed = seed;
        let endpoint = Endpoint::new(config).expect("a test's settings are valid");
        Self {
            endpoint,
            memory: CheckedMemory::default(),
            ended: HashMap::new(),
            open: HashMap::new(),
            values: HashMap::new(),
        }
    }

    /// Takes back the memory of ended operations, so that any later use of it panics.
    fn reap(&mut self) {
        while !self.open.is_empty()
            && let Some(completion) = self.endpoint.poll_completion()
        {
            let region = self.open.remove(&completion.op).expect("an operation completes once");
            self.values.insert(completion.op, completion.value);
            self.ended.insert(completion.op, (completion.result, self.memory.take(region)));
        }
    }
}

/// Hosts, numbered from 0, and the packets between them.
pub struct Network {
    /// Host `n` is `PeerId(n)` to the others.
    pub hosts: Vec<Host>,
    /// The virtual time.
    pub now: Nanos,
    /// Random faults.
    pub faults: Faults,
    /// Decides each packet's fate, before the random faults.
    pub rule: Box<dyn FnMut(&Packet) -> Fate>,
    /// Every packet sent so far.
    pub log: Vec<Packet>,
    in_flight: BTreeMap<(Nanos, u64), (Packet, Arrival)>,
    serial: u64,
    dice: Dice,
}

impl Network {
    /// A perfect network of `hosts` idle hosts.
    pub fn new(hosts: usize, config: &Config, seed: u64) -> Self {
        Self {
            hosts: (0..hosts as u64).map(|host| Host::new(config, seed << 8 | host)).collect(),
            now: 0,
            faults: Faults::default(),
            rule: Box::new(|_| Fate::Deliver),
            log: Vec::new(),
            in_flight: BTreeMap::new(),
            serial: 0,
            dice: Dice::new(!seed),
        }
    }

    /// Gives `fate` to the first packet that `chosen` picks from now on.
    pub fn once(&mut self, fate: Fate, mut chosen: impl FnMut(&Packet) -> bool + 'static) {
        let mut fate = Some(fate);
        self.rule = Box::new(move |packet| fate.take_if(|_| chosen(packet)).unwrap_or(Fate::Deliver));
    }

    fn lend(&mut self, host: usize, bytes: Vec<u8>) -> (OpId, Span) {
        self.serial += 1;
        let (op, span) = (OpId(self.serial), self.hosts[host].memory.lend(bytes));
        self.hosts[host].open.insert(op, span.region);
        (op, span)
    }

    /// Starts a send, which `shape` may tag.
    pub fn send(
        &mut self,
        from: usize,
        to: usize,
        bytes: Vec<u8>,
        shape: impl FnOnce(Message) -> Message,
    ) -> OpId {
        self.start(from, bytes, |span| shape(Message::new(PeerId(to as u32), span)))
    }

    /// Starts whatever `make` makes of a buffer with these bytes.
    pub fn start(&mut self, from: usize, bytes: Vec<u8>, make: impl FnOnce(Span) -> Message) -> OpId {
        let (op, span) = self.lend(from, bytes);
        self.hosts[from].endpoint.send(self.now, op, make(span));
        op
    }

    /// Registers a region with these bytes. Returns it and its key.
    pub fn register(&mut self, host: usize, bytes: Vec<u8>, access: Access) -> (Span, u64) {
        let Host { endpoint, memory, .. } = &mut self.hosts[host];
        let span = memory.lend(bytes);
        (span, endpoint.register(span, access, self.dice.below(u64::MAX)).expect("a test's index is valid"))
    }

    /// Starts waiting for a write with immediate data.
    pub fn await_immediate(&mut self, host: usize) -> OpId {
        let op = self.lend(host, Vec::new()).0;
        self.hosts[host].endpoint.await_immediate(op);
        op
    }

    /// The value that an operation ended with.
    pub fn value(&self, op: OpId) -> u64 {
        *self.hosts.iter().find_map(|host| host.values.get(&op)).expect("it has ended")
    }

    /// Posts a receive into `bytes`.
    pub fn recv(&mut self, host: usize, matching: Matching, bytes: Vec<u8>, placement: Placement) -> OpId {
        let (op, span) = self.lend(host, bytes);
        let Host { endpoint, memory, .. } = &mut self.hosts[host];
        endpoint.recv(self.now, op, matching, span, placement, memory);
        op
    }

    /// Cancels an operation.
    pub fn cancel(&mut self, op: OpId) {
        for Host { endpoint, memory, .. } in &mut self.hosts {
            endpoint.cancel(self.now, |other| other == op, memory);
        }
    }

    /// Whether an operation has ended.
    pub fn has_ended(&mut self, op: OpId) -> bool {
        self.hosts.iter_mut().for_each(Host::reap);
        self.hosts.iter().any(|host| host.ended.contains_key(&op))
    }

    /// Runs until an operation ends. Returns its result and its buffer.
    pub fn wait(&mut self, op: OpId) -> (Result<Envelope, OpError>, Vec<u8>) {
        let limit = self.now + PATIENCE;
        while !self.has_ended(op) {
            assert!(self.now < limit, "{op:?} is stuck");
            self.step(limit);
        }
        self.hosts.iter_mut().find_map(|host| host.ended.remove(&op)).expect("it has ended")
    }

    /// Runs until an operation ends well. Returns its buffer.
    pub fn finish(&mut self, op: OpId) -> Vec<u8> {
        let (result, bytes) = self.wait(op);
        result.expect("the operation succeeds");
        bytes
    }

    /// Runs for this long.
    pub fn run_for(&mut self, time: Nanos) {
        let until = self.now + time;
        while self.now < until {
            self.step(until);
        }
    }

    /// Sends what the hosts have, then moves to the next event, or to `limit` if that is sooner.
    pub fn step(&mut self, limit: Nanos) {
        (0..self.hosts.len()).for_each(|host| self.transmit(host));
        let timers = self.hosts.iter_mut().filter_map(|host| host.endpoint.next_deadline());
        let arrival = self.in_flight.first_key_value().map(|(&(at, _), _)| at);
        self.now = timers.chain(arrival).fold(limit, Nanos::min).max(self.now + 1);
        while let Some(entry) = self.in_flight.first_entry().filter(|entry| entry.key().0 <= self.now) {
            let (packet, arrival) = entry.remove();
            self.deliver(&packet, arrival);
        }
        for host in &mut self.hosts {
            host.endpoint.handle_timeout(self.now, &mut host.memory);
            host.reap();
        }
    }

    /// Delivers a packet now, whole and outside all rules.
    pub fn replay(&mut self, packet: &Packet) {
        self.deliver(packet, Arrival::new(PeerId(packet.from as u32), packet.entropy));
    }

    /// The sum of one counter over all hosts.
    pub fn total(&self, counter: impl Fn(Counters) -> u64) -> u64 {
        self.hosts.iter().map(|host| counter(host.endpoint.counters())).sum()
    }

    fn deliver(&mut self, packet: &Packet, arrival: Arrival) {
        let host = &mut self.hosts[packet.to];
        host.endpoint.handle_datagram(self.now, arrival, &packet.wrapping(), &packet.bytes, &mut host.memory);
        host.reap();
    }

    fn transmit(&mut self, from: usize) {
        let mut out = Vec::new();
        self.hosts[from].reap();
        while self.hosts[from].endpoint.poll_transmit(self.now, 64, &mut out) {}
        for transmit in out {
            let payload = transmit.payload.map_or(&[][..], |span| self.hosts[from].memory.read(span));
            let (headers, _) = Headers::parse(&transmit.header).expect("we send only what parses");
            let (to, entropy, class) = (transmit.peer.0 as usize, transmit.entropy, transmit.class);
            let bytes = [&transmit.header, payload, &[0; 4]].concat();
            let mut packet = Packet { at: self.now, from, to, entropy, class, headers, bytes };
            packet.wrapping().seal(&mut packet.bytes);
            self.log.push(packet.clone());
            let fate = (self.rule)(&packet);
            if self.dice.chance(self.faults.duplicate) {
                // Some copies outlive their PDC.
                let delay = self.dice.pick(&[0, LATENCY, 500 * LATENCY]);
                self.launch(packet.clone(), Fate::Delay(delay));
            }
            self.launch(packet, fate);
        }
    }

    fn launch(&mut self, mut packet: Packet, fate: Fate) {
        let (dice, faults) = (&mut self.dice, self.faults);
        if fate == Fate::Drop || dice.chance(faults.loss) {
            return;
        }
        let mut arrival = Arrival::new(PeerId(packet.from as u32), packet.entropy);
        arrival.marked = fate == Fate::Mark || dice.chance(faults.mark);
        if fate == Fate::Trim || dice.chance(faults.trim) {
            packet.bytes.truncate(KEPT_BY_TRIMMING);
            arrival.trim = Some(dice.pick(&[Trim::Fabric, Trim::LastHop]));
        }
        if dice.chance(faults.corrupt) {
            let reach = packet.bytes.len().min(dice.pick(&[64, usize::MAX]));
            packet.bytes[dice.below(reach as u64) as usize] ^= 1 << dice.below(8);
        }
        let delay = match fate {
            Fate::Delay(delay) => delay,
            _ if dice.chance(faults.reorder) => dice.below(10 * LATENCY),
            _ => 0,
        };
        self.serial += 1;
        self.in_flight.insert((self.now + LATENCY + delay, self.serial), (packet, arrival));
    }
}
