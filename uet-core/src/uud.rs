//! Unreliable datagrams (UUD): those that wait for their turn on the link, and those that arrive.

use crate::context::Context;
use crate::op::NOT_A_DATAGRAM;
use crate::profile::Sizes;
use crate::ses::{Backlog, Events, Outgoing, Segment, check_message_address};
use crate::wire::{Opcode, Pds};
use crate::{Memory, Message, OpError, OpId, PeerId, Transmit};

pub(crate) struct Datagrams {
    queued: Backlog,
    last_serial: u32,
}

impl Datagrams {
    pub fn new(sizes: Sizes) -> Self {
        Self { queued: Backlog::new(sizes), last_serial: 0 }
    }

    /// Returns the datagram's serial.
    pub fn send(&mut self, op: OpId, message: &Message, len: u32) -> u32 {
        self.last_serial = self.last_serial.wrapping_add(1);
        self.queued.push(Outgoing::new(op, message, len, self.last_serial, false));
        self.last_serial
    }

    pub fn is_empty(&self) -> bool {
        self.queued.is_empty()
    }

    /// A datagram completes as it leaves: the driver reads its payload before it looks for completions.
    pub fn transmit(&mut self, cx: &mut Context) -> Option<Transmit> {
        let mut message = self.queued.pop()?;
        let built = message.build(message.fragment(0, &mut Some(0), cx.sizes)?, &cx.config);
        message.end(Ok(()), &mut cx.events);
        cx.counters.data_packets += 1;
        let entropy = (cx.counters.data_packets % u64::from(cx.config.entropies)) as u16;
        Some(built.into_transmit(message.envelope.peer, entropy, Pds::Uud))
    }

    pub fn cancel_operation(&mut self, op: OpId, serial: u32, events: &mut Events) {
        self.queued.cancel(op, serial, events);
    }

    pub fn cancel(&mut self, chosen: &mut impl FnMut(OpId) -> bool, events: &mut Events) {
        self.queued.fail(|message| message.op().is_some_and(&mut *chosen), OpError::Cancelled, events);
    }

    pub fn fail_peer(&mut self, peer: PeerId, error: OpError, events: &mut Events) {
        self.queued.fail(|message| message.envelope.peer == peer, error, events);
    }

    /// A datagram cannot be split, so one that no longer fits a packet fails.
    pub fn limit_payload(&mut self, peer: PeerId, max_payload: u32, events: &mut Events) {
        self.queued.fail(
            |it| it.envelope.peer == peer && it.envelope.len > max_payload,
            NOT_A_DATAGRAM,
            events,
        );
    }
}

/// The whole of the target's side.
pub(crate) fn receive(peer: PeerId, segment: &Segment, memory: &mut impl Memory, cx: &mut Context) {
    let header = segment.header;
    if header.opcode != Opcode::DATAGRAM_SEND || header.request_length != segment.len || header.ie {
        cx.counters.malformed += 1;
    } else if check_message_address(header, &cx.config).is_err()
        || !cx.matcher.deliver(segment.envelope(peer), segment.bytes, memory, &mut cx.events)
    {
        cx.counters.refused += 1;
    }
}
