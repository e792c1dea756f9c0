use super::*;
use socket2::{Domain, Protocol, Socket, Type};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::{Duration, Instant};
use uet_core::Class;

const V4: IpAddr = IpAddr::V4(Ipv4Addr::LOCALHOST);
const V6: IpAddr = IpAddr::V6(Ipv6Addr::LOCALHOST);

fn pair(ip: IpAddr, options: &Options) -> (UdpLink, UdpLink) {
    (UdpLink::bind(ip, options).unwrap(), UdpLink::bind(ip, options).unwrap())
}

fn collect(link: &mut UdpLink, count: usize) -> Vec<(Flow, Vec<u8>)> {
    let (mut received, start) = (Vec::new(), Instant::now());
    while received.len() < count && start.elapsed() < Duration::from_secs(5) {
        link.doorbell().wait(Some(Duration::from_millis(100)));
        link.receive(&mut |flow, bytes| received.push((*flow, bytes.to_vec())));
    }
    received
}

/// Runs of every shape: full, with a short end, too many for one send, and on several ports and classes.
fn exchange(from: &mut UdpLink, to: &mut UdpLink) {
    let shapes = [(0, 1000, 5), (0, 40, 2), (0, 1000, 1), (1, 9000, 9), (2, 100, 70)];
    let mut sent = Vec::new();
    for (entropy, len, count) in shapes {
        let tos = [Dscp::default().tos(Class::Data), Dscp::default().tos(Class::Control), 0b11]
            [usize::from(entropy)];
        let flow =
            Flow { source: from.address().source(entropy), destination: to.address().listening(), tos };
        for _ in 0..count {
            let bytes = vec![sent.len() as u8; len];
            from.send(&flow, len, &mut |room| room.copy_from_slice(&bytes));
            sent.push((flow, bytes));
        }
    }
    assert!(from.flush());
    let mut received = collect(to, sent.len());
    received.sort_by_key(|datagram| datagram.1[0]);
    assert!(received == sent && from.last_error().is_none());
}

#[test]
fn datagrams_keep_their_bounds_ports_and_classes_with_and_without_offloads() {
    for offloads in [true, false] {
        let (mut a, mut b) = pair(V4, &Options { offloads, ..Options::default() });
        exchange(&mut a, &mut b);
        assert_eq!(a.sender.segmentation, offloads);
    }
}

#[test]
#[ignore = "needs IPv6 on loopback"]
fn ipv6_does_the_same() {
    let (mut a, mut b) = pair(V6, &Options::default());
    exchange(&mut a, &mut b);
}

#[test]
fn a_late_refusal_of_segmentation_loses_nothing() {
    let (mut a, mut b) = pair(V4, &Options::default());
    exchange(&mut a, &mut b);
    assert!(a.sender.segmentation);
    // The kernel segments only datagrams that have a checksum.
    a.sender
        .sockets
        .iter()
        .for_each(|socket| sys::set_option(socket, libc::SOL_SOCKET, libc::SO_NO_CHECK, 1).unwrap());
    exchange(&mut a, &mut b);
    assert!(!a.sender.segmentation);
}

#[test]
fn the_stated_capacity_fits_a_stock_socket_buffer() {
    for (offloads, len) in
        [true, false].into_iter().flat_map(|offloads| [1024, 1472, 4160, 8256].map(|len| (offloads, len)))
    {
        let (mut a, mut b) = pair(V4, &Options { receive_buffer: 212_992, offloads, ..Options::default() });
        let flow = Flow { source: a.address().source(0), destination: b.address().listening(), tos: 0 };
        let count = b.capacity() / len;
        for _ in 0..count {
            a.send(&flow, len, &mut |_| {});
            a.flush();
        }
        assert_eq!(collect(&mut b, count).len(), count);
    }
}

#[test]
fn a_ring_ends_the_next_wait() {
    let bell = UdpLink::bind(V4, &Options::default()).unwrap().doorbell();
    bell.ring();
    bell.wait(None);
    let start = Instant::now();
    bell.wait(Some(Duration::from_millis(20)));
    assert!(start.elapsed() >= Duration::from_millis(20));
}

#[test]
fn a_wrong_address_or_a_taken_port_is_an_error() {
    let error = UdpLink::bind(Ipv4Addr::UNSPECIFIED.into(), &Options::default()).err().unwrap();
    assert!(error.to_string().contains("127.0.0.1 (lo)"), "{error}");
    let taken = UdpLink::bind(V4, &Options::default()).unwrap();
    let options = Options { port: taken.address().listening().port(), ..Options::default() };
    assert_eq!(UdpLink::bind(V4, &options).err().unwrap().kind(), io::ErrorKind::AddrInUse);
}

#[test]
#[ignore = "needs root, and IPv6 on loopback"]
fn trimmed_packets_arrive_and_remarked_ones_arrive_once() {
    for ip in [V4, V6] {
        let (mut a, mut b) = pair(ip, &Options::default());
        assert!(b.sees_trimmed_packets());
        let mut flow =
            Flow { source: a.address().source(3), destination: b.address().listening(), tos: 12 << 2 };
        a.send(&flow, 1000, &mut |room| room.fill(1));
        a.flush();
        assert_eq!(collect(&mut b, 1), [(flow, vec![1; 1000])]);

        let switch = Socket::new(Domain::for_address(flow.source), Type::RAW, Some(Protocol::UDP)).unwrap();
        let header = [flow.source.port(), flow.destination.port(), 4168, 0xFFFF].map(u16::to_be_bytes);
        for dscp in [10, 14] {
            flow.tos = dscp << 2 | 0b11;
            if ip.is_ipv4() {
                switch.set_tos_v4(flow.tos.into())
            } else {
                switch.set_tclass_v6(flow.tos.into())
            }
            .unwrap();
            switch
                .send_to(&[header.as_flattened(), &[dscp; 56]].concat(), &SocketAddr::new(ip, 0).into())
                .unwrap();
        }
        assert_eq!(collect(&mut b, 1), [(flow, vec![14; 56])]);
    }
}
