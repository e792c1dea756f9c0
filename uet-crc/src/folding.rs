//! Multiplying a block by x^n modulo the polynomial moves it n bits on without changing the CRC.
//! So blocks are folded into one another until one is left, for the CRC instruction to finish.

use std::arch::x86_64::*;

/// Castagnoli's polynomial (RFC 3720), bit-reversed, as are all values here.
const POLYNOMIAL: u32 = 0x82F6_3B78;
/// Four registers, which hide the latency of a multiplication.
const BLOCK: usize = 128;

const fn power_of_x(exponent: u32) -> i64 {
    let (mut value, mut done) = (1u32 << 31, 0);
    while done < exponent {
        value = value >> 1 ^ if value & 1 == 1 { POLYNOMIAL } else { 0 };
        done += 1;
    }
    value as i64
}

/// `None` if the processor lacks the instructions. With `COPY`, `copy` is as long as `bytes`.
/// As many bytes from the address `upcoming` are fetched into the cache.
#[inline]
pub fn append<const COPY: bool>(crc: u32, copy: &mut [u8], bytes: &[u8], upcoming: usize) -> Option<u32> {
    let is_supported = is_x86_feature_detected!("vpclmulqdq")
        && is_x86_feature_detected!("avx2")
        && is_x86_feature_detected!("sse4.2");
    if !is_supported {
        return None;
    }
    // SAFETY: the processor has just been seen to have every feature that the function enables.
    Some(!unsafe { update::<COPY>(!crc, copy, bytes, upcoming) })
}

/// Moves `earlier` on by `BITS`, onto `later`.
#[inline]
#[target_feature(enable = "avx2,vpclmulqdq")]
fn fold<const BITS: u32>(earlier: __m256i, later: __m256i) -> __m256i {
    let (low, high) = const { (power_of_x(BITS + 31), power_of_x(BITS - 33)) };
    let factors = _mm256_setr_epi64x(low, high, low, high);
    let low = _mm256_xor_si256(_mm256_clmulepi64_epi128::<0x00>(earlier, factors), later);
    _mm256_xor_si256(low, _mm256_clmulepi64_epi128::<0x11>(earlier, factors))
}

#[inline]
#[target_feature(enable = "sse4.2")]
fn serially(state: u32, bytes: &[u8]) -> u32 {
    let (words, rest) = bytes.as_chunks();
    let state =
        words.iter().fold(state.into(), |state, &word| _mm_crc32_u64(state, u64::from_le_bytes(word)));
    rest.iter().fold(state as u32, |state, &byte| _mm_crc32_u8(state, byte))
}

#[target_feature(enable = "avx2,vpclmulqdq,sse4.2")]
fn update<const COPY: bool>(mut state: u32, copy: &mut [u8], bytes: &[u8], upcoming: usize) -> u32 {
    let ((blocks, rest), (copies, copy_of_rest)) =
        (bytes.as_chunks::<BLOCK>(), copy.as_chunks_mut::<BLOCK>());
    let mut load = |index: usize| -> [__m256i; 4] {
        for line in [0, BLOCK / 2] {
            // A prefetch is a hint, and may name any address.
            _mm_prefetch::<_MM_HINT_T1>(std::ptr::without_provenance(
                upcoming.wrapping_add(index * BLOCK + line),
            ));
        }
        if COPY {
            copies[index] = blocks[index];
        }
        bytemuck::cast(blocks[index])
    };
    if !blocks.is_empty() {
        let mut sums = load(0);
        sums[0] = _mm256_xor_si256(sums[0], _mm256_setr_epi64x(state.into(), 0, 0, 0));
        for index in 1..blocks.len() {
            for (sum, next) in sums.iter_mut().zip(load(index)) {
                *sum = fold::<1024>(*sum, next);
            }
        }
        let last = fold::<256>(fold::<512>(sums[0], sums[2]), fold::<512>(sums[1], sums[3]));
        state = serially(0, bytemuck::bytes_of(&last));
    }
    if COPY {
        copy_of_rest.copy_from_slice(rest);
    }
    serially(state, rest)
}
