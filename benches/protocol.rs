//! The cost of the codec, the CRC, the reduction kernels and the protocol itself.
//!
//! `cargo bench --bench protocol`

#![allow(missing_docs, reason = "criterion's macros make public functions")]

use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use std::hint::black_box;
use uet_core::wire::trailer::Encapsulation;
use uet_core::wire::{Headers, Pds, Request, Ses, SesRequest};
use uet_core::{
    Arrival, Config, DType, Endpoint, Matching, Memory, Message, OpId, PeerId, Placement, ReduceOp, RegionId,
    Span,
};

const PAYLOAD: usize = 4096;
/// A chunk of a collective.
const PACKETS: u64 = 64;

fn headers() -> Headers {
    let mut request = Request::default();
    request.with_credit = true;
    Headers::new(Pds::Request(request), Ses::Request(SesRequest::default()))
}

fn codec(criterion: &mut Criterion) {
    let (headers, bytes) = (headers(), headers().encode());
    criterion.bench_function("codec/encode", |it| it.iter(|| black_box(headers).encode()));
    criterion.bench_function("codec/parse", |it| it.iter(|| Headers::parse(black_box(&bytes)).unwrap().0));
}

fn crc(criterion: &mut Criterion) {
    let path = Encapsulation::Udp {
        source: ([192, 0, 2, 1], 5000).into(),
        destination: ([192, 0, 2, 2], 4793).into(),
    };
    let (header, payload) = (headers().encode(), vec![7; PAYLOAD]);
    let (mut packet, mut group) = (vec![0; header.len() + PAYLOAD + 4], criterion.benchmark_group("crc"));
    group.throughput(Throughput::Bytes(packet.len() as u64));
    group.bench_function("copy and seal", |it| {
        it.iter(|| path.assemble(&mut packet, &header, black_box(&payload)))
    });
    group.bench_function("check", |it| it.iter(|| path.open(black_box(&packet)).is_some()));
}

fn kernels(criterion: &mut Criterion) {
    let (mut sums, terms, mut group) = (vec![0; PAYLOAD], vec![0; PAYLOAD], criterion.benchmark_group("sum"));
    group.throughput(Throughput::Bytes(PAYLOAD as u64));
    for dtype in [DType::F32, DType::Bf16, DType::F16, DType::I64] {
        let placement = Placement::Reduce(dtype, ReduceOp::Sum);
        group.bench_function(format!("{dtype:?}"), |it| {
            it.iter(|| uet_collective::place(&mut sums, placement, black_box(&terms)))
        });
    }
}

struct NoPayloads;

impl Memory for NoPayloads {
    fn place(&mut self, to: Span, _: Placement, _: &[u8]) {
        black_box(to);
    }

    fn stash(&mut self, _: u64) -> Option<RegionId> {
        None
    }

    fn unstash(&mut self, _: RegionId, _: Span, _: Placement) {}

    fn release(&mut self, _: RegionId) {}
}

/// All that a sender and a receiver do for a message, with its ACKs and grants, but for touching the payload.
fn core_to_core(criterion: &mut Criterion) {
    let mut config = Config::default();
    config.counts_paths = true;
    let mut cores = [(); 2].map(|()| Endpoint::new(config.clone()).unwrap());
    let (span, mut now, mut burst) = (Span::new(RegionId(0), PACKETS * PAYLOAD as u64), 0, Vec::new());
    let mut transfer = || {
        cores[1].recv(now, OpId(0), Matching::tag(now).any_order(), span, Placement::Copy, &mut NoPayloads);
        cores[0].send(now, OpId(0), Message::new(PeerId(1), span).tag(now));
        let mut completed = 0;
        for from in [0, 1].into_iter().cycle() {
            now += 10_000;
            while cores[from].poll_transmit(now, 64, &mut burst) {}
            let to = &mut cores[1 - from];
            for packet in burst.drain(..) {
                let mut arrival = Arrival::new(PeerId(from as u32), packet.entropy);
                arrival.elided = packet.payload.map_or(0, |span| span.len as u32);
                to.handle_packet(now, arrival, &packet.header, &mut NoPayloads);
            }
            if to.next_deadline().is_some_and(|deadline| deadline <= now) {
                to.handle_timeout(now, &mut NoPayloads);
            }
            completed += to.poll_completion().map_or(0, |it| it.result.map(|_| 1).unwrap());
            if completed == 2 {
                return;
            }
        }
    };
    let mut group = criterion.benchmark_group("core to core");
    group.throughput(Throughput::Elements(PACKETS)).bench_function("64 packets", |it| it.iter(&mut transfer));
}

criterion_group!(benches, codec, crc, kernels, core_to_core);
criterion_main!(benches);
