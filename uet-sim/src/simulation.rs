//! The event loop.

use crate::agenda::{Alarm, Event};
use crate::error::Result;
use crate::frame::Framing;
use crate::hosts::Hosts;
use crate::network::Network;
use crate::report::Tally;
use crate::{Report, Scenario, ideal, microseconds, workload};

const EVENTS_PER_PROGRESS: u64 = 1 << 19;

pub(crate) fn run(scenario: &Scenario, mut progress: impl FnMut(f64)) -> Result<Report> {
    let (mut hosts, mut network) = (Hosts::new(scenario)?, Network::new(scenario));
    let mut workload = workload::begin(scenario, &mut network.agenda);
    let (framing, mut tally) = (Framing::new(scenario.congestion), Tally::default());
    let (packets, mut events) = (scenario.traffic.packets(framing), 0u64);
    while tally.ended() < scenario.traffic.flows() {
        let Some((now, event)) = network.agenda.pop() else { break };
        hosts.now = now;
        match event {
            Event::Arrival(port, frame) => {
                if let Some(frame) = network.on_arrival(now, port, frame) {
                    hosts.on_arrival(frame, &mut network);
                }
            }
            Event::Alarm(Alarm::PortFree(port)) => hosts.stirred.extend(network.on_port_free(now, port)),
            Event::Alarm(Alarm::Host(host)) => hosts.on_alarm(host, &mut network),
            Event::Alarm(Alarm::Release(flow)) => workload.release(flow, &mut hosts, &mut tally),
        }
        while let Some(host) = hosts.stirred.pop() {
            while let Some(completion) = hosts.core(host).poll_completion() {
                workload.on_completion(host, completion, &mut hosts, &mut tally);
            }
            hosts.transmit(host, &mut network);
        }
        events += 1;
        if events.is_multiple_of(EVENTS_PER_PROGRESS) {
            let sent: u64 = hosts.cores().map(|core| core.counters().data_packets).sum();
            progress((sent as f64 / packets as f64).min(1.0));
        }
    }
    Ok(Report {
        flows: scenario.traffic.flows(),
        finish_us: tally.finishes.iter().copied().map(microseconds).collect(),
        failure: tally.first_failure,
        ideal_us: microseconds(ideal::bound(scenario, framing)),
        base_rtt_us: microseconds(scenario.topology.base_rtt(framing)),
        counters: hosts.cores().map(uet_core::Endpoint::counters).sum(),
        losses: network.losses,
        deepest_queue: network.deepest_queue,
    })
}
