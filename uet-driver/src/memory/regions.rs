//! The bytes behind each region id, wherever they live.

use super::UserBuffer;
use super::user::copy_bytes;
use crate::MAX_PIECES;
use arrayvec::ArrayVec;
use bytes::Bytes;
use slotmap::{DefaultKey, Key, SlotMap};
use std::ops::Range;
use uet_core::{RegionId, Span};

pub(super) enum Storage {
    /// From the pool, and perhaps longer than the region.
    Pooled(Vec<u8>),
    Adopted(Vec<u8>),
    Shared(Bytes),
    User(UserBuffer),
    /// Spans of other regions, end to end.
    Pieces(ArrayVec<Span, MAX_PIECES>),
    /// A simulation that carries no payloads keeps none either.
    Elided,
}

pub(super) struct Region {
    pub storage: Storage,
    pub len: u64,
    /// The operations and lists of pieces that name it.
    pub users: u32,
    /// It has an owner, who may name it and will deregister it. Any other ends with its last user.
    pub is_registered: bool,
    /// Peers have a key to it.
    pub is_exposed: bool,
}

impl Region {
    pub fn is_writable(&self) -> bool {
        match &self.storage {
            Storage::Shared(_) => false,
            Storage::User(buffer) => buffer.is_writable(),
            _ => true,
        }
    }
}

/// An id is not reused, so one that has outlived its region finds nothing rather than other memory.
pub(super) struct Regions {
    table: SlotMap<DefaultKey, Region>,
    /// Mixed into ids, so that those of another driver find nothing either.
    salt: u64,
}

const LIVE: &str = "a span is used only while its region lives";

impl Regions {
    pub fn new(salt: u64) -> Self {
        Self { table: SlotMap::new(), salt }
    }

    fn key(&self, id: RegionId) -> DefaultKey {
        crate::slot_key(id.0 ^ self.salt)
    }

    pub fn insert(&mut self, storage: Storage, len: u64, is_registered: bool) -> Span {
        let key = self.table.insert(Region { storage, len, users: 0, is_registered, is_exposed: false });
        Span::new(RegionId(key.data().as_ffi() ^ self.salt), len)
    }

    pub fn count(&self) -> usize {
        self.table.len()
    }

    pub fn remove(&mut self, id: RegionId) -> Option<Region> {
        self.table.remove(self.key(id))
    }

    pub fn get(&self, id: RegionId) -> Option<&Region> {
        self.table.get(self.key(id))
    }

    pub fn get_mut(&mut self, id: RegionId) -> Option<&mut Region> {
        self.table.get_mut(self.key(id))
    }

    /// The bytes, if they lie in one piece and may be borrowed.
    #[inline]
    pub fn slice(&self, span: Span) -> Option<&[u8]> {
        self.get(span.region).expect(LIVE).storage.slice(span.range())
    }

    #[inline]
    pub fn slice_mut(&mut self, span: Span) -> Option<&mut [u8]> {
        self.get_mut(span.region).expect(LIVE).storage.slice_mut(span.range())
    }

    /// Both at once, if they are in different regions and both may be borrowed.
    pub fn slice_pair(&mut self, from: Span, to: Span) -> Option<(&[u8], &mut [u8])> {
        let [source, target] = self.table.get_disjoint_mut([self.key(from.region), self.key(to.region)])?;
        source.storage.slice(from.range()).zip(target.storage.slice_mut(to.range()))
    }

    pub fn read(&self, span: Span, into: &mut [u8]) {
        match &self.get(span.region).expect(LIVE).storage {
            Storage::User(buffer) => buffer.read(span.offset as usize, into),
            Storage::Pieces(pieces) => {
                for (piece, range) in overlaps(pieces, span) {
                    self.read(piece, &mut into[range]);
                }
            }
            Storage::Pooled(bytes) | Storage::Adopted(bytes) => copy_bytes(into, &bytes[span.range()]),
            Storage::Shared(bytes) => copy_bytes(into, &bytes[span.range()]),
            Storage::Elided => into.fill(0),
        }
    }

    /// Returns the address after the last byte, if it is known.
    #[inline]
    pub fn write(&mut self, span: Span, bytes: &[u8]) -> usize {
        match &mut self.get_mut(span.region).expect(LIVE).storage {
            Storage::User(buffer) => buffer.write(span.offset as usize, bytes),
            Storage::Pieces(pieces) => {
                let (pieces, mut end) = (pieces.clone(), 0);
                for (piece, range) in overlaps(&pieces, span) {
                    end = self.write(piece, &bytes[range]);
                }
                end
            }
            Storage::Pooled(own) | Storage::Adopted(own) => {
                copy_bytes(&mut own[span.range()], bytes);
                own[span.range()].as_ptr_range().end.addr()
            }
            Storage::Shared(_) => unreachable!("nothing is placed in a read-only buffer"),
            Storage::Elided => 0,
        }
    }
}

impl Storage {
    #[inline]
    fn slice(&self, range: Range<usize>) -> Option<&[u8]> {
        match self {
            Self::Pooled(bytes) | Self::Adopted(bytes) => Some(&bytes[range]),
            Self::Shared(bytes) => Some(&bytes[range]),
            Self::User(buffer) => buffer.slice(range),
            Self::Pieces(_) | Self::Elided => None,
        }
    }

    #[inline]
    fn slice_mut(&mut self, range: Range<usize>) -> Option<&mut [u8]> {
        match self {
            Self::Pooled(bytes) | Self::Adopted(bytes) => Some(&mut bytes[range]),
            Self::User(buffer) => buffer.slice_mut(range),
            Self::Shared(_) | Self::Pieces(_) | Self::Elided => None,
        }
    }
}

/// The part of each piece that `span` covers, and where that part lies within the span.
fn overlaps(pieces: &[Span], span: Span) -> impl Iterator<Item = (Span, Range<usize>)> {
    let mut next_start = 0;
    pieces.iter().filter_map(move |piece| {
        let start = next_start;
        next_start += piece.len;
        let (first, end) = (start.max(span.offset), next_start.min(span.offset + span.len));
        if first >= end {
            return None;
        }
        Some((
            piece.part(first - start, end - first),
            (first - span.offset) as usize..(end - span.offset) as usize,
        ))
    })
}
