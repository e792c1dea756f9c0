//! Callers' own memory, as the local and the remote side of operations.

use super::heap::{self, Heap, Mode};
use super::*;
use bytes::Bytes;
use uet_core::wire::ReturnCode;
use uet_core::{AtomicOp, Delivery, Span};
use uet_driver::Buffer;

#[derive(Clone, Copy, Debug)]
enum RegionKind {
    Vector,
    Allocated,
    User(Mode),
}

const WRITABLE_KINDS: [RegionKind; 4] = [
    RegionKind::Vector,
    RegionKind::Allocated,
    RegionKind::User(Mode::Writable),
    RegionKind::User(Mode::Shared),
];

struct Region {
    host: usize,
    span: Span,
    heap: Option<Heap>,
}

impl Region {
    fn new(net: &mut Network, host: usize, kind: RegionKind, bytes: &[u8]) -> Self {
        let memory = net[host].driver.memory_mut();
        match kind {
            RegionKind::Vector => Self { host, span: memory.register_vec(bytes.to_vec()), heap: None },
            RegionKind::Allocated => {
                let span = memory.allocate(bytes.len() as u64);
                memory.write(span, bytes).unwrap();
                Self { host, span, heap: None }
            }
            RegionKind::User(mode) => {
                let (heap, buffer) = Heap::lend(bytes, mode);
                Self { host, span: memory.register(buffer), heap: Some(heap) }
            }
        }
    }

    fn expose(&self, net: &mut Network, access: Access) -> u64 {
        net[self.host].driver.expose(self.span, access, 0x5EC2E7).unwrap()
    }

    /// Deregisters it and frees its memory. Returns what was there.
    fn end(self, net: &mut Network) -> Vec<u8> {
        let bytes = net.read(self.host, self.span);
        net.call(self.host, |driver, now| driver.deregister(now, self.span.region)).unwrap();
        if let Some(heap) = self.heap {
            assert!(heap.free() == bytes);
        }
        bytes
    }
}

fn run(net: &mut Network, host: usize, operation: Operation) -> u64 {
    let op = net.post(host, operation);
    net.completion(op).value
}

#[test]
fn every_kind_of_region_is_either_side_of_every_operation() {
    let net = &mut network(2, 1);
    net.faults = Faults::all(5);
    let target = Target::new(PeerId(1));
    for local_kind in WRITABLE_KINDS {
        for remote_kind in WRITABLE_KINDS {
            let (mut here, mut there) = (data(30_000), data(30_001));
            let local = Region::new(net, 0, local_kind, &here);
            let remote = Region::new(net, 1, remote_kind, &there);
            let key = remote.expose(net, read_write());

            run(net, 0, Operation::write(target.at(key, 3), local.span.part(1, 5000)));
            there[3..5003].copy_from_slice(&here[1..5001]);

            run(net, 0, Operation::read(target.at(key, 6000), local.span.part(7000, 5000)));
            here[7000..12_000].copy_from_slice(&there[6000..11_000]);

            let operands = local.span.part(12_000, 3000);
            run(net, 0, Operation::atomic(target.at(key, 12_000), AtomicOp::Sum, DType::U16, operands));
            for at in (12_000..15_000).step_by(2) {
                let [a, b] = [&here, &there].map(|bytes| u16::from_le_bytes([bytes[at], bytes[at + 1]]));
                there[at..at + 2].copy_from_slice(&a.wrapping_add(b).to_le_bytes());
            }

            let swap = Operation::fetch(target.at(key, 16_000), AtomicOp::Write, DType::U32, 0x0403_0201, 0);
            assert_eq!(run(net, 0, swap).to_le_bytes()[..4], there[16_000..16_004]);
            there[16_000..16_004].copy_from_slice(&[1, 2, 3, 4]);

            // The message is unexpected, so it is reduced out of the driver's own memory.
            run(net, 0, Operation::send(target, None, local.span.part(20_000, 10_000)));
            run(
                net,
                1,
                Operation::recv(Matching::untagged(), remote.span.part(20_000, 10_001)).placement(ADD),
            );
            for at in 20_000..30_000 {
                there[at] = there[at].wrapping_add(here[at]);
            }
            assert!(local.end(net) == here && remote.end(net) == there, "{local_kind:?}, {remote_kind:?}");
        }
    }
    assert!(net.total(|it| it.retransmits) > 20 && net.total(|it| it.duplicates) > 0);
    assert!(net.nodes().all(|host| host.driver.memory().region_count() == 0));
}

