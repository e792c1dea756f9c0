//! Gathering datagrams into as few system calls as the kernel allows.

use crate::pages::Pages;
use crate::{sockets, sys};
use socket2::Socket;
use std::collections::VecDeque;
use std::io;
use uet_core::link::{Address, Flow};

/// One segmentation-offload send is one IP packet to the kernel.
const LONGEST_RUN: usize = 65_535 - 40 - 8;

const HABIT: u8 = 4;

/// Datagrams of one flow and one size, of which the last may be shorter, back to back in the stage.
struct Run {
    flow: Flow,
    start: usize,
    len: usize,
    segment: usize,
}

impl Run {
    fn takes(&self, flow: &Flow, len: usize) -> bool {
        self.flow == *flow
            && len <= self.segment
            && self.len.is_multiple_of(self.segment)
            && self.len + len <= LONGEST_RUN.min(sys::SEND_BATCH * self.segment)
    }
}

/// Where a socket's lone datagrams go. The kernel finds the route once for a connected socket, and
/// every time for any other.
#[derive(Clone, Copy, Default)]
struct Habit {
    connected: Option<Flow>,
    /// Another flow, and how often in a row it was wanted.
    candidate: Option<(Flow, u8)>,
}

impl Habit {
    /// Whether `socket` is now connected for `flow`.
    fn suits(&mut self, socket: &Socket, flow: &Flow) -> bool {
        if self.connected == Some(*flow) {
            self.candidate = None;
            return true;
        }
        let times = self.candidate.filter(|it| it.0 == *flow).map_or(1, |it| it.1 + 1);
        self.candidate = (times < HABIT).then_some((*flow, times));
        if times == HABIT {
            let classed = sockets::set_traffic_class(socket, flow);
            self.connected =
                classed.and_then(|()| socket.connect(&flow.destination.into())).ok().map(|()| *flow);
        }
        self.connected == Some(*flow)
    }
}

pub struct Sender {
    address: Address,
    pub(crate) sockets: Vec<Socket>,
    pub(crate) segmentation: bool,
    habits: Vec<Habit>,
    stage: Pages,
    runs: VecDeque<Run>,
    last_error: Option<io::Error>,
}

impl Sender {
    pub fn new(address: Address, sockets: Vec<Socket>, offload: bool) -> Self {
        // A kernel that does not know the option would ignore it in a send, and make one huge datagram.
        let segmentation =
            offload && sys::set_option(&sockets[0], libc::SOL_UDP, libc::UDP_SEGMENT, 0).is_ok();
        Self {
            address,
            habits: vec![Habit::default(); sockets.len()],
            sockets,
            segmentation,
            stage: Pages::default(),
            runs: VecDeque::new(),
            last_error: None,
        }
    }

    /// Room for a datagram that the next flush sends.
    pub fn stage(&mut self, flow: &Flow, len: usize) -> &mut [u8] {
        let start = self.runs.back().map_or(0, |run| run.start + run.len);
        match self.runs.back_mut() {
            _ if len == 0 => {}
            Some(run) if run.takes(flow, len) => run.len += len,
            _ => self.runs.push_back(Run { flow: *flow, start, len, segment: len }),
        }
        self.stage.grow_to(start + len);
        &mut self.stage[start..start + len]
    }

    pub fn flush(&mut self) -> bool {
        while let Some(mut run) = self.runs.pop_front() {
            // A connected socket reports an earlier datagram's ICMP error, once, in place of sending.
            match self.send(&run).or_else(|_| self.send(&run)) {
                Ok(sent) if sent >= run.len => {}
                Ok(sent) => {
                    (run.start, run.len) = (run.start + sent, run.len - sent);
                    self.runs.push_front(run);
                }
                Err(error)
                    if matches!(error.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted) =>
                {
                    self.runs.push_front(run);
                    return false;
                }
                // To the protocol this is a loss, and a route or a rule may well come back.
                Err(error) => {
                    if self.last_error.as_ref().is_none_or(|last| last.raw_os_error() != error.raw_os_error())
                    {
                        tracing::warn!(%error, to = %run.flow.destination, "the kernel refused a datagram");
                    }
                    self.last_error = Some(error);
                }
            }
        }
        true
    }

    pub fn last_error(&self) -> Option<&io::Error> {
        self.last_error.as_ref()
    }

    /// Returns how many of the run's bytes have left.
    fn send(&mut self, run: &Run) -> io::Result<usize> {
        let entropy = self.address.entropy_of(run.flow.source).ok_or(io::ErrorKind::AddrNotAvailable)?;
        let (socket, to, tos) =
            (&self.sockets[usize::from(entropy)], run.flow.destination.into(), run.flow.tos);
        let bytes = &self.stage[run.start..][..run.len];
        if run.len <= run.segment {
            if self.habits[usize::from(entropy)].suits(socket, &run.flow) {
                return socket.send(bytes);
            }
            return sys::send(socket, &to, tos, bytes, None).map(|()| run.len);
        }
        let refusal =
            match self.segmentation.then(|| sys::send(socket, &to, tos, bytes, Some(run.segment as u16))) {
                Some(Err(error))
                    if matches!(
                        error.raw_os_error(),
                        Some(libc::EIO | libc::EINVAL | libc::EOPNOTSUPP | libc::EMSGSIZE)
                    ) =>
                {
                    Some(error)
                }
                Some(result) => return result.map(|()| run.len),
                None => None,
            };
        let sent = sys::send_each(socket, &to, tos, bytes, run.segment)?;
        // Only now is it certain that the offload was at fault, and not the datagrams.
        if let Some(error) = refusal {
            tracing::warn!(%error, "the kernel refused UDP segmentation offload: sending without it, more slowly");
            self.segmentation = false;
        }
        Ok(sent * run.segment)
    }
}
