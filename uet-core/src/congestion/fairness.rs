//! The receiver's penalty for senders that take more than their share of a congested link.
//!
//! Windows alone share a link badly: a sender that started into a queue has too high a base round
//! trip, and never yields. Only the receiver sees who is ahead.

/// Packets that the two averages span.
const SENDER_MEMORY: f32 = 4.0;
const TOTAL_MEMORY: f32 = 64.0;
/// A sender this far above the usual share is left alone.
const TOLERANCE: f32 = 1.03;

/// An estimate of how the endpoint's receive rate is divided among senders.
#[derive(Default)]
pub(crate) struct ReceiveRate {
    bytes: u64,
    /// The share of the average byte's sender, so senders that have little to send hardly count.
    usual_share: Option<f32>,
}

/// One sender's part of it.
#[derive(Default)]
pub(crate) struct SenderShare {
    last_seen: u64,
    /// The bytes from all senders for each byte from this one.
    spacing: Option<f32>,
}

fn average(average: &mut Option<f32>, sample: f32, memory: f32) -> f32 {
    *average.insert(average.map_or(sample, |old| old + (sample - old) / memory))
}

impl ReceiveRate {
    pub fn on_packet(&mut self, share: &mut SenderShare, size: u32) {
        self.bytes += u64::from(size);
        if let previous @ 1.. = std::mem::replace(&mut share.last_seen, self.bytes) {
            let spacing =
                average(&mut share.spacing, (self.bytes - previous) as f32 / size as f32, SENDER_MEMORY);
            average(&mut self.usual_share, 1.0 / spacing, TOTAL_MEMORY);
        }
    }

    /// The 128ths of its window that the sender has too many.
    pub fn penalty(&self, share: &SenderShare) -> u8 {
        share
            .spacing
            .zip(self.usual_share)
            .map_or(0, |(spacing, usual)| (127.0 * (1.0 - spacing * usual * TOLERANCE)) as u8)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn penalties(turns: &[usize]) -> [u8; 4] {
        let (mut receive_rate, mut shares) = (ReceiveRate::default(), <[SenderShare; 4]>::default());
        turns.iter().cycle().take(600).for_each(|&sender| receive_rate.on_packet(&mut shares[sender], 4000));
        shares.map(|share| receive_rate.penalty(&share))
    }

    #[test]
    fn only_a_sender_that_is_ahead_pays() {
        assert_eq!([penalties(&[0]), penalties(&[0, 1, 2, 3])], [[0; 4]; 2]);
        assert!(matches!(penalties(&[0, 1, 0, 2, 0, 3]), [35..45, 0, 0, 0]));
    }
}
