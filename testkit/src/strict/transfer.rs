//! The initiator's semantic sublayer: one operation, as one message after another until one is accepted.

use super::context::{Answer, Context, JOB};
use super::matching::Restart;
use super::outbound::Body;
use super::{Event, Failure, MessageIds, Outcome, SUM, SWAP, Space, U64, Verb, Work, is_deferrable};
use uet_core::wire::{Opcode, ResponseOpcode, ReturnCode, Ses, SesRequest, SesResponse};

/// What is to be done once a message has all its responses.
pub enum Ending {
    Done(Outcome),
    /// Send it again later, with this generation if there is one.
    Retry(Option<u8>),
    /// Wait for a restart request.
    Deferred,
}

/// One try at an operation.
#[derive(Default)]
struct Message {
    sent: usize,
    has_ended: bool,
    unanswered: u32,
    /// The response that refused or deferred it.
    objection: Option<SesResponse>,
    was_unexpected: bool,
    returned: usize,
}

pub struct Transfer {
    /// A restart request that has not been acted on. It may overtake the response that defers the send.
    pub restart: Option<Restart>,
    pub retries: u32,
    /// What all packets of the message have in common.
    header: SesRequest,
    /// The payload of the whole operation, and where the message starts in it.
    payload: Vec<u8>,
    base: usize,
    /// What has been read or fetched.
    result: Vec<u8>,
    message: Message,
}

impl Transfer {
    pub fn new(cx: &mut Context, work: Work) -> Self {
        let Work { verb, data, key, offset, .. } = work;
        let mut header = SesRequest::default();
        (header.resource_index, header.dc) = (cx.variant.index, work.is_delivery_complete);
        (header.match_bits, header.buffer_offset, header.request_length) = (key, offset, data.len() as u32);
        (header.atomic.opcode, header.atomic.datatype) = (SUM, U64);
        let (opcode, payload, result) = match verb {
            Verb::Send(tag) => {
                header.match_bits = tag.unwrap_or(0);
                let opcodes = if data.len() >= cx.variant.deferrable_from {
                    header.initiator_restart_token = cx.new_token();
                    [Opcode::DEFERRABLE_SEND, Opcode::DEFERRABLE_TSEND]
                } else {
                    [Opcode::SEND, Opcode::TAGGED_SEND]
                };
                (opcodes[usize::from(tag.is_some())], data, Vec::new())
            }
            Verb::Write(immediate) => {
                (header.hd, header.header_data) = (immediate.is_some(), immediate.unwrap_or(0));
                (Opcode::WRITE, data, Vec::new())
            }
            Verb::Read => (Opcode::READ, Vec::new(), data),
            Verb::Sum => {
                let operands = data.as_chunks().0.iter().flat_map(|&it| u64::from_le_bytes(it).to_be_bytes());
                (Opcode::ATOMIC, operands.collect(), Vec::new())
            }
            Verb::FetchSum(operand) => {
                header.request_length = 8;
                (Opcode::FETCHING_ATOMIC, operand.to_be_bytes().to_vec(), vec![0; 8])
            }
            Verb::Swap { compare, swap } => {
                (header.request_length, header.atomic.opcode) = (32, SWAP);
                (header.atomic.compare, header.atomic.swap) = (compare.into(), swap.into());
                (Opcode::FETCHING_ATOMIC, Vec::new(), vec![0; 8])
            }
            Verb::Receive(_) | Verb::AwaitImmediate => unreachable!("those send nothing"),
        };
        header.opcode = opcode;
        Self { payload, result, ..Self::bare(cx, header) }
    }

    /// A message that is all in its header.
    pub fn bare(cx: &Context, mut header: SesRequest) -> Self {
        (header.rel, header.job_id, header.initiator) = (true, JOB, cx.variant.initiator);
        let (payload, result, message) = Default::default();
        Self { restart: None, retries: 0, header, payload, base: 0, result, message }
    }

    pub fn token(&self) -> Option<u32> {
        is_deferrable(&self.header).then_some(self.header.initiator_restart_token)
    }

    pub fn space(&self) -> Space {
        Space::of(self.header.opcode)
    }

    pub fn is_read_with_id(&self, message_id: u16) -> bool {
        self.header.opcode == Opcode::READ && self.header.message_id == message_id
    }

