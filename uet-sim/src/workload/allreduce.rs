//! An AllReduce in each group of hosts, by the schedule that the library would choose.

use super::Workload;
use crate::payloads::Contents;
use crate::report::FlowStats;
use crate::simulation::{Nics, Post};
use uet_collective::{
    Buffers, Descriptor, Finish, Group, Kind, Label, Piece, Run, Schedule, Token, Transfer, Transport,
};
use uet_core::{DType, OpId, Placement, Span};

/// The id of every send of a copy. No token has this value, as the schedule does not wait for such sends.
const COPY: OpId = OpId(u64::MAX);

pub(super) struct AllReduce<'a> {
    hosts: &'a [u32],
    /// How many ranks in a row form one group.
    group_size: usize,
    /// The bytes of a pipelined message. It grows with the planes, so that it takes as long to send.
    chunk: u64,
    size: u64,
    /// Each rank's schedule and buffer, while it runs.
    runs: Vec<Option<(Run, Span)>>,
    /// Each host's rank.
    ranks: Vec<u32>,
    expected: Option<Vec<u8>>,
}

impl<'a> AllReduce<'a> {
    pub fn new(hosts: &'a [u32], group_size: usize, size: u64, planes: u32) -> Self {
        let mut ranks = vec![0; hosts.iter().max().map_or(0, |&host| host as usize + 1)];
        for (rank, &host) in hosts.iter().enumerate() {
            ranks[host as usize] = rank as u32;
        }
        Self {
            hosts,
            group_size,
            chunk: Group::new(0, 1).chunk * u64::from(planes),
            size,
            runs: hosts.iter().map(|_| None).collect(),
            ranks,
            expected: None,
        }
    }

    fn advance(&mut self, rank: u32, hosts: &mut dyn Nics, stats: &mut FlowStats) {
        let Some((run, buffer)) = &mut self.runs[rank as usize] else { return };
        let buffer = *buffer;
        if !run.advance(&mut RankTransport {
            host: self.hosts[rank as usize],
            peers: &self.hosts[rank as usize / self.group_size * self.group_size..],
            buffers: Buffers::new(buffer, buffer, buffer.part(0, 0)),
            hosts,
        }) {
            return;
        }
        self.runs[rank as usize] = None;
        let result = hosts.free(self.hosts[rank as usize], buffer.region);
        if result.is_none_or(|bytes| bytes == self.expected()) {
            stats.finishes.push(hosts.now());
        } else {
            stats.fail(format!("rank {rank} has a wrong sum: please report this"));
        }
    }

    fn expected(&mut self) -> &[u8] {
        self.expected.get_or_insert_with(|| {
            let mut sums = vec![0u32; self.size as usize / 4];
            for rank in 0..self.group_size as u32 {
                let bytes = Contents::Pattern(rank).bytes(self.size);
                for (sum, &word) in sums.iter_mut().zip(bytes.as_chunks().0) {
                    *sum = sum.wrapping_add(u32::from_le_bytes(word));
                }
            }
            sums.into_iter().flat_map(u32::to_le_bytes).collect()
        })
    }
}

impl Workload for AllReduce<'_> {
    fn start(&mut self, rank: u32, hosts: &mut dyn Nics, stats: &mut FlowStats) {
        let mut group = Group::new(rank % self.group_size as u32, self.group_size as u32);
        group.chunk = self.chunk;
        let schedule =
            Schedule::new(group, Descriptor::new(Kind::AllReduce, self.size / 4, DType::U32), true);
        let buffer = hosts.allocate(self.hosts[rank as usize], self.size, Contents::Pattern(group.rank));
        self.runs[rank as usize] = Some((Run::new(schedule), buffer));
        self.advance(rank, hosts, stats);
    }

    fn on_completion(
        &mut self,
        host: u32,
        op: OpId,
        result: Result<(), String>,
        hosts: &mut dyn Nics,
        stats: &mut FlowStats,
    ) {
        let rank = self.ranks[host as usize];
        if let Err(error) = result {
            // As in the library, one rank's failure is every rank's.
            for run in &mut self.runs {
                if run.take().is_some() {
                    stats.fail(format!("rank {rank}: {error}"));
                }
            }
        } else if op != COPY
            && let Some((run, _)) = &mut self.runs[rank as usize]
        {
            run.complete(Token(op.0 as u32));
            self.advance(rank, hosts, stats);
        }
    }
}

/// Posts one rank's transfers on its host.
struct RankTransport<'a> {
    host: u32,
    peers: &'a [u32],
    buffers: Buffers,
    hosts: &'a mut dyn Nics,
}

impl RankTransport<'_> {
    fn post(&self, transfer: Transfer, label: Label, token: Token) -> Post {
        let (peer, span) = (self.peers[transfer.peer as usize], self.buffers.span(transfer.piece));
        Post { host: self.host, peer, op: OpId(token.0.into()), tag: label.0.into(), span }
    }
}

impl Transport for RankTransport<'_> {
    fn send(&mut self, transfer: Transfer, label: Label, token: Token) {
        self.hosts.send(self.post(transfer, label, token));
    }

    fn send_copy(&mut self, transfer: Transfer, label: Label, token: Token) -> bool {
        let post = self.post(transfer, label, token);
        self.hosts.send_copy(Post { op: COPY, ..post });
        false
    }

    fn recv(&mut self, transfer: Transfer, placement: Placement, label: Label, token: Token) {
        self.hosts.recv(self.post(transfer, label, token), placement);
    }

    fn copy(&mut self, from: Piece, to: Piece) {
        assert_eq!(self.buffers.span(from), self.buffers.span(to), "a sum in place copies nothing");
    }

    fn finish(&mut self, _: Piece, _: Finish) {
        unreachable!("a plain sum needs no finishing");
    }
}
