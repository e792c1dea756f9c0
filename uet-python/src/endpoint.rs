//! Endpoints: their peers, regions and operations.

use crate::endpoint_arguments::{Filter, Location, atomic_op, matching, parse_address, remote, with_data};
use crate::endpoint_request::{Completion, EndpointRequest};
use crate::errors::{exception, invalid, raise_for_endpoint};
use crate::guard::RequestGuard;
use crate::memory::{Memory, dtype};
use crate::settings::config;
use crate::wait::{duration, interruptible, lock, retry};
use pyo3::prelude::*;
use std::collections::HashMap;
use std::os::fd::{AsRawFd, RawFd};
use std::sync::{Arc, Mutex};
use std::time::Duration;
use uet::{Access, AtomicOp, CompletionKind, ErrorKind, Operation, PeerId, UserBuffer};

/// The most events that one poll returns.
const MAX_EVENTS: usize = 1024;

/// Whether the peer joined or left, and its id.
type Event = (&'static str, u32);

struct Region {
    // Fields drop in this order, so the memory is deregistered before it is released.
    _registration: uet::Region,
    _memory: Memory,
}

struct Open {
    /// By their keys.
    regions: HashMap<u64, Region>,
    endpoint: Arc<uet::Endpoint>,
}

#[pyclass(frozen)]
pub struct Endpoint {
    open: Mutex<Option<Open>>,
    process: u32,
    /// Tells this endpoint's peers from those of others.
    #[pyo3(get)]
    identity: u64,
    #[pyo3(get)]
    address: Vec<u8>,
    /// `UET_TIMEOUT`, in seconds.
    #[pyo3(get)]
    timeout: f64,
}

#[pymethods]
impl Endpoint {
    #[new]
    fn new(py: Python, ip: Option<&str>, settings: HashMap<String, String>, identity: u64) -> PyResult<Self> {
        let config = config(&settings)?;
        let timeout =
            if config.timeout == Duration::MAX { f64::INFINITY } else { config.timeout.as_secs_f64() };
        let endpoint = match ip {
            Some(ip) => {
                let ip = ip
                    .parse()
                    .map_err(|_| invalid(format!("{ip:?} is not an IP address: give one of this host's")))?;
                interruptible(py, move || uet::Endpoint::bind(ip, &config))?
            }
            None => interruptible(py, move || uet::Endpoint::open(&config))?,
        };
        let address = endpoint.address().to_bytes();
        let open = Open { regions: HashMap::new(), endpoint: Arc::new(endpoint) };
        Ok(Self { open: Mutex::new(Some(open)), process: std::process::id(), identity, address, timeout })
    }

    fn add_foreign_peer(&self, py: Python, ip: &str) -> PyResult<u32> {
        let ip = ip.parse().map_err(|_| crate::errors::invalid(format!("{ip:?} is not an IP address")))?;
        Ok(self.call(py, |endpoint| endpoint.add_peer(uet::Address::foreign(ip)))?.0)
    }

    fn add_peer(&self, py: Python, address: &[u8]) -> PyResult<u32> {
        let address = parse_address(address)?;
        Ok(self.call(py, |endpoint| endpoint.add_peer(address))?.0)
    }

    fn connect(&self, py: Python, address: &[u8], seconds: f64) -> PyResult<EndpointRequest> {
        self.submit(py, Operation::connect(parse_address(address)?), None, seconds)
    }

    fn remove_peer(&self, py: Python, peer: u32) -> PyResult<()> {
        self.call(py, |endpoint| endpoint.remove_peer(PeerId(peer)))
    }

    /// Only events reach the completion queue, since every operation is submitted as a request.
    fn poll(&self, py: Python, seconds: Option<f64>) -> PyResult<Vec<Event>> {
        let mut completions = Vec::new();
        retry(py, seconds, |time| {
            let count = self.call(py, |endpoint| {
                if time.is_zero() {
                    endpoint.poll(&mut completions, MAX_EVENTS)
                } else {
                    endpoint.wait(&mut completions, MAX_EVENTS, Some(time))
                }
            })?;
            Ok((count > 0).then_some(()))
        })?;
        let mut events = Vec::new();
        for completion in completions {
            let (kind, peer) = match (completion.kind, completion.peer) {
                (CompletionKind::PeerJoined, Some(peer)) => ("joined", peer),
                (CompletionKind::PeerLeft, Some(peer)) => ("left", peer),
                _ => continue,
            };
            events.push((kind, peer.0));
        }
        Ok(events)
    }

    fn fileno(&self, py: Python) -> PyResult<RawFd> {
        self.call(py, |endpoint| Ok(endpoint.descriptor()?.as_raw_fd()))
    }

    fn status(&self, py: Python) -> PyResult<String> {
        Ok(self.call(py, uet::Endpoint::status)?.to_json())
    }

    fn close(&self, py: Python) -> PyResult<()> {
        let open = lock(&self.open).take();
        let Some(Open { regions, endpoint }) = open else { return Ok(()) };
        drop(regions);
        if std::process::id() != self.process {
            return Ok(());
        }
        interruptible(py, move || {
            // Dropping the last handle closes the endpoint. Other threads hold one only during a bounded call.
            while Arc::strong_count(&endpoint) > 1 {
                std::thread::sleep(Duration::from_millis(1));
            }
            drop(endpoint);
            Ok(())
        })
    }

    /// Returns the region's key and length.
    fn register(&self, buffer: &Bound<PyAny>, readable: bool, writable: bool) -> PyResult<(u64, usize)> {
        let memory = Memory::of_bytes(buffer, writable)?;
        let mut access = Access::new();
        if readable {
            access = access.read();
        }
        if writable {
            access = access.write();
        }
        // SAFETY: `memory` keeps the bytes valid, and has checked that they may be written if `writable`.
        // The `Region` holds it until they are deregistered. This crate makes no Rust reference to them.
        let bytes = unsafe { UserBuffer::shared(memory.bytes(), writable) };
        let registration = self.call(buffer.py(), |endpoint| endpoint.register_buffer(bytes, access))?;
        let (key, len) = (registration.key(), registration.len());
        let region = Region { _registration: registration, _memory: memory };
        if let Some(open) = lock(&self.open).as_mut() {
            open.regions.insert(key, region);
            return Ok((key, len));
        }
        Err(closed())
    }

    fn is_registered(&self, key: u64) -> bool {
        lock(&self.open).as_ref().is_some_and(|open| open.regions.contains_key(&key))
    }

    fn deregister(&self, key: u64) {
        let region = lock(&self.open).as_mut().and_then(|open| open.regions.remove(&key));
        // The lock is free by now, as it must be while an object's destructor runs.
        drop(region);
    }

    fn send(
        &self,
        buffer: &Bound<PyAny>,
        to: u32,
        tag: Option<u64>,
        data: Option<u64>,
        seconds: f64,
    ) -> PyResult<EndpointRequest> {
        let memory = Memory::of_bytes(buffer, false)?;
        self.submit_on(buffer.py(), memory, false, seconds, |bytes| {
            with_data(Operation::send(PeerId(to), tag, bytes), data)
        })
    }

    fn recv(
        &self,
        buffer: &Bound<PyAny>,
        filter: Filter,
        truncate: bool,
        seconds: f64,
    ) -> PyResult<EndpointRequest> {
        let matching = if truncate { matching(filter).truncating() } else { matching(filter) };
        let memory = Memory::of_bytes(buffer, true)?;
        self.submit_on(buffer.py(), memory, true, seconds, |bytes| Operation::recv(matching, bytes))
    }

    fn peek(&self, py: Python, filter: Filter) -> PyResult<Option<Completion>> {
        Ok(self.call(py, |endpoint| endpoint.peek(matching(filter)))?.map(Completion::from))
    }

    fn write(
        &self,
        buffer: &Bound<PyAny>,
        at: Location,
        immediate: Option<u64>,
        seconds: f64,
    ) -> PyResult<EndpointRequest> {
        let memory = Memory::of_bytes(buffer, false)?;
        self.submit_on(buffer.py(), memory, false, seconds, |bytes| {
            with_data(Operation::write(remote(at), bytes), immediate)
        })
    }

    fn wait_immediate(&self, py: Python, seconds: f64) -> PyResult<EndpointRequest> {
        self.submit(py, Operation::await_immediate(), None, seconds)
    }

    fn read(&self, buffer: &Bound<PyAny>, at: Location, seconds: f64) -> PyResult<EndpointRequest> {
        let memory = Memory::of_bytes(buffer, true)?;
        self.submit_on(buffer.py(), memory, true, seconds, |bytes| Operation::read(remote(at), bytes))
    }

    fn atomic(
        &self,
        operands: &Bound<PyAny>,
        at: Location,
        op: &str,
        seconds: f64,
    ) -> PyResult<EndpointRequest> {
        let op = atomic_op(op)?;
        let (memory, dtype) = Memory::of_elements(operands, false)?;
        self.submit_on(operands.py(), memory, false, seconds, |bytes| {
            Operation::atomic(remote(at), op, dtype, bytes)
        })
    }

    /// `element` is the format and the size. `bits` are the operand's, and for a compare-and-swap the comparand's.
    fn fetch(
        &self,
        py: Python,
        element: (String, usize),
        bits: (u64, Option<u64>),
        at: Location,
        op: &str,
        seconds: f64,
    ) -> PyResult<EndpointRequest> {
        let (operand, comparand) = bits;
        let op = if comparand.is_some() { AtomicOp::SwapIfEqual } else { atomic_op(op)? };
        let dtype = dtype(&element.0, element.1)?;
        self.submit(
            py,
            Operation::fetch(remote(at), op, dtype, operand, comparand.unwrap_or(0)),
            None,
            seconds,
        )
    }
}

impl Endpoint {
    /// Uses the endpoint without the GIL.
    fn call<T: Send>(
        &self,
        py: Python,
        call: impl FnOnce(&uet::Endpoint) -> uet::Result<T> + Send,
    ) -> PyResult<T> {
        let endpoint = lock(&self.open).as_ref().map(|open| open.endpoint.clone());
        let endpoint = endpoint.ok_or_else(closed)?;
        py.detach(move || call(&endpoint)).map_err(|error| raise_for_endpoint(self.identity, error))
    }

    /// Starts the operation that `make` builds on `memory`, which must have been checked for `writable`.
    fn submit_on(
        &self,
        py: Python,
        memory: Memory,
        writable: bool,
        seconds: f64,
        make: impl FnOnce(UserBuffer) -> Operation<'static>,
    ) -> PyResult<EndpointRequest> {
        // SAFETY: the request holds `memory`, which keeps the bytes valid, until the operation has ended or been
        // dropped. They are shared because they may also be part of a region, or in use by another Python thread.
        let bytes = unsafe { UserBuffer::shared(memory.bytes(), writable) };
        self.submit(py, make(bytes), Some(memory), seconds)
    }

    fn submit(
        &self,
        py: Python,
        mut operation: Operation,
        memory: Option<Memory>,
        seconds: f64,
    ) -> PyResult<EndpointRequest> {
        if let Some(timeout) = duration(Some(seconds)) {
            operation = operation.timeout(timeout);
        }
        let pending = self.call(py, |endpoint| Ok(endpoint.submit(operation)))?;
        Ok(EndpointRequest {
            guard: RequestGuard::new(pending, [memory, None], self.process),
            identity: self.identity,
        })
    }
}

impl Drop for Endpoint {
    fn drop(&mut self) {
        let open = lock(&self.open).take();
        if let Some(Open { regions, endpoint }) = open {
            drop(regions);
            // Closing waits for peers, so other Python threads must be able to run meanwhile.
            Python::try_attach(|py| py.detach(move || drop(endpoint)));
        }
    }
}

fn closed() -> PyErr {
    exception(ErrorKind::Closed, "the endpoint has been closed: open a new one")
}
