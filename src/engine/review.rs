//! Looking over the tasks that wait, so that none waits for ever or in silence.

use super::notices::Notice;
use super::{Engine, GroupId, LINGER, Purpose, Task, TaskId, Work};
use crate::status::Waiting;
use crate::{Error, ErrorKind, Result};
use rustc_hash::{FxHashMap, FxHashSet};
use std::time::Duration;
use uet_core::{Nanos, OpError, PeerId};

const INTERVAL: Nanos = 250_000_000;
/// A call that has waited this long compares notes with those it waits for, and then again as often.
const SUSPICIOUS: Nanos = 1_000_000_000;
const MOST_NAMED: usize = 8;

impl Engine {
    pub(super) fn review(&mut self) {
        let now = self.path.now;
        self.next_review = now + INTERVAL.min(self.timeout / 4);
        self.planes.report_changes(&self.path);
        self.discard_orphans();
        let (mut awaited, ids) = (None, self.tasks.keys().copied().collect::<Vec<_>>());
        let mut asked = FxHashSet::default();
        for id in ids {
            let task = &self.tasks[&id];
            let age = now - task.started;
            if let Some((_, error)) = task.doom.clone().filter(|doom| doom.0 <= now) {
                self.fail_task(id, &error);
                continue;
            }
            match self.judge_departures(task) {
                Err(error) if matches!(task.work, Work::Call(_)) => self.fail_task(id, &error),
                Err(error) => self.stop(&[id], &Err(error)),
                Ok(true) => self.stop(&[id], &Ok(None)),
                Ok(false)
                    if age < SUSPICIOUS.min(self.timeout)
                        || matches!(task.work, Work::Survey(_) | Work::Ended(_)) => {}
                Ok(false) => {
                    let peers = awaited.get_or_insert_with(|| self.awaited()).remove(&id).unwrap_or_default();
                    if age >= self.timeout {
                        self.fail_task(id, &self.timeout_error(&peers))
                    } else {
                        self.compare(id, peers, &mut asked)
                    }
                }
            }
        }
    }

    /// A rank that drops its side of a call is about to say why. Returns whether the task waits for that.
    pub(super) fn awaits_reason(&mut self, id: TaskId, error: OpError) -> bool {
        let (error, time) = (self.explain(error), self.path.now + INTERVAL);
        let is_due =
            |task: &&mut Task| matches!(task.work, Work::Call(_)) && error.kind() == ErrorKind::Aborted;
        self.tasks.get_mut(&id).filter(is_due).map(|task| task.doom.get_or_insert((time, error))).is_some()
    }

    fn judge_departures(&self, task: &Task) -> Result<bool> {
        let Some(group) = task.group.and_then(|id| self.groups.get(&id)) else { return Ok(false) };
        let has_left =
            |peer, grace| group.departed.get(&peer).is_some_and(|it| it.at + grace <= self.path.now);
        let who = match task.work {
            Work::Call(ref call) => return group.judge_departures(call.number, &call.descriptor),
            // The ACK of a message that it did receive may still be on its way.
            Work::Send(peer) if has_left(peer, 2 * LINGER) => format!("rank {}", peer.0),
            Work::Recv(Some(peer)) if has_left(peer, 0) => format!("rank {}", peer.0),
            // Time enough for a message from this rank itself.
            Work::Recv(None)
                if group.members.len() > 1
                    && group.others().next().is_none()
                    && self.path.now - task.started >= SUSPICIOUS =>
            {
                "every other rank".into()
            }
            _ => return Ok(false),
        };
        Err(Error::new(ErrorKind::Peer, format!("{who} has left the group: see its log for why")))
    }

    fn compare(&mut self, id: TaskId, peers: Vec<PeerId>, asked: &mut FxHashSet<(GroupId, PeerId)>) {
        let task = self.tasks.get_mut(&id).filter(|task| task.next_comparison <= self.path.now);
        let Some((group, task)) = task.and_then(|task| Some((self.groups.get(&task.group?)?, task))) else {
            return;
        };
        task.next_comparison = self.path.now + SUSPICIOUS;
        // A receive from any rank must notice if one dies.
        let mut peers = if matches!(task.work, Work::Recv(None)) { group.circle() } else { peers };
        peers.retain(|&peer| asked.insert((group.id, peer)));
        self.tell(group.id, peers, &Notice::Compare(group.history.latest()));
    }

    fn timeout_error(&self, peers: &[PeerId]) -> Error {
        let mut names: Vec<_> =
            peers.iter().take(MOST_NAMED).map(|peer| format!("{} {}", self.noun(), peer.0)).collect();
        names.extend((peers.len() > MOST_NAMED).then(|| format!("and {} more", peers.len() - MOST_NAMED)));
        let (time, whom) = (
            Duration::from_nanos(self.timeout),
            if names.is_empty() { "a message".into() } else { names.join(", ") },
        );
        Error::new(
            ErrorKind::Timeout,
            format!(
                "still waiting for {whom} after {time:?}: see whether the matching call was made, or raise UET_TIMEOUT"
            ),
        )
    }

    /// The peers that each task has an open transfer with, in order.
    fn awaited(&self) -> FxHashMap<TaskId, Vec<PeerId>> {
        let mut awaited = FxHashMap::<_, Vec<_>>::default();
        for (op, peer) in self.path.core.awaited() {
            let task = match Purpose::from(op) {
                Purpose::Task(task, _) => Some(task),
                Purpose::Copy(number) => self.copies.get(number).and_then(|copy| Some(copy.waiter?.0)),
                Purpose::Notice | Purpose::Discard => None,
            };
            task.into_iter().for_each(|task| awaited.entry(task).or_default().push(peer));
        }
        for peers in awaited.values_mut() {
            peers.sort_by_key(|peer| peer.0);
            peers.dedup();
        }
        awaited
    }

    /// Oldest first.
    pub fn waiting(&mut self) -> Vec<Waiting> {
        let (now, mut awaited) = (self.path.tick(), self.awaited());
        let describe = |(id, task): (&TaskId, &Task)| {
            let ranks = awaited.remove(id).unwrap_or_default().into_iter().map(|peer| peer.0).collect();
            Some(Waiting {
                operation: task.work.describe()?,
                seconds: (now - task.started) as f64 / 1e9,
                ranks,
            })
        };
        let mut waiting: Vec<_> = self.tasks.iter().filter_map(describe).collect();
        waiting.sort_by(|a, b| b.seconds.total_cmp(&a.seconds));
        waiting
    }
}
