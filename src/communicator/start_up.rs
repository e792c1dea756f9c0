//! From knowing every rank's address to a rank that is ready for calls.

use super::collective::Collective;
use super::member::Member;
use super::rank::Rank;
use crate::bootstrap::{LocalRank, MAX_TICKET_BYTES, Membership};
use crate::config::Config;
use crate::engine::Engine;
use crate::links;
use crate::runtime::Runtime;
use std::sync::Arc;
use std::time::Duration;
use uet_core::ReduceOp;
use uet_driver::{ProbePlan, Result};

const ROUND_TRIP_PROBES: usize = 8;

/// `probe_timeout` is how long another rank may be silent.
pub(super) fn form(membership: Membership, config: &Config, probe_timeout: Duration) -> Result<Rank> {
    let address = membership.link.address();
    let mut rank = start_engine(membership, config, probe_timeout)?;
    for engine in 1..config.engines {
        let mut own = config.clone();
        if config.port > 0 {
            own.port = config.port.saturating_add(engine.saturating_mul(config.entropies.saturating_add(1)));
        }
        if let Some(path) = &mut own.capture {
            path.as_mut_os_string().push(format!(".{engine}"));
        }
        // Each further engine is a rank of a job of its own, whose tickets travel over the first.
        let link = links::open(address.planes(), &own).inspect_err(|error| rank.abort(&error.to_string()))?;
        let us = LocalRank::new(link, &own)?;
        let (mut ticket, mut tickets) = (us.ticket(), vec![[0; MAX_TICKET_BYTES]; rank.size as usize]);
        ticket.resize(MAX_TICKET_BYTES, 0);
        rank.run(Collective::AllGather, Some(&ticket), tickets.as_flattened_mut())?;
        let membership = us.join(rank.rank, &tickets)?;
        rank.members.extend(start_engine(membership, &own, config.startup_timeout)?.members);
    }
    for member in &rank.members {
        member.change(|groups, _, _| groups.set_timeout(config.operation_timeout()))?;
    }
    tracing::info!(rank = rank.rank, size = rank.size, "joined the group");
    Ok(rank)
}

fn start_engine(membership: Membership, config: &Config, probe_timeout: Duration) -> Result<Rank> {
    let (rank, size) = (membership.rank, membership.addresses.len() as u32);
    let (driver, addresses) = membership.into_driver(config)?;
    let (offered, can_pace) = (driver.full_datagram(), driver.can_pace());
    let engine = Engine::for_rank(driver, Some(config.startup_timeout), rank, &addresses)?;
    let group = engine.groups().expect("a rank has groups").world();
    let member = Member { runtime: Arc::new(Runtime::start(engine, true)?), group };
    let rank = Rank { members: vec![member], rank, size, job_rank: rank, precise: config.precise };

    let (longest, all_can_pace) = agree_on_path_mtu(&rank, offered, can_pace, probe_timeout)
        .map_err(|error| error.context("at start-up"))?;
    if longest < offered && rank.rank == 0 {
        tracing::warn!(
            "the network drops datagrams of {offered} bytes, so all ranks will send at most {longest}: check the MTU of each hop"
        );
    }
    tracing::debug!(datagram = longest, "the ranks have agreed on the path MTU");
    rank.first().change(|_, driver, _| driver.limit_datagrams(longest))??;
    if all_can_pace {
        let round_trip =
            agree_on_round_trip(&rank, probe_timeout).map_err(|error| error.context("at start-up"))?;
        let paces = rank.first().change(|_, driver, _| driver.set_job_round_trip(round_trip))?;
        tracing::info!(?round_trip, paces, "the ranks have agreed on the round trip");
    }
    Ok(rank)
}

/// Each rank probes a few others, and all take the least that any has found. They also learn whether all can pace.
fn agree_on_path_mtu(
    rank: &Rank,
    offered: usize,
    can_pace: bool,
    timeout: Duration,
) -> Result<(usize, bool)> {
    let reports = rank.first().probe(None, ProbePlan::PathMtu(timeout))?;
    let longest = reports.iter().map(|report| report.longest_datagram).fold(offered, usize::min);
    let mut least = [longest as u64, can_pace.into()];
    rank.run(Collective::AllReduce(ReduceOp::Min.into()), None, &mut least)?;
    Ok((least[0] as usize, least[1] == 1 && rank.size > 1))
}

/// The round trip of a full packet to the farthest neighbour of any rank. The first probes cannot tell, since they
/// also waited for ranks to start.
fn agree_on_round_trip(rank: &Rank, timeout: Duration) -> Result<Duration> {
    let mut best = Duration::MAX;
    for _ in 0..ROUND_TRIP_PROBES {
        let reports = rank.first().probe(None, ProbePlan::PathMtu(timeout))?;
        best = best.min(reports.iter().filter_map(|report| report.least_rtt).max().unwrap_or(Duration::MAX));
    }
    let mut longest = [u64::try_from(best.as_nanos()).unwrap_or(u64::MAX)];
    rank.run(Collective::AllReduce(ReduceOp::Max.into()), None, &mut longest)?;
    Ok(Duration::from_nanos(longest[0]))
}
