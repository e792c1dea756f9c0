//! Operations of every kind between the hosts of a [`Pair`], and what must come of them.

use super::pair::MAX_WAIT;
use super::{Failure, Outcome, Pair, Plan, Station, Ticket, Unexpected, Verb, Work};
use crate::{MILLISECOND, Rng};
use uet_core::Nanos;
use uet_core::wire::ReturnCode;

/// The first word of a region, which every fetching sum adds to.
const COUNTER: usize = 0;

/// An operation that has been started and has not been judged.
struct Started {
    plan: Plan,
    ticket: Ticket,
    work: Work,
    /// What the target's region had at its place before, and must have afterwards.
    before: Vec<u8>,
    after: Vec<u8>,
}

/// The receive of one send.
struct Receive {
    send: Ticket,
    tag: Option<u64>,
    due: Nanos,
    ticket: Option<Ticket>,
    /// The send's data. An untagged receive may get another's.
    data: Vec<u8>,
    is_ordered: bool,
}

/// What the other host does to one host.
#[derive(Default)]
struct Side {
    /// Its region once all is done, and how much of that has been used.
    expected: Vec<u8>,
    used: usize,
    receives: Vec<Receive>,
    /// Its waits for immediate values, and the values written.
    waits: Vec<Ticket>,
    immediates: Vec<u64>,
    /// What the counter was before each fetching sum.
    fetched: Vec<u64>,
}

/// Starts operations, and panics unless each does what it must, whatever the network does to their packets.
/// Time must pass only in its own calls, as it judges each operation at the moment that it ends.
pub struct Workload {
    sides: [Side; 2],
    started: Vec<Started>,
    rng: Rng,
    /// How many sends of a strict peer's ended before their receives.
    stashed: u64,
}

impl Workload {
    /// For a pair that has done nothing yet.
    pub fn new(pair: &Pair, seed: u64) -> Self {
        let side =
            |host| Side { expected: pair.read(host, 0, Pair::REGION), used: COUNTER + 8, ..Side::default() };
        Self { sides: [0, 1].map(side), started: Vec::new(), rng: Rng::new(seed), stashed: 0 }
    }

    /// Starts `count` random operations over some milliseconds, and verifies them. Returns as [`Workload::verify`].
    pub fn run_random(pair: &mut Pair, seed: u64, count: usize) -> u64 {
        let (mut workload, mut rng) = (Self::new(pair, !seed), Rng::new(seed));
        for _ in 0..count {
            workload.start(pair, Plan::random(&mut rng));
            workload.run_for(pair, rng.pick(&[0, 0, 0, 30_000, 200_000, 2 * MILLISECOND]));
        }
        workload.verify(pair)
    }

    /// Starts one operation, and has the other host do its part.
    pub fn start(&mut self, pair: &mut Pair, plan: Plan) {
        let to = 1 - plan.from;
        let side = &mut self.sides[to];
        // The last word stays unused, so that there is always a next one to compare with.
        let (unique, room) = (self.rng.below(u64::MAX), Pair::REGION - 8 - side.used);
        let word = u64::from_le_bytes(side.expected.as_chunks().0[side.used / 8]);
        let (verb, len) = plan.verb(unique, word, room);
        let mut work = Work::new(verb, self.rng.bytes(len));
        (work.is_ordered, work.is_delivery_complete) = (plan.is_ordered, plan.is_delivery_complete);
        let (mut before, mut after) = (Vec::new(), Vec::new());
        if !matches!(verb, Verb::Send(_)) {
            work.key = pair.key(to) ^ u64::from(plan.has_bad_key) << 20;
        }
        if !matches!(verb, Verb::Send(_) | Verb::FetchSum(_)) {
            let place = &mut side.expected[side.used..][..len];
            (work.offset, before) = (side.used as u64, place.to_vec());
            if !plan.has_bad_key {
                apply(&work, place);
            }
            after = place.to_vec();
            side.used += len.next_multiple_of(8);
        }
        if let (Verb::Write(Some(immediate)), false) = (verb, plan.has_bad_key) {
            side.immediates.push(immediate);
            side.waits.push(pair.post(to, Work::new(Verb::AwaitImmediate, Vec::new())));
        }
        let ticket = pair.post(plan.from, work.clone());
        if let Verb::Send(tag) = verb {
            let (due, data) = (pair.net.now + plan.receive_delay, work.data.clone());
            side.receives.push(Receive {
                send: ticket,
                tag,
                due,
                ticket: None,
                data,
                is_ordered: plan.is_ordered,
            });
        }
        self.started.push(Started { plan, ticket, work, before, after });
        self.post_due_receives(pair);
    }

