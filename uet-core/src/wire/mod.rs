//! Every UET header, and the CRC-32C trailer.
//!
//! ```
//! use uet_core::wire::{Headers, Pds, Psn};
//!
//! let bytes = [0x38, 0, 0, 2, 0, 0, 0x10, 0, 0, 7, 0, 3];
//! let (headers, payload) = Headers::parse(&bytes)?;
//! assert!(matches!(headers.pds, Pds::Ack(ack) if ack.cack_psn == Psn(4096)));
//! assert!(payload.is_empty());
//! assert_eq!(*headers.encode(), bytes);
//! # Ok::<(), uet_core::wire::WireError>(())
//! ```

mod codes;
mod field;
mod pds;
mod psn;
mod ses;
pub mod trailer;

pub use codes::{
    AckRequest, CcType, ControlType, NackCode, NextHeader, Opcode, PdsType, ResponseOpcode, ReturnCode,
};
pub use pds::{Ack, AckFormat, Control, Nack, PdcIds, Pds, Request, Rudi, Tss};
pub use psn::Psn;
pub use ses::{Atomic, Rendezvous, RequestFormat, ResponseFormat, Ses, SesRequest, SesResponse};

use field::{Lister, Reader, Walker, Writer};

/// The IP protocol of UET without UDP. None is assigned, so this is one for experiments.
pub const IP_PROTOCOL: u8 = 253;

/// The UDP port assigned to UET.
pub const UDP_PORT: u16 = 4793;

/// Why bytes are not a UET packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum WireError {
    /// The packet ends inside a header.
    #[error("the {header} header needs {need} bytes but the packet has {have} left")]
    Truncated {
        /// Which header.
        header: &'static str,
        /// Its length.
        need: usize,
        /// The bytes that were left.
        have: usize,
    },
    /// A field that decides the layout has a value with no meaning.
    #[error("{field} has the reserved value {value}")]
    Reserved {
        /// The field's name.
        field: &'static str,
        /// Its value.
        value: u8,
    },
}

/// The raw, unscaled value of a header field.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FieldValue {
    /// Most fields.
    Unsigned(u64),
    /// PSN offsets.
    Signed(i64),
    /// Atomic operands and proprietary state.
    Wide(u128),
}

/// All the headers of one packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Headers {
    /// The delivery header.
    pub pds: Pds,
    /// The semantic header. Control and TSS headers are never followed by one.
    pub ses: Ses,
}

impl Headers {
    /// Puts two headers together.
    pub fn new(pds: Pds, ses: Ses) -> Self {
        let ses = if matches!(pds, Pds::Control(_) | Pds::Tss(_)) { Ses::None } else { ses };
        Self { pds, ses }
    }

    /// Splits a packet without its trailer into headers and payload.
    #[inline]
    pub fn parse(bytes: &[u8]) -> Result<(Headers, &[u8]), WireError> {
        let mut reader = Reader::new(bytes);
        let (mut pds, mut next) = (Pds::blank(bytes)?, NextHeader::NONE);
        pds.walk(&mut reader, &mut next)?;
        let mut ses = Ses::blank(next)?;
        ses.walk(&mut reader)?;
        Ok((Headers { pds, ses }, reader.rest))
    }

    /// The headers as bytes. A value too large for its field loses its high bits.
    #[inline]
    pub fn encode(self) -> HeaderBytes {
        let mut writer = Writer::default();
        self.walk(&mut writer);
        writer.out
    }

    /// Calls `visit` with the name and value of each field that the packet has.
    pub fn fields(self, visit: impl FnMut(&'static str, FieldValue)) {
        self.walk(&mut Lister(visit));
    }

    #[inline(always)]
    fn walk(mut self, walker: &mut impl Walker) {
        // Only reading can run short, and a reserved control type is worth sending to a peer under test.
        let _ = self.pds.walk(walker, &mut self.ses.next_header());
        let _ = self.ses.walk(walker);
    }
}

/// Encoded headers, held inline.
#[derive(Clone, Copy)]
pub struct HeaderBytes {
    /// Room for the longest PDS header (40), a standard request (44) and atomic operands (36).
    bytes: [u8; 120],
    len: u8,
}

impl Default for HeaderBytes {
    fn default() -> Self {
        Self { bytes: [0; 120], len: 0 }
    }
}

impl HeaderBytes {
    /// Adds the few bytes of data that are kept with no buffer of their own.
    #[inline]
    pub(crate) fn append(&mut self, data: &[u8]) {
        if !data.is_empty() {
            self.bytes[self.len.into()..][..data.len()].copy_from_slice(data);
            self.len += data.len() as u8;
        }
    }
}

impl std::ops::Deref for HeaderBytes {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        &self.bytes[..self.len.into()]
    }
}

impl std::fmt::Debug for HeaderBytes {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        Headers::parse(self).map(|(headers, _)| headers).fmt(f)
    }
}
