//! `uet serve`: a responder for other implementations, with one region and posted receives.

use crate::bench::zeros;
use crate::foreign::{self, BackendName, ECHO_REQUESTS, IDEMPOTENT, KEY_MESSAGE_LEN};
use crate::units::{seconds, size};
use crate::usage;
use anyhow::Result;
use std::collections::HashMap;
use std::io::{self, Write};
use std::process::ExitCode;
use std::time::{Duration, Instant};
use uet::{
    Access, Completion, CompletionKind, Delivery, Endpoint, Envelope, ErrorKind, Matching, Operation, PeerId,
    Region, Target,
};

/// Half of the receives are untagged. A receive's buffer is also its echo's, so each kind needs two.
const RECEIVES: usize = 4;
/// The context of operations that have no receive's buffer.
const NO_RECEIVE: u64 = u64::MAX;
/// An echo that fails sooner than this has met a PDC of a client that has since restarted.
const RESET_TIME: Duration = Duration::from_secs(1);
/// A client that never takes its echo must not keep the buffer.
const ECHO_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(clap::Args)]
#[command(
    after_help = "It answers any host that reaches it, on UDP port 4793 or UET_PORT, so run it on a test network."
)]
pub struct Args {
    /// The size of the region, and of the longest message
    #[arg(long, default_value = "64M", value_parser = size)]
    size: u64,
    /// Send every message back, and not only those of `uet bench pingpong`
    #[arg(long)]
    echo: bool,
    /// Stop after this long
    #[arg(long, value_parser = seconds)]
    seconds: Option<f64>,
    /// What carries the packets
    #[arg(long)]
    backend: Option<BackendName>,
    #[command(flatten)]
    foreign: foreign::Args,
}

/// A message on its way back.
#[derive(Clone, Copy)]
struct Echo {
    message: Envelope,
    delivery: Delivery,
    /// Unless this is its second attempt.
    first_sent: Option<Instant>,
}

struct Server<'a> {
    args: &'a Args,
    endpoint: &'a Endpoint,
    region: Region,
    receives: Vec<(Region, Option<Echo>)>,
    /// The offset and key of each client of the reference provider's test program.
    client_regions: HashMap<PeerId, (u64, u64)>,
}

pub fn run(args: &Args) -> Result<ExitCode> {
    let (key, index) = (args.foreign.own_key()?, args.foreign.index());
    if args.size > u32::MAX.into() {
        return Err(usage("--size must be below 4G, as a message is"));
    }
    let mut config = args.foreign.config(args.backend)?;
    (config.accept_foreign_peers, config.progress_thread, config.process) =
        (true, false, args.foreign.process());
    let endpoint = &args.foreign.open(&config, None)?;

    let access = Access::new().read().write().index(index).key(key);
    let mut bytes = zeros(args.size as usize)?;
    foreign::reference_pattern(&mut bytes);
    let region =
        endpoint.register(bytes, if key & IDEMPOTENT == 0 { access } else { access.idempotent() })?;
    let mut server = Server { args, endpoint, region, receives: Vec::new(), client_regions: HashMap::new() };
    for slot in 0..RECEIVES {
        let buffer = zeros((args.size as usize).max(KEY_MESSAGE_LEN))?;
        server.receives.push((endpoint.register(buffer, Access::new())?, None));
        server.post_receive(slot)?;
    }
    endpoint.post(Operation::await_immediate(), NO_RECEIVE)?;
    let (address, job, process, size) = (endpoint.address(), config.job_id, config.process, args.size);
    writeln!(
        io::stdout(),
        "serving on {address}: job {job}, process {process}, index {index}, key {key:#x}, {size} bytes"
    )?;

    let end = args.seconds.map(|seconds| Instant::now() + Duration::from_secs_f64(seconds));
    let mut completions = Vec::new();
    while end.is_none_or(|end| Instant::now() < end) {
        endpoint.wait(&mut completions, 64, end.map(|end| end.saturating_duration_since(Instant::now())))?;
        for completion in completions.drain(..) {
            server.on_completion(completion)?;
        }
    }
    let counters: Vec<_> =
        endpoint.counters().named().map(|(name, count)| format!("{name} {count}")).collect();
    writeln!(io::stdout(), "{}", counters.join(", "))?;
    Ok(ExitCode::SUCCESS)
}

