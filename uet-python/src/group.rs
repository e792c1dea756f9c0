//! Forming, using and ending groups.

use crate::errors::{exception, interruptible, invalid, raise};
use crate::request::{Memory, Request};
use pyo3::prelude::*;
use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;
use uet::{Collective, Communicator, Config, ErrorKind, ReduceOp, Reduction};

fn config(settings: &HashMap<String, String>) -> PyResult<Config> {
    settings.iter().try_for_each(|(name, value)| Config::check_variable(name, value)).map_err(raise)?;
    Config::from_variables(|name| settings.get(name).cloned().or_else(|| std::env::var(name).ok()))
        .map_err(raise)
}

/// It is never held while Python runs.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

#[pyclass(frozen)]
pub struct Candidate {
    candidate: Mutex<Option<uet::Candidate>>,
    #[pyo3(get)]
    ticket: Vec<u8>,
}

#[pymethods]
impl Candidate {
    /// `untimed`: the caller times operations itself.
    #[new]
    fn new(py: Python, settings: HashMap<String, String>, untimed: bool) -> PyResult<Self> {
        let mut config = config(&settings)?;
        if untimed {
            config.timeout = Duration::MAX;
        }
        let candidate = interruptible(py, move || uet::Candidate::new(&config))?;
        Ok(Self { ticket: candidate.ticket(), candidate: Mutex::new(Some(candidate)) })
    }

    fn join(&self, py: Python, rank: u32, tickets: Vec<Vec<u8>>) -> PyResult<Group> {
        let candidate =
            lock(&self.candidate).take().ok_or_else(|| invalid("a candidate joins once: make another"))?;
        interruptible(py, move || candidate.join(rank, &tickets)).map(Group::of)
    }
}

#[pyclass(frozen)]
pub struct Group {
    group: Mutex<Option<Arc<Communicator>>>,
    #[pyo3(get)]
    rank: u32,
    #[pyo3(get)]
    size: u32,
}

impl Group {
    fn of(group: Communicator) -> Self {
        Self { rank: group.rank(), size: group.size(), group: Mutex::new(Some(Arc::new(group))) }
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

type Counts = (Vec<usize>, Vec<usize>);

#[pymethods]
impl Group {
    #[new]
    fn join(py: Python, settings: HashMap<String, String>) -> PyResult<Self> {
        let config = config(&settings)?;
        interruptible(py, move || Communicator::join(&config)).map(Self::of)
    }

    /// It is in place if there is no input.
    #[pyo3(signature = (kind, input, output, op = "sum", precise = false, root = 0, counts = None))]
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
    ) -> PyResult<Request> {
        let group = self.open()?;
        let root = root.try_into().unwrap_or(u32::MAX);
        let start = || {
            let counts: Option<Counts> = counts.map(|it| it.extract()).transpose()?;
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
            let input = input.map(|it| Memory::of(it, false)).transpose()?;
            Request::collective(output.py(), &group, collective, input, Memory::of(output, true)?)
        };
        start().inspect_err(|_| group.skip_call())
    }

    fn barrier(&self) -> PyResult<Request> {
        Ok(Request::barrier(&*self.open()?))
    }

    fn send(&self, data: &Bound<PyAny>, to: u32, tag: u32) -> PyResult<Request> {
        Ok(Request::send(&*self.open()?, to, tag, Memory::of(data, false)?))
    }

    fn recv(&self, buffer: &Bound<PyAny>, source: Option<u32>, tag: u32) -> PyResult<Request> {
        Ok(Request::recv(&*self.open()?, source, tag, Memory::of(buffer, true)?))
    }

    fn skip_call(&self) -> PyResult<()> {
        self.open().map(|group| group.skip_call())
    }

    fn subgroup(&self, ranks: Vec<u32>) -> PyResult<Self> {
        self.open()?.subgroup(&ranks).map(Self::of).map_err(raise)
    }

    fn status(&self) -> PyResult<String> {
        Ok(self.open()?.status().map_err(raise)?.to_json())
    }

    fn abort(&self, reason: &str) {
        let group = lock(&self.group).clone();
        group.inspect(|group| group.abort(reason));
    }

    /// `in_step`: wait for the other ranks, and compare calls.
    fn close(&self, py: Python, in_step: bool) -> PyResult<()> {
        let group = lock(&self.group).take();
        interruptible(py, move || {
            group.and_then(Arc::into_inner).filter(|_| in_step).map_or(Ok(()), Communicator::close)
        })
    }
}
