//! Who turns the engine.
//!
//! A blocking caller does, so that its latency includes no hand-off between threads. The background
//! thread does when nobody else has lately, or when a future is waiting. At most one thread sleeps on
//! the link; whoever changes anything meanwhile rings for it, and it wakes the other sleepers.

mod courtesy;
#[cfg(all(test, loom))]
mod models;

#[cfg(all(test, loom))]
use loom::{sync, thread::yield_now};
#[cfg(not(all(test, loom)))]
use std::{sync, thread::yield_now};

use std::sync::{Arc, PoisonError};
use std::task::Waker;
use std::time::{Duration, Instant};
use sync::atomic::{AtomicUsize, Ordering::Relaxed};
use sync::{Condvar, Mutex, MutexGuard};
use uet_core::link::Doorbell;

/// How long a thread polls an idle link before it sleeps. Waking takes about 50 us.
const SPIN: Duration = if cfg!(all(test, loom)) { Duration::ZERO } else { Duration::from_millis(1) };
/// How often the background thread looks whether callers have stopped coming. It keeps off the link
/// until then, or every packet would wake it.
const STANDBY: Duration = Duration::from_millis(2);

/// What the hand-off needs of an engine.
pub(crate) trait Drive {
    /// Does a bounded amount of work. Returns whether there was any.
    fn turn(&mut self) -> bool;
    /// How long until there is work even without a packet.
    fn time_to_deadline(&mut self) -> Option<Duration>;
    /// Whether an operation is under way that no blocking caller is waiting for.
    fn has_futures(&self) -> bool;
    /// Wakers to call once the lock is released, since a waker may call back.
    fn take_wakers(&mut self) -> Vec<Waker>;
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Sleeper {
    Nobody,
    Asleep,
    Rung,
}

struct State<E> {
    engine: E,
    sleeper: Sleeper,
    /// Blocking calls under way, and ever finished.
    callers: usize,
    calls: u64,
    /// The background thread waits with no timeout.
    parked: bool,
    stopping: bool,
}

type Guard<'a, E> = MutexGuard<'a, State<E>>;

pub(crate) struct Progress<E> {
    state: Mutex<State<E>>,
    bell: Arc<dyn Doorbell>,
    sleeper_woke: Condvar,
    summons: Condvar,
    /// Threads waiting for the lock to make a call. A mutex lets a busy driver starve them.
    arriving: AtomicUsize,
}

impl<E: Drive> Progress<E> {
    pub fn new(engine: E, bell: Arc<dyn Doorbell>) -> Self {
        let state =
            State { engine, sleeper: Sleeper::Nobody, callers: 0, calls: 0, parked: false, stopping: false };
        let (sleeper_woke, summons) = (Condvar::new(), Condvar::new());
        Self { state: Mutex::new(state), bell, sleeper_woke, summons, arriving: AtomicUsize::new(0) }
    }

    /// Uses the engine in a way that gives it no new work.
    pub fn inspect<R>(&self, look: impl FnOnce(&mut E) -> R) -> R {
        let mut state = self.arrive();
        let result = look(&mut state.engine);
        Self::release(state);
        result
    }

    /// Gives the engine work without waiting for it.
    pub fn change<R>(&self, change: impl FnOnce(&mut E) -> R) -> R {
        let mut state = self.arrive();
        let result = change(&mut state.engine);
        self.ring(&mut state);
        if state.callers == 0 && state.sleeper == Sleeper::Nobody {
            self.summons.notify_one();
        }
        Self::release(state);
        result
    }

    /// Gives the engine work that the caller is about to wait for. If it does not, the background thread
    /// takes over after [`STANDBY`].
    pub fn begin<R>(&self, change: impl FnOnce(&mut E) -> R) -> R {
        let mut state = self.arrive();
        let result = change(&mut state.engine);
        self.ring(&mut state);
        Self::release(state);
        result
    }

    /// Calls `start`, then turns the engine until `finish` has a result.
    pub fn block_on<S, R>(
        &self,
        start: impl FnOnce(&mut E) -> S,
        finish: impl FnMut(&mut E, &S) -> Option<R>,
    ) -> R {
        self.block_until(None, start, finish).expect("there is no deadline")
    }

