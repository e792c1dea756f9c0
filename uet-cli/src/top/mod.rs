//! `uet top`: a running job's ranks and paths.

mod fetch;
mod table;

use crate::units::seconds;
use crate::usage;
use anyhow::{Context, Result, ensure};
use fetch::Status;
use std::io::{self, IsTerminal, Write};
use std::net::{SocketAddr, ToSocketAddrs};
use std::process::ExitCode;
use std::time::{Duration, Instant};
use table::Sample;

/// Ranks that are asked at once.
const THREADS: usize = 64;
const MAX_RANKS: usize = 16_384;
const CLEAR_SCREEN: &str = "\x1b[H\x1b[2J";

#[derive(clap::Args)]
#[command(after_help = "Given one rank, it finds the others. Given several, it shows only those.")]
pub struct Args {
    /// Where a rank serves its metrics, as HOST:PORT [UET_METRICS, on this host]
    ranks: Vec<String>,
    /// Seconds between samples
    #[arg(short = 'd', long, default_value = "1", value_parser = seconds)]
    interval: f64,
    /// End after this many tables [1, unless the output is a terminal]
    #[arg(short = 'n', long)]
    iterations: Option<u64>,
    /// Show at most this many ranks, and as many paths
    #[arg(long, value_name = "N", default_value_t = 10)]
    rows: usize,
}

pub fn run(args: &Args) -> Result<ExitCode> {
    let (addresses, job) = find_ranks(&args.ranks)?;
    let is_terminal = io::stdout().is_terminal();
    let mut before = sample_all(&addresses, job);
    for _ in 0..args.iterations.unwrap_or(if is_terminal { u64::MAX } else { 1 }) {
        std::thread::sleep(Duration::from_secs_f64(args.interval));
        let after = sample_all(&addresses, job);
        ensure!(after.iter().any(Result::is_ok), "no rank answers: the job has ended, or is suspended");
        let pairs: Vec<_> =
            before.iter().zip(&after).filter_map(|(a, b)| a.as_ref().ok().zip(b.as_ref().ok())).collect();
        let mut text = String::from(if is_terminal { CLEAR_SCREEN } else { "" });
        // A rank that is stopped is the slowest of all.
        let errors =
            after.iter().enumerate().filter_map(|(index, sample)| Some((index, sample.as_ref().err()?)));
        for (index, error) in errors.take(args.rows) {
            let rank = if job.is_some() { format!("rank {index} at ") } else { String::new() };
            text += &format!("No figures from {rank}{}: {error:#}\n", addresses[index]);
        }
        text += &table::render(&pairs, args.rows)?;
        writeln!(io::stdout(), "{text}")?;
        before = after;
    }
    Ok(ExitCode::SUCCESS)
}

/// Returns the job too, if the addresses are those of all its ranks in order.
fn find_ranks(given: &[String]) -> Result<(Vec<SocketAddr>, Option<u32>)> {
    let mut addresses = given.iter().map(|text| resolve(text)).collect::<Result<Vec<_>>>()?;
    if addresses.is_empty() {
        let remedy = "give a rank's address, as in `uet top HOST:9400`; the job must run with UET_METRICS=0.0.0.0:9400";
        addresses.push(uet::Config::from_env()?.metrics.ok_or_else(|| usage(remedy))?);
    }
    let &[first] = &addresses[..] else { return Ok((addresses, None)) };
    let unreachable = || format!("cannot read metrics from {first}, where the job's UET_METRICS must listen");
    let status: Status = fetch::get(first, "/status").with_context(unreachable)?;
    let mut all: Vec<SocketAddr> = fetch::get(first, "/ranks").with_context(unreachable)?;
    all.truncate(MAX_RANKS);
    let Some(own_host) = status.rank.and_then(|rank| all.get(rank as usize)).map(SocketAddr::ip) else {
        return Ok((addresses, None));
    };
    // The way that has worked for one rank of a host is the best for its others.
    for address in all.iter_mut().filter(|address| address.ip() == own_host) {
        let port = address.port();
        *address = first;
        address.set_port(port);
    }
    Ok((all, Some(status.job_id)))
}

fn resolve(text: &str) -> Result<SocketAddr> {
    let host = text.trim_start_matches("http://").split('/').next().unwrap_or_default();
    let with_host = match host.trim_start_matches(':').parse::<u16>() {
        Ok(port) => format!("127.0.0.1:{port}"),
        Err(_) => host.to_owned(),
    };
    let addresses =
        with_host.to_socket_addrs().map_err(|error| usage(format!("{text}: {error}; give HOST:PORT")))?;
    // A server on 0.0.0.0 has no IPv6 address.
    addresses.min_by_key(SocketAddr::is_ipv6).ok_or_else(|| usage(format!("{text} has no address")))
}

fn sample_all(addresses: &[SocketAddr], job: Option<u32>) -> Vec<Result<Sample>> {
    let sample = |&(index, &address): &(usize, &SocketAddr)| {
        let status: Status = fetch::get(address, "/status")?;
        let is_expected = job.is_none_or(|job| (status.job_id, status.rank) == (job, Some(index as u32)));
        ensure!(is_expected, "another job or rank has that port; give each rank's address");
        Ok(Sample { status, at: Instant::now() })
    };
    let numbered: Vec<_> = addresses.iter().enumerate().collect();
    std::thread::scope(|scope| {
        let parts = numbered.chunks(numbered.len().div_ceil(THREADS));
        let threads: Vec<_> =
            parts.map(|part| scope.spawn(|| part.iter().map(sample).collect::<Vec<_>>())).collect();
        threads.into_iter().flat_map(|thread| thread.join().expect("sampling does not panic")).collect()
    })
}
