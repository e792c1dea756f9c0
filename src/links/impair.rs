//! Seeded faults, inflicted on packets as they arrive.

use crate::{Error, Result};
use rand_xoshiro::Xoshiro256PlusPlus;
use rand_xoshiro::rand_core::{Rng, SeedableRng};
use std::str::FromStr;
use uet_core::link::{Dscp, Flow, Link};

/// What a switch that keeps 64 bytes of the IP payload leaves after the UDP header.
const KEPT_BY_TRIMMING: usize = 56;
const MOST_HELD: usize = 64;

/// The chance, from 0 to 1, that an arriving packet meets each fault. It parses from text such as
/// `loss=1%,trim=2%,dup=1%,reorder=5%,seed=7`.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Impairment {
    /// `loss`: it is dropped.
    pub loss: f64,
    /// `trim`: if it is data, it is cut to its headers.
    pub trim: f64,
    /// `dup`: it arrives twice.
    pub duplicate: f64,
    /// `reorder`: it arrives after the next batch of packets.
    pub reorder: f64,
    /// `corrupt`: one of its bits flips.
    pub corrupt: f64,
    /// `ecn`: if it is ECN-capable, it is marked.
    pub ecn: f64,
    /// `seed`: with the rank, it decides which packets.
    pub seed: u64,
}

impl FromStr for Impairment {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let mut impairment = Self::default();
        for item in text.split(',').map(str::trim).filter(|item| !item.is_empty()) {
            let (name, value) =
                item.split_once('=').map_or((item, ""), |(name, value)| (name.trim(), value.trim()));
            let chance = match name.to_ascii_lowercase().as_str() {
                "loss" => &mut impairment.loss,
                "trim" => &mut impairment.trim,
                "dup" => &mut impairment.duplicate,
                "reorder" => &mut impairment.reorder,
                "corrupt" => &mut impairment.corrupt,
                "ecn" => &mut impairment.ecn,
                "seed" => {
                    impairment.seed =
                        value.parse().map_err(|_| Error::invalid("the seed must be a whole number"))?;
                    continue;
                }
                _ => {
                    return Err(Error::invalid(format!(
                        "'{name}' is none of loss, trim, dup, reorder, corrupt, ecn and seed"
                    )));
                }
            };
            // A bare 1 could mean 1% or all, so only 0 may go without the sign.
            let percent = value
                .strip_suffix('%')
                .or((value == "0").then_some(value))
                .and_then(|it| it.trim().parse::<f64>().ok());
            let percent = percent.filter(|percent| (0.0..=100.0).contains(percent));
            *chance = percent
                .ok_or_else(|| Error::invalid(format!("{name} must be from 0% to 100%, as in {name}=1%")))?
                / 100.0;
        }
        Ok(impairment)
    }
}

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
    super::pass_through!();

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
            if late && held[0].len() < MOST_HELD {
                held[0].push((flow, bytes.to_vec()));
            } else {
                sink(&flow, bytes);
            }
        });
        held[1].drain(..).for_each(|(flow, bytes)| sink(&flow, &bytes));
        held.swap(0, 1);
        more || !held[1].is_empty()
    }
}
