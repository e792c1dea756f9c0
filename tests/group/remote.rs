//! Remote memory and delivery modes, through endpoints on a bad network.

use super::*;
use uet::{Access, AtomicOp, Delivery, Endpoint, Matching, PeerId, ReturnCode, Target};

fn pair(settings: [&Config; 2]) -> ([Endpoint; 2], PeerId) {
    let [a, b] = settings.map(|config| Endpoint::bind([127, 0, 0, 1].into(), config).unwrap());
    b.add_peer(a.address()).unwrap();
    let to_b = a.add_peer(b.address()).unwrap();
    ([a, b], to_b)
}

fn on_a_bad_network() -> ([Endpoint; 2], PeerId) {
    let mut config = config(2);
    config.impairment = Some("loss=3%,trim=3%,dup=3%,reorder=5%".parse().unwrap());
    pair([&config; 2])
}

fn bytes(seed: u32, len: usize) -> Vec<u8> {
    values(seed, len).into_iter().map(|value| (value >> 9) as u8).collect()
}

#[test]
fn writes_and_reads_are_exact_in_every_mode() {
    let ([a, b], to_b) = on_a_bad_network();
    for (seed, delivery) in (0..).zip([Delivery::Rud, Delivery::Rod, Delivery::Rudi]) {
        let region = b.register(vec![0; 1_000_010], Access::new().read().write().idempotent()).unwrap();
        let (at, data) = (Target::new(to_b).delivery(delivery).at(region.key(), 7), bytes(seed, 1_000_001));
        a.write(at, &data).unwrap();
        let mut short = [0; 9];
        a.read(at, &mut short).unwrap();
        assert!(a.read_async(at, vec![0; data.len()]).wait().unwrap() == data && short == data[..9]);
        assert!(region.into_bytes().unwrap() == [&[0; 7][..], &data, &[0; 2]].concat());
        assert_eq!(
            a.write_async(at, data).wait().unwrap_err().error.return_code(),
            Some(ReturnCode::BAD_INDEX)
        );
    }
    assert!(a.counters().retransmits > 0 && b.counters().retransmits > 0 && b.counters().out_of_order > 0);
}

#[test]
fn immediate_data_comes_after_all_of_its_write() {
    let ([a, b], to_b) = on_a_bad_network();
    let region = b.register(vec![0; 300_000], Access::new().write()).unwrap();
    for round in 0..10 {
        let (data, mut found) = (bytes(round, 300_000), vec![0; 300_000]);
        let write =
            a.write_immediate_async(Target::new(to_b).at(region.key(), 0), data.clone(), round.into());
        let landed = b.wait_immediate().unwrap();
        region.read(0, &mut found).unwrap();
        assert!(
            (landed.data, landed.key, landed.len) == (round.into(), region.key(), 300_000) && found == data
        );
        write.wait().unwrap();
    }
    assert_says(&region.read(300_000, &mut [0]).unwrap_err(), ErrorKind::Invalid, &["outside the region"]);
}

#[test]
fn atomics_from_many_threads_apply_exactly_once() {
    let ([a, b], to_b) = on_a_bad_network();
    let region = b.register(vec![0; 16 + 4 * 5000], Access::new().read().write()).unwrap();
    let at = |offset| Target::new(to_b).at(region.key(), offset);
    let mut tickets = threads(4, |_| {
        let take = |_| {
            a.atomic(at(16), AtomicOp::Sum, &[0.25f32; 5000]).unwrap();
            let mut seen = 0;
            while let found = a.compare_swap(at(8), seen, seen - 1i16).unwrap()
                && found != seen
            {
                seen = found;
            }
            a.fetch_async(at(0), AtomicOp::Sum, 1u64).wait().unwrap()
        };
        (0..25).map(take).collect::<Vec<_>>()
    })
    .concat();
    tickets.sort_unstable();
    assert!(tickets.into_iter().eq(0..100) && b.counters().duplicates > 0);
    assert_eq!(a.fetch(at(8), AtomicOp::Read, 0i16).unwrap(), -100);
    assert!(region.into_bytes().unwrap()[16..] == 25f32.to_le_bytes().repeat(5000));
}

#[test]
fn jobs_and_processes_are_told_apart() {
    let mut service = config(2);
    (service.job_id, service.process) = (7, 3);
    let ([a, b], to_b) = pair([&config(2), &service]);
    let region = b.register(vec![0; 8], Access::new().write().any_job()).unwrap();
    let write =
        |target: Target| a.write(target.at(region.key(), 0), b"x").map_err(|error| error.return_code());
    assert_eq!(write(Target::new(to_b).process(3)), Err(Some(ReturnCode::BAD_JOB_ID)));
    assert_eq!(write(Target::new(to_b).absolute()), Err(Some(ReturnCode::BAD_PID)));
    assert_eq!(write(Target::new(to_b).absolute().process(3)), Ok(()));
    let error = a.read(Target::new(to_b).job(7).process(3).at(region.key(), 0), &mut [0]).unwrap_err();
    assert_says(&error, ErrorKind::Invalid, &["OP_VIOLATION", "does not allow"]);
}

#[test]
fn what_mpi_needs_of_matching() {
    let ([a, b], to_b) = pair([&config(2); 2]);
    let any = Matching::tag(0x100).ignoring(0xFF);
    assert_eq!(b.peek(any).unwrap(), None);
    assert_eq!(b.recv_async(any, vec![9]).cancel().ok(), Some(vec![9]));
    a.send(to_b, Some(0x105), b"first").unwrap();
    a.send(to_b, Some(0x106), b"second").unwrap();
    let (envelope, claim) = b.claim(any).unwrap().unwrap();
    assert_eq!((envelope.len, b.peek(any).unwrap().unwrap().tag), (5, Some(0x106)));
    let Err(matched) = b.recv_async(any, vec![0; 9]).cancel() else { panic!("a message was lost") };
    assert_eq!(matched.wait().unwrap().0, b"second");
    assert_eq!(b.recv_async(claim, vec![0; 9]).wait().unwrap().0, b"first");

    let datagram = b.recv_async(Matching::untagged(), vec![0; 9]);
    a.send(Target::new(to_b).delivery(Delivery::Uud), None, b"once").unwrap();
    assert_eq!(datagram.wait().unwrap().0, b"once");
}
