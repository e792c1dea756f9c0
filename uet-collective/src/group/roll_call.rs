//! Finding the ranks that have not entered a call.
//!
//! A waiting rank knows only the neighbours that it waits for, and those usually wait too. So it asks a coordinator,
//! which asks every member how far it has come. That costs a few messages for each rank, where asking all from all
//! would cost their square. The coordinator is the group's first rank that has made the group and answers. It need
//! not be in the call, since its background thread answers for it.

use super::rank_set::RankSet;
use super::transfers::RequestId;
use super::watchdog::SECOND;
use serde::{Deserialize, Serialize};
use uet_core::{Nanos, PeerId};

/// A round ends when no answer has come for this long. The ranks that are left count as silent.
const ROUND_SILENCE: Nanos = 2 * SECOND;
/// A coordinator that has not answered by then is passed over.
const COORDINATOR_SILENCE: Nanos = 2 * ROUND_SILENCE;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) enum RollCallMessage {
    /// To the coordinator. A round that ended up to `max_age` ago will do.
    WhoIsAbsent {
        call: u64,
        max_age: Nanos,
    },
    /// Its answer, which is empty if it has not made the group.
    Absent {
        call: u64,
        ranks: Option<Absentees>,
    },
    /// From the coordinator to every member.
    Where {
        round: u64,
    },
    Here {
        round: u64,
        position: Position,
    },
}

impl RollCallMessage {
    /// The answer of a rank that has not made the group, or has left it.
    pub fn answer_without_group(&self, position: impl FnOnce() -> Position) -> Option<Self> {
        match *self {
            Self::Where { round } => Some(Self::Here { round, position: position() }),
            Self::WhoIsAbsent { call, .. } => Some(Self::Absent { call, ranks: None }),
            Self::Absent { .. } | Self::Here { .. } => None,
        }
    }
}

/// How far a rank has come in a group.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(super) struct Position {
    /// How many calls it has entered.
    pub calls: u64,
    /// The oldest of them that it has not finished.
    pub oldest_running: Option<u64>,
    /// It has an unfinished call in another group.
    pub waits_elsewhere: bool,
}

/// The ranks that hold a call up.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Absentees {
    pub all: RankSet,
    /// How many of them did not answer, and how many wait in some other call.
    pub silent: u32,
    pub waiting: u32,
}

struct Round {
    number: u64,
    /// By rank in the group.
    positions: Vec<Option<Position>>,
    unanswered: usize,
    last_answer: Nanos,
    has_ended: bool,
    /// By rank, the call that it has asked about and has not been told of.
    questions: Vec<Option<u64>>,
}

struct Inquiry {
    request: RequestId,
    call: u64,
    max_age: Nanos,
    coordinator: usize,
    asked_at: Nanos,
}

/// What the owner must do for a roll call.
pub(super) enum Action {
    /// To a rank of the group, which may be this one.
    Send(usize, RollCallMessage),
    Report(RequestId, Absentees),
}

/// One group's roll calls, as the asker and as the coordinator.
#[derive(Default)]
pub(super) struct RollCall {
    inquiry: Option<Inquiry>,
    round: Option<Round>,
    rounds: u64,
    pub actions: Vec<Action>,
}

impl RollCall {
    pub fn is_active(&self) -> bool {
        self.inquiry.is_some() || self.round.as_ref().is_some_and(|round| !round.has_ended)
    }

    /// Asks about a call that has waited for `age`, unless a question is under way.
    pub fn ask(&mut self, now: Nanos, request: RequestId, call: u64, age: Nanos) {
        if self.inquiry.is_none() {
            let max_age = (age / 16).min(SECOND);
            self.inquiry = Some(Inquiry { request, call, max_age, coordinator: 0, asked_at: now });
            self.actions.push(Action::Send(0, RollCallMessage::WhoIsAbsent { call, max_age }));
        }
    }

    /// `own` is this rank's position.
    pub fn on_message(
        &mut self,
        now: Nanos,
        from: usize,
        message: RollCallMessage,
        members: &[PeerId],
        own: impl FnOnce() -> Position,
    ) {
        match message {
            RollCallMessage::WhoIsAbsent { call, max_age } => {
                self.on_question(now, from, call, max_age, members)
            }
            RollCallMessage::Absent { call, ranks } => match (&self.inquiry, ranks) {
                (Some(inquiry), Some(ranks)) if inquiry.call == call => {
                    self.actions.push(Action::Report(inquiry.request, ranks));
                    self.inquiry = None;
                }
                (Some(inquiry), None) if inquiry.coordinator == from => self.ask_next(now, members),
                _ => {}
            },
            RollCallMessage::Where { round } => {
                self.actions.push(Action::Send(from, RollCallMessage::Here { round, position: own() }));
            }
            RollCallMessage::Here { round, position } => {
                let Some(round) = self.round.as_mut().filter(|it| it.number == round && !it.has_ended) else {
                    return;
                };
                round.unanswered -= usize::from(round.positions[from].replace(position).is_none());
                round.last_answer = now;
                if round.unanswered == 0 {
                    self.end_round(now, members);
                }
            }
        }
    }

