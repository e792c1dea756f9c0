//! What the control plane asks the driver to do.

use crate::{Error, OperationId, PathReport};
use uet_core::PeerId;
use uet_core::link::Address;

pub(crate) enum Event {
    /// A probe operation has its result.
    Probed(OperationId, PathReport),
    /// The peer has accepted a connect operation.
    Connected {
        id: OperationId,
        peer: PeerId,
        incarnation: u64,
        report: PathReport,
    },
    /// A connect operation has found another incarnation at the address of a connected peer.
    Restarted(OperationId, Address),
    /// A probe or connect operation has failed.
    Failed(OperationId, Error),
    /// An unknown endpoint has been told that it is a peer.
    Accepted {
        address: Address,
        incarnation: u64,
        datagram: usize,
    },
    Departed(PeerId, Departure),
}

/// Why a peer is being removed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Departure {
    Closed,
    Silent,
    Replaced,
    /// This end's program asked for it.
    Removed,
}

impl Departure {
    pub fn explain(self) -> &'static str {
        match self {
            Self::Closed => "it has closed, restarted or removed this endpoint: connect to it again",
            Self::Silent => {
                "it stopped answering: check that it is running and that UDP passes both ways, or if it was only paused, raise UET_PEER_TIMEOUT"
            }
            Self::Replaced => "another endpoint has its ports now, so it has gone: see its log for why",
            Self::Removed => "it was removed before the operation finished",
        }
    }
}
