//! Packet delivery: numbering, acknowledging and recovering packets, knowing nothing of messages.

mod acks;
mod closed;
mod loss;
mod probe;
mod receive_window;
mod rtt;
mod send_window;

pub(crate) use acks::{AckState, Trigger};
pub(crate) use closed::ClosedPdcs;
pub(crate) use loss::{LossDetector, Witness};
pub(crate) use probe::Prober;
pub(crate) use receive_window::{PSN_RANGE, ReceiveWindow, Seen};
pub(crate) use rtt::RttEstimate;
pub(crate) use send_window::{Cause, Content, Progress, Report, SendWindow, Sent, State};
