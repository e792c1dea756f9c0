//! What MPI needs of matching.

use super::*;
use uet_core::wire::ReturnCode;

#[test]
fn wildcard_receives_take_each_peers_messages_in_the_order_of_sending() {
    for seed in seeds(10) {
        let net = &mut network(4, seed);
        net.faults = Faults { reorder: 30, ..Faults::all(5) };
        for number in 0..30 {
            for from in 1..4 {
                let bytes = data(Rng::new(seed + number).pick(&[0, 100, 5000]));
                net.start(from, bytes, |span| {
                    Operation::send(PeerId(0), Some(number % 4), span).data(number)
                });
            }
        }
        net.run_for(seed % 3 * RTT);
        let any = Matching::tag(0).ignoring(3);
        let receives: Vec<_> = (0..90).map(|_| net.recv(0, any, vec![0; 5000], ADD)).collect();
        let mut next = [0; 4];
        for receive in receives {
            let completion = net.completion(receive);
            let (envelope, from) = (completion.envelope.unwrap(), completion.peer.unwrap().0 as usize);
            assert_eq!((completion.value, envelope.tag), (next[from], Some(next[from] % 4)), "seed {seed}");
            next[from] += 1;
        }
        assert!(net.fault_counts.delayed > 20 && net.fault_counts.lost > 0);
    }
}

#[test]
fn data_and_the_initiator_come_with_a_message_of_any_length() {
    let net = &mut network(2, 1);
    net.faults = Faults { reorder: 30, ..Faults::loss(5) };
    // The longest waits with its sender until its receive is posted.
    for len in [0, 8, 5000, (1 << 20) + 1] {
        for wait in [0, 100 * MILLISECOND] {
            let operation = |span| Operation::send(PeerId(1), Some(1), span).data(u64::MAX - 1).initiator(42);
            let sent = net.start(0, data(len), operation);
            net.run_for(wait);
            let receive = recv(net, 1, len);
            let (completion, bytes) = net.wait(receive);
            let envelope = completion.envelope.unwrap();
            assert_eq!((completion.value, envelope.data), (u64::MAX - 1, Some(u64::MAX - 1)));
            assert!(envelope.initiator == 42 && envelope.len as usize == len && bytes == data(len));
            net.finish(sent);
        }
    }
    let (receive, _) = (recv(net, 2, 8), send(net, 2, 8));
    assert_eq!(net.completion(receive).envelope.unwrap().data, None);
    assert!(net.total(|it| it.deferred) > 0 && net.total(|it| it.stashed) > 0);
}

#[test]
fn truncation_delivers_the_start_and_reports_the_tag_and_the_true_length() {
    let net = &mut network(2, 1);
    net.faults = Faults::all(3);
    for (len, room) in [(9, 0), (9, 8), (5000, 1500), ((1 << 20) + 1, 3000)] {
        for wait in [0, 100 * MILLISECOND] {
            let sent = send(net, 0x17, len);
            net.run_for(wait);
            let receive = net.recv(1, Matching::tag(0x10).ignoring(0xF).truncating(), vec![0; room], ADD);
            let (completion, bytes) = net.wait(receive);
            let (envelope, error) = (completion.envelope.unwrap(), completion.error.unwrap());
            assert_error(&error, ErrorKind::Truncated, Some(PeerId(0)), &format!("sent {len} bytes"));
            assert!(envelope.tag == Some(0x17) && envelope.len as usize == len && bytes == data(len)[..room]);
            net.finish(sent);
        }
    }
    let (receive, _) = (net.recv(1, Matching::tag(1).truncating(), vec![0; 8], ADD), send(net, 1, 8));
    assert!(net.finish(receive) == data(8));
}

#[test]
fn without_truncation_a_long_message_is_a_mismatch_at_both_ends() {
    let net = &mut network(2, 1);
    let (receive, sent) = (recv(net, 1, 8), send(net, 1, 9));
    assert_error(&net.failure(receive), ErrorKind::Mismatch, Some(PeerId(0)), "9 bytes");
    let error = net.failure(sent);
    assert_error(&error, ErrorKind::Mismatch, Some(PeerId(1)), "large enough");
    assert_eq!((error.return_code(), net[1].placed()), (Some(ReturnCode::TOO_LONG), 0));
}

#[test]
fn peeking_leaves_a_message_and_claiming_reserves_it() {
    let net = &mut network(2, 1);
    let any = Matching::tag(0).ignoring(u64::MAX);
    assert!(net[1].protocol().peek(any).is_none() && net[1].driver.claim(any).is_none());
    let sends = [send(net, 5, 2 << 20), send(net, 6, 20)];
    net.run_for(100 * MILLISECOND);
    let peeked = net[1].protocol().peek(any).unwrap();
    let (envelope, claim) = net[1].driver.claim(any).unwrap();
    assert!(envelope == peeked && (envelope.tag, envelope.len) == (Some(5), 2 << 20));

    let other = net.recv(1, any, vec![0; 20], ADD);
    assert!(net.finish(other) == data(20));
    let claimed = net.recv(1, claim, vec![0; 2 << 20], ADD);
    assert!(net.finish(claimed) == data(2 << 20));
    for sent in sends {
        net.finish(sent);
    }
    let again = net.recv(1, claim, vec![0; 20], ADD);
    assert!(net.has_ended(again) && net.wait(again).0.error.is_some());
}

#[test]
fn only_a_receive_that_nothing_has_matched_is_cancelled_safely() {
    let net = &mut network(2, 1);
    let (unmatched, matched, sent) = (recv(net, 1, 8), recv(net, 2, 500_000), send(net, 2, 500_000));
    net.run_for(RTT);
    let mut cancel = |op: Op| net.call(op.host, |driver, _| driver.cancel_unmatched(op.id));
    assert_eq!([unmatched, unmatched, matched, sent].map(&mut cancel), [true, false, false, false]);
    assert_eq!(net.failure(unmatched).kind(), ErrorKind::Cancelled);
    assert!(net.finish(matched) == data(500_000));
}

#[test]
fn discarded_messages_free_their_memory() {
    let net = &mut network(2, 1);
    let [_, kept, deferred] = [send(net, 1, 3000), send(net, 2, 500), send(net, 1, 2 << 20)];
    net.run_for(100 * MILLISECOND);
    assert_eq!(net[1].stashed(), 3500);
    net.call(1, |driver, now| driver.discard_messages(now, |envelope| envelope.tag == Some(1)));
    assert_eq!(net[1].stashed(), 500);
    assert_eq!(net.failure(deferred).peer(), Some(PeerId(1)));
    let receive = recv(net, 2, 500);
    assert!(net.finish(receive) == data(500) && net.finish(kept) == data(500));
    assert_eq!(net[1].driver.memory().region_count(), 0);
}