#[test]
fn read_only_memory_can_be_sent_and_read_and_nothing_else() {
    for mode in [Mode::ReadOnly, Mode::SharedReadOnly] {
        let net = &mut network(2, 1);
        let region = Region::new(net, 1, RegionKind::User(mode), &data(5000));
        let key = region.expose(net, Access::new().read());
        let at = Target::new(PeerId(1)).at(key, 0);
        // A short read is answered in its ACK, which takes another way through the memory table.
        for len in [8, 5000] {
            let read = net.start(0, vec![0; len], |span| Operation::read(at, span));
            assert!(net.finish(read) == data(5000)[..len]);
        }
        let receive = net.recv(0, Matching::untagged(), vec![0; 5000], ADD);
        run(net, 1, Operation::send(PeerId(0), None, region.span));
        assert!(net.finish(receive) == data(5000));

        let write = net.post(0, Operation::write(at, b"x"));
        assert_eq!(net.failure(write).return_code(), Some(ReturnCode::OP_VIOLATION));
        let from_host_0 = Target::new(PeerId(0)).at(1, 0);
        for error in [
            net[1].driver.expose(region.span, read_write(), 1).unwrap_err(),
            net[1].driver.memory_mut().write(region.span.part(0, 1), b"x").unwrap_err(),
            net[1].driver.memory_mut().modify(region.span, |bytes| bytes.fill(0)).unwrap_err(),
            net.try_post(1, Operation::recv(Matching::untagged(), region.span)).unwrap_err(),
            net.try_post(1, Operation::read(from_host_0, Buffer::pieces([region.span]).unwrap()))
                .unwrap_err(),
            net.try_post(1, Operation::recv(Matching::untagged(), Bytes::from_static(b"x"))).unwrap_err(),
            net.try_post(1, Operation::recv(Matching::untagged(), b"x")).unwrap_err(),
        ] {
            assert_error(&error, ErrorKind::Invalid, None, "read-only");
        }
        assert!(region.end(net) == data(5000));
    }
}

#[test]
fn a_key_opens_only_its_span() {
    let net = &mut network(2, 1);
    let region = Region::new(net, 1, RegionKind::User(Mode::Shared), &[0; 300]);
    let key = net[1].driver.expose(region.span.part(100, 100), read_write(), 7).unwrap();
    let target = Target::new(PeerId(1));
    run(net, 0, Operation::write(target.at(key, 0), &[1; 100]));
    for (offset, len) in [(0, 101), (100, 1), (u64::MAX, 2)] {
        let write = net.post(0, Operation::write(target.at(key, offset), &vec![2; len][..]));
        let error = net.failure(write);
        assert_error(&error, ErrorKind::Invalid, Some(PeerId(1)), "check the offset");
        assert_eq!(error.return_code(), Some(ReturnCode::BAD_ADDR));
    }
    assert!(region.end(net) == [[0; 100], [1; 100], [0; 100]].concat());
}

#[test]
fn a_shared_region_may_change_while_a_peer_reads_it() {
    let net = &mut network(2, 1);
    net.faults = Faults::loss(10);
    let region = Region::new(net, 1, RegionKind::User(Mode::Shared), &[0; 200_000]);
    let at = Target::new(PeerId(1)).at(region.expose(net, read_write()), 0);
    let read = net.start(0, vec![9; 200_000], |span| Operation::read(at, span));
    net.run_for(2 * RTT);
    for offset in 0..200_000 {
        region.heap.as_ref().unwrap().store(offset, 1);
    }
    let bytes = net.finish(read);
    assert!(bytes.contains(&0) && bytes.contains(&1) && !bytes.contains(&9));
    assert!(net.total(|it| it.retransmits) > 0 && net.total(|it| it.crc_errors) == 0);
    region.end(net);
}

