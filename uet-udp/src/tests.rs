use super::*;
use rustix::event::{PollFd, PollFlags, Timespec, epoll, poll};
use socket2::{Domain, Protocol, Socket, Type};
use std::io::Read;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::{BorrowedFd, OwnedFd};
use std::time::{Duration, Instant};
use uet_core::Class;

const V6: IpAddr = IpAddr::V6(Ipv6Addr::LOCALHOST);

/// A loopback address of this process's own. On 127.0.0.1, a link may get a port to which another test
/// program is still retransmitting.
fn own_ip(plane: u32) -> IpAddr {
    // A process id has at most 22 bits.
    Ipv4Addr::from_bits(127 << 24 | 1 << 23 | plane << 22 | std::process::id()).into()
}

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

/// Batches of every shape: full, with a short end, too many for one send, and on several ports and classes.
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
fn any_free_port_can_be_echoed_with_a_bounded_number_of_sockets() {
    let (mut a, mut b) = pair(own_ip(0), &Options::default());
    let source = |port| SocketAddr::new(own_ip(0), port);
    for port in 20_000..20_300 {
        let flow = Flow { source: source(port), destination: b.address().listening(), tos: 46 << 2 };
        assert!(a.can_send_from(flow.source));
        a.send(&flow, 1, &mut |room| room[0] = 7);
        assert_eq!(collect(&mut b, 1), [(flow, vec![7])]);
    }
    let _oldest = std::net::UdpSocket::bind(source(20_000)).expect("its socket has been closed");
    let refused = [source(20_000), source(53), source(0), SocketAddr::new(own_ip(1), 20_400)];
    assert_eq!(refused.map(|source| a.can_send_from(source)), [false; 4]);
}

#[test]
#[ignore = "needs IPv6 on loopback"]
fn a_checksum_of_0_passes_over_ipv6() {
    const UDP_NO_CHECK6_TX: i32 = 101;
    let mut link = UdpLink::bind(V6, &Options::default()).unwrap();
    let sender = Socket::new(Domain::IPV6, Type::DGRAM, None).unwrap();
    sys::set_udp_option(&sender, UDP_NO_CHECK6_TX, 1).unwrap();
    sender.send_to(b"unchecked", &link.address().listening().into()).unwrap();
    assert_eq!(collect(&mut link, 1)[0].1, b"unchecked");
}

#[test]
fn datagrams_keep_their_bounds_ports_and_classes_with_and_without_offloads() {
    for offloads in [true, false] {
        let (mut a, mut b) = pair(own_ip(0), &Options { offloads, ..Options::default() });
        exchange(&mut a, &mut b);
        assert_eq!(a.sender.sources.gso, offloads);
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
    let (mut a, mut b) = pair(own_ip(0), &Options::default());
    exchange(&mut a, &mut b);
    assert!(a.sender.sources.gso);
    // The kernel segments only datagrams that have a checksum.
    for socket in &a.sender.sources.sockets {
        sys::set_option(socket, libc::SOL_SOCKET, libc::SO_NO_CHECK, 1).unwrap();
    }
    exchange(&mut a, &mut b);
    assert!(!a.sender.sources.gso);
}

#[test]
fn the_stated_capacity_fits_a_stock_socket_buffer() {
    for (offloads, len) in
        [true, false].into_iter().flat_map(|offloads| [1024, 1472, 4160, 8256].map(|len| (offloads, len)))
    {
        let (mut a, mut b) =
            pair(own_ip(0), &Options { receive_buffer: 212_992, offloads, ..Options::default() });
        let flow = Flow { source: a.address().source(0), destination: b.address().listening(), tos: 0 };
        let count = b.capacity() / len;
        for _ in 0..count {
            a.send(&flow, len, &mut |_| {});
            a.flush();
        }
        assert_eq!(collect(&mut b, count).len(), count);
    }
}

/// Replaces a source socket with one that is full until the test reads from the end that is returned.
///
/// A UDP socket never fills on loopback. A sequenced-packet socket takes the same system calls, ignores
/// their addresses and offloads, and keeps the bounds of messages.
fn make_slow(link: &mut UdpLink, entropy: usize) -> Socket {
    let (near, far) = Socket::pair(Domain::UNIX, Type::SEQPACKET.nonblocking(), None).unwrap();
    near.set_send_buffer_size(8192).unwrap();
    link.sender.sources.sockets[entropy] = near;
    far
}

fn is_full(link: &UdpLink, entropy: usize) -> bool {
    link.sender.sources.sockets[entropy]
        .send(&[0])
        .is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock)
}

const LEN: usize = 1000;

