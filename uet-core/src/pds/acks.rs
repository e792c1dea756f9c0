//! When to acknowledge, and which stretches of the window the ACKs must cover.

use crate::Nanos;
use crate::profile::Tuning;
use crate::wire::Psn;

/// The least that a packet counts towards the trigger.
const MIN_COUNTED: u32 = 1024;

/// The packet that an ACK answers.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Trigger {
    pub psn: Psn,
    pub entropy: u16,
    pub marked: bool,
    pub retx: bool,
    /// When it arrived, unless the ACK is a repeat that something else asked for.
    pub arrived: Option<Nanos>,
    /// Its message's id and length, unless it was a control packet.
    pub message: Option<(u16, u32)>,
}

#[derive(Default)]
pub(crate) struct AckState {
    pub trigger: Trigger,
    /// How long an ACK that nobody asked for may wait.
    pub delay: Nanos,
    urgent: bool,
    /// When the ACK that is owed stops waiting for data to piggyback on.
    deadline: Option<Nanos>,
    bytes: u32,
    /// The lowest and highest arrivals not yet reported.
    unreported: Option<(Psn, Psn)>,
    /// The blocks of 64 PSNs that they lie in, modulo 64.
    blocks: u64,
    /// The first and last packet that asked for an ACK and still has a hole before it.
    awaited: Option<(Psn, Psn)>,
}

fn widen(range: Option<(Psn, Psn)>, psn: Psn) -> (Psn, Psn) {
    let (low, high) = range.unwrap_or((psn, psn));
    (if psn.since(low) < 0 { psn } else { low }, if psn.since(high) > 0 { psn } else { high })
}

impl AckState {
    pub fn on_packet(&mut self, trigger: Trigger, size: u32, urgent: bool, tuning: &Tuning) {
        // One ACK stands for a whole batch, and must not lose that batch's mark.
        if !(self.is_owed() && self.trigger.marked) || trigger.marked {
            self.trigger = trigger;
        }
        self.bytes = self.bytes.saturating_add(size.max(MIN_COUNTED));
        self.urgent |= urgent || trigger.marked || trigger.retx || self.bytes >= tuning.ack_trigger;
        self.deadline = self.deadline.or(trigger.arrived.map(|at| at + self.delay));
        self.note(trigger.psn);
        self.blocks |= 1 << (trigger.psn.0 / 64 % 64);
    }

    /// All packets up to `complete` are here. A sender that asked is waiting for the cumulative ACK.
    pub fn on_progress(&mut self, asked: Option<Psn>, complete: Psn) {
        let is_open = |psn: &Psn| psn.since(complete) > 0;
        if let Some((_, last)) = self.awaited.filter(|(first, _)| !is_open(first)) {
            (self.awaited, self.urgent) = (is_open(&last).then_some((last, last)), true);
        }
        if let Some(psn) = asked.filter(is_open) {
            self.awaited = Some(widen(self.awaited, psn));
        }
    }

    /// Reports everything from `first` to `last` again, since the sender seems to have missed ACKs.
    pub fn repeat(&mut self, first: Psn, last: Psn) {
        self.note(first);
        self.note(last);
        (self.blocks, self.urgent) = (u64::MAX, true);
    }

    fn note(&mut self, psn: Psn) {
        self.unreported = Some(widen(self.unreported, psn));
    }

    /// What has arrived since the last ACK.
    pub fn bytes(&self) -> u32 {
        self.bytes
    }

    pub fn hurry(&mut self) {
        self.urgent = true;
    }

    pub fn on_timeout(&mut self, now: Nanos) {
        self.urgent |= self.deadline.is_some_and(|deadline| deadline <= now);
    }

    pub fn is_urgent(&self) -> bool {
        self.urgent
    }

    pub fn is_owed(&self) -> bool {
        self.urgent || self.deadline.is_some()
    }

    /// A piggybacked ACK makes the burst's system call slower, so an ACK that covers few bytes is not
    /// added until half of its delay has passed.
    pub fn is_worth_piggybacking(&self, now: Nanos, tuning: &Tuning) -> bool {
        self.urgent
            || self.deadline.is_some_and(|deadline| {
                self.bytes >= tuning.ack_trigger / 4 || deadline <= now + self.delay / 2
            })
    }

    pub fn deadline(&self) -> Option<Nanos> {
        if self.urgent { None } else { self.deadline }
    }

    /// The SACK base of the next ACK. ACKs stay owed until every arrival has been covered.
    pub fn take(&mut self, cack: Psn) -> Psn {
        let first = cack.plus(1);
        let later = |a: Psn, b: Psn| if a.since(b) > 0 { a } else { b };
        let (low, high) = self.unreported.unwrap_or((first, first));
        let mut low = later(low, first);
        while high.since(low) >= 64 {
            let (base, in_use) = (low, self.blocks >> (low.0 / 64 % 64) & 1 == 1);
            low = Psn(low.0 | 63).plus(1);
            if in_use {
                (self.unreported, self.urgent) = (Some((low, high)), true);
                return base;
            }
        }
        *self = Self { trigger: self.trigger, delay: self.delay, awaited: self.awaited, ..Self::default() };
        // Reaching back shows the holes before the newest arrival.
        later(high.plus(-63), first)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn arrive(acks: &mut AckState, psn: u32, marked: bool) {
        acks.on_packet(
            Trigger { psn: Psn(psn), marked, arrived: Some(0), ..<_>::default() },
            4096,
            false,
            &Tuning::GENERAL,
        );
    }

    #[test]
    fn acks_coalesce_until_the_trigger_or_the_delay() {
        let mut acks = AckState::default();
        (0..31).for_each(|psn| arrive(&mut acks, psn, false));
        assert!(acks.is_owed() && !acks.is_urgent());
        arrive(&mut acks, 31, false);
        assert!(acks.is_urgent());
        acks.take(Psn(31));
        assert!(!acks.is_owed());
        arrive(&mut acks, 32, false);
        acks.on_timeout(acks.deadline().unwrap());
        assert!(acks.is_urgent());
    }

    #[test]
    fn a_mark_survives_coalescing() {
        let mut acks = AckState::default();
        arrive(&mut acks, 1, true);
        arrive(&mut acks, 2, false);
        assert!(acks.is_urgent() && acks.trigger.marked && acks.trigger.psn == Psn(1));
    }

    #[test]
    fn far_apart_arrivals_get_an_ack_each_and_the_gap_none() {
        let mut acks = AckState::default();
        [10, 500, 1000].into_iter().for_each(|psn| arrive(&mut acks, psn, false));
        let bases: Vec<_> = std::iter::from_fn(|| acks.is_owed().then(|| acks.take(Psn(0)).0)).collect();
        assert_eq!(bases, [10, 448, 937]);
    }
}
