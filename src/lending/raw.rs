//! Operations on memory that Rust does not own, for other languages and runtimes.

use super::{Flight, Job, Loan};
use crate::engine::{Outcome, Product};
use crate::{Collective, Communicator, DType, Error, Received, Result};
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

/// An operation on raw memory. A receive ends with its message, and all else with `None`.
///
/// It starts as if its caller were about to wait: see [`InFlight::hand_over`]. Dropping it cancels it
/// as it does a [`Pending`](crate::Pending), and the memory is the caller's again.
#[must_use = "dropping it cancels the operation"]
pub struct InFlight {
    flight: Flight,
    /// Of the elements, if it is a receive.
    element_size: Option<usize>,
    is_handed_over: bool,
}

impl InFlight {
    /// Blocks until the operation ends. From then on it gives the same result at once.
    pub fn wait(&mut self) -> Result<Option<Received>> {
        let outcome = self.flight.wait();
        self.result(outcome)
    }

    /// The same, or nothing if the time is up first. With no time it only looks, and makes a little progress.
    pub fn wait_timeout(&mut self, time: Duration) -> Option<Result<Option<Received>>> {
        self.flight.wait_until(Instant::now().checked_add(time)).map(|outcome| self.result(outcome))
    }

    /// Has the background thread drive it from now on, rather than after a pause of up to 2 ms.
    /// Polling it as a future does this too.
    pub fn hand_over(&mut self) {
        if !std::mem::replace(&mut self.is_handed_over, true) {
            self.flight.hand_over();
        }
    }

    fn result(&self, outcome: Outcome) -> Result<Option<Received>> {
        let product: Option<Product> = outcome?;
        self.element_size.map(|size| crate::pending::received(product, size)).transpose()
    }
}

impl Future for InFlight {
    type Output = Result<Option<Received>>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<Self::Output> {
        self.hand_over();
        self.flight.poll(context).map(|outcome| self.result(outcome))
    }
}

impl std::fmt::Debug for InFlight {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("InFlight").finish_non_exhaustive()
    }
}

impl Communicator {
    /// Starts a collective on bytes that hold elements of `dtype`, which need not be aligned. It is in place
    /// if there is no `input`, or if one buffer is this rank's part of the other. Any other overlap is an error.
    ///
    /// # Safety
    /// Until the result has ended or been dropped, `input` must be valid and unchanged, and `output` valid
    /// and neither read nor written by anything else. An `input` that contains `output` counts as output.
    pub unsafe fn start_raw(
        &self,
        collective: Collective,
        dtype: DType,
        input: Option<*const [u8]>,
        output: *mut [u8],
    ) -> InFlight {
        let count = |bytes: usize| match bytes.is_multiple_of(dtype.size()) {
            true => Ok(bytes / dtype.size()),
            false => Err(Error::invalid(format!("{bytes} bytes are no whole number of {dtype:?}"))),
        };
        let check = || {
            let (input, output) = self.untangle(collective, input, output)?;
            Ok((input, output, input.map(|it| count(it.len())).transpose()?, count(output.len())?))
        };
        match check().inspect_err(|_| self.skip_call()) {
            Ok((input, output, read, written)) => self.fly(
                input.map(Loan::to_read),
                Loan::to_write(output),
                self.request(collective, dtype, read, written),
                None,
            ),
            Err(error) => self.fly(None, Loan::to_read(&[][..]), Err(error), None),
        }
    }

    /// Buffers that do not overlap, or else the one buffer of a call in place.
    fn untangle(
        &self,
        collective: Collective,
        input: Option<*const [u8]>,
        output: *mut [u8],
    ) -> Result<(Option<*const [u8]>, *mut [u8])> {
        let overlaps = |it: &*const [u8]| {
            it.addr().max(output.addr()) < (it.addr() + it.len()).min(output.addr() + output.len())
        };
        let Some(input) = input.filter(overlaps) else { return Ok((input, output)) };
        let parts = (self.rank() as usize, self.size() as usize);
        let (whole, part, (index, count)) = match collective {
            Collective::ReduceScatter(_) | Collective::Scatter(_) => {
                (input.cast_mut(), output.cast_const(), parts)
            }
            Collective::AllGather | Collective::Gather(_) => (output, input, parts),
            _ => (output, input, (0, 1)),
        };
        if part.len().checked_mul(count) == Some(whole.len())
            && part.addr() == whole.addr() + index * part.len()
        {
            return Ok((None, whole));
        }
        Err(Error::invalid(
            "the input and the output overlap: keep them apart, or make one this rank's part of the other",
        ))
    }

    /// Starts [`Communicator::barrier`], to be waited for like the others here.
    pub fn barrier_raw(&self) -> InFlight {
        self.fly(None, Loan::to_read(&[][..]), Ok(self.barrier_operation().into()), None)
    }

    /// Starts [`Communicator::send`].
    ///
    /// # Safety
    /// As for the input of [`Communicator::start_raw`].
    pub unsafe fn send_raw(&self, to: u32, tag: u32, data: *const [u8]) -> InFlight {
        self.fly(None, Loan::to_read(data), self.sending(to, tag).map(Job::from), None)
    }

    /// Starts [`Communicator::recv`].
    ///
    /// # Safety
    /// As for the output of [`Communicator::start_raw`].
    pub unsafe fn recv_raw(&self, from: Option<u32>, tag: u32, dtype: DType, buffer: *mut [u8]) -> InFlight {
        self.fly(None, Loan::to_write(buffer), self.receiving(from, tag).map(Job::from), Some(dtype.size()))
    }

    fn fly(
        &self,
        input: Option<Loan>,
        output: Loan,
        job: Result<Job>,
        element_size: Option<usize>,
    ) -> InFlight {
        InFlight {
            flight: Flight::start(self.shared(), input, output, job, false),
            element_size,
            is_handed_over: false,
        }
    }
}
