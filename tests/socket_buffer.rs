//! Credit against the kernel's own accounting of a socket buffer. One thread runs all drivers on a clock of its own,
//! since the probes and reclaimed credit that follow a real stall may overflow any buffer.

use std::net::Ipv4Addr;
use uet_core::Matching;
use uet_core::link::Link;
use uet_driver::{Driver, GroupLimits, Operation, Options};
use uet_udp::UdpLink;

const RANKS: usize = 4;
const LEN: usize = 16 << 20;

/// How many datagrams rank 0's socket drops while all others send to it. `adjust` changes every rank's settings.
fn drops_in_an_incast(adjust: impl Fn(&mut uet_core::Config)) -> u64 {
    let mut sockets = uet_udp::Options::default();
    (sockets.receive_buffer, sockets.entropies) = (212_992, 8);
    let mut drivers = [(); RANKS].map(|()| {
        // An address of this process's own gets no other test's packets.
        let ip = Ipv4Addr::from_bits(127 << 24 | 1 << 23 | std::process::id());
        let link = UdpLink::bind(ip.into(), &sockets).unwrap();
        let limits = GroupLimits::new(RANKS, link.max_datagram(), link.capacity());
        let mut options = Options::for_group(&link, None, limits).unwrap();
        adjust(&mut options.protocol);
        Driver::new(link, options).unwrap()
    });
    let (receiver, senders) = drivers.split_first_mut().unwrap();
    for sender in senders.iter_mut() {
        let (from, to) =
            (receiver.add_peer(sender.address()).unwrap(), sender.add_peer(receiver.address()).unwrap());
        let [buffer, data] =
            [&mut *receiver, &mut *sender].map(|it| it.memory_mut().register_vec(vec![0; LEN]));
        receiver.post(0, Operation::recv(Matching::untagged().from(from), buffer), 0).unwrap();
        sender.post(0, Operation::send(to, None, data), 0).unwrap();
    }
    let mut received = 0;
    for now in (0..5_000_000_000).step_by(5000) {
        // The senders use up all that they may before the receiver reads anything.
        for sender in senders.iter_mut() {
            while sender.progress(now) {}
        }
        if now % 50_000 == 0 {
            while receiver.progress(now) {}
        }
        while let Some(completion) = receiver.poll_completion() {
            completion.into_result().unwrap();
            received += 1;
        }
        if received == senders.len() {
            return receiver.link().dropped();
        }
    }
    panic!("the messages did not arrive");
}

#[test]
fn credit_keeps_a_stock_socket_buffer_from_overflowing() {
    assert_eq!(drops_in_an_incast(|_| {}), 0);
    let without_credit = drops_in_an_incast(|config| {
        (config.congestion, config.max_queued) = (uet_core::Congestion::Nscc, 2 << 20);
    });
    assert!(without_credit > 0);
}
