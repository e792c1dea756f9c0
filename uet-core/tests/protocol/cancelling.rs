//! Ending single operations, and dropping messages that nobody will receive.

use super::*;
use uet_core::wire::ReturnCode;
use uet_core::{Access, Delivery, Message, OpError, Target};
use uet_testkit::Fate;

fn with_deferral(test: impl Fn(&mut Network)) {
    in_every_mode(2, |config| config.stash_bytes = 0, test);
}

#[test]
fn one_operation_of_any_kind_is_cancelled_alone_at_any_stage() {
    for delay in [0, LATENCY + 1] {
        with_a_pair(|net| {
            let key = net.register(1, vec![0; 1 << 20], Access::new().read().write().idempotent()).1;
            let mut pairs = Vec::new();
            for delivery in [Delivery::Rud, Delivery::Rod, Delivery::Rudi] {
                let at = Target::new(PeerId(1)).delivery(delivery).at(key, 0);
                pairs
                    .push([(); 2].map(|()| net.start(0, vec![1; 70_000], |it| Message::write(at, it, None))));
                pairs.push([(); 2].map(|()| net.start(0, vec![1; 70_000], |it| Message::read(at, it))));
            }
            net.run_for(delay);
            let datagram = Target::new(PeerId(1)).delivery(Delivery::Uud);
            pairs.push([(); 2].map(|()| net.start(0, vec![1; 9], |it| Message::new(datagram, it))));
            for [first, _] in &pairs {
                cancel_operation(net, 0, *first);
                cancel_operation(net, 0, *first);
            }
            for [first, second] in pairs {
                assert_eq!(net.wait(first).0, Err(OpError::Cancelled));
                net.finish(second);
            }
        });
    }
}

#[test]
fn receives_and_waits_for_immediates_are_cancelled() {
    with_a_pair(|net| {
        let (matched, unmatched, sent) = (expect(net, 1, 500_000), expect(net, 2, 9), send(net, 1, 500_000));
        let waits = [net.await_immediate(1), net.await_immediate(1)];
        net.run_for(LATENCY + 1);
        assert!(
            !net.hosts[1].endpoint.cancel_unmatched(matched)
                && net.hosts[1].endpoint.cancel_unmatched(waits[0])
        );
        for op in [matched, unmatched, waits[1]] {
            cancel_operation(net, 1, op);
        }
        for op in [matched, unmatched, waits[0], waits[1]] {
            assert_eq!(net.wait(op).0, Err(OpError::Cancelled));
        }
        assert_eq!(net.wait(sent).0, Err(OpError::Refused(PeerId(1), ReturnCode::CANCELLED)));
    });
}

#[test]
fn queued_sends_are_cancelled_in_any_order_and_the_rest_keep_theirs() {
    with_a_pair(|net| {
        let mut dice = Dice::new(3);
        let mut sends: Vec<_> = (0..300)
            .map(|number| {
                (
                    net.send(0, 1, data(9), |it| it.tag(number % 2).queue(number as u16 % 2).data(number)),
                    number,
                )
            })
            .collect();
        for _ in 0..250 {
            let (op, _) = sends.remove(dice.below(sends.len() as u64) as usize);
            cancel_operation(net, 0, op);
            assert_eq!(net.wait(op).0, Err(OpError::Cancelled));
        }
        for (_, number) in sends {
            let receive = net.recv(1, Matching::tag(number % 2).queue(number as u16 % 2), vec![0; 9], ADD);
            assert_eq!(net.wait(receive).0.unwrap().data, Some(number));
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
            cancel_operation(net, 0, first);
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
            assert!(net.hosts[1].endpoint.claim(Matching::tag(3)).is_some());
            call(net, 1, |endpoint, now, memory| {
                endpoint.discard_messages(now, |it| it.tag != Some(4), memory)
            });
            assert_eq!((unexpected(net), net.hosts[1].memory.stashed), (2, 20));
            assert_eq!(net.wait(sends[1]).0, Err(OpError::Refused(PeerId(1), ReturnCode::CANCELLED)));
            call(net, 1, |endpoint, _, memory| endpoint.discard_messages_from(PeerId(0), memory));
            assert_eq!((unexpected(net), net.hosts[1].memory.stashed), (0, 0));
        },
    );
}
