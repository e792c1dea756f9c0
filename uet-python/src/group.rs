//! Forming, using and ending groups.

use crate::errors::{exception, invalid, raise};
use crate::request::{Request, Starter};
use crate::settings::config;
use crate::wait::{interruptible, lock};
use pyo3::exceptions::PyOverflowError;
use pyo3::prelude::*;
use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;
use uet::{Collective, Communicator, ErrorKind, ReduceOp, Reduction};

#[pyclass(frozen)]
pub struct Candidate {
    candidate: Mutex<Option<uet::Candidate>>,
    #[pyo3(get)]
    ticket: Vec<u8>,
    #[pyo3(get)]
    ip_version: u8,
}

#[pymethods]
impl Candidate {
    /// `untimed`: the caller times operations itself.
    #[new]
    fn new(py: Python, settings: HashMap<String, String>, untimed: bool) -> PyResult<Self> {
        let mut config = config(&settings)?;
        if untimed {
            (config.stall_warning, config.timeout) = (Some(config.stall_warning()), Duration::MAX);
        }
        let candidate = interruptible(py, move || uet::Candidate::new(&config))?;
        let ip_version = if candidate.address().listening().is_ipv4() { 4 } else { 6 };
        Ok(Self { ticket: candidate.ticket(), ip_version, candidate: Mutex::new(Some(candidate)) })
    }

    fn join(&self, py: Python, rank: u32, tickets: Vec<Vec<u8>>) -> PyResult<Group> {
        let candidate = lock(&self.candidate).take().ok_or_else(has_joined)?;
        interruptible(py, move || candidate.join(rank, &tickets)).map(Group::of)
    }

    fn invite(&self, tickets: Vec<Vec<u8>>) -> PyResult<Vec<Vec<u8>>> {
        lock(&self.candidate).as_ref().ok_or_else(has_joined)?.invite(&tickets).map_err(raise)
    }

    fn join_invited(&self, py: Python, rank: u32, size: u32, invitation: Vec<u8>) -> PyResult<Group> {
        let candidate = lock(&self.candidate).take().ok_or_else(has_joined)?;
        interruptible(py, move || candidate.join_invited(rank, size, &invitation)).map(Group::of)
    }
}

fn has_joined() -> PyErr {
    invalid("a candidate joins once: make another")
}

#[pyclass(frozen)]
pub struct Group {
    group: Mutex<Option<Arc<Communicator>>>,
    process: u32,
    #[pyo3(get)]
    rank: u32,
    #[pyo3(get)]
    size: u32,
}

impl Group {
    fn of(group: Communicator) -> Self {
        let (rank, size) = (group.rank(), group.size());
        Self { rank, size, process: std::process::id(), group: Mutex::new(Some(Arc::new(group))) }
    }

    /// `background`: the caller will not wait at once, so the progress thread should take the operation on.
    fn starter<'a>(&self, group: &'a Communicator, background: bool) -> Starter<'a> {
        let calls = if background { group.raw().in_background() } else { group.raw() };
        Starter { calls, process: self.process }
    }

    fn open(&self) -> PyResult<Arc<Communicator>> {
        let group = lock(&self.group).clone();
        group.ok_or_else(|| exception(ErrorKind::Closed, "the group has been closed"))
    }
}

fn reduction(name: &str, precise: bool) -> PyResult<Reduction> {
    let op = match name {
        "sum" => ReduceOp::Sum,
        "product" => ReduceOp::Product,
        "min" => ReduceOp::Min,
        "max" => ReduceOp::Max,
        "average" => ReduceOp::Average,
        "and" => ReduceOp::BitAnd,
        "or" => ReduceOp::BitOr,
        "xor" => ReduceOp::BitXor,
        _ => {
            return Err(invalid(format!(
                "op={name:?}: use sum, product, min, max, average, and, or, or xor"
            )));
        }
    };
    Ok(if precise { Reduction::precise(op) } else { op.into() })
}

