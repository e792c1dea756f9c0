//! ReduceScatter, AllGather, and AllReduce as one after the other. Each rank sends the least that it can.

use super::layout::Layout;
use super::{Job, copy};
use crate::Kind;
use crate::step::Buffer::{Input, Output, Scratch};
use crate::step::{Algorithm, Extent, Piece, Step, transfer};
use std::ops::Range;

/// Steps of a ring whose receives are posted at once.
const LOOKAHEAD: u32 = 8;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Route {
    /// A block at a time to the next rank, so what was just reduced is sent from the cache.
    Ring,
    /// Halving and doubling, for any number of ranks: of the blocks that a rank still holds, counted
    /// from its own, it sends the far half to the rank that owns the first of them.
    Halving,
}

/// A lane's steps are: load, the reducing half, divide, the gathering half, store.
pub(crate) struct Exchange {
    job: Job,
    route: Route,
    layout: Layout,
    reducing: u32,
    gathering: u32,
}

/// The blocks that go to one rank and come from another.
struct Round {
    to: (u32, Range<u32>),
    from: (u32, Range<u32>),
    /// How many steps before this one are of the same round.
    siblings: u32,
}

impl Exchange {
    /// Halving a buffer that has parts takes blocks of a whole part.
    pub fn new(job: Job, route: Route, block_bytes: u64) -> Self {
        // Blocks that wrap round the end of the buffer take a second step.
        let half = if route == Route::Ring { job.group.size - 1 } else { 2 * job.rounds() };
        let [reducing, gathering] = [Kind::AllGather, Kind::ReduceScatter]
            .map(|lacking| if job.call.kind == lacking { 0 } else { half });
        Self { job, route, layout: Layout::new(&job, block_bytes), reducing, gathering }
    }

    pub fn name(&self) -> &'static str {
        if self.route == Route::Ring { "ring" } else { "halving" }
    }

    /// Where blocks are reduced and gathered.
    fn work(&self, lane: u64, blocks: Range<u32>) -> Piece {
        match self.job.call.kind {
            Kind::ReduceScatter => Scratch.at(self.layout.packed(lane, blocks)),
            _ => Output.at(self.layout.blocks(lane, blocks)),
        }
    }

    fn round(&self, index: u32, gathering: bool) -> Round {
        let (job, size) = (&self.job, self.job.group.size);
        if self.route == Route::Ring {
            let block = |behind: u32| {
                let block = job.rank_at(-i64::from(index + behind + u32::from(!gathering)));
                block..block + 1
            };
            return Round { to: (job.rank_at(1), block(0)), from: (job.rank_at(-1), block(1)), siblings: 0 };
        }
        let (halvings, siblings) =
            (if gathering { job.rounds() - 1 - index / 2 } else { index / 2 }, index % 2);
        let (held, kept) = (size.div_ceil(1 << halvings), size.div_ceil(2 << halvings));
        let blocks = |first: u32| {
            let end = first + held - kept;
            if siblings == 0 { first..end.min(size) } else { 0..end.saturating_sub(size) }
        };
        let (ahead, behind) = (job.rank_at(kept.into()), job.rank_at(-i64::from(kept)));
        let (far, near) = ((ahead, blocks(ahead)), (behind, blocks(job.group.rank)));
        if gathering {
            Round { to: near, from: far, siblings }
        } else {
            Round { to: far, from: near, siblings }
        }
    }

    fn exchange(&self, lane: u64, step: u32, index: u32, gathering: bool) -> Step {
        let (Round { to, from, siblings }, is_ring) =
            (self.round(index, gathering), self.route == Route::Ring);
        let input = |blocks| Input.at(self.layout.blocks(lane, blocks));
        let (loads, target) = (is_ring && !gathering, self.work(lane, from.1.clone()));
        Step {
            label: index + if gathering { self.reducing } else { 0 },
            // Only halving reduces into a block twice, and must keep those in order.
            recv_after: if is_ring || gathering { step.saturating_sub(LOOKAHEAD) } else { step - siblings },
            prepare: loads.then(|| copy(input(from.1), target)).flatten(),
            recv: transfer(from.0, target),
            reduce: self.job.reduction().filter(|_| !gathering),
            send_after: step - siblings,
            send: transfer(to.0, if loads && index == 0 { input(to.1) } else { self.work(lane, to.1) }),
            ..Step::default()
        }
    }
}

impl Algorithm for Exchange {
    fn extent(&self) -> Extent {
        let scratch = if self.job.call.kind == Kind::ReduceScatter { self.layout.lane_bytes() } else { 0 };
        let labels = self.reducing + self.gathering;
        Extent { lanes: self.layout.lanes(), steps: labels + 3, labels, scratch }
    }

    fn step(&self, lane: u64, step: u32) -> Step {
        let (rank, size, kind) = (self.job.group.rank, self.job.group.size, self.job.call.kind);
        let (own, late) = (|| self.work(lane, rank..rank + 1), Step { send_after: step, ..Step::default() });
        match step {
            0 if kind == Kind::AllGather => {
                Step { prepare: copy(Input.at(self.layout.run(lane)), own()), ..late }
            }
            0 if self.route == Route::Halving => Step {
                prepare: copy(Input.at(self.layout.blocks(lane, 0..size)), self.work(lane, 0..size)),
                ..late
            },
            0 => late,
            _ if step <= self.reducing => self.exchange(lane, step, step - 1, false),
            _ if step == self.reducing + 1 => Step { then: self.job.division(own()), ..late },
            _ if step < self.reducing + self.gathering + 2 => {
                self.exchange(lane, step, step - self.reducing - 2, true)
            }
            _ if kind == Kind::ReduceScatter => {
                Step { then: copy(own(), Output.at(self.layout.run(lane))), ..late }
            }
            _ => late,
        }
    }
}
