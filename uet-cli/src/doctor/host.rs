//! What can be found out on one host.

use super::finding::Finding;
use anyhow::{Context, Result};
use std::net::Ipv4Addr;
use uet::Config;
use uet_udp::{Interface, Options, UdpLink};

const JUMBO_MTU: usize = 4200;
/// Besides the source ports: the other sockets, and the program's own files.
const SPARE_FILES: u64 = 64;
/// The kernel that gVisor claims to be, in every release.
const GVISOR_VERSION: &str = "#1 SMP Sun Jan 10 15:06:54 PST 2016";

pub fn examine_host(config: &Config) -> Result<Vec<Finding>> {
    let mut findings = Vec::new();
    if std::fs::read_to_string("/proc/version").is_ok_and(|version| version.contains(GVISOR_VERSION)) {
        let remedy = "its network stack is several times slower, and has no offloads: use the runtime runc";
        findings.push(Finding::new("sandbox", "gVisor", Some(remedy.into())));
    }
    let interfaces = uet_udp::interfaces().context("cannot list interfaces")?;
    for interface in &interfaces {
        let remedy = format!(
            "jumbo frames are faster, if every hop carries them: ip link set {} mtu 9000",
            interface.name
        );
        let state = format!("{}, MTU {}", interface.ip, interface.mtu);
        findings.push(Finding::new(
            format!("interface {}", interface.name),
            state,
            (interface.mtu < JUMBO_MTU).then_some(remedy),
        ));
    }
    findings.extend(examine_subnets(&interfaces));
    let unless = |fine: bool, remedy: &str| if fine { None } else { Some(remedy.to_owned()) };
    let mut options = Options::default();
    options.entropies = 1;
    let link = UdpLink::bind(Ipv4Addr::LOCALHOST.into(), &options)
        .context("cannot open a UDP socket on loopback")?;
    let (granted, wanted) = (link.receive_buffer(), options.receive_buffer);
    let remedy =
        format!("credit adapts to it, but fast links gain from: sysctl -w net.core.rmem_max={wanted}");
    findings.push(Finding::new(
        "socket buffer",
        format!("{granted} bytes"),
        unless(granted >= wanted, &remedy),
    ));
    for (name, works, kernel) in
        [("segmentation offload", link.offloads()[0], "4.18"), ("receive offload", link.offloads()[1], "5.0")]
    {
        let remedy = format!(
            "it is several times faster, and needs Linux {kernel} or later, outside a sandbox such as gVisor"
        );
        findings.push(Finding::new(
            name,
            if works { "available" } else { "refused" },
            unless(works, &remedy),
        ));
    }
    let sees = link.sees_trimmed_packets();
    let state = if sees { "received" } else { "repaired as ordinary losses, for lack of CAP_NET_RAW" };
    findings.push(Finding::new(
        "trimmed packets",
        state,
        unless(sees, "if switches trim: setcap cap_net_raw+ep PROGRAM"),
    ));
    if let Some(limit) = open_files_limit() {
        let needed = u64::from(config.entropies) + SPARE_FILES + u64::from(config.world_size.unwrap_or(0));
        findings.push(Finding::new(
            "open files",
            format!("{limit}"),
            unless(limit >= needed, &format!("rank 0 needs about {needed}: raise ulimit -n")),
        ));
    }
    Ok(findings)
}

fn open_files_limit() -> Option<u64> {
    let limits = std::fs::read_to_string("/proc/self/limits").ok()?;
    limits
        .lines()
        .find_map(|line| line.strip_prefix("Max open files"))?
        .split_whitespace()
        .next()?
        .parse()
        .ok()
}

/// Linux answers ARP for any of its addresses on any interface, so one of two planes would receive for both.
fn examine_subnets(interfaces: &[Interface]) -> Vec<Finding> {
    let mut findings = Vec::new();
    for (index, first) in
        interfaces.iter().enumerate().filter(|(_, it)| it.ip.is_ipv4() && !it.ip.is_loopback())
    {
        let shares = |other: &&Interface| other.index != first.index && first.is_on_subnet_of(other.ip);
        let Some(second) = interfaces[index + 1..].iter().find(shares) else { continue };
        // The greater of an interface's value and that of `all` counts.
        let keeps_apart = |interface: &Interface| {
            let setting = |name| sysctl("all", name).max(sysctl(&interface.name, name));
            matches!(setting("arp_ignore"), 1 | 2)
                && setting("arp_announce") == 2
                && setting("rp_filter") != 1
        };
        let remedy = "as planes, one would receive for both: give each its own subnet, or sysctl -w \
                      net.ipv4.conf.all.arp_ignore=1 net.ipv4.conf.all.arp_announce=2 net.ipv4.conf.all.rp_filter=2";
        findings.push(Finding::new(
            "subnets",
            format!("{} ({}) and {} ({}) are in one subnet", first.name, first.ip, second.name, second.ip),
            (!keeps_apart(first) || !keeps_apart(second)).then(|| remedy.into()),
        ));
    }
    findings
}

fn sysctl(interface: &str, name: &str) -> u32 {
    let text = std::fs::read_to_string(format!("/proc/sys/net/ipv4/conf/{interface}/{name}"));
    text.ok().and_then(|text| text.trim().parse().ok()).unwrap_or(0)
}
