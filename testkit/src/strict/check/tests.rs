//! Each rule is shown to catch a change to one packet of a blameless log.

use super::{Rule, check};
use crate::strict::context::split;
use crate::strict::{Kind, Pair, Plan, Variant, Workload};
use crate::{Faults, MILLISECOND, Packet};
use uet_core::Class;
use uet_core::link::Dscp;
use uet_core::wire::{ControlType, Headers, Opcode, Pds, ResponseOpcode, ReturnCode, Ses};

const VARIANT: Variant = Variant { asks_for_acks: true, late_verdicts: 0, ..Variant::DEFERRING };

fn blameless_log() -> Vec<Packet> {
    let mut pair = Pair::mirrored(VARIANT, 1);
    pair.net.faults = Faults::loss(8);
    let mut workload = Workload::new(&pair, 1);
    for kind in Kind::ALL {
        for (from, is_ordered) in [(0, false), (1, false), (0, true), (1, true)] {
            let plan = Plan { is_ordered, receive_delay: 5 * MILLISECOND, ..Plan::new(from, kind, 20_000) };
            workload.start(&mut pair, plan);
        }
    }
    workload.verify(&mut pair);
    pair.assert_no_violations();
    pair.net.log
}

/// A packet, taken apart.
#[derive(Clone, PartialEq)]
struct Parts {
    pds: Pds,
    ses: Ses,
    payload: Vec<u8>,
    flow: uet_core::link::Flow,
}

/// Asserts that `change`, made to one of the packets that it alters, makes that packet break `rule`.
#[track_caller]
fn assert_caught(log: &[Packet], rule: Rule, change: impl Fn(&mut Parts)) {
    let is_caught =
        log.iter().enumerate().filter(|(_, it)| it.from == Pair::TESTED).any(|(position, packet)| {
            let (headers, payload) = split(&packet.flow, &packet.bytes, true).unwrap();
            let before =
                Parts { pds: headers.pds, ses: headers.ses, payload: payload.to_vec(), flow: packet.flow };
            let mut parts = before.clone();
            change(&mut parts);
            if parts == before {
                return false;
            }
            let mut log = log[..=position].to_vec();
            let packet = &mut log[position];
            packet.bytes =
                [&Headers::new(parts.pds, parts.ses).encode()[..], &parts.payload, &[0; 4]].concat();
            packet.flow = parts.flow;
            packet.repair_checksums();
            check(&log, Pair::TESTED, &VARIANT).iter().any(|violation| violation.rule == rule)
        });
    assert!(is_caught, "{rule:?} caught nothing");
}

/// A change to the header `$layer`, where that matches the pattern.
macro_rules! change {
    ($layer:ident, $pattern:pat $(if $guard:expr)? => $change:expr) => {
        |parts: &mut Parts| match &mut parts.$layer {
            $pattern $(if $guard)? => $change,
            _ => {}
        }
    };
}

#[test]
fn faults_in_numbering_are_caught() {
    let log = &blameless_log();
    assert_caught(log, Rule::Encapsulation, |parts| parts.flow.destination.set_port(4794));
    assert_caught(log, Rule::RequestType, change!(pds, Pds::Request(it) => it.with_credit = true));
    assert_caught(
        log,
        Rule::RequestType,
        change!(pds, Pds::Request(it) if !it.ids.syn => it.ordered ^= true),
    );
    assert_caught(
        log,
        Rule::Syn,
        change!(pds, Pds::Request(it) if it.ids.psn_offset > 0 => it.ids.psn_offset += 1),
    );
    assert_caught(log, Rule::ControlFlags, change!(pds, Pds::Control(it) => it.ids.syn = true));
    assert_caught(log, Rule::ControlFlags, change!(pds, Pds::Control(it) => it.isrod = true));
    assert_caught(log, Rule::ConsecutivePsns, change!(pds, Pds::Request(it) if !it.ids.syn => it.psn.0 += 1));
    assert_caught(
        log,
        Rule::PsnRange,
        change!(pds, Pds::Request(it) => {
            (it.psn, it.clear_psn_offset) = (it.psn.plus(128), it.clear_psn_offset - 128);
        }),
    );
    assert_caught(log, Rule::EarlyClear, change!(pds, Pds::Request(it) => it.clear_psn_offset = -1));
    assert_caught(log, Rule::Retransmission, change!(pds, Pds::Request(it) => it.retx = false));
    assert_caught(log, Rule::Retransmission, |parts| parts.payload.reverse());
}

