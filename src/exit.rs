//! Leaving in good order when a process calls `exit` without having dropped its groups. A call returns once its last
//! small messages are on the link, and if one of those is lost, only this process can resend it.

use crate::runtime::Shared;
use std::sync::mpsc::channel;
use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::time::Duration;

/// `exit` may have been called by a signal handler, in a thread that holds an engine's lock.
const MAX_LOCK_WAIT: Duration = Duration::from_secs(1);
const MAX_WAIT: Duration = Duration::from_secs(15);

static ENGINES: Mutex<Vec<Weak<Shared>>> = Mutex::new(Vec::new());

/// It runs after all of the program's `atexit` handlers, which may still use their groups.
// SAFETY: the section holds pointers to functions that take nothing, and this one does not unwind.
#[unsafe(link_section = ".fini_array")]
#[used]
static HOOK: extern "C" fn() = leave_all;

pub(crate) fn register(engine: &Arc<Shared>) {
    // A linker takes from a static library only what is referred to.
    std::hint::black_box(&HOOK);
    let mut engines = ENGINES.lock().unwrap_or_else(PoisonError::into_inner);
    engines.retain(|engine| engine.strong_count() > 0);
    engines.push(Arc::downgrade(engine));
}

extern "C" fn leave_all() {
    let Ok(engines) = ENGINES.try_lock() else { return };
    let engines: Vec<_> =
        engines.iter().filter_map(Weak::upgrade).filter(|it| it.progress().is_ok()).collect();
    if engines.is_empty() {
        return;
    }
    // This thread's local storage is gone, and it must be able to give up.
    let (done, steps) = channel();
    let leave = move || {
        let all = engines.iter().filter_map(|engine| engine.progress().ok());
        let closing: Vec<_> =
            all.filter(|progress| progress.change(|engine| engine.close_if_idle())).collect();
        let _ = done.send(());
        for progress in closing {
            progress.block_on(|_| (), |engine, ()| engine.is_closed().then_some(()));
        }
    };
    if std::thread::Builder::new().spawn(leave).is_ok() && steps.recv_timeout(MAX_LOCK_WAIT).is_ok() {
        let _ = steps.recv_timeout(MAX_WAIT);
    }
}
