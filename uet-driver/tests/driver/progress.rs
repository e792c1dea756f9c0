//! Living in somebody else's event loop.

use super::endpoints::*;
use super::*;
use uet_core::Delivery;
use uet_driver::Driver;

#[test]
fn posting_sends_nothing_and_one_progress_sends_a_bounded_amount() {
    let net = &mut network(2, 1);
    for _ in 0..1000 {
        net.post(0, Operation::send(Target::new(PeerId(1)).delivery(Delivery::Uud), None, b"x"));
    }
    net.call(0, |_, _| ());
    assert_eq!(net.packets_sent, 0);
    assert!(net.call(0, Driver::progress));
    assert_eq!(net.packets_sent as usize, Driver::BURSTS_PER_PROGRESS * Driver::PACKETS_PER_BURST);
    while net.call(0, Driver::progress) {}
    assert_eq!(net.packets_sent, 1000);
}

#[test]
fn an_idle_driver_asks_for_no_time() {
    let net = &mut network(2, 1);
    assert_eq!(net.call(0, Driver::next_deadline), None);
    transfer(net, 0, PeerId(1), 1, 100_000);
    net.run_for(60 * SECOND);
    for host in [0, 1] {
        assert!(!net.call(host, Driver::progress) && net.call(host, Driver::next_deadline).is_none());
    }
}

#[test]
fn a_full_link_is_tried_again_and_is_not_overfilled() {
    let net = &mut network(2, 1);
    net.set_blocked(0, true);
    for _ in 0..1000 {
        net.post(0, Operation::send(Target::new(PeerId(1)).delivery(Delivery::Uud), None, b"x"));
    }
    net.run_for(MILLISECOND);
    net.set_blocked(0, false);
    assert_eq!(net.packets_sent as usize, Driver::PACKETS_PER_BURST);
    // Nothing but the driver's own deadline makes it run again.
    net.run_for(MILLISECOND);
    assert_eq!(net.packets_sent, 1000);
}

#[test]
fn a_driver_is_not_closed_while_its_goodbye_waits_in_the_link() {
    let net = &mut server_and_clients(1, 1, Security::Crc);
    connect(net, 1, SERVER);
    net.set_blocked(1, true);
    net.close(1);
    net.run_for(MILLISECOND);
    assert!(!net[1].driver.is_closed());
    net.set_blocked(1, false);
    net.run_for(MILLISECOND);
    assert!(net[1].driver.is_closed() && left(net, SERVER).len() == 1);
}

#[test]
fn an_ack_that_waits_behind_a_flood_is_not_taken_for_lost() {
    let net = &mut network(3, 1);
    transfer(net, 0, PeerId(1), 1, 10);
    let (receive, sent) = (recv(net, 1, 10), send(net, 1, 10));
    net.run_for(1);
    net.pause(0);
    let noise = net.forge(2, 0, 0, &[0xFF; 20]);
    for _ in 0..1000 {
        net.inject(&noise);
    }
    net.run_for(SECOND);
    net.resume(0);
    net.finish(sent);
    net.finish(receive);
    let counters = net[0].counters();
    assert_eq!((counters.malformed, counters.probes, counters.retransmits), (1000, 0, 0));
}
