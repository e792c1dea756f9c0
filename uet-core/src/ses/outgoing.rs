//! One message that we send, and the headers of its packets.

use super::{Events, Restart, Tokens};
use crate::op::Action;
use crate::profile::Sizes;
use crate::wire::{Opcode, ReturnCode, Ses, SesRequest, SesResponse};
use crate::{Config, Delivery, Envelope, Message, OpError, OpId, PeerId, RegionId, Span, Target};

/// What the two operands of a comparing atomic count for as a message.
const OPERANDS: u32 = 32;

/// A message above this size is large: about a window.
pub(crate) const LARGE: u32 = 1 << 20;

/// One packet's share of a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Fragment {
    pub message_id: u16,
    /// The bytes that it carries, or for a read asks for.
    pub len: u16,
    pub offset: u32,
    pub last: bool,
}

/// Who waits for a message, and lends its bytes.
#[derive(Clone, Copy, Debug)]
pub(super) enum Owner {
    Caller(OpId, Span),
    /// Registered memory that a peer is reading.
    Region(Span),
    /// It asks a peer to restart a deferred message.
    Restart,
    /// It only makes a foreign peer answer.
    KeepAlive,
    /// The target has deferred it, and discards the rest of this attempt.
    Deferred,
    /// Its operation has ended, so what remains is sent without data and marked as an error.
    Gone,
    /// It was cancelled before it started, and only keeps its place in a `Backlog`.
    Withdrawn,
}

#[derive(Clone, Copy, Debug)]
enum Kind {
    Request(Action),
    Restart,
    NoOp,
    /// With the header of its first packet.
    ReadData(SesResponse),
}

