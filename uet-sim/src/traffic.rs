//! What the hosts are asked to do.

use crate::dice::Dice;
use crate::error::{Error, Result};
use crate::frame::Framing;
use crate::triggers::Trigger;
use crate::{Picos, Topology};
use uet_collective::MAX_RANKS;

pub(crate) const MAX_FLOWS: u64 = 1 << 20;
pub(crate) const LARGEST_FLOW: u64 = u32::MAX as u64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Flow {
    pub from: u32,
    pub to: u32,
    pub size: u64,
    /// There is none if it waits for a trigger.
    pub start: Option<Picos>,
    /// The triggers that it signals when it has arrived, and when its sender knows.
    pub on_received: Option<u32>,
    pub on_sent: Option<u32>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Flows {
        flows: Vec<Flow>,
        triggers: Vec<Trigger>,
    },
    /// The host of each rank, and the bytes of the buffer.
    AllReduce {
        ranks: Vec<u32>,
        size: u64,
    },
}

/// Traffic that needs no file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Pattern {
    /// Each rank sends the size to one other, and receives from one.
    Permutation,
    /// All ranks but one send the size to that one.
    Incast,
    /// Each rank sends the size to every other, all at once.
    AllToAll,
    /// The ranks sum a buffer of the size, with the library's own schedule.
    AllReduce,
}

/// At most 2^20 flows of under 4 GiB each, or one collective.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Traffic {
    pub(crate) hosts: u32,
    pub(crate) kind: Kind,
    /// Core links that a traffic matrix says are down.
    pub(crate) dead_links: Vec<u32>,
}

impl Traffic {
    /// A pattern among `ranks` of the fabric's hosts, which `seed` places at random.
    pub fn pattern(pattern: Pattern, ranks: u32, size: u64, topology: &Topology, seed: u64) -> Result<Self> {
        let most = match pattern {
            Pattern::AllReduce => MAX_RANKS,
            Pattern::AllToAll => MAX_FLOWS.isqrt() as u32,
            _ => u32::MAX,
        }
        .min(topology.hosts);
        if !(2..=most).contains(&ranks) {
            return Err(Error::new(format!("this pattern takes from 2 to {most} hosts here, not {ranks}")));
        }
        if size > LARGEST_FLOW {
            return Err(Error::new(format!("a size of {size} bytes is above the limit of {LARGEST_FLOW}")));
        }
        let mut placed: Vec<u32> = (0..topology.hosts).collect();
        Dice::new(seed).shuffle(&mut placed);
        placed.truncate(ranks as usize);
        let (ranks, at) = (ranks as usize, |rank: usize| placed[rank % placed.len()]);
        let flow = |from, to| Flow {
            from: at(from),
            to: at(to),
            size,
            start: Some(0),
            on_received: None,
            on_sent: None,
        };
        let shifted = |by: usize| (0..ranks).map(move |rank| flow(rank, rank + by));
        let plain = |flows| Kind::Flows { flows, triggers: Vec::new() };
        let kind = match pattern {
            Pattern::Permutation => plain(shifted(1).collect()),
            Pattern::Incast => plain((1..ranks).map(|rank| flow(rank, 0)).collect()),
            Pattern::AllToAll => plain((1..ranks).flat_map(shifted).collect()),
            Pattern::AllReduce => Kind::AllReduce { ranks: placed.clone(), size: size / 4 * 4 },
        };
        Ok(Self { hosts: topology.hosts, kind, dead_links: Vec::new() })
    }

    pub(crate) fn flows(&self) -> usize {
        match &self.kind {
            Kind::Flows { flows, .. } => flows.len(),
            Kind::AllReduce { ranks, .. } => ranks.len(),
        }
    }

    /// About how many data packets it takes.
    pub(crate) fn packets(&self, framing: Framing) -> u64 {
        let packets = |size: u64| size.div_ceil(framing.payload).max(1);
        match &self.kind {
            Kind::Flows { flows, .. } => flows.iter().map(|flow| packets(flow.size)).sum(),
            Kind::AllReduce { ranks, size } => {
                ranks.len() as u64 * (2 * packets(*size) + u64::from(ranks.len().ilog2()))
            }
        }
    }
}
