//! Gather and Scatter of small parts among many ranks: up or down a binomial tree, each rank holding
//! the parts of its subtree, so that the root handles few messages.

use super::{Job, copy};
use crate::Kind;
use crate::step::Buffer::{Input, Output, Scratch};
use crate::step::{Algorithm, Buffer, Extent, Piece, Step, transfer};
use std::ops::Range;

/// Gathering takes these steps: the rank's own part, each child's, and two to pass them on. The
/// root needs both, to turn them from its own order into the ranks'. Scattering is the reverse.
pub(crate) struct Subtrees(pub Job);

enum Other {
    Rank(u32),
    Here(Piece),
}

impl Subtrees {
    /// How many ranks hang from this place, with itself.
    fn span(&self, place: u32) -> u32 {
        (1 << place.trailing_zeros().min(self.0.rounds())).min(self.0.group.size - place)
    }

    fn parts(&self, buffer: Buffer, parts: Range<u32>) -> Piece {
        buffer.at(u64::from(parts.start) * self.0.call.bytes()..u64::from(parts.end) * self.0.call.bytes())
    }

    /// Some of the subtree's parts, and where else they are or go.
    fn leg(&self, index: u32, [single, whole]: [Buffer; 2]) -> Option<(Range<u32>, Other)> {
        let (job, place, rounds) = (&self.0, self.0.place(), self.0.rounds());
        let (size, root) = (job.group.size, job.call.root);
        match index.checked_sub(rounds + 1) {
            None if index == 0 => Some((0..1, Other::Here(self.parts(single, 0..1)))),
            None => {
                let distance = Some(1 << (index - 1)).filter(|&distance| distance < self.span(place))?;
                Some((
                    distance..distance + self.span(place + distance),
                    Other::Rank(job.rank_in_place(place + distance)),
                ))
            }
            Some(0) if place > 0 => {
                Some((0..self.span(place), Other::Rank(job.rank_in_place(place & (place - 1)))))
            }
            Some(0) => Some((0..size - root, Other::Here(self.parts(whole, root..size)))),
            Some(_) => (place == 0).then(|| (size - root..size, Other::Here(self.parts(whole, 0..root)))),
        }
    }
}

impl Algorithm for Subtrees {
    fn extent(&self) -> Extent {
        let scratch = u64::from(self.span(self.0.place())) * self.0.call.bytes();
        Extent { lanes: 1, steps: self.0.rounds() + 3, labels: 1, scratch }
    }

    fn step(&self, _: u64, step: u32) -> Step {
        let (gathers, rounds) = (self.0.call.kind == Kind::Gather, self.0.rounds());
        let (index, buffers) =
            if gathers { (step, [Input, Output]) } else { (rounds + 2 - step, [Output, Input]) };
        let late = Step { send_after: step, ..Step::default() };
        let Some((parts, other)) = self.leg(index, buffers) else { return late };
        let held = self.parts(Scratch, parts);
        match (other, gathers == (index <= rounds)) {
            (Other::Here(from), true) => Step { prepare: copy(from, held), ..late },
            (Other::Rank(peer), true) => Step { recv: transfer(peer, held), ..late },
            (Other::Here(to), false) => Step { then: copy(held, to), ..late },
            (Other::Rank(peer), false) => Step { send: transfer(peer, held), ..late },
        }
    }
}
