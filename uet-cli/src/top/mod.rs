//! `uet top`: a running job's ranks and paths.

mod fetch;
mod table;

use crate::units::seconds;
use crate::usage;
use anyhow::{Context, Result, ensure};
use fetch::Status;
use std::collections::HashSet;
use std::io::{self, IsTerminal, Write};
use std::net::{SocketAddr, ToSocketAddrs};
use std::process::ExitCode;
use std::time::{Duration, Instant};
use table::Sample;

/// Ranks that are asked at once.
const THREADS: usize = 64;
const MAX_RANKS: usize = 16_384;
const PORTS_TRIED: usize = 256;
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
    for address in &mut all {
        let is_on_own_host = address.ip() == own_host;
        match (first, &mut *address) {
            // The way that has worked for one rank of a host is the best for its others.
            (mut first, _) if is_on_own_host => {
                first.set_port(address.port());
                *address = first;
            }
            (SocketAddr::V6(first), SocketAddr::V6(address)) => address.set_scope_id(first.scope_id()),
            _ => {}
        }
    }
    find_moved_ranks(&mut all, status.job_id);
    Ok((all, Some(status.job_id)))
}

/// A rank whose port was taken, as by another job, is on one of the next.
fn find_moved_ranks(addresses: &mut [SocketAddr], job: u32) {
    let mut tried = HashSet::new();
    let samples = sample_all(addresses, Some(job));
    let moved = samples.iter().zip(&*addresses).filter(|(sample, _)| sample.as_ref().is_err_and(is_in_use));
    for mut address in moved.map(|(_, &address)| address).collect::<Vec<_>>() {
        for port in (address.port()..=u16::MAX).take(PORTS_TRIED) {
            address.set_port(port);
            if !tried.insert(address) {
                continue;
            }
            match fetch::get::<Status>(address, "/status") {
                Ok(Status { job_id, rank: Some(rank), .. })
                    if job_id == job && (rank as usize) < addresses.len() =>
                {
                    addresses[rank as usize] = address;
                }
                // Ranks take the first port that is free, so there are none beyond one that nobody has.
                Err(error) if !is_in_use(&error) => break,
                _ => {}
            }
        }
    }
}

/// Whether something has taken the connection.
fn is_in_use(error: &anyhow::Error) -> bool {
    error.downcast_ref::<fetch::NoConnection>().is_none()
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
