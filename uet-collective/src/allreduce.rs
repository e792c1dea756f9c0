//! AllReduce algorithms. In each, the order of every element's reduction is fixed by the schedule,
//! so results are bit-identical on all ranks and from run to run.

use crate::schedule::{Algorithm, Discipline, Step};
use crate::{Group, Transfer};
use uet_core::{DType, Placement, ReduceOp};

/// Ranks exchange their whole buffers with partners at distances 1, 2, 4 and so on. Those beyond
/// the largest power of two hand their data in first and get the result last.
pub(crate) struct Doubling {
    group: Group,
    bytes: u64,
    reduce: Placement,
}

impl Doubling {
    pub fn new(group: Group, bytes: u64, reduce: Placement) -> Self {
        Self { group, bytes, reduce }
    }
}

impl Algorithm for Doubling {
    fn discipline(&self) -> Discipline {
        Discipline::CopyOut
    }

    fn lanes(&self) -> u64 {
        1
    }

    fn steps(&self) -> u32 {
        self.group.size.ilog2() + 2
    }

    fn step(&self, _: u64, step: u32) -> Step {
        let Group { rank, size, .. } = self.group;
        let core = 1 << size.ilog2();
        let with = |peer| Some(Transfer { peer, bytes: 0..self.bytes }).filter(|_| peer < size);
        let send = |peer| Step { send: with(peer), recv: None };
        let recv = |peer, placement| Step { send: None, recv: with(peer).zip(Some(placement)) };
        match (rank < core, step == 0, step == self.steps() - 1) {
            (false, true, _) => send(rank - core),
            (true, true, _) => recv(rank + core, self.reduce),
            (true, _, true) => send(rank + core),
            (false, _, true) => recv(rank - core, Placement::Copy),
            (false, ..) => Step::default(),
            (true, ..) => {
                let partner = rank ^ 1 << (step - 1);
                Step { send: with(partner), ..recv(partner, self.reduce) }
            }
        }
    }
}

/// Each lane is a slice of one chunk per rank. Its chunks go round the ring twice: being reduced,
/// then being copied. A slice is small enough that what was just reduced is sent from the cache.
pub(crate) struct Ring {
    group: Group,
    count: u64,
    element: u64,
    /// Elements in a full slice.
    slice: u64,
    reduce: Placement,
}

impl Ring {
    pub fn new(group: Group, count: u64, dtype: DType, op: ReduceOp) -> Self {
        let element = dtype.size() as u64;
        let slice = (group.chunk / element).max(1) * u64::from(group.size);
        Self { group, count, element, slice, reduce: Placement::Reduce(dtype, op) }
    }
}

impl Algorithm for Ring {
    fn discipline(&self) -> Discipline {
        Discipline::Causal
    }

    fn lanes(&self) -> u64 {
        self.count.div_ceil(self.slice).max(1)
    }

    fn steps(&self) -> u32 {
        2 * (self.group.size - 1)
    }

    fn step(&self, lane: u64, step: u32) -> Step {
        let Group { rank, size, .. } = self.group;
        let start = lane * self.slice;
        let len = self.slice.min(self.count - start);
        let edge = |chunk: u32| (start + len * u64::from(chunk) / u64::from(size)) * self.element;
        let chunk_behind = |distance: u32| {
            let chunk = (rank + 2 * size - distance) % size;
            edge(chunk)..edge(chunk + 1)
        };
        let placement = if step < size - 1 { self.reduce } else { Placement::Copy };
        Step {
            send: Some(Transfer { peer: (rank + 1) % size, bytes: chunk_behind(step) }),
            recv: Some((
                Transfer { peer: (rank + size - 1) % size, bytes: chunk_behind(step + 1) },
                placement,
            )),
        }
    }
}
