//! What switches see of a packet, and how long real frames are.

use crate::Picos;
use uet_core::{Congestion, Trim};

/// The bytes around a UDP payload: preamble and gap 20, Ethernet header and check 18, IPv4 20 and UDP 8.
pub(crate) const FRAMING: u32 = 20 + 18 + 20 + 8;
/// The shortest Ethernet frame, with preamble and gap, which is what trimming leaves.
pub(crate) const MIN_FRAME: u32 = 84;
pub(crate) const PAYLOAD: u32 = 4096;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Frame {
    /// The key of the datagram in it, which only hosts look at.
    pub datagram: u32,
    pub to: u32,
    /// A hash of its addresses and ports.
    pub flow: u32,
    /// Its bytes on the wire, with preamble and gap.
    pub size: u16,
    pub is_control: bool,
    pub marked: bool,
    pub trim: Option<Trim>,
}

/// A transport's sizes, in bytes on the wire: a full payload, what each data packet adds to that, and an ACK.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Framing {
    pub payload: u64,
    pub overhead: u64,
    pub ack: u64,
}

impl Framing {
    pub fn new(congestion: Congestion) -> Self {
        let (request, semantic, trailer) = (if congestion == Congestion::Nscc { 12 } else { 16 }, 44, 4);
        let around = u64::from(FRAMING) + trailer;
        Self { payload: PAYLOAD.into(), overhead: around + request + semantic, ack: around + 32 + 12 }
    }

    /// Ethernet, IPv4 and UDP, then a transport header of 12 and a CRC of 4. An ACK has 4 more.
    pub const ROCE: Self =
        Self { payload: PAYLOAD as u64, overhead: FRAMING as u64 + 16, ack: FRAMING as u64 + 20 };

    /// A routing header of 8, RoCE's 16 and a CRC of 2. Every packet also has an RDMA address of 16, so
    /// that it can be placed out of order.
    pub const INFINIBAND: Self = Self { payload: PAYLOAD as u64, overhead: 26 + 16, ack: 26 + 4 };

    pub fn full_packet(self) -> u64 {
        self.payload + self.overhead
    }

    pub fn message(self, bytes: u64) -> u64 {
        bytes + self.overhead * bytes.div_ceil(self.payload).max(1)
    }
}

/// How long `bytes` take at `mbps` megabits per second.
pub(crate) fn sending_time(bytes: u64, mbps: u64) -> Picos {
    match bytes.checked_mul(8_000_000) {
        Some(product) => product / mbps,
        None => (bytes / mbps).saturating_mul(8_000_000),
    }
}
