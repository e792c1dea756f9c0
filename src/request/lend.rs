//! From callers' slices and vectors to the engine's pointers.
//!
//! Each function passes [`UserBuffer`]s to a closure. That closure must give them to one request and keep them
//! nowhere else. For slices it must also wait until that request has ended, as [`block_on`](super::guard::block_on) does.

use super::handle::Request;
use crate::engine::Output;
use std::task::{Context, Poll};
use std::time::Duration;
use uet_collective::Element;
use uet_driver::{Result, UserBuffer};

/// Lends bytes that are only read.
pub(crate) fn lend_ref<R>(bytes: &[u8], run: impl FnOnce(UserBuffer) -> R) -> R {
    // SAFETY: the borrow keeps the bytes valid and unchanged until `run` returns, by when the request has ended.
    run(unsafe { UserBuffer::read_only(bytes) })
}

/// Lends bytes that may be written.
pub(crate) fn lend_mut<R>(bytes: &mut [u8], run: impl FnOnce(UserBuffer) -> R) -> R {
    // SAFETY: the borrow keeps the bytes valid and ours alone until `run` returns, by when the request has ended.
    run(unsafe { UserBuffer::writable(bytes) })
}

/// Lends a collective's input, unless it is in place, and its output.
pub(crate) fn lend_both<R>(
    input: Option<&[u8]>,
    output: &mut [u8],
    run: impl FnOnce(Option<UserBuffer>, UserBuffer) -> R,
) -> R {
    lend_mut(output, |output| match input {
        Some(input) => lend_ref(input, |input| run(Some(input), output)),
        None => run(None, output),
    })
}

pub(crate) fn no_bytes() -> UserBuffer {
    // SAFETY: there are no bytes to keep valid.
    unsafe { UserBuffer::writable(&mut []) }
}

/// A request that owns its buffers: the input, which is empty in place, and the output.
pub(crate) struct Owned<T> {
    // Fields drop in this order, so the request is retired before the buffers are freed. If the whole is
    // forgotten, the buffers leak and so stay valid.
    request: Request,
    buffers: [Vec<T>; 2],
}

impl<T: Element> Owned<T> {
    pub fn start(
        input: Option<Vec<T>>,
        output: Vec<T>,
        start: impl FnOnce(Option<UserBuffer>, UserBuffer) -> Request,
    ) -> Self {
        let (has_input, mut buffers) = (input.is_some(), [input.unwrap_or_default(), output]);
        // SAFETY: moving a vector leaves its elements where they are, and nothing reaches them through the
        // vectors until the request has ended or been retired. Any bits are valid elements.
        let [input, output] = buffers
            .each_mut()
            .map(|buffer| unsafe { UserBuffer::writable(bytemuck::cast_slice_mut::<T, u8>(buffer)) });
        Self { request: start(has_input.then_some(input), output), buffers }
    }

    pub fn ends_within(&mut self, time: Duration) -> bool {
        self.request.wait_for(time).is_some()
    }

    #[allow(clippy::result_large_err, reason = "it is the receive itself, going on")]
    pub fn cancel_unmatched(mut self) -> Result<Vec<T>, Self> {
        if !self.request.cancel_unmatched() {
            return Err(self);
        }
        drop(self.request);
        let [_, buffer] = self.buffers;
        Ok(buffer)
    }

    pub fn wait(mut self) -> (Result<Output>, [Vec<T>; 2]) {
        (self.request.wait(), self.buffers)
    }

    pub fn poll(&mut self, context: &Context) -> Poll<(Result<Output>, [Vec<T>; 2])> {
        self.request.poll(context).map(|result| (result, std::mem::take(&mut self.buffers)))
    }
}
