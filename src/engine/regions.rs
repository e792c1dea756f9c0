//! The memory behind the core's region ids: callers' buffers, and recycled ones of our own.

use crate::lending::Loan;
use slotmap::{DefaultKey, Key, KeyData, SlotMap};
use uet_core::{Memory, Placement, RegionId, Span};

/// Spare buffers beyond this many bytes are freed.
const MOST_SPARE: usize = 8 << 20;

enum Region {
    Lent(Loan),
    Own(Vec<u8>),
}

impl Region {
    fn bytes(&self, span: Span) -> &[u8] {
        match self {
            Self::Lent(loan) => loan.bytes(span.range()),
            Self::Own(bytes) => &bytes[span.range()],
        }
    }

    fn bytes_mut(&mut self, span: Span) -> &mut [u8] {
        match self {
            Self::Lent(loan) => loan.bytes_mut(span.range()),
            Self::Own(bytes) => &mut bytes[span.range()],
        }
    }
}

/// An id is never reused, so one that outlived its region panics rather than reach other memory.
#[derive(Default)]
pub(super) struct Regions {
    regions: SlotMap<DefaultKey, Region>,
    /// By the logarithm of their length, which is a power of two.
    spare: Vec<Vec<Vec<u8>>>,
    spare_bytes: usize,
    end_of_last_placement: usize,
}

fn key(region: RegionId) -> DefaultKey {
    KeyData::from_ffi(region.0).into()
}

impl Regions {
    pub fn borrow(&mut self, loan: Loan) -> Span {
        let len = loan.len() as u64;
        self.insert(Region::Lent(loan), len)
    }

    /// A region of our own, with stale contents.
    pub fn allocate(&mut self, len: u64) -> Span {
        let size = (len as usize).max(64).next_power_of_two();
        let spare = self.spare.get_mut(size.ilog2() as usize).and_then(Vec::pop);
        self.spare_bytes -= spare.as_ref().map_or(0, Vec::len);
        self.insert(Region::Own(spare.unwrap_or_else(|| vec![0; size])), len)
    }

    pub fn adopt(&mut self, bytes: Vec<u8>) -> Span {
        let len = bytes.len() as u64;
        self.insert(Region::Own(bytes), len)
    }

    pub fn disown(&mut self, region: RegionId) -> Vec<u8> {
        if let Some(Region::Own(bytes)) = self.regions.remove(key(region)) { bytes } else { Vec::new() }
    }

    pub fn copy_of(&mut self, span: Span) -> Span {
        let copy = self.allocate(span.len);
        self.transfer(span, copy, Placement::Copy);
        copy
    }

    pub fn read(&self, span: Span) -> &[u8] {
        self.regions[key(span.region)].bytes(span)
    }

    pub fn write(&mut self, span: Span) -> &mut [u8] {
        self.regions[key(span.region)].bytes_mut(span)
    }

    /// The address that the next packet's payload will go to, if it continues a burst.
    pub fn likely_target(&self) -> usize {
        self.end_of_last_placement
    }

    fn insert(&mut self, region: Region, len: u64) -> Span {
        Span::new(RegionId(self.regions.insert(region).data().as_ffi()), len)
    }

    pub fn transfer(&mut self, from: Span, to: Span, placement: Placement) {
        let both = self.regions.get_disjoint_mut([key(from.region), key(to.region)]);
        let [source, target] = both.expect("a transfer is between two live regions");
        uet_collective::place(target.bytes_mut(to), placement, source.bytes(from));
    }
}

impl Memory for Regions {
    fn place(&mut self, to: Span, placement: Placement, bytes: &[u8]) {
        let to = self.write(to);
        uet_collective::place(to, placement, bytes);
        self.end_of_last_placement = to.as_ptr_range().end.addr();
    }

    fn update(&mut self, span: Span, change: &mut dyn FnMut(&mut [u8])) {
        change(self.write(span));
    }

    fn stash(&mut self, len: u64) -> Option<RegionId> {
        Some(self.allocate(len).region)
    }

    fn unstash(&mut self, stash: RegionId, to: Span, placement: Placement) {
        self.transfer(Span::new(stash, to.len), to, placement);
    }

    fn release(&mut self, region: RegionId) {
        let Some(Region::Own(bytes)) = self.regions.remove(key(region)) else { return };
        if self.spare_bytes + bytes.len() <= MOST_SPARE {
            let class = bytes.len().ilog2() as usize;
            self.spare.resize_with(self.spare.len().max(class + 1), Vec::new);
            self.spare_bytes += bytes.len();
            self.spare[class].push(bytes);
        }
    }
}
