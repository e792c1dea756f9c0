//! Precise reductions. Each block's owner gets it from every rank and reduces it in one go, so the order
//! is that of the ranks whatever the size, and nothing is rounded on the way.

use super::layout::Layout;
use super::{Job, copy};
use crate::step::Buffer::{Input, Output, Scratch};
use crate::step::{Algorithm, Extent, Local, Step, transfer};
use crate::{Finish, Kind};

/// A lane's steps are: collect from each rank, reduce, store, and then share with each rank.
pub(crate) struct Ordered {
    job: Job,
    layout: Layout,
}

impl Ordered {
    pub fn new(job: Job, block_bytes: u64) -> Self {
        Self { job, layout: Layout::new(&job, block_bytes) }
    }
}

impl Algorithm for Ordered {
    fn extent(&self) -> Extent {
        let halves = if self.job.call.kind == Kind::ReduceScatter { 1 } else { 2 };
        Extent {
            lanes: self.layout.lanes(),
            steps: halves * self.job.group.size + 2,
            labels: 2,
            scratch: self.layout.lane_bytes(),
        }
    }

    fn step(&self, lane: u64, step: u32) -> Step {
        let (job, rank, size) = (&self.job, self.job.group.rank, self.job.group.size);
        let block = |owner: u32| self.layout.blocks(lane, owner..owner + 1);
        let len = block(rank).end - block(rank).start;
        let slots =
            |first: u32, count: u32| Scratch.at(u64::from(first) * len..u64::from(first + count) * len);
        let wants_result = |rank| job.call.uses(rank)[1];
        if step < size {
            let (peer, free) = (job.partner(step), Step::free(step, 0));
            return match Input.at(block(peer)) {
                own if peer == rank => Step { prepare: copy(own, slots(rank, 1)), ..free },
                theirs => Step { send: transfer(peer, theirs), recv: transfer(peer, slots(peer, 1)), ..free },
            };
        }
        let late = Step { send_after: size, ..Step::default() };
        match step - size {
            0 => Step {
                then: Some(Local::Finish(slots(0, size), Finish::fold(job.call.dtype, job.call.op, size))),
                ..late
            },
            1 if job.call.kind == Kind::ReduceScatter => {
                Step { then: copy(slots(0, 1), Output.at(self.layout.run(lane))), ..late }
            }
            1 => Step {
                then: copy(slots(0, 1), Output.at(block(rank))).filter(|_| wants_result(rank)),
                ..late
            },
            round => {
                let peer = job.partner(round - 2);
                let send = transfer(peer, slots(0, 1)).filter(|_| peer != rank && wants_result(peer));
                let recv =
                    transfer(peer, Output.at(block(peer))).filter(|_| peer != rank && wants_result(rank));
                Step { send, recv, ..Step::free(step, 1) }
            }
        }
    }
}
