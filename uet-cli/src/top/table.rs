//! What two samples of a job's ranks say, as text.

use super::fetch::{Path, Status};
use std::fmt::Write;
use std::net::SocketAddr;
use std::time::Instant;

pub struct Sample {
    pub status: Status,
    pub at: Instant,
}

/// A rank between two samples.
struct RankRow {
    name: String,
    /// The part of the time for which it waited for other ranks.
    waiting: f64,
    packets_per_second: f64,
    resent: f64,
    drops: u64,
    doing: String,
}

struct PathRow {
    rank: String,
    peer: u32,
    source: SocketAddr,
    is_dead: bool,
    rtt_us: f64,
    share: f64,
    lost: f64,
    /// Its round trip over that of the peer's quicker paths, and more for losses.
    badness: f64,
}

fn name(status: &Status) -> String {
    status.rank.map_or("-".into(), |rank| rank.to_string())
}

fn ratio(part: u64, whole: u64) -> f64 {
    part as f64 / whole.max(1) as f64
}

fn rank_row(before: &Sample, after: &Sample) -> RankRow {
    let (old, new, seconds) = (&before.status, &after.status, (after.at - before.at).as_secs_f64());
    let packets = new.counters.data_packets.saturating_sub(old.counters.data_packets);
    let doing = match new.waiting.first() {
        // The text has come over the network, and must not steer the terminal.
        Some(oldest) => format!("{} for {:.1} s", oldest.operation.escape_debug(), oldest.seconds),
        None => "outside any call".into(),
    };
    RankRow {
        name: name(new),
        waiting: ((new.waited_seconds - old.waited_seconds) / seconds).clamp(0.0, 1.0),
        packets_per_second: packets as f64 / seconds,
        resent: ratio(new.counters.retransmits.saturating_sub(old.counters.retransmits), packets),
        drops: new.socket_drops.saturating_sub(old.socket_drops),
        doing,
    }
}

/// The paths that are dead, or have carried something.
fn path_rows(before: &Status, after: &Status, rows: &mut Vec<PathRow>) {
    for peer in &after.peers {
        let old = before
            .peers
            .binary_search_by_key(&peer.rank, |it| it.rank)
            .ok()
            .map(|index| &before.peers[index]);
        let growth = |index: usize, count: fn(&Path) -> u64| {
            count(&peer.paths[index])
                .saturating_sub(old.and_then(|old| old.paths.get(index)).map_or(0, count))
        };
        let total =
            (0..peer.paths.len()).map(|index| growth(index, |path| path.sent)).fold(0, u64::saturating_add);
        let mut rtts: Vec<_> = peer.paths.iter().filter_map(|path| path.rtt_us).collect();
        rtts.sort_by(f64::total_cmp);
        let usual = rtts.get(rtts.len() / 4).copied().unwrap_or(1.0).max(1.0);
        for (index, path) in peer.paths.iter().enumerate() {
            let (sent, rtt_us) = (growth(index, |path| path.sent), path.rtt_us.unwrap_or(0.0));
            let lost = ratio(growth(index, |path| path.lost), sent).min(1.0);
            if path.dead || sent > 0 {
                rows.push(PathRow {
                    rank: name(after),
                    peer: peer.rank,
                    source: path.source,
                    is_dead: path.dead,
                    rtt_us,
                    share: ratio(sent, total),
                    lost,
                    badness: if path.dead { f64::INFINITY } else { rtt_us / usual + 10.0 * lost },
                });
            }
        }
    }
}

/// At most `limit` ranks and as many paths.
pub fn render(pairs: &[(&Sample, &Sample)], limit: usize) -> Result<String, std::fmt::Error> {
    let (mut ranks, mut paths, mut text) = (Vec::new(), Vec::new(), String::new());
    for (before, after) in pairs {
        ranks.push(rank_row(before, after));
        path_rows(&before.status, &after.status, &mut paths);
    }
    ranks.sort_by(|a, b| a.waiting.total_cmp(&b.waiting));
    paths.sort_by(|a, b| b.badness.total_cmp(&a.badness));

    writeln!(text, "Ranks, slowest first: the others wait for the one that waits least.")?;
    writeln!(text, "{:>6} {:>8} {:>10} {:>7} {:>6}  now", "rank", "waiting", "packets/s", "resent", "drops")?;
    for RankRow { name, waiting, packets_per_second, resent, drops, doing } in ranks.iter().take(limit) {
        let (waiting, resent) = (100.0 * waiting, 100.0 * resent);
        writeln!(
            text,
            "{name:>6} {waiting:7.0}% {packets_per_second:10.0} {resent:6.1}% {drops:6}  {doing}"
        )?;
    }
    writeln!(text, "\nPaths, worst first.")?;
    writeln!(
        text,
        "{:>6} {:>6}  {:24} {:>11} {:>6} {:>6}",
        "rank", "to", "source", "round trip", "share", "lost"
    )?;
    for PathRow { rank, peer, source, is_dead, rtt_us, share, lost, .. } in paths.iter().take(limit) {
        let rtt = if *is_dead { "dead".into() } else { format!("{rtt_us:.0} us") };
        let (share, lost) = (100.0 * share, 100.0 * lost);
        writeln!(text, "{rank:>6} {peer:6}  {source:24} {rtt:>11} {share:5.1}% {lost:5.1}%")?;
    }
    Ok(text)
}
