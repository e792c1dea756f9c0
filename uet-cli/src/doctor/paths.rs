//! The way to another rank: probes for all of it, and each path by itself.

use super::finding::Finding;
use anyhow::Result;
use std::collections::VecDeque;
use std::time::{Duration, Instant};
use uet::{Address, Communicator, PathReport, PeerStatus};

/// A path is slow if the quicker ones are this many times as fast.
const SLOW: u64 = 3;
const MESSAGE_BYTES: usize = 256 << 10;
const IN_FLIGHT: usize = 8;
/// Time enough for the transport to find a path dead, and to try it again.
const STREAM_TIME: Duration = Duration::from_secs(4);

pub fn examine_probes(report: &PathReport) -> Finding {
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

/// All ranks call it at once, each with the report of its probes to the rank that is `distance` after it.
pub fn examine_paths(group: &Communicator, distance: u32, probes: &PathReport) -> Result<Vec<Finding>> {
    let (rank, size, to) = (group.rank(), group.size(), probes.rank);
    let dead = find_dead(group, to, (rank + size - distance) % size, probes.answered < probes.sent)?;
    let (us, them) = (group.status()?.address, peer(group, to)?.map(|peer| peer.address));
    // Within one host there is only one way.
    let remote = them.filter(|them| them.planes() != us.planes());
    // A rank's trains would delay the answers to those of its peer, so the two take turns.
    let (mut slow, own_turn) = (None, if to < rank { 2 } else { rank / distance % 2 });
    for turn in 0..3 {
        group.barrier()?;
        if turn == own_turn && remote.is_some() {
            slow = find_slow(group, to)?;
        }
    }

    let Some(them) = remote else { return Ok(Vec::new()) };
    let (subject, mut findings) = (format!("paths to rank {to}"), Vec::new());
    let remedy = |what| {
        Some(format!("traffic avoids them; to find {what}, trace the route from one of them to {them}"))
    };
    if !dead.is_empty() {
        let state = format!("dead: {}", describe(&dead, &us));
        findings.push(Finding::new(&subject, state, remedy("the link that is down")));
    }
    if let Some(Slow { paths, rate, usual_rate }) = slow {
        let (rate, usual_rate) = (rate as f64 / 1e6, usual_rate as f64 / 1e6);
        let state =
            format!("slow: {}, at about {rate:.0} Mb/s against {usual_rate:.0}", describe(&paths, &us));
        findings.push(Finding::new(&subject, state, remedy("the link that is slow or full")));
    }
    if findings.is_empty() {
        findings.push(Finding::new(subject, format!("none of {} is dead or slow", us.entropies()), None));
    }
    Ok(findings)
}

fn peer(group: &Communicator, rank: u32) -> uet::Result<Option<PeerStatus>> {
    Ok(group.status()?.peers.into_iter().find(|peer| peer.rank == rank))
}

/// A lost probe does not tell which direction is at fault. The transport learns that from data, so if `is_suspect`
/// this streams to one rank, while another may stream to this one.
fn find_dead(group: &Communicator, to: u32, from: u32, is_suspect: bool) -> Result<Vec<usize>> {
    std::thread::scope(|scope| {
        let receiver = scope.spawn(|| {
            let mut buffer = vec![0u8; MESSAGE_BYTES];
            while group.recv(from, 0, &mut buffer)?.count > 0 {}
            Ok::<_, uet::Error>(())
        });
        let time = if is_suspect { STREAM_TIME } else { Duration::ZERO };
        let streamed = stream(group, to, time).inspect_err(|error| group.abort(&error.to_string()));
        receiver.join().expect("receiving does not panic").and(streamed)
    })?;
    let Some(peer) = peer(group, to)? else { return Ok(Vec::new()) };
    let planes = peer.address.planes().len();
    let is_dead =
        |path: &usize| peer.dead_paths.contains(path) || peer.dead_planes.contains(&(path % planes));
    Ok((0..peer.paths.len()).filter(is_dead).collect())
}

/// An empty message ends it.
fn stream(group: &Communicator, to: u32, time: Duration) -> uet::Result<()> {
    let (start, mut sends) = (Instant::now(), VecDeque::<uet::Pending<u8>>::new());
    while start.elapsed() < time {
        let oldest = if sends.len() == IN_FLIGHT { sends.pop_front() } else { None };
        let buffer = oldest.map_or_else(|| Ok(vec![0; MESSAGE_BYTES]), uet::Pending::wait)?;
        sends.push_back(group.send_async(to, 0, buffer));
    }
    sends.push_back(group.send_async(to, 0, Vec::new()));
    for send in sends {
        send.wait()?;
    }
    Ok(())
}

struct Slow {
    paths: Vec<usize>,
    /// In bits per second.
    rate: u64,
    usual_rate: u64,
}

/// A path must be slow twice, since a busy host can make any path look so once.
fn find_slow(group: &Communicator, to: u32) -> Result<Option<Slow>> {
    let Some(first) = slow_among(&group.probe_rates(to)?) else { return Ok(None) };
    let Some(mut second) = slow_among(&group.probe_rates(to)?) else { return Ok(None) };
    second.paths.retain(|path| first.paths.contains(path));
    Ok((!second.paths.is_empty()).then_some(second))
}

fn slow_among(rates: &[Option<u64>]) -> Option<Slow> {
    tracing::debug!(?rates, "each path's bits per second");
    let mut sorted: Vec<_> = rates.iter().flatten().copied().collect();
    sorted.sort_unstable();
    let usual_rate = *sorted.get(sorted.len() * 4 / 5)?;
    let paths: Vec<_> =
        (0..rates.len()).filter(|&path| rates[path].is_some_and(|rate| rate < usual_rate / SLOW)).collect();
    (!paths.is_empty()).then(|| Slow { rate: sorted[paths.len() / 2], usual_rate, paths })
}

/// Their source ports, plane by plane.
fn describe(paths: &[usize], us: &Address) -> String {
    let (planes, mut parts) = (us.planes(), Vec::new());
    for (plane, ip) in planes.iter().enumerate() {
        let on_it = paths.iter().filter(|&&path| path % planes.len() == plane);
        let ports: Vec<_> = on_it.map(|&path| us.source(path as u16).port().to_string()).collect();
        let is_whole = ports.len() * planes.len() == usize::from(us.entropies());
        match ports.join(" ") {
            _ if ports.is_empty() => {}
            ports if planes.len() == 1 => parts.push(format!("source ports {ports}")),
            ports if is_whole => parts.push(format!("all of plane {plane} ({ip}, source ports {ports})")),
            ports => parts.push(format!("source ports {ports} of plane {plane} ({ip})")),
        }
    }
    parts.join(", and ")
}