/// Queues datagrams of `LEN` bytes, each filled with its number.
fn queue(from: &mut UdpLink, entropy: u16, to: &UdpLink, numbers: std::ops::Range<u32>) {
    let flow = Flow { source: from.address().source(entropy), destination: to.address().listening(), tos: 0 };
    for number in numbers {
        from.send(&flow, LEN, &mut |room| room.copy_from_slice(&number.to_be_bytes().repeat(LEN / 4)));
    }
}

/// Reads the far end of a slow socket, and flushes, until no more comes. Returns the datagrams' numbers.
fn drain(link: &mut UdpLink, mut far: &Socket) -> Vec<u32> {
    let (mut numbers, mut buffer) = (Vec::new(), vec![0; 1 << 16]);
    while let Ok(len) = far.read(&mut buffer) {
        for datagram in buffer[..len].chunks(LEN) {
            assert_eq!(datagram, datagram[..4].repeat(LEN / 4));
            numbers.push(u32::from_be_bytes(*datagram.first_chunk().unwrap()));
        }
        link.flush();
    }
    numbers
}

#[test]
fn a_full_socket_keeps_its_datagrams_in_order_and_stops_no_other() {
    for offloads in [true, false] {
        let (mut a, mut b) = pair(own_ip(0), &Options { offloads, ..Options::default() });
        let far = make_slow(&mut a, 5);
        for round in 0..10 {
            queue(&mut a, 5, &b, round * 40..(round + 1) * 40);
            queue(&mut a, 6, &b, round..round + 1);
            assert!(a.flush());
            assert!(is_full(&a, 5));
            assert_eq!(collect(&mut b, 1)[0].1[..4], round.to_be_bytes());
        }
        assert!(a.has_backlog());
        assert_eq!(drain(&mut a, &far), Vec::from_iter(0..400));
        assert!(!a.has_backlog() && a.last_error().is_none());
    }
}

#[test]
fn a_backlog_drops_what_exceeds_its_bound_and_recovers() {
    let (mut a, b) = pair(own_ip(0), &Options { offloads: false, ..Options::default() });
    let far = make_slow(&mut a, 0);
    let bound = (backlog::MAX_BACKLOG / LEN) as u32;
    for _ in 0..2 {
        for burst in 0..bound {
            queue(&mut a, 0, &b, burst * 3..(burst + 1) * 3);
            assert!(a.flush());
        }
        assert!(is_full(&a, 0));
        let kept = drain(&mut a, &far);
        assert_eq!(kept, Vec::from_iter(0..kept.len() as u32));
        // The socket itself holds a few, and the backlog's own records count against the bound.
        assert!((bound * 9 / 10..bound + 16).contains(&(kept.len() as u32)), "{}", kept.len());
    }
}

#[test]
fn flush_asks_the_caller_to_stop_only_while_all_sockets_are_full() {
    let (mut a, b) = pair(own_ip(0), &Options { entropies: 2, offloads: false, ..Options::default() });
    let far = [make_slow(&mut a, 0), make_slow(&mut a, 1)];
    queue(&mut a, 0, &b, 0..100);
    assert!(a.flush() && is_full(&a, 0));
    queue(&mut a, 1, &b, 100..200);
    assert!(!a.flush() && is_full(&a, 1));
    assert_eq!(drain(&mut a, &far[1]), Vec::from_iter(100..200));
    assert!(a.flush() && a.has_backlog());
    assert_eq!(drain(&mut a, &far[0]), Vec::from_iter(0..100));
    assert!(a.flush() && !a.has_backlog());
}

#[test]
fn a_ring_ends_the_next_wait() {
    let waiter = UdpLink::bind(own_ip(0), &Options::default()).unwrap().doorbell();
    waiter.ring();
    waiter.ring();
    waiter.wait(None);
    let start = Instant::now();
    waiter.wait(Some(Duration::from_millis(20)));
    assert!(start.elapsed() >= Duration::from_millis(20));
}

fn is_readable(fd: BorrowedFd) -> bool {
    poll(&mut [PollFd::new(&fd, PollFlags::IN)], Some(&Timespec::default())).unwrap() == 1
}

/// An event loop that watches a link's descriptor as tokio does, edge-triggered.
struct EventLoop(OwnedFd);

impl EventLoop {
    fn new(descriptor: BorrowedFd) -> Self {
        let set = epoll::create(epoll::CreateFlags::CLOEXEC).unwrap();
        let flags = epoll::EventFlags::IN | epoll::EventFlags::ET;
        epoll::add(&set, descriptor, epoll::EventData::new_u64(0), flags).unwrap();
        Self(set)
    }

