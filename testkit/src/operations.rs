//! Starting operations on a network of [`Host`]s, and waiting for them.

use crate::{Host, Network, VirtualLink, address};
use uet_core::{Access, Config, Counters, Matching, Nanos, PeerId, Placement, Span, Target};
use uet_driver::{Completion, Driver, Error, Operation, OperationId, Options, Result};

/// The source ports of a host in [`Network::new`]. They outnumber its entropy values, as a peer's may.
const SOURCE_PORTS: u16 = 1024;

/// An operation that a test has posted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Op {
    /// The host that has it.
    pub host: usize,
    /// Its id in that host's driver.
    pub id: OperationId,
    context: u64,
}

impl Network<Host> {
    /// A perfect network that keeps a log. All hosts know each other, and host `n` is `PeerId(n)`.
    pub fn new(hosts: usize, config: &Config, seed: u64) -> Self {
        let mut net = Self::empty(seed);
        net.is_logging = true;
        for host in 0..hosts {
            let seed = seed << 8 | host as u64;
            net.add(address(host, SOURCE_PORTS), |link| boot(link, hosts, config, seed));
        }
        net
    }

    /// Restarts one host of such a network. Its peers are not told.
    pub fn reboot(&mut self, host: usize, config: &Config, seed: u64) {
        let hosts = self.host_count();
        self.restart(host, self.address(host), |link| boot(link, hosts, config, seed));
    }

    /// Calls a host's driver with the time, and then collects what that has completed or sent.
    pub fn call<T>(&mut self, host: usize, call: impl FnOnce(&mut Driver, Nanos) -> T) -> T {
        let now = self.now;
        let result = call(&mut self[host].driver, now);
        self[host].collect(now);
        self.send_queued(host);
        result
    }

    /// Posts an operation. `release` is called as soon as it has completed, to take its memory back; and
    /// [`Network::wait`] returns what `release` did.
    pub fn post_lending(
        &mut self,
        host: usize,
        operation: Operation,
        release: impl FnOnce(&mut Driver, Nanos) -> Vec<u8> + 'static,
    ) -> Result<Op> {
        let (now, context) = (self.now, self.next_serial());
        let node = &mut self[host];
        let id = node.driver.post(now, operation, context)?;
        node.unfinished.insert(context, Box::new(release));
        node.collect(now);
        Ok(Op { host, id, context })
    }

    /// Posts an operation that has no memory to be taken back.
    pub fn try_post(&mut self, host: usize, operation: Operation) -> Result<Op> {
        self.post_lending(host, operation, |_, _| Vec::new())
    }

    /// The same, if the driver must take it.
    #[track_caller]
    pub fn post(&mut self, host: usize, operation: Operation) -> Op {
        self.try_post(host, operation).expect("the operation can be posted")
    }

    /// Posts what `make` makes of a region with these bytes. The region ends with the operation.
    #[track_caller]
    pub fn start(
        &mut self,
        host: usize,
        bytes: Vec<u8>,
        make: impl FnOnce(Span) -> Operation<'static>,
    ) -> Op {
        let span = self[host].driver.memory_mut().register_vec(bytes);
        let release =
            move |driver: &mut Driver, now| driver.deregister(now, span.region).expect("a region ends once");
        self.post_lending(host, make(span), release).expect("the operation can be posted")
    }

    /// Posts a send of `bytes`.
    #[track_caller]
    pub fn send(&mut self, from: usize, to: impl Into<Target>, tag: Option<u64>, bytes: Vec<u8>) -> Op {
        self.start(from, bytes, |span| Operation::send(to, tag, span))
    }

    /// Posts a receive into `bytes`.
    #[track_caller]
    pub fn recv(&mut self, host: usize, matching: Matching, bytes: Vec<u8>, placement: Placement) -> Op {
        self.start(host, bytes, |span| Operation::recv(matching, span).placement(placement))
    }

    /// Registers a region with these bytes, and opens it to peers. Returns it and its key.
    pub fn expose(&mut self, host: usize, bytes: Vec<u8>, access: Access) -> (Span, u64) {
        let secret = self.rng.below(u64::MAX);
        let driver = &mut self[host].driver;
        let span = driver.memory_mut().register_vec(bytes);
        (span, driver.expose(span, access, secret).expect("a test's index is valid"))
    }

    /// The bytes of a span of a registered region.
    pub fn read(&self, host: usize, span: Span) -> Vec<u8> {
        let mut bytes = vec![0; span.len as usize];
        self[host].driver.memory().read(span, &mut bytes).expect("the span is registered");
        bytes
    }

    /// Cancels an operation. Returns false if it had ended.
    pub fn cancel(&mut self, op: Op) -> bool {
        self.call(op.host, |driver, now| driver.cancel(now, op.id))
    }

    /// Starts the orderly end of a host.
    pub fn close(&mut self, host: usize) {
        self.call(host, Driver::close);
    }

    /// Whether an operation has ended.
    pub fn has_ended(&self, op: Op) -> bool {
        !self[op.host].unfinished.contains_key(&op.context)
    }

    /// Runs until an operation ends. Returns its completion and its buffer.
    #[track_caller]
    pub fn wait(&mut self, op: Op) -> (Completion, Vec<u8>) {
        self.run_until(|net| net.has_ended(op));
        self[op.host].ended.remove(&op.context).expect("an operation is waited for once")
    }

    /// Runs until an operation ends well. Returns its buffer.
    #[track_caller]
    pub fn finish(&mut self, op: Op) -> Vec<u8> {
        let (completion, bytes) = self.wait(op);
        completion.into_result().expect("the operation succeeds");
        bytes
    }

    /// Runs until an operation ends well. Returns its completion.
    #[track_caller]
    pub fn completion(&mut self, op: Op) -> Completion {
        self.wait(op).0.into_result().expect("the operation succeeds")
    }

    /// Runs until an operation fails. Returns why.
    #[track_caller]
    pub fn failure(&mut self, op: Op) -> Error {
        self.wait(op).0.error.expect("the operation fails")
    }

    /// The sum of one counter over the hosts that are alive.
    pub fn total(&self, counter: impl Fn(Counters) -> u64) -> u64 {
        self.nodes().map(|host| counter(host.counters())).sum()
    }
}

fn boot(link: VirtualLink, hosts: usize, config: &Config, seed: u64) -> Host {
    let mut options = Options::new(config.clone());
    options.protocol.seed = seed;
    let mut host = Host::new(link, options);
    for peer in 0..hosts {
        let address = address(peer, SOURCE_PORTS);
        host.driver.insert_peer(PeerId(peer as u32), address).expect("each host has its own address");
    }
    host
}
