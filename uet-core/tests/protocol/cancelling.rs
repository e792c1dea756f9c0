//! Ending single operations, and dropping messages that nobody will receive.

use super::*;
use uet_core::wire::ReturnCode;
use uet_core::{Access, Delivery, Target};
use uet_testkit::Fate;

fn with_deferral(test: impl Fn(&mut Network)) {
    in_every_mode(2, |config| config.stash_bytes = 0, test);
}

#[test]
fn one_operation_of_any_kind_is_cancelled_alone_at_any_stage() {
    for delay in [0, LATENCY + 1] {
        with_a_pair(|net| {
            let key = net.expose(1, vec![0; 1 << 20], Access::new().read().write().idempotent()).1;
            let mut pairs = Vec::new();
            for delivery in [Delivery::Rud, Delivery::Rod, Delivery::Rudi] {
                let at = Target::new(PeerId(1)).delivery(delivery).at(key, 0);
                pairs.push([(); 2].map(|()| net.start(0, vec![1; 70_000], |it| Operation::write(at, it))));
                pairs.push([(); 2].map(|()| net.start(0, vec![1; 70_000], |it| Operation::read(at, it))));
            }
            net.run_for(delay);
            let datagram = Target::new(PeerId(1)).delivery(Delivery::Uud);
            pairs.push([(); 2].map(|()| net.start(0, vec![1; 9], |it| Operation::send(datagram, None, it))));
            for [first, _] in &pairs {
                net.cancel(*first);
                net.cancel(*first);
            }
            for [first, second] in pairs {
                assert_fails(net, first, OpError::Cancelled);
                net.finish(second);
            }
        });
    }
}

#[test]
fn receives_and_waits_for_immediates_are_cancelled() {
    with_a_pair(|net| {
        let (matched, unmatched, sent) = (expect(net, 1, 500_000), expect(net, 2, 9), send(net, 1, 500_000));
        let waits = [net.post(1, Operation::await_immediate()), net.post(1, Operation::await_immediate())];
        net.run_for(LATENCY + 1);
        assert!(!cancel_unmatched(net, matched) && cancel_unmatched(net, waits[0]));
        for op in [matched, unmatched, waits[1]] {
            net.cancel(op);
        }
        for op in [matched, unmatched, waits[0], waits[1]] {
            assert_fails(net, op, OpError::Cancelled);
        }
        assert_fails(net, sent, OpError::Refused(PeerId(1), ReturnCode::CANCELLED));
    });
}

#[test]
fn queued_sends_are_cancelled_in_any_order_and_the_rest_keep_theirs() {
    with_a_pair(|net| {
        let mut rng = Rng::new(3);
        let mut sends: Vec<_> = (0..300)
            .map(|number| {
                let to = Target::new(PeerId(1)).index(number as u16 % 2);
                (
                    net.start(0, data(9), |span| Operation::send(to, Some(number % 2), span).data(number)),
                    number,
                )
            })
            .collect();
        for _ in 0..250 {
            let (op, _) = sends.remove(rng.below(sends.len() as u64) as usize);
            net.cancel(op);
            assert_fails(net, op, OpError::Cancelled);
        }
        for (_, number) in sends {
            let receive = net.recv(1, Matching::tag(number % 2).queue(number as u16 % 2), vec![0; 9], ADD);
            assert_eq!(envelope(net, receive).data, Some(number));
        }
        assert_eq!(net.total(|counters| counters.data_packets), 50);
    });
}

#[test]
fn a_cancelled_deferred_send_is_forgotten_so_that_its_retry_matches() {
    // The second is cancelled while the deferral is still on its way back.
    for wait in [10 * RTT, LATENCY + 1] {
        with_deferral(|net| {
            let first = send(net, 1, 3000);
            net.run_for(wait);
            assert_eq!((unexpected(net), net.total(|counters| counters.deferred)), (1, 1));
            net.cancel(first);
            net.once(Fate::Drop, |packet| packet.is_data());
            net.run_for(SECOND);
            assert_eq!(unexpected(net), 0);
            transfer(net, 3000);
            let (retry, receive) = (send(net, 1, 3000), expect(net, 1, 3000));
            assert!(net.finish(receive) == data(3000));
            net.finish(retry);
        });
    }
}

#[test]
fn a_dead_peers_deferred_messages_are_reaped() {
    with_deferral(|net| {
        send(net, 1, 3000);
        net.run_for(20 * SECOND);
        assert_eq!(unexpected(net), 1);
        net.rule = Box::new(|_| Fate::Drop);
        net.run_for(12 * SECOND);
        assert_eq!(unexpected(net), 0);
    });
}

#[test]
fn discarding_frees_buffers_and_deferred_senders_but_spares_claims() {
    in_every_mode(
        2,
        |config| config.stash_bytes = 100,
        |net| {
            let sends = [(1, 50), (2, 3000), (3, 10), (4, 10)].map(|(tag, len)| send(net, tag, len));
            net.run_for(10 * RTT);
            assert!(net[1].driver.claim(Matching::tag(3)).is_some());
            net.call(1, |driver, now| driver.discard_messages(now, |it| it.tag != Some(4)));
            assert_eq!((unexpected(net), net[1].stashed()), (2, 20));
            assert_fails(net, sends[1], OpError::Refused(PeerId(1), ReturnCode::CANCELLED));
            net[1].driver.remove_peer(PeerId(0)).unwrap();
            assert_eq!((unexpected(net), net[1].stashed()), (0, 0));
        },
    );
}