#[test]
fn faults_in_messages_are_caught() {
    let log = &blameless_log();
    assert_caught(log, Rule::Interleaving, change!(ses, Ses::Request(it) => it.som = true));
    assert_caught(log, Rule::Interleaving, change!(ses, Ses::Request(it) => it.message_id += 1));
    assert_caught(log, Rule::PacketSize, |parts| parts.payload.truncate(1024));
    assert_caught(
        log,
        Rule::PacketSize,
        change!(ses, Ses::Response(it) if it.payload_length > 16 => it.message_offset += 8),
    );
    assert_caught(log, Rule::MessageId, change!(ses, Ses::Request(it) => it.message_id = 0));
    assert_caught(log, Rule::HeaderData, change!(ses, Ses::Request(it) => it.header_data = 7));
    let restart = Opcode::DEFERRABLE_RTR;
    assert_caught(
        log,
        Rule::RestartRequest,
        change!(ses, Ses::Request(it) if it.opcode == restart => it.request_length = 0),
    );
    assert_caught(
        log,
        Rule::RestartRequest,
        change!(ses, Ses::Request(it) if it.opcode == restart => it.initiator = 9),
    );
}

#[test]
fn faults_in_acks_are_caught() {
    let log = &blameless_log();
    assert_caught(log, Rule::EchoedPort, |parts| parts.flow.source.set_port(50_000));
    assert_caught(log, Rule::AckClass, |parts| parts.flow.tos = Dscp::default().tos(Class::Data));
    assert_caught(log, Rule::SackBase, change!(pds, Pds::Ack(it) => it.sack_psn_offset += 1));
    assert_caught(log, Rule::ServiceTime, change!(pds, Pds::Ack(it) => it.service_time = u16::MAX));
    assert_caught(log, Rule::UnaskedAck, change!(pds, Pds::Ack(it) => it.cack_psn.0 ^= 1 << 20));
    assert_caught(log, Rule::ProbeAnswer, change!(pds, Pds::Ack(it) if it.p => it.req.0 = 1));
    assert_caught(log, Rule::AckRequest, change!(ses, it @ Ses::Response(_) => *it = Ses::None));
    assert_caught(log, Rule::Agreement, change!(ses, Ses::Response(it) => it.list = 0));
    assert_caught(
        log,
        Rule::NoResponse,
        change!(ses, Ses::Response(it) => it.opcode = ResponseOpcode::NO_RESPONSE),
    );
    assert_caught(
        log,
        Rule::OrderedRefusal,
        change!(ses, Ses::Response(it) => it.return_code = ReturnCode::NO_MATCH),
    );
}

#[test]
fn an_ack_for_a_clear_is_caught() {
    let mut log = blameless_log();
    let is_clear =
        |it: &&Packet| matches!(it.headers.pds, Pds::Control(it) if it.ctl_type == ControlType::CLEAR_CMD);
    let clear = log.iter().filter(is_clear).rfind(|it| it.from == Pair::STRICT).unwrap();
    let Pds::Control(control) = clear.headers.pds else { unreachable!() };
    let is_ack =
        |it: &&Packet| matches!(it.headers.pds, Pds::Ack(ack) if ack.dpdcid == control.ids.spdcid && !ack.p);
    let mut ack = log.iter().filter(is_ack).rfind(|it| it.from == Pair::TESTED).unwrap().clone();
    ack.flow.source.set_port(clear.flow.source.port());
    ack.repair_checksums();
    log.push(ack);
    assert_eq!(
        Vec::from_iter(check(&log, Pair::TESTED, &VARIANT).iter().map(|it| it.rule)),
        [Rule::UnaskedAck]
    );
}