/// Why an attempt ends early, with an empty packet. The message is sent again once all of the attempt is answered.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Stop {
    /// The target keeps this many bytes, and will ask for the others.
    Deferred { kept: u32 },
    /// The target was not ready.
    Refused(ReturnCode),
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Outgoing {
    pub(super) owner: Owner,
    kind: Kind,
    target: Target,
    pub envelope: Envelope,
    /// Counts up in each queue, so that a message can be found by bisection. It is also a send's restart token.
    pub serial: u32,
    pub(super) tokens: Tokens,
    /// The bytes that this attempt carries, and where in the message they start.
    pub(super) len: u32,
    start: u32,
    pub(super) stop: Option<Stop>,
    /// The target has asked for this attempt.
    pub(super) is_restart: bool,
    /// It has not asked for the message's end.
    is_truncated: bool,
    /// The generation of the target's index, as it was known when this attempt began.
    pub(super) generation: u8,
    /// How many attempts the target has refused.
    pub(super) refusals: u8,
    pub(super) is_foreign: bool,
    delivery_complete: bool,
    lazy: bool,
    /// What an atomic fetched.
    pub(super) value: u64,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Resource {
    job: Option<u32>,
    process: u16,
    index: u16,
    is_send: bool,
    is_tagged: bool,
}

/// A packet's SES header and what follows it.
pub(crate) struct BuiltPacket {
    pub ses: Ses,
    /// An atomic's one operand, big-endian, and its length.
    pub operand: ([u8; 8], usize),
    pub payload: Option<Span>,
    /// Somebody waits for its ACK.
    pub awaited: bool,
}

impl Outgoing {
    pub fn new(op: OpId, message: &Message, len: u32, serial: u32, is_foreign: bool) -> Self {
        let (target, initiator) = (message.to, message.initiator.unwrap_or(0));
        Self {
            target,
            envelope: Envelope {
                peer: target.peer,
                queue: target.index,
                tag: message.tag,
                initiator,
                len,
                data: message.header_data,
            },
            serial,
            tokens: Tokens { sender: serial, receiver: 0 },
            is_foreign,
            delivery_complete: message.delivery_complete,
            lazy: message.lazy,
            ..Self::unasked(target.peer, Owner::Caller(op, message.span), Kind::Request(message.action), len)
        }
    }

    fn unasked(peer: PeerId, owner: Owner, kind: Kind, len: u32) -> Self {
        let envelope = Envelope { peer, queue: 0, tag: None, initiator: 0, len, data: None };
        Self {
            owner,
            kind,
            target: peer.into(),
            envelope,
            serial: 0,
            tokens: Tokens::default(),
            len,
            start: 0,
            stop: None,
            is_restart: false,
            is_truncated: false,
            generation: 0,
            refusals: 0,
            is_foreign: false,
            delivery_complete: false,
            lazy: true,
            value: 0,
        }
    }

    /// Asks for all of a deferred message, which has `len` bytes.
    pub fn ready_to_restart(peer: PeerId, tokens: Tokens, len: u32) -> Self {
        Self { tokens, len: 0, ..Self::unasked(peer, Owner::Restart, Kind::Restart, len) }
    }

    /// Every profile must answer a NO_OP request, and even an error is a sign of life.
    pub fn keep_alive(peer: PeerId) -> Self {
        Self::unasked(peer, Owner::KeepAlive, Kind::NoOp, 0)
    }

    pub fn read_data(peer: PeerId, header: SesResponse, data: Span) -> Self {
        Self::unasked(peer, Owner::Region(data), Kind::ReadData(header), data.len as u32)
    }

    pub fn op(&self) -> Option<OpId> {
        if let Owner::Caller(op, _) = self.owner { Some(op) } else { None }
    }

    pub fn end(&mut self, result: Result<(), OpError>, events: &mut Events) {
        match (self.owner, result) {
            (Owner::Caller(op, _), mut result) => {
                if self.is_truncated {
                    result = result.and(Err(OpError::Refused(self.envelope.peer, ReturnCode::TOO_LONG)));
                }
                events.sends.remove(&op);
                events.complete_with(op, result.map(|()| self.envelope), self.value);
            }
            (Owner::Restart, Err(error)) => {
                events.not_restarted.push((self.envelope.peer, self.tokens, error))
            }
            (Owner::Deferred, _) => return,
            _ => {}
        }
        self.owner = Owner::Gone;
    }

    pub(super) fn revoke(&mut self, region: RegionId) {
        if matches!(self.owner, Owner::Region(span) if span.region == region) {
            self.owner = Owner::Gone;
        }
    }

    /// Whether it is a send that has bytes to leave with us. A target's token promises a receive.
    pub(super) fn is_deferrable(&self) -> bool {
        matches!(self.kind, Kind::Request(Action::Send))
            && !self.is_plain_send()
            && self.tokens.receiver == 0
            && self.len > 0
    }

    /// A foreign target keeps ROD's order only among plain sends, and an empty send's deferral would look like success.
    fn is_plain_send(&self) -> bool {
        self.is_foreign && (self.is_ordered() || self.envelope.len == 0)
    }

    pub(super) fn is_ordered(&self) -> bool {
        self.target.delivery == Delivery::Rod
    }

    /// The attempt that a restart request asks for: a message of its own, which has only that part.
    pub(super) fn restarted(self, request: Restart) -> Self {
        let whole = self.envelope.len;
        let start = request.offset.min(whole.into()) as u32;
        // The reference provider leaves the length out.
        let len = if request.len == 0 { whole - start } else { request.len.min(whole - start) };
        let is_truncated = request.offset.saturating_add(len.into()) != u64::from(whole);
        Self { tokens: request.tokens, start, len, stop: None, is_restart: true, is_truncated, ..self }
    }

    pub(super) fn is_atomic(&self) -> bool {
        matches!(self.kind, Kind::Request(Action::Atomic { .. }))
    }

    /// What has a generation at its target. Sends, tagged sends and memory have separate indexes.
    pub(super) fn resource(&self) -> Resource {
        let is_send = matches!(self.kind, Kind::Request(Action::Send));
        let Target { job, process, index, .. } = self.target;
        Resource { job, process, index, is_send, is_tagged: self.envelope.tag.is_some() }
    }

    /// The message that makes a receiver forget this deferred one: an empty send with the same token, marked
    /// as an initiator error. A foreign receiver is not told, and finds out when its restart request is refused.
    pub(super) fn cancellation(&self) -> Option<Self> {
        (!self.is_foreign).then_some(Self { owner: Owner::Gone, len: 0, ..*self })
    }

    pub(super) fn waits_for_reads(&self) -> bool {
        self.is_ordered() && self.destination().is_none()
    }

    /// Whether it takes long enough to send that short messages should not wait for it.
    pub fn is_large(&self) -> bool {
        self.envelope.len > LARGE
    }

    fn is_read(&self) -> bool {
        matches!(self.kind, Kind::Request(Action::Read { .. }))
    }

    /// Where a read that is still wanted puts its data.
    pub fn destination(&self) -> Option<Span> {
        match self.owner {
            Owner::Caller(_, span) if self.is_read() && self.stop.is_none() => Some(span),
            _ => None,
        }
    }

    /// The size of the element that it fetches, if it does.
    pub(super) fn fetches(&self) -> Option<usize> {
        if let Kind::Request(Action::Fetch { dtype, .. }) = self.kind { Some(dtype.size()) } else { None }
    }

    /// The bytes from `offset` on that are still to be sent or asked for.
    pub(super) fn left(&self, offset: u32) -> u32 {
        match (self.owner, self.stop) {
            (Owner::Caller(..) | Owner::Region(_), None) => self.len - offset,
            (Owner::Caller(..), Some(Stop::Deferred { kept })) if offset < kept => self.len - offset,
            _ => 0,
        }
    }

    /// The credit that they need.
    pub(super) fn charge(&self, offset: u32, sizes: Sizes) -> u64 {
        match self.destination() {
            Some(_) => u64::from(self.left(offset).div_ceil(sizes.payload).max(1)) * sizes.message_charge(0),
            None => sizes.message_charge(self.left(offset)),
        }
    }

    /// Cuts the packet at `next_offset`, and moves that on, or unsets it after the last.
    pub fn fragment(&self, message_id: u16, next_offset: &mut Option<u32>, sizes: Sizes) -> Option<Fragment> {
        let offset = (*next_offset)?;
        let left = self.left(offset);
        let len = left.min(sizes.payload);
        *next_offset = (len < left).then_some(offset + len);
        Some(Fragment { message_id, offset, len: len as u16, last: len == left })
    }

    pub fn build(&self, fragment: Fragment, config: &Config) -> BuiltPacket {
        let payload = match self.owner {
            Owner::Caller(_, span) | Owner::Region(span) if fragment.len > 0 && !self.is_read() => {
                Some(span.part((self.start + fragment.offset).into(), fragment.len.into()))
            }
            _ => None,
        };
        let mut built = BuiltPacket {
            ses: Ses::None,
            operand: ([0; 8], 0),
            payload,
            awaited: fragment.last && !self.lazy,
        };
        let (payload_length, is_gone) =
            (payload.map_or(0, |_| fragment.len), matches!(self.owner, Owner::Gone));
        let Tokens { sender, receiver } = self.tokens;
        let mut header = SesRequest {
            ie: is_gone,
            dc: self.delivery_complete,
            ri_generation: self.generation,
            rel: !self.target.absolute,
            som: fragment.offset == 0,
            hd: fragment.offset == 0 && self.envelope.data.is_some(),
            header_data: self.envelope.data.unwrap_or(0),
            eom: fragment.last,
            message_id: fragment.message_id,
            job_id: self.target.job.unwrap_or(config.job_id),
            pid_on_fep: self.target.process,
            resource_index: self.target.index,
            initiator_restart_token: sender,
            target_restart_token: receiver,
            initiator: self.envelope.initiator,
            match_bits: self.envelope.tag.unwrap_or(0),
            payload_length,
            message_offset: fragment.offset,
            request_length: self.len,
            ..SesRequest::default()
        };
        match self.kind {
            Kind::ReadData(first) => {
                let return_code = if is_gone { ReturnCode::BAD_MKEY } else { ReturnCode::OK };
                let message_offset = first.message_offset + fragment.offset;
                built.awaited = message_offset + u32::from(fragment.len) == first.modified_length;
                return BuiltPacket {
                    ses: Ses::Response(SesResponse { return_code, payload_length, message_offset, ..first }),
                    ..built
                };
            }
            Kind::Restart => {
                header.opcode = Opcode::DEFERRABLE_RTR;
                (header.initiator_restart_token, header.target_restart_token) = (receiver, sender);
                (header.initiator, header.request_length) = (config.initiator, self.envelope.len);
            }
            Kind::NoOp => (header.opcode, header.initiator) = (Opcode::NO_OP, config.initiator),
            Kind::Request(_) if self.ends_in_error(fragment) => {
                (header.opcode, header.ie) = (Opcode::MSG_ERROR, true)
            }
            Kind::Request(action) => self.describe(action, fragment, &mut header, &mut built),
        }
        BuiltPacket { ses: Ses::Request(header), ..built }
    }

    /// Whether this is the empty packet after a refusal or a failure. The reference provider knows it by its opcode.
    /// A restart keeps its own, whose tokens name the receive.
    fn ends_in_error(&self, fragment: Fragment) -> bool {
        let has_failed = matches!(self.owner, Owner::Gone) || matches!(self.stop, Some(Stop::Refused(_)));
        self.is_foreign && has_failed && self.tokens.receiver == 0 && fragment.len == 0 && fragment.offset > 0
    }

    fn describe(&self, action: Action, fragment: Fragment, header: &mut SesRequest, built: &mut BuiltPacket) {
        (header.opcode, header.buffer_offset) = match action {
            Action::Send if self.target.delivery == Delivery::Uud => (Opcode::DATAGRAM_SEND, 0),
            Action::Send if self.is_plain_send() && self.envelope.tag.is_some() => (Opcode::TAGGED_SEND, 0),
            Action::Send if self.is_plain_send() => (Opcode::SEND, 0),
            Action::Send if self.envelope.tag.is_some() => (Opcode::DEFERRABLE_TSEND, 0),
            Action::Send => (Opcode::DEFERRABLE_SEND, 0),
            Action::Write { offset } => (Opcode::WRITE, offset),
            Action::Read { offset } => {
                header.payload_length = fragment.len;
                // A first packet has no length of its own, and our own ends may differ in their payload size.
                header.header_data = if self.is_foreign { 0 } else { fragment.len.into() };
                (Opcode::READ, offset)
            }
            Action::Atomic { offset, op, dtype } => {
                (header.atomic.opcode, header.atomic.datatype) = (op as u8, dtype.code());
                (Opcode::ATOMIC, offset)
            }
            Action::Fetch { offset, op, dtype, operand, compare } => {
                (header.atomic.opcode, header.atomic.datatype) = (op as u8, dtype.code());
                (header.atomic.swap, header.atomic.compare) = (operand.into(), compare.into());
                header.request_length = if op.compares() { OPERANDS } else { dtype.size() as u32 };
                built.operand = (
                    (operand << (64 - 8 * dtype.size())).to_be_bytes(),
                    if op.compares() { 0 } else { dtype.size() },
                );
                (Opcode::FETCHING_ATOMIC, offset)
            }
        };
    }
}

impl BuiltPacket {
    pub fn into_transmit(self, peer: PeerId, entropy: u16, pds: crate::wire::Pds) -> crate::Transmit {
        let mut header = crate::wire::Headers::new(pds, self.ses).encode();
        header.append(&self.operand.0[..self.operand.1]);
        crate::Transmit { peer, entropy, class: crate::Class::Data, header, payload: self.payload }
    }
}
