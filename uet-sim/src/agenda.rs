//! What happens next.

use crate::Picos;
use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};

/// Enough for full packets, ACKs and grants to have one each.
const PORT_LANES: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Alarm {
    /// A port has sent the last bit of a frame.
    PortFree(u32),
    /// A host's timer.
    Host(u32),
    /// A reliable connection's.
    Connection(u32),
    /// A flow's start time.
    Release(u32),
}

pub(crate) enum Event<F> {
    /// A frame has crossed the link of this port.
    Arrival(u32, F),
    Alarm(Alarm),
}

/// Things that take equally long end in the order they began, so each such time can have a plain
/// queue. That keeps nearly all events out of the heap.
struct Lanes<T> {
    delays: Vec<Picos>,
    /// The time of each queue's first item.
    fronts: Vec<Picos>,
    queues: Vec<VecDeque<(Picos, T)>>,
}

impl<T> Lanes<T> {
    fn new() -> Self {
        Self { delays: Vec::new(), fronts: Vec::new(), queues: Vec::new() }
    }

    /// Gives the item back if that would take more than `most` lanes.
    fn push(&mut self, now: Picos, delay: Picos, item: T, most: usize) -> Option<T> {
        let lane = self
            .delays
            .iter()
            .position(|&it| it == delay)
            .or_else(|| self.queues.iter().position(VecDeque::is_empty));
        let lane = match lane {
            Some(lane) => lane,
            None if self.queues.len() == most => return Some(item),
            None => {
                self.delays.push(delay);
                self.fronts.push(Picos::MAX);
                self.queues.push(VecDeque::new());
                self.queues.len() - 1
            }
        };
        (self.delays[lane], self.fronts[lane]) = (delay, self.fronts[lane].min(now + delay));
        self.queues[lane].push_back((now + delay, item));
        None
    }

    /// The earliest time, and its lane.
    fn peek(&self) -> (Picos, usize) {
        self.fronts
            .iter()
            .zip(0..)
            .fold((Picos::MAX, 0), |first, (&at, lane)| if at < first.0 { (at, lane) } else { first })
    }

    fn pop(&mut self, lane: usize) -> Option<T> {
        let (_, item) = self.queues.get_mut(lane)?.pop_front()?;
        self.fronts[lane] = self.queues[lane].front().map_or(Picos::MAX, |next| next.0);
        Some(item)
    }
}

pub(crate) struct Agenda<F> {
    sending: Lanes<u32>,
    crossing: Lanes<(u32, F)>,
    alarms: BinaryHeap<Reverse<(Picos, Alarm)>>,
}

impl<F> Default for Agenda<F> {
    fn default() -> Self {
        Self { sending: Lanes::new(), crossing: Lanes::new(), alarms: BinaryHeap::new() }
    }
}

impl<F> Agenda<F> {
    pub fn set(&mut self, at: Picos, alarm: Alarm) {
        self.alarms.push(Reverse((at, alarm)));
    }

    pub fn occupy(&mut self, now: Picos, time: Picos, port: u32) {
        if self.sending.push(now, time, port, PORT_LANES).is_some() {
            self.set(now + time, Alarm::PortFree(port));
        }
    }

    pub fn launch(&mut self, now: Picos, delay: Picos, port: u32, frame: F) {
        self.crossing.push(now, delay, (port, frame), usize::MAX);
    }

    /// At one time, alarms come before arrivals.
    #[inline]
    pub fn pop(&mut self) -> Option<(Picos, Event<F>)> {
        let (sent, crossed) = (self.sending.peek(), self.crossing.peek());
        if self.alarms.peek().is_some_and(|alarm| alarm.0.0 <= sent.0.min(crossed.0)) {
            self.alarms.pop().map(|Reverse((at, alarm))| (at, Event::Alarm(alarm)))
        } else if sent.0 <= crossed.0 {
            self.sending.pop(sent.1).map(|port| (sent.0, Event::Alarm(Alarm::PortFree(port))))
        } else {
            self.crossing.pop(crossed.1).map(|(port, frame)| (crossed.0, Event::Arrival(port, frame)))
        }
    }
}
