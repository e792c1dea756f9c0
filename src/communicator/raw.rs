//! Operations on memory that Rust does not own, for other languages and runtimes.

use super::collective::{CheckedCall, Collective, Counts};
use super::rank::Rank;
use crate::engine::Output;
use crate::pending::{Received, received};
use crate::request::{Request, Start, no_bytes};
use smallvec::SmallVec;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};
use uet_collective::Kind;
use uet_core::DType;
use uet_driver::{Error, Result, UserBuffer};

/// An operation on raw memory. A receive ends with its message, and all else with `None`.
///
/// Unless it comes from [`RawCalls`], it starts as if its caller were about to wait: see [`InFlight::hand_over`].
/// Dropping it cancels it as it does a [`Pending`](crate::Pending), and the memory is the caller's again.
#[must_use = "dropping it cancels the operation"]
pub struct InFlight {
    request: Request,
    /// Of the elements, if it is a receive.
    element_size: Option<usize>,
    start: Start,
}

impl InFlight {
    /// Blocks until the operation ends. From then on it gives the same result at once.
    pub fn wait(&mut self) -> Result<Option<Received>> {
        let result = self.request.wait();
        self.finish(result)
    }

    /// The same, or nothing if the time is up first. With no time it only looks, and makes a little progress.
    pub fn wait_timeout(&mut self, time: Duration) -> Option<Result<Option<Received>>> {
        self.request.wait_for(time).map(|result| self.finish(result))
    }

    /// Blocks until one of the operations has ended, and returns the index of the first that has. Returns nothing if
    /// the time is up first, or there are none. They may belong to different groups.
    pub fn wait_any<'a>(operations: impl IntoIterator<Item = &'a mut Self>, time: Duration) -> Option<usize> {
        let mut requests: SmallVec<[_; 32]> = operations.into_iter().map(|it| &mut it.request).collect();
        Request::wait_any(&mut requests, Instant::now().checked_add(time))
    }

    /// Gives it a timeout of its own in place of the group's. That too counts from its start, and leaves out any
    /// time for which the process was stopped.
    pub fn set_timeout(&mut self, timeout: Duration) {
        self.request.set_timeout(timeout);
    }

    /// Its error, if that is known already, as it is for an operation that was refused. It takes no lock.
    pub fn error(&self) -> Option<&Error> {
        self.request.known_result()?.as_ref().err()
    }

    /// Has the background thread drive it from now on, rather than after a pause of up to 4 ms.
    /// Polling it as a future does this too.
    pub fn hand_over(&mut self) {
        if std::mem::replace(&mut self.start, Start::Background) == Start::Foreground {
            self.request.hand_over();
        }
    }

    fn finish(&self, result: Result<Output>) -> Result<Option<Received>> {
        let output = result?;
        self.element_size.map(|size| received(&output, size)).transpose()
    }
}

impl Future for InFlight {
    type Output = Result<Option<Received>>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<Self::Output> {
        self.hand_over();
        self.request.poll(context).map(|result| self.finish(result))
    }
}

impl std::fmt::Debug for InFlight {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("InFlight").finish_non_exhaustive()
    }
}

/// A group's calls on raw memory, from [`Communicator::raw`](crate::Communicator::raw).
#[derive(Clone, Copy)]
pub struct RawCalls<'a> {
    rank: &'a Rank,
    start: Start,
}

impl<'a> RawCalls<'a> {
    pub(super) fn new(rank: &'a Rank) -> Self {
        Self { rank, start: Start::Foreground }
    }

    /// Hands each call to the background thread as it starts, which costs less than [`InFlight::hand_over`].
    #[must_use]
    pub fn in_background(self) -> Self {
        Self { start: Start::Background, ..self }
    }

