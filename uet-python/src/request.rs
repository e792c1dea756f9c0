//! Operations on Python's memory, which stays alive and in place until they are dropped.

use crate::errors::{SLICE, invalid, raise};
use pyo3::buffer::PyUntypedBuffer;
use pyo3::prelude::*;
use pyo3::types::PyTuple;
use std::ptr::slice_from_raw_parts_mut;
use std::sync::{Mutex, PoisonError, TryLockError};
use std::time::{Duration, Instant};
use uet::{Collective, Communicator, DType, InFlight, Received};

pub struct Memory {
    address: usize,
    len: usize,
    dtype: DType,
    _keeper: (Option<PyUntypedBuffer>, Option<Py<PyAny>>),
}

impl Memory {
    /// From a buffer, or for tensors from a `uet.torch.tensors._Raw`.
    pub fn of(object: &Bound<PyAny>, writable: bool) -> PyResult<Self> {
        if object.is_instance_of::<PyTuple>() && object.get_type().name()? == "_Raw" {
            let (address, len, format, owner): (usize, usize, String, Py<PyAny>) = object.extract()?;
            return Ok(Self { address, len, dtype: dtype(&format, 8)?, _keeper: (None, Some(owner)) });
        }
        let buffer = PyUntypedBuffer::get(object)?;
        if !buffer.is_c_contiguous() {
            return Err(invalid("the buffer has gaps or is transposed: pass numpy.ascontiguousarray of it"));
        } else if writable && buffer.readonly() {
            return Err(invalid("the buffer for the result is read-only: pass a writable one"));
        }
        let dtype = dtype(&buffer.format().to_string_lossy(), buffer.item_size())?;
        Ok(Self {
            address: buffer.buf_ptr().expose_provenance(),
            len: buffer.len_bytes(),
            dtype,
            _keeper: (Some(buffer), None),
        })
    }

    fn bytes(&self) -> *mut [u8] {
        slice_from_raw_parts_mut(std::ptr::with_exposed_provenance_mut(self.address), self.len)
    }
}

/// The formats are those of Python's `struct`, with one more for the type that it lacks.
fn dtype(format: &str, item_size: usize) -> PyResult<DType> {
    Ok(match (format.trim_start_matches(['@', '=', '<']), item_size) {
        ("b", _) => DType::I8,
        ("B" | "c", _) => DType::U8,
        ("h", _) => DType::I16,
        ("H", _) => DType::U16,
        ("i", _) | ("l", 4) => DType::I32,
        ("I", _) | ("L", 4) => DType::U32,
        ("q" | "l", _) => DType::I64,
        ("Q" | "L", _) => DType::U64,
        ("e", _) => DType::F16,
        ("bfloat16", _) => DType::Bf16,
        ("f", _) => DType::F32,
        ("d", _) => DType::F64,
        _ => {
            return Err(invalid(format!(
                "elements of format {format:?} are no little-endian integers or floats: pass a view as such"
            )));
        }
    })
}

#[pyclass(frozen)]
pub struct Request {
    // Fields drop in this order, so the operation is cancelled before its memory is let go.
    flight: Mutex<Option<InFlight>>,
    _memory: [Option<Memory>; 2],
}

impl Request {
    fn new(flight: InFlight, memory: [Option<Memory>; 2]) -> Self {
        Self { flight: Mutex::new(Some(flight)), _memory: memory }
    }

    pub fn collective(
        py: Python,
        group: &Communicator,
        collective: Collective,
        input: Option<Memory>,
        output: Memory,
    ) -> PyResult<Self> {
        // A buffer that this rank does not use is empty, and of any type.
        let dtype = input.as_ref().filter(|_| output.len == 0).unwrap_or(&output).dtype;
        if let Some(input) = input.as_ref().filter(|it| it.len > 0 && it.dtype != dtype) {
            return Err(invalid(format!(
                "the input is {:?} and the output {dtype:?}: use one type",
                input.dtype
            )));
        }
        // SAFETY: the request keeps both alive. That Python leaves them alone meanwhile is the package's documented rule.
        let flight = py.detach(|| unsafe {
            group.start_raw(
                collective,
                dtype,
                input.as_ref().map(|it| it.bytes().cast_const()),
                output.bytes(),
            )
        });
        Ok(Self::new(flight, [input, Some(output)]))
    }

    pub fn barrier(group: &Communicator) -> Self {
        Self::new(group.barrier_raw(), [None, None])
    }

    pub fn send(group: &Communicator, to: u32, tag: u32, data: Memory) -> Self {
        // SAFETY: as for a collective.
        Self::new(unsafe { group.send_raw(to, tag, data.bytes()) }, [Some(data), None])
    }

    pub fn recv(group: &Communicator, from: Option<u32>, tag: u32, buffer: Memory) -> Self {
        // SAFETY: as for a collective.
        Self::new(unsafe { group.recv_raw(from, tag, buffer.dtype, buffer.bytes()) }, [None, Some(buffer)])
    }

    /// Nothing if the time is up, as it is while another thread is waiting.
    fn wait_a_slice(&self, time: Duration) -> Option<Option<uet::Result<Option<Received>>>> {
        let mut flight = match self.flight.try_lock() {
            Ok(flight) => flight,
            Err(TryLockError::Poisoned(poisoned)) => poisoned.into_inner(),
            Err(TryLockError::WouldBlock) => {
                std::thread::sleep(time.min(Duration::from_micros(100)));
                return None;
            }
        };
        flight.as_mut().map_or(Some(None), |flight| flight.wait_timeout(time).map(Some))
    }
}

#[pymethods]
impl Request {
    /// Returns `None` if the time is up, and else the sender and count of a receive, or zeros.
    fn wait(&self, py: Python, seconds: Option<f64>) -> PyResult<Option<(u32, usize)>> {
        let time = seconds.and_then(|it| Duration::try_from_secs_f64(it.max(0.0)).ok());
        let deadline = time.and_then(|time| Instant::now().checked_add(time));
        loop {
            let left = deadline.map_or(SLICE, |it| it.saturating_duration_since(Instant::now()));
            match py.detach(|| self.wait_a_slice(left.min(SLICE))) {
                Some(Some(result)) => {
                    return Ok(Some(result.map_err(raise)?.map_or((0, 0), |it| (it.from, it.count))));
                }
                Some(None) => {
                    return Err(crate::errors::exception(
                        uet::ErrorKind::Aborted,
                        "the operation was cancelled",
                    ));
                }
                None if left.is_zero() => return Ok(None),
                None => py.check_signals()?,
            }
        }
    }

    fn hand_over(&self, py: Python) {
        py.detach(|| {
            self.flight.lock().unwrap_or_else(PoisonError::into_inner).as_mut().map(InFlight::hand_over)
        });
    }

    fn cancel(&self, py: Python) {
        py.detach(|| *self.flight.lock().unwrap_or_else(PoisonError::into_inner) = None);
    }
}
