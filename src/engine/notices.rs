//! What the ranks of a group tell each other outside their calls: that one has failed or left, and
//! what they have called.

use super::group::{Departure, Group, GroupId};
use super::history::Claim;
use super::{Copy, Engine, Purpose, TaskId};
use crate::{Error, ErrorKind};
use rustc_hash::FxHashSet;
use serde::{Deserialize, Serialize};
use std::collections::VecDeque;
use uet_core::{Envelope, Matching, Memory, Message, PeerId, Placement, Span};

const QUEUE: u16 = 2;
const LONGEST_REASON: usize = 600;
/// Room for a reason whose every character is escaped.
const LONGEST: u64 = 4096;
/// Notices kept for subgroups that this rank has not made yet.
const MOST_EARLY: usize = 4096;
/// Groups whose end is remembered.
const MOST_ENDED: usize = 1024;

#[derive(Clone, Serialize, Deserialize)]
pub(super) enum Notice {
    Failed {
        reason: String,
        is_mismatch: bool,
    },
    Left(Option<Claim>),
    /// Also a way to find out whether the other rank is still there.
    Compare(Option<Claim>),
}

pub(super) struct Noticeboard {
    buffer: Span,
    early: VecDeque<(GroupId, PeerId, Notice)>,
    /// Groups that have failed or been left, with what to tell a rank that has not heard.
    ended: VecDeque<(GroupId, Notice)>,
}

impl Notice {
    fn failure(error: &Error) -> Self {
        Self::Failed {
            reason: error.to_string().chars().take(LONGEST_REASON).collect(),
            is_mismatch: error.kind() == ErrorKind::Mismatch,
        }
    }
}

impl Engine {
    pub(super) fn add_group(&mut self, group: Group) -> GroupId {
        let id = group.id;
        self.groups.insert(id, group);
        let Some(board) = &mut self.board else {
            self.board = Some(Noticeboard {
                buffer: self.path.memory.allocate(LONGEST),
                early: VecDeque::new(),
                ended: VecDeque::new(),
            });
            self.await_notice();
            return id;
        };
        let (waiting, others): (VecDeque<_>, _) = board.early.drain(..).partition(|notice| notice.0 == id);
        board.early = others;
        waiting.into_iter().for_each(|(id, from, notice)| self.heed(id, from, notice));
        id
    }

    fn await_notice(&mut self) {
        let (Some(board), path) = (&self.board, &mut self.path) else { return };
        let matching = Matching::untagged().queue(QUEUE).any_order();
        path.core.recv(
            path.now,
            Purpose::Notice.into(),
            matching,
            board.buffer,
            Placement::Copy,
            &mut path.memory,
        );
    }

    pub(super) fn on_notice(&mut self, message: Option<Envelope>) {
        let parse = |(board, message): (&Noticeboard, Envelope)| {
            Some((
                message.peer,
                serde_json::from_slice(self.path.memory.read(board.buffer.part(0, message.len.into())))
                    .ok()?,
            ))
        };
        match self.board.as_ref().zip(message).and_then(parse) {
            Some((from, (id, notice))) => self.heed(id, from, notice),
            None => self.path.core.count_foreign(),
        }
        self.await_notice();
    }

    fn heed(&mut self, id: GroupId, from: PeerId, notice: Notice) {
        let Some(board) = &mut self.board else { return };
        if let Some((_, last_word)) = board.ended.iter().rev().find(|ended| ended.0 == id).cloned() {
            if matches!(notice, Notice::Compare(_)) {
                self.tell(id, [from], &last_word);
            }
            return self.discard_orphans();
        }
        let Some(group) = self.groups.get_mut(&id) else {
            if matches!(notice, Notice::Compare(_)) {
                return;
            }
            board.early.drain(..board.early.len().saturating_sub(MOST_EARLY));
            return board.early.push_back((id, from, notice));
        };
        match notice {
            Notice::Failed { reason, is_mismatch } => {
                let kind = if is_mismatch { ErrorKind::Mismatch } else { ErrorKind::Aborted };
                self.fail_here(id, &Error::new(kind, format!("rank {} failed: {reason}", from.0)));
            }
            Notice::Left(last_call) => {
                group.departed.insert(from, Departure { last_call: last_call.clone(), at: self.path.now });
                self.cancel_copies(|copy| copy.group == id && copy.to == from && copy.waiter.is_none());
                self.next_review = 0;
                // It has left, so there is nothing more to ask it.
                if let Some(Err(error)) = last_call.map(|claim| self.groups[&id].compare(from, &claim)) {
                    self.fail_group(id, &error);
                }
            }
            Notice::Compare(claim) => match claim.map_or(Ok(None), |claim| group.compare(from, &claim)) {
                Ok(None) => {}
                Ok(next) => self.tell(id, [from], &Notice::Compare(next)),
                Err(error) => self.fail_group(id, &error),
            },
        }
    }

