//! Operations that are under way whether or not they are polled.

use crate::engine::Output;
use crate::failed::Failed;
use crate::request::{Owned, Request};
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;
use uet_collective::Element;
use uet_core::{Envelope, PeerId};
use uet_driver::{Completion, Error, ErrorKind, Result};

/// A message that a rank has received.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Received {
    /// The sender's rank in the group.
    pub from: u32,
    /// How many elements it had.
    pub count: usize,
}

/// A write with immediate data that has landed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Immediate {
    /// The writer.
    pub peer: PeerId,
    /// The region's key.
    pub key: u64,
    /// How many bytes it wrote.
    pub len: u32,
    /// Its immediate data.
    pub data: u64,
}

/// A message that was truncated on request still counts as received. Its envelope has its true length.
pub(crate) fn envelope(output: Output) -> Result<Envelope> {
    if let Output::Operation(Completion { envelope: Some(envelope), .. }) = output {
        return Ok(envelope);
    }
    output.completion()?;
    Err(Error::new(ErrorKind::Internal, "a receive ended without its message: please report this"))
}

pub(crate) fn immediate(output: Output) -> Result<Immediate> {
    let Envelope { peer, tag, len, data, .. } = envelope(output)?;
    Ok(Immediate { peer, key: tag.unwrap_or(0), len, data: data.unwrap_or(0) })
}

pub(crate) fn fetched<T: Element>(output: Output) -> Result<T> {
    Ok(bytemuck::pod_read_unaligned(&output.completion()?.value.to_le_bytes()[..size_of::<T>()]))
}

pub(crate) fn received(output: &Output, element_size: usize) -> Result<Received> {
    let (from, len) = output.message()?;
    if !(len as usize).is_multiple_of(element_size) {
        let message = format!(
            "rank {from} sent {len} bytes, which are not elements of {element_size}: use one type on both ends"
        );
        return Err(Error::new(ErrorKind::Mismatch, message));
    }
    Ok(Received { from, count: len as usize / element_size })
}

macro_rules! pending {
    ($(#[$doc:meta])* $name:ident<$element:ident> -> $result:ty, |$output:ident, $input:ident, $buffer:ident| $finish:expr) => {
        $(#[$doc])*
        #[must_use = "dropping it cancels the operation"]
        pub struct $name<$element>(pub(crate) Owned<$element>);

        impl<$element: Element> $name<$element> {
            /// Blocks until the operation ends.
            pub fn wait(self) -> Result<$result, Failed<$element>> {
                Self::finish(self.0.wait())
            }

            /// Blocks for up to `time`. Returns whether it has ended, so that `wait` returns at once.
            pub fn ends_within(&mut self, time: Duration) -> bool {
                self.0.ends_within(time)
            }

            fn finish(ended: (Result<Output>, [Vec<$element>; 2])) -> Result<$result, Failed<$element>> {
                let (result, [mut input, mut buffer]) = ended;
                let finish = |$output: Output, $input: &mut Vec<$element>, $buffer: &mut Vec<$element>| -> Result<$result> { $finish };
                result.and_then(|output| finish(output, &mut input, &mut buffer)).map_err(|error| Failed { error, buffer, input })
            }
        }

        impl<$element: Element> Future for $name<$element> {
            type Output = Result<$result, Failed<$element>>;

            fn poll(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<Self::Output> {
                self.0.poll(context).map(Self::finish)
            }
        }

        impl<$element> std::fmt::Debug for $name<$element> {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.debug_struct(stringify!($name)).finish_non_exhaustive()
            }
        }
    };
}

pending! {
    /// An operation on one buffer, which it gives back at the end.
    ///
    /// Dropping it cancels the operation at once. A collective cannot be left half done, so cancelling
    /// one fails its group on every rank.
    Pending<T> -> Vec<T>, |output, _input, buffer| output.success().map(|()| std::mem::take(buffer))
}

pending! {
    /// A collective out of place: a [`Pending`] that gives back its input and its output, in that order.
    PendingInto<T> -> (Vec<T>, Vec<T>), |_output, input, buffer| Ok((std::mem::take(input), std::mem::take(buffer)))
}

pending! {
    /// An endpoint's receive: a [`Pending`] that also tells which message came, and cuts the buffer to it.
    PendingRecv<T> -> (Vec<T>, Envelope), |output, _input, buffer| {
        let envelope = envelope(output)?;
        buffer.truncate(envelope.len as usize / size_of::<T>());
        Ok((std::mem::take(buffer), envelope))
    }
}

pending! {
    /// A rank's receive: a [`Pending`] that also tells who sent the message, and cuts the buffer to it.
    PendingMessage<T> -> (Vec<T>, Received), |output, _input, buffer| {
        let received = received(&output, size_of::<T>())?;
        buffer.truncate(received.count);
        Ok((std::mem::take(buffer), received))
    }
}

pending! {
    /// An atomic that ends with what its element was.
    PendingFetch<T> -> T, |output, _input, _buffer| fetched(output)
}

pending! {
    /// A wait for a write with immediate data.
    PendingImmediate<T> -> Immediate, |output, _input, _buffer| immediate(output)
}

impl<T: Element> PendingRecv<T> {
    /// Gives the buffer back, unless a message has matched the receive: that would be lost by dropping it.
    #[allow(clippy::result_large_err, reason = "it is the receive itself, going on")]
    pub fn cancel(self) -> Result<Vec<T>, Self> {
        self.0.cancel_unmatched().map_err(Self)
    }
}

/// Any operation of an endpoint, from [`Endpoint::submit`](crate::Endpoint::submit). It ends with its completion,
/// whose [`error`](Completion::error) is then `None`, or of the kind [`ErrorKind::Truncated`].
///
/// Dropping it cancels the operation at once, and the memory is the caller's again.
#[must_use = "dropping it cancels the operation"]
pub struct PendingOperation(pub(crate) Request);

impl PendingOperation {
    /// Blocks until the operation ends.
    pub fn wait(mut self) -> Result<Completion> {
        Self::finish(self.0.wait())
    }

    /// Blocks for up to `time`. Returns its result if it has ended, as often as it is asked.
    pub fn wait_timeout(&mut self, time: Duration) -> Option<Result<Completion>> {
        self.0.wait_for(time).map(Self::finish)
    }

    /// Cancels a receive unless a message has matched it, so that none is lost. Returns whether it did.
    pub fn cancel_unmatched(&mut self) -> bool {
        self.0.cancel_unmatched()
    }

    fn finish(result: Result<Output>) -> Result<Completion> {
        match result? {
            Output::Operation(completion) if completion.envelope.is_some() => Ok(completion),
            output => output.completion(),
        }
    }
}

impl Future for PendingOperation {
    type Output = Result<Completion>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<Self::Output> {
        self.0.poll(context).map(Self::finish)
    }
}

impl std::fmt::Debug for PendingOperation {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("PendingOperation").finish_non_exhaustive()
    }
}
