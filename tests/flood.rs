//! A rank turns hostile. It has a program to itself, as it counts all threads' memory.

mod support;

use stats_alloc::{INSTRUMENTED_SYSTEM, StatsAlloc};
use std::alloc::System;
use std::net::UdpSocket;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use support::{as_rank, captured, check_allreduce, config, threads, wait_until};
use uet::{Communicator, ReduceOp};
use uet_core::wire::trailer::Encapsulation;
use uet_core::wire::{Headers, Opcode, Pds, Psn, Ses};

#[global_allocator]
static ALLOCATOR: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

/// `docs/security.md` states it.
const CAP: usize = 48 << 20;
const PACKETS: u32 = 1_000_000;

fn allocated() -> usize {
    ALLOCATOR.stats().bytes_allocated - ALLOCATOR.stats().bytes_deallocated
}

#[test]
fn a_million_syns_unexpected_messages_and_garbage_cost_bounded_memory_and_no_exactness() {
    let (base, capture) = (config(3), tempfile::NamedTempFile::new().unwrap());
    let mut groups = threads(3, |rank| {
        let mut config = as_rank(&base, rank);
        config.capture = (rank == 2).then(|| capture.path().into());
        Communicator::join(&config).unwrap()
    });
    let [victim, hostile] = [0, 2].map(|rank| groups[rank].status().unwrap().address);
    groups.pop();
    let requests = captured(capture.path()).into_iter().filter_map(|it| Some(Headers::parse(&it.1).ok()?.0));
    let Some(Headers { pds: Pds::Request(mut pds), ses: Ses::Request(mut ses), .. }) =
        requests.into_iter().find(|it| matches!(it.ses, Ses::Request(_)))
    else {
        panic!()
    };
    let (source, destination) = (hostile.source(0), victim.listening());
    let socket = UdpSocket::bind(source).unwrap();
    (ses.opcode, ses.resource_index, ses.som, ses.initiator) = (Opcode::DEFERRABLE_TSEND, 9, true, 0);

    let mut send = |kind: u32, number: u32| {
        // The messages fill a few PDCs in order, and then every SYN asks for a new one.
        (pds.ids.spdcid, pds.psn) = if kind == 0 {
            (1 + (number / 4000) as u16 % 15, Psn(number % 4000))
        } else {
            (number as u16, Psn(number))
        };
        (pds.ids.syn, pds.ids.psn_offset) = (true, if kind == 0 { pds.psn.0 as u16 } else { 0 });
        (ses.message_id, ses.request_length) =
            (pds.psn.0 as u16, if number.is_multiple_of(2) { 64 } else { 30_000 });
        ses.eom = ses.request_length == 64;
        let mut packet =
            [&Headers::new(Pds::Request(pds), Ses::Request(ses)).encode(), &[0; 68][..]].concat();
        if kind == 2 {
            packet
                .iter_mut()
                .zip(support::values(number % 32, 64))
                .for_each(|(byte, noise)| *byte = (noise.wrapping_mul(number) >> 11) as u8);
        }
        Encapsulation::Udp { source, destination }.seal(&mut packet);
        socket.send_to(&packet, destination).unwrap();
    };
    let (pairs, is_over) =
        (threads(2, |rank| groups[rank as usize].subgroup(&[0, 1]).unwrap()), AtomicBool::new(false));
    let before = allocated();
    std::thread::scope(|scope| {
        for pair in &pairs {
            scope.spawn(|| {
                let mut stop = [0];
                while stop == [0] {
                    check_allreduce(pair, 50_000);
                    std::thread::sleep(std::time::Duration::from_millis(5));
                    stop = [u8::from(is_over.load(Relaxed))];
                    pair.allreduce(&mut stop, ReduceOp::Max).unwrap();
                }
            });
        }
        let mut most = 0;
        for (kind, number) in (0..3).flat_map(|kind| (0..PACKETS).map(move |number| (kind, number))) {
            send(kind, number);
            if number % 1000 == 0 {
                most = most.max(allocated());
            }
        }
        is_over.store(true, Relaxed);
        println!("{} KiB more at most", (most - before) >> 10);
        assert!(most - before < CAP);
    });
    wait_until(|| groups[0].counters().malformed > 1000);
    let counters = groups[0].counters();
    assert!(counters.stashed + counters.deferred > 4000 && counters.refused > 1000, "{counters:?}");
}
