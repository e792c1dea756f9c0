//! Opening kernel sockets.

use crate::config::Config;
use std::net::IpAddr;
use std::sync::Once;
use uet_driver::{Error, ErrorKind, Result};
use uet_udp::{Options, UdpLink};

/// Below this, credit rather than the network limits a fast link.
const AMPLE_BUFFER: usize = 1 << 20;

pub(super) fn open(ips: &[IpAddr], config: &Config) -> Result<UdpLink> {
    let mut options = Options::default();
    (options.port, options.entropies, options.dscp) = (config.port, config.entropies, config.dscp);
    options.receive_buffer = config.receive_buffer.unwrap_or(options.receive_buffer);
    let udp = UdpLink::bind_planes(ips, &options).map_err(|error| {
        let ip = ips.iter().map(IpAddr::to_string).collect::<Vec<_>>().join(", ");
        let remedy = match error.kind() {
            std::io::ErrorKind::AddrInUse => {
                "; give each process on a host its own UET_PORT, or leave it unset"
            }
            _ if error.raw_os_error() == Some(rustix::io::Errno::MFILE.raw_os_error()) => {
                "; raise `ulimit -n`, or lower UET_ENTROPIES"
            }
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

    Ok(udp)
}
