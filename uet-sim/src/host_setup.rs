//! Making a host's driver, by the same steps as a rank's start-up.

use crate::error::{Error, Result};
use crate::frame::{FRAMING, Framing};
use crate::host_link::HostLink;
use crate::rng::hash;
use crate::{NANOSECOND, Overflow, Scenario};
use std::time::Duration;
use uet_core::link::{Link, LinkCapabilities};
use uet_core::{Config, Fabric};
use uet_driver::{Driver, GroupLimits, Options};

/// A socket for each source port is the library's default. A port that the host drives itself needs none.
const SOCKET_PORTS: u16 = 32;
const NIC_PORTS: u16 = 256;
/// A NIC places each packet as it arrives, so it never runs out of room.
const NIC_CAPACITY: usize = 1 << 30;

pub(crate) fn driver(scenario: &Scenario, index: u32) -> Result<Driver> {
    let cannot_run = |error| Error::new(format!("the hosts cannot run on this fabric: {error}"));
    let link = link(scenario, index);
    let round_trip = scenario.topology.base_rtt(Framing::new(scenario.congestion)).div_ceil(NANOSECOND);
    let is_hinted = scenario.hints && scenario.software.is_none();

    let mut options = if is_hinted {
        let mut fabric = Fabric::new(link_rate(scenario), round_trip);
        (fabric.trims, fabric.framing) = (scenario.overflow == Overflow::Trim, FRAMING);
        Options::new(Config::for_fabric(fabric))
    } else {
        let limits = GroupLimits::new(scenario.topology.hosts as usize, link.max_datagram(), link.capacity());
        Options::for_group(&link, None, limits).map_err(cannot_run)?
    };
    let protocol = &mut options.protocol;
    (protocol.seed, protocol.initiator) = (hash(scenario.seed) ^ u64::from(index), index);
    (protocol.congestion, protocol.spraying) = (scenario.congestion, scenario.spraying);
    (protocol.controller, protocol.selector) = (scenario.controller.clone(), scenario.selector.clone());
    // They would take most of a large simulation's memory.
    protocol.counts_paths = false;
    options.peers_are_ranks = false;

    let mut driver = Driver::new(link, options).map_err(cannot_run)?;
    driver.memory_mut().set_reducer(uet_collective::place);
    if !is_hinted && driver.can_pace() {
        // Start-up is not simulated. This is what its probes would measure, as the fabric is idle then.
        driver.set_job_round_trip(Duration::from_nanos(round_trip));
    }
    Ok(driver)
}

fn link(scenario: &Scenario, index: u32) -> HostLink {
    let mut capabilities = LinkCapabilities::default();
    capabilities.headers_only = !scenario.verify;
    let capacity = scenario.software.map_or(NIC_CAPACITY, |software| software.socket_buffer as usize);
    if scenario.software.is_some_and(|software| !software.polls_port) {
        return HostLink::new(index, SOCKET_PORTS, capacity, capabilities);
    }
    capabilities.sprays_packets = true;
    capabilities.rate = Some(link_rate(scenario));
    capabilities.poll_interval = Some(scenario.software.map_or(Duration::ZERO, |software| software.batch));
    HostLink::new(index, NIC_PORTS, capacity, capabilities)
}

fn link_rate(scenario: &Scenario) -> u64 {
    scenario.topology.host_mbps() * 1_000_000
}
