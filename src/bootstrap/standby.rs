//! A candidate until it joins. A thread tells the ranks that have joined already that it is alive, so that they can
//! wait for a late candidate and still report a dead one within seconds.

use super::local::LocalRank;
use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec, eventfd, poll};
use std::os::fd::OwnedFd;
use std::sync::{Arc, Mutex, PoisonError};
use uet_core::link::Dscp;
use uet_driver::{Error, ErrorKind, Result, answer_join_queries};

const INTERVAL: Timespec = Timespec { tv_sec: 0, tv_nsec: 100_000_000 };

pub(crate) struct Standby {
    /// Empty once it has joined or been dropped, which ends the thread.
    us: Arc<Mutex<Option<LocalRank>>>,
    process: u32,
    /// A forked child that joins writes to it, so that its parent's thread stops taking its packets.
    taken: Arc<OwnedFd>,
}

impl Standby {
    pub fn start(us: LocalRank, dscp: Dscp) -> Result<Self> {
        let start = || {
            let taken = Arc::new(eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?);
            let us = Arc::new(Mutex::new(Some(us)));
            let standby = Self { us: us.clone(), process: uet_udp::process_id(), taken: taken.clone() };
            let answer = move || {
                while !matches!(poll(&mut [PollFd::new(&taken, PollFlags::IN)], Some(&INTERVAL)), Ok(1..)) {
                    match us.lock().as_deref_mut() {
                        Ok(Some(us)) => answer_join_queries(&mut *us.link, dscp),
                        _ => return,
                    }
                }
            };
            std::thread::Builder::new().name("uet-candidate".into()).spawn(answer).map(|_| standby)
        };
        start().map_err(|error| {
            Error::new(ErrorKind::System, format!("cannot start a candidate's thread: {error}"))
        })
    }

    pub fn take(&self) -> Result<LocalRank> {
        // It fails only if the counter is full.
        let _ = rustix::io::write(&self.taken, &1u64.to_ne_bytes());
        self.with(Option::take)
    }

    pub fn with<R>(&self, run: impl FnOnce(&mut Option<LocalRank>) -> Option<R>) -> Result<R> {
        // In a forked child, nobody would release a lock that the thread held.
        let us = if uet_udp::process_id() == self.process {
            Some(self.us.lock().unwrap_or_else(PoisonError::into_inner))
        } else {
            self.us.try_lock().ok()
        };
        us.and_then(|mut us| run(&mut us)).ok_or_else(|| {
            Error::invalid("the candidate was in use when this process was forked: make a new one")
        })
    }
}

impl Drop for Standby {
    fn drop(&mut self) {
        let _ = self.with(Option::take);
    }
}
