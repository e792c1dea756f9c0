//! The event loop.

use crate::error::Result;
use crate::hosts::Uet;
use crate::links::Links;
use crate::lossless::Lossless;
use crate::payloads::Contents;
use crate::report::FlowStats;
use crate::trace::Tracer;
use crate::{Fabric, Picos, Report, Sample, Scenario, ideal, microseconds, workload};
use uet_core::{OpId, Placement, RegionId, Span};

const EVENTS_PER_PROGRESS: u64 = 1 << 19;

/// One end of a tagged message.
#[derive(Clone, Copy)]
pub(crate) struct Post {
    pub host: u32,
    pub peer: u32,
    pub op: OpId,
    pub tag: u64,
    pub span: Span,
}

/// What workloads can do, on any fabric.
pub(crate) trait Nics {
    fn now(&self) -> Picos;
    /// Makes a buffer on a host. It holds bytes only if payloads are carried.
    fn allocate(&mut self, host: u32, len: u64, contents: Contents) -> Span;
    /// Frees a buffer that no operation uses. Returns its bytes, if payloads are carried.
    fn free(&mut self, host: u32, region: RegionId) -> Option<Vec<u8>>;
    fn send(&mut self, post: Post);
    /// Sends a copy of the span, which may change at once. Nobody waits for the send, so its ACK may be delayed.
    fn send_copy(&mut self, post: Post);
    fn recv(&mut self, post: Post, placement: Placement);
}

/// What a model reports to the workload.
pub(crate) enum HostEvent {
    /// The start time of this flow or rank has come.
    Start(u32),
    /// An operation of this host has ended.
    Completion(u32, OpId, std::result::Result<(), String>),
}

/// A kind of fabric, with its NICs.
pub(crate) trait Model: Nics {
    fn schedule_start(&mut self, at: Picos, index: u32);
    /// Takes the next event. Returns false if there is none.
    fn step(&mut self) -> bool;
    /// The next event for the workload. Call it after each step until it returns `None`.
    fn poll_event(&mut self) -> Option<HostEvent>;
    fn links(&self) -> &Links;
    /// The queue depth, windows and losses. The tracer adds the rates, from [`Model::links`].
    fn sample(&self) -> Sample;
    /// Fills in the counters, the losses and the deepest queue.
    fn fill_report(&self, report: &mut Report);
}

pub(crate) fn run(scenario: &Scenario, progress: impl FnMut(f64)) -> Result<Report> {
    Ok(match scenario.fabric {
        Fabric::Uet => drive(Uet::new(scenario)?, scenario, progress),
        Fabric::Roce(_) | Fabric::Infiniband => drive(Lossless::new(scenario), scenario, progress),
    })
}

fn drive(mut model: impl Model, scenario: &Scenario, mut progress: impl FnMut(f64)) -> Report {
    let mut workload = workload::begin(scenario, |at, index| model.schedule_start(at, index));
    let framing = scenario.framing();
    let packets = scenario.traffic.packets(framing);
    let ideal = ideal::bound(scenario, framing);
    let mut stats = FlowStats::default();
    let mut report = Report::default();
    let mut events = 0u64;
    let mut tracer = Tracer::new(scenario.trace, ideal);
    while stats.ended() < scenario.traffic.flows() && model.step() {
        while model.now() >= tracer.due {
            tracer.record(model.sample(), model.links());
        }
        while let Some(event) = model.poll_event() {
            match event {
                HostEvent::Start(index) => workload.start(index, &mut model, &mut stats),
                HostEvent::Completion(host, op, result) => {
                    workload.on_completion(host, op, result, &mut model, &mut stats)
                }
            }
        }
        events += 1;
        if events.is_multiple_of(EVENTS_PER_PROGRESS) {
            model.fill_report(&mut report);
            progress((report.counters.data_packets as f64 / packets as f64).min(1.0));
        }
    }
    model.fill_report(&mut report);
    Report {
        flows: scenario.traffic.flows(),
        finish_us: stats.finishes.iter().copied().map(microseconds).collect(),
        bystander_us: stats.bystander.map(microseconds),
        failure: stats.first_failure,
        ideal_us: microseconds(ideal),
        base_rtt_us: microseconds(scenario.topology.base_rtt(framing)),
        trace: tracer.finish(),
        ..report
    }
}
