//! Opening the link that the settings ask for: a backend, wrapped in impairment and capture.

mod capture;
mod impair;

pub use impair::Impairment;

use crate::{Config, Error, ErrorKind, Result};
use std::net::IpAddr;
use std::sync::Once;
use uet_core::link::Link;
use uet_udp::{Options, UdpLink};

/// Below this, credit rather than the network limits a fast link.
const AMPLE_BUFFER: usize = 1 << 20;

pub(crate) fn open(ips: &[IpAddr], config: &Config) -> Result<Box<dyn Link>> {
    let mut options = Options::default();
    (options.port, options.entropies, options.dscp) = (config.port, config.entropies, config.dscp);
    options.receive_buffer = config.receive_buffer.unwrap_or(options.receive_buffer);
    let udp = UdpLink::bind_planes(ips, &options).map_err(|error| {
        let ip = ips.iter().map(IpAddr::to_string).collect::<Vec<_>>().join(", ");
        let remedy = match error.kind() {
            std::io::ErrorKind::AddrInUse => {
                "; give each process on a host its own UET_PORT, or leave it unset"
            }
            _ if error.raw_os_error() == Some(24) => "; raise `ulimit -n`, or lower UET_ENTROPIES",
            _ => "",
        };
        Error::new(ErrorKind::System, format!("cannot open UDP sockets on {ip}: {error}{remedy}"))
    })?;
    if config.receive_buffer.is_none() && udp.receive_buffer() < AMPLE_BUFFER && config.rank.unwrap_or(0) == 0
    {
        static HINT: Once = Once::new();
        let (granted, wanted) = (udp.receive_buffer(), options.receive_buffer);
        HINT.call_once(|| tracing::warn!("the socket buffer is capped at {granted} bytes; fast links gain from `sysctl -w net.core.rmem_max={wanted}`"));
    }

    let rank = config.rank.unwrap_or(0);
    let mut link: Box<dyn Link> = Box::new(udp);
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
        fn flush(&mut self) -> bool {
            self.link.flush()
        }
        fn last_error(&self) -> Option<&std::io::Error> {
            self.link.last_error()
        }
        fn doorbell(&self) -> std::sync::Arc<dyn uet_core::link::Doorbell> {
            self.link.doorbell()
        }
    };
}
use pass_through;
