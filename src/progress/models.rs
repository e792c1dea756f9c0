//! Loom models of the hand-off. A lost wake-up shows as a deadlock, and a buffer touched after its
//! revocation as a data race.

use super::handoff::{Pollable, Progress};
use loom::cell::UnsafeCell;
use loom::sync::{Condvar, Mutex};
use loom::thread::{JoinHandle, spawn};
use std::sync::Arc;
use std::task::{Wake, Waker};
use std::time::Duration;
use uet_core::link::WaitObject;

/// A socket whose packets are the numbers of the operations that they complete.
#[derive(Default)]
struct Wire {
    state: Mutex<(Vec<usize>, bool)>,
    changed: Condvar,
}

impl Wire {
    fn deliver(&self, op: usize) {
        self.state.lock().unwrap().0.push(op);
        self.changed.notify_all();
    }
}

impl WaitObject for Wire {
    fn wait(&self, _: Option<Duration>) {
        let mut state = self.state.lock().unwrap();
        while state.0.is_empty() && !state.1 {
            state = self.changed.wait(state).unwrap();
        }
        state.1 = false;
    }

    fn ring(&self) {
        self.state.lock().unwrap().1 = true;
        self.changed.notify_all();
    }
}

/// Shared with no synchronisation of its own, as a caller's buffer is.
struct Buffer(UnsafeCell<()>);

#[allow(unsafe_code, reason = "sharing without a lock is what the model is to judge")]
// SAFETY: it holds no data, and loom reports any two accesses that are not ordered.
unsafe impl Sync for Buffer {}

impl Buffer {
    fn touch(&self) {
        self.0.with_mut(|_| ());
    }
}

#[derive(Default)]
struct Engine {
    wire: Arc<Wire>,
    done: [bool; 2],
    /// Operation 0, when it is asynchronous.
    future: Option<(Waker, Arc<Buffer>)>,
    woken: Vec<Waker>,
    /// An operation that completes by the next poll, with no packet to announce it.
    due: Option<usize>,
}

impl Pollable for Engine {
    fn poll(&mut self) -> bool {
        let Some(op) = self.due.take().or_else(|| self.wire.state.lock().unwrap().0.pop()) else {
            return false;
        };
        self.done[op] = true;
        if let Some((waker, buffer)) = self.future.take_if(|_| op == 0) {
            buffer.touch();
            self.woken.push(waker);
        }
        true
    }

    fn time_to_deadline(&mut self) -> Option<Duration> {
        None
    }

    fn has_futures(&self) -> bool {
        self.future.is_some()
    }

    fn wakers(&mut self) -> &mut Vec<Waker> {
        &mut self.woken
    }

    /// Loom reports a failure by panicking, which must not be swallowed.
    fn on_panic(&mut self, reason: &str) {
        panic!("{reason}");
    }

    fn is_halted(&self) -> bool {
        false
    }
}

/// Wakes by ringing a wire of its own, after calling back into the engine as a real waker may.
struct Task(Arc<Progress<Engine>>, Wire);

impl Wake for Task {
    fn wake(self: Arc<Self>) {
        self.0.inspect(|_| ());
        self.1.ring();
    }
}

fn model(background: bool, scenario: fn(&Arc<Progress<Engine>>, &Arc<Wire>)) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = Some(3);
    builder.check(move || {
        let engine = Engine::default();
        let wire = engine.wire.clone();
        let progress = Arc::new(Progress::new(engine, wire.clone()));
        let thread = background.then(|| on_a_thread(&progress, Progress::serve));
        scenario(&progress, &wire);
        progress.stop();
        thread.into_iter().for_each(|thread| thread.join().unwrap());
    });
}

fn on_a_thread(
    progress: &Arc<Progress<Engine>>,
    work: impl FnOnce(&Progress<Engine>) + 'static,
) -> JoinHandle<()> {
    let progress = progress.clone();
    spawn(move || work(&progress))
}

fn wait_for(progress: &Progress<Engine>, op: usize) {
    progress.block_on(|_| (), |engine, ()| engine.done[op].then_some(()));
}

fn start_future(progress: &Arc<Progress<Engine>>, due: Option<usize>) -> (Arc<Task>, Arc<Buffer>) {
    let (task, buffer) =
        (Arc::new(Task(progress.clone(), Wire::default())), Arc::new(Buffer(UnsafeCell::new(()))));
    buffer.touch();
    progress
        .change(|engine| (engine.future, engine.due) = (Some((task.clone().into(), buffer.clone())), due));
    (task, buffer)
}

#[test]
fn two_callers_share_the_link() {
    model(false, |progress, wire| {
        let other = on_a_thread(progress, |progress| wait_for(progress, 1));
        wire.deliver(0);
        wait_for(progress, 0);
        wire.deliver(1);
        other.join().unwrap();
    });
}

#[test]
fn a_caller_wakes_when_another_takes_its_packet() {
    model(false, |progress, wire| {
        let other = on_a_thread(progress, |progress| wait_for(progress, 1));
        [0, 1].into_iter().for_each(|op| wire.deliver(op));
        wait_for(progress, 0);
        other.join().unwrap();
    });
}

#[test]
fn new_work_wakes_the_background_thread() {
    model(true, |progress, _| {
        let (task, buffer) = start_future(progress, Some(0));
        task.1.wait(None);
        buffer.touch();
    });
}

#[test]
fn the_background_thread_takes_over_from_a_caller_who_leaves() {
    model(true, |progress, wire| {
        let (task, _buffer) = start_future(progress, None);
        let peer = wire.clone();
        let peer = spawn(move || peer.deliver(1));
        wait_for(progress, 1);
        peer.join().unwrap();
        wire.deliver(0);
        task.1.wait(None);
    });
}

#[test]
fn a_drop_that_races_with_completion_leaves_the_buffer_to_its_owner() {
    model(true, |progress, wire| {
        let (_task, buffer) = start_future(progress, None);
        wire.deliver(0);
        progress.change(|engine| engine.future = None);
        buffer.touch();
    });
}
