//! The host's network interfaces.

use crate::sys;
use socket2::{Domain, Socket, Type};
use std::io;
use std::net::IpAddr;

/// One address of an interface.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Interface {
    /// The interface's name.
    pub name: String,
    /// The address.
    pub ip: IpAddr,
    /// Its longest IP packet.
    pub mtu: usize,
}

/// Every address of this host that a link could be bound to. Link-local IPv6 addresses are not.
pub fn interfaces() -> io::Result<Vec<Interface>> {
    let socket = Socket::new(Domain::UNIX, Type::DGRAM, None)?;
    let mut found = Vec::new();
    for interface in if_addrs::get_if_addrs()? {
        if interface.ip().is_ipv6() && interface.is_link_local() {
            continue;
        }
        // An interface that has just vanished has no MTU, and is left out.
        if let Ok(mtu) = sys::interface_mtu(&socket, &interface.name) {
            found.push(Interface { mtu, ip: interface.ip(), name: interface.name });
        }
    }
    Ok(found)
}

pub fn owner_of(ip: IpAddr) -> io::Result<Interface> {
    let all = interfaces()?;
    let owns = |it: &&Interface| it.ip == ip || (it.ip.is_loopback() && ip.is_loopback());
    all.iter().find(owns).cloned().ok_or_else(|| {
        let addresses: Vec<_> = all.iter().map(|it| format!("{} ({})", it.ip, it.name)).collect();
        io::Error::new(
            io::ErrorKind::AddrNotAvailable,
            format!("it is not an address of this host: use one of {}", addresses.join(", ")),
        )
    })
}
