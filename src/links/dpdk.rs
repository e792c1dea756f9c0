//! Opening DPDK's ports.

use crate::config::Config;
use std::net::IpAddr;
use std::sync::Arc;
use uet_dpdk::ethernet::{EthernetLink, Host};
use uet_driver::{Error, ErrorKind, Result};

fn convert(error: uet_dpdk::Error) -> Error {
    match error {
        uet_dpdk::Error::Invalid(message) => Error::invalid(message),
        uet_dpdk::Error::System(message) => Error::new(ErrorKind::System, message),
    }
}

pub(super) fn host(config: &Config) -> Result<Arc<Host>> {
    uet_dpdk::open(&config.dpdk, config.engines, config.startup_timeout).map_err(convert)
}

pub(super) fn open(ips: &[IpAddr], config: &Config) -> Result<EthernetLink> {
    let host = host(config)?;
    if !config.dpdk.addresses.iter().map(|it| it.ip()).eq(ips.iter().copied()) {
        return Err(Error::invalid(format!(
            "the DPDK backend cannot bind {ips:?}: use the addresses of UET_DPDK_ADDR"
        )));
    }
    host.link(config.port, config.entropies).map_err(convert)
}
