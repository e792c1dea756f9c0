//! The packets of a PDC that the target has not yet acknowledged cumulatively.

use super::PSN_RANGE;
use crate::Nanos;
use crate::ses::Fragment;
use crate::wire::{Ack, AckFormat, Psn};
use std::collections::VecDeque;

/// The specification's range for a target that has not stated its own.
pub(crate) const DEFAULT_RANGE: usize = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Content {
    Data(Fragment),
    Noop,
    Close,
    CloseRequest,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum State {
    /// To be sent, or sent again.
    Waiting,
    InFlight,
    /// It arrived, but may yet turn out to have a guaranteed response.
    Received,
    Answered,
}

/// Why a packet was last queued for resending.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Cause {
    Nack,
    Inference,
    Timeout,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Sent {
    pub content: Content,
    pub state: State,
    pub cause: Option<Cause>,
    /// Nominal bytes.
    pub size: u32,
    pub transmissions: u8,
    /// An earlier retransmission was not refused, so it may yet be answered.
    ambiguous: bool,
    /// These three describe the latest transmission. `order` counts all that the PDC sends.
    pub at: Nanos,
    pub order: u64,
    pub entropy: u16,
}

impl Sent {
    /// Whether an answer with this `retx` flag must be to the latest transmission.
    pub fn is_latest(&self, retx: bool) -> bool {
        if retx { self.transmissions > 1 && !self.ambiguous } else { self.transmissions == 1 }
    }

    pub fn has_arrived(&self) -> bool {
        matches!(self.state, State::Received | State::Answered)
    }
}

/// What an ACK says about delivery.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct AckReport {
    pub cack: Psn,
    /// The packet that caused it, unless a probe did.
    pub trigger: Option<Psn>,
    /// It carries the trigger's response.
    pub answers: bool,
    pub sack: Option<(Psn, u64)>,
    pub out_of_order: Option<u16>,
    pub mpr: Option<u8>,
}

impl AckReport {
    pub fn new(ack: &Ack, answers: bool) -> Self {
        let selective = ack.format != AckFormat::Plain;
        Self {
            cack: ack.cack_psn,
            trigger: (!ack.p).then(|| ack.cack_psn.plus(ack.ack_psn_offset.into())),
            answers,
            sack: selective.then(|| (ack.cack_psn.plus(ack.sack_psn_offset.into()), ack.sack_bitmap)),
            out_of_order: (ack.format == AckFormat::Cc && ack.ooo_count != u16::MAX).then_some(ack.ooo_count),
            mpr: selective.then_some(ack.mpr),
        }
    }
}

/// What an ACK changed for one packet, which is shown as it was before.
pub(crate) enum AckEffect<'a> {
    Arrived(&'a Sent),
    /// `explicit`: by the ACK's own response, rather than by an implied success.
    Answered {
        content: Content,
        explicit: bool,
    },
}

pub(crate) struct SendWindow {
    /// The PSN of the first record: the cumulative ACK plus one.
    first: Psn,
    records: VecDeque<Sent>,
    /// How many records at the front are answered.
    cleared: usize,
    /// How many records have arrived.
    arrived: usize,
    range: usize,
    in_flight: u64,
    /// How many records are waiting, and their bytes.
    waiting: usize,
    waiting_bytes: u64,
    /// Waiting packets, in the order they were queued. The first is always still waiting.
    queue: VecDeque<Psn>,
    orders: u64,
}

impl SendWindow {
    pub fn new(start: Psn, range: usize) -> Self {
        let (records, queue) = (VecDeque::new(), VecDeque::new());
        Self {
            first: start,
            records,
            cleared: 0,
            arrived: 0,
            range,
            in_flight: 0,
            waiting: 0,
            waiting_bytes: 0,
            queue,
            orders: 0,
        }
    }

    pub fn first(&self) -> Psn {
        self.first
    }

    pub fn len(&self) -> usize {
        self.records.len()
    }

    pub fn is_empty(&self) -> bool {
        self.records.is_empty()
    }

    pub fn has_room(&self) -> bool {
        self.records.len() < self.range
    }

    pub fn in_flight(&self) -> u64 {
        self.in_flight
    }

    pub fn waiting_bytes(&self) -> u64 {
        self.waiting_bytes
    }

    /// Whether the target owes us an answer, as opposed to all gaps being ours to fill.
    pub fn awaits_answer(&self) -> bool {
        self.records.len() > self.arrived + self.waiting
            || self.records.front().is_some_and(Sent::has_arrived)
    }

    pub fn arrived(&self) -> usize {
        self.arrived
    }

    /// CLEAR_PSN: we have every response up to here.
    pub fn clear_psn(&self) -> Psn {
        self.first.plus(self.cleared as i32 - 1)
    }

    pub fn get(&self, psn: Psn) -> Option<&Sent> {
        self.records.get(self.index(psn)?)
    }

