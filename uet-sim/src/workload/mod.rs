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
            for (index, flow) in flows.iter().enumerate() {
                if let Some(at) = flow.start {
                    schedule_start(at, index as u32);
                }
            }
            Box::new(flows::Flows::new(flows, triggers, scenario.traffic.bystander))
        }
        Kind::AllReduce { ranks, group, size } => {
            for rank in 0..ranks.len() as u32 {
                schedule_start(0, rank);
            }
            Box::new(allreduce::AllReduce::new(ranks, *group, *size, scenario.topology.planes))
        }
    }
}
