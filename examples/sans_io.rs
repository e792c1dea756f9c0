//! Drives two protocol cores by hand: no sockets, no threads, and a clock that is a number. One
//! adds its vector into the other's, and a switch trims a packet on the way.
//!
//! `cargo run --example sans_io`

use uet_core::wire::{Headers, Pds};
use uet_core::{
    Arrival, Config, DType, Endpoint, Matching, Memory, Message, OpId, PeerId, Placement, ReduceOp, RegionId,
    Span, Trim,
};

const ONE_WAY_NS: u64 = 5_000;
const COUNT: usize = 4096;

/// The core only names memory. This host has a single buffer, and no stash: a message that comes
/// before its receive then waits at its sender.
struct Buffer(Vec<u8>);

impl Memory for Buffer {
    fn place(&mut self, to: Span, placement: Placement, bytes: &[u8]) {
        uet_collective::place(&mut self.0[to.range()], placement, bytes);
    }

    fn stash(&mut self, _: u64) -> Option<RegionId> {
        None
    }

    fn unstash(&mut self, _: RegionId, _: Span, _: Placement) {}

    fn release(&mut self, _: RegionId) {}
}

fn host(seed: u64, value: f32) -> Result<(Endpoint, Buffer), uet_core::ConfigError> {
    let mut config = Config::default();
    (config.seed, config.max_burst) = (seed, 1);
    Ok((Endpoint::new(config)?, Buffer(value.to_le_bytes().repeat(COUNT))))
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut hosts = [host(1, 1.5)?, host(2, 2.0)?];
    let whole = Span::new(RegionId(0), 4 * COUNT as u64);
    let [(sender, _), (receiver, memory)] = &mut hosts;
    receiver.recv(0, OpId(1), Matching::tag(7), whole, Placement::Reduce(DType::F32, ReduceOp::Sum), memory);
    sender.send(0, OpId(2), Message::new(PeerId(1), whole).tag(7));

    let (mut now, mut sent, mut completed) = (0, 0, 0);
    while completed < 2 {
        // 1. Take what each core wants sent. On a real wire, a CRC would follow the payload.
        let mut in_flight = Vec::new();
        for (from, (core, memory)) in (0..).zip(&mut hosts) {
            let mut packets = Vec::new();
            while core.poll_transmit(now, 16, &mut packets) {}
            for packet in packets {
                let mut bytes =
                    [&packet.header[..], packet.payload.map_or(&[][..], |span| &memory.0[span.range()])]
                        .concat();
                let mut arrival = Arrival::new(PeerId(from), packet.entropy);
                let what = describe(&Headers::parse(&bytes)?.0.pds);
                sent += 1;
                if sent == 2 {
                    bytes.truncate(16);
                    arrival.trim = Some(Trim::Fabric);
                }
                let fate = if arrival.trim.is_some() { ", trimmed" } else { "" };
                println!("{now:>6} ns  host {from}, path {:>2}: {what}{fate}", packet.entropy);
                in_flight.push((packet.peer, arrival, bytes));
            }
        }
        // 2. Hand over what arrives, and only then the time.
        now += ONE_WAY_NS;
        for (PeerId(to), arrival, bytes) in in_flight {
            let (core, memory) = &mut hosts[to as usize];
            core.handle_packet(now, arrival, &bytes, memory);
        }
        for (core, memory) in &mut hosts {
            if core.next_deadline().is_some_and(|deadline| deadline <= now) {
                core.handle_timeout(now, memory);
            }
            // 3. Collect what has finished.
            while let Some(completion) = core.poll_completion() {
                println!("{now:>6} ns  {:?} is done: {} bytes", completion.op, completion.result?.len);
                completed += 1;
            }
        }
    }
    assert!(hosts[1].1.0 == 3.5f32.to_le_bytes().repeat(COUNT));
    println!("host 1 holds {COUNT} times 2.0 + 1.5");
    Ok(())
}

fn describe(pds: &Pds) -> String {
    match pds {
        Pds::Request(request) => {
            format!("data {}{}", request.psn.0, if request.retx { " again" } else { "" })
        }
        Pds::Ack(ack) => format!("ACK up to {}", ack.cack_psn.0),
        Pds::Nack(nack) => format!("NACK of {} ({})", nack.nack_psn.0, nack.nack_code),
        other => other.pds_type().to_string(),
    }
}
