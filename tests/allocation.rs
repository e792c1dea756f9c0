//! Steady state allocates nothing per packet. It has a program to itself, as it counts all threads.

mod support;

use stats_alloc::{INSTRUMENTED_SYSTEM, StatsAlloc};
use std::alloc::System;

#[global_allocator]
static ALLOCATOR: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

fn allocations() -> usize {
    ALLOCATOR.stats().allocations + ALLOCATOR.stats().reallocations
}

#[test]
fn packets_cost_no_allocations() {
    support::ranks(&support::config(2), |group| {
        for (count, calls) in [(2, 5000), (4 << 20, 10)] {
            let mut data = vec![0u32; count];
            let mut run = || (0..calls).for_each(|_| group.allreduce(&mut data, uet::ReduceOp::Sum).unwrap());
            run();
            let before = (allocations(), group.counters().data_packets);
            run();
            let (allocations, packets) = (allocations() - before.0, group.counters().data_packets - before.1);
            println!("{allocations} allocations for {packets} packets");
            // A queue may still reach a new greatest length now and then.
            assert!(packets >= 5000 && allocations < 50, "{allocations} allocations for {packets} packets");
            group.barrier().unwrap();
        }
    });
}