    /// Lets time pass.
    pub fn run_for(&mut self, pair: &mut Pair, time: Nanos) {
        let until = pair.net.now + time;
        while pair.net.now < until {
            self.step(pair, until);
        }
    }

    /// Runs until all has ended, and verifies it. Returns how many of a strict peer's sends were found stashed.
    pub fn verify(mut self, pair: &mut Pair) -> u64 {
        let limit = pair.net.now + MAX_WAIT;
        while !self.started.is_empty() || self.next_receive().is_some() {
            let plans = self.started.iter().map(|started| (started.ticket, started.plan));
            pair.require(pair.net.now < limit, format_args!("these hang: {:?}", Vec::from_iter(plans)));
            self.step(pair, limit);
        }
        for (host, side) in self.sides.iter_mut().enumerate() {
            side.verify_messages(pair, host);
            side.verify_memory(pair, host);
        }
        // Whatever was executed twice would end one of these.
        let mut spares = Vec::new();
        for (host, side) in self.sides.iter().enumerate() {
            let verbs = side.receives.iter().map(|it| Verb::Receive(it.tag)).chain([Verb::AwaitImmediate]);
            spares.extend(verbs.map(|verb| (host, verb, pair.post(host, Work::new(verb, Vec::new())))));
        }
        pair.net.run_for(20 * MILLISECOND);
        for (host, verb, ticket) in spares {
            pair.require(
                pair.outcome(host, ticket).is_none(),
                format_args!("host {host} has one {verb:?} too many"),
            );
        }
        self.stashed
    }

    fn step(&mut self, pair: &mut Pair, limit: Nanos) {
        pair.net.step(self.next_receive().map_or(limit, |due| due.min(limit)));
        for started in std::mem::take(&mut self.started) {
            match pair.outcome(started.plan.from, started.ticket) {
                Some(outcome) => self.judge(pair, &started, outcome),
                None => self.started.push(started),
            }
        }
        self.post_due_receives(pair);
    }

    fn next_receive(&self) -> Option<Nanos> {
        self.sides
            .iter()
            .flat_map(|side| &side.receives)
            .filter(|it| it.ticket.is_none())
            .map(|it| it.due)
            .min()
    }

    fn post_due_receives(&mut self, pair: &mut Pair) {
        for (host, side) in self.sides.iter_mut().enumerate() {
            for receive in &mut side.receives {
                if receive.ticket.is_none() && receive.due <= pair.net.now {
                    let capacity = if receive.tag.is_some() { receive.data.len() } else { Plan::MAX_LEN };
                    receive.ticket =
                        Some(pair.post(host, Work::new(Verb::Receive(receive.tag), vec![0; capacity])));
                }
            }
        }
    }

    /// An operation that has only just ended must have had its effect already.
    fn judge(&mut self, pair: &Pair, started: &Started, outcome: &Outcome) {
        let Started { plan, ticket, work, before, after } = started;
        let require =
            |holds, what: &str| pair.require(holds, format_args!("operation {ticket} {what}: {plan:?}"));
        let (to, is_send) = (1 - plan.from, matches!(work.verb, Verb::Send(_)));
        if is_too_doubtful_to_retry(pair, started, outcome) {
            // A strict peer refuses all of a message or none, so the region must be as it was.
            self.sides[to].expected[work.offset as usize..][..before.len()].copy_from_slice(before);
            return;
        }
        let expected = (plan.has_bad_key && !is_send).then_some(Failure::Code(ReturnCode::BAD_MKEY));
        require(outcome.failure == expected, &format!("ended with {:?}", outcome.failure));
        require(pair.read(to, work.offset as usize, after.len()) == *after, "ended before it had landed");
        match work.verb {
            _ if expected.is_some() => {}
            Verb::Read => require(outcome.data == *before, "read the wrong data"),
            Verb::Swap { .. } => require(outcome.value.to_le_bytes() == **before, "fetched the wrong value"),
            Verb::FetchSum(_) => self.sides[to].fetched.push(outcome.value),
            Verb::Send(Some(_)) => {
                let receive = self.sides[to].receives.iter().find(|it| it.send == *ticket);
                if receive.and_then(|it| pair.outcome(to, it.ticket?)).is_some() {
                    return;
                }
                // A driver stashes even an expected message while an earlier one is missing.
                let is_strict = |host| matches!(pair.net[host], Station::Strict(_));
                let may_stash = !is_strict(to) || pair.variant.unexpected == Unexpected::Buffer;
                require(may_stash && !plan.is_delivery_complete, "ended before its receive");
                if is_strict(plan.from) {
                    require(outcome.was_unexpected, "was stashed, and not reported with list=1");
                    self.stashed += 1;
                }
            }
            _ => {}
        }
    }
}