/// The elements that go to each rank, and those that come from each.
fn extract_counts(counts: &Bound<PyAny>) -> PyResult<(Vec<usize>, Vec<usize>)> {
    counts.extract().map_err(|error: PyErr| {
        if error.is_instance_of::<PyOverflowError>(counts.py()) {
            return invalid("a count is negative or too large: give the number of elements for each rank");
        }
        error
    })
}

#[pymethods]
impl Group {
    #[new]
    fn join(py: Python, settings: HashMap<String, String>) -> PyResult<Self> {
        let config = config(&settings)?;
        interruptible(py, move || Communicator::join(&config)).map(Self::of)
    }

    /// It is in place if there is no input.
    #[pyo3(signature = (kind, input, output, op = "sum", precise = false, root = 0, counts = None, background = false))]
    #[allow(clippy::too_many_arguments, reason = "Python passes them by name")]
    fn start(
        &self,
        kind: &str,
        input: Option<&Bound<PyAny>>,
        output: &Bound<PyAny>,
        op: &str,
        precise: bool,
        root: i64,
        counts: Option<&Bound<PyAny>>,
        background: bool,
    ) -> PyResult<Request> {
        let group = self.open()?;
        let root = root.try_into().unwrap_or(u32::MAX);
        let start = || {
            let counts = counts.map(extract_counts).transpose()?;
            let collective = match (kind, &counts) {
                ("allreduce", _) => Collective::AllReduce(reduction(op, precise)?),
                ("reduce_scatter", _) => Collective::ReduceScatter(reduction(op, precise)?),
                ("allgather", _) => Collective::AllGather,
                ("broadcast", _) => Collective::Broadcast(root),
                ("reduce", _) => Collective::Reduce(reduction(op, precise)?, root),
                ("gather", _) => Collective::Gather(root),
                ("scatter", _) => Collective::Scatter(root),
                ("alltoall", None) => Collective::AllToAll,
                ("alltoall", Some((sent, received))) => Collective::AllToAllV(sent, received),
                _ => return Err(invalid(format!("there is no collective {kind}"))),
            };
            self.starter(&group, background).collective(collective, input, output)
        };
        start().inspect_err(|_| group.skip_call())
    }

    #[pyo3(signature = (background = false))]
    fn barrier(&self, background: bool) -> PyResult<Request> {
        Ok(self.starter(&*self.open()?, background).barrier())
    }

    #[pyo3(signature = (data, to, tag, background = false))]
    fn send(&self, data: &Bound<PyAny>, to: u32, tag: u32, background: bool) -> PyResult<Request> {
        self.starter(&*self.open()?, background).send(to, tag, data)
    }

    #[pyo3(signature = (buffer, source, tag, background = false))]
    fn recv(
        &self,
        buffer: &Bound<PyAny>,
        source: Option<u32>,
        tag: u32,
        background: bool,
    ) -> PyResult<Request> {
        self.starter(&*self.open()?, background).recv(source, tag, buffer)
    }

    fn skip_call(&self) -> PyResult<()> {
        self.open()?.skip_call();
        Ok(())
    }

    fn subgroup(&self, ranks: Vec<u32>) -> PyResult<Self> {
        self.open()?.subgroup(&ranks).map(Self::of).map_err(raise)
    }

    fn status(&self) -> PyResult<String> {
        Ok(self.open()?.status().map_err(raise)?.to_json())
    }

    fn abort(&self, reason: &str) {
        let group = lock(&self.group).clone();
        if let Some(group) = group {
            group.abort(reason);
        }
    }

    /// Returns whether it has sends to wait for.
    fn begin_leaving(&self) -> bool {
        let group = lock(&self.group).clone();
        group.is_some_and(|group| group.begin_leaving())
    }

    /// `collective`: wait for the other ranks, and compare calls.
    fn close(&self, py: Python, collective: bool) -> PyResult<()> {
        let group = lock(&self.group).take();
        interruptible(py, move || match group.and_then(Arc::into_inner) {
            Some(group) if collective => group.close(),
            _ => Ok(()),
        })
    }
}
