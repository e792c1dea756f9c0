//! DPDK's environment: it starts once in a process, and never stops.

use super::sys;
use crate::{Error, diagnosis, lock};
use std::collections::VecDeque;
use std::ffi::CString;
use std::sync::Mutex;

const MAX_LOG_LINES: usize = 4;

static LOG: Mutex<VecDeque<String>> = Mutex::new(VecDeque::new());
/// DPDK allows no second attempt.
static FAILURE: Mutex<Option<Error>> = Mutex::new(None);

/// Proof that the EAL is running.
#[derive(Clone, Copy)]
pub(super) struct Eal(());

impl Eal {
    pub fn start(args: &[String]) -> Result<Self, Error> {
        let mut failure = lock(&FAILURE);
        if failure.is_none() && !sys::uet_eal_is_running() {
            if !args.iter().any(|arg| arg == "--no-huge")
                && let Some(remedy) = diagnosis::missing_hugepages("/sys/kernel/mm/hugepages".as_ref())
            {
                return Err(Error::System(remedy));
            }
            // We need no lcore. Left to itself the EAL makes one of each CPU, and fails if all are above 127.
            let has_lcores =
                args.iter().any(|arg| ["-l", "-c", "--lcores"].iter().any(|flag| arg.starts_with(flag)));
            let lcores = (!has_lcores).then(|| format!("--lcores=0@{}", sys::uet_current_cpu()));
            let words =
                std::iter::once("uet").chain(lcores.iter().chain(args).map(String::as_str)).map(CString::new);
            let words = words
                .collect::<Result<Vec<_>, _>>()
                .map_err(|error| Error::Invalid(format!("UET_DPDK_ARGS: {error}")))?;
            // The EAL pins the thread that starts it, so that must not be the caller's.
            let thread = std::thread::Builder::new().name("uet-eal".into()).spawn(|| init(words));
            let outcome =
                thread.and_then(|it| it.join().unwrap_or_else(|_| Err(std::io::ErrorKind::Other.into())));
            *failure = outcome.err().map(|error| {
                Error::System(format!(
                    "DPDK did not start with `{}`: {error}{}; check UET_DPDK_ARGS, that hugepages are mounted, and that no other process has the same --file-prefix",
                    args.join(" "),
                    recent_log()
                ))
            });
        }
        match &*failure {
            Some(error) => Err(error.clone()),
            None => Ok(Self(())),
        }
    }
}

/// What DPDK has logged since this was last called, to end an error with.
pub(super) fn recent_log() -> String {
    let lines = Vec::from(std::mem::take(&mut *lock(&LOG)));
    if lines.is_empty() { String::new() } else { format!(" (DPDK says: {})", lines.join(" | ")) }
}

fn init(words: Vec<CString>) -> std::io::Result<u32> {
    let count = words.len() as i32;
    let argv =
        words.into_iter().map(CString::into_raw).chain([std::ptr::null_mut()]).collect::<Vec<_>>().leak();
    // SAFETY: the arguments are writable, end in null and are never freed, and the caller's lock makes this the only call.
    sys::check(unsafe { sys::uet_eal_init(count, argv.as_mut_ptr(), log) })
}

unsafe extern "C" fn log(text: *const u8, len: usize) {
    // SAFETY: stdio passes the `len` bytes that it wants written.
    let text = String::from_utf8_lossy(unsafe { std::slice::from_raw_parts(text, len) });
    let mut kept = lock(&LOG);
    for line in text.lines().map(str::trim).filter(|line| !line.is_empty()) {
        tracing::info!("{line}");
        if kept.len() == MAX_LOG_LINES {
            kept.pop_front();
        }
        kept.push_back(line.into());
    }
}
