//! Posting operations on the program's own memory, and the completion queue.

use super::*;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use uet::{
    Access, AtomicOp, Buffer, Bytes, Completion, CompletionKind, DType, Endpoint, Matching, Operation, Target,
};

/// The next `count` entries, in the order of their contexts.
fn completions(endpoint: &Endpoint, count: usize) -> Vec<Completion> {
    let mut all = Vec::new();
    while all.len() < count {
        let room = count - all.len();
        assert!(endpoint.wait(&mut all, room, Some(Duration::from_secs(60))).unwrap() > 0);
    }
    all.sort_by_key(|completion| completion.context);
    all
}

#[test]
fn a_batch_of_every_operation_ends_in_one_queue() {
    let [(a, to_b), (b, _)] = pair(&Config::default());
    let local = a.register_owned(Box::<[u8]>::from(*b"abcdefgh........"), Access::new()).unwrap();
    let remote =
        b.register(b"........ijklmnop\x05\0\0\0\0\0\0\0".to_vec(), Access::new().read().write()).unwrap();
    let at = |offset| Target::new(to_b).at(remote.key(), offset);
    let pieces = Buffer::pieces([local.span(6, 2), local.span(0, 3)]).unwrap();
    let mut batch = vec![
        (Operation::write(at(0), local.span(0, 8)), 0),
        (Operation::read(at(8), local.span(8, 8)), 1),
        (Operation::read(at(8), local.span(9, 8)), 99),
        (Operation::fetch(at(16), AtomicOp::Sum, DType::U64, 2, 0), 2),
        (Operation::send(to_b, Some(3), pieces).data(u64::MAX), 3),
    ];
    let mut results = Vec::new();
    a.post_batch(&mut batch, &mut results).unwrap();
    assert_eq!(results.iter().map(Result::is_ok).collect::<Vec<_>>(), [true, true, false, true, true]);

    let ended = completions(&a, 4).into_iter().map(|it| it.into_result().unwrap()).collect::<Vec<_>>();
    let kinds = [CompletionKind::Write, CompletionKind::Read, CompletionKind::Fetch, CompletionKind::Send];
    assert!(ended.iter().map(|it| (it.context, it.kind)).eq((0..).zip(kinds)) && ended[2].value == 5);
    let (message, envelope) = b.recv_async(Matching::tag(3), vec![0; 9]).wait().unwrap();
    assert_eq!((&message[..], envelope.data), (&b"ghabc"[..], Some(u64::MAX)));
    let mut read = [0; 8];
    local.read(8, &mut read).unwrap();
    assert_eq!(&read, b"ijklmnop");
    assert_eq!(remote.into_bytes().unwrap(), b"abcdefghijklmnop\x07\0\0\0\0\0\0\0");
}

#[test]
fn one_shared_buffer_goes_to_two_receives_and_a_short_one_takes_its_start() {
    let [(a, to_b), (b, _)] = pair(&Config::default());
    let (data, region) =
        (Bytes::from(vec![7; 100_000]), b.register(vec![0; 100_010], Access::new()).unwrap());
    let whole = b.submit(Operation::recv(Matching::tag(1), region.span(0, 100_000)));
    let start = b.submit(Operation::recv(Matching::tag(2).truncating(), region.span(100_000, 5)));
    for send in [1, 2].map(|tag| a.submit(Operation::send(to_b, Some(tag), data.clone()))) {
        send.wait().unwrap();
    }
    assert!(data.is_unique() && whole.wait().unwrap().error.is_none());
    let Completion { error: Some(error), envelope: Some(envelope), .. } = start.wait().unwrap() else {
        panic!()
    };
    assert_eq!((error.kind(), envelope.tag, envelope.len), (ErrorKind::Truncated, Some(2), 100_000));
    assert_eq!(region.into_bytes().unwrap()[99_999..], [7, 7, 7, 7, 7, 7, 0, 0, 0, 0, 0]);
}

