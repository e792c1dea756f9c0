//! `uet doctor`: what would keep UET from working, or from being fast, and what to do about it.

use crate::launch;
use anyhow::{Context, Result};
use std::io::{self, Write};
use std::net::Ipv4Addr;
use std::process::ExitCode;
use uet::{Communicator, Config};
use uet_udp::{Options, UdpLink};

const JUMBO_MTU: usize = 4200;
/// Besides the source ports: the other sockets, and the program's own files.
const SPARE_FILES: u64 = 64;

#[derive(clap::Args)]
#[command(
    after_help = "Started as the ranks of a group, it also tests the way from each rank to the others. The exit status is 1\nif a rank cannot be reached."
)]
pub struct Args {
    /// Start this many ranks on this machine
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=256))]
    local: Option<u32>,
    /// Test the way from each rank to at most this many of those after it
    #[arg(long, value_name = "N", default_value_t = 7)]
    peers: u32,
}

pub fn run(args: &Args) -> Result<ExitCode> {
    let config = Config::from_env()?;
    if let Some(ranks) = args.local
        && !launch::attach_to_launcher()
    {
        return launch::run_ranks(ranks);
    }
    let host = examine_host(&config)?;
    if config.rank.is_none() {
        io::stdout().write_all(host.iter().map(Finding::line).collect::<String>().as_bytes())?;
        return Ok(ExitCode::SUCCESS);
    }
    let group = Communicator::join(&config)?;
    let (rank, status) = (group.rank(), group.status()?);
    let mut findings = vec![Finding::new(
        "address",
        format!("{}, packets of {} bytes", status.address, status.payload),
        None,
    )];
    findings
        .extend(host.into_iter().filter(|it| it.remedy.is_some() && !it.subject.starts_with("interface")));
    let mut unreachable = [0u32];
    for distance in 1..group.size().min(args.peers.saturating_add(1)) {
        let report = group.probe((rank + distance) % group.size())?;
        unreachable[0] += u32::from(report.answered == 0);
        findings.push(examine_path(&report));
    }
    print_in_order(
        &group,
        &format!("rank {rank}\n{}", findings.iter().map(Finding::line).collect::<String>()),
    )?;
    group.allreduce(&mut unreachable, uet::ReduceOp::Sum)?;
    group.close()?;
    anyhow::ensure!(
        unreachable == [0] || rank > 0,
        "{} of the ways between ranks are blocked",
        unreachable[0]
    );
    Ok(ExitCode::SUCCESS)
}

struct Finding {
    subject: String,
    state: String,
    remedy: Option<String>,
}

impl Finding {
    fn new(subject: impl Into<String>, state: impl Into<String>, remedy: Option<String>) -> Self {
        Self { subject: subject.into(), state: state.into(), remedy }
    }

    fn line(&self) -> String {
        match &self.remedy {
            None => format!("  ok    {:24} {}\n", self.subject, self.state),
            Some(remedy) => format!("  note  {:24} {}\n{:33}{remedy}\n", self.subject, self.state, ""),
        }
    }
}

fn examine_host(config: &Config) -> Result<Vec<Finding>> {
    let mut findings = Vec::new();
    for interface in uet_udp::interfaces().context("cannot list interfaces")? {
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

fn examine_path(report: &uet::PathReport) -> Finding {
    let subject = format!("to rank {}", report.rank);
    let (Some(rtt), 1..) = (report.least_rtt, report.answered) else {
        return Finding::new(
            subject,
            "no answer",
            Some("let UDP pass both ways; UET_PORT fixes the ports".into()),
        );
    };
    let (lost, longest) = (report.sent - report.answered, report.longest_datagram);
    let state = format!(
        "round trip {:.0} us, {lost} of {} probes lost, datagrams of {longest} bytes pass",
        rtt.as_secs_f64() * 1e6,
        report.sent
    );
    let remedy = match (lost, longest) {
        (1.., _) => Some("losses are repaired, at a cost: look for a bad link, a dead path or a policer"),
        (_, ..4160) => Some("jumbo frames are faster: raise the MTU of both hosts and of every hop"),
        _ => None,
    };
    Finding::new(subject, state, remedy.map(Into::into))
}

/// Rank 0 prints every rank's text.
fn print_in_order(group: &Communicator, text: &str) -> Result<()> {
    let mut longest = [text.len() as u64];
    group.allreduce(&mut longest, uet::ReduceOp::Max)?;
    let (mut padded, parts) =
        (text.as_bytes().to_vec(), if group.rank() == 0 { group.size() as usize } else { 0 });
    padded.resize(longest[0] as usize, 0);
    let mut all = vec![0; padded.len() * parts];
    group.gather_into(&padded, &mut all, 0)?;
    all.retain(|&byte| byte != 0);
    Ok(io::stdout().write_all(&all)?)
}
