//! Choosing an interface by NCCL's syntax, plus CIDR.

use crate::config::Config;
use std::net::{IpAddr, Ipv4Addr};
use uet_core::link::MAX_PLANES;
use uet_driver::{Error, ErrorKind, Result};
use uet_udp::Interface;

/// Bridges of containers and virtual machines, which often have one address on every host.
const BRIDGES: [&str; 7] = ["docker", "br-", "virbr", "cni", "podman", "lxcbr", "lxdbr"];

/// The address on each plane. `route` is the one that leads to rank 0: it is the default, and its IP
/// version is preferred.
pub(crate) fn choose(config: &Config, route: Option<IpAddr>) -> Result<Vec<IpAddr>> {
    let list = || {
        uet_udp::interfaces()
            .map_err(|error| Error::new(ErrorKind::System, format!("cannot list interfaces: {error}")))
    };
    let like = route.unwrap_or(Ipv4Addr::UNSPECIFIED.into());
    let (ips, reason) = match (&config.planes, &config.interface, route) {
        (Some(pattern), ..) => (planes_among(&list()?, pattern, like)?, "they match UET_PLANES"),
        (_, Some(pattern), _) => (vec![choose_among(&list()?, pattern, like)?], "it matches UET_IFNAME"),
        (.., Some(route)) => (vec![route], "it is the route to rank 0"),
        _ => (vec![choose_among(&list()?, "^", like)?], "it is the first that is no bridge or loopback"),
    };
    tracing::info!("using {ips:?}, as {reason}");
    Ok(ips)
}

fn choose_among(all: &[Interface], pattern: &str, route: IpAddr) -> Result<IpAddr> {
    let best = matches(all, ("UET_IFNAME", pattern), route)?
        .into_iter()
        .min_by_key(|(preference, it)| (*preference, it.ip.is_ipv4() != route.is_ipv4()));
    Ok(best.map_or(route, |(_, it)| it.ip))
}

/// In the order of the pattern's items and then of the addresses, which hosts are likelier to share than names.
fn planes_among(all: &[Interface], pattern: &str, route: IpAddr) -> Result<Vec<IpAddr>> {
    let mut found = matches(all, ("UET_PLANES", pattern), route)?;
    if found.iter().any(|(preference, _)| !preference.0) {
        found.retain(|(preference, _)| !preference.0);
    }
    if found.iter().any(|(_, it)| it.ip.is_ipv4() == route.is_ipv4()) {
        found.retain(|(_, it)| it.ip.is_ipv4() == route.is_ipv4());
    }
    found.sort_by_key(|(preference, it)| (if pattern.starts_with('^') { 0 } else { preference.1 }, it.ip));
    let mut names = std::collections::HashSet::new();
    let planes: Vec<_> =
        found.into_iter().filter(|(_, it)| names.insert(&it.name)).map(|(_, it)| it.ip).collect();
    if planes.len() > MAX_PLANES {
        return Err(Error::invalid(format!(
            "UET_PLANES={pattern} matches {} interfaces: narrow it to {MAX_PLANES}",
            planes.len()
        )));
    }
    Ok(planes)
}

/// Whether a match is a last resort, and its place among the others.
type Preference = (bool, usize);

fn matches<'a>(
    all: &'a [Interface],
    (setting, pattern): (&str, &str),
    route: IpAddr,
) -> Result<Vec<(Preference, &'a Interface)>> {
    let is_bridge = |it: &Interface| BRIDGES.iter().any(|prefix| it.name.starts_with(prefix));
    let (excluding, list) = pattern.strip_prefix('^').map_or((false, pattern), |rest| (true, rest));
    let (exact, list) = list.strip_prefix('=').map_or((false, list), |rest| (true, rest));
    let fits = |it: &Interface, item: &str| match item.split_once('/') {
        Some((network, prefix)) => in_network(it.ip, network, prefix),
        None => it.name == item || (!exact && it.name.starts_with(item)),
    };
    let items = || list.split(',').map(str::trim).filter(|item| !item.is_empty());
    let rank = |it: &'a Interface| match items().position(|item| fits(it, item)) {
        Some(position) if !excluding => Some(((false, position), it)),
        None if excluding && (it.ip.is_loopback() || is_bridge(it)) => {
            Some(((true, it.ip.is_loopback().into()), it))
        }
        None if excluding => Some(((false, (it.ip != route).into()), it)),
        _ => None,
    };
    Some(all.iter().filter_map(rank).collect::<Vec<_>>()).filter(|found| !found.is_empty()).ok_or_else(|| {
        let candidates: Vec<_> = all.iter().map(|it| format!("{} ({})", it.name, it.ip)).collect();
        Error::invalid(format!(
            "{setting}={pattern} matches no interface; there are {}",
            candidates.join(", ")
        ))
    })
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
        let planes = |pattern| format!("{:?}", planes_among(&all, pattern, [203, 0, 113, 1].into()).unwrap());
        assert_eq!(
            [planes("eth"), planes("^"), planes("=eth0,eth0.7")],
            ["[192.0.2.7, 198.51.100.1]", "[192.0.2.7, 198.51.100.1]", "[198.51.100.1, 192.0.2.7]"]
        );
        assert!(choose("10.0.0.0/99").contains("there are lo (127.0.0.1), docker0"));
    }
}
