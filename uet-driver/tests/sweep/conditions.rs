//! What one network of the sweep is like, and what a transport could make of it.

use uet_core::{Congestion, Nanos};
use uet_testkit::{MILLISECOND, Rng};

pub const MICROSECOND: Nanos = 1_000;
/// What a stock Linux socket holds, and one with `rmem_max` raised.
pub const STOCK_BUFFER: usize = 156 << 10;
pub const LARGE_BUFFER: usize = 3 << 20;
/// Ethernet, IP and UDP.
pub const FRAMING: usize = 46;
/// Larger networks cost more time than they teach, and reach the limit of 4,096 unacknowledged packets.
const MAX_PACKETS_IN_TRANSIT: u64 = 800;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Overflow {
    Drop,
    Trim,
}

/// Two hosts, and equal paths between them that are chosen by a hash, apart for each direction.
#[derive(Clone, Copy, Debug)]
pub struct Conditions {
    /// Of each path.
    pub mbit: u64,
    pub round_trip: Nanos,
    pub mtu: usize,
    /// The bytes that each path can queue.
    pub queue: u64,
    pub marks: bool,
    pub overflow: Overflow,
    /// Each packet is delayed by up to this much more, which reorders them.
    pub jitter: Nanos,
    /// A fifth of the way through, the round trip grows by this much, as on a new route or a busier host.
    pub added_delay: Nanos,
    /// The percentage of packets that are lost, in runs of this mean length.
    pub loss: f64,
    pub loss_run: f64,
    pub paths: usize,
    /// How many paths die a fifth of the way through, and whether they then keep healing and dying.
    pub dead_paths: usize,
    pub flapping: bool,
    /// Each host stops for this long, in every twenty times as long.
    pub pause: Nanos,
    pub receive_buffer: usize,
    /// A TCP flow with CUBIC shares the path.
    pub rival: bool,
    pub both_ways: bool,
    pub congestion: Congestion,
}

impl Conditions {
    /// One path with no fault, whose queue holds a round trip.
    pub fn plain(mbit: u64, round_trip: Nanos) -> Self {
        Self {
            mbit,
            round_trip,
            mtu: 1500,
            queue: (mbit * round_trip / 8000).max(256 << 10),
            marks: false,
            overflow: Overflow::Drop,
            jitter: 0,
            added_delay: 0,
            loss: 0.0,
            loss_run: 1.0,
            paths: 1,
            dead_paths: 0,
            flapping: false,
            pause: 0,
            receive_buffer: LARGE_BUFFER,
            rival: false,
            both_ways: false,
            congestion: Congestion::Both,
        }
    }

    pub fn random(seed: u64) -> Self {
        let rng = &mut Rng::new(seed);
        loop {
            let it = Self::draw(rng);
            if it.bytes_in_transit() / it.mtu as u64 <= MAX_PACKETS_IN_TRANSIT {
                return it;
            }
        }
    }

    fn draw(rng: &mut Rng) -> Self {
        let round_trip = MICROSECOND * rng.pick(&[5, 30, 200, 1000, 5000, 20_000, 50_000, 100_000]);
        let mut it = Self::plain(rng.pick(&[10, 50, 200, 1000, 10_000, 25_000]), round_trip);
        it.mtu = rng.pick(&[1500, 1500, 9000]);
        // A host sends in bursts, so a fast link's queue is never as short as a slow one's can be.
        let least_queue = (8 * it.mtu as u64).max(it.mbit.min(10_000) * 16);
        it.queue = (it.bytes_in_transit() * rng.pick(&[1, 2, 4, 16]) / 4)
            .max(least_queue * rng.pick(&[1, 1, 4, 16]));
        it.marks = rng.chance(25);
        it.overflow = rng.pick(&[Overflow::Drop, Overflow::Drop, Overflow::Drop, Overflow::Trim]);
        it.congestion = rng.pick(&[
            Congestion::Both,
            Congestion::Both,
            Congestion::Both,
            Congestion::Nscc,
            Congestion::Rccc,
        ]);
        if round_trip >= 5 * MILLISECOND && rng.chance(30) {
            // TCP gives way to any loss and to reordering, so a fair share is defined only without them.
            return Self { rival: true, marks: false, overflow: Overflow::Drop, ..it };
        }
        it.jitter = round_trip * rng.pick(&[0, 0, 1, 4, 16]) / 8;
        (it.loss, it.loss_run) = (rng.pick(&[0.0, 0.0, 0.1, 1.0, 3.0, 10.0]), rng.pick(&[1.0, 1.0, 4.0]));
        it.paths = rng.pick(&[1, 1, 2, 4, 4]);
        it.dead_paths = rng.below(it.paths as u64) as usize;
        it.flapping = rng.chance(30) && it.dead_paths > 0;
        it.pause = rng.pick(&[0, 0, MILLISECOND, 4 * MILLISECOND]);
        it.receive_buffer = rng.pick(&[LARGE_BUFFER, LARGE_BUFFER, STOCK_BUFFER]);
        it.both_ways = rng.chance(30);
        it
    }

    /// The bandwidth-delay product of all paths, with the jitter.
    pub fn bytes_in_transit(&self) -> u64 {
        self.paths as u64 * self.mbit * (self.round_trip + self.jitter) / 8000
    }

    pub fn sending_time(&self, bytes: u64) -> Nanos {
        bytes * 8000 / self.mbit
    }

    /// A round trip with the worst jitter and a full queue.
    pub fn slowest_round_trip(&self) -> Nanos {
        self.round_trip + 2 * self.jitter + self.sending_time(self.queue)
    }

    /// Long enough for the transport to settle.
    pub fn duration(&self) -> Nanos {
        let round_trips = if self.rival || self.dead_paths > 0 || self.loss_run > 1.0 { 300 } else { 120 };
        let packets = self.sending_time(6000 * self.mtu as u64);
        (round_trips * (self.round_trip + self.jitter))
            .max(packets)
            .max(20 * self.slowest_round_trip())
            .max(40 * self.pause)
            .max(20 * MILLISECOND)
    }

    /// The bits per second that the paths which always work deliver, while both hosts run.
    pub fn capacity(&self) -> f64 {
        let running = if self.pause > 0 { 0.9 } else { 1.0 };
        let paths = (self.paths - self.dead_paths) as f64 * self.mbit as f64 * 1e6;
        // What arrives while a host is busy or paused, or is held up by jitter, must fit the socket.
        let held = (self.pause + 2 * self.jitter).max((2 * self.round_trip).min(100 * MICROSECOND));
        let socket = 8e9 * self.receive_buffer as f64 / held as f64;
        paths.min(socket) * (1.0 - self.loss / 100.0) * running
    }
}
