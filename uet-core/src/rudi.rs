//! Reliable delivery for idempotent operations. The initiator times each packet, and the target
//! executes whatever comes and remembers nothing.

use crate::context::Context;
use crate::pds::RttEstimate;
use crate::profile::Sizes;
use crate::ses::{Executed, Fragment, Outgoing, Reply, Segment, Verdict, data_header};
use crate::wire::{Headers, Nack, NackCode, Pds, ResponseFormat, ReturnCode, Rudi, Ses, SesResponse};
use crate::{Arrival, Class, Memory, Nanos, OpError, OpId, PeerId, Placement, Transmit};
use std::collections::{BTreeMap, VecDeque};

/// With no congestion control, only so much is in flight as a stock socket holds.
const MAX_IN_FLIGHT: u32 = 128 << 10;
const MAX_PACKETS: u32 = 64;
const MAX_BACKOFF: u32 = 8;

struct Operation {
    message: Outgoing,
    next_offset: Option<u32>,
}

struct Packet {
    id: u32,
    operation: u64,
    fragment: Fragment,
    transmissions: u32,
    /// Nothing while it waits to be sent again.
    sent_at: Option<Nanos>,
}

pub(crate) struct RudiSender {
    operations: BTreeMap<u64, Operation>,
    last_operation: u64,
    packets: VecDeque<Packet>,
    last_id: u32,
    rtt: RttEstimate,
    progressed: bool,
}

impl RudiSender {
    pub fn new(cx: &mut Context) -> Self {
        Self {
            operations: BTreeMap::new(),
            last_operation: 0,
            packets: VecDeque::new(),
            last_id: cx.random(),
            rtt: RttEstimate::new(&cx.tuning),
            progressed: true,
        }
    }

    /// Returns the low half of the operation's number, as its serial.
    pub fn push(&mut self, message: Outgoing) -> u32 {
        self.progressed |= self.operations.is_empty();
        self.last_operation += 1;
        self.operations.insert(self.last_operation, Operation { message, next_offset: Some(0) });
        self.last_operation as u32
    }

    pub fn cancel_operation(&mut self, serial: u32, cx: &mut Context) {
        let age = (self.last_operation as u32).wrapping_sub(serial);
        self.end(self.last_operation.wrapping_sub(age.into()), Err(OpError::Cancelled), cx);
    }

    pub fn can_send(&self, cx: &Context) -> bool {
        let has_room = self.packets.len() < (MAX_IN_FLIGHT / cx.sizes.payload).min(MAX_PACKETS) as usize;
        // They are cut in order, so the last has something left if any has.
        self.packets.iter().any(|packet| packet.sent_at.is_none())
            || (has_room
                && self.operations.last_key_value().is_some_and(|(_, last)| last.next_offset.is_some()))
    }

    /// Call it only when [`RudiSender::can_send`].
    pub fn transmit(
        &mut self,
        peer: PeerId,
        entropy: u16,
        sizes: Sizes,
        cx: &mut Context,
    ) -> Option<Transmit> {
        if self.packets.iter().all(|packet| packet.sent_at.is_some()) {
            let (&number, operation) = self.operations.iter_mut().find(|(_, it)| it.next_offset.is_some())?;
            // Id 0 is for messages of one packet.
            let message_id = (number % u64::from(u16::MAX)) as u16 + 1;
            let fragment = operation.message.fragment(message_id, &mut operation.next_offset, sizes)?;
            self.last_id = self.last_id.wrapping_add(1);
            self.packets.push_back(Packet {
                id: self.last_id,
                operation: number,
                fragment,
                transmissions: 0,
                sent_at: None,
            });
        }
        let packet = self.packets.iter_mut().find(|packet| packet.sent_at.is_none())?;
        (packet.sent_at, packet.transmissions) = (Some(cx.now), packet.transmissions.saturating_add(1));
        let rudi = Rudi { retx: packet.transmissions > 1, pkt_id: packet.id, ..Rudi::default() };
        cx.counters.count_request(rudi.retx);
        let built = self.operations.get(&packet.operation)?.message.build(packet.fragment, &cx.config);
        Some(built.into_transmit(peer, entropy, Pds::Rudi(rudi)))
    }

