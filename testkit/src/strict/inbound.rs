//! The receiving half of one direction of a PDC: which PSNs have come, their responses, and the ACKs.

use super::context::{Answer, Arrival, Context, JOB, numbering};
use super::{Event, RareControls};
use std::collections::BTreeMap;
use uet_core::wire::{
    Ack, AckFormat, AckRequest, Control, ControlType, NackCode, Pds, Psn, ResponseOpcode, ReturnCode, Ses,
    SesResponse,
};

/// `ACK_Gen_Trigger` and `ACK_Gen_Min_Pkt_Add`.
const ACK_TRIGGER: u64 = 16_384;
const MIN_COUNTED: u64 = 1024;

enum Slot {
    /// It has come, but has not been executed.
    Waiting,
    /// A control packet has no response.
    Done(Option<Answer>),
}

/// PSNs are kept as their distance from the first.
pub struct Inbound {
    /// ACKs ask for the PDC to be closed.
    pub asks_for_close: bool,
    pub remote: u16,
    pub start: Psn,
    local: u16,
    clear: i32,
    cack: i32,
    /// The PSNs above CLEAR_PSN that have come.
    slots: BTreeMap<i32, Slot>,
    /// The lowest PSN that has not been executed.
    next: i32,
    bytes: u64,
    unacknowledged_bytes: u64,
    /// A packet that asked for an ACK had a hole before it.
    owes_ack: bool,
}

impl Inbound {
    pub fn new(local: u16, remote: u16, start: Psn) -> Self {
        Self {
            asks_for_close: false,
            remote,
            start,
            local,
            clear: -1,
            cack: -1,
            slots: BTreeMap::new(),
            next: 0,
            bytes: 0,
            unacknowledged_bytes: 0,
            owes_ack: false,
        }
    }

    /// The lowest PSN that has not been executed.
    pub fn next_to_execute(&self) -> Psn {
        self.start.plus(self.next)
    }

    /// The PSN after the highest that has come.
    pub fn end(&self) -> Psn {
        self.start.plus(self.slots.last_key_value().map_or(self.next, |(index, _)| index + 1))
    }

    /// The PSN whose guaranteed response holds CACK_PSN back.
    pub fn uncleared(&self) -> Option<Psn> {
        (self.cack + 1 < self.next).then(|| self.start.plus(self.cack + 1))
    }

    pub fn clear(&mut self, psn: Psn) {
        self.clear = self.clear.max(psn.since(self.start).min(self.next - 1));
        self.cack = self.cack.max(self.clear);
        while self.slots.first_key_value().is_some_and(|(&index, _)| index <= self.clear) {
            self.slots.pop_first();
        }
        self.advance();
    }

    /// Whether a packet is new and within the window. A duplicate is answered here.
    pub fn is_fresh(&mut self, cx: &mut Context, arrival: &Arrival) -> bool {
        let Some((psn, _, retx)) = numbering(&arrival.pds) else { return false };
        if let Pds::Request(request) = arrival.pds {
            self.clear(psn.plus(request.clear_psn_offset.into()));
        }
        let index = psn.since(self.start);
        match self.slots.get(&index) {
            None => return index > self.clear && index <= self.cack + cx.variant.psn_range(),
            Some(_) if !retx && !cx.variant.answers_every_duplicate => cx.count(Event::IgnoredDuplicate),
            Some(_) => self.repeat_ack(cx, psn, arrival),
        }
        false
    }

    /// Notes that a fresh packet has come.
    pub fn admit(&mut self, psn: Psn, arrival: &Arrival) {
        self.slots.insert(psn.since(self.start), Slot::Waiting);
        if matches!(arrival.pds, Pds::Request(_)) {
            self.bytes += arrival.nominal_size;
        }
    }

    /// Notes that an admitted packet has been executed, and acknowledges it if that is due.
    pub fn finish(&mut self, cx: &mut Context, psn: Psn, arrival: &Arrival, answer: Option<Answer>) {
        self.slots.insert(psn.since(self.start), Slot::Done(answer.clone()));
        self.advance();
        self.unacknowledged_bytes += arrival.nominal_size.max(MIN_COUNTED);
        let is_asked = match arrival.pds {
            Pds::Request(request) => request.ar || request.retx || request.ids.syn || arrival.is_marked,
            _ => true,
        };
        let has_hole = self.next_to_execute() != self.end();
        let is_owed = self.owes_ack && !has_hole;
        self.owes_ack = has_hole && (self.owes_ack || is_asked);
        let is_default =
            answer.as_ref().is_none_or(|it| it.response.opcode == ResponseOpcode::DEFAULT_RESPONSE);
        let is_due = is_asked || is_owed || !is_default || self.unacknowledged_bytes >= ACK_TRIGGER;
        if is_due || !cx.variant.coalesces {
            self.acknowledge(cx, psn, arrival, answer.as_ref());
        } else {
            cx.count(Event::Coalesced);
        }
    }

    /// Says that a request has come but has no verdict yet, where that may be said.
    pub fn withhold_verdict(&mut self, cx: &mut Context, psn: Psn, arrival: &Arrival) {
        match arrival.ses {
            Ses::Request(request)
                if cx.variant.late_verdicts > 0 && !(request.som && super::is_deferrable(&request)) =>
            {
                let mut answer = default_answer(request.message_id, 0);
                (answer.response.opcode, answer.response.return_code) =
                    (ResponseOpcode::NO_RESPONSE, ReturnCode::NULL);
                cx.count(Event::WithheldVerdict);
                self.acknowledge(cx, psn, arrival, Some(&answer));
            }
            Ses::None => cx.nack(arrival, NackCode::RCVD_SES_PROCG, self.local, 0),
            _ => {}
        }
    }

