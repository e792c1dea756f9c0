//! Forming a group: each rank tells rank 0 its address over TCP, and gets the others' back. The
//! connections then close; whether a rank is alive is for UET alone to say.

mod attempt;
mod client;
mod connect;
mod connections;
mod frame;
#[cfg(fuzzing)]
mod fuzzing;
mod local;
mod messages;
mod run;
mod server;
mod standby;
mod store;

pub use connect::connect_tcp;
#[cfg(fuzzing)]
pub(crate) use fuzzing::membership_from;
pub(crate) use local::{LocalRank, MAX_TICKET_BYTES, Membership};
pub(crate) use run::run;
pub(crate) use standby::Standby;
