//! Checking an operation, and handing it to the core.

use crate::datapath::Datapath;
use crate::operation::{Action, Buffer, Modifiers};
use crate::{Error, OperationId, Result};
use uet_core::{Message, Nanos, Placement, Span};

/// Checks all that can be known to be wrong at once, and takes hold of the buffer if the operation has one.
pub(crate) fn prepare(
    action: &Action,
    buffer: Buffer,
    modifiers: &Modifiers,
    path: &mut Datapath,
) -> Result<Option<Span>> {
    if let Some(peer) = action.peer().filter(|&peer| path.peers.get(peer).is_none()) {
        let is_waiting = matches!(action, Action::Recv(matching) if path.core.peek(*matching).is_some());
        if !is_waiting {
            return Err(path.peers.unknown(peer));
        }
    }
    if modifiers.data.is_some() && !matches!(action, Action::Send { .. } | Action::Write(_)) {
        return Err(Error::invalid("only a send or a write carries data: leave it out"));
    }
    if let Some(placement) = modifiers.placement {
        if !matches!(action, Action::Recv(_)) {
            return Err(Error::invalid("only a receive has a placement: leave it out"));
        }
        path.memory.check_placement(placement)?;
    }
    let span = match action {
        Action::Send { .. } | Action::Write(_) => path.memory.begin_use(buffer, false)?,
        Action::Recv(_) | Action::Read(_) => path.memory.begin_use(buffer, true)?,
        Action::Atomic { dtype, .. } => path.memory.begin_use_big_endian(buffer, dtype.size())?,
        Action::Fetch { .. } | Action::AwaitImmediate | Action::Connect(_) | Action::Probe(..) => {
            return Ok(None);
        }
    };
    Ok(Some(span))
}

/// Starts an operation that the core carries out. `span` is what [`prepare`] returned.
pub(crate) fn submit(
    now: Nanos,
    id: OperationId,
    action: Action,
    span: Option<Span>,
    modifiers: &Modifiers,
    path: &mut Datapath,
) {
    let op = id.for_core();
    let mut message = match (action, span) {
        (Action::Recv(matching), Some(span)) => {
            let placement = modifiers.placement.unwrap_or(Placement::Copy);
            return path.core.recv(now, op, matching, span, placement, &mut path.memory.for_core());
        }
        (Action::AwaitImmediate, _) => return path.core.await_immediate(op),
        (Action::Send { to, tag: Some(tag) }, Some(span)) => Message::new(to, span).tag(tag),
        (Action::Send { to, tag: None }, Some(span)) => Message::new(to, span),
        (Action::Write(at), Some(span)) => Message::write(at, span, None),
        (Action::Read(at), Some(span)) => Message::read(at, span),
        (Action::Atomic { at, op, dtype }, Some(span)) => Message::atomic(at, op, dtype, span),
        (Action::Fetch { at, op, dtype, operand, comparand }, _) => {
            let element_bits = u64::MAX >> (64 - 8 * dtype.size());
            Message::fetch(at, op, dtype, operand & element_bits, comparand & element_bits)
        }
        (action, _) => unreachable!("{action:?} is the control plane's, or has a buffer"),
    };
    message = message.channel(modifiers.channel);
    if let Some(data) = modifiers.data {
        message = message.data(data);
    }
    if let Some(initiator) = modifiers.initiator {
        message = message.initiator(initiator);
    }
    if modifiers.lazy {
        message = message.lazy();
    }
    if modifiers.urgent {
        message = message.urgent();
    }
    if modifiers.delivery_complete {
        message = message.delivery_complete();
    }
    path.core.send(now, op, message);
}