#[test]
fn a_wrong_handle_range_or_state_is_an_error() {
    let [(a, to_b), (b, _)] = pair(&Config::default());
    let (ours, theirs) =
        (a.register(vec![0; 8], Access::new()).unwrap(), b.register(vec![0; 8], Access::new()).unwrap());
    let refused = [
        Operation::send(to_b, None, theirs.span(0, 8)),
        Operation::send(to_b, None, ours.span(1, 8)),
        Operation::send(to_b, None, ours.span(usize::MAX, 2)),
        Operation::send(uet::PeerId(7), None, ours.span(0, 8)),
        Operation::recv(Matching::untagged(), Bytes::from_static(b"constant")),
    ];
    for operation in refused {
        assert_eq!(a.post(operation, 0).unwrap_err().kind(), ErrorKind::Invalid);
    }
    let posted =
        [&ours, &ours].map(|it| a.post(Operation::recv(Matching::untagged(), it.span(0, 8)), 0).unwrap());
    assert_eq!([&b, &a, &a].map(|endpoint| endpoint.cancel(posted[0]).unwrap()), [false, true, false]);
    let stale = ours.span(0, 8);
    drop(ours);
    assert!(completions(&a, 2).into_iter().all(|it| it.error.unwrap().kind() == ErrorKind::Cancelled));
    assert_eq!(a.post(Operation::send(to_b, None, stale), 0).unwrap_err().kind(), ErrorKind::Invalid);
    assert_eq!(a.poll(&mut Vec::new(), 9).unwrap(), 0);
}

#[test]
fn only_a_blocked_thread_or_its_own_timeout_ends_a_receive() {
    let mut config = Config::default();
    config.timeout = Duration::from_millis(20);
    let [(a, to_b), (b, _)] = pair(&config);
    let untimed = b.recv_async(Matching::tag(1), vec![0; 4]);
    let timed = Operation::recv(Matching::tag(2), Buffer::empty()).timeout(10 * config.timeout);
    assert_eq!(b.recv(Matching::tag(3), &mut []).unwrap_err().kind(), ErrorKind::Timeout);
    assert_eq!(b.submit(timed).wait().unwrap_err().kind(), ErrorKind::Timeout);
    a.submit(Operation::send(to_b, Some(1), b"late")).wait().unwrap();
    assert_eq!(untimed.wait().unwrap().0, b"late");
}

#[test]
fn descriptors_alone_carry_a_transfer_through_loss() {
    let mut config = Config::default();
    (config.progress_thread, config.impairment) = (false, Some("loss=20%".parse().unwrap()));
    let [(a, to_b), (b, _)] = pair(&config);
    let region = b.register(vec![0; 1 << 20], Access::new().write()).unwrap();
    a.post(Operation::write(Target::new(to_b).at(region.key(), 0), &vec![9; 1 << 20][..]), 5).unwrap();
    let mut ended = Vec::new();
    while ended.is_empty() {
        let mut waits = [&a, &b].map(|it| PollFd::from_borrowed_fd(it.descriptor().unwrap(), PollFlags::IN));
        assert!(poll(&mut waits, Some(&Timespec { tv_sec: 60, tv_nsec: 0 })).unwrap() > 0);
        for (endpoint, wait) in [&a, &b].into_iter().zip(waits) {
            if !wait.revents().is_empty() {
                endpoint.poll(&mut ended, 1).unwrap();
            }
        }
    }
    assert!(ended[0].context == 5 && ended[0].error.is_none() && a.counters().retransmits > 0);
    assert!(region.into_bytes().unwrap() == vec![9; 1 << 20]);
}

#[test]
fn a_program_that_only_posts_or_only_drains_still_answers_its_peers() {
    for progress_thread in [true, false] {
        let mut config = Config::default();
        config.progress_thread = progress_thread;
        let [a, b] =
            [&config, &Config::default()].map(|it| Endpoint::bind([127, 0, 0, 1].into(), it).unwrap());
        let to_a = b.add_peer(a.address()).unwrap();
        a.add_peer(b.address()).unwrap();
        let receive = || a.post(Operation::recv(Matching::tag(1), Buffer::empty()), 0).unwrap();
        let mut send = b.submit(Operation::send(to_a, None, &vec![1; 500_000][..]));
        while send.wait_timeout(Duration::from_micros(200)).is_none() {
            if progress_thread {
                receive();
            } else {
                a.cancel(receive()).unwrap();
                assert_eq!(a.poll(&mut Vec::new(), 1).unwrap(), 1);
            }
        }
        send.wait().unwrap();
    }
}

#[test]
fn the_owner_of_refused_data_may_call_the_endpoint_as_it_is_dropped() {
    struct Page(#[allow(dead_code, reason = "dropping it takes the endpoint's lock")] uet::Region);
    impl AsRef<[u8]> for Page {
        fn as_ref(&self) -> &[u8] {
            b"page"
        }
    }
    let [(a, _), _] = pair(&Config::default());
    let refused = || {
        let page = Bytes::from_owner(Page(a.register(vec![0; 4], Access::new()).unwrap()));
        Operation::send(uet::PeerId(7), None, page)
    };
    let mut results = Vec::new();
    a.post_batch(&mut vec![(refused(), 0)], &mut results).unwrap();
    assert!(results[0].is_err() && a.post(refused(), 0).is_err() && a.submit(refused()).wait().is_err());
}
