//! The applications on the hosts.

mod allreduce;
mod flows;

use crate::Scenario;
use crate::agenda::{Agenda, Alarm};
use crate::hosts::Hosts;
use crate::report::Tally;
use crate::traffic::Kind;
use uet_core::{Completion, OpError};

pub(crate) trait Workload {
    /// The start time of a flow or a rank has come.
    fn release(&mut self, index: u32, hosts: &mut Hosts, tally: &mut Tally);
    fn on_completion(&mut self, host: u32, completion: Completion, hosts: &mut Hosts, tally: &mut Tally);
}

fn explain(error: OpError) -> String {
    match error {
        OpError::PeerSilent(peer) | OpError::Undeliverable(peer) => {
            format!("no path to host {} worked for 10 s", peer.0)
        }
        other => other.to_string(),
    }
}

pub(crate) fn begin<'a>(scenario: &'a Scenario, agenda: &mut Agenda) -> Box<dyn Workload + 'a> {
    match &scenario.traffic.kind {
        Kind::Flows { flows, triggers } => {
            let starts = (0..).zip(flows).filter_map(|(index, flow)| Some((index, flow.start?)));
            starts.for_each(|(index, at)| agenda.set(at, Alarm::Release(index)));
            Box::new(flows::Flows::new(flows, triggers))
        }
        Kind::AllReduce { ranks, size } => {
            (0..ranks.len() as u32).for_each(|rank| agenda.set(0, Alarm::Release(rank)));
            Box::new(allreduce::AllReduce::new(ranks, *size))
        }
    }
}
