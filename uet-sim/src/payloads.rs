//! The memory of all hosts. It holds bytes only when results are verified.

use crate::rng::hash;
use slab::Slab;
use uet_core::{Memory, Placement, RegionId, Span};

pub(crate) struct Payloads {
    regions: Option<Slab<Vec<u8>>>,
}

/// Bytes that differ by `seed` and by position.
pub(crate) fn pattern(seed: u32, len: u64) -> impl Iterator<Item = u8> {
    (0..).flat_map(move |word: u64| hash(u64::from(seed) << 40 | word).to_le_bytes()).take(len as usize)
}

impl Payloads {
    pub fn new(carried: bool) -> Self {
        Self { regions: carried.then(Slab::new) }
    }

    /// `contents` is cut or padded with zeros to `len` bytes, and not read at all unless payloads are carried.
    pub fn allocate(&mut self, len: u64, contents: impl Iterator<Item = u8>) -> Span {
        let bytes = || contents.chain(std::iter::repeat(0)).take(len as usize).collect();
        Span::new(RegionId(self.regions.as_mut().map_or(0, |regions| regions.insert(bytes()) as u64)), len)
    }

    pub fn read(&self, span: Span) -> Option<&[u8]> {
        Some(&self.regions.as_ref()?[span.region.0 as usize][span.range()])
    }

    pub fn copy_of(&mut self, span: Span) -> Span {
        let copy = self.allocate(span.len, std::iter::empty());
        self.transfer(span, copy, Placement::Copy);
        copy
    }

    pub fn transfer(&mut self, from: Span, to: Span, placement: Placement) {
        if let Some(bytes) = self.read(from).map(<[u8]>::to_vec) {
            self.place(to, placement, &bytes);
        }
    }
}

impl Memory for Payloads {
    fn place(&mut self, to: Span, placement: Placement, bytes: &[u8]) {
        if let Some(regions) = &mut self.regions {
            uet_collective::place(&mut regions[to.region.0 as usize][to.range()], placement, bytes);
        }
    }

    fn stash(&mut self, len: u64) -> Option<RegionId> {
        Some(self.allocate(len, std::iter::empty()).region)
    }

    fn unstash(&mut self, stash: RegionId, to: Span, placement: Placement) {
        self.transfer(Span::new(stash, to.len), to, placement);
    }

    fn release(&mut self, region: RegionId) {
        self.regions.iter_mut().for_each(|regions| _ = regions.remove(region.0 as usize));
    }
}
