//! What a collective is: independent lanes, each a sequence of steps, generated on demand.

use crate::allreduce::{Doubling, Ring};
use std::ops::Range;
use uet_core::{DType, Placement, ReduceOp};

/// The most ranks in a group. A ring's steps must fit a [`Label`](crate::Label).
pub const MAX_RANKS: u32 = 16_384;

/// One rank's place in a group. All ranks must give the same `size` and `chunk`.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Group {
    /// This rank.
    pub rank: u32,
    /// How many there are.
    pub size: u32,
    /// The bytes in one message of a pipelined algorithm.
    pub chunk: u64,
}

impl Group {
    /// Rank `rank` of `size`.
    ///
    /// # Panics
    /// Unless `rank < size <= MAX_RANKS`.
    pub fn new(rank: u32, size: u32) -> Self {
        assert!(rank < size && size <= MAX_RANKS, "rank {rank} of {size}");
        Self { rank, size, chunk: 256 << 10 }
    }
}

/// Some of the buffer, going to or coming from another rank.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Transfer {
    /// The other rank.
    pub peer: u32,
    /// Which bytes.
    pub bytes: Range<u64>,
}

/// A step's send starts when every earlier step of its lane has received.
#[derive(Default)]
pub(crate) struct Step {
    pub send: Option<Transfer>,
    pub recv: Option<(Transfer, Placement)>,
}

/// How the steps of a lane keep from writing to bytes that a send may still read.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Discipline {
    /// Each send is copied out, and only then is the same step's receive posted.
    CopyOut,
    /// Whatever overwrites sent bytes was computed from them, so its arrival proves their delivery.
    /// Receives may therefore be posted ahead.
    Causal,
}

pub(crate) trait Algorithm {
    fn discipline(&self) -> Discipline;
    fn lanes(&self) -> u64;
    fn steps(&self) -> u32;
    fn step(&self, lane: u64, step: u32) -> Step;
}

enum Choice {
    Doubling(Doubling),
    Ring(Ring),
}

/// One rank's part in one collective call.
pub struct Schedule(Choice);

impl Schedule {
    /// An in-place AllReduce of `count` elements, by the algorithm that suits its size.
    pub fn allreduce(group: Group, count: u64, dtype: DType, op: ReduceOp) -> Self {
        // Doubling sends the buffer log2(ranks) times, and a ring under twice in 2(ranks - 1) steps.
        let small = if group.size == 2 { group.chunk } else { group.chunk / 4 };
        if count * dtype.size() as u64 <= small {
            Self::allreduce_by_doubling(group, count, dtype, op)
        } else {
            Self::allreduce_by_ring(group, count, dtype, op)
        }
    }

    /// Recursive doubling: the fewest steps.
    pub fn allreduce_by_doubling(group: Group, count: u64, dtype: DType, op: ReduceOp) -> Self {
        Self(Choice::Doubling(Doubling::new(
            group,
            count * dtype.size() as u64,
            Placement::Reduce(dtype, op),
        )))
    }

    /// A pipelined ring: the fewest bytes.
    pub fn allreduce_by_ring(group: Group, count: u64, dtype: DType, op: ReduceOp) -> Self {
        Self(Choice::Ring(Ring::new(group, count, dtype, op)))
    }

    /// No rank finishes this before all have started it.
    pub fn barrier(group: Group) -> Self {
        Self(Choice::Doubling(Doubling::new(group, 0, Placement::Copy)))
    }

    pub(crate) fn algorithm(&self) -> &dyn Algorithm {
        match &self.0 {
            Choice::Doubling(algorithm) => algorithm,
            Choice::Ring(algorithm) => algorithm,
        }
    }
}
