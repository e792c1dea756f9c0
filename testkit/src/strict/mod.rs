//! A second implementation of UET, for the driver to be tested against. It has only the header codec in common with
//! the first, and it is plain rather than fast: RUD and ROD, standard headers, and a timeout for each packet.
//!
//! A [`Peer`] plays one [`Variant`]. A [`Pair`] puts it on a network with a driver, a [`Workload`] gives both
//! operations and verifies how they end, and [`check`] holds the driver's packets to the rules.

mod check;
mod context;
mod executor;
mod inbound;
mod initiator;
mod matching;
mod outbound;
mod pair;
mod peer;
mod plan;
mod product;
mod tally;
mod target;
#[cfg(test)]
mod tests;
mod trace;
mod transfer;
mod variant;
mod work;
mod workload;

pub use check::{Rule, Violation, check};
pub use pair::{Pair, Station};
pub use peer::Peer;
pub use plan::{Kind, Plan};
pub use product::Product;
pub use tally::{Event, Tally};
pub use trace::trace;
pub use variant::{CloseRequest, MessageIds, RareControls, Unexpected, Variant};
pub use work::{Failure, Outcome, Ticket, Verb, Work};
pub use workload::Workload;

use uet_core::wire::{ControlType, Opcode, SesRequest};

/// The atomic opcodes and the one data type that the peer has.
const SUM: u8 = 0x02;
const SWAP: u8 = 0x0D;
const U64: u8 = 0x07;

/// The index spaces, among which the opcode chooses.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Space {
    Untagged,
    Tagged,
    Memory,
}

impl Space {
    const COUNT: usize = 3;

    fn of(opcode: Opcode) -> Self {
        match opcode {
            Opcode::SEND | Opcode::DEFERRABLE_SEND => Self::Untagged,
            Opcode::TAGGED_SEND | Opcode::DEFERRABLE_TSEND => Self::Tagged,
            _ => Self::Memory,
        }
    }
}

fn is_deferrable(request: &SesRequest) -> bool {
    matches!(request.opcode, Opcode::DEFERRABLE_SEND | Opcode::DEFERRABLE_TSEND)
}

fn may_open(control: ControlType) -> bool {
    matches!(control, ControlType::NOOP | ControlType::NEGOTIATION)
}

fn takes_psn(control: ControlType) -> bool {
    may_open(control) || matches!(control, ControlType::CLOSE_CMD | ControlType::CLOSE_REQ)
}