    /// Acknowledges CLOSE_CMD, which clears all before it.
    pub fn acknowledge_close(&mut self, cx: &mut Context, psn: Psn, arrival: &Arrival) {
        self.cack = psn.since(self.start) - i32::from(cx.variant.leaves_cack_at_close);
        self.asks_for_close = false;
        self.acknowledge(cx, psn, arrival, None);
    }

    /// Acts on a control packet that takes no PSN.
    pub fn on_control(&mut self, cx: &mut Context, control: &Control, arrival: &Arrival) {
        match control.ctl_type {
            ControlType::CLEAR_CMD => self.clear(Psn(control.payload)),
            ControlType::ACK_REQ => match self.slots.get(&control.psn.since(self.start)) {
                Some(Slot::Done(Some(answer))) if !answer.data.is_empty() => {
                    cx.nack(arrival, NackCode::ACK_WITH_DATA, self.local, 0);
                }
                Some(_) => self.repeat_ack(cx, control.psn, arrival),
                None => cx.nack(arrival, NackCode::PKT_NOT_RCVD, self.local, 0),
            },
            ControlType::PROBE if cx.variant.rare_controls == RareControls::Answer => {
                let mut ack = self.ack(cx, Psn(control.payload).since(self.start), arrival);
                (ack.p, ack.probe_opaque, ack.req) = (true, control.probe_opaque, AckRequest::NONE);
                cx.send(arrival.port, Pds::Ack(ack), Ses::None, &[]);
            }
            _ => {}
        }
    }

    fn advance(&mut self) {
        while let Some(Slot::Done(_)) = self.slots.get(&self.next) {
            self.next += 1;
        }
        while let Some(Slot::Done(answer)) = self.slots.get(&(self.cack + 1))
            && !answer.as_ref().is_some_and(|answer| answer.is_guaranteed)
        {
            self.cack += 1;
        }
    }

    /// Only a guaranteed response counts as stored. Any other comes back as the default, even if it was an error.
    fn repeat_ack(&mut self, cx: &mut Context, psn: Psn, arrival: &Arrival) {
        let Slot::Done(answer) = &self.slots[&psn.since(self.start)] else {
            return self.withhold_verdict(cx, psn, arrival);
        };
        let answer = answer.clone().map(|stored| {
            if stored.is_guaranteed {
                return stored;
            }
            let length = match arrival.ses {
                Ses::Request(request) => request.request_length,
                _ => stored.response.modified_length,
            };
            let mut rebuilt = default_answer(stored.response.message_id, length);
            if cx.variant.rebuilds_with_zeros {
                cx.count(Event::RebuiltWithZeros);
                let response = &mut rebuilt.response;
                (response.return_code, response.modified_length, response.job_id) = (ReturnCode::NULL, 0, 0);
            }
            rebuilt
        });
        self.acknowledge(cx, psn, arrival, answer.as_ref());
    }

    fn acknowledge(&mut self, cx: &mut Context, psn: Psn, arrival: &Arrival, answer: Option<&Answer>) {
        // Rounding the base down must leave this packet in the bitmap.
        let mut ack = self.ack(cx, psn.since(self.start) - 56, arrival);
        ack.ack_psn_offset = psn.since(ack.cack_psn) as i16;
        if answer.is_some_and(|answer| answer.is_guaranteed) {
            ack.req = AckRequest::CLEAR;
        }
        self.unacknowledged_bytes = 0;
        let (ses, data) = answer.map_or((Ses::None, &[][..]), |it| (Ses::Response(it.response), &it.data));
        cx.send(arrival.port, Pds::Ack(ack), ses, data);
    }

    fn ack(&self, cx: &Context, sack_from: i32, arrival: &Arrival) -> Ack {
        let mut ack = Ack::default();
        (ack.spdcid, ack.dpdcid, ack.cack_psn) = (self.local, self.remote, self.start.plus(self.cack));
        ack.req = if self.asks_for_close { AckRequest::CLOSE } else { AckRequest::NONE };
        if let Some(mpr) = cx.variant.mpr {
            let base = Psn(self.start.plus(sack_from.max(self.cack)).0 & !7);
            (ack.format, ack.mpr, ack.sack_psn_offset) =
                (AckFormat::Cc, mpr, base.since(ack.cack_psn) as i16);
            let first = base.since(self.start);
            ack.sack_bitmap =
                self.slots.range(first..first + 64).map(|(index, _)| 1 << (index - first)).sum();
        }
        if cx.variant.reports_congestion {
            (ack.m, ack.retx) = (arrival.is_marked, numbering(&arrival.pds).is_some_and(|(.., retx)| retx));
            (ack.rcvd_bytes, ack.ooo_count) = (self.bytes.div_ceil(256) as u32, u16::MAX);
        }
        ack
    }
}

/// Success, for a message of this length.
pub fn default_answer(message_id: u16, length: u32) -> Answer {
    let mut response = SesResponse::default();
    (response.message_id, response.job_id) = (message_id, JOB);
    (response.return_code, response.modified_length) = (ReturnCode::OK, length);
    Answer { response, data: Vec::new(), is_guaranteed: false }
}
