//! What surrounds a packet on the link: a CRC, or with a key TSS.

use rustc_hash::FxHashMap;
use uet_core::PeerId;
use uet_core::wire::trailer::{self, Encapsulation};
use uet_tss::{Domain, Rejection, Source};

pub(super) enum Protection {
    Checksum,
    Tss(Box<Domain>, FxHashMap<PeerId, Source>),
}

/// What has come from a peer.
pub(super) enum Opened<'a> {
    Whole(&'a [u8]),
    Damaged,
    Rejected(Rejection),
}

impl Protection {
    pub fn new(domain: Option<Domain>) -> Self {
        domain.map_or(Self::Checksum, |domain| Self::Tss(Box::new(domain), FxHashMap::default()))
    }

    pub fn domain(&mut self) -> Option<&mut Domain> {
        if let Self::Tss(domain, _) = self { Some(domain) } else { None }
    }

    pub fn overhead(&self) -> usize {
        if let Self::Checksum = self { trailer::LEN } else { uet_tss::OVERHEAD }
    }

    #[inline]
    pub fn wrap(&mut self, wrapping: &Encapsulation, datagram: &mut [u8], header: &[u8], payload: &[u8]) {
        match self {
            Self::Checksum => wrapping.assemble(datagram, header, payload),
            Self::Tss(domain, _) => domain.seal(wrapping, datagram, header, payload),
        }
    }

    /// `target` is the address that its payload will probably go to.
    #[inline]
    pub fn open<'a>(
        &'a mut self,
        peer: PeerId,
        wrapping: &Encapsulation,
        datagram: &'a [u8],
        target: usize,
    ) -> Opened<'a> {
        match self {
            Self::Checksum => {
                wrapping.open_and_prefetch(datagram, target).map_or(Opened::Damaged, Opened::Whole)
            }
            Self::Tss(domain, sources) => domain
                .open(sources.entry(peer).or_default(), wrapping, datagram)
                .map_or_else(Opened::Rejected, Opened::Whole),
        }
    }
}
