//! Each header states its layout once, as a walk over its fields. Parsing, encoding and listing
//! are three walkers over that one statement, so they cannot disagree.

use super::{FieldValue, HeaderBytes, WireError};
use crate::wire::Psn;

/// Where a field lies: a big-endian integer of `width` bytes at `byte`, under `mask`.
#[derive(Clone, Copy)]
pub(super) struct At {
    byte: usize,
    width: usize,
    mask: u64,
}

pub(super) const fn bits(byte: usize, width: usize, mask: u64) -> At {
    At { byte, width, mask }
}

pub(super) const fn flag(byte: usize, mask: u64) -> At {
    bits(byte, 1, mask)
}

pub(super) const fn int(byte: usize, width: usize) -> At {
    bits(byte, width, u64::MAX >> (64 - 8 * width))
}

pub(super) trait Value: Copy {
    fn from_bits(bits: u64) -> Self;
    fn to_bits(self) -> u64;
    fn listed(self) -> FieldValue {
        FieldValue::Unsigned(self.to_bits())
    }
}

macro_rules! unsigned_values {
    ($($int:ty),*) => {$(
        impl Value for $int {
            fn from_bits(bits: u64) -> Self {
                bits as Self
            }
            fn to_bits(self) -> u64 {
                self.into()
            }
        }
    )*};
}
unsigned_values!(u8, u16, u32, u64);

impl Value for bool {
    fn from_bits(bits: u64) -> Self {
        bits != 0
    }
    fn to_bits(self) -> u64 {
        self.into()
    }
}

impl Value for i16 {
    fn from_bits(bits: u64) -> Self {
        bits as Self
    }
    fn to_bits(self) -> u64 {
        self.cast_unsigned().into()
    }
    fn listed(self) -> FieldValue {
        FieldValue::Signed(self.into())
    }
}

impl Value for Psn {
    fn from_bits(bits: u64) -> Self {
        Psn(bits as u32)
    }
    fn to_bits(self) -> u64 {
        self.0.into()
    }
}

pub(super) trait Walker {
    /// Starts the next header, which is `len` bytes long. Offsets count from here.
    fn begin(&mut self, header: &'static str, len: usize) -> Result<(), WireError>;
    fn field<T: Value>(&mut self, name: &'static str, at: At, value: &mut T);
    fn wide(&mut self, name: &'static str, byte: usize, mask: u128, value: &mut u128);
}

#[inline(always)]
fn load(header: &[u8], at: At) -> u64 {
    let mut word = [0; 8];
    word[8 - at.width..].copy_from_slice(&header[at.byte..at.byte + at.width]);
    u64::from_be_bytes(word)
}

fn load_wide(header: &[u8], byte: usize) -> u128 {
    u128::from(load(header, int(byte, 8))) << 64 | u128::from(load(header, int(byte + 8, 8)))
}

pub(super) struct Reader<'a> {
    header: &'a [u8],
    pub rest: &'a [u8],
}

impl<'a> Reader<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { header: &[], rest: bytes }
    }
}

impl Walker for Reader<'_> {
    #[inline(always)]
    fn begin(&mut self, header: &'static str, len: usize) -> Result<(), WireError> {
        let short = WireError::Truncated { header, need: len, have: self.rest.len() };
        (self.header, self.rest) = self.rest.split_at_checked(len).ok_or(short)?;
        Ok(())
    }

    #[inline(always)]
    fn field<T: Value>(&mut self, _: &'static str, at: At, value: &mut T) {
        *value = T::from_bits((load(self.header, at) & at.mask) >> at.mask.trailing_zeros());
    }

    fn wide(&mut self, _: &'static str, byte: usize, mask: u128, value: &mut u128) {
        *value = load_wide(self.header, byte) & mask;
    }
}

#[derive(Default)]
pub(super) struct Writer {
    start: usize,
    pub out: HeaderBytes,
}

impl Walker for Writer {
    #[inline(always)]
    fn begin(&mut self, _: &'static str, len: usize) -> Result<(), WireError> {
        self.start = self.out.len.into();
        self.out.len += len as u8;
        Ok(())
    }

    #[inline(always)]
    fn field<T: Value>(&mut self, _: &'static str, at: At, value: &mut T) {
        let header = &mut self.out.bytes[self.start..];
        let mut word = (value.to_bits() << at.mask.trailing_zeros()) & at.mask;
        if at.mask != int(0, at.width).mask {
            word |= load(header, at);
        }
        header[at.byte..at.byte + at.width].copy_from_slice(&word.to_be_bytes()[8 - at.width..]);
    }

    fn wide(&mut self, _: &'static str, byte: usize, mask: u128, value: &mut u128) {
        let header = &mut self.out.bytes[self.start..];
        let word = load_wide(header, byte) | *value & mask;
        header[byte..byte + 16].copy_from_slice(&word.to_be_bytes());
    }
}

pub(super) struct Lister<F>(pub F);

impl<F: FnMut(&'static str, FieldValue)> Walker for Lister<F> {
    fn begin(&mut self, _: &'static str, _: usize) -> Result<(), WireError> {
        Ok(())
    }

    fn field<T: Value>(&mut self, name: &'static str, _: At, value: &mut T) {
        self.0(name, value.listed());
    }

    fn wide(&mut self, name: &'static str, _: usize, _: u128, value: &mut u128) {
        self.0(name, FieldValue::Wide(*value));
    }
}
