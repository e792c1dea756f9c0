//! Holds one host's packets to the rules. It reads the network's log, where packets are in the order of sending and
//! none is lost. So it knows all that the host could have known, and never blames the host for the network's faults.

mod acks;
mod requests;
mod stream;
#[cfg(test)]
mod tests;

use super::Variant;
use super::context::{numbering, split};
use crate::Packet;
use std::collections::{HashMap, HashSet};
use std::fmt;
use stream::Stream;
use uet_core::wire::{ControlType, Headers, Pds, Psn, Ses, UDP_PORT};

/// A rule that a packet can break.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rule {
    /// A packet goes to UET's port, parses, and has the fabric's trailer.
    Encapsulation,
    /// Requests have type 2 or 3, and the mode of their PDC. The peer has not offered credit.
    RequestType,
    /// A packet with SYN names the PDC's first PSN, and none follows one without SYN.
    Syn,
    /// Only NOOP and NEGOTIATION have SYN or `isrod`.
    ControlFlags,
    /// First transmissions have consecutive PSNs.
    ConsecutivePsns,
    /// No PSN is further past CACK_PSN or CLEAR_PSN than the receiver tracks.
    PsnRange,
    /// CLEAR_PSN and CLOSE_CMD pass only packets that have had a verdict.
    EarlyClear,
    /// A packet that is sent again has `retx`, and the same content unless it has `ie`.
    Retransmission,
    /// A message runs from `som` to `eom`, with no other's packet in between.
    Interleaving,
    /// Every packet of a message but the last is full, and says where it belongs.
    PacketSize,
    /// Reads and messages of several packets have an id, and read data names it in both fields.
    MessageId,
    /// `header_data` is 0 without `hd`.
    HeaderData,
    /// A restart request has the sender's `initiator`, and asks for all that was not kept.
    RestartRequest,
    /// An ACK or a NACK leaves from the source port of the packet that caused it.
    EchoedPort,
    /// ACKs and NACKs are in the control class.
    AckClass,
    /// The SACK base is a multiple of 8.
    SackBase,
    /// `service_time` is a time, and not the private signal 0xFFFF.
    ServiceTime,
    /// An ACK names only what was sent. So CLEAR_CMD has none.
    UnaskedAck,
    /// The ACK that answers ACK_REQ has a response.
    AckRequest,
    /// The ACK that answers a probe is an ACK_CC, with no response and no `req`.
    ProbeAnswer,
    /// The responses to one message agree, unless an error follows.
    Agreement,
    /// NO_RESPONSE never answers the first packet of a deferrable send.
    NoResponse,
    /// An ordered target refuses with generations, and not with NO_MATCH.
    OrderedRefusal,
}

/// A packet that broke a rule.
#[derive(Clone)]
pub struct Violation {
    /// The rule.
    pub rule: Rule,
    /// Where the packet is in the log.
    pub position: usize,
    headers: Headers,
}

impl fmt::Debug for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "packet {} breaks {:?}: {}", self.position, self.rule, super::trace::describe(self.headers))
    }
}

/// The rules that `host` has broken in a log of its packets and those of one strict peer.
pub fn check(log: &[Packet], host: usize, variant: &Variant) -> Vec<Violation> {
    let (mut checker, mut violations) = (Checker::new(*variant), Vec::new());
    for (position, packet) in log.iter().enumerate() {
        checker.observe(packet, packet.from == host);
        let broken = checker.broken.0.drain(..).filter(|_| packet.from == host);
        violations.extend(broken.map(|rule| Violation { rule, position, headers: packet.headers }));
    }
    violations
}

/// The rules that the latest packet broke.
#[derive(Default)]
struct Broken(Vec<Rule>);

impl Broken {
    fn unless(&mut self, holds: bool, rule: Rule) {
        if !holds {
            self.0.push(rule);
        }
    }
}

/// A direction of a PDC: whether the host sends it, whether the host opened the PDC, and the initiator's id.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Direction {
    is_from_host: bool,
    is_hosts_pdc: bool,
    pdc: u16,
}