impl Side {
    fn verify_messages(&self, pair: &mut Pair, host: usize) {
        let mut untagged = Vec::new();
        for receive in &self.receives {
            let ticket = receive.ticket.expect("all have been posted");
            let data = pair.finish(host, ticket).data;
            match receive.tag {
                Some(_) => {
                    pair.require(data == receive.data, format_args!("send {} is damaged", receive.send))
                }
                None => untagged.push((ticket, data)),
            }
        }
        // Tickets count up, so this is the order of posting.
        untagged.sort_unstable();
        let mut received: Vec<_> = untagged.iter().map(|(_, data)| data).collect();
        let sends = || self.receives.iter().filter(|it| it.tag.is_none());
        let mut rest = received.iter();
        for send in sends().filter(|it| it.is_ordered) {
            let is_in_order = rest.any(|&data| *data == send.data);
            pair.require(is_in_order, format_args!("ordered send {} is damaged or out of order", send.send));
        }
        let mut sent: Vec<_> = sends().map(|it| &it.data).collect();
        sent.sort_unstable();
        received.sort_unstable();
        pair.require(sent == received, format_args!("host {host} has the wrong untagged messages"));
    }

    fn verify_memory(&mut self, pair: &mut Pair, host: usize) {
        let mut immediates: Vec<_> = self.waits.iter().map(|&wait| pair.finish(host, wait).value).collect();
        immediates.sort_unstable();
        self.immediates.sort_unstable();
        pair.require(
            immediates == self.immediates,
            format_args!("host {host} has the wrong immediate values"),
        );

        let counter = &mut self.expected.as_chunks_mut().0[COUNTER / 8];
        let (first, count) = (u64::from_le_bytes(*counter), self.fetched.len() as u64);
        *counter = first.wrapping_add(count).to_le_bytes();
        let has_each_once = (0..count).all(|step| self.fetched.contains(&first.wrapping_add(step)));
        pair.require(has_each_once, format_args!("host {host} did not execute each fetch once"));
        let is_exact = pair.read(host, 0, Pair::REGION) == self.expected;
        pair.require(is_exact, format_args!("the region of host {host} is wrong"));
    }
}

/// Once a refusal has been lost or overtaken, a driver cannot know that no packet of an unordered atomic was applied.
/// It then reports the peer's code, since another attempt might add twice.
fn is_too_doubtful_to_retry(pair: &Pair, Started { plan, work, .. }: &Started, outcome: &Outcome) -> bool {
    let counts = pair.net.fault_counts;
    matches!(outcome.failure, Some(Failure::Code(ReturnCode::BAD_GENERATION | ReturnCode::DISABLED_GEN)))
        && matches!((&pair.net[plan.from], work.verb), (Station::Product(_), Verb::Sum))
        && !plan.is_ordered
        && work.data.len() > pair.variant.payload_size
        && counts.lost + counts.delayed + counts.trimmed + counts.corrupted > 0
}

/// What an operation makes of its place in a region.
fn apply(work: &Work, place: &mut [u8]) {
    match work.verb {
        Verb::Write(_) => place.copy_from_slice(&work.data),
        Verb::Swap { compare, swap } if *place == compare.to_le_bytes() => {
            place.copy_from_slice(&swap.to_le_bytes())
        }
        Verb::Sum => {
            for (element, operand) in place.as_chunks_mut().0.iter_mut().zip(work.data.as_chunks().0) {
                *element =
                    u64::from_le_bytes(*element).wrapping_add(u64::from_le_bytes(*operand)).to_le_bytes();
            }
        }
        _ => {}
    }
}
