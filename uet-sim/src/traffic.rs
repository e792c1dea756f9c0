//! What the hosts are asked to do.

use crate::error::{Error, Result};
use crate::frame::Framing;
use crate::rng::Rng;
use crate::triggers::Trigger;
use crate::{Picos, Topology};
use uet_collective::MAX_RANKS;

pub(crate) const MAX_FLOWS: u64 = 1 << 20;
pub(crate) const MAX_FLOW_BYTES: u64 = u32::MAX as u64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Flow {
    pub from: u32,
    pub to: u32,
    pub size: u64,
    /// `None` if it waits for a trigger.
    pub start: Option<Picos>,
    /// The triggers that it signals when it has arrived, and when its sender knows.
    pub on_received: Option<u32>,
    pub on_sent: Option<u32>,
}

impl Flow {
    pub fn new(from: u32, to: u32, size: u64) -> Self {
        Self { from, to, size, start: Some(0), on_received: None, on_sent: None }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Flows {
        flows: Vec<Flow>,
        triggers: Vec<Trigger>,
    },
    /// The host of each rank, how many in a row are one group, and the bytes of the buffer.
    AllReduce {
        ranks: Vec<u32>,
        group: usize,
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
    /// A flow whose own duration is reported, to show what the other traffic costs it.
    pub(crate) bystander: Option<usize>,
}

impl Traffic {
    /// A pattern among `ranks` of the fabric's hosts, which `seed` places at random.
    pub fn pattern(pattern: Pattern, ranks: u32, size: u64, topology: &Topology, seed: u64) -> Result<Self> {
        let mut placed: Vec<u32> = (0..topology.hosts).collect();
        Rng::new(seed).shuffle(&mut placed);
        Self::check(pattern, (ranks, 1), size, topology.hosts)?;
        placed.truncate(ranks as usize);
        Ok(Self::among(pattern, placed, ranks as usize, size, topology))
    }

    /// The same on a rail-optimised fabric. Each of `servers` has a host on each of `rails`, and a leaf has
    /// one rail of as many servers as it has hosts. Each rail runs the pattern by itself, with its share of the
    /// size; what passes inside a server is left out.
    pub fn on_rails(
        pattern: Pattern,
        servers: u32,
        rails: u32,
        size: u64,
        topology: &Topology,
    ) -> Result<Self> {
        let (rack, leaves) = (topology.rack_size, topology.hosts / topology.rack_size);
        if !(1..=leaves).contains(&rails) {
            return Err(Error::new(format!("this fabric has leaves for 1 to {leaves} rails, not {rails}")));
        }
        Self::check(pattern, (servers, rails), size, leaves / rails * rack)?;
        let host = |rail, server| (server / rack * rails + rail) * rack + server % rack;
        let placed = (0..rails).flat_map(|rail| (0..servers).map(move |server| host(rail, server))).collect();
        Ok(Self::among(pattern, placed, servers as usize, size / u64::from(rails), topology))
    }

    fn check(pattern: Pattern, (ranks, groups): (u32, u32), size: u64, room: u32) -> Result<()> {
        let max = match pattern {
            Pattern::AllReduce => MAX_RANKS,
            Pattern::AllToAll => (MAX_FLOWS / u64::from(groups)).isqrt() as u32,
            _ => u32::MAX,
        }
        .min(room);
        if !(2..=max).contains(&ranks) {
            return Err(Error::new(format!("this pattern takes from 2 to {max} hosts here, not {ranks}")));
        }
        if size > MAX_FLOW_BYTES {
            return Err(Error::new(format!("a size of {size} bytes is above the limit of {MAX_FLOW_BYTES}")));
        }
        Ok(())
    }

    /// Each `group` consecutive hosts of `placed` run the pattern among themselves.
    fn among(pattern: Pattern, placed: Vec<u32>, group: usize, size: u64, topology: &Topology) -> Self {
        let shifted = |by: usize| (0..group).map(move |rank| (rank, (rank + by) % group));
        let pairs: Vec<_> = match pattern {
            Pattern::Permutation => shifted(1).collect(),
            Pattern::Incast => (1..group).map(|rank| (rank, 0)).collect(),
            Pattern::AllToAll => (1..group).flat_map(shifted).collect(),
            Pattern::AllReduce => {
                return Self::of(
                    topology.hosts,
                    Kind::AllReduce { ranks: placed, group, size: size / 4 * 4 },
                );
            }
        };
        let flows = placed
            .chunks(group)
            .flat_map(|hosts| pairs.iter().map(|&(from, to)| Flow::new(hosts[from], hosts[to], size)));
        Self::of(topology.hosts, Kind::Flows { flows: flows.collect(), triggers: Vec::new() })
    }

    pub(crate) fn of(hosts: u32, kind: Kind) -> Self {
        Self { hosts, kind, dead_links: Vec::new(), bystander: None }
    }

    /// For an AllReduce, the bytes that each rank's links must carry.
    pub fn bus_bytes(&self) -> Option<f64> {
        let Kind::AllReduce { group, size, .. } = self.kind else { return None };
        Some(2.0 * (1.0 - 1.0 / group as f64) * size as f64)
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
            Kind::AllReduce { ranks, size, .. } => {
                ranks.len() as u64 * (2 * packets(*size) + u64::from(ranks.len().ilog2()))
            }
        }
    }
}
