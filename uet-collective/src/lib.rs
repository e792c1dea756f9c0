//! Collectives without I/O. A [`Schedule`] says what one rank sends and receives, a [`Run`] hands
//! those transfers to a [`Transport`] as they become safe, and [`place`] does the arithmetic.

#![forbid(unsafe_code)]

mod allreduce;
mod element;
mod kernels;
mod run;
mod schedule;

pub use element::Element;
pub use kernels::place;
pub use run::{Label, Run, Token, Transport};
pub use schedule::{Group, MAX_RANKS, Schedule, Transfer};
