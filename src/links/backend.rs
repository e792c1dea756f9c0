//! Opening the link that the settings ask for.

use super::capture::Captured;
use super::impair::Impaired;
use super::{dpdk, udp};
use crate::config::{Backend, Config};
use crate::interface;
use std::net::IpAddr;
use uet_core::link::{Address, Link};
use uet_driver::Result;

/// The address on each plane. `route` is the kernel's to rank 0.
pub(crate) fn addresses(config: &Config, route: Option<IpAddr>) -> Result<Vec<IpAddr>> {
    match config.backend {
        Backend::Udp => interface::choose(config, route),
        Backend::Dpdk => Ok(config.dpdk.addresses.iter().map(|it| it.ip()).collect()),
    }
}

/// Brings ports up before ranks wait for each other, since a link may be down until both ends are up.
pub(crate) fn prepare(config: &Config) -> Result<()> {
    if config.backend == Backend::Dpdk { dpdk::host(config).map(drop) } else { Ok(()) }
}

/// The link that a rank with these settings would have, for measuring it bare.
#[doc(hidden)]
pub fn open_link(config: &Config, like: Address) -> Result<Box<dyn Link>> {
    open(like.planes(), config)
}

pub(crate) fn open(ips: &[IpAddr], config: &Config) -> Result<Box<dyn Link>> {
    match config.backend {
        Backend::Udp => wrap(Box::new(udp::open(ips, config)?), config),
        Backend::Dpdk => wrap(Box::new(dpdk::open(ips, config)?), config),
    }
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
