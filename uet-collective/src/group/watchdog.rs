//! Looking over a request that waits, so that none waits for ever or in silence.

use super::request::{Request, Work};
use super::state::{GroupState, has_left};
use uet_core::Nanos;
use uet_driver::{Error, ErrorKind};

pub(super) const SECOND: Nanos = 1_000_000_000;
/// How often all requests are looked over.
pub(super) const INTERVAL: Nanos = SECOND / 4;
/// A request that has waited this long compares histories with the ranks it waits for, and then again as often.
pub(super) const STALL_THRESHOLD: Nanos = SECOND;
/// A rank that leaves still acknowledges, for a second, what it has received. A send waits twice that for its ACK.
const SEND_GRACE: Nanos = 2 * SECOND;
/// Probes have a timeout of their own, whose error is the better one.
const PROBE_GRACE: Nanos = 3 * SECOND;
/// A call that has timed out waits this long at most for its roll call.
const ROLL_CALL_GRACE: Nanos = 15 * SECOND;

pub(super) enum Finding {
    Fine,
    /// It is a close, and a rank has left after the same calls.
    Over,
    /// It cannot end. That fails the group if it is a call.
    Fails(Error),
    /// It is time for a warning or an error.
    Late,
    /// The ranks that it waits for may have made other calls, or have gone.
    Stalled,
}

/// When requests are looked over, and how long they may take.
#[derive(Default)]
pub(super) struct Watchdog {
    pub timeout: Option<Nanos>,
    /// How long a request may take before it draws a warning.
    pub warning: Option<Nanos>,
    pub next_run: Nanos,
    last_run: Nanos,
    /// It runs until then even with no request: to drop the late messages of groups that have ended.
    pub needed_until: Option<Nanos>,
}

impl Watchdog {
    /// Returns when it last ran.
    pub fn begin_run(&mut self, now: Nanos) -> Nanos {
        self.next_run = now + self.timeout.map_or(INTERVAL, |it| (it / 4).clamp(1, INTERVAL));
        std::mem::replace(&mut self.last_run, now)
    }

    /// For how long this process has been stopped, if the watchdog has been due since `since`.
    pub fn pause(since: Nanos, now: Nanos) -> Nanos {
        now.saturating_sub(since + 2 * INTERVAL)
    }

    /// The request's timeout, if that has passed.
    pub fn expired(&self, request: &Request, now: Nanos) -> Option<Nanos> {
        let grace = if matches!(request.work, Work::Probes { .. }) { PROBE_GRACE } else { 0 };
        let age = now.saturating_sub(request.started);
        request.timeout.or(self.timeout).filter(|timeout| age >= timeout.saturating_add(grace))
    }

    /// Whether the roll call of a call that has timed out is no longer worth waiting for.
    pub fn is_long_expired(&self, request: &Request, now: Nanos) -> bool {
        let age = now.saturating_sub(request.started);
        self.expired(request, now).is_some_and(|timeout| age >= timeout.saturating_add(ROLL_CALL_GRACE))
    }

    /// A call is warned of once for all its stripes. A send that nobody waits for is warned of if a limit blocks it.
    pub fn should_warn(&self, request: &Request, now: Nanos) -> bool {
        let since = match &request.work {
            Work::Call(call) if call.is_further_stripe => None,
            Work::Recv { .. } => request.waiting_since(),
            _ => request.waiting_since().or(Some(request.started)),
        };
        since.zip(self.warning).is_some_and(|(since, warning)| now.saturating_sub(since) >= warning)
    }

    pub fn inspect(&self, request: &Request, group: &GroupState, now: Nanos) -> Finding {
        let age = now.saturating_sub(request.started);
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
            Work::Send { to, .. } if group.departed.get(&to).is_some_and(|it| it.at + SEND_GRACE <= now) => {
                return Finding::Fails(has_left(to, ""));
            }
            Work::Recv { from: Some(from), .. } if group.is_gone(from) => {
                return Finding::Fails(has_left(from, ""));
            }
            // The wait leaves time for a message from this rank itself.
            Work::Recv { from: None, .. }
                if age >= STALL_THRESHOLD && group.size() > 1 && group.listeners().next().is_none() =>
            {
                return Finding::Fails(Error::new(
                    ErrorKind::Peer,
                    "every other rank has left the group: see its log for why",
                ));
            }
            Work::Send { .. } | Work::Recv { .. } | Work::Probes { .. } => {}
        }
        let is_probes = matches!(request.work, Work::Probes { .. });
        if age >= STALL_THRESHOLD && request.next_comparison <= now && !is_probes {
            Finding::Stalled
        } else if self.expired(request, now).is_some() || self.should_warn(request, now) {
            Finding::Late
        } else {
            Finding::Fine
        }
    }
}