    /// Receives `count` datagrams, reading only after an edge.
    fn collect(&self, link: &mut UdpLink, count: usize) -> Vec<Vec<u8>> {
        let mut received = Vec::new();
        while received.len() < count {
            let mut events = [std::mem::MaybeUninit::uninit()];
            let timeout = Timespec { tv_sec: 10, tv_nsec: 0 };
            let (edges, _) = epoll::wait(&self.0, &mut events, Some(&timeout)).unwrap();
            assert_eq!(edges.len(), 1, "stalled after {} of {count} datagrams", received.len());
            while link.receive(&mut |_, bytes| received.push(bytes.to_vec())) {}
        }
        received
    }
}

#[test]
fn the_descriptor_is_readable_just_while_datagrams_wait_on_some_plane() {
    let planes = [own_ip(0), own_ip(1)];
    let mut a = UdpLink::bind(own_ip(0), &Options::default()).unwrap();
    let mut b = UdpLink::bind_planes(&planes, &Options::default()).unwrap();
    let waiter = b.doorbell();
    waiter.ring();
    assert!(!b.waiter.has_descriptor());
    let descriptor = waiter.descriptor().unwrap().unwrap();
    let event_loop = EventLoop::new(descriptor);
    for (plane, count) in [(0, 1), (1, 1), (0, sys::BATCH), (1, 3 * sys::BATCH + 1), (0, 2)] {
        assert!(!is_readable(descriptor));
        let flow =
            Flow { source: a.address().source(0), destination: b.address().destination(plane), tos: 0 };
        for _ in 0..count {
            a.send(&flow, 10, &mut |room| room.fill(7));
            assert!(a.flush());
        }
        assert_eq!(event_loop.collect(&mut b, count), vec![[7; 10]; count]);
    }
    assert!(!is_readable(descriptor));
}

/// Sends what a switch leaves of a packet: 56 bytes of `fill` behind a UDP header that promises more.
fn send_trimmed(flow: &Flow, fill: u8) {
    let switch = Socket::new(Domain::for_address(flow.source), Type::RAW, Some(Protocol::UDP)).unwrap();
    sockets::set_traffic_class(&switch, flow).unwrap();
    let header = [flow.source.port(), flow.destination.port(), 4168, 0xFFFF].map(u16::to_be_bytes);
    switch.bind(&SocketAddr::new(flow.source.ip(), 0).into()).unwrap();
    let to = SocketAddr::new(flow.destination.ip(), 0);
    switch.send_to(&[header.as_flattened(), &[fill; 56]].concat(), &to.into()).unwrap();
}

#[test]
#[ignore = "needs root"]
fn a_trimmed_packet_does_not_stall_an_edge_triggered_caller() {
    let (a, mut b) = pair(own_ip(0), &Options::default());
    let waiter = b.doorbell();
    let descriptor = waiter.descriptor().unwrap().unwrap();
    let event_loop = EventLoop::new(descriptor);
    let tos = Dscp::default().trimmed << 2;
    send_trimmed(&Flow { source: a.address().source(0), destination: b.address().listening(), tos }, 9);
    assert_eq!(event_loop.collect(&mut b, 1), [[9; 56]]);
    assert!(!is_readable(descriptor));
}

#[test]
fn a_wrong_address_or_a_taken_port_is_an_error() {
    let error = UdpLink::bind(Ipv4Addr::UNSPECIFIED.into(), &Options::default()).err().unwrap();
    assert!(error.to_string().contains("127.0.0.1 (lo)"), "{error}");
    let taken = UdpLink::bind(own_ip(0), &Options::default()).unwrap();
    let options = Options { port: taken.address().listening().port(), ..Options::default() };
    assert_eq!(UdpLink::bind(own_ip(0), &options).err().unwrap().kind(), io::ErrorKind::AddrInUse);
}

#[test]
#[ignore = "needs root, and IPv6 on loopback"]
fn trimmed_packets_arrive_and_remarked_ones_arrive_once() {
    for ip in [own_ip(0), V6] {
        let (mut a, mut b) = pair(ip, &Options::default());
        assert!(b.sees_trimmed_packets());
        let mut flow =
            Flow { source: a.address().source(3), destination: b.address().listening(), tos: 12 << 2 };
        a.send(&flow, 1000, &mut |room| room.fill(1));
        a.flush();
        assert_eq!(collect(&mut b, 1), [(flow, vec![1; 1000])]);

        for dscp in [10, 14] {
            flow.tos = dscp << 2 | 0b11;
            send_trimmed(&flow, dscp);
        }
        assert_eq!(collect(&mut b, 1), [(flow, vec![14; 56])]);
    }
}
