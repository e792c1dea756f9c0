//! Everything that decides a run.

use crate::error::{Error, Result};
use crate::frame::Framing;
use crate::traffic::Kind;
use crate::{Dcqcn, Fault, Report, Topology, Traffic, simulation};
use std::time::Duration;
use uet_core::policy::{ControllerFactory, SelectorFactory};
use uet_core::{Congestion, Spraying};

/// The most payload that a verified run may hold.
const MAX_VERIFIED: u64 = 2 << 30;

/// What a switch does with a packet that its queue has no room for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Overflow {
    /// It forwards the header, with priority. Queues hold one bandwidth-delay product.
    Trim,
    /// It discards the packet. Queues hold five bandwidth-delay products.
    Drop,
}

/// The transport, with the switches that it needs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Fabric {
    /// UET, on the real driver. Only it uses the settings of congestion control, paths, overflow, ECN and software.
    #[default]
    Uet,
    /// A model of RoCEv2: one ECMP path for each connection, PFC, ECN and go-back-N.
    Roce(Dcqcn),
    /// A model of InfiniBand: credits on each link, and adaptive routing of each packet.
    Infiniband,
}

/// Hosts that are processes, which work in batches and pause.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Software {
    /// The time between a host's turns to read its socket and send.
    pub batch: Duration,
    /// The length of a pause, in which a host does not run at all.
    pub pause: Duration,
    /// The time from the start of one pause to the start of the next.
    pub pause_every: Duration,
    /// The bytes that can wait in its socket.
    pub socket_buffer: u64,
    /// It polls a port and knows that port's speed, as with DPDK. `socket_buffer` is then its receive ring.
    pub polls_port: bool,
}

impl Default for Software {
    fn default() -> Self {
        let [batch, pause, pause_every] = [20, 2000, 20_000].map(Duration::from_micros);
        Self { batch, pause, pause_every, socket_buffer: 3 << 20, polls_port: false }
    }
}

impl Software {
    /// A process with a core of its own, which polls its port through DPDK.
    pub fn dpdk() -> Self {
        let [batch, pause, pause_every] = [10, 50, 4000].map(Duration::from_micros);
        Self { batch, pause, pause_every, socket_buffer: 4 << 20, polls_port: true }
    }
}

/// A fabric, its traffic and its hosts' settings. Start from [`Scenario::new`] and assign to the fields.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Scenario {
    /// The fabric.
    pub topology: Topology,
    /// What the hosts do.
    pub traffic: Traffic,
    /// The transport, and its kind of switch.
    pub fabric: Fabric,
    /// Which signals limit senders. With credit, ports that face hosts do not mark.
    pub congestion: Congestion,
    /// How senders choose paths.
    pub spraying: Spraying,
    /// Your own congestion controller, in place of NSCC's window. [`Congestion::Rccc`] has no window, and ignores it.
    pub controller: Option<ControllerFactory>,
    /// Your own path selector, in place of `spraying`.
    pub selector: Option<SelectorFactory>,
    /// What full queues do.
    pub overflow: Overflow,
    /// Whether switches set ECN marks.
    pub ecn: bool,
    /// How many core links run at a quarter of their rate, as in htsim. With two tiers, how many spines' links.
    pub degraded_links: u32,
    /// Failures of links, switches, planes and hosts.
    pub faults: Vec<Fault>,
    /// Software hosts, in place of NICs that take no time.
    pub software: Option<Software>,
    /// Tell NICs the link rate, the round trip and whether switches trim, by `Config::for_fabric`. Otherwise hosts
    /// know only what real ones do.
    pub hints: bool,
    /// Carry payloads, at most 2 GiB of them, and check every result.
    pub verify: bool,
    /// Keep a [`Report::trace`].
    pub trace: bool,
    /// Decides the switches' hashes and every random choice.
    pub seed: u64,
}

impl Scenario {
    /// A healthy, trimming fabric and the default algorithms.
    pub fn new(topology: Topology, traffic: Traffic) -> Self {
        Self {
            topology,
            traffic,
            congestion: Congestion::default(),
            spraying: Spraying::default(),
            controller: None,
            selector: None,
            overflow: Overflow::Trim,
            ecn: true,
            degraded_links: 0,
            faults: Vec::new(),
            software: None,
            hints: false,
            verify: false,
            trace: false,
            fabric: Fabric::Uet,
            seed: 1,
        }
    }

    /// Runs until every flow has completed or failed. `progress` is called now and then with the fraction
    /// of the packets that have been sent.
    pub fn run(&self, progress: impl FnMut(f64)) -> Result<Report> {
        self.check()?;
        simulation::run(self, progress)
    }

    fn check(&self) -> Result<()> {
        let (hosts, links) = (self.topology.hosts, self.topology.core_links());
        let refuse = |cause: String| Err(Error::new(cause));
        if self.traffic.hosts != hosts {
            return refuse(format!(
                "the traffic is for {} hosts but the fabric has {hosts}",
                self.traffic.hosts
            ));
        }
        let (max, things) = if self.topology.top() == 1 {
            (self.topology.pod_switches(), "spines")
        } else {
            (links / self.topology.planes, "core links")
        };
        if self.degraded_links > max {
            return refuse(format!("{} {things} cannot be degraded: there are {max}", self.degraded_links));
        }
        for fault in self.all_faults() {
            fault.check(&self.topology)?;
        }
        if self.software.is_some_and(|it| {
            it.batch.is_zero() || it.pause + it.batch >= it.pause_every || it.socket_buffer < 1 << 16
        }) {
            return refuse("software hosts need a batch time above 0, time to run between pauses, and a socket of 64 KiB".into());
        }
        let held = match &self.traffic.kind {
            Kind::Flows { flows, .. } => flows.iter().map(|flow| 2 * flow.size).sum(),
            Kind::AllReduce { ranks, size, .. } => ranks.len() as u64 * size,
        };
        if self.verify && held > MAX_VERIFIED {
            return refuse(format!(
                "verifying would hold {held} bytes, above the limit of {MAX_VERIFIED}: use less traffic"
            ));
        }
        Ok(())
    }

    pub(crate) fn framing(&self) -> Framing {
        match self.fabric {
            Fabric::Uet => Framing::new(self.congestion),
            Fabric::Roce(_) => Framing::ROCE,
            Fabric::Infiniband => Framing::INFINIBAND,
        }
    }

    pub(crate) fn all_faults(&self) -> impl Iterator<Item = Fault> {
        let dead = self.traffic.dead_links.iter().map(|&link| Fault::dies(link, Duration::ZERO));
        self.faults.iter().copied().chain(dead)
    }
}
