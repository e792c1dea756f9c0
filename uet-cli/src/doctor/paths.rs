//! The way to another rank: probes for all of it, and a stream of data for each path.
//!
//! A probe's answer comes back over a path of its own, so probes cannot tell which way is at fault, and they are too
//! few to fill a slow link. The transport learns both from data.

use super::finding::Finding;
use anyhow::Result;
use std::collections::VecDeque;
use std::time::{Duration, Instant};
use uet::{Address, Communicator, PeerStatus};

const MESSAGE_BYTES: usize = 512 << 10;
const IN_FLIGHT: usize = 8;
const SAMPLE_INTERVAL: Duration = Duration::from_millis(250);
/// Samples that are skipped while the shares settle, and samples that count.
const SETTLING: usize = 4;
const SAMPLES: usize = 6;
/// A path is slow if its round trip is this many times that of the quicker paths, and the sender has therefore
/// cut its share to this part of theirs. A pause of a host does only the first.
const SLOW_RTT: f64 = 2.0;
const SLOW_SHARE: f64 = 0.5;

pub fn examine_probes(report: &uet::PathReport) -> Finding {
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

/// Streams to one rank for a few seconds, while another streams to this one.
pub fn examine_paths(group: &Communicator, to: u32, from: u32) -> Result<Vec<Finding>> {
    let samples = std::thread::scope(|scope| {
        let receiver = scope.spawn(|| {
            let mut buffer = vec![0u8; MESSAGE_BYTES];
            while group.recv(from, 0, &mut buffer)?.count > 0 {}
            Ok::<_, uet::Error>(())
        });
        let samples = stream(group, to).inspect_err(|error| group.abort(&error.to_string()));
        receiver.join().expect("receiving does not panic")?;
        samples
    })?;
    Ok(judge(&samples, &group.status()?.address, to))
}

/// Returns nothing for a rank on this host, to which there is only one way.
fn stream(group: &Communicator, to: u32) -> Result<Vec<PeerStatus>> {
    let sample = || Ok::<_, uet::Error>(group.status()?.peers.into_iter().find(|peer| peer.rank == to));
    group.send(to, 0, &[0u8])?;
    let (us, mut samples) = (group.status()?.address, Vec::new());
    let is_remote = sample()?.is_some_and(|peer| peer.address.planes() != us.planes());
    let (mut sends, mut next_sample) = (VecDeque::new(), Instant::now());
    while is_remote && samples.len() < SETTLING + SAMPLES {
        let buffer = if sends.len() < IN_FLIGHT {
            None
        } else {
            sends.pop_front().map(uet::Pending::wait).transpose().map_err(uet::Error::from)?
        };
        sends.push_back(group.send_async(to, 0, buffer.unwrap_or_else(|| vec![0u8; MESSAGE_BYTES])));
        if Instant::now() >= next_sample {
            next_sample = Instant::now() + SAMPLE_INTERVAL;
            samples.extend(sample()?);
        }
    }
    group.send::<u8>(to, 0, &[])?;
    for send in sends {
        send.wait().map_err(uet::Error::from)?;
    }
    Ok(samples.split_off(samples.len().min(SETTLING)))
}

fn quantile(values: impl Iterator<Item = u64>, part: f64) -> f64 {
    let mut values: Vec<_> = values.collect();
    values.sort_unstable();
    values.get((values.len() as f64 * part) as usize).map_or(0.0, |&value| value as f64)
}

fn judge(samples: &[PeerStatus], us: &Address, to: u32) -> Vec<Finding> {
    let (Some(first), Some(last)) = (samples.first(), samples.last()) else { return Vec::new() };
    let all = 0..last.paths.len();
    let is_dead = |&path: &usize| {
        let runs = || samples.iter().map(|sample| sample.paths[path].lost_in_a_row);
        last.dead_paths.contains(&path) || (runs().all(|run| run > 1) && runs().is_sorted())
    };
    let (dead, alive): (Vec<_>, Vec<_>) = all.clone().partition(is_dead);
    let sent = |path: usize| last.paths[path].sent - first.paths[path].sent;
    let rtt = |path: usize| quantile(samples.iter().map(|sample| sample.paths[path].rtt), 0.5);
    let usual_rtt = quantile(alive.iter().map(|&path| rtt(path) as u64).filter(|&rtt| rtt > 0), 0.2);
    let usual_sent = quantile(alive.iter().map(|&path| sent(path)), 0.8);
    let is_slow =
        |&path: &usize| rtt(path) > SLOW_RTT * usual_rtt && (sent(path) as f64) < SLOW_SHARE * usual_sent;
    let slow: Vec<_> = alive.iter().copied().filter(is_slow).collect();
    for &path in &alive {
        tracing::debug!(to, source = %us.source(path as u16), rtt = rtt(path), sent = sent(path), "a path's figures");
    }

    let (subject, mut findings) = (format!("paths to rank {to}"), Vec::new());
    let remedy = |what: &str| {
        Some(format!(
            "traffic avoids them: trace the route from one of these ports to {} to find {what}",
            last.address
        ))
    };
    if !dead.is_empty() {
        findings.push(Finding::new(
            &subject,
            format!("dead: {}", describe(&dead, us)),
            remedy("the link that is down"),
        ));
    }
    if !slow.is_empty() {
        let slow_rtt = quantile(slow.iter().map(|&path| rtt(path) as u64), 0.5);
        let state = format!(
            "slow: {}, with a round trip of {:.0} us against {:.0}",
            describe(&slow, us),
            slow_rtt / 1e3,
            usual_rtt / 1e3
        );
        findings.push(Finding::new(&subject, state, remedy("the link that is slow or full")));
    }
    if findings.is_empty() {
        findings.push(Finding::new(subject, format!("all {} carry data alike", all.len()), None));
    }
    findings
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