    /// Starts a collective on bytes that hold elements of `dtype`, which need not be aligned. It is in place
    /// if there is no `input`, or if one buffer is this rank's part of the other. Any other overlap is an error.
    ///
    /// # Safety
    /// Until the result has ended or been dropped, `input` must be valid and unchanged, and `output` valid
    /// and neither read nor written by anything else. An `input` that contains `output` counts as output.
    /// An output that is not also an input is written before it is read, so its contents do not matter.
    pub unsafe fn collective(
        self,
        collective: Collective,
        dtype: DType,
        input: Option<*const [u8]>,
        output: *mut [u8],
    ) -> InFlight {
        let count = |bytes: usize| {
            if !bytes.is_multiple_of(dtype.size()) {
                return Err(Error::invalid(format!("{bytes} bytes are no whole number of {dtype:?}")));
            }
            Ok(bytes / dtype.size())
        };
        let measure = || -> Result<_> {
            let (input, output) = self.detect_in_place(collective, input, output)?;
            let counts = Counts {
                dtype,
                input: input.map(|it| count(it.len())).transpose()?,
                output: count(output.len())?,
            };
            Ok((input, output, counts))
        };
        let start = || {
            let (input, output, counts) = measure().inspect_err(|_| self.rank.skip_call())?;
            let call = self.rank.check(collective, counts)?;
            // SAFETY: as the caller promises, and the two do not overlap.
            let (input, output) =
                unsafe { (input.map(|it| UserBuffer::read_only(it)), UserBuffer::writable(output)) };
            Ok(self.rank.start(call, input, output, self.start))
        };
        self.in_flight(start().unwrap_or_else(Request::failed), None)
    }

    /// Starts a barrier.
    pub fn barrier(self) -> InFlight {
        self.in_flight(
            self.rank.start(CheckedCall::without_data(Kind::Barrier), None, no_bytes(), self.start),
            None,
        )
    }

    /// Starts sending a message.
    ///
    /// # Safety
    /// As for the input of [`RawCalls::collective`].
    pub unsafe fn send(self, to: u32, tag: u32, data: *const [u8]) -> InFlight {
        // SAFETY: as the caller promises.
        let work = self.rank.sending(to, tag, unsafe { UserBuffer::read_only(data) });
        self.in_flight(Request::start(self.rank.first().shared(), work, self.start), None)
    }

    /// Starts receiving a message of elements of `dtype`.
    ///
    /// # Safety
    /// As for the output of [`RawCalls::collective`].
    pub unsafe fn recv(self, from: Option<u32>, tag: u32, dtype: DType, buffer: *mut [u8]) -> InFlight {
        // SAFETY: as the caller promises.
        let work = self.rank.receiving(from, tag, unsafe { UserBuffer::writable(buffer) });
        self.in_flight(Request::start(self.rank.first().shared(), work, self.start), Some(dtype.size()))
    }

    fn in_flight(self, request: Request, element_size: Option<usize>) -> InFlight {
        InFlight { request, element_size, start: self.start }
    }

    /// Buffers that do not overlap, or else the one buffer of a call in place.
    fn detect_in_place(
        self,
        collective: Collective,
        input: Option<*const [u8]>,
        output: *mut [u8],
    ) -> Result<(Option<*const [u8]>, *mut [u8])> {
        let overlaps = |it: &*const [u8]| {
            it.addr().max(output.addr()) < (it.addr() + it.len()).min(output.addr() + output.len())
        };
        let Some(input) = input.filter(overlaps) else { return Ok((input, output)) };
        let (rank, size) = (self.rank.rank as usize, self.rank.size as usize);
        let (whole, part, index, parts) = match collective {
            Collective::ReduceScatter(_) | Collective::Scatter(_) => {
                (input.cast_mut(), output.cast_const(), rank, size)
            }
            Collective::AllGather | Collective::Gather(_) => (output, input, rank, size),
            _ => (output, input, 0, 1),
        };
        if part.len().checked_mul(parts) == Some(whole.len())
            && part.addr() == whole.addr() + index * part.len()
        {
            return Ok((None, whole));
        }
        Err(Error::invalid(
            "the input and the output overlap: keep them apart, or make one this rank's part of the other",
        ))
    }
}

impl std::fmt::Debug for RawCalls<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("RawCalls").finish_non_exhaustive()
    }
}
