//! The target's semantic sublayer: it checks each message, gives it one verdict, and executes its packets.

use super::context::{Answer, Context, JOB};
use super::inbound::default_answer;
use super::matching::{Matcher, Placed, Restart};
use super::outbound::Body;
use super::{Event, Outcome, SUM, SWAP, Space, Ticket, U64};
use std::collections::{HashMap, HashSet, VecDeque};
use uet_core::wire::{Opcode, Psn, ResponseFormat, ResponseOpcode, ReturnCode, Ses, SesRequest};

/// `Max_ACK_Data_Size`.
const MAX_DATA_IN_ACK: u32 = 16;

/// Where the packets of a message go.
#[derive(Clone, Copy)]
enum Sink {
    Nowhere,
    Region,
    /// The matcher's buffer with this number, from this offset on.
    Buffer(usize, usize),
}

/// A message that has not all come.
struct Incoming {
    verdict: Answer,
    sink: Sink,
    immediate: Option<u64>,
    /// A message that ends early never has all its bytes, so its packets are counted instead.
    first: Option<Psn>,
    last: Option<Psn>,
    packets: i32,
}

#[derive(Default)]
pub struct Executor {
    pub region: Vec<u8>,
    pub key: u64,
    pub matcher: Matcher,
    /// The tokens of this peer's deferrable sends that have not ended.
    pub tokens: HashSet<u32>,
    /// What the other end has asked to have restarted.
    pub restarts: Vec<Restart>,
    immediates: VecDeque<u64>,
    waits: VecDeque<Ticket>,
    /// By PDC and message id.
    incoming: HashMap<(u16, u16), Incoming>,
}

impl Executor {
    pub fn await_immediate(&mut self, cx: &mut Context, ticket: Ticket) {
        self.waits.push_back(ticket);
        self.report_immediate(cx);
    }

    /// Returns the packet's response, and any data for the return direction.
    pub fn execute(
        &mut self,
        cx: &mut Context,
        (pdc, psn): (u16, Psn),
        is_ordered: bool,
        request: &SesRequest,
        payload: &[u8],
    ) -> (Answer, Option<Body>) {
        let key = (pdc, request.message_id);
        let known = if request.som && request.eom { None } else { self.incoming.remove(&key) };
        let mut message = known.unwrap_or_else(|| self.begin(cx, is_ordered, request, payload));
        // An initiator may spoil the rest of a message that was refused or deferred, which changes nothing.
        if is_spoilt(request) && !matches!(message.sink, Sink::Nowhere) {
            (message.verdict, message.sink) = (refusal(request, ReturnCode::INITIATOR_ERROR), Sink::Nowhere);
        }
        let mut answer = message.verdict.clone();
        message.verdict.is_guaranteed = false;
        let mut read_data = None;
        match message.sink {
            Sink::Nowhere => {}
            Sink::Region => read_data = self.access(cx, request, payload, &mut answer),
            Sink::Buffer(buffer, base) => {
                self.matcher.fill(cx, buffer, base + request.message_offset as usize, payload);
            }
        }

        message.packets += 1;
        if request.som {
            (message.first, message.immediate) = (Some(psn), request.hd.then_some(request.header_data));
        }
        if request.eom {
            message.last = Some(psn);
        }
        if message.first.zip(message.last).is_none_or(|(first, last)| last.since(first) >= message.packets) {
            self.incoming.insert(key, message);
        } else if let (Sink::Region, Some(immediate)) = (message.sink, message.immediate) {
            self.immediates.push_back(immediate);
            self.report_immediate(cx);
        }
        (answer, read_data)
    }

    /// Judges a message by the first of its packets to come.
    fn begin(
        &mut self,
        cx: &mut Context,
        is_ordered: bool,
        request: &SesRequest,
        payload: &[u8],
    ) -> Incoming {
        let mut verdict = default_answer(request.message_id, request.request_length);
        let sink = match self.accept(cx, is_ordered, request, payload, &mut verdict) {
            Ok(sink) => sink,
            Err(code) => {
                verdict = refusal(request, code);
                if code == ReturnCode::BAD_GENERATION {
                    verdict.response.ri_generation = self.matcher.generation(cx, Space::of(request.opcode));
                }
                Sink::Nowhere
            }
        };
        Incoming { verdict, sink, immediate: None, first: None, last: None, packets: 0 }
    }

    fn accept(
        &mut self,
        cx: &mut Context,
        is_ordered: bool,
        request: &SesRequest,
        payload: &[u8],
        verdict: &mut Answer,
    ) -> Result<Sink, ReturnCode> {
        match request.opcode {
            Opcode::DEFERRABLE_RTR => return self.note_restart(cx, request).map(|()| Sink::Nowhere),
            Opcode::NO_OP => cx.count(Event::AnsweredNoOp),
            _ => {}
        }
        require(request.job_id == JOB, ReturnCode::BAD_JOB_ID)?;
        require(request.pid_on_fep == 0, ReturnCode::BAD_PID)?;
        require(request.resource_index == cx.variant.index, cx.variant.bad_index)?;
        if request.opcode == Opcode::NO_OP {
            return Ok(Sink::Nowhere);
        }
        let space = Space::of(request.opcode);
        self.matcher.check_generation(cx, space, request.ri_generation)?;
        require(!is_spoilt(request), ReturnCode::INITIATOR_ERROR)?;
        if request.dc {
            cx.count(Event::SawDeliveryComplete);
        }
        if space == Space::Memory {
            return self.check_access(request).map(|()| Sink::Region);
        }
        let (sink, kept) = match self.matcher.place(cx, is_ordered, request, payload)? {
            Placed::Expected { buffer, base } => return Ok(Sink::Buffer(buffer, base)),
            Placed::Buffered { buffer } => (Sink::Buffer(buffer, 0), request.request_length),
            Placed::Deferred { kept } => (Sink::Nowhere, kept),
        };
        let response = &mut verdict.response;
        (response.opcode, response.list, response.modified_length) = (ResponseOpcode::RESPONSE, 1, kept);
        verdict.is_guaranteed = true;
        Ok(sink)
    }

