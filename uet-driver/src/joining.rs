//! Telling a rank that is late to join from one that is dead or cut off. These probes end in a CRC even in an
//! encrypted job. A forged one can only make start-up wait until its timeout.

use crate::probe::{Probe, ProbeKind};
use uet_core::Class;
use uet_core::link::{Address, Dscp, Flow, Link};
use uet_core::wire::trailer::{self, Encapsulation};

/// Bounds the work of one call under a flood.
const MAX_BATCHES: usize = 256;

/// For a rank that has given out its address and has no [`Driver`](crate::Driver) yet: tells the ranks that are
/// waiting for it that it is alive. Call it several times a second. All other datagrams are dropped.
pub fn answer_join_queries(link: &mut dyn Link, dscp: Dscp) {
    let (native, mut queries) = (link.nature().native, Vec::new());
    for _ in 0..MAX_BATCHES {
        let more = link.receive(&mut |flow, datagram| {
            if let Some(query) = open(&flow.encapsulation(native), datagram)
                && query.kind == ProbeKind::JoinQuery
                && let Some(entropy) = query.address.entropy_of(flow.source)
            {
                queries.push((query, entropy));
            }
        });
        for (query, entropy) in queries.drain(..) {
            let answer = Probe { kind: ProbeKind::NotJoined, address: link.address(), ..query };
            // Another value than the query's in each round, since the way back hashes by itself.
            send(link, dscp, &query.address, entropy.wrapping_add(query.size), &answer);
        }
        if !more {
            break;
        }
    }
}

pub(crate) fn send(link: &mut dyn Link, dscp: Dscp, to: &Address, entropy: u16, probe: &Probe) {
    let (us, native, mut packet) = (link.address(), link.nature().native, Vec::new());
    let entropy = entropy % us.entropies().max(1);
    let flow =
        Flow { source: us.source(entropy), destination: to.destination(entropy), tos: dscp.tos(Class::Data) };
    probe.encode(&mut packet);
    if link.flush() {
        link.send(&flow, packet.len() + trailer::LEN, &mut |datagram| {
            flow.encapsulation(native).assemble(datagram, &packet, &[]);
        });
        link.flush();
    }
}

/// The probe in a datagram, if it is one of these.
pub(crate) fn open(wrapping: &Encapsulation, datagram: &[u8]) -> Option<Probe> {
    if !Probe::is_possible(datagram) {
        return None;
    }
    Probe::parse(wrapping.open(datagram)?).filter(|probe| probe.kind.is_about_joining())
}
