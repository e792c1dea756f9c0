//! The applications on the hosts.

mod allreduce;
mod flows;

use crate::Scenario;
use crate::report::FlowStats;
use crate::simulation::Nics;
use crate::traffic::Kind;
use uet_core::OpId;

pub(crate) trait Workload {
    /// The start time of a flow or a rank has come.
    fn start(&mut self, index: u32, hosts: &mut dyn Nics, stats: &mut FlowStats);
    fn on_completion(
        &mut self,
        host: u32,
        op: OpId,
        result: Result<(), String>,
        hosts: &mut dyn Nics,
        stats: &mut FlowStats,
    );
}

pub(crate) fn begin<'a>(
    scenario: &'a Scenario,
    mut schedule_start: impl FnMut(crate::Picos, u32),
) -> Box<dyn Workload + 'a> {
    match &scenario.traffic.kind {
        Kind::Flows { flows, triggers } => {
            let starts = (0..).zip(flows).filter_map(|(index, flow)| Some((index, flow.start?)));
            starts.for_each(|(index, at)| schedule_start(at, index));
            Box::new(flows::Flows::new(flows, triggers, scenario.traffic.bystander))
        }
        Kind::AllReduce { ranks, group, size } => {
            (0..ranks.len() as u32).for_each(|rank| schedule_start(0, rank));
            Box::new(allreduce::AllReduce::new(ranks, *group, *size, scenario.topology.planes))
        }
    }
}
