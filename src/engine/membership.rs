//! Starting the engine's groups, and the operations in them.

use super::call::{Call, Lent, Request};
use super::group::{Group, GroupId};
use super::history::mix;
use super::probe::Probe;
use super::survey::{Plan, Survey};
use super::{Engine, Product, TaskId, Work};
use crate::{Error, ErrorKind, Result};
use uet_core::link::Address;
use uet_core::{Matching, Message, PeerId};

const MESSAGE_QUEUE: u16 = 3;
const MOST_AT_ONCE: usize = 4096;

/// Ranks are the group's own.
pub(crate) enum GroupOperation {
    Call(Request),
    Send {
        to: u32,
        tag: u32,
    },
    Recv {
        from: Option<u32>,
        tag: u32,
    },
    /// Of one rank, or of this one's neighbours.
    Survey(Option<u32>, Plan),
}

impl Engine {
    /// Makes the group of the whole job, in which rank `n` is peer `n`.
    pub fn join(&mut self, rank: u32, ranks: &[Address]) -> Result<GroupId> {
        for (expected, &address) in (0..).zip(ranks) {
            let PeerId(found) = self.add_peer(address)?;
            if found != expected {
                let message =
                    format!("ranks {found} and {expected} both have the address {address}: set UET_IFNAME");
                return Err(Error::new(ErrorKind::Rendezvous, message));
            }
        }
        self.rank = Some(rank);
        let id = self.job_group();
        Ok(self.add_group(Group::new(id, rank, (0..ranks.len() as u32).map(PeerId).collect())))
    }

    pub fn subgroup(&mut self, parent: GroupId, ranks: &[u32], rank: u32) -> GroupId {
        let group =
            self.groups.get_mut(&parent).expect("a group lives as long as its handle").subgroup(ranks, rank);
        self.add_group(group)
    }

    pub fn refuse_call(&mut self, group: GroupId) {
        self.groups.entry(group).and_modify(Group::refuse_call);
    }

    /// Sends nothing longer than `datagram` from now on. All ranks must do the same.
    pub fn limit_datagrams(&mut self, datagram: usize) -> Result<()> {
        self.terms.limit(datagram, &mut self.path.core)
    }

    pub fn domain(&mut self) -> Option<&mut uet_tss::Domain> {
        self.path.protection.domain()
    }

    /// Subgroups share the job's key.
    pub fn may_rotate_key(&mut self, group: GroupId) -> bool {
        self.domain().is_some() && group == self.job_group()
    }

    fn job_group(&self) -> GroupId {
        GroupId(mix(0, self.terms.job_id().into()))
    }

    pub fn longest_datagram(&self) -> usize {
        self.terms.datagram()
    }

    pub(super) fn start_in_group(
        &mut self,
        id: TaskId,
        group: GroupId,
        operation: GroupOperation,
        lent: Lent,
    ) -> Result<()> {
        let group = self.groups.get_mut(&group).expect("a group lives as long as its handle");
        if let Some(error) = &group.failure {
            return Err(error.clone());
        }
        if self.running > MOST_AT_ONCE {
            if matches!(operation, GroupOperation::Call(_)) {
                group.refuse_call();
            }
            return Err(Error::invalid(format!(
                "more than {MOST_AT_ONCE} operations at once: wait for some first"
            )));
        }
        self.tasks.entry(id).and_modify(|task| task.group = Some(group.id));
        if !group.departed.is_empty() {
            self.next_review = 0;
        }
        let (peer, full_tag) =
            (|rank: u32| group.members[rank as usize], |tag: u32| group.id.0 << 32 | u64::from(tag));
        match operation {
            GroupOperation::Send { to, tag } => {
                let (to, tag, mark) = (peer(to), full_tag(tag), group.id.mark());
                self.send(id, Message::new(to, lent.output).queue(MESSAGE_QUEUE).tag(tag).initiator(mark));
            }
            GroupOperation::Recv { from, tag } => {
                let matching = Matching::tag(full_tag(tag)).queue(MESSAGE_QUEUE);
                let matching = from.map_or(matching, |from| matching.from(peer(from)));
                self.recv(id, matching, lent.output);
            }
            GroupOperation::Survey(rank, plan) => {
                let (peers, longest) = rank.map_or_else(
                    || (group.neighbours(), self.terms.datagram()),
                    |rank| (vec![peer(rank)], self.path.link.max_datagram().min(9216)),
                );
                self.surveys.push(id);
                self.set_work(id, Work::Survey(Survey::new(plan, &peers, longest, self.path.now)));
            }
            GroupOperation::Call(request) => {
                let place = self.terms.place(group.rank, group.members.len() as u32);
                let call = Call::new(request, lent, group, place, &mut self.path);
                self.set_work(id, Work::Call(call));
                self.advance(id, None);
            }
        }
        Ok(())
    }

    /// Answers other ranks' probes, and moves our own surveys on.
    pub(super) fn tend_probes(&mut self) {
        let blank = Probe {
            job: self.terms.job_id(),
            from: self.rank.unwrap_or(0),
            is_answer: false,
            size: 0,
            sent_at: 0,
        };
        while let Some((source, is_whole, probe)) = self.path.probes.pop() {
            let sender = self
                .path
                .peers
                .address(PeerId(probe.from))
                .copied()
                .filter(|_| probe.job == blank.job && self.rank.is_some());
            match sender.map(|address| (address, address.entropy_of(source))) {
                Some((_, Some(entropy))) if is_whole && !probe.is_answer => {
                    let entropy = entropy % self.path.link.address().entropies();
                    self.path.send_probe(
                        PeerId(probe.from),
                        entropy,
                        Probe { from: blank.from, is_answer: true, ..probe },
                    );
                }
                Some((_, Some(_))) if is_whole => {
                    self.each_survey(|survey, path| Ok(None).inspect(|_| survey.on_answer(path.now, probe)))
                }
                Some((claimed, None)) => {
                    let message = format!(
                        "rank {} is at {claimed} but its packets reach {} from {source}: NAT breaks UET's CRC, so use host networking, or set UET_IFNAME",
                        probe.from,
                        self.path.link.address(),
                    );
                    self.each_survey(|_, _| Err(Error::new(ErrorKind::Peer, &message)));
                }
                _ => self.path.core.count_foreign(),
            }
        }
        self.each_survey(|survey, path| survey.advance(blank, path));
    }

    fn each_survey(
        &mut self,
        mut act: impl FnMut(&mut Survey, &mut super::Datapath) -> Result<Option<Vec<crate::PathReport>>>,
    ) {
        for id in std::mem::take(&mut self.surveys) {
            let Some(Work::Survey(survey)) = self.tasks.get_mut(&id).map(|task| &mut task.work) else {
                continue;
            };
            match act(survey, &mut self.path) {
                Ok(None) => self.surveys.push(id),
                Ok(Some(reports)) => self.end(id, Ok(Some(Product::Reports(reports)))),
                Err(error) => self.fail_task(id, &error),
            }
        }
    }

    pub(super) fn next_probe(&self) -> Option<uet_core::Nanos> {
        let due =
            |id| if let Work::Survey(survey) = &self.tasks.get(id)?.work { Some(survey.due) } else { None };
        self.surveys.iter().filter_map(due).min()
    }
}
