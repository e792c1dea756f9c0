//! Choosing an interface by NCCL's syntax, plus CIDR.

use crate::{Error, ErrorKind, Result};
use std::net::{IpAddr, Ipv4Addr};
use uet_udp::Interface;

/// Bridges of containers and virtual machines, which often have one address on every host.
const BRIDGES: [&str; 7] = ["docker", "br-", "virbr", "cni", "podman", "lxcbr", "lxdbr"];

/// The address that `pattern` picks, of the same family as `route` if it has one. With no pattern it
/// is `route`, and with neither the best that there is.
pub(crate) fn choose(pattern: Option<&str>, route: Option<IpAddr>) -> Result<IpAddr> {
    let list = || {
        uet_udp::interfaces()
            .map_err(|error| Error::new(ErrorKind::System, format!("cannot list interfaces: {error}")))
    };
    let (ip, reason) = match (pattern, route) {
        (None, Some(route)) => (route, "it is the route to rank 0"),
        (None, None) => (
            choose_among(&list()?, "^", Ipv4Addr::UNSPECIFIED.into())?,
            "it is the first that is no bridge or loopback",
        ),
        (Some(pattern), _) => (
            choose_among(&list()?, pattern, route.unwrap_or(Ipv4Addr::UNSPECIFIED.into()))?,
            "it matches UET_IFNAME",
        ),
    };
    tracing::info!("using {ip}, as {reason}");
    Ok(ip)
}

fn choose_among(all: &[Interface], pattern: &str, route: IpAddr) -> Result<IpAddr> {
    let is_bridge = |it: &Interface| BRIDGES.iter().any(|prefix| it.name.starts_with(prefix));
    let (excluding, list) = pattern.strip_prefix('^').map_or((false, pattern), |rest| (true, rest));
    let (exact, list) = list.strip_prefix('=').map_or((false, list), |rest| (true, rest));
    let matches = |it: &Interface, item: &str| match item.split_once('/') {
        Some((network, prefix)) => in_network(it.ip, network, prefix),
        None => it.name == item || (!exact && it.name.starts_with(item)),
    };
    let items = || list.split(',').map(str::trim).filter(|item| !item.is_empty());
    let ranked = all.iter().filter_map(|it| match items().position(|item| matches(it, item)) {
        Some(position) if !excluding => Some(((false, position), it.ip)),
        None if excluding => {
            Some(((it.ip.is_loopback(), usize::from(it.ip != route) + usize::from(is_bridge(it))), it.ip))
        }
        _ => None,
    });
    ranked.min_by_key(|&(rank, ip)| (rank, ip.is_ipv4() != route.is_ipv4())).map(|(_, ip)| ip).ok_or_else(
        || {
            let candidates: Vec<_> = all.iter().map(|it| format!("{} ({})", it.name, it.ip)).collect();
            Error::invalid(format!(
                "UET_IFNAME={pattern} matches no interface; there are {}",
                candidates.join(", ")
            ))
        },
    )
}

fn in_network(ip: IpAddr, network: &str, prefix: &str) -> bool {
    let (difference, width) = match (ip, network.parse()) {
        (IpAddr::V4(ip), Ok(IpAddr::V4(network))) => (u128::from(ip.to_bits() ^ network.to_bits()) << 96, 32),
        (IpAddr::V6(ip), Ok(IpAddr::V6(network))) => (ip.to_bits() ^ network.to_bits(), 128),
        _ => return false,
    };
    prefix.parse().is_ok_and(|prefix: u32| prefix <= width && difference.leading_zeros() >= prefix)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn prefixes_exact_names_exclusions_and_networks() {
        let table = [
            ("lo", "127.0.0.1"),
            ("docker0", "172.17.0.1"),
            ("eth0.7", "192.0.2.7"),
            ("eth0", "2001:db8::1"),
            ("eth0", "198.51.100.1"),
        ];
        let all = table.map(|(name, ip)| {
            let mut interface = uet_udp::interfaces().unwrap().remove(0);
            (interface.name, interface.ip) = (name.into(), ip.parse().unwrap());
            interface
        });
        let choose = |pattern| {
            choose_among(&all, pattern, [203, 0, 113, 1].into())
                .map_or_else(|it| it.to_string(), |it| it.to_string())
        };
        assert_eq!(choose("ib,eth"), "192.0.2.7");
        assert_eq!(choose("=eth0"), "198.51.100.1");
        assert_eq!(choose("^=eth0.7"), "198.51.100.1");
        assert_eq!(
            [choose("^"), choose("^eth"), choose("^eth,docker")],
            ["192.0.2.7", "172.17.0.1", "127.0.0.1"]
        );
        assert_eq!(choose("::/0"), "2001:db8::1");
        assert_eq!(choose("2001:db8::/32"), "2001:db8::1");
        assert_eq!(choose("198.51.0.0/16,lo"), "198.51.100.1");
        assert!(choose("10.0.0.0/99").contains("there are lo (127.0.0.1), docker0"));
    }
}
