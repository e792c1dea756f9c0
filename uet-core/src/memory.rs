//! How the core names the driver's memory.

/// A buffer that the driver knows by this number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct RegionId(pub u64);

/// A run of bytes in a region.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Span {
    /// The buffer.
    pub region: RegionId,
    /// The first byte.
    pub offset: u64,
    /// The number of bytes.
    pub len: u64,
}

impl Span {
    /// The first `len` bytes of `region`.
    pub fn new(region: RegionId, len: u64) -> Self {
        Self { region, offset: 0, len }
    }

    /// `len` bytes that start `offset` bytes into this span.
    #[must_use]
    pub fn part(self, offset: u64, len: u64) -> Self {
        Self { region: self.region, offset: self.offset.saturating_add(offset), len }
    }

    /// The span as an index into its region's bytes.
    pub fn range(self) -> std::ops::Range<usize> {
        self.offset as usize..self.offset.saturating_add(self.len) as usize
    }
}

/// The type of the elements that a reduction combines. They travel little-endian.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each is the type of that name")]
pub enum DType {
    I8,
    U8,
    I16,
    U16,
    I32,
    U32,
    I64,
    U64,
    F16,
    Bf16,
    F32,
    F64,
}

impl DType {
    /// The bytes in one element.
    pub const fn size(self) -> usize {
        match self {
            Self::I8 | Self::U8 => 1,
            Self::I16 | Self::U16 | Self::F16 | Self::Bf16 => 2,
            Self::I32 | Self::U32 | Self::F32 => 4,
            Self::I64 | Self::U64 | Self::F64 => 8,
        }
    }
}

/// How two elements become one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ReduceOp {
    /// Addition. Integers wrap.
    Sum,
    /// Multiplication. Integers wrap.
    Product,
    /// The smaller. NaN wins, and -0 is below +0.
    Min,
    /// The larger. NaN wins, and +0 is above -0.
    Max,
    /// The sum, which a collective divides by its number of ranks. Integers round towards zero.
    Average,
    /// Bitwise and, of integers.
    BitAnd,
    /// Bitwise or, of integers.
    BitOr,
    /// Bitwise exclusive or, of integers.
    BitXor,
}

/// What arriving bytes do to the bytes already there.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Placement {
    /// They replace them.
    Copy,
    /// They are combined with them, element by element.
    Reduce(DType, ReduceOp),
}

impl Placement {
    /// The most bytes, up to `bytes`, that are whole elements.
    pub(crate) fn round_down(self, bytes: u32) -> u32 {
        match self {
            Self::Copy => bytes,
            Self::Reduce(dtype, _) => bytes - bytes % dtype.size() as u32,
        }
    }

    /// Whether a packet may start or end `bytes` into a message.
    pub(crate) fn is_boundary(self, bytes: u32) -> bool {
        match self {
            Self::Copy => true,
            Self::Reduce(dtype, _) => bytes.is_multiple_of(dtype.size() as u32),
        }
    }
}

/// The driver's memory. The endpoint asks only for spans inside a receive that has not completed,
/// a stash that it has not released, or a region that is registered.
pub trait Memory {
    /// Copies or reduces `bytes` into `to`. They have the same length, unless the driver left the
    /// payload out of the packet.
    fn place(&mut self, to: Span, placement: Placement, bytes: &[u8]);

    /// Lets `change` read and write a span of a registered region. A driver that registers none need not.
    /// If `change` is not called, the atomic or short read that needed it is refused.
    fn update(&mut self, _span: Span, _change: &mut dyn FnMut(&mut [u8])) {}

    /// Lends `len` bytes for a message that no receive matches yet, or declines.
    fn stash(&mut self, len: u64) -> Option<RegionId>;

    /// Copies or reduces the first `to.len` bytes of `stash` into `to`.
    fn unstash(&mut self, stash: RegionId, to: Span, placement: Placement);

    /// Takes `stash` back.
    fn release(&mut self, stash: RegionId);
}

#[cfg(test)]
pub(crate) mod tests {
    use super::*;

    /// For code that must touch none.
    pub struct NoMemory;

    impl Memory for NoMemory {
        fn place(&mut self, _: Span, _: Placement, _: &[u8]) {
            unreachable!()
        }

        fn stash(&mut self, _: u64) -> Option<RegionId> {
            None
        }

        fn unstash(&mut self, _: RegionId, _: Span, _: Placement) {
            unreachable!()
        }

        fn release(&mut self, _: RegionId) {
            unreachable!()
        }
    }
}
