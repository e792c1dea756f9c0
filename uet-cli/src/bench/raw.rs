//! `uet bench raw`: the bare link between two ranks, both ways at once, with no protocol and no CRC.

use super::Args;
use crate::usage;
use anyhow::{Context, Result, ensure};
use serde_json::json;
use std::io::Write;
use std::time::{Duration, Instant};
use uet::{Address, Communicator, Config};
use uet_core::Class;
use uet_core::link::{Flow, Link};

const BUFFER: usize = 16 << 20;
/// How far an end may run ahead of what it has seen from the other.
const IN_FLIGHT: u64 = 128;
const BURST: u64 = 16;
const MARGIN: Duration = Duration::from_millis(200);
/// After this much silence, what is in flight counts as lost.
const LOSS_TIMEOUT: Duration = Duration::from_millis(10);

pub fn run(group: Communicator, config: &Config, args: &Args) -> Result<()> {
    if group.size() != 2 {
        return Err(usage("the raw link has two ends: run two ranks"));
    }
    let (status, mut own) = (group.status()?, config.clone());
    (own.port, own.capture) = (0, None);
    let mut link = uet::open_link(&own, status.address)?;
    let ours = link.address().to_bytes();
    let mut both = ours.repeat(2);
    group.allgather(&mut both)?;
    let rank = group.rank();
    let peer = both.chunks(ours.len()).nth(1 - rank as usize).and_then(Address::from_bytes);

    // The group's progress thread would take frames from the same queue.
    group.close()?;

    // As long as a full UET packet.
    let (datagram, time) = (status.payload + 64, Duration::from_secs_f64(args.seconds.unwrap_or(2.0)));
    let tos = config.dscp.tos(Class::Data);
    let arrived = exchange(&mut *link, peer.context("the other rank gave no address")?, tos, datagram, time);
    ensure!(arrived > 0, "nothing crossed the link: run `uet doctor`");

    let per_second = arrived as f64 / time.as_secs_f64();
    let (gbps, mpps) =
        ((per_second * datagram as f64 * 8e-7).round() / 100.0, (per_second / 1e3).round() / 1e3);
    let line = if args.json {
        json!({ "peer": "raw", "datagram": datagram, "gbps": gbps, "mpps": mpps }).to_string()
    } else {
        format!("{gbps} Gb/s and {mpps} million datagrams of {datagram} bytes a second, each way")
    };
    if rank == 0 {
        writeln!(std::io::stdout(), "{line}")?;
    }
    Ok(())
}

/// Returns how many datagrams arrived in `time`. Each is copied from one buffer and to another.
fn exchange(link: &mut dyn Link, peer: Address, tos: u8, len: usize, time: Duration) -> u64 {
    let (source, mut sink) = (vec![1u8; BUFFER], vec![2u8; BUFFER]);
    let offset = |number: u64| (number % (BUFFER / len) as u64) as usize * len;
    let (us, start) = (link.address(), Instant::now());
    let (mut sent, mut seen, mut counted, mut last_arrival) = (0, 0, 0, Duration::ZERO);
    while let now = start.elapsed()
        && now < time + 2 * MARGIN
    {
        link.receive(&mut |_, datagram| {
            if datagram.len() != len {
                return;
            }
            let Some(number) = datagram.first_chunk() else { return };
            let number = u64::from_le_bytes(*number);
            sink[offset(number)..][..len].copy_from_slice(datagram);
            (seen, last_arrival) = (seen.max(number), now);
            counted += u64::from((MARGIN..MARGIN + time).contains(&now));
        });
        if now > last_arrival + LOSS_TIMEOUT {
            (seen, last_arrival) = (seen.max(sent), now);
        }
        if link.flush() && sent + BURST <= seen.saturating_add(IN_FLIGHT) {
            let entropy = (sent / BURST % u64::from(us.entropies())) as u16;
            let flow = Flow { source: us.source(entropy), destination: peer.destination(entropy), tos };
            for _ in 0..BURST {
                sent += 1;
                link.send(&flow, len, &mut |datagram| {
                    datagram.copy_from_slice(&source[offset(sent)..][..len]);
                    datagram[..8].copy_from_slice(&sent.to_le_bytes());
                });
            }
            link.flush();
        }
    }
    // memif unmaps its rings when one end leaves, even if the other is still reading them.
    std::thread::sleep(MARGIN);
    std::hint::black_box(sink);
    counted
}
