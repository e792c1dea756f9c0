//! Seeded faults, inflicted on packets as they arrive.

use super::wrapper::pass_through;
use crate::impairment::Impairment;
use rand_xoshiro::Xoshiro256PlusPlus;
use rand_xoshiro::rand_core::{Rng, SeedableRng};
use uet_core::link::{Dscp, Flow, Link};
use uet_driver::{Error, Result};

/// What a switch that keeps 64 bytes of the IP payload leaves after the UDP header.
const KEPT_BY_TRIMMING: usize = 56;
const MAX_HELD: usize = 64;

pub(super) struct Impaired {
    link: Box<dyn Link>,
    faults: Impairment,
    dscp: Dscp,
    rng: Xoshiro256PlusPlus,
    /// Delayed packets: those that this batch holds back, and those of the batch before.
    held: [Vec<(Flow, Vec<u8>)>; 2],
}

impl Impaired {
    pub fn new(link: Box<dyn Link>, faults: Impairment, rank: u32, dscp: Dscp) -> Result<Self> {
        let chances =
            [faults.loss, faults.trim, faults.duplicate, faults.reorder, faults.corrupt, faults.ecn];
        if !chances.iter().all(|chance| (0.0..=1.0).contains(chance)) {
            return Err(Error::invalid("impairment: each chance must be from 0 to 1"));
        }
        let rng = Xoshiro256PlusPlus::seed_from_u64(faults.seed ^ u64::from(rank) << 32);
        Ok(Self { link, faults, dscp, rng, held: <_>::default() })
    }
}

impl Link for Impaired {
    pass_through!();

    fn send(&mut self, flow: &Flow, len: usize, fill: &mut dyn FnMut(&mut [u8])) {
        self.link.send(flow, len, fill);
    }

    fn receive(&mut self, sink: &mut dyn FnMut(&Flow, &[u8])) -> bool {
        let Self { link, faults, dscp, rng, held } = self;
        let more = link.receive(&mut |flow, bytes| {
            let mut happens = |chance: f64| f64::from(rng.next_u32()) < chance * 4_294_967_296.0;
            let (mut flow, mut bytes) = (*flow, bytes);
            if happens(faults.loss) {
                return;
            }
            if happens(faults.ecn) && flow.tos & 0b11 != 0 {
                flow.tos |= 0b11;
            }
            if happens(faults.trim) && flow.tos >> 2 == dscp.data && bytes.len() > KEPT_BY_TRIMMING {
                (flow.tos, bytes) = (dscp.trimmed << 2 | flow.tos & 0b11, &bytes[..KEPT_BY_TRIMMING]);
            }
            let (twice, late, corrupt) =
                (happens(faults.duplicate), happens(faults.reorder), happens(faults.corrupt));
            let mut damaged;
            if corrupt && !bytes.is_empty() {
                damaged = bytes.to_vec();
                damaged[rng.next_u32() as usize % bytes.len()] ^= 1 << (rng.next_u32() % 8);
                bytes = &damaged;
            }
            if twice {
                sink(&flow, bytes);
            }
            if late && held[0].len() < MAX_HELD {
                held[0].push((flow, bytes.to_vec()));
            } else {
                sink(&flow, bytes);
            }
        });
        for (flow, bytes) in held[1].drain(..) {
            sink(&flow, &bytes);
        }
        held.swap(0, 1);
        more || !held[1].is_empty()
    }
}