impl Direction {
    fn reverse(self) -> Self {
        Self { is_from_host: !self.is_from_host, ..self }
    }
}

struct Checker {
    variant: Variant,
    broken: Broken,
    streams: HashMap<Direction, Stream>,
    /// The PDCs that the strict peer has opened. It uses their ids for nothing else.
    peers_pdcs: HashSet<u16>,
    /// The length of each deferrable send of the strict peer's, by its token.
    deferrable: HashMap<u32, u32>,
}

impl Checker {
    fn new(variant: Variant) -> Self {
        let (broken, streams, peers_pdcs, deferrable) = Default::default();
        Self { variant, broken, streams, peers_pdcs, deferrable }
    }

    fn observe(&mut self, packet: &Packet, is_from_host: bool) {
        self.broken.unless(packet.flow.destination.port() == UDP_PORT, Rule::Encapsulation);
        let Some((headers, payload)) = split(&packet.flow, &packet.bytes, self.variant.has_crc) else {
            return self.broken.0.push(Rule::Encapsulation);
        };
        if let Pds::Control(control) = headers.pds {
            let has_flags = control.ids.syn || control.isrod;
            self.broken.unless(!has_flags || super::may_open(control.ctl_type), Rule::ControlFlags);
            self.broken.unless(control.ctl_type != ControlType::CREDIT_REQ, Rule::RequestType);
        }
        let (source, destination) = match (headers.pds, numbering(&headers.pds)) {
            (Pds::Ack(ack), _) => (ack.spdcid, ack.dpdcid),
            (Pds::Nack(nack), _) => (nack.spdcid, nack.dpdcid),
            (_, Some((psn, ids, _))) => {
                if ids.syn {
                    self.open(is_from_host, ids.spdcid, psn.plus(-i32::from(ids.psn_offset)), &headers.pds);
                }
                (ids.spdcid, ids.dpdcid)
            }
            _ => return self.broken.0.push(Rule::RequestType),
        };
        let (hosts_id, peers_id) = if is_from_host { (source, destination) } else { (destination, source) };
        let is_hosts_pdc = !self.peers_pdcs.contains(&peers_id);
        let direction =
            Direction { is_from_host, is_hosts_pdc, pdc: if is_hosts_pdc { hosts_id } else { peers_id } };

        if matches!(headers.pds, Pds::Ack(_) | Pds::Nack(_)) {
            if let Some(stream) = self.streams.get_mut(&direction.reverse()) {
                acks::observe(stream, packet, headers, &mut self.broken);
            }
            return;
        }
        match self.streams.get_mut(&direction) {
            Some(stream) => {
                requests::observe(stream, &self.variant, packet, headers, payload, &mut self.broken)
            }
            None => self.broken.0.push(Rule::Syn),
        }
        if let Ses::Request(request) = headers.ses {
            if !is_from_host && super::is_deferrable(&request) {
                self.deferrable.entry(request.initiator_restart_token).or_insert(request.request_length);
            }
            requests::observe_restart(&request, &self.variant, &self.deferrable, &mut self.broken);
        }
    }

    /// Starts both directions of a PDC, unless this packet with SYN is not its first.
    fn open(&mut self, is_from_host: bool, pdc: u16, start: Psn, pds: &Pds) {
        let (is_first, is_ordered) = match *pds {
            Pds::Request(request) => (request.psn == start && !request.retx, request.ordered),
            Pds::Control(control) => (control.psn == start && !control.retx, control.isrod),
            _ => return,
        };
        let forward = Direction { is_from_host, is_hosts_pdc: is_from_host, pdc };
        if is_first && self.streams.get(&forward).is_none_or(|stream| stream.start != start) {
            self.streams
                .extend([forward, forward.reverse()].map(|key| (key, Stream::new(start, is_ordered))));
            self.peers_pdcs.extend((!is_from_host).then_some(pdc));
        }
    }
}
