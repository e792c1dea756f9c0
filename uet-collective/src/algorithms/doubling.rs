//! Recursive doubling: the fewest steps, for barriers and small AllReduces.

use super::{Job, copy};
use crate::Transfer;
use crate::step::Buffer::{Input, Output};
use crate::step::{Algorithm, Extent, Step};

/// Ranks exchange their whole buffers with partners at distances 1, 2, 4 and so on. Those beyond
/// the largest power of two hand their data in first and get the result last.
pub(crate) struct Doubling(pub Job);

impl Algorithm for Doubling {
    fn extent(&self) -> Extent {
        let steps = self.0.group.size.ilog2() + 2;
        Extent { lanes: 1, steps, labels: steps, scratch: 0 }
    }

    fn step(&self, _: u64, step: u32) -> Step {
        let (job, rank, size) = (&self.0, self.0.group.rank, self.0.group.size);
        let (core, [input, output]) =
            (1 << size.ilog2(), [Input, Output].map(|it| it.at(0..job.call.bytes())));
        // Even with no bytes, as a barrier is nothing else.
        let with = |peer, piece| (peer < size).then_some(Transfer { peer, piece });
        let (outsider, turn) = (rank ^ core, Step::in_order(step));
        match (rank < core, step == 0, step == size.ilog2() + 1) {
            (false, true, _) => Step { send: with(outsider, input), ..turn },
            (true, true, _) => Step {
                prepare: copy(input, output),
                recv: with(outsider, output),
                reduce: job.reduction(),
                ..turn
            },
            (true, _, true) => Step { then: job.division(output), send: with(outsider, output), ..turn },
            (false, _, true) => Step { recv: with(outsider, output), ..turn },
            (false, ..) => turn,
            (true, ..) => {
                let both = with(rank ^ 1 << (step - 1), output);
                Step { send: both, recv: both, reduce: job.reduction(), overwrites: true, ..turn }
            }
        }
    }
}
