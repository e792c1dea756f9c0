//! The descriptor that tells an event loop to poll an endpoint.

use rustix::event::{EventfdFlags, epoll, eventfd};
use rustix::time::{
    Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec, timerfd_create, timerfd_settime,
};
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use uet_core::Nanos;
use uet_core::link::WaitObject;

/// How often a link without a descriptor of its own is polled.
const POLL_INTERVAL: Nanos = 1_000_000;

/// An epoll set of three: the link, an event for work that is ready, and a timer for the next deadline.
pub(crate) struct Descriptors {
    epoll: OwnedFd,
    event: OwnedFd,
    timer: OwnedFd,
    watches_link: bool,
}

impl Descriptors {
    fn new(link: &dyn WaitObject) -> io::Result<Self> {
        let epoll = epoll::create(epoll::CreateFlags::CLOEXEC)?;
        let event = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
        let timer =
            timerfd_create(TimerfdClockId::Monotonic, TimerfdFlags::CLOEXEC | TimerfdFlags::NONBLOCK)?;
        let link = link.descriptor()?;
        for descriptor in [event.as_fd(), timer.as_fd()].into_iter().chain(link) {
            epoll::add(&epoll, descriptor, epoll::EventData::new_u64(0), epoll::EventFlags::IN)?;
        }
        Ok(Self { epoll, event, timer, watches_link: link.is_some() })
    }
}

impl AsFd for Descriptors {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.epoll.as_fd()
    }
}

/// Keeps the descriptors up to date with as few system calls as it can. None of the calls can fail on descriptors
/// that are open, but for a read of an event that is clear, which is harmless.
pub(super) struct Notifier {
    pub descriptors: Arc<Descriptors>,
    is_signalled: bool,
    timer_due: Option<Nanos>,
}

impl Notifier {
    pub fn new(link: &dyn WaitObject) -> io::Result<Self> {
        Ok(Self { descriptors: Arc::new(Descriptors::new(link)?), is_signalled: false, timer_due: None })
    }

    /// The next signal makes a new edge, even if the event is set already. An edge-triggered loop that has just
    /// been told "nothing" needs one to come back.
    pub fn renew_edge(&mut self) {
        self.set_signalled(false);
    }

    pub fn update(&mut self, now: Nanos, has_work: bool, mut deadline: Option<Nanos>) {
        self.set_signalled(has_work);
        if !self.descriptors.watches_link {
            deadline = Some(deadline.unwrap_or(Nanos::MAX).min(now + POLL_INTERVAL));
        }
        // A timer that is too early is left to fire, since nearly every packet moves the deadline.
        let is_right = match (self.timer_due, deadline) {
            (Some(due), deadline) => due > now && deadline.is_none_or(|deadline| due <= deadline),
            (None, deadline) => deadline.is_none(),
        };
        if !is_right {
            // Setting a timer clears it, and a time of 0 stops it.
            let wait = deadline.map_or(0, |deadline| deadline.saturating_sub(now).max(1));
            let it_value =
                Timespec { tv_sec: (wait / 1_000_000_000) as _, tv_nsec: (wait % 1_000_000_000) as _ };
            let once = Itimerspec { it_interval: Timespec::default(), it_value };
            let _ = timerfd_settime(&self.descriptors.timer, TimerfdTimerFlags::empty(), &once);
            self.timer_due = deadline;
        }
    }

    fn set_signalled(&mut self, signalled: bool) {
        if signalled && !self.is_signalled {
            let _ = rustix::io::write(&self.descriptors.event, &1u64.to_ne_bytes());
        } else if !signalled && self.is_signalled {
            let _ = rustix::io::read(&self.descriptors.event, &mut [0; 8]);
        }
        self.is_signalled = signalled;
    }
}
