//! Opening the link that the settings ask for: a backend, wrapped in impairment and capture.

mod capture;
mod dpdk;
mod impair;
mod udp;

pub use impair::Impairment;

use crate::{Config, Result, interface};
use std::net::IpAddr;
use uet_core::link::Link;

/// What carries the packets.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Backend {
    /// The kernel's sockets.
    #[default]
    Udp,
    /// Ports driven by DPDK. It needs the cargo feature `dpdk`.
    Dpdk,
}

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
pub fn open_link(config: &Config, like: crate::Address) -> Result<Box<dyn Link>> {
    open(like.planes(), config)
}

pub(crate) fn open(ips: &[IpAddr], config: &Config) -> Result<Box<dyn Link>> {
    let rank = config.rank.unwrap_or(0);
    let mut link: Box<dyn Link> = match config.backend {
        Backend::Udp => Box::new(udp::open(ips, config)?),
        Backend::Dpdk => Box::new(dpdk::open(ips, config)?),
    };
    if let Some(impairment) = config.impairment {
        link = Box::new(impair::Impaired::new(link, impairment, rank, config.dscp)?);
    }
    if let Some(path) = &config.capture {
        link = Box::new(capture::Captured::new(link, path, rank)?);
    }
    Ok(link)
}

/// The methods of [`Link`] that a wrapper leaves to its field `link`.
macro_rules! pass_through {
    () => {
        fn address(&self) -> uet_core::link::Address {
            self.link.address()
        }
        fn max_datagram(&self) -> usize {
            self.link.max_datagram()
        }
        fn capacity(&self) -> usize {
            self.link.capacity()
        }
        fn nature(&self) -> uet_core::link::LinkCapabilities {
            self.link.nature()
        }

        fn flush(&mut self) -> bool {
            self.link.flush()
        }
        fn has_backlog(&self) -> bool {
            self.link.has_backlog()
        }
        fn last_error(&self) -> Option<&std::io::Error> {
            self.link.last_error()
        }
        fn doorbell(&self) -> std::sync::Arc<dyn uet_core::link::WaitObject> {
            self.link.doorbell()
        }
    };
}
use pass_through;
