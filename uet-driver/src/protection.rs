//! What surrounds a packet on the link: a CRC, nothing, or with a key TSS.

use crate::memory::MemoryTable;
use crate::probe::Probe;
use uet_core::Span;
use uet_core::wire::trailer::{self, Encapsulation};
use uet_tss::{Domain, Rejection, Source};

pub(crate) enum Protection {
    Crc,
    None,
    Tss {
        domain: Box<Domain>,
        /// Holds a payload that cannot be borrowed where it lies.
        bounce: Vec<u8>,
    },
    /// A simulated link: the payload's length stands in for the payload and its CRC.
    HeadersOnly,
}

/// What has come from a peer.
pub(crate) enum Opened<'a> {
    /// The packet, and how many bytes of payload a simulated link has left out.
    Whole(&'a [u8], u32),
    Damaged,
    Rejected(Rejection),
}

impl Protection {
    pub fn new(domain: Option<Domain>, has_crc: bool, headers_only: bool) -> Self {
        match domain {
            Some(domain) => Self::Tss { domain: Box::new(domain), bounce: Vec::new() },
            None if headers_only => Self::HeadersOnly,
            None if has_crc => Self::Crc,
            None => Self::None,
        }
    }

    pub fn domain(&mut self) -> Option<&mut Domain> {
        if let Self::Tss { domain, .. } = self { Some(domain) } else { None }
    }

    pub fn is_encrypted(&self) -> bool {
        matches!(self, Self::Tss { .. })
    }

    /// The PDS header of an encrypted packet, if the domain leaves that clear.
    pub fn peek(&self, datagram: &[u8]) -> Option<[u8; 16]> {
        match self {
            Self::Tss { domain, .. } if domain.can_peek() => Domain::peek(datagram),
            _ => None,
        }
    }

    /// Spares the work of checking, or of deriving a key for, a stranger's other datagrams.
    pub fn may_be_probe(&self, datagram: &[u8]) -> bool {
        match self {
            Self::Tss { domain, .. } if !domain.can_peek() => true,
            _ => Probe::is_possible(self.peek(datagram).as_ref().map_or(datagram, |clear| clear)),
        }
    }

    /// The length of the datagram for a packet with these parts.
    pub fn datagram_len(&self, header: usize, payload: usize) -> usize {
        match self {
            Self::Crc => header + payload + trailer::LEN,
            Self::None => header + payload,
            Self::Tss { domain, .. } => header + payload + domain.overhead(),
            Self::HeadersOnly => header + trailer::LEN,
        }
    }

    /// Writes a whole datagram.
    #[inline]
    pub fn seal(
        &mut self,
        wrapping: &Encapsulation,
        datagram: &mut [u8],
        header: &[u8],
        payload: Option<(Span, &MemoryTable)>,
    ) {
        let Some((span, memory)) = payload else { return self.seal_slices(wrapping, datagram, header, &[]) };
        match (&mut *self, memory.slice(span)) {
            (Self::HeadersOnly, _) => seal_length(datagram, header, span.len as u32),
            (_, Some(payload)) => self.seal_slices(wrapping, datagram, header, payload),
            // The CRC is taken of the copy, since the application may be changing the original.
            (Self::Crc | Self::None, None) => {
                datagram[..header.len()].copy_from_slice(header);
                memory.copy_out(span, &mut datagram[header.len()..][..span.len as usize]);
                if matches!(self, Self::Crc) {
                    wrapping.seal(datagram);
                }
            }
            (Self::Tss { domain, bounce }, None) => {
                bounce.resize(span.len as usize, 0);
                memory.copy_out(span, bounce);
                domain.seal(wrapping, datagram, header, bounce);
            }
        }
    }

    #[inline]
    fn seal_slices(&mut self, wrapping: &Encapsulation, datagram: &mut [u8], header: &[u8], payload: &[u8]) {
        match self {
            Self::Crc => wrapping.assemble(datagram, header, payload),
            Self::None => {
                datagram[..header.len()].copy_from_slice(header);
                datagram[header.len()..].copy_from_slice(payload);
            }
            Self::Tss { domain, .. } => domain.seal(wrapping, datagram, header, payload),
            Self::HeadersOnly => seal_length(datagram, header, payload.len() as u32),
        }
    }

    /// Checks a datagram. `source` is what TSS remembers of its sender, and `prefetch` the address that its
    /// payload will probably go to.
    #[inline]
    pub fn open<'a>(
        &'a mut self,
        source: &mut Option<Box<Source>>,
        wrapping: &Encapsulation,
        datagram: &'a [u8],
        prefetch: usize,
        seems_trimmed: bool,
    ) -> Opened<'a> {
        match self {
            Self::Crc => match wrapping.open_and_prefetch(datagram, prefetch) {
                Some(packet) => Opened::Whole(packet, 0),
                None => Opened::Damaged,
            },
            // Only the code point can tell.
            Self::None if seems_trimmed => Opened::Damaged,
            Self::None => Opened::Whole(datagram, 0),
            Self::Tss { domain, .. } => match domain.open(source.get_or_insert_default(), wrapping, datagram)
            {
                Ok(packet) => Opened::Whole(packet, 0),
                Err(rejection) => Opened::Rejected(rejection),
            },
            Self::HeadersOnly => match datagram.split_last_chunk() {
                Some((packet, &elided)) if !seems_trimmed => {
                    Opened::Whole(packet, u32::from_be_bytes(elided))
                }
                _ => Opened::Damaged,
            },
        }
    }
}

fn seal_length(datagram: &mut [u8], header: &[u8], payload_len: u32) {
    let (start, trailer) = datagram.split_at_mut(header.len());
    start.copy_from_slice(header);
    trailer.copy_from_slice(&payload_len.to_be_bytes());
}
