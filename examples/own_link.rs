//! An AllReduce over a `Link` of the program's own: queues in memory, which lose one datagram in twenty.
//!
//! `cargo run --example own_link`

use std::collections::VecDeque;
use std::sync::{Arc, Condvar, Mutex};
use std::time::Duration;
use uet::link::{Flow, Link, WaitObject};
use uet::{Address, Candidate, Config, ReduceOp};

const RANKS: u8 = 3;
const MAX_DATAGRAM: usize = 4200;
const QUEUE_DATAGRAMS: usize = 256;

/// One host's receive queue. It is also the means to sleep until that queue has something.
#[derive(Default)]
struct Port {
    state: Mutex<PortState>,
    changed: Condvar,
}

#[derive(Default)]
struct PortState {
    datagrams: VecDeque<(Flow, Vec<u8>)>,
    is_rung: bool,
}

impl WaitObject for Port {
    fn wait(&self, timeout: Option<Duration>) {
        let is_idle = |state: &mut PortState| state.datagrams.is_empty() && !state.is_rung;
        let (state, timeout) = (self.state.lock().unwrap(), timeout.unwrap_or(Duration::MAX));
        self.changed.wait_timeout_while(state, timeout, is_idle).unwrap().0.is_rung = false;
    }

    fn ring(&self) {
        self.state.lock().unwrap().is_rung = true;
        self.changed.notify_one();
    }
}

struct MemoryLink {
    host: u8,
    ports: Arc<[Arc<Port>]>,
    sent: u64,
}

/// The addresses only tell hosts apart. Each has a listening port, and four source ports to spray over.
fn address(host: u8) -> Address {
    Address::new(([192, 0, 2, host], 4793).into(), 5000, 4)
}

impl Link for MemoryLink {
    fn address(&self) -> Address {
        address(self.host)
    }

    fn max_datagram(&self) -> usize {
        MAX_DATAGRAM
    }

    /// Receivers grant no more credit than this, so the queues rarely overflow.
    fn capacity(&self) -> usize {
        QUEUE_DATAGRAMS * MAX_DATAGRAM
    }

    /// A link may lose any datagram, and must never block.
    fn send(&mut self, flow: &Flow, len: usize, fill: &mut dyn FnMut(&mut [u8])) {
        let mut datagram = vec![0; len];
        fill(&mut datagram);
        self.sent += 1;
        let Some(host) = (0..RANKS).find(|&host| address(host).listening() == flow.destination) else {
            return;
        };
        let port = &self.ports[usize::from(host)];
        let mut state = port.state.lock().unwrap();
        if !self.sent.is_multiple_of(20) && state.datagrams.len() < QUEUE_DATAGRAMS {
            state.datagrams.push_back((*flow, datagram));
            port.changed.notify_one();
        }
    }

    /// A link that batches its sends would make its system call here.
    fn flush(&mut self) -> bool {
        true
    }

    fn receive(&mut self, sink: &mut dyn FnMut(&Flow, &[u8])) -> bool {
        let batch = std::mem::take(&mut self.ports[usize::from(self.host)].state.lock().unwrap().datagrams);
        for (flow, datagram) in &batch {
            sink(flow, datagram);
        }
        false
    }

    fn last_error(&self) -> Option<&std::io::Error> {
        None
    }

    fn doorbell(&self) -> Arc<dyn WaitObject> {
        self.ports[usize::from(self.host)].clone()
    }
}

fn main() -> uet::Result<()> {
    let ports: Arc<[Arc<Port>]> = (0..RANKS).map(|_| Arc::default()).collect();
    let mut candidates = Vec::new();
    for host in 0..RANKS {
        let link = MemoryLink { host, ports: ports.clone(), sent: 0 };
        candidates.push(Candidate::with_link(link, &Config::default())?);
    }
    let tickets: Vec<_> = candidates.iter().map(Candidate::ticket).collect();

    let run = |rank: u32, candidate: Candidate| {
        let group = candidate.join(rank, &tickets)?;
        let mut data = vec![rank + 1; 1 << 20];
        group.allreduce(&mut data, ReduceOp::Sum)?;
        assert!(data.iter().all(|&sum| sum == 1 + 2 + 3));
        println!("rank {rank} has the right sums, after resending {} packets", group.counters().retransmits);
        group.close()
    };
    std::thread::scope(|scope| {
        let ranks: Vec<_> =
            (0..).zip(candidates).map(|(rank, it)| scope.spawn(move || run(rank, it))).collect();
        ranks.into_iter().try_for_each(|rank| rank.join().expect("no rank panics"))
    })
}
