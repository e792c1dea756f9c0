//! What a runtime asks of an endpoint, between two threads on loopback. Each figure is a ratio of runs that take turns.
//!
//! `cargo bench --bench endpoint [pages] [blocking] [receives]`

#[path = "../tests/support/mod.rs"]
mod support;

use std::time::{Duration, Instant};
use uet::{Access, Buffer, Config, Endpoint, Matching, Operation, Target};

const ROUNDS: usize = 9;
const MIB: usize = 1 << 20;

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

/// Keeps `depth` operations under way until `count` have ended. Returns the seconds that this took.
fn stream(
    endpoint: &Endpoint,
    count: usize,
    depth: usize,
    make: impl Fn(usize) -> Operation<'static>,
) -> f64 {
    let (mut batch, mut results, mut completions) = (Vec::new(), Vec::new(), Vec::new());
    let (mut posted, mut ended, start) = (0, 0, Instant::now());
    while ended < count {
        while posted < count.min(ended + depth) {
            batch.push((make(posted), 0));
            posted += 1;
        }
        endpoint.post_batch(&mut batch, &mut results).unwrap();
        assert!(results.drain(..).all(|result| result.is_ok()));
        ended += endpoint.wait(&mut completions, depth, None).unwrap();
        assert!(completions.drain(..).all(|completion| completion.error.is_none()));
    }
    start.elapsed().as_secs_f64()
}

/// Scattered pages of a pool, beside large writes of the same pool.
fn pages() {
    const POOL: usize = 64 * MIB;
    const PAGE: usize = 64 << 10;
    const TOTAL: usize = 512 * MIB;
    let [(a, to_b), (b, _)] = support::pair(&Config::default());
    let local = a.register_owned(memmap2::MmapMut::map_anon(POOL).unwrap(), Access::new()).unwrap();
    local.write(0, &vec![1; POOL]).unwrap();
    let remote = b.register(vec![2; POOL], Access::new().read().write()).unwrap();
    let key = remote.key();
    let seconds = |len: usize, depth: usize, make: fn(uet::Remote, Buffer<'static>) -> Operation<'static>| {
        stream(&a, TOTAL / len, depth, |index| {
            // An odd multiplier visits every page of the pool, in no simple order.
            let offset = index * 389 * len % POOL;
            make(Target::new(to_b).at(key, offset as u64), local.span(offset, len))
        })
    };
    let rounds: Vec<_> = (0..ROUNDS)
        .map(|_| {
            [
                seconds(16 * MIB, 2, Operation::write),
                seconds(PAGE, 64, Operation::write),
                seconds(PAGE, 64, Operation::read),
            ]
        })
        .collect();
    for (index, name) in
        ["16 MiB writes", "64 KiB writes, 64 in flight", "64 KiB reads, 64 in flight"].iter().enumerate()
    {
        let rate = median(rounds.iter().map(|round| TOTAL as f64 * 8e-9 / round[index]).collect());
        let share = median(rounds.iter().map(|round| round[0] / round[index]).collect());
        println!("{name}: {rate:.1} Gb/s, {:.0}% of the large writes' rate", 100.0 * share);
    }
}

/// A small send that is posted just after a large write to the same peer.
fn blocking() {
    const LARGE: usize = 512 * MIB;
    let [(a, to_b), (b, _)] = support::pair(&Config::default());
    let local = a.register(vec![1; LARGE], Access::new()).unwrap();
    let remote = b.register(vec![2; LARGE], Access::new().write()).unwrap();
    for (name, channel) in [("the same channel", 0), ("another channel", 1)] {
        let round = |_| {
            let (receive, start) = (b.recv_async(Matching::untagged(), vec![0; 9]), Instant::now());
            let write =
                a.submit(Operation::write(Target::new(to_b).at(remote.key(), 0), local.span(0, LARGE)));
            a.submit(Operation::send(to_b, None, b"123456789").channel(channel)).wait().unwrap();
            receive.wait().unwrap();
            let small = start.elapsed();
            write.wait().unwrap();
            [small, start.elapsed()].map(|time| time.as_secs_f64())
        };
        let rounds: Vec<_> = (0..ROUNDS).map(round).collect();
        println!(
            "9 bytes behind 512 MiB, on {name}: {:.2} ms, {:.2}% of the write's time",
            1e3 * median(rounds.iter().map(|[small, _]| *small).collect()),
            100.0 * median(rounds.iter().map(|[small, large]| small / large).collect())
        );
    }
}

/// Posts `count` receives, matches half of them from the last backwards, and drops the others.
fn post_match_and_drop(count: u64) -> Duration {
    let [(a, to_b), (b, from_a)] = support::pair(&Config::default());
    let start = Instant::now();
    let receive = |tag| b.submit(Operation::recv(Matching::tag(tag).from(from_a), Buffer::empty()));
    let mut dropped: Vec<_> = (0..count).map(receive).collect();
    let matched = dropped.split_off(count as usize / 2);
    stream(&a, matched.len(), 64, |index| Operation::send(to_b, Some(count - 1 - index as u64), &[]));
    for receive in matched {
        receive.wait().unwrap();
    }
    drop(dropped);
    start.elapsed()
}

fn receives() {
    let rounds: Vec<_> = (0..ROUNDS)
        .map(|_| [10_000, 100_000].map(|count| post_match_and_drop(count).as_secs_f64()))
        .collect();
    println!(
        "posting, matching and dropping 100,000 receives: {:.0} ms, {:.1} times what 10,000 take",
        1e3 * median(rounds.iter().map(|[_, many]| *many).collect()),
        median(rounds.iter().map(|[few, many]| many / few).collect())
    );
}

fn main() {
    let chosen: Vec<_> = std::env::args().skip(1).filter(|argument| !argument.starts_with('-')).collect();
    let sections: [(&str, fn()); 3] = [("pages", pages), ("blocking", blocking), ("receives", receives)];
    for (name, run) in sections {
        if chosen.is_empty() || chosen.iter().any(|it| it == name) {
            run();
        }
    }
}