    pub fn on_response(
        &mut self,
        id: u32,
        response: &SesResponse,
        data: &[u8],
        memory: &mut impl Memory,
        cx: &mut Context,
    ) {
        // The packet is sent again, until it draws a verdict.
        if response.is_pending() {
            return;
        }
        let Some(index) = self.packets.iter().position(|packet| packet.id == id) else {
            cx.counters.stale += 1;
            return;
        };
        let Some(Packet { operation: number, fragment, transmissions, sent_at, .. }) =
            self.packets.remove(index)
        else {
            return;
        };
        let Some(Operation { message, next_offset }) = self.operations.get(&number) else { return };
        self.progressed = true;
        if transmissions == 1
            && let Some(at) = sent_at
        {
            self.rtt.sample(cx.now - at);
        }
        let refusal = |code| Err(OpError::Refused(message.envelope.peer, code));
        let result = match message.destination() {
            _ if response.error().is_some() => refusal(response.return_code),
            Some(_) if response.format != ResponseFormat::Data || data.len() != fragment.len.into() => {
                refusal(ReturnCode::UNSUPPORTED_SIZE)
            }
            Some(span) => {
                memory.place(span.part(fragment.offset.into(), fragment.len.into()), Placement::Copy, data);
                Ok(())
            }
            None => Ok(()),
        };
        if result.is_err() || (next_offset.is_none() && self.packets.iter().all(|it| it.operation != number))
        {
            self.end(number, result, cx);
        }
    }

    /// The request or its response was trimmed or refused.
    pub fn resend(&mut self, id: u32) {
        if let Some(packet) = self.packets.iter_mut().find(|packet| packet.id == id) {
            packet.sent_at = None;
        }
    }

    fn due(&self, packet: &Packet) -> Option<Nanos> {
        Some(
            packet.sent_at?
                + ((2 * self.rtt.probe_timeout()) << (packet.transmissions - 1).min(MAX_BACKOFF))
                    .min(crate::SECOND / 4)
                    .max(self.rtt.probe_timeout()),
        )
    }

    pub fn deadline(&self) -> Option<Nanos> {
        self.packets.iter().filter_map(|packet| self.due(packet)).min()
    }

    pub fn on_timeout(&mut self, cx: &mut Context) {
        for index in 0..self.packets.len() {
            if self.due(&self.packets[index]).is_some_and(|due| due <= cx.now) {
                self.packets[index].sent_at = None;
                cx.counters.timeouts += 1;
            }
        }
    }

    pub fn is_waiting(&self) -> bool {
        !self.operations.is_empty()
    }

    pub fn take_stalled(&mut self) -> bool {
        !std::mem::take(&mut self.progressed) && self.is_waiting()
    }

    pub fn operations(&self) -> impl Iterator<Item = OpId> {
        self.operations.values().filter_map(|it| it.message.op())
    }

    pub fn fail(&mut self, mut chosen: impl FnMut(OpId) -> bool, error: OpError, cx: &mut Context) {
        let numbers: Vec<_> = self
            .operations
            .iter()
            .filter(|(_, it)| it.message.op().is_some_and(&mut chosen))
            .map(|it| *it.0)
            .collect();
        for number in numbers {
            self.end(number, Err(error), cx);
        }
    }

    fn end(&mut self, number: u64, result: Result<(), OpError>, cx: &mut Context) {
        self.packets.retain(|packet| packet.operation != number);
        if let Some(mut operation) = self.operations.remove(&number) {
            operation.message.end(result, &mut cx.events);
        }
    }
}

/// The whole of the target's side.
pub(crate) fn answer(
    arrival: &Arrival,
    request: Rudi,
    segment: &Segment,
    max_payload: u32,
    memory: &mut impl Memory,
    cx: &mut Context,
) {
    let pds = Pds::Rudi(Rudi { response: true, m: arrival.marked, ..request });
    let verdict = |code| SesResponse { list: 0, ..Reply::of(segment.header, Verdict::Failed(code)).header };
    let (response, payload) = match cx.regions.execute_idempotent(segment, max_payload, memory, &cx.config) {
        Ok(Executed::Read(span)) => (data_header(segment.header, span.len as u16), Some(span)),
        Ok(_) => {
            (SesResponse { modified_length: segment.header.request_length, ..verdict(ReturnCode::OK) }, None)
        }
        Err(code) => (verdict(code), None),
    };
    let (header, class) = (
        Headers::new(pds, Ses::Response(response)).encode(),
        payload.map_or(Class::Control, |_| Class::Data),
    );
    cx.reply(Transmit { peer: arrival.peer, entropy: arrival.entropy, class, header, payload });
}

pub(crate) fn answer_trimmed(arrival: &Arrival, nack_code: NackCode, request: Rudi, cx: &mut Context) {
    let nack = Nack {
        nt: true,
        m: arrival.marked,
        retx: request.retx,
        nack_code,
        nack_psn: crate::wire::Psn(request.pkt_id),
        ..Nack::default()
    };
    cx.counters.trim_nacks += 1;
    cx.reply(Transmit::control(arrival.peer, arrival.entropy, Pds::Nack(nack), Ses::None));
}
