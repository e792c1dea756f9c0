//! Cutting a buffer into lanes, and each lane into a block for each rank.

use super::Job;
use std::ops::Range;

#[derive(Clone, Copy)]
pub(super) struct Layout {
    ranks: u64,
    element: u64,
    count: u64,
    /// The buffer has a part for each rank, and a lane takes a block of every part. Otherwise a lane
    /// is one run of the buffer, cut as evenly as can be.
    parted: bool,
    /// Elements in a full block.
    block: u64,
}

impl Layout {
    pub fn new(job: &Job, block_bytes: u64) -> Self {
        let (element, parted) = (job.call.dtype.size() as u64, job.call.kind.holds_all_parts() != [false; 2]);
        let (ranks, count) = (job.group.size.into(), job.call.count);
        let layout = Self { ranks, element, count, parted, block: (block_bytes / element).max(1) };
        Self { block: layout.block.min(if parted { count } else { count.div_ceil(ranks) }).max(1), ..layout }
    }

    fn per_lane(&self) -> u64 {
        if self.parted { self.block } else { self.block * self.ranks }
    }

    pub fn lanes(&self) -> u64 {
        self.count.div_ceil(self.per_lane())
    }

    /// The most bytes of a lane.
    pub fn lane_bytes(&self) -> u64 {
        self.block * self.ranks * self.element
    }

    /// The lane's bytes within one part, or within a buffer that has none.
    pub fn run(&self, lane: u64) -> Range<u64> {
        lane * self.per_lane() * self.element..((lane + 1) * self.per_lane()).min(self.count) * self.element
    }

    /// Where blocks lie in the buffer. Several of a parted buffer adjoin only if there is one lane.
    pub fn blocks(&self, lane: u64, blocks: Range<u32>) -> Range<u64> {
        let (run, packed) = (self.run(lane), self.packed(lane, blocks.clone()));
        let start = run.start
            + if self.parted { u64::from(blocks.start) * self.count * self.element } else { packed.start };
        start..start + (packed.end - packed.start)
    }

    /// Where they lie when the lane's blocks are put end to end.
    pub fn packed(&self, lane: u64, blocks: Range<u32>) -> Range<u64> {
        let run = self.run(lane);
        let len = run.end - run.start;
        let edge = |block: u32| {
            let scaled = len * u64::from(block);
            if self.parted { scaled } else { scaled / (self.element * self.ranks) * self.element }
        };
        edge(blocks.start)..edge(blocks.end)
    }
}