    /// The first packet, if it has arrived and its response has not.
    pub fn front_without_response(&self) -> Option<Fragment> {
        match *self.records.front()? {
            Sent { state: State::Received, content: Content::Data(fragment), .. } => Some(fragment),
            _ => None,
        }
    }

    pub fn oldest_in_flight(&self) -> Option<(Psn, &Sent)> {
        let index = self.records.iter().position(|sent| sent.state == State::InFlight)?;
        Some((self.first.plus(index as i32), &self.records[index]))
    }

    fn index(&self, psn: Psn) -> Option<usize> {
        usize::try_from(psn.since(self.first)).ok().filter(|&index| index < self.records.len())
    }

    /// Gives `content` the next PSN and queues it.
    pub fn push(&mut self, content: Content, size: u32) {
        self.queue.push_back(self.first.plus(self.records.len() as i32));
        let state = State::Waiting;
        (self.waiting, self.waiting_bytes) = (self.waiting + 1, self.waiting_bytes + u64::from(size));
        crate::push_sparingly(
            &mut self.records,
            Sent {
                content,
                state,
                cause: None,
                size,
                transmissions: 0,
                ambiguous: false,
                at: 0,
                order: 0,
                entropy: 0,
            },
        );
    }

    #[inline]
    pub fn has_waiting(&self) -> bool {
        self.waiting > 0
            && self.queue.front().and_then(|&psn| self.index(psn)).is_some_and(|index| index < self.range)
    }

    pub fn next_order(&mut self) -> u64 {
        self.orders += 1;
        self.orders
    }

    /// Takes the first waiting packet and records that it leaves now.
    pub fn transmit(&mut self, now: Nanos, entropy: u16) -> Option<(Psn, Sent)> {
        let psn = self.queue.pop_front()?;
        let (index, order) = (self.index(psn)?, self.next_order());
        let sent = &mut self.records[index];
        let transmissions = sent.transmissions.saturating_add(1);
        *sent = Sent { state: State::InFlight, at: now, order, entropy, transmissions, ..*sent };
        self.in_flight += u64::from(sent.size);
        (self.waiting, self.waiting_bytes) = (self.waiting - 1, self.waiting_bytes - u64::from(sent.size));
        let sent = *sent;
        self.skip_settled();
        Some((psn, sent))
    }

    /// Queues a packet for resending, if it is in flight.
    pub fn lose(&mut self, psn: Psn, cause: Cause) -> Option<Sent> {
        let index = self.index(psn)?;
        let sent = Some(&mut self.records[index]).filter(|sent| sent.state == State::InFlight)?;
        (sent.state, sent.cause) = (State::Waiting, Some(cause));
        sent.ambiguous |= sent.transmissions > 1 && cause != Cause::Nack;
        self.in_flight -= u64::from(sent.size);
        (self.waiting, self.waiting_bytes) = (self.waiting + 1, self.waiting_bytes + u64::from(sent.size));
        self.queue.push_back(psn);
        Some(*sent)
    }

    /// For go-back-N: queues, in order, everything in flight behind the first packet that is waiting.
    pub fn rewind(&mut self, mut lost: impl FnMut(&Sent)) {
        let Some(gap) =
            self.queue.front().and_then(|_| self.records.iter().position(|it| it.state == State::Waiting))
        else {
            return;
        };
        for index in gap..self.records.len() {
            if let Some(sent) = self.lose(self.first.plus(index as i32), Cause::Nack) {
                lost(&sent);
            }
        }
        self.queue.clear();
        for index in gap..self.records.len() {
            if self.records[index].state == State::Waiting {
                self.queue.push_back(self.first.plus(index as i32));
            }
        }
    }

    /// Moves every packet to a PSN that counts from `start`. None may have arrived.
    pub fn renumber(&mut self, start: Psn) {
        for psn in &mut self.queue {
            *psn = start.plus(psn.since(self.first));
        }
        self.first = start;
    }

    /// An ACK may be old, but cannot know of packets that were never sent.
    pub fn is_plausible(&self, report: &AckReport) -> bool {
        let was_sent =
            |psn: Psn| psn.since(self.first) < 0 || self.get(psn).is_some_and(|it| it.transmissions > 0);
        was_sent(report.cack) && report.trigger.is_none_or(was_sent)
    }

