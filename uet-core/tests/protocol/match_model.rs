//! The indexed matcher against two plain lists.

use super::*;
use proptest::prelude::*;
use uet_testkit::Rng;

#[derive(Clone, Copy)]
struct Sent {
    peer: u32,
    queue: u16,
    tag: Option<u64>,
    number: u64,
}

#[derive(Clone, Copy)]
struct Wanted {
    source: Option<u32>,
    queue: u16,
    tag: Option<u64>,
    ignored: u64,
}

impl Wanted {
    fn random(rng: &mut Rng) -> Self {
        Self {
            source: rng.pick(&[None, Some(0), Some(2)]),
            queue: rng.pick(&[0, 0, 5]),
            tag: random_tag(rng),
            ignored: rng.pick(&[0, 0, 0, 1, 6, u64::MAX]),
        }
    }

    fn fits(&self, message: &Sent) -> bool {
        self.queue == message.queue
            && self.source.is_none_or(|peer| peer == message.peer)
            && self.tag.map(|tag| tag | self.ignored) == message.tag.map(|tag| tag | self.ignored)
    }

    fn matching(&self) -> Matching {
        let matching =
            self.tag.map_or(Matching::untagged(), Matching::tag).queue(self.queue).ignoring(self.ignored);
        match self.source {
            Some(peer) => matching.from(PeerId(peer)),
            None => matching,
        }
    }
}

fn random_tag(rng: &mut Rng) -> Option<u64> {
    if rng.chance(15) { None } else { Some(rng.below(8)) }
}

#[derive(Default)]
struct Lists {
    posted: Vec<(Op, Wanted)>,
    unexpected: Vec<Sent>,
    claimed: Vec<(Matching, u64)>,
}

fn assert_received(net: &mut Network, op: Op, number: u64) {
    assert!(net.has_ended(op));
    assert_eq!(envelope(net, op).data, Some(number));
}

impl Lists {
    fn send(&mut self, net: &mut Network, sent: Sent) {
        let to = uet_core::Target::new(PeerId(1)).index(sent.queue);
        let op = net
            .start(sent.peer as usize, data(1), |span| Operation::send(to, sent.tag, span).data(sent.number));
        net.finish(op);
        match self.posted.iter().position(|(_, wanted)| wanted.fits(&sent)) {
            Some(at) => assert_received(net, self.posted.remove(at).0, sent.number),
            None => self.unexpected.push(sent),
        }
    }

    fn post(&mut self, net: &mut Network, wanted: Wanted) {
        let op = net.recv(1, wanted.matching(), vec![0], ADD);
        match self.unexpected.iter().position(|sent| wanted.fits(sent)) {
            Some(at) => assert_received(net, op, self.unexpected.remove(at).number),
            None => self.posted.push((op, wanted)),
        }
    }

    fn claim(&mut self, net: &mut Network, wanted: Wanted) {
        let at = self.unexpected.iter().position(|sent| wanted.fits(sent));
        let number = at.map(|at| self.unexpected.remove(at).number);
        let driver = &mut net[1].driver;
        assert_eq!(driver.protocol().peek(wanted.matching().any_order()).and_then(|it| it.data), number);
        let claimed = driver.claim(wanted.matching());
        assert_eq!(claimed.and_then(|it| it.0.data), number);
        self.claimed.extend(claimed.map(|it| it.1).zip(number));
    }
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(48))]

    #[test]
    fn matching_agrees_with_linear_lists(seed: u32) {
        run(seed.into());
    }
}

fn run(seed: u64) {
    let (mut rng, mut lists) = (Rng::new(seed), Lists::default());
    let net = &mut Network::new(3, &uet_testkit::config(MODES[2]), seed);
    let (mut max_posted, mut max_unexpected) = (0, 0);
    for number in 0..1000 {
        // Phases of sending and of posting take both lists past the length at which they are indexed.
        let send_percent = [95, 5, 5, 90, 50][number as usize / 100 % 5];
        if rng.chance(6) {
            lists.claim(net, Wanted::random(&mut rng));
        } else if rng.chance(5)
            && let Some((matching, number)) = lists.claimed.pop()
        {
            let op = net.recv(1, matching, vec![0], ADD);
            assert_received(net, op, number);
        } else if rng.chance(10) && !lists.posted.is_empty() {
            let (op, _) = lists.posted.remove(rng.below(lists.posted.len() as u64) as usize);
            net.cancel(op);
            assert_fails(net, op, OpError::Cancelled);
        } else if rng.chance(send_percent) {
            let (peer, queue) = (rng.pick(&[0, 2]), rng.pick(&[0, 0, 5]));
            lists.send(net, Sent { peer, queue, tag: random_tag(&mut rng), number });
        } else {
            lists.post(net, Wanted::random(&mut rng));
        }
        assert_eq!(unexpected(net), lists.unexpected.len() + lists.claimed.len());
        max_posted = max_posted.max(lists.posted.len());
        max_unexpected = max_unexpected.max(lists.unexpected.len());
    }
    assert!(lists.posted.iter().all(|&(op, _)| !net.has_ended(op)));
    assert!(max_posted > 20 && max_unexpected > 20);
}