impl Server<'_> {
    fn on_completion(&mut self, completion: Completion) -> Result<()> {
        let Completion { kind, context, error, peer, envelope, .. } = completion;
        let slot = context as usize;
        if let Some(error) = &error {
            tracing::warn!("{error}");
        }
        match (kind, envelope.filter(|_| error.is_none())) {
            (CompletionKind::PeerJoined, _) => {
                if let Some(peer) = peer {
                    writeln!(
                        io::stdout(),
                        "a client at {}",
                        self.endpoint.peer_address(peer)?.listening().ip()
                    )?;
                }
            }
            (CompletionKind::Recv, Some(message)) => self.on_message(slot, message)?,
            (CompletionKind::Recv, None) => self.post_receive(slot)?,
            (CompletionKind::Send, _) if context != NO_RECEIVE => {
                let was_reset = |echo: &Echo| {
                    error.as_ref().is_some_and(|error| error.kind() == ErrorKind::Peer)
                        && echo.first_sent.is_some_and(|at| at.elapsed() < RESET_TIME)
                };
                match self.receives[slot].1.take().filter(was_reset) {
                    Some(echo) => self.send_back(slot, Echo { first_sent: None, ..echo })?,
                    None => self.post_receive(slot)?,
                }
            }
            (CompletionKind::Immediate, write) => {
                self.endpoint.post(Operation::await_immediate(), NO_RECEIVE)?;
                write.map_or(Ok(()), |write| self.write_back(write))?;
            }
            _ => {}
        }
        Ok(())
    }

    fn on_message(&mut self, slot: usize, message: Envelope) -> Result<()> {
        let is_reference = self.args.foreign.is_reference();
        if is_reference && message.tag.is_none() && message.len as usize == KEY_MESSAGE_LEN {
            let mut theirs = [0; KEY_MESSAGE_LEN];
            self.receives[slot].0.read(0, &mut theirs)?;
            // A ping may be that long too.
            if theirs != std::array::from_fn(|index| index as u8) {
                self.client_regions.insert(message.peer, foreign::parse_key_message(theirs));
                self.receives[slot].0.write(0, &foreign::key_message(self.region.key()))?;
            }
        }
        let asked = ECHO_REQUESTS.iter().find(|it| Some(it.0) == message.data).map(|it| it.1);
        match asked.or(is_reference.then_some(Delivery::Rod)).or(self.args.echo.then_some(Delivery::Rud)) {
            Some(delivery) => {
                self.send_back(slot, Echo { message, delivery, first_sent: Some(Instant::now()) })
            }
            None => self.post_receive(slot),
        }
    }

    fn post_receive(&self, slot: usize) -> Result<()> {
        let matching =
            if slot.is_multiple_of(2) { Matching::untagged() } else { Matching::tag(0).ignoring(u64::MAX) };
        let buffer = &self.receives[slot].0;
        let receive =
            Operation::recv(matching.queue(self.args.foreign.index()), buffer.span(0, buffer.len()));
        Ok(self.endpoint.post(receive, slot as u64).map(drop)?)
    }

    fn send_back(&mut self, slot: usize, echo: Echo) -> Result<()> {
        let Echo { message, delivery, .. } = echo;
        let data = self.receives[slot].0.span(0, message.len as usize);
        self.endpoint.post(
            Operation::send(self.client(message.peer, delivery), message.tag, data).timeout(ECHO_TIMEOUT),
            slot as u64,
        )?;
        self.receives[slot].1 = Some(echo);
        Ok(())
    }

    /// The reference provider's test program waits to get what it has written.
    fn write_back(&self, write: Envelope) -> Result<()> {
        if let Some(&(offset, key)) = self.client_regions.get(&write.peer) {
            let at = self.client(write.peer, Delivery::Rod).at(key, offset);
            let operation = Operation::write(at, self.region.span(0, write.len as usize));
            self.endpoint.post(operation.data(write.data.unwrap_or(0)), NO_RECEIVE)?;
        }
        Ok(())
    }

    /// A request does not say where its sender receives, so that is taken to be as here.
    fn client(&self, peer: PeerId, delivery: Delivery) -> Target {
        Target::new(peer)
            .delivery(delivery)
            .process(self.args.foreign.process())
            .index(self.args.foreign.index())
    }
}