#[test]
fn pieces_make_one_message_wherever_they_are_cut() {
    let net = &mut network(2, 1);
    net.faults = Faults::all(5);
    let rng = &mut Rng::new(1);
    let mut cut = |bytes: &[u8]| {
        let mut ends = [(); 3].map(|()| rng.pick(&[0, 1, 1023, 1024, 2050, 9001]).min(bytes.len()));
        ends.sort_unstable();
        let [a, b, c] = ends;
        [&bytes[..a], &bytes[a..b], &bytes[b..c], &bytes[c..]].map(<[u8]>::to_vec)
    };
    // An element of the reduction may lie in two pieces.
    for placement in [Placement::Copy, Placement::Reduce(DType::U32, ReduceOp::BitXor)].repeat(10) {
        for is_expected in [false, true] {
            let (source, target) = (cut(&data(12_000)), cut(&[0; 12_000]));
            let sent = heap::start(net, 0, &source.each_ref().map(Vec::as_slice), Mode::ReadOnly, |buffer| {
                Operation::send(PeerId(1), None, buffer)
            });
            if !is_expected {
                net.run_until(|net| net.has_ended(sent));
            }
            let receive =
                heap::start(net, 1, &target.each_ref().map(Vec::as_slice), Mode::Writable, |buffer| {
                    Operation::recv(Matching::untagged(), buffer).placement(placement)
                });
            assert!(net.finish(receive) == data(12_000));
            net.finish(sent);
        }
    }
    assert!(net.total(|it| it.stashed) >= 20 && net.total(|it| it.retransmits) > 0);
    assert!(net.nodes().all(|host| host.driver.memory().region_count() == 0));
}

#[test]
fn one_shared_buffer_goes_to_several_peers_and_is_released_with_the_last_completion() {
    let net = &mut network(3, 1);
    let bytes = Bytes::from(data(50_000));
    let sends = [1, 2].map(|to| net.post(0, Operation::send(PeerId(to), None, bytes.clone())));
    for to in [1, 2] {
        let receive = net.recv(to, Matching::untagged(), vec![0; 50_000], ADD);
        assert!(net.finish(receive) == bytes);
    }
    let completions = sends.map(|op| net.completion(op));
    assert!(!bytes.is_unique());
    drop(completions);
    assert!(bytes.is_unique());
}

#[test]
fn a_copied_buffer_may_change_at_once() {
    let net = &mut network(2, 1);
    let region = Region::new(net, 0, RegionKind::User(Mode::Shared), &data(20_000));
    let sent = net.post(0, Operation::send(PeerId(1), Some(1), Buffer::copy_of(region.span)));
    net[0].driver.memory_mut().modify(region.span, |bytes| bytes.fill(0)).unwrap();
    assert!(region.end(net) == [0; 20_000]);
    let receive = recv(net, 1, 20_000);
    assert!(net.finish(receive) == data(20_000));
    net.finish(sent);
}

#[test]
fn deregistering_cancels_the_operations_on_a_region_and_no_others() {
    for kind in WRITABLE_KINDS {
        let net = &mut network(2, 1);
        let at = Target::new(PeerId(1)).at(net.expose(1, vec![0; 400_000], read_write()).1, 0);
        let (region, other) =
            (Region::new(net, 0, kind, &[1; 1_200_000]), Region::new(net, 0, kind, &[2; 10]));
        let part = |index: u64| region.span.part(index * 300_000, 300_000);
        let (their_receive, their_send) =
            (recv(net, 1, 300_010), net.send(1, PeerId(0), None, data(300_000)));
        let users = [
            Operation::send(PeerId(1), Some(1), Buffer::pieces([other.span, part(0)]).unwrap()),
            Operation::recv(Matching::untagged(), part(1)),
            Operation::write(at, part(2)),
            Operation::read(at, part(3)),
        ]
        .map(|operation| net.post(0, operation));
        let bystander = net.post(0, Operation::send(PeerId(1), Some(2), other.span));
        net.run_for(RTT);
        assert!(net[1].placed() > 0 && !users.iter().any(|&op| net.has_ended(op)));

        region.end(net);
        for op in users {
            assert!(net.has_ended(op));
            assert_error(&net.failure(op), ErrorKind::Cancelled, None, "deregistered");
        }
        assert_error(&net.failure(their_receive), ErrorKind::Aborted, Some(PeerId(0)), "abandoned");
        assert_eq!(net.failure(their_send).kind(), ErrorKind::Aborted);
        net.finish(bystander);
        other.end(net);
        assert_eq!(net[0].driver.memory().region_count(), 0);
    }
}

