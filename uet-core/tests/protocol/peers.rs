//! What is kept for each peer, and removing it.

use super::*;
use uet_core::link::Address;
use uet_core::wire::Pds;
use uet_testkit::{Fate, Packet};

#[test]
fn removing_a_peer_ends_its_operations_and_no_others() {
    in_every_mode(
        3,
        |_| {},
        |net| {
            let whole = send(net, 1, 100);
            net.finish(whole);
            let (partial, posted) = (expect(net, 2, 500_000), expect(net, 3, 9));
            send(net, 2, 500_000);
            let outgoing = net.send(1, PeerId(0), None, data(2 << 20));
            let other = net.recv(1, Matching::tag(7).from(PeerId(2)), vec![0; 500_000], ADD);
            net.send(2, PeerId(1), Some(7), data(500_000));
            net.run_for(RTT);
            net.rule = Box::new(|it| if it.from == 0 { Fate::Drop } else { Fate::Deliver });
            net.run_for(RTT);
            // A driver removes a peer whose ports another has taken, and keeps its whole messages.
            let successor = Address::new(net.address(0).listening(), net.address(0).source(1).port(), 1);
            net.call(1, |driver, _| driver.add_peer(successor)).unwrap();
            let sent_before = net.log.len();
            for op in [partial, posted, outgoing] {
                let error = net.failure(op);
                assert!(
                    error.peer() == Some(PeerId(0)) && error.to_string().contains("it has gone"),
                    "{error}"
                );
            }
            let late = expect(net, 1, 100);
            assert!(net.finish(late) == data(100) && net.finish(other) == data(500_000));
            assert!(
                net[1].protocol().peer_ids().eq([PeerId(2)])
                    && net[1].protocol().peer_report(PeerId(0)).is_none()
            );
            assert!(!net.log[sent_before..].iter().any(|it| it.to == 0));
        },
    );
}

#[test]
fn a_far_peer_does_not_slow_the_acks_to_a_near_one() {
    in_every_mode(
        3,
        |_| {},
        |net| {
            net.rule = Box::new(|it| if it.to == 2 { Fate::Delay(MILLISECOND) } else { Fate::Deliver });
            transfer(net, 9);
            let far = net.send(1, PeerId(2), None, data(9));
            net.finish(far);
            assert!(net[1].protocol().peer_report(PeerId(2)).unwrap().rtt > Some(MILLISECOND));
            let (start, sent_before) = (net.now, net.log.len());
            let lazy = net.start(0, data(9), |span| Operation::send(PeerId(1), None, span).lazy());
            net.finish(lazy);
            assert!(net.now - start <= RTT + 4 * RTT);
            assert!(
                net.log[sent_before..].iter().all(|it: &Packet| !matches!(it.headers.pds, Pds::Control(_)))
            );
        },
    );
}
