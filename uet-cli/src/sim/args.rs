//! The flags of `uet sim`, and the scenario that they describe.

use crate::{units, usage};
use anyhow::{Context, Result, anyhow, ensure};
use clap::ValueEnum;
use std::io::Read;
use std::path::{Path, PathBuf};
use uet_core::{Congestion, Spraying};
use uet_sim::{LinkFault, Scenario, Software, Topology, Traffic};

const LARGEST_FILE: u64 = 256 << 20;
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
    /// NICs that take no time and know the links
    Fabric,
    /// Processes that batch every 20 us and pause for 2 ms in every 20, and switches that drop and do not mark
    Host,
}

#[derive(Clone, Copy, ValueEnum)]
enum Fabric {
    Uet,
}

#[derive(clap::Args)]
#[command(
    after_help = "With no flags it runs a permutation of 2 MB flows among 128 hosts, and compares it with one path for each flow."
)]
pub struct Args {
    /// The fabric, as a .topo file of htsim's [the smallest fat tree that holds --hosts]
    #[arg(long, value_name = "F.topo")]
    topology: Option<PathBuf>,
    /// The traffic, as a .cm file of htsim's
    #[arg(long, value_name = "F.cm", requires = "topology", conflicts_with_all = ["hosts", "pattern", "size"])]
    matrix: Option<PathBuf>,
    /// How many hosts take part, placed at random [128, or all of --topology]
    #[arg(long, value_name = "N")]
    hosts: Option<u32>,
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
    /// The kind of host
    #[arg(long, default_value = "fabric")]
    profile: Profile,
    /// Run this many core links at a quarter of their rate; with two tiers, all links of this many spines
    #[arg(long, value_name = "N", default_value_t = 0)]
    degraded_links: u32,
    /// Core link L dies silently, as in 3@80us
    #[arg(long, value_name = "L@TIME", value_delimiter = ',', value_parser = dying)]
    fail_link: Vec<LinkFault>,
    /// Core link L loses frames at random, as in 3@1%
    #[arg(long, value_name = "L@PERCENT", value_delimiter = ',', value_parser = lossy)]
    lossy_link: Vec<LinkFault>,
    /// The transport
    #[arg(long, hide = true)]
    fabric: Option<Fabric>,
    /// Carry payloads and check every result
    #[arg(long)]
    verify: bool,
    /// Decides placement, hashing and every other random choice
    #[arg(long, value_name = "S", default_value_t = 1)]
    seed: u64,
    /// Print one JSON object
    #[arg(long)]
    pub json: bool,
}

fn link_and_value(text: &str) -> Option<(u32, &str)> {
    text.split_once('@').and_then(|(link, value)| Some((link.trim().parse().ok()?, value.trim())))
}

fn dying(text: &str) -> Result<LinkFault, &'static str> {
    let (link, at) = link_and_value(text).ok_or("give a link's number and a time, as in 3@80us")?;
    Ok(LinkFault::dies(link, units::time(at)?))
}

fn lossy(text: &str) -> Result<LinkFault, &'static str> {
    let fault = |(link, loss): (u32, &str)| {
        Some(LinkFault::loses(link, loss.strip_suffix('%')?.parse::<f64>().ok()? / 100.0))
    };
    link_and_value(text).and_then(fault).ok_or("give a link's number and a percentage, as in 3@1%")
}

fn parse<T>(path: &Path, parser: impl FnOnce(&[u8]) -> Result<T, uet_sim::Error>) -> Result<T> {
    let (mut bytes, name) = (Vec::new(), path.display());
    let read = std::fs::File::open(path).and_then(|file| file.take(LARGEST_FILE + 1).read_to_end(&mut bytes));
    ensure!(
        read.with_context(|| format!("cannot read {name}"))? as u64 <= LARGEST_FILE,
        "{name} is above the limit of 256 MiB"
    );
    parser(&bytes).map_err(|error| match error.line {
        Some(line) => anyhow!("{name}:{line}: {}", error.cause),
        None => anyhow!("{name}: {}", error.cause),
    })
}

impl Args {
    pub fn is_allreduce(&self) -> Option<u64> {
        (self.pattern == Pattern::Allreduce).then_some(self.size)
    }

    pub fn scenario(&self) -> Result<Scenario> {
        self.build().map_err(|error| usage(format!("{error:#}")))
    }

    fn build(&self) -> Result<Scenario> {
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
        let traffic = match &self.matrix {
            Some(path) => parse(path, |bytes| Traffic::parse(bytes, &topology))?,
            None => Traffic::pattern(pattern, self.hosts.unwrap_or(ranks), self.size, &topology, self.seed)?,
        };
        let (mut scenario, is_software) = (Scenario::new(topology, traffic), self.profile == Profile::Host);
        (scenario.congestion, scenario.spraying) = (self.cc, self.paths);
        (scenario.software, scenario.ecn) = (is_software.then(Software::default), !is_software);
        scenario.overflow =
            match self.overflow.unwrap_or(if is_software { Overflow::Drop } else { Overflow::Trim }) {
                Overflow::Trim => uet_sim::Overflow::Trim,
                Overflow::Drop => uet_sim::Overflow::Drop,
            };
        (scenario.degraded_links, scenario.faults) =
            (self.degraded_links, [&self.fail_link[..], &self.lossy_link].concat());
        (scenario.verify, scenario.seed) = (self.verify, self.seed);
        Ok(scenario)
    }
}
