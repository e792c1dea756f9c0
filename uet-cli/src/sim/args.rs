//! The flags of `uet sim`, and the scenario that they describe.

use crate::{units, usage};
use anyhow::{Context, Result, anyhow, ensure};
use clap::ValueEnum;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::Duration;
use uet_core::{Congestion, Spraying};
use uet_sim::{Fault, Scenario, Showcase, Software, Topology, Traffic};

const MAX_FILE_BYTES: u64 = 256 << 20;
const DEFAULT_HOSTS: u32 = 128;

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Pattern {
    /// Each host sends the size to one other
    Permutation,
    /// All hosts send the size to one
    Incast,
    /// Each host sends the size to every other
    Alltoall,
    /// The hosts sum a buffer of the size
    Allreduce,
}

#[derive(Clone, Copy, ValueEnum)]
enum Overflow {
    Trim,
    Drop,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Profile {
    /// NICs are told the link rate, the round trip and whether switches trim
    Fabric,
    /// The same as --host sockets --overflow drop --ecn off
    Host,
}

#[derive(Clone, Copy, ValueEnum)]
enum Host {
    /// Hardware, which takes no time
    Nic,
    /// A process that polls its port every 10 us, and pauses for 50 us in every 4 ms
    Dpdk,
    /// A process that reads its socket every 20 us, and pauses for 2 ms in every 20 ms
    Sockets,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Switch {
    On,
    Off,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Fabric {
    Uet,
    Roce,
    Infiniband,
}

#[derive(Clone, Copy, ValueEnum)]
enum Dcqcn {
    /// A NIC vendor's timers
    Vendor,
    /// The DCQCN paper's
    Paper,
    /// PFC alone
    Off,
}

#[derive(Clone, Copy, ValueEnum)]
enum Action {
    /// Run the workload on UET, RoCEv2 and InfiniBand, and print one table
    Compare,
}

#[derive(Clone, Copy, ValueEnum)]
enum Named {
    /// Eight ring AllReduces of 32 MiB cross eight spines, where ECMP makes them collide
    Collision,
    /// 47 hosts send 2 MiB to one, and a bystander sends 8 MiB to its neighbour
    Incast,
    /// 15 hosts send 4 MiB to one that stalls for 3 ms, and a bystander sends 8 MiB to its neighbour
    Stall,
    /// 64 hosts send 256 KiB to each other on a fabric that is oversubscribed four to one
    Alltoall,
    /// An AllReduce of 256 MiB among 16 hosts on eight planes, of which one dies after 1.5 ms
    Plane,
}

#[derive(clap::Args)]
#[command(
    after_help = "With no flags it runs a permutation of 2 MB flows among 128 hosts, and compares it with one path for each flow."
)]
pub struct Args {
    #[arg(conflicts_with_all = ["fabric", "dcqcn"])]
    action: Option<Action>,
    /// A named fabric, workload and fault
    #[arg(long, conflicts_with_all = ["topology", "hosts", "pattern", "size", "planes", "rails"])]
    scenario: Option<Named>,
    /// The fabric, as a .topo file of htsim's [the smallest fat tree that holds --hosts]
    #[arg(long, value_name = "F.topo")]
    topology: Option<PathBuf>,
    /// The traffic, as a .cm file of htsim's
    #[arg(long, value_name = "F.cm", requires = "topology", conflicts_with_all = ["hosts", "pattern", "size", "rails"])]
    matrix: Option<PathBuf>,
    /// How many hosts take part, placed at random [128, or all of --topology]
    #[arg(long, value_name = "N")]
    hosts: Option<u32>,
    /// Copies of the fabric; each host has a link to each
    #[arg(long, value_name = "N", default_value_t = 1)]
    planes: u32,
    /// Place the hosts as servers with N rails, each of which runs the pattern with its share of the size
    #[arg(long, value_name = "N")]
    rails: Option<u32>,
    /// What they do
    #[arg(long, default_value = "permutation")]
    pattern: Pattern,
    /// Bytes; K, M and G are powers of 1024
    #[arg(long, value_name = "BYTES", value_parser = units::size, default_value = "2000000")]
    size: u64,
    /// The congestion signals: nscc, rccc or both
    #[arg(long, default_value = "both")]
    cc: Congestion,
    /// Path selection: adaptive, oblivious, bitmap, reps or single
    #[arg(long, default_value = "adaptive")]
    paths: Spraying,
    /// What a full queue does [trim]
    #[arg(long)]
    overflow: Option<Overflow>,
    /// Whether switches set ECN marks [on]
    #[arg(long)]
    ecn: Option<Switch>,
    /// The kind of host [nic]
    #[arg(long)]
    host: Option<Host>,
    /// A hint, or a preset for hosts and switches
    #[arg(long)]
    profile: Option<Profile>,
    /// Run this many core links at a quarter of their rate; with two tiers, all links of this many spines
    #[arg(long, value_name = "N", default_value_t = 0)]
    degraded_links: u32,
    /// Core link L dies silently, as in 3@80us
    #[arg(long, value_name = "L@TIME", value_delimiter = ',', value_parser = |text: &str| timed(text, Fault::dies))]
    fail_link: Vec<Fault>,
    /// Core link L loses frames at random, as in 3@1%
    #[arg(long, value_name = "L@PERCENT", value_delimiter = ',', value_parser = lossy)]
    lossy_link: Vec<Fault>,
    /// Spine S dies, as in 3@80us
    #[arg(long, value_name = "S@TIME", value_delimiter = ',', value_parser = |text: &str| timed(text, Fault::switch_dies))]
    fail_switch: Vec<Fault>,
    /// Plane P dies, as in 0@1ms
    #[arg(long, value_name = "P@TIME", value_delimiter = ',', value_parser = |text: &str| timed(text, Fault::plane_dies))]
    fail_plane: Vec<Fault>,
    /// Host H takes no data for a while, as in 0@50us+3ms
    #[arg(long, value_name = "H@TIME+TIME", value_delimiter = ',', value_parser = stalling)]
    stall: Vec<Fault>,
    /// The transport
    #[arg(long, default_value = "uet")]
    fabric: Fabric,
    /// RoCE's congestion control [vendor]
    #[arg(long)]
    dcqcn: Option<Dcqcn>,
    /// Also draw the run in this file
    #[arg(long, value_name = "F.html")]
    pub report: Option<PathBuf>,
    /// Carry payloads and check every result
    #[arg(long)]
    verify: bool,
    /// Decides placement, hashing and every other random choice
    #[arg(long, value_name = "S", default_value_t = 1)]
    seed: u64,
    /// Print a line of JSON for each fabric
    #[arg(long)]
    pub json: bool,
}

fn link_and_value(text: &str) -> Option<(u32, &str)> {
    text.split_once('@').and_then(|(link, value)| Some((link.trim().parse().ok()?, value.trim())))
}

fn timed(text: &str, fault: impl Fn(u32, Duration) -> Fault) -> Result<Fault, &'static str> {
    let (number, at) = link_and_value(text).ok_or("give its number and a time, as in 3@80us")?;
    Ok(fault(number, units::time(at)?))
}

