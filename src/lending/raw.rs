//! Operations on memory that Rust does not own, for other languages and runtimes.

use super::{Flight, Job, Loan};
use crate::engine::{Outcome, Product};
use crate::{Collective, Communicator, Element, Received, Result};
use std::pin::Pin;
use std::ptr::slice_from_raw_parts_mut;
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

fn bytes<T>(elements: *const [T]) -> *mut [u8] {
    slice_from_raw_parts_mut(elements.cast::<u8>().cast_mut(), elements.len() * size_of::<T>())
}

impl Communicator {
    /// Starts a collective, in place unless there is an `input`. The elements need not be aligned.
    ///
    /// # Safety
    /// Until the result has ended or been dropped, `input` must be valid and unchanged, and `output`
    /// valid and neither read nor written by anything else. So they must not overlap.
    pub unsafe fn start_raw<T: Element>(
        &self,
        collective: Collective,
        input: Option<*const [T]>,
        output: *mut [T],
    ) -> InFlight {
        let job = self.request::<T>(collective, input.map(|it| it.len()), output.len());
        self.fly(input.map(|it| Loan::to_read(bytes(it))), Loan::to_write(bytes(output)), job, None)
    }

    /// Starts [`Communicator::barrier`], to be waited for like the others here.
    pub fn barrier_raw(&self) -> InFlight {
        self.fly(None, Loan::to_read(&[][..]), Ok(self.barrier_operation().into()), None)
    }

    /// Starts [`Communicator::send`].
    ///
    /// # Safety
    /// As for the input of [`Communicator::start_raw`].
    pub unsafe fn send_raw<T: Element>(&self, to: u32, tag: u32, data: *const [T]) -> InFlight {
        self.fly(None, Loan::to_read(bytes(data)), self.sending(to, tag).map(Job::from), None)
    }

    /// Starts [`Communicator::recv`].
    ///
    /// # Safety
    /// As for the output of [`Communicator::start_raw`].
    pub unsafe fn recv_raw<T: Element>(&self, from: Option<u32>, tag: u32, buffer: *mut [T]) -> InFlight {
        self.fly(
            None,
            Loan::to_write(bytes(buffer)),
            self.receiving(from, tag).map(Job::from),
            Some(size_of::<T>()),
        )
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
