//! A candidate until it joins. A thread tells the ranks that have joined already that it is alive, so that they can
//! wait for a late candidate and still report a dead one within seconds.

use super::local::LocalRank;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;
use uet_core::link::Dscp;
use uet_driver::{Error, ErrorKind, Result, answer_join_queries};

const INTERVAL: Duration = Duration::from_millis(100);

pub(crate) struct Standby {
    /// Empty once it has joined or been dropped, which ends the thread.
    us: Arc<Mutex<Option<LocalRank>>>,
    process: u32,
}

impl Standby {
    pub fn start(us: LocalRank, dscp: Dscp) -> Result<Self> {
        let (us, forks) = (Arc::new(Mutex::new(Some(us))), uet_udp::fork_count());
        let standby = Self { us: us.clone(), process: uet_udp::process_id() };
        let answer = move || {
            loop {
                std::thread::sleep(INTERVAL);
                // It may be a forked child that joins, and its packets must not be taken from it.
                if uet_udp::fork_count() != forks {
                    return;
                }
                match us.lock().as_deref_mut() {
                    Ok(Some(us)) => answer_join_queries(&mut *us.link, dscp),
                    _ => return,
                }
            }
        };
        match std::thread::Builder::new().name("uet-candidate".into()).spawn(answer) {
            Ok(_) => Ok(standby),
            Err(error) => Err(Error::new(ErrorKind::System, format!("cannot start a thread: {error}"))),
        }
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
