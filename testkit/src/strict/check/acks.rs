//! The rules for ACKs and NACKs.

use super::stream::Stream;
use super::{Broken, Rule};
use crate::Packet;
use crate::strict::is_deferrable;
use uet_core::Class;
use uet_core::wire::{Ack, AckFormat, AckRequest, Headers, Pds, ResponseOpcode, ReturnCode, Ses};

/// `stream` is the direction that the packet answers.
pub fn observe(stream: &mut Stream, packet: &Packet, headers: Headers, broken: &mut Broken) {
    broken.unless(packet.class() == Class::Control, Rule::AckClass);
    let port = packet.flow.source.port();
    match headers.pds {
        Pds::Ack(ack) => {
            if ack.p {
                broken.unless(stream.probes.contains(&(ack.probe_opaque, port)), Rule::EchoedPort);
                let is_bare = headers.ses == Ses::None && ack.req == AckRequest::NONE;
                broken.unless(is_bare && ack.format == AckFormat::Cc, Rule::ProbeAnswer);
            } else {
                explicit(stream, &ack, headers.ses, port, broken);
            }
            cumulative(stream, &ack, broken);
        }
        Pds::Nack(nack) => {
            let is_echo = stream.record(nack.nack_psn).is_none_or(|record| record.ports.contains(&port));
            // A control packet that takes no PSN has 0 in the field.
            broken.unless(is_echo || nack.nack_psn.0 == 0, Rule::EchoedPort);
        }
        _ => {}
    }
}

/// What an ACK says of ACK_PSN.
fn explicit(stream: &mut Stream, ack: &Ack, ses: Ses, port: u16, broken: &mut Broken) {
    let answers_clear = stream.clearing_ports.contains(&port);
    let Some(record) = stream.record(ack.cack_psn.plus(ack.ack_psn_offset.into())) else {
        return broken.0.push(Rule::UnaskedAck);
    };
    broken.unless(
        record.ports.contains(&port),
        if answers_clear { Rule::UnaskedAck } else { Rule::EchoedPort },
    );
    let is_first = !std::mem::replace(&mut record.is_reported, true);
    let Ses::Request(request) = record.ses else {
        record.is_answered = true;
        return;
    };
    let Ses::Response(response) = ses else {
        return broken.unless(!record.asking_ports.contains(&port), Rule::AckRequest);
    };
    if response.opcode == ResponseOpcode::NO_RESPONSE {
        // The verdict that follows is no duplicate's.
        record.is_reported = !is_first;
        return broken.unless(!(request.som && is_deferrable(&request)), Rule::NoResponse);
    }
    record.is_answered = true;
    let message = record.message;
    broken.unless(!stream.is_ordered || response.return_code != ReturnCode::NO_MATCH, Rule::OrderedRefusal);

    // A duplicate may get the default response, whatever the first was.
    let is_default = response.opcode == ResponseOpcode::DEFAULT_RESPONSE;
    let verdict = match is_default {
        true => (ReturnCode::OK, response.list, request.request_length),
        false => (response.return_code, response.list, response.modified_length),
    };
    if is_first || !is_default {
        let earlier = *stream.verdicts[message].get_or_insert(verdict);
        broken.unless(!is_first || verdict == earlier || verdict.0 != ReturnCode::OK, Rule::Agreement);
    }
}

/// What an ACK says of other PSNs.
fn cumulative(stream: &mut Stream, ack: &Ack, broken: &mut Broken) {
    let count = stream.count_to(ack.cack_psn);
    broken.unless(count <= stream.records.len(), Rule::UnaskedAck);
    if let Some(records) = stream.records.get_mut(stream.covered..count) {
        records.iter_mut().for_each(|record| (record.is_answered, record.is_reported) = (true, true));
        stream.covered = count;
    }
    if ack.format == AckFormat::Plain {
        return;
    }
    stream.range = stream.range.max(128 * usize::from(ack.mpr));
    let base = ack.cack_psn.plus(ack.sack_psn_offset.into());
    broken.unless(base.0.is_multiple_of(8), Rule::SackBase);
    broken.unless(ack.service_time != u16::MAX, Rule::ServiceTime);
    for psn in (0..64).filter(|bit| ack.sack_bitmap >> bit & 1 == 1).map(|bit| base.plus(bit)) {
        let was_sent = stream.count_to(psn) <= stream.records.len();
        broken.unless(was_sent, Rule::UnaskedAck);
        stream.record(psn).into_iter().for_each(|record| record.is_reported = true);
    }
}
