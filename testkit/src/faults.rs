//! What the network can do to a packet.

use crate::{LATENCY, Packet, Rng};
use uet_core::{Nanos, Trim};

/// The percentages of packets, of any type, that meet each fault.
#[derive(Clone, Copy, Debug, Default)]
#[allow(missing_docs, reason = "each names its fault")]
pub struct Faults {
    pub loss: u64,
    pub trim: u64,
    pub duplicate: u64,
    pub reorder: u64,
    pub corrupt: u64,
    pub mark: u64,
}

/// How many packets have met each fault, so that a test can prove that its fault happened.
#[derive(Clone, Copy, Debug, Default)]
#[allow(missing_docs, reason = "each names its fault")]
pub struct FaultCounts {
    pub lost: u64,
    pub trimmed: u64,
    pub duplicated: u64,
    pub delayed: u64,
    pub corrupted: u64,
    pub marked: u64,
    /// Dropped for being longer than the path MTU.
    pub too_long: u64,
}

/// What a test's rule does to a packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "each names its effect")]
pub enum Fate {
    Deliver,
    Drop,
    Trim,
    Mark,
    Delay(Nanos),
}

impl Faults {
    /// Loss and nothing else.
    pub fn loss(percent: u64) -> Self {
        Self { loss: percent, ..Self::default() }
    }

    /// Every fault, each for this share of the packets.
    pub fn all(percent: u64) -> Self {
        let [loss, trim, duplicate, reorder, corrupt, mark] = [percent; 6];
        Self { loss, trim, duplicate, reorder, corrupt, mark }
    }

    /// Up to 20% loss, and up to 10% of everything else on top.
    pub fn random(rng: &mut Rng) -> Self {
        let [trim, duplicate, reorder, corrupt, mark] = [(); 5].map(|()| rng.pick(&[0, 3, 10]));
        Self { loss: rng.pick(&[0, 1, 5, 20, 20]), trim, duplicate, reorder, corrupt, mark }
    }

    /// Applies `fate` and the random faults to one copy of a packet. Returns its delay, unless it is lost.
    pub(crate) fn apply(
        &self,
        packet: &mut Packet,
        fate: Fate,
        rng: &mut Rng,
        counts: &mut FaultCounts,
    ) -> Option<Nanos> {
        if fate == Fate::Drop || rng.chance(self.loss) {
            counts.lost += 1;
            return None;
        }
        if fate == Fate::Mark || rng.chance(self.mark) {
            counts.marked += 1;
            packet.mark();
        }
        if fate == Fate::Trim || rng.chance(self.trim) {
            counts.trimmed += 1;
            packet.trim(rng.pick(&[Trim::Fabric, Trim::LastHop]));
        }
        if rng.chance(self.corrupt) {
            counts.corrupted += 1;
            // Half of the flipped bits are in the headers.
            let reach = packet.bytes.len().min(rng.pick(&[64, usize::MAX]));
            packet.bytes[rng.below(reach as u64) as usize] ^= 1 << rng.below(8);
        }
        let delay = match fate {
            Fate::Delay(delay) => delay,
            _ if rng.chance(self.reorder) => rng.below(10 * LATENCY),
            _ => 0,
        };
        counts.delayed += u64::from(delay > 0);
        Some(delay)
    }
}