    fn note_restart(&mut self, cx: &Context, request: &SesRequest) -> Result<(), ReturnCode> {
        let restart = Restart::parse(&cx.variant, request);
        require(request.initiator == cx.variant.initiator, ReturnCode::UNDELIVERABLE)?;
        require(self.tokens.contains(&restart.sender_token), ReturnCode::CANCELLED)?;
        self.restarts.push(restart);
        Ok(())
    }

    fn check_access(&self, request: &SesRequest) -> Result<(), ReturnCode> {
        let len = match (request.opcode, request.atomic.opcode) {
            (Opcode::WRITE | Opcode::READ, _) | (Opcode::ATOMIC, SUM) => request.request_length.into(),
            (Opcode::FETCHING_ATOMIC, SUM | SWAP) => 8,
            _ => return Err(ReturnCode::UNSUPPORTED_OP),
        };
        require(request.match_bits == self.key, ReturnCode::BAD_MKEY)?;
        require(request.buffer_offset.saturating_add(len) <= self.region.len() as u64, ReturnCode::BAD_ADDR)?;
        if matches!(request.opcode, Opcode::ATOMIC | Opcode::FETCHING_ATOMIC) {
            require(request.atomic.datatype == U64, ReturnCode::AMO_UNSUPPORTED_DT)?;
            require(request.buffer_offset.is_multiple_of(8), ReturnCode::AMO_UNALIGNED)?;
        }
        Ok(())
    }

    /// Does one packet's share of an operation on the region.
    fn access(
        &mut self,
        cx: &mut Context,
        request: &SesRequest,
        payload: &[u8],
        answer: &mut Answer,
    ) -> Option<Body> {
        let place = &mut self.region[request.buffer_offset as usize + request.message_offset as usize..];
        match request.opcode {
            Opcode::WRITE => place[..payload.len()].copy_from_slice(payload),
            Opcode::READ => {
                let len =
                    cx.variant.payload_size.min((request.request_length - request.message_offset) as usize);
                let data = with_data(request, &place[..len]);
                if request.request_length > MAX_DATA_IN_ACK {
                    let ses = Ses::Response(data.response);
                    return Some(Body::Request { ses, payload: data.data, is_last: request.eom });
                }
                cx.count(Event::ReadInAck);
                *answer = data;
            }
            _ => {
                let elements = place.as_chunks_mut().0;
                if request.opcode == Opcode::FETCHING_ATOMIC {
                    *answer = with_data(request, &u64::from_le_bytes(elements[0]).to_be_bytes());
                }
                let atomic = request.atomic;
                if atomic.opcode == SWAP && u128::from(u64::from_le_bytes(elements[0])) == atomic.compare {
                    elements[0] = (atomic.swap as u64).to_le_bytes();
                }
                for (element, operand) in elements.iter_mut().zip(payload.as_chunks().0) {
                    *element =
                        u64::from_le_bytes(*element).wrapping_add(u64::from_be_bytes(*operand)).to_le_bytes();
                }
            }
        }
        None
    }

    fn report_immediate(&mut self, cx: &mut Context) {
        if let (Some(&ticket), Some(&value)) = (self.waits.front(), self.immediates.front()) {
            self.waits.pop_front();
            self.immediates.pop_front();
            cx.outcomes.insert(ticket, Outcome { value, ..Outcome::default() });
        }
    }
}

fn require(holds: bool, otherwise: ReturnCode) -> Result<(), ReturnCode> {
    if holds { Ok(()) } else { Err(otherwise) }
}

fn is_spoilt(request: &SesRequest) -> bool {
    request.ie || request.opcode == Opcode::MSG_ERROR
}

fn refusal(request: &SesRequest, code: ReturnCode) -> Answer {
    let mut answer = default_answer(request.message_id, 0);
    (answer.response.opcode, answer.response.return_code) = (ResponseOpcode::RESPONSE, code);
    Answer { is_guaranteed: true, ..answer }
}

/// It is guaranteed, as CACK_PSN would otherwise imply a response without the data.
fn with_data(request: &SesRequest, data: &[u8]) -> Answer {
    let mut response = default_answer(request.message_id, request.request_length).response;
    (response.format, response.opcode) = (ResponseFormat::Data, ResponseOpcode::RESPONSE_W_DATA);
    (response.read_request_message_id, response.message_offset) =
        (request.message_id, request.message_offset);
    response.payload_length = data.len() as u16;
    Answer { response, data: data.to_vec(), is_guaranteed: true }
}
