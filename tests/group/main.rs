//! The library as its users call it, over real sockets.

mod asynchronous;
mod endpoint;
mod exactness;
mod failure;
mod start_up;
#[path = "../support/mod.rs"]
mod support;

use std::time::Duration;
use support::*;
use uet::{Communicator, Config, ErrorKind, ReduceOp};
