//! Looking over a request that waits, so that none waits for ever or in silence.

use super::request::{Request, Work};
use super::state::{GroupState, has_left};
use std::time::Duration;
use uet_core::{Nanos, PeerId};
use uet_driver::{Error, ErrorKind};

/// How often all requests are looked over.
pub(super) const INTERVAL: Nanos = 250_000_000;
/// A request that has waited this long compares histories with the ranks it waits for, and then again as often.
pub(super) const STALL_THRESHOLD: Nanos = 1_000_000_000;
/// A rank that leaves still acknowledges, for a second, what it has received. A send waits twice that for its ACK.
const SEND_GRACE: Nanos = 2_000_000_000;
const MAX_NAMED_RANKS: usize = 8;

pub(super) enum Finding {
    Fine,
    /// It is a close, and a rank has left after the same calls.
    Over,
    /// It cannot end. That fails the group if it is a call.
    Fails(Error),
    TimedOut,
    /// The ranks that it waits for may have made other calls, or have gone.
    Stalled,
}

pub(super) fn inspect(request: &Request, group: &GroupState, timeout: Option<Nanos>, now: Nanos) -> Finding {
    let age = now.saturating_sub(request.started);
    let left_before = |peer, grace| group.departed.get(&peer).is_some_and(|it| it.at + grace <= now);
    if let Some((due, error)) = &request.deferred_error
        && *due <= now
    {
        return Finding::Fails(error.clone());
    }
    match request.work {
        Work::Call(ref call) => match group.check_departures(call.number, call.descriptor.kind) {
            Ok(false) => {}
            Ok(true) => return Finding::Over,
            Err(error) => return Finding::Fails(error),
        },
        Work::Send { to, .. } if left_before(to, SEND_GRACE) => return Finding::Fails(has_left(to, "")),
        Work::Recv { from: Some(from), .. } if left_before(from, 0) => {
            return Finding::Fails(has_left(from, ""));
        }
        // The wait leaves time for a message from this rank itself.
        Work::Recv { from: None, .. }
            if age >= STALL_THRESHOLD && group.size() > 1 && group.others().next().is_none() =>
        {
            return Finding::Fails(Error::new(
                ErrorKind::Peer,
                "every other rank has left the group: see its log for why",
            ));
        }
        // Probes have a timeout of their own.
        Work::Probes { .. } => return Finding::Fine,
        Work::Send { .. } | Work::Recv { .. } => {}
    }
    if timeout.is_some_and(|timeout| age >= timeout) {
        Finding::TimedOut
    } else if age >= STALL_THRESHOLD && request.next_comparison <= now {
        Finding::Stalled
    } else {
        Finding::Fine
    }
}

pub(super) fn timeout_error(awaited: &[PeerId], timeout: Nanos) -> Error {
    let mut names: Vec<_> =
        awaited.iter().take(MAX_NAMED_RANKS).map(|peer| format!("rank {}", peer.0)).collect();
    if awaited.len() > MAX_NAMED_RANKS {
        names.push(format!("and {} more", awaited.len() - MAX_NAMED_RANKS));
    }
    let whom = if names.is_empty() { "a message".into() } else { names.join(", ") };
    Error::timeout(whom, Duration::from_nanos(timeout))
}