    /// The same, but it gives up at `deadline`, after one turn at least.
    pub fn block_until<S, R>(
        &self,
        deadline: Option<Instant>,
        start: impl FnOnce(&mut E) -> S,
        mut finish: impl FnMut(&mut E, &S) -> Option<R>,
    ) -> Option<R> {
        let mut state = self.arrive();
        state.callers += 1;
        let started = start(&mut state.engine);
        self.ring(&mut state);
        let mut idle_since = None;
        let result = loop {
            let busy = self.turn(&mut state);
            let result = finish(&mut state.engine, &started);
            let left = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
            if result.is_some() || left == Some(Duration::ZERO) {
                break result;
            }
            state = self.pause(state, busy, &mut idle_since, left);
        };
        state.callers -= 1;
        state.calls += 1;
        if state.callers == 0 && (state.parked || state.engine.has_futures()) {
            self.summons.notify_one();
        }
        Self::release(state);
        result
    }

    /// The background thread's whole life, until [`Progress::stop`].
    pub fn serve(&self) {
        let (mut state, mut calls_seen, mut idle_since) = (self.lock(), 0, None);
        while !state.stopping {
            let has_futures = state.engine.has_futures();
            if state.callers > 0 && state.sleeper != Sleeper::Nobody {
                state.parked = true;
                state = self.summons.wait(state).unwrap_or_else(PoisonError::into_inner);
                state.parked = false;
            } else if state.callers > 0 || (state.calls != calls_seen && !has_futures) {
                calls_seen = state.calls;
                state = self.stand_by(state);
            } else {
                let busy = self.turn(&mut state);
                state = if busy || has_futures {
                    self.pause(state, busy, &mut idle_since, None)
                } else {
                    self.sleep(state, None)
                };
            }
        }
    }

    pub fn stop(&self) {
        let mut state = self.arrive();
        state.stopping = true;
        self.ring(&mut state);
        self.summons.notify_one();
    }

    /// Revoking a buffer must work even after a panic under the lock.
    fn lock(&self) -> Guard<'_, E> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn arrive(&self) -> Guard<'_, E> {
        self.arriving.fetch_add(1, Relaxed);
        let state = self.lock();
        self.arriving.fetch_sub(1, Relaxed);
        state
    }

    fn release(mut state: Guard<'_, E>) {
        let wakers = state.engine.take_wakers();
        drop(state);
        wakers.into_iter().for_each(Waker::wake);
    }

    fn ring(&self, state: &mut State<E>) {
        if state.sleeper == Sleeper::Asleep {
            state.sleeper = Sleeper::Rung;
            self.bell.ring();
        }
    }

    fn turn(&self, state: &mut State<E>) -> bool {
        let busy = state.engine.turn();
        if busy {
            self.ring(state);
        }
        busy
    }

    /// Lets others at the engine between two turns, and sleeps if it has been idle for long.
    fn pause<'a>(
        &'a self,
        state: Guard<'a, E>,
        busy: bool,
        idle_since: &mut Option<Instant>,
        longest: Option<Duration>,
    ) -> Guard<'a, E> {
        if busy {
            *idle_since = None;
        } else if idle_since.get_or_insert_with(Instant::now).elapsed() >= SPIN {
            return self.sleep(state, longest);
        }
        Self::release(state);
        if !busy {
            courtesy::give_way();
        }
        for _ in (0..1000).take_while(|_| self.arriving.load(Relaxed) > 0) {
            yield_now();
        }
        self.lock()
    }

    fn sleep<'a>(&'a self, mut state: Guard<'a, E>, longest: Option<Duration>) -> Guard<'a, E> {
        if state.sleeper != Sleeper::Nobody {
            return match longest {
                Some(time) => {
                    self.sleeper_woke.wait_timeout(state, time).unwrap_or_else(PoisonError::into_inner).0
                }
                None => self.sleeper_woke.wait(state).unwrap_or_else(PoisonError::into_inner),
            };
        }
        state.sleeper = Sleeper::Asleep;
        let timeout = state.engine.time_to_deadline().into_iter().chain(longest).min();
        Self::release(state);
        self.bell.wait(timeout);
        let mut state = self.lock();
        state.sleeper = Sleeper::Nobody;
        self.sleeper_woke.notify_all();
        state
    }

    fn stand_by<'a>(&'a self, state: Guard<'a, E>) -> Guard<'a, E> {
        if cfg!(all(test, loom)) {
            // Loom's timed waits never time out. This is one that does so at once.
            drop(state);
            yield_now();
            return self.lock();
        }
        self.summons.wait_timeout(state, STANDBY).unwrap_or_else(PoisonError::into_inner).0
    }
}