    /// Passes over ranks that are silent.
    pub fn on_timeout(&mut self, now: Nanos, members: &[PeerId]) {
        if self
            .round
            .as_ref()
            .is_some_and(|round| !round.has_ended && round.last_answer + ROUND_SILENCE <= now)
        {
            self.end_round(now, members);
        }
        if self.inquiry.as_ref().is_some_and(|inquiry| inquiry.asked_at + COORDINATOR_SILENCE <= now) {
            self.ask_next(now, members);
        }
    }

    /// This process was stopped, so nobody's silence counts.
    pub fn on_pause(&mut self, now: Nanos) {
        if let Some(inquiry) = &mut self.inquiry {
            inquiry.asked_at = now;
        }
        match &mut self.round {
            Some(round) if !round.has_ended => round.last_answer = now,
            round => *round = None,
        }
    }

    fn ask_next(&mut self, now: Nanos, members: &[PeerId]) {
        let Some(inquiry) = &mut self.inquiry else { return };
        (inquiry.coordinator, inquiry.asked_at) = ((inquiry.coordinator + 1) % members.len(), now);
        let Inquiry { call, max_age, coordinator, .. } = *inquiry;
        self.actions.push(Action::Send(coordinator, RollCallMessage::WhoIsAbsent { call, max_age }));
    }

    fn on_question(&mut self, now: Nanos, from: usize, call: u64, max_age: Nanos, members: &[PeerId]) {
        self.round.take_if(|round| round.has_ended && now.saturating_sub(round.last_answer) > max_age);
        let round = self.round.get_or_insert_with(|| {
            self.rounds += 1;
            let (number, size) = (self.rounds, members.len());
            self.actions
                .extend((0..size).map(|rank| Action::Send(rank, RollCallMessage::Where { round: number })));
            let (positions, questions) = (vec![None; size], vec![None; size]);
            Round { number, positions, unanswered: size, last_answer: now, has_ended: false, questions }
        });
        if round.has_ended {
            let ranks = Some(round.absentees(call, members));
            self.actions.push(Action::Send(from, RollCallMessage::Absent { call, ranks }));
        } else {
            round.questions[from] = Some(call);
        }
    }

    fn end_round(&mut self, now: Nanos, members: &[PeerId]) {
        let Some(round) = &mut self.round else { return };
        (round.has_ended, round.last_answer) = (true, now);
        // Most ask about the same call.
        let mut latest: Option<(u64, Absentees)> = None;
        for (rank, call) in std::mem::take(&mut round.questions).into_iter().enumerate() {
            let Some(call) = call else { continue };
            latest.take_if(|latest| latest.0 != call);
            let ranks = latest.get_or_insert_with(|| (call, round.absentees(call, members))).1.clone();
            self.actions.push(Action::Send(rank, RollCallMessage::Absent { call, ranks: Some(ranks) }));
        }
    }
}

impl Round {
    /// A rank that waits in an earlier call is held up by the ranks that are absent from that one, if there are any.
    fn absentees(&self, call: u64, members: &[PeerId]) -> Absentees {
        let mut absent: Vec<_> = members
            .iter()
            .zip(&self.positions)
            .filter(|(_, it)| it.is_none_or(|it| it.calls <= call))
            .collect();
        let holds_up = |position: &Option<Position>| position.is_none_or(|it| it.oldest_running.is_none());
        if absent.iter().any(|(_, position)| holds_up(position)) {
            absent.retain(|(_, position)| holds_up(position));
        }
        let is_waiting = |it: Position| it.waits_elsewhere || it.oldest_running.is_some();
        Absentees {
            all: absent.iter().map(|(peer, _)| **peer).collect(),
            silent: absent.iter().filter(|(_, position)| position.is_none()).count() as u32,
            waiting: absent.iter().filter(|(_, position)| position.is_some_and(is_waiting)).count() as u32,
        }
    }
}

impl Absentees {
    /// Why they hold the call up, and what to do.
    pub fn explanation(&self) -> String {
        let (count, has) = (self.all.len(), if self.all.len() == 1 { "it has" } else { "they have" });
        match (self.silent, self.waiting) {
            (silent, _) if silent == count => {
                format!("{has} not answered, as when a process is stopped or has exited")
            }
            (0, 0) => format!("{has} not entered the call"),
            (0, waiting) if waiting == count => {
                format!("{has} not entered the call, being held up in an earlier one or in another group's")
            }
            (silent, waiting) => {
                format!(
                    "{has} not entered the call ({silent} not answering, {waiting} held up in another call)"
                )
            }
        }
    }
}
