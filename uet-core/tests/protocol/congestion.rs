//! Spraying, credit and the cost of small messages.

use super::*;
use uet_core::Congestion;
use uet_core::wire::{ControlType, Pds};
use uet_testkit::{Fate, Packet};

/// The share of data packets, in percent, on the quarter of the entropy values that meets `fate`.
fn share_of_bad_paths(net: &mut Network, fate: Fate) -> usize {
    let is_bad = |packet: &Packet| packet.from == 0 && packet.entropy.is_multiple_of(4);
    net.rule = Box::new(move |packet| if is_bad(packet) { fate } else { Fate::Deliver });
    transfer(net, 2 << 20);
    let start = net.log.len();
    transfer(net, 4 << 20);
    let data: Vec<_> = net.log[start..].iter().filter(|packet| packet.is_data()).collect();
    100 * data.iter().filter(|packet| is_bad(packet)).count() / data.len()
}

#[test]
fn healthy_paths_share_the_traffic_and_bad_ones_are_avoided() {
    // Blind spraying would give 25%. Paths that still deliver are tried again, so get more than dead ones.
    let fates =
        [(Fate::Deliver, 12..40), (Fate::Drop, 0..4), (Fate::Mark, 0..12), (Fate::Delay(10 * RTT), 0..12)];
    for (fate, expected) in fates {
        in_every_mode(
            2,
            |config| config.max_burst = 2,
            |net| {
                let share = share_of_bad_paths(net, fate);
                assert!(expected.contains(&share), "{fate:?}: {share}%");
            },
        );
    }
}

#[test]
fn credit_bounds_what_an_incast_has_in_flight() {
    let peak = |mode| {
        let net = &mut Network::new(8, &uet_testkit::config(mode), 1);
        let receives: Vec<_> =
            (1..8).map(|_| net.recv(0, Matching::untagged(), vec![0; 1 << 20], ADD)).collect();
        (1..8).for_each(|from| _ = net.send(from, PeerId(0), None, data(1 << 20)));
        receives.into_iter().for_each(|op| assert!(net.finish(op) == data(1 << 20)));
        let data: Vec<_> = net.log.iter().filter(|packet| packet.is_data()).collect();
        let in_flight = |at| {
            data.iter().filter(|it| (it.at..it.at + LATENCY).contains(&at)).map(|it| it.bytes.len()).sum()
        };
        data.chunk_by(|a, b| a.at == b.at).map(|group| in_flight(group[0].at)).max().unwrap_or(0usize)
    };
    let bound = (128 << 10) + 7 * (17 << 10);
    assert!(peak(Congestion::Rccc) <= bound && peak(Congestion::Both) <= bound);
    assert!(peak(Congestion::Nscc) > 4 * bound);
}

#[test]
fn a_lost_last_grant_is_asked_for_again() {
    let net = &mut Network::new(2, &uet_testkit::config(Congestion::Both), 1);
    let is =
        |kind| move |it: &Packet| matches!(it.headers.pds, Pds::Control(control) if control.ctl_type == kind);
    net.once(Fate::Drop, is(ControlType::CREDIT));
    assert!(transfer(net, 40_000) < MILLISECOND);
    assert!(net.log.iter().any(is(ControlType::CREDIT_REQ)));
}

#[test]
fn small_messages_cost_one_send_each_way() {
    with_a_pair(|net| {
        let exchange = |net: &mut Network| {
            let receives = [0, 1].map(|host| net.recv(host, Matching::untagged(), vec![0; 8], ADD));
            for host in 0..2 {
                net.start(host, data(8), |span| Operation::send(PeerId(1 - host as u32), None, span).lazy());
            }
            receives.into_iter().for_each(|op| _ = net.finish(op));
        };
        (0..3).for_each(|_| exchange(net));
        let (start, first) = (net.now, net.log.len());
        (0..500).for_each(|_| exchange(net));
        assert_eq!(net.now - start, 500 * LATENCY);
        let sends = net.log[first..]
            .chunk_by(|a, b| (a.at, a.from, a.entropy, a.class()) == (b.at, b.from, b.entropy, b.class()));
        assert_eq!(sends.count(), 2 * 500);
    });
}

#[test]
fn acks_coalesce() {
    with_a_pair(|net| {
        transfer(net, 4 << 20);
        assert!(net.total(|counters| counters.acks) * 20 < net.total(|counters| counters.data_packets));
    });
}

#[test]
fn a_long_read_never_runs_out_of_credit() {
    in_every_mode(
        2,
        |config| config.credit_pool = 16 << 10,
        |net| {
            let key = net.expose(1, data(1 << 20), uet_core::Access::new().read()).1;
            let at = uet_core::Target::new(PeerId(1)).at(key, 0);
            let read = net.start(0, vec![0; 1 << 20], |span| Operation::read(at, span));
            assert!(net.finish(read) == data(1 << 20) && net.now < 50 * MILLISECOND);
        },
    );
}

#[test]
fn a_sender_whose_requests_for_credit_are_never_answered_fails() {
    let net = &mut Network::new(2, &uet_testkit::config(Congestion::Both), 1);
    net.rule = Box::new(|packet| match packet.headers.pds {
        Pds::Control(control) if control.ctl_type == ControlType::CREDIT => Fate::Drop,
        _ => Fate::Deliver,
    });
    net.recv(1, Matching::untagged(), vec![0; 1 << 20], ADD);
    let send = net.send(0, PeerId(1), None, data(1 << 20));
    assert!(net.failure(send).to_string().contains("our data does not reach it"));
}
