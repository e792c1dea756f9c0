//! Opening kernel sockets.

use crate::config::Config;
use std::sync::Once;
use uet_driver::{Error, ErrorKind, Result};
use uet_udp::{LocalAddress, Options, UdpLink};

/// Below this, credit rather than the network limits a fast link.
const AMPLE_BUFFER: usize = 1 << 20;

/// Returns nothing if the block from `port` is in use.
pub(super) fn open(planes: &[LocalAddress], port: u16, config: &Config) -> Result<Option<UdpLink>> {
    let mut options = Options::default();
    (options.port, options.entropies, options.dscp) = (port, config.entropies, config.dscp);
    options.receive_buffer = config.receive_buffer.unwrap_or(options.receive_buffer);
    let udp = match UdpLink::bind_scoped(planes, &options) {
        Ok(udp) => udp,
        Err(error) if error.kind() == std::io::ErrorKind::AddrInUse && port > 0 => return Ok(None),
        Err(error) => {
            let ips = planes.iter().map(|plane| plane.ip().to_string()).collect::<Vec<_>>().join(", ");
            let lacks_files = error.raw_os_error() == Some(rustix::io::Errno::MFILE.raw_os_error());
            let remedy = if lacks_files { "; raise `ulimit -n`, or lower UET_ENTROPIES" } else { "" };
            let message = format!("cannot open UDP sockets on {ips}: {error}{remedy}");
            return Err(Error::new(ErrorKind::System, message));
        }
    };
    if config.receive_buffer.is_none() && udp.receive_buffer() < AMPLE_BUFFER && config.rank.unwrap_or(0) == 0
    {
        static HINT: Once = Once::new();
        let (granted, wanted) = (udp.receive_buffer(), options.receive_buffer);
        HINT.call_once(|| tracing::warn!("the socket buffer is capped at {granted} bytes; fast links gain from `sysctl -w net.core.rmem_max={wanted}`"));
    }
    Ok(Some(udp))
}
