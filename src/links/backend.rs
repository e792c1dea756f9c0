//! Opening the link that the settings ask for.

use super::capture::Captured;
use super::impair::Impaired;
use super::{dpdk, udp};
use crate::config::{Backend, Config};
use crate::interface;
use std::net::IpAddr;
use uet_core::link::{Address, Link};
use uet_driver::{Error, ErrorKind, Result};
use uet_udp::LocalAddress;

/// Enough for all the ranks, engines and groups of a host.
const RANK_PORT_BLOCKS: u16 = 256;

/// The address on each plane. `route` is the kernel's to rank 0.
pub(crate) fn addresses(config: &Config, route: Option<LocalAddress>) -> Result<Vec<LocalAddress>> {
    match config.backend {
        Backend::Udp => interface::choose(config, route),
        Backend::Dpdk => Ok(config.dpdk.addresses.iter().map(|it| it.ip().into()).collect()),
    }
}

/// Brings ports up before ranks wait for each other, since a link may be down until both ends are up.
pub(crate) fn prepare(config: &Config) -> Result<()> {
    if config.backend == Backend::Dpdk { dpdk::host(config).map(drop) } else { Ok(()) }
}

/// The link that a rank with these settings would have, for measuring it bare.
#[doc(hidden)]
pub fn open_link(config: &Config, like: Address) -> Result<Box<dyn Link>> {
    open_for_rank(&unscoped(like.planes()), config)
}

pub(crate) fn unscoped(ips: &[IpAddr]) -> Vec<LocalAddress> {
    ips.iter().map(|&ip| ip.into()).collect()
}

pub(crate) fn open_for_rank(planes: &[LocalAddress], config: &Config) -> Result<Box<dyn Link>> {
    open(planes, config, config.port_blocks.unwrap_or(RANK_PORT_BLOCKS))
}

pub(crate) fn open_for_endpoint(planes: &[LocalAddress], config: &Config) -> Result<Box<dyn Link>> {
    open(planes, config, config.port_blocks.unwrap_or(1))
}

/// On the first of this many blocks of ports that is free. A block is a listening port and its source ports.
fn open(planes: &[LocalAddress], config: &Config, blocks: u16) -> Result<Box<dyn Link>> {
    let blocks = if config.port == 0 { 1 } else { blocks.max(1).into() };
    // The first block is always tried, so that the backend says what is wrong with it.
    let last_start = (u16::MAX - config.entropies).max(config.port);
    let mut last_port = config.port;
    for port in (config.port..=last_start).step_by(usize::from(config.entropies) + 1).take(blocks) {
        let link: Option<Box<dyn Link>> = match config.backend {
            Backend::Udp => udp::open(planes, port, config)?.map(|link| Box::new(link) as _),
            Backend::Dpdk => dpdk::open(planes, port, config)?.map(|link| Box::new(link) as _),
        };
        if let Some(link) = link {
            tracing::info!(address = ?link.address(), "the link is open");
            return wrap(link, config);
        }
        last_port = port.saturating_add(config.entropies);
    }
    Err(Error::new(
        ErrorKind::System,
        format!(
            "no block of UDP ports is free from {} to {last_port}: change UET_PORT or leave it unset, or raise UET_PORT_BLOCKS",
            config.port
        ),
    ))
}

/// Adds the impairment and the capture that the settings ask for.
pub(crate) fn wrap(mut link: Box<dyn Link>, config: &Config) -> Result<Box<dyn Link>> {
    let rank = config.rank.unwrap_or(0);
    if let Some(impairment) = config.impairment {
        link = Box::new(Impaired::new(link, impairment, rank, config.dscp)?);
    }
    if let Some(path) = &config.capture {
        link = Box::new(Captured::new(link, path, rank)?);
    }
    Ok(link)
}
