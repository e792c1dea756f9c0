//! Posting and cancelling operations, and looking at messages before they are received.

use super::operation::{UET_RECV, uet_operation};
use super::queue::uet_completion;
use super::table::{self, OpenEndpoint, Origin, State};
use crate::calls::array;
use crate::handles::{self, uet_claim_id, uet_endpoint, uet_operation_id};
use crate::status::{Failure, Result, UET_ERR_NOT_FOUND, UET_OK, given, guard, invalid, pending, uet_status};
use std::mem::MaybeUninit;
use uet::{ErrorKind, Matching, OperationId};

/// Starts an operation, whose one completion goes to the endpoint's queue. If this call fails, there is no
/// completion. Unless it is null, `id` gets what uet_cancel needs, or 0 after an error.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn uet_post(
    endpoint: uet_endpoint,
    operation: Option<&uet_operation>,
    id: Option<&mut MaybeUninit<uet_operation_id>>,
) -> uet_status {
    let mut ids = [0];
    let status = table::call(endpoint, |open| {
        // SAFETY: the header asks for valid memory until the operation has ended.
        unsafe { post(open, std::slice::from_ref(given(operation, "operation")?), &mut ids) }
    });
    if let Some(id) = id {
        id.write(ids[0]);
    }
    status
}

/// Posts `count` operations in order, so that they share a lock and system calls. Each gets its entry of `ids`,
/// which is 0 if it was refused. That does not stop the others, and the call returns the first such error.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn uet_post_batch(
    endpoint: uet_endpoint,
    operations: *const uet_operation,
    count: usize,
    ids: *mut uet_operation_id,
) -> uet_status {
    let mut cleared: &mut [uet_operation_id] = &mut [];
    let status = guard(|| {
        let ids = array(ids, count, "ids")?;
        // SAFETY: the caller has room for that many, and they are written before a reference is made.
        cleared = unsafe {
            ids.cast::<uet_operation_id>().write_bytes(0, count);
            &mut *ids
        };
        Ok(())
    });
    if status != UET_OK {
        return status;
    }
    // SAFETY: the caller has that many operations, and the header asks for valid memory until each has ended.
    table::call(endpoint, |open| unsafe { post(open, &*array(operations, count, "operations")?, cleared) })
}

/// # Safety
/// As for [`uet_operation::build`], for each.
unsafe fn post(open: &OpenEndpoint, operations: &[uet_operation], ids: &mut [uet_operation_id]) -> Result {
    let state: &mut State = &mut open.state();
    // Only a panic leaves entries behind.
    state.batch.clear();
    state.origins.clear();
    state.results.clear();

    let mut first_refused: Option<(usize, Failure)> = None;
    let mut refuse = |index: usize, failure: Failure| {
        if first_refused.as_ref().is_none_or(|first| index < first.0) {
            first_refused = Some((index, failure));
        }
    };
    for (index, operation) in operations.iter().enumerate() {
        // SAFETY: as the caller promises.
        match unsafe { operation.build(open, state) } {
            Ok(built) => {
                let claim =
                    if operation.claim == 0 { None } else { state.claims.remove_entry(&operation.claim) };
                state.batch.push((built, operation.context));
                state.origins.push(Origin { index, claim });
            }
            Err(failure) => refuse(index, failure),
        }
    }
    open.endpoint.post_batch(&mut state.batch, &mut state.results)?;
    for (Origin { index, claim }, result) in state.origins.drain(..).zip(state.results.drain(..)) {
        match result {
            Ok(id) => ids[index] = id.to_bits(),
            Err(error) => {
                // If the peer is the cause, the claimed message has gone with it.
                if error.kind() != ErrorKind::Peer {
                    state.claims.extend(claim);
                }
                refuse(index, error.into());
            }
        }
    }
    match first_refused {
        Some((_, failure)) => Err(failure),
        None => Ok(()),
    }
}

/// Ends an operation at once: its memory is the caller's again, and its completion has UET_ERR_CANCELLED.
/// A message that was under way fails at its other end too. Returns UET_ERR_NOT_FOUND if it has ended already.
#[unsafe(no_mangle)]
pub extern "C" fn uet_cancel(endpoint: uet_endpoint, id: uet_operation_id) -> uet_status {
    table::call(endpoint, |open| {
        if open.endpoint.cancel(OperationId::from_bits(id))? {
            return Ok(());
        }
        let message = "the operation has ended already, or is not this endpoint's: look for its completion";
        Err(Failure::new(UET_ERR_NOT_FOUND, message))
    })
}

/// uet_cancel for a receive that no message has matched yet, so that none is lost, as MPI_Cancel needs. For any
/// other it returns UET_ERR_NOT_FOUND, and the operation goes on and keeps its memory.
#[unsafe(no_mangle)]
pub extern "C" fn uet_cancel_unmatched(endpoint: uet_endpoint, id: uet_operation_id) -> uet_status {
    table::call(endpoint, |open| {
        if open.endpoint.cancel_unmatched(OperationId::from_bits(id))? {
            return Ok(());
        }
        let message =
            "the operation is no receive of this endpoint that is still unmatched: wait for its completion";
        Err(Failure::new(UET_ERR_NOT_FOUND, message))
    })
}

/// Describes the message that `receive` would take if it were posted now, or returns UET_PENDING if there is none.
/// The receive needs no buffer.
#[unsafe(no_mangle)]
pub extern "C" fn uet_peek(
    endpoint: uet_endpoint,
    receive: Option<&uet_operation>,
    message: Option<&mut MaybeUninit<uet_completion>>,
) -> uet_status {
    table::call(endpoint, |open| {
        let (matching, message) = (wanted(open, &open.state(), receive)?, given(message, "message")?);
        let envelope = open.endpoint.peek(matching)?.ok_or_else(pending)?;
        message.write(uet_completion::of_message(open, &envelope));
        Ok(())
    })
}

/// uet_peek that also sets the message aside. Only a receive that has `claim` takes it, and one must.
#[unsafe(no_mangle)]
pub extern "C" fn uet_claim(
    endpoint: uet_endpoint,
    receive: Option<&uet_operation>,
    message: Option<&mut MaybeUninit<uet_completion>>,
    claim: Option<&mut MaybeUninit<uet_claim_id>>,
) -> uet_status {
    let claim = claim.map(|claim| claim.write(0));
    table::call(endpoint, |open| {
        let (message, claim, mut state) = (given(message, "message")?, given(claim, "claim")?, open.state());
        let (envelope, matching) =
            open.endpoint.claim(wanted(open, &state, receive)?)?.ok_or_else(pending)?;
        message.write(uet_completion::of_message(open, &envelope));
        *claim = handles::new_claim();
        state.claims.insert(*claim, matching);
        Ok(())
    })
}

fn wanted(open: &OpenEndpoint, state: &State, receive: Option<&uet_operation>) -> Result<Matching> {
    let receive = given(receive, "receive")?;
    if receive.kind != UET_RECV || receive.claim != 0 {
        return Err(invalid("only a receive says which message to look for: give a UET_RECV with no claim"));
    }
    receive.check_extensions()?;
    receive.matching(open, state)
}
