//! One AllReduce, by the schedule that the library would choose.

use super::Workload;
use crate::hosts::Hosts;
use crate::payloads::pattern;
use crate::report::Tally;
use uet_collective::{
    Buffers, Descriptor, Finish, Group, Kind, Label, Piece, Run, Schedule, Token, Transfer, Transport,
};
use uet_core::{Completion, DType, Matching, Memory, Message, OpId, PeerId, Placement, RegionId, Span};

/// Marks the send of a copy, whose region is in the rest of its id.
const COPY: u64 = 1 << 63;

pub(super) struct AllReduce<'a> {
    hosts: &'a [u32],
    size: u64,
    /// By rank, while it runs.
    runs: Vec<Option<(Run, Span)>>,
    /// By host.
    ranks: Vec<u32>,
    expected: Option<Vec<u8>>,
}

impl<'a> AllReduce<'a> {
    pub fn new(hosts: &'a [u32], size: u64) -> Self {
        let mut ranks = vec![0; hosts.iter().max().map_or(0, |&host| host as usize + 1)];
        (0..).zip(hosts).for_each(|(rank, &host)| ranks[host as usize] = rank);
        Self { hosts, size, runs: hosts.iter().map(|_| None).collect(), ranks, expected: None }
    }

    fn advance(&mut self, rank: u32, hosts: &mut Hosts, tally: &mut Tally) {
        let Some((run, buffer)) = &mut self.runs[rank as usize] else { return };
        let buffer = *buffer;
        if !run.advance(&mut Wiring {
            host: self.hosts[rank as usize],
            peers: self.hosts,
            buffers: Buffers::new(buffer, buffer, buffer.part(0, 0)),
            hosts,
        }) {
            return;
        }
        self.runs[rank as usize] = None;
        if hosts.memory.read(buffer).is_none_or(|bytes| bytes == self.expected()) {
            tally.finishes.push(hosts.now);
        } else {
            tally.fail(format!("rank {rank} has a wrong sum: please report this"));
        }
    }

    fn expected(&mut self) -> &[u8] {
        self.expected.get_or_insert_with(|| {
            let mut sums = vec![0u32; self.size as usize / 4];
            for rank in 0..self.hosts.len() as u32 {
                let bytes: Vec<u8> = pattern(rank, self.size).collect();
                sums.iter_mut()
                    .zip(bytes.as_chunks().0)
                    .for_each(|(sum, &it)| *sum = sum.wrapping_add(u32::from_le_bytes(it)));
            }
            sums.into_iter().flat_map(u32::to_le_bytes).collect()
        })
    }
}

impl Workload for AllReduce<'_> {
    fn release(&mut self, rank: u32, hosts: &mut Hosts, tally: &mut Tally) {
        let schedule = Schedule::new(
            Group::new(rank, self.hosts.len() as u32),
            Descriptor::new(Kind::AllReduce, self.size / 4, DType::U32),
            true,
        );
        self.runs[rank as usize] =
            Some((Run::new(schedule), hosts.memory.allocate(self.size, pattern(rank, self.size))));
        self.advance(rank, hosts, tally);
    }

    fn on_completion(&mut self, host: u32, completion: Completion, hosts: &mut Hosts, tally: &mut Tally) {
        let (rank, OpId(op)) = (self.ranks[host as usize], completion.op);
        match (completion.result, &mut self.runs[rank as usize]) {
            (Ok(_), _) if op >= COPY => hosts.memory.release(RegionId(op - COPY)),
            (Ok(_), Some((run, _))) => {
                run.complete(Token(op as u32));
                self.advance(rank, hosts, tally);
            }
            // As in the library, one rank's failure is every rank's.
            (Err(error), _) => self
                .runs
                .iter_mut()
                .filter_map(Option::take)
                .for_each(|_| tally.fail(format!("rank {rank}: {}", super::explain(error)))),
            (_, None) => {}
        }
    }
}

struct Wiring<'a> {
    host: u32,
    peers: &'a [u32],
    buffers: Buffers,
    hosts: &'a mut Hosts,
}

impl Wiring<'_> {
    fn ends(&self, transfer: &Transfer) -> (PeerId, Span) {
        (PeerId(self.peers[transfer.peer as usize]), self.buffers.span(transfer.piece))
    }
}

impl Transport for Wiring<'_> {
    fn send(&mut self, transfer: Transfer, label: Label, token: Token) {
        let (peer, span) = self.ends(&transfer);
        self.hosts.send(self.host, OpId(token.0.into()), Message::new(peer, span).tag(label.0.into()));
    }

    fn send_copy(&mut self, transfer: Transfer, label: Label, _: Token) -> bool {
        let (peer, span) = self.ends(&transfer);
        let copy = self.hosts.memory.allocate(span.len, std::iter::empty());
        self.hosts.memory.transfer(span, copy, Placement::Copy);
        self.hosts.send(
            self.host,
            OpId(COPY | copy.region.0),
            Message::new(peer, copy).tag(label.0.into()).lazy(),
        );
        false
    }

    fn recv(&mut self, transfer: Transfer, placement: Placement, label: Label, token: Token) {
        let (peer, span) = self.ends(&transfer);
        let matching = Matching::tag(label.0.into()).from(peer).any_order();
        self.hosts.recv(self.host, OpId(token.0.into()), matching, span, placement);
    }

    fn copy(&mut self, from: Piece, to: Piece) {
        assert_eq!(self.buffers.span(from), self.buffers.span(to), "a sum in place copies nothing");
    }

    fn finish(&mut self, _: Piece, _: Finish) {
        unreachable!("a plain sum needs no finishing");
    }
}