    pub(super) fn tell(&mut self, group: GroupId, peers: impl IntoIterator<Item = PeerId>, notice: &Notice) {
        let bytes = serde_json::to_vec(&(group, notice)).expect("a notice is plain data");
        for to in peers {
            let span = self.path.memory.allocate(bytes.len() as u64);
            self.path.memory.place(span, Placement::Copy, &bytes);
            let op = self.copies.add(Copy { region: span.region, group, to, waiter: None, is_notice: true });
            self.path.core.send(self.path.now, op, Message::new(to, span).queue(QUEUE).urgent());
        }
    }

    /// Fails everything in the group, and tells the other ranks, which may be waiting for this one.
    pub fn fail_group(&mut self, id: GroupId, error: &Error) {
        let Some(group) = self.groups.get(&id).filter(|group| group.failure.is_none()) else { return };
        let others: Vec<_> = group.others().collect();
        self.fail_here(id, error);
        self.tell(id, others, &Notice::failure(error));
    }

    fn fail_here(&mut self, id: GroupId, error: &Error) {
        let Some(group) = self.groups.get_mut(&id).filter(|group| group.failure.is_none()) else { return };
        tracing::debug!(%error, "the group has failed");
        group.failure = Some(error.clone());
        let tasks: Vec<TaskId> =
            self.tasks.iter().filter(|(_, task)| task.group == Some(id)).map(|(&task, _)| task).collect();
        self.stop(&tasks, &Err(error.clone()));
        // Other copies belong to calls that have ended well here, and may still end well elsewhere.
        self.cancel_copies(|copy| copy.group == id && copy.waiter.is_some());
        self.remember_end(id, Notice::failure(error));
    }

    fn remember_end(&mut self, id: GroupId, last_word: Notice) {
        let Some(board) = &mut self.board else { return };
        board.ended.drain(..board.ended.len().saturating_sub(MOST_ENDED));
        board.ended.push_back((id, last_word));
        self.discard_orphans();
    }

    /// Frees the room of messages that nobody will receive, which all groups share.
    pub(super) fn discard_orphans(&mut self) {
        let (Some(board), path) =
            (self.board.as_ref().filter(|board| !board.ended.is_empty()), &mut self.path)
        else {
            return;
        };
        let mut marks: FxHashSet<_> = board.ended.iter().map(|ended| ended.0.mark()).collect();
        self.groups
            .values()
            .filter(|group| group.failure.is_none())
            .for_each(|group| _ = marks.remove(&group.id.mark()));
        for message in path.core.unexpected().filter(|it| marks.contains(&it.initiator)).collect::<Vec<_>>() {
            let Some(tag) = message.tag else { continue };
            let matching = Matching::tag(tag).queue(message.queue).from(message.peer).any_order();
            path.core.recv(
                path.now,
                Purpose::Discard.into(),
                matching,
                board.buffer.part(0, 0),
                Placement::Copy,
                &mut path.memory,
            );
        }
    }

    fn cancel_copies(&mut self, chosen: impl Fn(&Copy) -> bool) {
        let is_chosen = |op| matches!(Purpose::from(op), Purpose::Copy(number) if self.copies.get(number).is_some_and(&chosen));
        self.path.core.cancel(self.path.now, is_chosen, &mut self.path.memory);
    }

    /// Ends this rank's part in a group, and tells those who could be waiting for it.
    pub fn leave(&mut self, id: GroupId) {
        self.path.tick();
        let running: Vec<_> =
            self.tasks.iter().filter(|(_, task)| task.group == Some(id)).map(|(&task, _)| task).collect();
        let error = Error::new(ErrorKind::Closed, "the group was closed before the operation finished");
        running.into_iter().for_each(|task| self.fail_task(task, &error));
        let Some(group) = self.groups.remove(&id) else { return };
        if group.failure.is_some() {
            return self.cancel_copies(|copy| copy.group == id && !copy.is_notice);
        }
        let known: FxHashSet<_> = self.path.core.peers().map(|it| it.peer).chain(group.circle()).collect();
        let notice = Notice::Left(group.history.latest());
        self.tell(id, group.others().filter(|peer| known.contains(peer)), &notice);
        self.remember_end(id, notice);
    }
}