    /// Starts a message, which has `number` others before it on its PDC.
    pub fn begin(&mut self, cx: &mut Context, number: u16, generation: u8) {
        if let Some(restart) = self.restart.take() {
            cx.count(Event::Restarted);
            self.header.target_restart_token = restart.receiver_token;
            if cx.variant.obeys_restart_range {
                (self.base, self.header.request_length) = (restart.offset as usize, restart.length);
            }
        }
        let is_single = self.extent() <= cx.variant.payload_size && self.header.opcode != Opcode::READ;
        self.header.message_id = match cx.variant.message_ids {
            MessageIds::FromZero => number,
            MessageIds::ZeroIfSingle if is_single => 0,
            _ => number + 1,
        };
        if self.header.message_id == 0 {
            cx.count(Event::UsedIdZero);
        }
        (self.header.ri_generation, self.message) = (generation, Message::default());
    }

    pub fn has_more_packets(&self) -> bool {
        !self.message.has_ended
    }

    /// Whether the target has refused or deferred the message.
    pub fn has_met_objection(&self) -> bool {
        self.message.objection.is_some()
    }

    pub fn next_packet(&mut self, cx: &mut Context) -> Body {
        let (mut header, offset) = (self.header, self.message.sent);
        let mut len = cx.variant.payload_size.min(self.extent() - offset);
        (header.som, header.eom) = (offset == 0, offset + len == self.extent());
        if let Some(objection) = self.message.objection {
            (len, header.eom) = (0, true);
            if objection.return_code != ReturnCode::OK && cx.variant.ends_with_msg_error {
                cx.count(Event::SentMsgError);
                header.opcode = Opcode::MSG_ERROR;
            } else {
                header.ie = objection.return_code != ReturnCode::OK;
            }
        }
        (header.message_offset, header.payload_length) = (offset as u32, len as u16);
        header.hd &= header.som;
        let message = &mut self.message;
        (message.sent, message.has_ended, message.unanswered) =
            (offset + len, header.eom, message.unanswered + 1);
        let payload =
            if self.payload.is_empty() { &[][..] } else { &self.payload[self.base + offset..][..len] };
        Body::Request { ses: Ses::Request(header), payload: payload.to_vec(), is_last: header.eom }
    }

    /// Takes the response to one packet. There is none if CACK_PSN has implied it.
    pub fn on_answer(&mut self, answer: Option<Answer>) {
        self.message.unanswered -= 1;
        let Some(Answer { response, data, .. }) = answer else { return };
        self.message.was_unexpected |= response.list == 1;
        if response.opcode == ResponseOpcode::DEFAULT_RESPONSE {
            return;
        }
        let is_whole = response.modified_length == self.header.request_length;
        if response.return_code != ReturnCode::OK || !is_whole && self.header.opcode != Opcode::DEFERRABLE_RTR
        {
            self.message.objection.get_or_insert(response);
        } else if response.opcode == ResponseOpcode::RESPONSE_W_DATA {
            self.on_data(&response, &data);
        }
    }

    pub fn on_data(&mut self, response: &SesResponse, data: &[u8]) {
        self.result[response.message_offset as usize..][..data.len()].copy_from_slice(data);
        self.message.returned += data.len();
    }

    /// How the message has ended, if it has.
    pub fn ending(&mut self, cx: &mut Context) -> Option<Ending> {
        let Message { has_ended: true, unanswered: 0, objection, was_unexpected, returned, .. } =
            self.message
        else {
            return None;
        };
        let Some(objection) = objection else {
            return (returned == self.result.len()).then(|| {
                let data = std::mem::take(&mut self.result);
                let value = data.first_chunk().copied().map_or(0, u64::from_be_bytes);
                Ending::Done(Outcome { failure: None, data, value, was_unexpected })
            });
        };
        let (event, generation) = match objection.return_code {
            ReturnCode::OK if self.token().is_some() => return Some(Ending::Deferred),
            ReturnCode::NO_MATCH => (Event::GotNoMatch, None),
            ReturnCode::DISABLED_GEN => (Event::GotDisabled, None),
            ReturnCode::BAD_GENERATION => (Event::GotBadGeneration, Some(objection.ri_generation)),
            code => return Some(Ending::Done(Outcome::failed(Failure::Code(code)))),
        };
        cx.count(event);
        Some(Ending::Retry(generation))
    }

    /// The bytes that the message is cut into packets by.
    fn extent(&self) -> usize {
        let has_extent = self.header.opcode == Opcode::READ || !self.payload.is_empty();
        if has_extent { self.header.request_length as usize } else { 0 }
    }
}