fn stalling(text: &str) -> Result<Fault, &'static str> {
    let (start, time) = text.split_once('+').ok_or("give a host, a time and a duration, as in 0@50us+3ms")?;
    let time = units::time(time.trim())?;
    timed(start, |host, at| Fault::stalls(host, at, time))
}

fn lossy(text: &str) -> Result<Fault, &'static str> {
    let fault = |(link, loss): (u32, &str)| {
        Some(Fault::loses(link, loss.strip_suffix('%')?.parse::<f64>().ok()? / 100.0))
    };
    link_and_value(text).and_then(fault).ok_or("give a link's number and a percentage, as in 3@1%")
}

fn parse<T>(path: &Path, parser: impl FnOnce(&[u8]) -> Result<T, uet_sim::Error>) -> Result<T> {
    let (mut bytes, name) = (Vec::new(), path.display());
    let read =
        std::fs::File::open(path).and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes));
    ensure!(
        read.with_context(|| format!("cannot read {name}"))? as u64 <= MAX_FILE_BYTES,
        "{name} is above the limit of 256 MiB"
    );
    parser(&bytes).map_err(|error| match error.line {
        Some(line) => anyhow!("{name}:{line}: {}", error.cause),
        None => anyhow!("{name}: {}", error.cause),
    })
}

impl Args {
    pub fn compares(&self) -> bool {
        self.action.is_some()
    }

