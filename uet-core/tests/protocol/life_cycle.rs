//! Opening and closing PDCs, and peers that restart or die.

use super::*;
use uet_core::wire::{ControlType, NackCode, Pds, Psn};
use uet_testkit::{Fate, Faults};

#[test]
fn the_first_message_needs_no_round_trip() {
    with_a_pair(|net| assert_eq!(transfer(net, 8000), LATENCY));
}

#[test]
fn sequence_numbers_and_message_ids_wrap() {
    let mut config = uet_testkit::config(uet_core::Congestion::Both);
    config.start_psn = Some(Psn(u32::MAX - 30_000));
    let net = &mut Network::new(2, &config, 1);
    net.faults = Faults { loss: 2, reorder: 5, ..Faults::default() };
    for _ in 0..140 {
        let receives: Vec<_> = (0..500).map(|_| expect(net, 1, 500)).collect();
        (0..500).for_each(|len| _ = net.send(0, PeerId(1), Some(1), vec![1; len]));
        receives.into_iter().zip(0..).for_each(|(op, len)| assert_eq!(envelope(net, op).len, len));
    }
    assert!(
        net.log.iter().any(|it| matches!(it.headers.pds, Pds::Request(request) if request.psn == Psn(0)))
    );
}

#[test]
fn a_syn_that_outlives_its_pdc_is_not_executed_again() {
    in_every_mode(
        2,
        |config| config.idle_timeout = MILLISECOND,
        |net| {
            transfer(net, 100);
            net.run_for(10 * MILLISECOND);
            assert!(net.nodes().all(|host| host.protocol().is_closed()));
            let (syn, receive) = (net.log[0].clone(), expect(net, 0, 100));
            net.inject(&syn);
            assert!(!net.has_ended(receive) && net.total(|counters| counters.stale) == 1);
            send(net, 0, 100);
            assert!(net.finish(receive) == data(100));
        },
    );
}

#[test]
fn an_idle_endpoint_ends_with_no_timer() {
    with_a_pair(|net| {
        transfer(net, 100_000);
        net.run_for(60 * SECOND);
        assert!((0..2).all(|host| net.call(host, |driver, now| driver.next_deadline(now)).is_none()));
    });
}

#[test]
fn a_close_whose_ack_is_lost_ends_on_the_nack() {
    with_a_pair(|net| {
        transfer(net, 100);
        net.once(Fate::Drop, |packet| packet.from == 1);
        net.close(0);
        net.run_for(10 * RTT);
        assert!(net[0].protocol().is_closed());
        assert!(
            matches!(net.log.last().unwrap().headers.pds, Pds::Nack(it) if it.nack_code == NackCode::INV_DPDCID)
        );
    });
}

#[test]
fn a_closing_receiver_stays_until_the_sender_has_its_last_ack() {
    with_a_pair(|net| {
        net.rule =
            Box::new(|it| if it.from == 1 && it.at < 20 * MILLISECOND { Fate::Drop } else { Fate::Deliver });
        let (receive, sent) = (expect(net, 1, 100), send(net, 1, 100));
        net.finish(receive);
        net.close(1);
        while !net[1].protocol().is_closed() {
            assert!(net.now < SECOND);
            net.step(SECOND);
        }
        assert!(net.has_ended(sent) && net.now > 20 * MILLISECOND);
        assert!(
            net.log.iter().any(
                |it| matches!(it.headers.pds, Pds::Control(it) if it.ctl_type == ControlType::CLOSE_CMD)
            )
        );
    });
}

#[test]
fn a_partly_delivered_message_fails_rather_than_move_to_a_new_pdc() {
    for mode in MODES {
        let config = uet_testkit::config(mode);
        let net = &mut Network::new(2, &config, 1);
        expect(net, 1, 1 << 20);
        let (partial, queued) = (send(net, 1, 1 << 20), send(net, 2, 5000));
        net.run_for(RTT);
        assert!(net[1].placed() > 0);
        net.reboot(1, &config, 99);
        let (again, receive) = (expect(net, 1, 1 << 20), expect(net, 2, 5000));
        assert_fails(net, partial, OpError::Reset(PeerId(1), NackCode::INV_DPDCID));
        assert!(net.finish(receive) == data(5000));
        net.finish(queued);
        assert!(!net.has_ended(again) && net[1].placed() == 5000);
    }
}

#[test]
fn a_dead_peer_fails_sends_and_receives_after_the_timeout() {
    with_a_pair(|net| {
        transfer(net, 100);
        net.rule = Box::new(|_| Fate::Drop);
        let (start, receive, sent) = (net.now, expect(net, 1, 100), send(net, 1, 100));
        assert_fails(net, sent, OpError::PeerSilent(PeerId(1)));
        assert_fails(net, receive, OpError::PeerSilent(PeerId(0)));
        assert!((10 * SECOND..11 * SECOND).contains(&(net.now - start)));
    });
}

#[test]
fn a_peer_that_is_busy_for_an_hour_is_alive() {
    with_a_pair(|net| {
        let receive = expect(net, 1, 100);
        net.run_for(3600 * SECOND);
        send(net, 1, 100);
        assert!(net.finish(receive) == data(100));
    });
}

#[test]
fn a_path_that_drops_only_large_packets_is_named() {
    in_every_mode(
        2,
        |config| config.peer_timeout = SECOND,
        |net| {
            transfer(net, 100);
            net.rule = Box::new(|packet| if packet.bytes.len() > 500 { Fate::Drop } else { Fate::Deliver });
            let sent = send(net, 1, 5000);
            assert_fails(net, sent, OpError::Undeliverable(PeerId(1)));
        },
    );
}

#[test]
fn a_message_that_a_restarted_peer_left_unfinished_frees_its_receive() {
    for extensions in [true, false] {
        let mut config = uet_testkit::config(uet_core::Congestion::Both);
        config.extensions = extensions;
        let net = &mut Network::new(2, &config, 0);
        let receive = expect(net, 0, 1 << 20);
        send(net, 0, 1 << 20);
        net.run_for(2 * RTT);
        assert!(net[1].placed() > 0 && !net.has_ended(receive));
        net.reboot(0, &config, 99);
        assert_fails(net, receive, OpError::Abandoned(PeerId(0)));
        assert!(net.now < 15 * SECOND);
        transfer(net, 5000);
    }
}
