//! The rules for requests and control packets.

use super::stream::{OpenMessage, Record, Stream};
use super::{Broken, Rule};
use crate::Packet;
use crate::strict::context::numbering;
use crate::strict::{Variant, is_deferrable, takes_psn};
use std::collections::HashMap;
use uet_core::wire::{ControlType, Headers, Opcode, Pds, Psn, ReturnCode, Ses, SesRequest, SesResponse};

pub fn observe(
    stream: &mut Stream,
    variant: &Variant,
    packet: &Packet,
    headers: Headers,
    payload: &[u8],
    broken: &mut Broken,
) {
    let Some((psn, ids, retx)) = numbering(&headers.pds) else { return };
    let port = packet.flow.source.port();
    let is_from_start = psn.plus(-i32::from(ids.psn_offset)) == stream.start;
    broken.unless(!ids.syn || is_from_start && !stream.has_left_syn && ids.pdc_info == 0, Rule::Syn);
    stream.has_left_syn |= !ids.syn;
    match headers.pds {
        Pds::Request(request) => {
            broken.unless(!request.with_credit && request.ordered == stream.is_ordered, Rule::RequestType);
            clear(stream, psn.plus(request.clear_psn_offset.into()), broken);
        }
        Pds::Control(control) => {
            match control.ctl_type {
                ControlType::CLOSE_CMD => clear(stream, psn.plus(-1), broken),
                ControlType::CLEAR_CMD => {
                    stream.clearing_ports.push(port);
                    clear(stream, Psn(control.payload), broken);
                }
                ControlType::PROBE => stream.probes.push((control.probe_opaque, port)),
                ControlType::ACK_REQ => {
                    if let Some(record) = stream.record(psn) {
                        record.ports.push(port);
                        record.asking_ports.push(port);
                    }
                }
                _ => {}
            }
            if !takes_psn(control.ctl_type) {
                return;
            }
        }
        _ => return,
    }
    broken.unless(stream.count_to(psn) <= stream.covered + stream.range, Rule::PsnRange);

    let payload_crc = crc32fast::hash(payload);
    if let Some(record) = stream.record(psn) {
        let is_spoilt = matches!(headers.ses, Ses::Request(request) if request.ie);
        let is_same = (record.ses, record.payload_crc) == (headers.ses, payload_crc);
        broken.unless(retx && (is_same || is_spoilt), Rule::Retransmission);
        return record.ports.push(port);
    }
    broken.unless(stream.count_to(psn) == stream.records.len() + 1, Rule::ConsecutivePsns);
    broken.unless(!retx, Rule::Retransmission);
    match headers.ses {
        Ses::Request(request) => first_transmission(stream, variant, &request, payload.len(), broken),
        Ses::Response(response) => read_data(variant, &response, payload.len(), broken),
        _ => {}
    }
    stream.records.push(Record {
        ses: headers.ses,
        payload_crc,
        ports: vec![port],
        asking_ports: Vec::new(),
        message: stream.verdicts.len() - 1,
        is_answered: false,
        is_reported: false,
    });
}

/// `lengths` has the sends that may be restarted. Sources differ on the order of the tokens, so either will do.
pub fn observe_restart(
    request: &SesRequest,
    variant: &Variant,
    lengths: &HashMap<u32, u32>,
    broken: &mut Broken,
) {
    if request.opcode == Opcode::DEFERRABLE_RTR {
        let tokens = [request.target_restart_token, request.initiator_restart_token];
        let length = tokens.iter().find_map(|token| lengths.get(token)).map(|&length| u64::from(length));
        let is_the_rest = length == request.buffer_offset.checked_add(request.request_length.into());
        broken.unless(is_the_rest && request.initiator == variant.initiator, Rule::RestartRequest);
    }
}

fn clear(stream: &mut Stream, psn: Psn, broken: &mut Broken) {
    let count = stream.count_to(psn);
    if count > stream.covered {
        let cleared = stream.records.get(stream.covered..count);
        broken.unless(cleared.is_some_and(|all| all.iter().all(|it| it.is_answered)), Rule::EarlyClear);
        stream.covered = count.min(stream.records.len());
    }
}

fn first_transmission(
    stream: &mut Stream,
    variant: &Variant,
    request: &SesRequest,
    len: usize,
    broken: &mut Broken,
) {
    broken.unless(request.som == stream.open.is_none(), Rule::Interleaving);
    if request.som {
        stream.open = None;
        stream.verdicts.push(None);
    }
    let message = stream.open.get_or_insert(OpenMessage { first: *request, packets: 0 });
    let (first, offset) = (message.first, message.packets * variant.payload_size);
    message.packets += 1;
    if request.eom {
        stream.open = None;
    }
    let is_spoilt = request.ie || request.opcode == Opcode::MSG_ERROR;
    let identity =
        |it: &SesRequest| (it.opcode, it.match_bits, it.buffer_offset, it.request_length, it.ri_generation);
    let is_same =
        request.message_id == first.message_id && (is_spoilt || identity(request) == identity(&first));
    broken.unless(is_same, Rule::Interleaving);
    let needs_id = request.opcode == Opcode::READ || !(request.som && request.eom);
    broken.unless(request.message_id != 0 || !needs_id, Rule::MessageId);
    broken.unless(request.hd || request.header_data == 0, Rule::HeaderData);

    // Whether the target has said anything is not enough: a restart request may overtake the deferral.
    let was_refused =
        stream.verdicts.last().is_some_and(|it| it.is_some_and(|(code, ..)| code != ReturnCode::OK));
    let ends_early = request.eom && !request.som && len == 0 && (was_refused || is_deferrable(request));
    if is_spoilt || ends_early {
        return;
    }
    let has_extent = request.opcode != Opcode::DEFERRABLE_RTR && request.atomic.opcode < crate::strict::SWAP;
    let left = if has_extent { (request.request_length as usize).saturating_sub(offset) } else { 0 };
    let share = left.min(variant.payload_size);
    let carries_share = len == if request.opcode == Opcode::READ { 0 } else { share };
    let is_placed =
        request.som || (request.message_offset as usize, request.payload_length.into()) == (offset, share);
    broken.unless(carries_share && is_placed && request.eom == (share == left), Rule::PacketSize);
}

fn read_data(variant: &Variant, response: &SesResponse, len: usize, broken: &mut Broken) {
    broken.unless(response.message_id == response.read_request_message_id, Rule::MessageId);
    let offset = response.message_offset as usize;
    let share = (response.modified_length as usize).saturating_sub(offset).min(variant.payload_size);
    let is_full = len == share && len == usize::from(response.payload_length);
    broken.unless(is_full && offset.is_multiple_of(variant.payload_size), Rule::PacketSize);
}
