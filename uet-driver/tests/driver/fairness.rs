//! A small message does not queue behind bulk data.

use super::*;

#[test]
fn a_small_message_on_another_channel_waits_for_a_window_at_most() {
    let mut config = uet_testkit::config(Congestion::Both);
    config.max_window = 64 << 10;
    let net = &mut Network::new(2, &config, 1);
    let at = Target::new(PeerId(1)).at(net.expose(1, vec![0; 16 << 20], read_write()).1, 0);
    let bulk = net.start(0, vec![1; 16 << 20], |span| Operation::write(at, span));
    net.run_for(10 * RTT);
    let (start, receive) = (net.now, recv(net, 1, 9));
    net.start(0, data(9), |span| Operation::send(PeerId(1), Some(1), span).channel(1));
    assert!(net.finish(receive) == data(9));
    assert!(net.now - start <= 2 * RTT && !net.has_ended(bulk), "it took {} ns", net.now - start);
    net.finish(bulk);
    assert!(net.now > 200 * RTT);
}

#[test]
fn channels_share_the_way_to_a_peer_evenly() {
    let net = &mut network(2, 1);
    let receives = [0, 1].map(|tag| recv(net, tag, 2 << 20));
    for tag in [0, 1] {
        net.start(0, data(2 << 20), |span| Operation::send(PeerId(1), Some(tag), span).channel(tag as u32));
    }
    net.run_until(|net| receives.iter().any(|&op| net.has_ended(op)));
    assert!(net[1].placed() > 3 << 20, "{} bytes had come", net[1].placed());
    for receive in receives {
        assert!(net.finish(receive) == data(2 << 20));
    }
}