    /// Applies a plausible ACK. Returns whether it acknowledged anything new.
    pub fn acknowledge(&mut self, report: &AckReport, mut tell: impl FnMut(AckEffect)) -> bool {
        let before = (self.first, self.arrived, self.cleared);
        // The explicit response comes first, or the cumulative ACK would imply success in its place.
        // A control packet has no response to wait for.
        if let Some(index) = report.trigger.and_then(|psn| self.index(psn))
            && (report.answers || !matches!(self.records[index].content, Content::Data(_)))
        {
            self.answer(index, true, &mut tell);
        }
        if let Some(last) = self.index(report.cack) {
            for index in 0..=last {
                self.answer(index, false, &mut tell);
            }
            self.records.drain(..=last);
            self.arrived -= last + 1;
            self.cleared = self.cleared.saturating_sub(last + 1);
            self.first = report.cack.plus(1);
            self.range = match report.mpr {
                None | Some(0) => self.range,
                Some(mpr) => (usize::from(mpr) * 128).min(PSN_RANGE as usize),
            };
        }
        let (base, mut bitmap) = report.sack.unwrap_or_default();
        while bitmap != 0 {
            if let Some(index) = self.index(base.plus(bitmap.trailing_zeros() as i32)) {
                self.arrive(index, &mut tell);
            }
            bitmap &= bitmap - 1;
        }
        if let Some(index) = report.trigger.and_then(|psn| self.index(psn)) {
            self.arrive(index, &mut tell);
        }
        while self.records.get(self.cleared).is_some_and(|sent| sent.state == State::Answered) {
            self.cleared += 1;
        }
        self.skip_settled();
        before != (self.first, self.arrived, self.cleared)
    }

    /// Forgets the answered packets at the front without waiting for the cumulative ACK, which a target moves once it
    /// has our CLEAR_PSN. Returns whether there were any.
    pub fn forget_answered(&mut self) -> bool {
        let count = std::mem::take(&mut self.cleared);
        self.records.drain(..count);
        self.arrived -= count;
        self.first = self.first.plus(count as i32);
        count > 0
    }

    fn arrive(&mut self, index: usize, tell: &mut impl FnMut(AckEffect)) {
        let sent = &mut self.records[index];
        if sent.has_arrived() {
            return;
        }
        tell(AckEffect::Arrived(sent));
        if sent.state == State::InFlight {
            self.in_flight -= u64::from(sent.size);
        } else {
            (self.waiting, self.waiting_bytes) =
                (self.waiting - 1, self.waiting_bytes - u64::from(sent.size));
        }
        sent.state = State::Received;
        self.arrived += 1;
    }

    fn answer(&mut self, index: usize, explicit: bool, tell: &mut impl FnMut(AckEffect)) {
        self.arrive(index, tell);
        let sent = &mut self.records[index];
        if sent.state != State::Answered {
            sent.state = State::Answered;
            tell(AckEffect::Answered { content: sent.content, explicit });
        }
    }

    /// A packet whose ACK turned up after all is not resent.
    fn skip_settled(&mut self) {
        while self.queue.front().is_some_and(|&psn| self.get(psn).is_none_or(|it| it.state != State::Waiting))
        {
            self.queue.pop_front();
        }
    }
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;

    pub const START: Psn = Psn(u32::MAX - 1);

    /// A window that sent one 100 B packet at each of these times and entropy values.
    pub fn window_of(packets: &[(Nanos, u16)]) -> SendWindow {
        let mut window = SendWindow::new(START, DEFAULT_RANGE);
        for &(at, entropy) in packets {
            window.push(Content::Noop, 100);
            window.transmit(at, entropy);
        }
        window
    }

    fn answers(window: &mut SendWindow, report: AckReport) -> Vec<bool> {
        let mut answers = Vec::new();
        window.acknowledge(&report, |progress| {
            if let AckEffect::Answered { explicit, .. } = progress {
                answers.push(explicit);
            }
        });
        answers
    }

    #[test]
    fn a_selective_ack_frees_the_flight_but_answers_nothing() {
        let mut window = window_of(&[(0, 0); 4]);
        let report = AckReport { cack: START, sack: Some((START.plus(2), 0b11)), ..<_>::default() };
        assert_eq!(answers(&mut window, report), [false]);
        assert_eq!((window.in_flight(), window.arrived(), window.clear_psn()), (100, 2, START));
    }

    #[test]
    fn the_explicit_response_comes_first_and_once() {
        let mut window = window_of(&[(0, 0); 3]);
        let report = AckReport { cack: START, trigger: Some(START.plus(1)), answers: true, ..<_>::default() };
        assert_eq!(answers(&mut window, report), [true, false]);
        assert_eq!(window.clear_psn(), START.plus(1));
        assert_eq!(answers(&mut window, AckReport { cack: START.plus(2), ..report }), [false]);
        assert!(window.is_empty());
    }

    #[test]
    fn a_late_ack_cancels_the_retransmission() {
        let mut window = window_of(&[(0, 0); 2]);
        window.lose(START, Cause::Inference);
        assert!(window.has_waiting() && window.lose(START, Cause::Nack).is_none());
        answers(&mut window, AckReport { cack: START, ..<_>::default() });
        assert!(!window.has_waiting() && window.in_flight() == 100);
    }

    #[test]
    fn an_ack_of_the_unsent_is_implausible() {
        let window = window_of(&[(0, 0); 2]);
        assert!(window.is_plausible(&AckReport { cack: START.plus(-9), ..<_>::default() }));
        assert!(!window.is_plausible(&AckReport { cack: START.plus(2), ..<_>::default() }));
        assert!(!window.is_plausible(&AckReport {
            cack: START,
            trigger: Some(START.plus(2)),
            ..<_>::default()
        }));
    }
}
