//! What workloads put in their buffers when results are verified.

use crate::rng::hash;

#[derive(Clone, Copy)]
pub(crate) enum Contents {
    Zeros,
    /// Bytes that differ by this seed and by position, so that a misplaced packet shows.
    Pattern(u32),
}

impl Contents {
    pub fn bytes(self, len: u64) -> Vec<u8> {
        let mut bytes = vec![0; len as usize];
        if let Self::Pattern(seed) = self {
            for (index, chunk) in bytes.chunks_mut(8).enumerate() {
                let word = hash(u64::from(seed) << 40 | index as u64).to_le_bytes();
                chunk.copy_from_slice(&word[..chunk.len()]);
            }
        }
        bytes
    }
}