#[test]
fn deregistering_fails_what_peers_are_doing_there() {
    for kind in WRITABLE_KINDS {
        let net = &mut network(2, 1);
        let region = Region::new(net, 1, kind, &[0; 1 << 20]);
        let key = region.expose(net, read_write().idempotent());
        let mut ops = Vec::new();
        for delivery in [Delivery::Rud, Delivery::Rod, Delivery::Rudi] {
            let at = Target::new(PeerId(1)).delivery(delivery).at(key, 0);
            ops.push(net.start(0, vec![0; 1 << 20], |span| Operation::read(at, span)));
            ops.push(net.start(0, vec![1; 1 << 20], |span| Operation::write(at, span)));
        }
        net.run_until(|net| net.read(1, region.span.part(0, 1)) == [1]);
        assert!(region.end(net).contains(&1));
        for op in ops {
            assert_error(&net.failure(op), ErrorKind::Invalid, Some(PeerId(1)), "still registered");
        }
    }
}

/// Late copies, resends and cancelled messages all arrive after their buffers have been freed.
#[test]
fn nothing_touches_a_buffer_after_its_completion() {
    let (mut cancelled, mut duplicates) = (0, 0);
    for seed in seeds(60) {
        println!("seed {seed}");
        let (net, rng) = (&mut network(2, seed), &mut Rng::new(seed));
        net.faults = Faults { duplicate: 10, ..Faults::random(rng) };
        let region = Region::new(net, 1, RegionKind::User(Mode::Shared), &data(40_000));
        let key = region.expose(net, read_write().idempotent());
        let mut ops = Vec::new();
        for tag in 0..16 {
            let (len, mode) = (rng.pick(&[0, 9, 3000, 40_000]), rng.pick(&[Mode::Writable, Mode::Shared]));
            let (bytes, zeros) = (&data(40_000)[..len], &vec![0; len][..]);
            let delivery = rng.pick(&[Delivery::Rud, Delivery::Rod, Delivery::Rudi]);
            let at = Target::new(PeerId(1)).delivery(delivery).at(key, 0);
            let started = match rng.below(3) {
                0 => vec![heap::start(net, 0, &[bytes], Mode::ReadOnly, |it| Operation::write(at, it))],
                1 => vec![heap::start(net, 0, &[zeros], mode, |it| Operation::read(at, it))],
                _ => vec![
                    heap::start(net, 0, &[bytes], mode, |it| Operation::send(PeerId(1), Some(tag), it)),
                    heap::start(net, 1, &[zeros], mode, |it| Operation::recv(Matching::tag(tag), it)),
                ],
            };
            net.run_for(rng.pick(&[0, LATENCY, RTT, 5 * RTT]));
            if rng.chance(40) {
                for &op in &started {
                    cancelled += u64::from(net.cancel(op));
                }
            } else {
                ops.extend(started.into_iter().map(|op| (op, len)));
            }
        }
        for (op, len) in ops {
            assert!(net.finish(op) == data(40_000)[..len]);
        }
        assert!(region.end(net) == data(40_000));
        net.run_for(SECOND);
        duplicates += net.total(|it| it.duplicates);
    }
    assert!(cancelled > 100 && duplicates > 500, "{cancelled} cancelled, {duplicates} duplicates");
}
