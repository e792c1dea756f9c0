//! Broadcast and Reduce, a chunk at a time down or up a tree.

use super::{Job, copy};
use crate::Kind;
use crate::step::Buffer::{Input, Output, Scratch};
use crate::step::{Algorithm, Extent, Piece, Step, transfer};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Shape {
    /// The shallowest for one message, but the root sends every chunk once for each doubling.
    Binomial,
    /// Each rank has this many children. A chain sends every chunk just once, but is slow to fill.
    Fanout(u32),
}

pub(crate) struct Tree {
    job: Job,
    shape: Shape,
    chunk: u64,
}

impl Tree {
    /// Takes the shape that needs the fewest times of one chunk.
    pub fn new(job: Job) -> Self {
        let element = job.call.dtype.size() as u64;
        let chunk = (job.group.chunk / element).max(1) * element;
        let (chunks, rounds) = (job.call.bytes().div_ceil(chunk), u64::from(job.rounds()));
        let costs = [
            (chunks * rounds, Shape::Binomial),
            (chunks + u64::from(job.group.size).saturating_sub(2), Shape::Fanout(1)),
            (2 * (chunks + rounds), Shape::Fanout(2)),
        ];
        Self {
            job,
            shape: costs.iter().min_by_key(|cost| cost.0).map_or(Shape::Binomial, |cost| cost.1),
            chunk,
        }
    }

    pub fn name(&self) -> &'static str {
        match self.shape {
            Shape::Binomial => "binomial tree",
            Shape::Fanout(1) => "chain",
            Shape::Fanout(_) => "binary tree",
        }
    }

    fn children(&self) -> u32 {
        if let Shape::Fanout(children) = self.shape { children } else { self.job.rounds() }
    }

    fn parent(&self) -> Option<u32> {
        let before = self.job.place().checked_sub(1)?;
        Some(self.job.rank_in_place(if let Shape::Fanout(children) = self.shape {
            before / children
        } else {
            before & (before + 1)
        }))
    }

    /// From the smallest subtree to the largest. A rank with no child 0 has none.
    fn child(&self, index: u32) -> Option<u32> {
        let place = self.job.place();
        let child = match self.shape {
            Shape::Binomial if index >= place.trailing_zeros() => return None,
            Shape::Binomial => place + (1 << index),
            Shape::Fanout(children) => children * place + 1 + index,
        };
        (child < self.job.group.size).then(|| self.job.rank_in_place(child))
    }

    fn down(&self, step: u32, [input, output]: [Piece; 2]) -> Step {
        let turn = Step { label: 0, ..Step::in_order(step) };
        match (step, self.parent()) {
            (0, None) => Step { prepare: copy(input, output), ..turn },
            (0, Some(parent)) => Step { recv: transfer(parent, output), ..turn },
            _ => Step {
                send: self.child(self.children() - step).and_then(|child| transfer(child, output)),
                ..turn
            },
        }
    }

    fn up(&self, step: u32, [input, output]: [Piece; 2]) -> Step {
        let (turn, parent) = (Step { label: 0, ..Step::in_order(step) }, self.parent());
        let sum = match (parent, self.child(0)) {
            (None, _) => output,
            (_, None) => input,
            _ => Scratch.at(0..input.len),
        };
        match parent {
            _ if step < self.children() => Step {
                prepare: copy(input, sum).filter(|_| step == 0),
                recv: self.child(step).and_then(|child| transfer(child, sum)),
                reduce: self.job.reduction(),
                ..turn
            },
            Some(parent) => Step { send: transfer(parent, sum), ..turn },
            None => Step { then: self.job.division(sum), ..turn },
        }
    }
}

impl Algorithm for Tree {
    fn extent(&self) -> Extent {
        let bytes = self.job.call.bytes();
        let holds_a_sum = self.job.call.kind == Kind::Reduce && self.parent().and(self.child(0)).is_some();
        Extent {
            lanes: bytes.div_ceil(self.chunk),
            steps: self.children() + 1,
            labels: 1,
            scratch: if holds_a_sum { self.chunk.min(bytes) } else { 0 },
        }
    }

    fn step(&self, lane: u64, step: u32) -> Step {
        let pieces = [Input, Output]
            .map(|it| it.at(lane * self.chunk..((lane + 1) * self.chunk).min(self.job.call.bytes())));
        if self.job.call.kind == Kind::Broadcast { self.down(step, pieces) } else { self.up(step, pieces) }
    }
}
