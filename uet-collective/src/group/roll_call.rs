//! Finding the ranks that have not entered a call.
//!
//! A waiting rank knows only the neighbours that it waits for, and those usually wait too. So it asks a coordinator,
//! which asks every member how far it has come. That costs a few messages for each rank, where asking all from all
//! would cost their square. The coordinator is the group's first rank that has made the group, or another if that one
//! is silent. It need not be in the call, since its background thread answers for it.

use super::rank_set::RankSet;
use super::transfers::RequestId;
use super::watchdog::SECOND;
use serde::{Deserialize, Serialize};
use uet_core::{Nanos, PeerId};

/// A round ends when no answer has come for this long. The ranks that are left count as silent.
const ROUND_SILENCE: Nanos = 2 * SECOND;
/// A coordinator that has not answered by then is passed over.
const COORDINATOR_SILENCE: Nanos = ROUND_SILENCE + SECOND;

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
    /// How many of them wait in some other call.
    pub waiting: u32,
    /// How many ranks did not answer. They may have finished the call and exited, so they are among `all` only if
    /// no other rank is.
    pub silent: u32,
    pub are_all_silent: bool,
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
    asked_at: Nanos,
    /// How many coordinators have not answered.
    silences: usize,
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
    /// The rank that is being asked, or was asked last.
    coordinator: usize,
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
            self.inquiry = Some(Inquiry { request, call, max_age, asked_at: now, silences: 0 });
            self.actions.push(Action::Send(self.coordinator, RollCallMessage::WhoIsAbsent { call, max_age }));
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
                (Some(_), None) if self.coordinator == from => {
                    self.ask_instead(now, (from + 1) % members.len())
                }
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
    pub fn on_timeout(&mut self, now: Nanos, own_rank: usize, members: &[PeerId]) {
        if self
            .round
            .as_ref()
            .is_some_and(|round| !round.has_ended && round.last_answer + ROUND_SILENCE <= now)
        {
            self.end_round(now, members);
        }
        if let Some(inquiry) = self.inquiry.as_mut().filter(|it| it.asked_at + COORDINATOR_SILENCE <= now) {
            // The next ranks are probably on the same host. All who ask make the same choices, but for the last.
            let far = [members.len() / 2, members.len() - 1].get(inquiry.silences).copied();
            inquiry.silences += 1;
            self.ask_instead(now, far.unwrap_or(own_rank));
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

    fn ask_instead(&mut self, now: Nanos, coordinator: usize) {
        let Some(inquiry) = &mut self.inquiry else { return };
        (self.coordinator, inquiry.asked_at) = (coordinator, now);
        let Inquiry { call, max_age, .. } = *inquiry;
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
        let (mut outside, mut behind, mut silent, mut elsewhere) = (Vec::new(), Vec::new(), Vec::new(), 0);
        for (&peer, position) in members.iter().zip(&self.positions) {
            match position {
                None => silent.push(peer),
                Some(position) if position.calls > call => {}
                Some(Position { oldest_running: Some(_), .. }) => behind.push(peer),
                Some(position) => {
                    outside.push(peer);
                    elsewhere += u32::from(position.waits_elsewhere);
                }
            }
        }
        let (named, waiting) = match (&outside[..], &silent[..]) {
            ([], []) => (&behind, behind.len() as u32),
            ([], _) => (&silent, 0),
            _ => (&outside, elsewhere),
        };
        let are_all_silent = outside.is_empty() && !silent.is_empty();
        Absentees {
            all: named.iter().copied().collect(),
            waiting,
            silent: silent.len() as u32,
            are_all_silent,
        }
    }
}

impl Absentees {
    /// Why they hold the call up.
    pub fn explanation(&self) -> String {
        let has = if self.all.len() == 1 { "it has" } else { "they have" };
        if self.are_all_silent {
            return format!("{has} not answered, as when a process is stopped or has exited");
        }
        let mut text = format!("{has} not entered the call");
        match self.waiting {
            0 => {}
            all if all == self.all.len() => text += ", being held up in an earlier one or in another group's",
            some => text += &format!(", {some} of them being held up in another group's"),
        }
        if self.silent > 0 {
            text += &format!(" ({} more did not answer, and may have exited)", self.silent);
        }
        text
    }
}
