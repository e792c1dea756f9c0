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
    let offered = driver.full_datagram();
    let engine = Engine::for_rank(driver, Some(config.startup_timeout), rank, &addresses)?;
    let group = engine.groups().expect("a rank has groups").world();
    let member = Member { runtime: Arc::new(Runtime::start(engine, true)?), group };
    let rank = Rank { members: vec![member], rank, size, job_rank: rank, precise: config.precise };

    let longest =
        agree_on_path_mtu(&rank, offered, probe_timeout).map_err(|error| error.context("at start-up"))?;
    if longest < offered && rank.rank == 0 {
        tracing::warn!(
            "the network drops datagrams of {offered} bytes, so all ranks will send at most {longest}: check the MTU of each hop"
        );
    }
    tracing::debug!(datagram = longest, "the ranks have agreed on the path MTU");
    rank.first().change(|_, driver, _| driver.limit_datagrams(longest))??;
    Ok(rank)
}

/// Each rank probes a few others, and all take the least that any has found.
fn agree_on_path_mtu(rank: &Rank, offered: usize, timeout: Duration) -> Result<usize> {
    let reports = rank.first().probe(None, ProbePlan::PathMtu(timeout))?;
    let mut least = [reports.iter().map(|report| report.longest_datagram).fold(offered, usize::min) as u64];
    rank.run(Collective::AllReduce(ReduceOp::Min.into()), None, &mut least)?;
    Ok(least[0] as usize)
}
