//! The engine's view of a caller's bytes.

use std::ops::Range;

/// Bytes that belong to a caller: the same stretch of each of some equal parts, numbered as if they
/// lay end to end. Unless it is a stripe, that is all of one part.
pub(crate) struct Loan {
    start: *mut u8,
    len: usize,
    /// How much of each part it has, and how far apart the parts are.
    stripe: Option<(usize, usize)>,
    writable: bool,
}

// SAFETY: it stands for a borrow of plain bytes, which any thread may hold.
unsafe impl Send for Loan {}

impl Loan {
    pub(super) fn to_read(bytes: *const [u8]) -> Self {
        Self { writable: false, ..Self::to_write(bytes.cast_mut()) }
    }

    pub(super) fn to_write(bytes: *mut [u8]) -> Self {
        Self { start: bytes.cast(), len: bytes.len(), stripe: None, writable: true }
    }

    /// Loans that share no byte: one for each of `widths`, whose sum is the length of a part.
    pub(super) fn split(self, widths: &[usize]) -> Vec<Self> {
        let (part, mut offset) = (widths.iter().sum::<usize>(), 0);
        assert!(self.stripe.is_none() && !widths.contains(&0));
        let stripe = |&width| {
            offset += width;
            Self {
                start: self.start.wrapping_add(offset - width),
                len: self.len / part * width,
                stripe: Some((width, part)),
                ..self
            }
        };
        widths.iter().map(stripe).collect()
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn bytes(&self, range: Range<usize>) -> &[u8] {
        // SAFETY: they lie within the loan, are alive while it exists, and are written only through `bytes_mut`.
        unsafe { &*self.locate(range) }
    }

    pub fn bytes_mut(&mut self, range: Range<usize>) -> &mut [u8] {
        assert!(self.writable, "nothing is placed in an input");
        // SAFETY: a writable loan is the only way to its bytes while it exists, and any bits are valid elements.
        unsafe { &mut *self.locate(range) }
    }

    fn locate(&self, range: Range<usize>) -> *mut [u8] {
        assert!(range.end <= self.len);
        let offset = match self.stripe {
            _ if range.is_empty() => return &mut [],
            None => range.start,
            Some((width, part)) => {
                assert!(range.start % width + range.len() <= width, "a piece of a stripe lies in one part");
                range.start / width * part + range.start % width
            }
        };
        std::ptr::slice_from_raw_parts_mut(self.start.wrapping_add(offset), range.len())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stripes_cover_every_part_once() {
        let mut bytes = [0u8; 10];
        for (mark, mut stripe) in (1..).zip(Loan::to_write(&raw mut bytes[..]).split(&[2, 3])) {
            let width = stripe.len() / 2;
            stripe.bytes_mut(0..width).fill(mark);
            stripe.bytes_mut(width..2 * width).fill(mark + 2);
        }
        assert_eq!(bytes, [1, 1, 2, 2, 2, 3, 3, 4, 4, 4]);
    }

    #[test]
    #[should_panic(expected = "lies in one part")]
    fn a_stripe_cannot_reach_its_neighbour() {
        Loan::to_read(&[0; 10][..]).split(&[2, 3])[0].bytes(1..3);
    }
}
