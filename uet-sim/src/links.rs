//! Both directions of every link of a running fabric, whatever its switches do. Each is known by its sending port.

use crate::fault::FaultKind;
use crate::rng::{Rng, hash, scale};
use crate::topology::{Hop, Topology};
use crate::{Picos, Scenario};
use std::cell::Cell;

const MILLION: u64 = 1_000_000;

pub(crate) struct Link {
    pub hop: Hop,
    pub plane: u32,
    pub mbps: u64,
    /// Propagation, and the delay of the switch at the far end.
    pub delay: Picos,
    pub dies_at: Picos,
    lost_per_million: u32,
    /// The bytes that it has sent, with preambles and gaps.
    pub sent: u64,
}

impl Link {
    fn new(scenario: &Scenario, plane: u32, hop: Hop) -> Self {
        let topology = &scenario.topology;
        let mut delay = topology.tier(hop.tier).latency;
        if hop.up {
            delay += topology.tier(hop.tier).switching;
        } else if hop.tier > 0 {
            delay += topology.tier(hop.tier - 1).switching;
        }
        let mbps = topology.mbps(hop, scenario.degraded_links);
        Self { hop, plane, mbps, delay, dies_at: Picos::MAX, lost_per_million: 0, sent: 0 }
    }

    pub fn is_from_host(&self) -> bool {
        self.hop.tier == 0 && self.hop.up
    }

    /// Counts a frame that has just been sent. Returns whether it will arrive.
    pub fn carry(&mut self, now: Picos, size: u16, rng: &mut Rng) -> bool {
        self.sent += u64::from(size);
        let chance = u64::from(self.lost_per_million);
        now < self.dies_at && (chance == 0 || rng.below(MILLION) >= chance)
    }
}

pub(crate) struct Links {
    pub topology: Topology,
    /// Plane by plane, tier by tier, and up before down.
    pub all: Vec<Link>,
    first_link: [u32; 3],
    per_plane: u32,
    salt: u64,
}

impl Links {
    pub fn new(scenario: &Scenario) -> Self {
        let topology = scenario.topology.clone();
        let mut all = Vec::new();
        let mut first_link = [0; 3];
        for plane in 0..topology.planes {
            for tier in 0..=topology.top() {
                if plane == 0 {
                    first_link[usize::from(tier)] = all.len() as u32 / 2;
                }
                for link in 0..topology.links(tier) as u32 {
                    for up in [true, false] {
                        all.push(Link::new(scenario, plane, Hop { tier, link, up }));
                    }
                }
            }
        }
        let mut links = Self {
            per_plane: all.len() as u32 / topology.planes,
            topology,
            all,
            first_link,
            salt: hash(scenario.seed),
        };
        for fault in scenario.all_faults() {
            links.apply_fault(fault.0);
        }
        links
    }

    fn apply_fault(&mut self, fault: FaultKind) {
        let (topology, top) = (&self.topology, self.topology.top());
        let core_link = |link: u32| {
            let count = topology.links(top) as u32;
            let up = self.port(link / count, Hop { tier: top, link: link % count, up: true }) as usize;
            up..up + 2
        };
        let ports = match fault {
            FaultKind::LinkDies(link, _) | FaultKind::LinkLoses(link, _) => core_link(link),
            FaultKind::SwitchDies(..) | FaultKind::PlaneDies(..) => 0..self.all.len(),
            FaultKind::Stalls(..) => return,
        };
        for link in &mut self.all[ports] {
            match fault {
                FaultKind::LinkLoses(_, chance) => {
                    link.lost_per_million = (chance * MILLION as f64).round() as u32
                }
                FaultKind::SwitchDies(spine, _) if topology.spine(link.plane, link.hop) != Some(spine) => {}
                FaultKind::PlaneDies(plane, _) if link.plane != plane => {}
                FaultKind::LinkDies(_, at) | FaultKind::SwitchDies(_, at) | FaultKind::PlaneDies(_, at) => {
                    link.dies_at = link.dies_at.min(at)
                }
                FaultKind::Stalls(..) => {}
            }
        }
    }

    pub fn port(&self, plane: u32, hop: Hop) -> u32 {
        plane * self.per_plane + 2 * (self.first_link[usize::from(hop.tier)] + hop.link) + u32::from(!hop.up)
    }

    /// A host's NIC port. The next index is the switch port that faces the host.
    pub fn nic(&self, host: u32, plane: u32) -> u32 {
        self.port(plane, Hop { tier: 0, link: host, up: true })
    }

    /// Where a frame for host `to` goes after `port`'s link, by ECMP; `None` if it is there.
    pub fn hashed(&self, port: u32, to: u32, flow: u32) -> Option<u32> {
        let Link { hop, plane, .. } = self.all[port as usize];
        self.topology
            .next(hop, to, |switch, choices| self.pick(plane, switch, flow, choices))
            .map(|hop| self.port(plane, hop))
    }

    /// A switch's ECMP hash of a flow, as a number below `choices`.
    pub fn pick(&self, plane: u32, switch: u32, flow: u32, choices: u32) -> u32 {
        scale(
            hash(self.salt ^ (u64::from(plane) << 56 | u64::from(switch) << 32 | u64::from(flow))),
            choices.into(),
        ) as u32
    }

    /// Every equal-cost port that a frame for host `to` could take after `port`'s link.
    pub fn choices(&self, port: u32, to: u32) -> impl Iterator<Item = u32> + Clone + use<> {
        let Link { hop, plane, .. } = self.all[port as usize];
        // Route to the first choice, and note how many there are. The others are the next links, two ports apart.
        let count = Cell::new(1);
        let pick_first = |_, choices| {
            count.set(choices);
            0
        };
        let (first, count) = match self.topology.next(hop, to, pick_first) {
            Some(next) => (self.port(plane, next), count.get()),
            None => (0, 0),
        };
        (0..count).map(move |index| first + 2 * index)
    }

    /// Whether some path from `port` to host `to` had no dead link at that time.
    pub fn leads_to(&self, port: u32, to: u32, at: Picos) -> bool {
        let mut next = self.choices(port, to).peekable();
        at < self.all[port as usize].dies_at
            && (next.peek().is_none() || next.any(|port| self.leads_to(port, to, at)))
    }
}
