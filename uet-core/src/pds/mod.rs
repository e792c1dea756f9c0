//! The parts of the packet delivery sublayer (PDS): numbering, acknowledging and recovering packets.
//!
//! The state machines that use them are `sender` (initiators), `receiver` (targets), `rudi` and `uud`.
//! The windows store a packet's SES fragment or response for those, but never look inside it.

mod acks;
mod closed;
mod loss;
mod probe;
mod random_start;
mod receive_window;
mod rtt;
mod send_window;
mod verdicts;

pub(crate) use acks::{AckState, Trigger};
pub(crate) use closed::ClosedPdcs;
pub(crate) use loss::{Delivered, LossDetector};
pub(crate) use probe::{ProbeId, ProbeKind, ProbeTimer};
pub(crate) use random_start::PendingStarts;
pub(crate) use receive_window::{PSN_RANGE, ReceiveWindow, Seen};
pub(crate) use rtt::RttEstimate;
pub(crate) use send_window::{AckEffect, AckReport, Cause, Content, DEFAULT_RANGE, SendWindow, Sent, State};
pub(crate) use verdicts::AwaitedVerdicts;

/// Our targets have the PDC ids from here up, and our initiators those below, so that an id names either direction of one PDC.
pub(crate) const TARGET_IDS: u16 = 1 << 15;
