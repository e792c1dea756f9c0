//! Collectives and messages.

use crate::group::{create, uet_comm};
use crate::status::{Result, given, guard, invalid, uet_status};
use crate::types::{self, reduction, uet_dtype, uet_op};
use crate::waiting::{report, uet_message, uet_request};
use std::ffi::c_void;
use std::mem::MaybeUninit;
use std::ptr::{NonNull, slice_from_raw_parts_mut};
use uet::{Collective, Communicator, DType, InFlight, RawCalls};

/// As the source of a receive: whichever rank sends first.
pub const UET_ANY_RANK: u32 = 0xFFFF_FFFF;

/// C's pointer and length as one, if they can be. Null will do for no elements.
pub fn array<T>(start: *const T, len: usize, name: &str) -> Result<*mut [T]> {
    if len == 0 {
        return Ok(slice_from_raw_parts_mut(NonNull::dangling().as_ptr(), 0));
    }
    let bytes = len.checked_mul(size_of::<T>()).filter(|&it| isize::try_from(it).is_ok());
    if bytes.and_then(|it| start.addr().checked_add(it)).is_none() || !start.is_aligned() {
        return Err(invalid(format!("{name} is misaligned, or longer than memory: check the count")));
    }
    given(NonNull::new(start.cast_mut()), name).map(|start| slice_from_raw_parts_mut(start.as_ptr(), len))
}

fn elements(start: *const c_void, count: usize, dtype: DType, name: &str) -> Result<*mut [u8]> {
    array(start.cast(), count.saturating_mul(dtype.size()), name)
}

/// Waits if there is no place for a request.
fn run(
    comm: Option<&uet_comm>,
    request: Option<&mut MaybeUninit<*mut uet_request>>,
    message: Option<&mut MaybeUninit<uet_message>>,
    start: impl FnOnce(&Communicator, RawCalls) -> Result<InFlight>,
) -> uet_status {
    if request.is_none() {
        return guard(|| {
            let group = &given(comm, "comm")?.0;
            report(start(group, group.raw())?.wait()?, message);
            Ok(())
        });
    }
    create(request, || {
        let group = &given(comm, "comm")?.0;
        let flight = start(group, group.raw().in_background())?;
        if let Some(error) = flight.error() {
            return Err(error.clone().into());
        }
        Ok(uet_request(flight))
    })
}

/// What a rank asks for, and the elements of its input and its output.
type Plan<'a> = (Collective<'a>, [usize; 2]);

/// # Safety
/// The buffers have the lengths that `plan` gives, and are left alone until the operation has ended.
unsafe fn collective<'a>(
    comm: Option<&uet_comm>,
    (input, output, dtype): (*const c_void, *mut c_void, uet_dtype),
    request: Option<&mut MaybeUninit<*mut uet_request>>,
    plan: impl FnOnce(&Communicator) -> Result<Plan<'a>>,
) -> uet_status {
    run(comm, request, None, |group, calls| {
        let check = || {
            let (dtype, (collective, [read, written])) = (types::dtype(dtype)?, plan(group)?);
            Ok((
                collective,
                dtype,
                elements(input, read, dtype, "input")?,
                elements(output, written, dtype, "output")?,
            ))
        };
        let checked: Result<_> = check();
        let (collective, dtype, input, output) = checked.inspect_err(|_| group.skip_call())?;
        // SAFETY: as the caller promises.
        Ok(unsafe { calls.collective(collective, dtype, Some(input), output) })
    })
}

fn all(group: &Communicator, count: usize) -> usize {
    count.saturating_mul(group.size() as usize)
}

fn at(root: u32, group: &Communicator, count: usize) -> usize {
    if group.rank() == root { count } else { 0 }
}

/// Every rank gets the reduction of `count` elements. In place: `input == output`.
///
/// Like every operation it blocks if `request` is null, and else starts it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn uet_allreduce(
    comm: Option<&uet_comm>,
    input: *const c_void,
    output: *mut c_void,
    count: usize,
    dtype: uet_dtype,
    op: uet_op,
    request: Option<&mut MaybeUninit<*mut uet_request>>,
) -> uet_status {
    let plan = |_: &Communicator| Ok((Collective::AllReduce(reduction(op)?), [count, count]));
    // SAFETY: the header asks for buffers of these lengths.
    unsafe { collective(comm, (input, output, dtype), request, plan) }
}

/// The input has `count` elements for each rank, which gets their reduction. In place: `output` is this
/// rank's part of `input`, whose other parts are then overwritten.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn uet_reduce_scatter(
    comm: Option<&uet_comm>,
    input: *const c_void,
    output: *mut c_void,
    count: usize,
    dtype: uet_dtype,
    op: uet_op,
    request: Option<&mut MaybeUninit<*mut uet_request>>,
) -> uet_status {
    let plan =
        |group: &Communicator| Ok((Collective::ReduceScatter(reduction(op)?), [all(group, count), count]));
    // SAFETY: the header asks for buffers of these lengths.
    unsafe { collective(comm, (input, output, dtype), request, plan) }
}

/// The output gets `count` elements from each rank. In place: `input` is this rank's part of `output`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn uet_allgather(
    comm: Option<&uet_comm>,
    input: *const c_void,
    output: *mut c_void,
    count: usize,
    dtype: uet_dtype,
    request: Option<&mut MaybeUninit<*mut uet_request>>,
) -> uet_status {
    let plan = |group: &Communicator| Ok((Collective::AllGather, [count, all(group, count)]));
    // SAFETY: the header asks for buffers of these lengths.
    unsafe { collective(comm, (input, output, dtype), request, plan) }
}

