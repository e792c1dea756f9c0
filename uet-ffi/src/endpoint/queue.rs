//! The completion queue.

use super::operation::{self, UET_RECV, UET_UNTAGGED, UET_WITH_DATA, uet_flags, uet_kind};
use super::table::{self, OpenEndpoint};
use crate::calls::array;
use crate::handles::{uet_endpoint, uet_peer};
use crate::status::{UET_OK, given, invalid, status_of, uet_status};
use crate::waiting::timeout;
use std::cell::Cell;
use std::ffi::{c_char, c_int};
use std::fmt::Write;
use std::mem::MaybeUninit;
use std::os::fd::AsRawFd;
use uet::{Completion, CompletionKind, Endpoint, Envelope};

/// The end of an operation, whose memory is the caller's again; or an event about a peer.
#[repr(C)]
pub struct uet_completion {
    pub kind: uet_kind,
    /// UET_OK, or why the operation failed. Its buffer may then be partly written.
    pub status: uet_status,
    /// What the operation was posted with. An event has 0.
    pub context: u64,
    /// The other end, or 0 if it is not known.
    pub peer: uet_peer,
    /// The message's tag. For UET_IMMEDIATE, the key of the region that was written.
    pub tag: u64,
    /// The bytes that were sent, received, written or read. A truncated message has its true length.
    pub length: usize,
    /// The data that came with a message or a write, or the bits that UET_FETCH found.
    pub data: u64,
    /// The cause of a failure and the remedy, or else "". It is valid until this thread next polls or waits on
    /// any endpoint.
    pub error: *const c_char,
    /// UET_WITH_DATA and UET_UNTAGGED, as the sender gave them.
    pub flags: uet_flags,
    /// For later versions.
    pub reserved: [u32; 5],
}

impl uet_completion {
    fn new(kind: uet_kind) -> Self {
        Self {
            kind,
            status: UET_OK,
            context: 0,
            peer: 0,
            tag: 0,
            length: 0,
            data: 0,
            error: c"".as_ptr(),
            flags: 0,
            reserved: [0; 5],
        }
    }

    pub fn of_message(open: &OpenEndpoint, envelope: &Envelope) -> Self {
        let mut entry = Self::new(UET_RECV);
        entry.peer = open.peer(envelope.peer);
        entry.length = envelope.len as usize;
        match envelope.tag {
            Some(tag) => entry.tag = tag,
            None => entry.flags |= UET_UNTAGGED,
        }
        if let Some(data) = envelope.data {
            entry.data = data;
            entry.flags |= UET_WITH_DATA;
        }
        entry
    }

    /// All but the sentence of its error.
    fn of(open: &OpenEndpoint, completion: &Completion) -> Self {
        let mut entry = match &completion.envelope {
            Some(envelope) => Self::of_message(open, envelope),
            None => Self::new(0),
        };
        entry.kind = kind_of(completion.kind);
        entry.context = completion.context;
        if completion.kind == CompletionKind::Fetch {
            entry.data = completion.value;
        }
        if let Some(peer) = completion.peer {
            entry.peer = open.peer(peer);
        }
        if let Some(error) = &completion.error {
            entry.status = status_of(error.kind());
        }
        entry
    }
}

fn kind_of(kind: CompletionKind) -> uet_kind {
    match kind {
        CompletionKind::Send => operation::UET_SEND,
        CompletionKind::Recv => operation::UET_RECV,
        CompletionKind::Write => operation::UET_WRITE,
        CompletionKind::Read => operation::UET_READ,
        CompletionKind::Atomic => operation::UET_ATOMIC,
        CompletionKind::Fetch => operation::UET_FETCH,
        CompletionKind::Immediate => operation::UET_IMMEDIATE,
        CompletionKind::Connect => operation::UET_CONNECT,
        CompletionKind::PeerJoined => operation::UET_PEER_JOINED,
        CompletionKind::PeerLeft => operation::UET_PEER_LEFT,
        // C cannot post the others.
        _ => 0,
    }
}

/// What a thread keeps from one poll to the next, so that polling allocates nothing.
#[derive(Default)]
struct Scratch {
    completions: Vec<Completion>,
    /// The sentences of the latest poll's errors, end to end and each with its final zero.
    sentences: String,
    /// For each of those errors, its entry's index and where its sentence starts.
    starts: Vec<(usize, usize)>,
}

