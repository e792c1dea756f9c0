//! Operations that are under way whether or not they are polled.

use crate::engine::{Completed, Outcome, Product};
use crate::lending::Owned;
use crate::{Element, Envelope, Failed, Result};
use std::pin::Pin;
use std::task::{Context, Poll};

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
    pub peer: crate::PeerId,
    /// The region's key.
    pub key: u64,
    /// How many bytes it wrote.
    pub len: u32,
    /// Its immediate data.
    pub data: u64,
}

pub(crate) fn immediate(product: Option<Product>) -> Immediate {
    let Completed { envelope, value, .. } = completed(product);
    Immediate { peer: envelope.peer, key: envelope.tag.unwrap_or(0), len: envelope.len, data: value }
}

pub(crate) fn bits<T: Element>(element: T) -> u64 {
    bytemuck::bytes_of(&element).iter().rfold(0, |bits, &byte| bits << 8 | u64::from(byte))
}

pub(crate) fn fetched<T: Element>(product: Option<Product>) -> T {
    bytemuck::pod_read_unaligned(&completed(product).value.to_le_bytes()[..size_of::<T>()])
}

pub(crate) fn completed(product: Option<Product>) -> Completed {
    match product {
        Some(Product::Message(completed)) => completed,
        _ => unreachable!("a receive ends with its message"),
    }
}

pub(crate) fn received(product: Option<Product>, size: usize) -> Result<Received> {
    let Completed { envelope: Envelope { len, .. }, rank: from, .. } = completed(product);
    if !(len as usize).is_multiple_of(size) {
        let message = format!(
            "rank {from} sent {len} bytes, which are not elements of {size}: use one type on both ends"
        );
        return Err(crate::Error::new(crate::ErrorKind::Mismatch, message));
    }
    Ok(Received { from, count: len as usize / size })
}

macro_rules! pending {
    ($(#[$doc:meta])* $name:ident<$element:ident> -> $output:ty, |$product:ident, $input:ident, $buffer:ident| $finish:expr) => {
        $(#[$doc])*
        #[must_use = "dropping it cancels the operation"]
        pub struct $name<$element>(pub(crate) Owned<$element>);

        impl<$element: Element> $name<$element> {
            /// Blocks until the operation ends.
            pub fn wait(self) -> Result<$output, Failed<$element>> {
                Self::finish(self.0.wait())
            }

            /// Blocks for up to `time`. Returns whether it has ended, so that `wait` returns at once.
            pub fn ends_within(&mut self, time: std::time::Duration) -> bool {
                self.0.ends_within(time)
            }

            fn finish((outcome, [mut input, mut buffer]): (Outcome, [Vec<$element>; 2])) -> Result<$output, Failed<$element>> {
                let finish = |$product, $input: &mut Vec<$element>, $buffer: &mut Vec<$element>| -> Result<$output> { $finish };
                outcome.and_then(|product| finish(product, &mut input, &mut buffer)).map_err(|error| Failed { error, buffer, input })
            }
        }

        impl<$element: Element> Future for $name<$element> {
            type Output = Result<$output, Failed<$element>>;

            fn poll(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<Self::Output> {
                self.0.poll(context).map(Self::finish)
            }
        }
    };
}

pending! {
    /// An operation on one buffer, which it gives back at the end.
    ///
    /// Dropping it cancels the operation at once. A collective cannot be left half done, so cancelling
    /// one fails its group on every rank.
    Pending<T> -> Vec<T>, |_product, _input, buffer| Ok(std::mem::take(buffer))
}

pending! {
    /// A collective out of place: a [`Pending`] that gives back its input and its output, in that order.
    PendingInto<T> -> (Vec<T>, Vec<T>), |_product, input, buffer| Ok((std::mem::take(input), std::mem::take(buffer)))
}

pending! {
    /// An endpoint's receive: a [`Pending`] that also tells which message came, and cuts the buffer to it.
    PendingRecv<T> -> (Vec<T>, Envelope), |product, _input, buffer| {
        let envelope = completed(product).envelope;
        buffer.truncate(envelope.len as usize / size_of::<T>());
        Ok((std::mem::take(buffer), envelope))
    }
}

pending! {
    /// A rank's receive: a [`Pending`] that also tells who sent the message, and cuts the buffer to it.
    PendingMessage<T> -> (Vec<T>, Received), |product, _input, buffer| {
        let received = received(product, size_of::<T>())?;
        buffer.truncate(received.count);
        Ok((std::mem::take(buffer), received))
    }
}

pending! {
    /// An atomic that ends with what its element was.
    PendingFetch<T> -> T, |product, _input, _buffer| Ok(fetched(product))
}

pending! {
    /// A wait for a write with immediate data.
    PendingImmediate<T> -> Immediate, |product, _input, _buffer| Ok(immediate(product))
}

impl<T: Element> PendingRecv<T> {
    /// Gives the buffer back, unless a message has matched the receive: that would be lost by dropping it.
    #[allow(clippy::result_large_err, reason = "it is the receive itself, going on")]
    pub fn cancel(self) -> Result<Vec<T>, Self> {
        self.0.cancel_unmatched().map_err(Self)
    }
}
