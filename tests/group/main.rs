//! The library as its users call it, over real sockets.

mod asynchronous;
mod collectives;
mod disagreement;
mod encryption;
mod endpoint;
mod engines;
mod exactness;
mod failure;
mod groups;
mod leaving;
mod metrics;
mod panics;
mod peers;
mod queue;
mod remote;
mod standard;
mod start_up;
#[path = "../support/mod.rs"]
mod support;

use std::time::Duration;
use support::*;
use uet::{Collective, Communicator, Config, ErrorKind, ReduceOp};
