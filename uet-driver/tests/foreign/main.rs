//! The driver against the strict peer of `uet_testkit`, which plays what is documented of other implementations.

mod closing;
mod liveness;
mod mixes;
mod targets;
mod verdicts;

use uet_testkit::strict::{Outcome, Pair, Verb, Work};

const DRIVER: usize = Pair::TESTED;
const PEER: usize = Pair::STRICT;

/// An operation of `from` on the start of the other host's region.
fn on_region(pair: &Pair, from: usize, verb: Verb, len: usize) -> Work {
    Work { key: pair.key(1 - from), ..Work::new(verb, vec![7; len]) }
}

/// Does such an operation, which must end well.
#[track_caller]
fn perform(pair: &mut Pair, from: usize, verb: Verb, len: usize) -> Outcome {
    let ticket = pair.post(from, on_region(pair, from, verb, len));
    pair.finish(from, ticket)
}