/// Every rank gets the root's `count` elements. Only the root needs an input. In place: `input == output`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn uet_broadcast(
    comm: Option<&uet_comm>,
    input: *const c_void,
    output: *mut c_void,
    count: usize,
    dtype: uet_dtype,
    root: u32,
    request: Option<&mut MaybeUninit<*mut uet_request>>,
) -> uet_status {
    let plan = |group: &Communicator| Ok((Collective::Broadcast(root), [at(root, group, count), count]));
    // SAFETY: the header asks for buffers of these lengths.
    unsafe { collective(comm, (input, output, dtype), request, plan) }
}

/// The root gets the reduction, and only it needs an output. In place: `input == output`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn uet_reduce(
    comm: Option<&uet_comm>,
    input: *const c_void,
    output: *mut c_void,
    count: usize,
    dtype: uet_dtype,
    op: uet_op,
    root: u32,
    request: Option<&mut MaybeUninit<*mut uet_request>>,
) -> uet_status {
    let plan = |group: &Communicator| {
        Ok((Collective::Reduce(reduction(op)?, root), [count, at(root, group, count)]))
    };
    // SAFETY: the header asks for buffers of these lengths.
    unsafe { collective(comm, (input, output, dtype), request, plan) }
}

/// uet_allgather for the root, and only it needs an output.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn uet_gather(
    comm: Option<&uet_comm>,
    input: *const c_void,
    output: *mut c_void,
    count: usize,
    dtype: uet_dtype,
    root: u32,
    request: Option<&mut MaybeUninit<*mut uet_request>>,
) -> uet_status {
    let plan =
        |group: &Communicator| Ok((Collective::Gather(root), [count, at(root, group, all(group, count))]));
    // SAFETY: the header asks for buffers of these lengths.
    unsafe { collective(comm, (input, output, dtype), request, plan) }
}

/// The root's input has `count` elements for each rank, and only it needs one. In place: `output` is the
/// root's part of `input`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn uet_scatter(
    comm: Option<&uet_comm>,
    input: *const c_void,
    output: *mut c_void,
    count: usize,
    dtype: uet_dtype,
    root: u32,
    request: Option<&mut MaybeUninit<*mut uet_request>>,
) -> uet_status {
    let plan =
        |group: &Communicator| Ok((Collective::Scatter(root), [at(root, group, all(group, count)), count]));
    // SAFETY: the header asks for buffers of these lengths.
    unsafe { collective(comm, (input, output, dtype), request, plan) }
}

/// Each rank sends `count` elements to each. In place: `input == output`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn uet_alltoall(
    comm: Option<&uet_comm>,
    input: *const c_void,
    output: *mut c_void,
    count: usize,
    dtype: uet_dtype,
    request: Option<&mut MaybeUninit<*mut uet_request>>,
) -> uet_status {
    let plan = |group: &Communicator| Ok((Collective::AllToAll, [all(group, count); 2]));
    // SAFETY: the header asks for buffers of these lengths.
    unsafe { collective(comm, (input, output, dtype), request, plan) }
}

/// uet_alltoall with unequal parts, end to end: `sent` and `received` have a count for each rank.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn uet_alltoallv(
    comm: Option<&uet_comm>,
    input: *const c_void,
    sent: *const usize,
    output: *mut c_void,
    received: *const usize,
    dtype: uet_dtype,
    request: Option<&mut MaybeUninit<*mut uet_request>>,
) -> uet_status {
    let plan = |group: &Communicator| {
        // SAFETY: the header asks for a count for each rank. They are read before this call returns.
        let [sent, received] =
            unsafe { [&*array(sent, all(group, 1), "sent")?, &*array(received, all(group, 1), "received")?] };
        let total = |counts: &[usize]| counts.iter().copied().fold(0, usize::saturating_add);
        Ok((Collective::AllToAllV(sent, received), [total(sent), total(received)]))
    };
    // SAFETY: the header asks for buffers of these lengths.
    unsafe { collective(comm, (input, output, dtype), request, plan) }
}

/// Ends once every rank has started it.
#[unsafe(no_mangle)]
pub extern "C" fn uet_barrier(
    comm: Option<&uet_comm>,
    request: Option<&mut MaybeUninit<*mut uet_request>>,
) -> uet_status {
    run(comm, request, None, |_, calls| Ok(calls.barrier()))
}

/// Sends a message of under 4 GiB. It ends once the other rank has all of it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn uet_send(
    comm: Option<&uet_comm>,
    data: *const c_void,
    count: usize,
    dtype: uet_dtype,
    to: u32,
    tag: u32,
    request: Option<&mut MaybeUninit<*mut uet_request>>,
) -> uet_status {
    run(comm, request, None, |_, calls| {
        let data = elements(data, count, types::dtype(dtype)?, "data")?;
        // SAFETY: the header asks for a buffer of this length.
        Ok(unsafe { calls.send(to, tag, data) })
    })
}

/// Receives the next message with this tag, of up to `count` elements. `message` may be null, and must be
/// if there is a request: uet_wait then gives it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn uet_recv(
    comm: Option<&uet_comm>,
    buffer: *mut c_void,
    count: usize,
    dtype: uet_dtype,
    from: u32,
    tag: u32,
    message: Option<&mut MaybeUninit<uet_message>>,
    request: Option<&mut MaybeUninit<*mut uet_request>>,
) -> uet_status {
    let asks_twice = message.is_some() && request.is_some();
    run(comm, request, message, |_, calls| {
        if asks_twice {
            return Err(invalid("a started receive has no message yet: pass null, and ask uet_wait"));
        }
        let dtype = types::dtype(dtype)?;
        let (from, buffer) =
            (Some(from).filter(|&it| it != UET_ANY_RANK), elements(buffer, count, dtype, "buffer")?);
        // SAFETY: the header asks for a buffer of this length.
        Ok(unsafe { calls.recv(from, tag, dtype, buffer) })
    })
}
