//! Carrying out a schedule, in constant memory.

use crate::schedule::Discipline;
use crate::{Schedule, Transfer};
use uet_core::Placement;

/// Lanes that send at once.
const SENDING_LANES: u64 = 4;
/// Lanes with receives posted. The extra ones spare a faster neighbour's messages the stash.
const OPEN_LANES: u64 = 2 * SENDING_LANES;
/// Steps of a causal lane whose receives are posted at once.
const LOOKAHEAD: u32 = 8;
const STEP_BITS: u32 = 15;
/// Ranks are never more than twice [`OPEN_LANES`] apart, so five bits tell their lanes apart.
const LANE_BITS: u32 = 5;

/// Pairs a send with its receive. It is unique among a call's messages between two ranks at any time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Label(pub u32);

impl Label {
    /// The bits that a label uses.
    pub const BITS: u32 = LANE_BITS + STEP_BITS;
}

/// Names a transfer to [`Run::complete`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Token(pub u32);

const RECEIVE: u32 = 1 << Label::BITS;

/// What a run needs of the network. The transfers of a failed call are the driver's to cancel.
pub trait Transport {
    /// Sends bytes, which stay unchanged until the peer has them. Report the end with `token`.
    fn send(&mut self, transfer: Transfer, label: Label, token: Token);

    /// Copies bytes out now and sends the copy. The run does not wait for it.
    fn send_copy(&mut self, transfer: Transfer, label: Label);

    /// Receives bytes. Report the end with `token`.
    fn recv(&mut self, transfer: Transfer, placement: Placement, label: Label, token: Token);
}

/// Each count is of steps from the lane's start.
#[derive(Clone, Copy, Default)]
struct Lane {
    sent: u32,
    posted: u32,
    received: u32,
    /// Bit i: step `received + i` has received.
    ahead: u32,
    open_sends: u32,
}

impl Lane {
    fn mark_received(&mut self, step: u32) {
        self.ahead |= 1 << (step - self.received);
        let run = self.ahead.trailing_ones();
        (self.received, self.ahead) = (self.received + run, self.ahead >> run);
    }
}

/// A schedule in progress.
pub struct Run {
    schedule: Schedule,
    /// Lanes before this one are finished.
    oldest: u64,
    lanes: [Lane; OPEN_LANES as usize],
}

impl Run {
    /// Nothing happens until [`Run::advance`].
    pub fn new(schedule: Schedule) -> Self {
        Self { schedule, oldest: 0, lanes: <_>::default() }
    }

    /// Records that a transfer has ended well. Follow it with [`Run::advance`].
    pub fn complete(&mut self, Token(token): Token) {
        let lane = &mut self.lanes[(token >> STEP_BITS) as usize % OPEN_LANES as usize];
        if token & RECEIVE == 0 {
            lane.open_sends -= 1;
        } else {
            lane.mark_received(token % (1 << STEP_BITS));
        }
    }

    /// Starts every transfer that has become safe. Returns whether the collective is finished.
    pub fn advance(&mut self, transport: &mut impl Transport) -> bool {
        let (lanes, steps) = (self.schedule.algorithm().lanes(), self.schedule.algorithm().steps());
        let mut index = self.oldest;
        while index < lanes.min(self.oldest + OPEN_LANES) {
            self.advance_lane(index, transport);
            let lane = &mut self.lanes[(index % OPEN_LANES) as usize];
            if index == self.oldest && (lane.sent, lane.received, lane.open_sends) == (steps, steps, 0) {
                *lane = Lane::default();
                self.oldest += 1;
            }
            index += 1;
        }
        self.oldest == lanes
    }

    fn advance_lane(&mut self, index: u64, transport: &mut impl Transport) {
        let algorithm = self.schedule.algorithm();
        let (steps, causal) = (algorithm.steps(), algorithm.discipline() == Discipline::Causal);
        let may_send = index < self.oldest + SENDING_LANES;
        let label = |step| Label(((index % (1 << LANE_BITS)) as u32) << STEP_BITS | step);
        let lane = &mut self.lanes[(index % OPEN_LANES) as usize];
        loop {
            if may_send && lane.sent < steps && lane.sent <= lane.received {
                let label = label(lane.sent);
                match algorithm.step(index, lane.sent).send {
                    Some(transfer) if causal => {
                        lane.open_sends += 1;
                        transport.send(transfer, label, Token(label.0));
                    }
                    Some(transfer) => transport.send_copy(transfer, label),
                    None => {}
                }
                lane.sent += 1;
            } else if lane.posted < if causal { steps.min(lane.received + LOOKAHEAD) } else { lane.sent } {
                let label = label(lane.posted);
                match algorithm.step(index, lane.posted).recv {
                    Some((transfer, placement)) => {
                        transport.recv(transfer, placement, label, Token(label.0 | RECEIVE))
                    }
                    None => lane.mark_received(lane.posted),
                }
                lane.posted += 1;
            } else {
                return;
            }
        }
    }
}