thread_local! {
    static SCRATCH: Cell<Scratch> = Cell::default();
}

/// Makes a bounded amount of progress, and takes up to `room` entries from the queue, oldest first. `count` gets
/// how many, which may be 0. It never sleeps. An operation's failure is in its entry, and not this call's result.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn uet_endpoint_poll(
    endpoint: uet_endpoint,
    completions: *mut uet_completion,
    room: usize,
    count: Option<&mut MaybeUninit<usize>>,
) -> uet_status {
    // SAFETY: the caller has that much room.
    unsafe { take(endpoint, completions, room, count, |endpoint, into| endpoint.poll(into, room)) }
}

/// uet_endpoint_poll that waits for an entry for up to `timeout_ms`, or without limit if that is negative.
/// If the time is up first, `count` gets 0.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn uet_endpoint_wait(
    endpoint: uet_endpoint,
    completions: *mut uet_completion,
    room: usize,
    timeout_ms: i64,
    count: Option<&mut MaybeUninit<usize>>,
) -> uet_status {
    let wait = |endpoint: &Endpoint, into: &mut _| endpoint.wait(into, room, Some(timeout(timeout_ms)));
    // SAFETY: the caller has that much room.
    unsafe { take(endpoint, completions, room, count, wait) }
}

/// Gives a descriptor for epoll, poll or select, which is readable when uet_endpoint_poll has something to do.
/// If it is edge-triggered, poll until the count is 0 before waiting again. Never read or close it.
#[unsafe(no_mangle)]
pub extern "C" fn uet_endpoint_fd(endpoint: uet_endpoint, fd: Option<&mut MaybeUninit<c_int>>) -> uet_status {
    let fd = fd.map(|fd| fd.write(-1));
    table::call(endpoint, |open| {
        *given(fd, "fd")? = open.endpoint.descriptor()?.as_raw_fd();
        Ok(())
    })
}

/// # Safety
/// `completions` is null or has room for `room` entries.
unsafe fn take(
    endpoint: uet_endpoint,
    completions: *mut uet_completion,
    room: usize,
    count: Option<&mut MaybeUninit<usize>>,
    drain: impl FnOnce(&Endpoint, &mut Vec<Completion>) -> uet::Result<usize>,
) -> uet_status {
    let count = count.map(|count| count.write(0));
    table::call(endpoint, |open| {
        let count = given(count, "count")?;
        if room == 0 {
            return Err(invalid("there is no room for a completion: give room for 1 or more"));
        }
        // SAFETY: as the caller promises, and the entries need not be initialised.
        let entries = unsafe { &mut *array(completions.cast::<MaybeUninit<_>>(), room, "completions")? };
        let mut scratch = SCRATCH.try_with(Cell::take).unwrap_or_default();
        let drained = drain(&open.endpoint, &mut scratch.completions);
        let written = write_entries(open, &mut scratch, entries);
        // A destructor may call after this thread's storage has gone. Its sentences then have nowhere to stay.
        if SCRATCH.try_with(|_| ()).is_ok() {
            SCRATCH.set(scratch);
        } else if !scratch.starts.is_empty() {
            scratch.sentences.leak();
        }
        open.check_not_closing()?;
        drained?;
        *count = written;
        Ok(())
    })
}

/// Returns how many it wrote. Their sentences lie in `scratch`.
fn write_entries(
    open: &OpenEndpoint,
    scratch: &mut Scratch,
    entries: &mut [MaybeUninit<uet_completion>],
) -> usize {
    let Scratch { completions, sentences, starts } = scratch;
    sentences.clear();
    starts.clear();
    // The string may move while it grows, so all sentences are written before any pointer is taken.
    for (index, completion) in completions.iter().enumerate() {
        if let Some(error) = &completion.error {
            starts.push((index, sentences.len()));
            let _ = write!(sentences, "{error}\0");
        }
    }
    let (count, mut errors) = (completions.len(), starts.iter().peekable());
    for (index, completion) in completions.drain(..).enumerate() {
        let entry = entries[index].write(uet_completion::of(open, &completion));
        if let Some(&(_, start)) = errors.next_if(|error| error.0 == index) {
            entry.error = sentences[start..].as_ptr().cast();
        }
    }
    count
}