    /// What is being simulated: a named scenario's words, or else the flags.
    pub fn description(&self) -> String {
        let words = self.scenario.and_then(|it| Some(it.to_possible_value()?.get_help()?.to_string()));
        let flags = std::env::args_os().skip(1).map(|it| it.to_string_lossy().into_owned());
        words.unwrap_or_else(|| format!("uet {}", flags.collect::<Vec<_>>().join(" ")))
    }

    pub fn scenario(&self) -> Result<Scenario> {
        self.build().map_err(|error| usage(format!("{error:#}")))
    }

    fn workload(&self) -> Result<Scenario> {
        let (topology, ranks) = match &self.topology {
            Some(path) => parse(path, Topology::parse).map(|it| (it.clone(), it.hosts()))?,
            None => (Topology::fat_tree(self.hosts.unwrap_or(DEFAULT_HOSTS))?, DEFAULT_HOSTS),
        };
        let pattern = match self.pattern {
            Pattern::Permutation => uet_sim::Pattern::Permutation,
            Pattern::Incast => uet_sim::Pattern::Incast,
            Pattern::Alltoall => uet_sim::Pattern::AllToAll,
            Pattern::Allreduce => uet_sim::Pattern::AllReduce,
        };
        let (topology, ranks) = (topology.with_planes(self.planes)?, self.hosts.unwrap_or(ranks));
        let traffic = match (&self.matrix, self.rails) {
            (Some(path), _) => parse(path, |bytes| Traffic::parse(bytes, &topology))?,
            (None, Some(rails)) => {
                ensure!(
                    ranks.is_multiple_of(rails) && rails > 0,
                    "{ranks} hosts are no whole number of servers with {rails} rails"
                );
                Traffic::on_rails(pattern, ranks / rails, rails, self.size, &topology)?
            }
            (None, None) => Traffic::pattern(pattern, ranks, self.size, &topology, self.seed)?,
        };
        Ok(Scenario::new(topology, traffic))
    }

    fn build(&self) -> Result<Scenario> {
        let mut scenario = match self.scenario {
            Some(Named::Collision) => Showcase::Collision.scenario(),
            Some(Named::Incast) => Showcase::Incast.scenario(),
            Some(Named::Stall) => Showcase::Stall.scenario(),
            Some(Named::Alltoall) => Showcase::AllToAll.scenario(),
            Some(Named::Plane) => Showcase::Plane.scenario(),
            None => self.workload()?,
        };
        ensure!(self.dcqcn.is_none() || self.fabric == Fabric::Roce, "--dcqcn is for --fabric roce");
        scenario.fabric = match (self.fabric, self.dcqcn) {
            (Fabric::Uet, _) => uet_sim::Fabric::Uet,
            (Fabric::Roce, None | Some(Dcqcn::Vendor)) => uet_sim::Fabric::Roce(uet_sim::Dcqcn::Vendor),
            (Fabric::Roce, Some(Dcqcn::Paper)) => uet_sim::Fabric::Roce(uet_sim::Dcqcn::Paper),
            (Fabric::Roce, Some(Dcqcn::Off)) => uet_sim::Fabric::Roce(uet_sim::Dcqcn::Off),
            (Fabric::Infiniband, _) => uet_sim::Fabric::Infiniband,
        };
        let is_software = self.profile == Some(Profile::Host);
        (scenario.congestion, scenario.spraying) = (self.cc, self.paths);
        scenario.software = match self.host.unwrap_or(if is_software { Host::Sockets } else { Host::Nic }) {
            Host::Nic => None,
            Host::Dpdk => Some(Software::dpdk()),
            Host::Sockets => Some(Software::default()),
        };
        scenario.ecn = self.ecn.map_or(!is_software, |ecn| ecn == Switch::On);
        scenario.hints = self.profile == Some(Profile::Fabric);
        scenario.overflow =
            match self.overflow.unwrap_or(if is_software { Overflow::Drop } else { Overflow::Trim }) {
                Overflow::Trim => uet_sim::Overflow::Trim,
                Overflow::Drop => uet_sim::Overflow::Drop,
            };
        (scenario.degraded_links, scenario.trace) = (self.degraded_links, self.report.is_some());
        scenario.faults.extend(
            [&self.fail_link, &self.lossy_link, &self.fail_switch, &self.fail_plane, &self.stall]
                .into_iter()
                .flatten(),
        );
        (scenario.verify, scenario.seed) = (self.verify, self.seed);
        Ok(scenario)
    }
}
