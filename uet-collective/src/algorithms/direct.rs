//! AllToAll, Gather and Scatter, with each part going straight to its rank a chunk at a time.

use super::{Job, copy};
use crate::Kind;
use crate::step::Buffer::{Input, Output, Scratch};
use crate::step::{Algorithm, Buffer, Extent, Piece, Step, transfer};

/// Where each rank's part lies in a buffer.
pub(crate) enum Parts {
    Equal,
    /// The offset of each, and the end of the last.
    Unequal(Vec<u64>),
}

pub(crate) struct Direct {
    job: Job,
    /// Of the input and of the output.
    parts: [Parts; 2],
    chunk: u64,
    longest: u64,
    /// What is received replaces what is sent, which therefore leaves from the scratch.
    swaps: bool,
}

impl Direct {
    pub fn new(job: Job, parts: [Parts; 2], chunk: u64, in_place: bool) -> Self {
        let longest = |parts: &Parts| match parts {
            Parts::Equal => job.call.bytes(),
            Parts::Unequal(edges) => edges.windows(2).map(|edges| edges[1] - edges[0]).max().unwrap_or(0),
        };
        let longest = longest(&parts[0]).max(longest(&parts[1]));
        let chunk = chunk.next_multiple_of(job.call.dtype.size() as u64);
        Self { job, parts, chunk, longest, swaps: in_place && !job.call.kind.has_root() }
    }

    /// The lane's chunk of what goes to `peer`, or comes from it.
    fn chunk_of(&self, buffer: Buffer, lane: u64, peer: u32) -> Piece {
        let (side, bytes) = (usize::from(buffer == Output), self.job.call.bytes());
        let (start, end) = match &self.parts[side] {
            Parts::Unequal(edges) => (edges[peer as usize], edges[peer as usize + 1]),
            Parts::Equal if self.job.call.kind.holds_all_parts()[side] => {
                (u64::from(peer) * bytes, u64::from(peer + 1) * bytes)
            }
            Parts::Equal => (0, bytes),
        };
        buffer.at((start + lane * self.chunk).min(end)..(start + (lane + 1) * self.chunk).min(end))
    }

    fn talks_to_all(&self) -> bool {
        !self.job.call.kind.has_root() || self.job.place() == 0
    }
}

impl Algorithm for Direct {
    fn extent(&self) -> Extent {
        let size = self.job.group.size;
        let scratch = if self.swaps { u64::from(size) * self.chunk.min(self.longest) } else { 0 };
        Extent {
            lanes: self.longest.div_ceil(self.chunk),
            steps: if self.talks_to_all() { size } else { 1 },
            labels: 1,
            scratch,
        }
    }

    fn step(&self, lane: u64, step: u32) -> Step {
        let (job, free) = (&self.job, Step::free(step, 0));
        let peer = if self.talks_to_all() { job.partner(step) } else { job.call.root };
        let [input, output] = [Input, Output].map(|buffer| self.chunk_of(buffer, lane, peer));
        if peer == job.group.rank {
            return Step { prepare: copy(input, output), ..free };
        }
        if self.swaps {
            let start = u64::from(peer) * self.chunk.min(self.longest);
            let saved = Scratch.at(start..start + input.len);
            return Step {
                prepare: copy(input, saved),
                send: transfer(peer, saved),
                recv: transfer(peer, output),
                ..free
            };
        }
        let (sends, receives) = match job.call.kind {
            Kind::Gather => (!self.talks_to_all(), self.talks_to_all()),
            Kind::Scatter => (self.talks_to_all(), !self.talks_to_all()),
            _ => (true, true),
        };
        Step {
            send: transfer(peer, input).filter(|_| sends),
            recv: transfer(peer, output).filter(|_| receives),
            ..free
        }
    }
}
