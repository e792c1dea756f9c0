//! How a driver sets its congestion control from what it knows.

use super::endpoints::{SERVER, SOURCE_PORTS, Security, connect, server_and_clients};
use super::*;
use std::time::Duration;
use uet_core::link::Link;
use uet_driver::{GroupLimits, Options};
use uet_testkit::{Host, address};

const RATE: u64 = 10_000_000_000;

/// Three ranks on ports that are polled, and run at `rate`.
fn ranks(rate: Option<u64>, seed: u64) -> Network {
    let mut net = Network::empty(seed);
    for rank in 0..3 {
        net.add(address(rank, SOURCE_PORTS), |mut link| {
            let port = &mut link.capabilities;
            (port.rate, port.poll_interval, port.sprays_packets) = (rate, Some(Duration::ZERO), true);
            let limits = GroupLimits::new(3, link.max_datagram(), link.capacity());
            let mut options = Options::for_group(&link, None, limits).unwrap();
            options.protocol.seed = seed << 8 | rank as u64;
            let mut host = Host::new(link, options);
            for other in (0..3).filter(|&other| other != rank) {
                host.driver.insert_peer(PeerId(other as u32), address(other, SOURCE_PORTS)).unwrap();
            }
            host
        });
    }
    net
}

#[test]
fn the_fabric_rules_need_a_fast_port_and_a_short_round_trip() {
    let chooses = |rate, micros| ranks(rate, 1)[0].driver.set_job_round_trip(Duration::from_micros(micros));
    assert!(chooses(Some(RATE), 100));
    assert!(!chooses(Some(RATE), 101) && !chooses(Some(RATE - 1), 20) && !chooses(None, 20));
}

#[test]
fn transfers_stay_exact_while_ranks_change_rules_one_after_another() {
    const LEN: usize = 4 << 20;
    for seed in seeds(12) {
        let mut net = ranks(Some(RATE), seed);
        net.faults = Faults::all(seed % 3);
        let transfers = [(0, 2), (1, 2), (2, 0)].map(|(from, to)| {
            let receive = net.recv(to, Matching::tag(1).from(PeerId(from as u32)), vec![0; LEN], ADD);
            (net.send(from, PeerId(to as u32), Some(1), data(LEN)), receive)
        });
        for turn in 0..3 {
            net.run_for(RTT);
            let rank = (seed as usize + turn) % 3;
            assert!(net[rank].driver.set_job_round_trip(Duration::from_nanos(RTT.min(100_000))));
        }
        assert!(net[2].placed() < 2 * LEN as u64, "the transfers ended before the rules changed");
        for (send, receive) in transfers {
            assert!(net.finish(receive) == data(LEN));
            net.finish(send);
        }
    }
}

/// The bytes that the last of `active` clients sends before it can have heard any answer.
fn first_flight(active: usize) -> usize {
    let mut net = server_and_clients(64, 1, Security::Crc);
    let servers: Vec<_> = (1..=64).map(|client| connect(&mut net, client, SERVER)).collect();
    net.run_for(SECOND);
    for _ in 0..2 {
        for client in 1..=active {
            transfer(&mut net, client, servers[client - 1], SERVER, 2000);
        }
    }
    let start = net.log.len();
    net.send(active, servers[active - 1], None, data(1 << 20));
    net.run_for(RTT - 1);
    net.log[start..].iter().filter(|it| it.from == active && it.is_data()).map(|it| it.bytes.len()).sum()
}

#[test]
fn standing_credit_is_shared_among_the_peers_that_are_active() {
    let [alone, among_all] = [1, 64].map(first_flight);
    assert!(alone > 128 << 10 && among_all < 24 << 10, "{alone} and {among_all}");
}
