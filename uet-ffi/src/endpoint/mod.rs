//! Endpoints: messages and remote memory between processes that exchange addresses themselves.

mod address;
mod lifecycle;
mod operation;
mod peers;
mod posting;
mod queue;
mod regions;
mod table;
