//! What all parts of a strict peer share: its link, its choices, the time and its results.

use super::{Event, Outcome, Tally, Ticket, Variant};
use crate::{Rng, VirtualLink};
use std::collections::HashMap;
use std::net::{IpAddr, SocketAddr};
use uet_core::link::{Dscp, Flow, Link};
use uet_core::wire::{
    Control, ControlType, Headers, Nack, NackCode, PdcIds, Pds, Psn, Ses, SesResponse, UDP_PORT, trailer,
};
use uet_core::{Class, Nanos};

/// The job of both ends.
pub const JOB: u32 = 1;
/// Its source ports, which are none of a driver's on the virtual network.
const SOURCE_PORTS: std::ops::Range<u16> = 20_000..40_000;
/// What a packet's nominal size has beyond the UDP payload.
const NOMINAL_OVERHEAD: u64 = 8 + 40;

/// A packet that has come in.
pub struct Arrival {
    pub pds: Pds,
    pub ses: Ses,
    pub payload: Vec<u8>,
    /// Its entropy value.
    pub port: u16,
    pub is_marked: bool,
    pub is_trimmed: bool,
    pub nominal_size: u64,
}

/// An SES response, with its data.
#[derive(Clone)]
pub struct Answer {
    pub response: SesResponse,
    pub data: Vec<u8>,
    /// The target holds CACK_PSN below it until it is cleared.
    pub is_guaranteed: bool,
}

pub struct Context {
    pub variant: Variant,
    pub now: Nanos,
    pub rng: Rng,
    pub tally: Tally,
    pub outcomes: HashMap<Ticket, Outcome>,
    link: VirtualLink,
    remote: SocketAddr,
    last_pdc: u16,
}

impl Context {
    pub fn new(link: VirtualLink, remote: IpAddr, variant: Variant, seed: u64) -> Self {
        let mut rng = Rng::new(seed);
        let (last_pdc, remote) = (rng.below(1000) as u16, (remote, UDP_PORT).into());
        Self {
            variant,
            now: 0,
            rng,
            tally: Tally::default(),
            outcomes: HashMap::new(),
            link,
            remote,
            last_pdc,
        }
    }

    pub fn count(&mut self, event: Event) {
        self.tally.count(event);
    }

    /// No id is used twice, in either role, so an id alone tells which PDC a packet is for.
    pub fn new_pdc_id(&mut self) -> u16 {
        self.last_pdc += 1;
        self.last_pdc
    }

    pub fn new_token(&mut self) -> u32 {
        1 + self.rng.below(u32::MAX.into()) as u32
    }

    pub fn entropy(&mut self) -> u16 {
        SOURCE_PORTS.start + self.rng.below(SOURCE_PORTS.len() as u64) as u16
    }

    pub fn send(&mut self, port: u16, pds: Pds, ses: Ses, payload: &[u8]) {
        let class = if matches!(pds, Pds::Request(_)) { Class::Data } else { Class::Control };
        let source = (self.link.address().listening().ip(), port).into();
        let flow = Flow { source, destination: self.remote, tos: Dscp::default().tos(class) };
        let (header, has_crc) = (Headers::new(pds, ses).encode(), self.variant.has_crc);
        let len = header.len() + payload.len() + if has_crc { trailer::LEN } else { 0 };
        self.link.send(&flow, len, &mut |datagram| {
            datagram[..header.len()].copy_from_slice(&header);
            datagram[header.len()..][..payload.len()].copy_from_slice(payload);
            if has_crc {
                flow.encapsulation(false).seal(datagram);
            }
        });
    }

    /// Sends a control packet that takes no PSN.
    pub fn send_control(&mut self, ctl_type: ControlType, ids: PdcIds, psn: Psn, payload: u32) {
        let mut control = Control::default();
        (control.ctl_type, control.ids, control.psn, control.payload) = (ctl_type, ids, psn, payload);
        if ctl_type == ControlType::PROBE {
            (control.ar, control.probe_opaque) = (true, self.rng.below(1 << 16) as u16);
        }
        let port = self.entropy();
        self.send(port, Pds::Control(control), Ses::None, &[]);
    }

    /// Refuses a request or a control packet. `local` is 0 if there is no PDC.
    pub fn nack(&mut self, arrival: &Arrival, code: NackCode, local: u16, payload: u32) {
        let Some((psn, ids, retx)) = numbering(&arrival.pds) else { return };
        let mut nack = Nack::default();
        (nack.nack_code, nack.nack_psn, nack.payload) = (code, psn, payload);
        (nack.spdcid, nack.dpdcid, nack.retx) = (local, ids.spdcid, retx && self.variant.reports_congestion);
        self.send(arrival.port, Pds::Nack(nack), Ses::None, &[]);
    }

    /// Takes all that has come in and is sound.
    pub fn receive(&mut self) -> Vec<Arrival> {
        let (mut arrivals, has_crc) = (Vec::new(), self.variant.has_crc);
        while self.link.receive(&mut |flow, datagram| arrivals.extend(open(flow, datagram, has_crc))) {}
        arrivals
    }
}

/// The PSN, the PDC and the `retx` flag of a request or a control packet.
pub fn numbering(pds: &Pds) -> Option<(Psn, PdcIds, bool)> {
    match pds {
        Pds::Request(request) => Some((request.psn, request.ids, request.retx)),
        Pds::Control(control) => Some((control.psn, control.ids, control.retx)),
        _ => None,
    }
}

/// The headers and the payload of a whole datagram, unless its trailer is wrong.
pub fn split<'a>(flow: &Flow, datagram: &'a [u8], has_crc: bool) -> Option<(Headers, &'a [u8])> {
    let packet = if has_crc { flow.encapsulation(false).open(datagram)? } else { datagram };
    Headers::parse(packet).ok()
}

fn open(flow: &Flow, datagram: &[u8], has_crc: bool) -> Option<Arrival> {
    let is_trimmed = Dscp::default().trim(flow.tos).is_some();
    let (headers, payload) = if is_trimmed {
        (Headers::new(Pds::parse(datagram).ok()?, Ses::None), &[][..])
    } else {
        split(flow, datagram, has_crc)?
    };
    Some(Arrival {
        pds: headers.pds,
        ses: headers.ses,
        payload: payload.to_vec(),
        port: flow.source.port(),
        is_marked: flow.is_marked(),
        is_trimmed,
        nominal_size: datagram.len() as u64 + NOMINAL_OVERHEAD,
    })
}
