use std::collections::HashMap;
use uet_core::{Memory, Placement, RegionId, Span};

/// Memory that panics when a region is used after it was taken back, or beyond its end.
#[derive(Default)]
pub struct CheckedMemory {
    regions: HashMap<RegionId, Vec<u8>>,
    next: u64,
    /// The bytes now stashed.
    pub stashed: u64,
    /// The most that ever were.
    pub peak_stashed: u64,
    /// The bytes written so far, to receives and stashes.
    pub placed: u64,
}

impl CheckedMemory {
    /// Makes `bytes` a region.
    pub fn lend(&mut self, bytes: Vec<u8>) -> Span {
        self.next += 1;
        let span = Span::new(RegionId(self.next), bytes.len() as u64);
        self.regions.insert(span.region, bytes);
        span
    }

    /// Ends a region.
    pub fn take(&mut self, region: RegionId) -> Vec<u8> {
        self.regions.remove(&region).expect("a region ends once")
    }

    /// The bytes of a span.
    pub fn read(&self, span: Span) -> &[u8] {
        &self.regions.get(&span.region).expect("a region was read after its end")[span.range()]
    }
}

impl Memory for CheckedMemory {
    fn place(&mut self, to: Span, placement: Placement, bytes: &[u8]) {
        let region = self.regions.get_mut(&to.region).expect("a region was written after its end");
        uet_collective::place(&mut region[to.range()], placement, bytes);
        self.placed += to.len;
    }

    fn update(&mut self, span: Span, change: &mut dyn FnMut(&mut [u8])) {
        change(
            &mut self.regions.get_mut(&span.region).expect("a region was used after its end")[span.range()],
        );
    }

    fn stash(&mut self, len: u64) -> Option<RegionId> {
        self.stashed += len;
        self.peak_stashed = self.peak_stashed.max(self.stashed);
        Some(self.lend(vec![0; len as usize]).region)
    }

    fn unstash(&mut self, stash: RegionId, to: Span, placement: Placement) {
        let bytes = self.read(Span::new(stash, to.len)).to_vec();
        self.place(to, placement, &bytes);
    }

    fn release(&mut self, stash: RegionId) {
        self.stashed -= self.take(stash).len() as u64;
    }
}
