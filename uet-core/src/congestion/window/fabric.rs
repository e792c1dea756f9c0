//! NSCC for known links that mark. The rules are the specification's, except where a constant says otherwise.

use super::{AckEvent, LossEvent};
use crate::{Fabric, Nanos, Trim};

/// Increases are in packets per round trip, on a network with this bandwidth-delay product.
const REFERENCE_BDP: f64 = 150_000.0;
/// The queueing delay aimed for, in round trips. It is one where queues drop, since they are longer.
const TARGET_WITH_TRIMMING: f64 = 0.75;
const PROPORTIONAL_INCREASE: f64 = 3.5;
const FAIR_INCREASE: f64 = 5.0;
const PERIODIC_INCREASE: f64 = 0.15;
/// Ours: a marked packet that met a short queue also earns some. Without it, flows that share a
/// marking link never converge.
const MARKED_INCREASE: f64 = 3.0;
/// Ours: below this many packets the increases shrink with the window, or an incast would leap into trimming.
const FULL_GAIN_PACKETS: f64 = 8.0;
/// Ours: twice the specification's scale, from a quarter of a round trip of delay rather than none,
/// so that a link is refilled soon after other flows end.
const FAST_INCREASE: f64 = 0.6;
const NO_QUEUE: f64 = 0.25;
/// Ours: half the specification's, which empties the queue when all flows cut at once.
const DECREASE_GAIN: f64 = 0.4;
const MIN_DECREASE_FACTOR: f64 = 0.5;
/// Quick adapt fires when less than this part of the largest window got through.
const POOR_DELIVERY: f64 = 1.0 / 8.0;

/// Ours: the specification stops at one packet, which overflows any queue in a large incast. Below
/// two packets the window moves by small factors, and below one it is kept by pausing between packets.
mod sparse {
    pub const BELOW_PACKETS: f64 = 2.0;
    /// With a longer pause than this makes, the link idles once the other senders have finished.
    pub const MIN_PACKETS: f64 = 0.25;
    /// Growth for each packet delivered: in all cases, on an empty path, and when there is no queue at all.
    pub const GROWTH: [f64; 3] = [0.02, 0.1, 1.0];
    /// Packets added as well, which favours the smallest windows.
    pub const FAIR_PACKETS: f64 = 0.005;
    /// The cut for a loss, times the number in a row.
    pub const CUT: f64 = 0.05;
    pub const MIN_FACTOR: f64 = 0.6;
}

/// Bytes and nanoseconds.
pub(crate) struct FabricWindow {
    window: f64,
    packet: f64,
    ceiling: f64,
    /// What an increase of one packet is scaled to.
    gain: f64,
    /// Switches are known to trim; and to do that or mark.
    trims: bool,
    signals: bool,
    has_credit: bool,
    last_was_marked: bool,
    target: f64,
    configured_rtt: f64,
    base_rtt: f64,
    average_delay: f64,
    /// Bytes acknowledged in a row that met no queue.
    unqueued: f64,
    losses_in_a_row: f64,
    last_decrease: Nanos,
    last_sent: Nanos,
    saved_window: Option<f64>,
    quick: QuickAdapt,
}

#[derive(Default)]
struct QuickAdapt {
    period_ends: Option<Nanos>,
    delivered: f64,
    lost: f64,
    has_cause: bool,
    /// Bytes sent before it last fired, whose bad news is old.
    stale: u64,
}

impl FabricWindow {
    pub fn new(fabric: &Fabric, packet: u64, ceiling: u64, has_credit: bool) -> Self {
        let (ceiling, rtt) = (ceiling.max(packet) as f64, fabric.rtt() as f64);
        Self {
            window: ceiling,
            packet: packet as f64,
            ceiling,
            gain: packet as f64 * fabric.bdp() as f64 / REFERENCE_BDP,
            trims: fabric.trims,
            signals: fabric.trims,
            has_credit,
            last_was_marked: false,
            target: if fabric.trims { TARGET_WITH_TRIMMING * rtt } else { rtt },
            configured_rtt: rtt,
            base_rtt: rtt,
            average_delay: 0.0,
            unqueued: 0.0,
            losses_in_a_row: 0.0,
            last_decrease: 0,
            last_sent: 0,
            saved_window: None,
            quick: QuickAdapt::default(),
        }
    }

    pub fn window(&self) -> u64 {
        self.window as u64
    }

    pub fn allows(&self, now: Nanos, in_flight: u64) -> bool {
        match self.release_time() {
            Some(release) => in_flight == 0 && release <= now,
            None => in_flight as f64 + self.packet <= self.window,
        }
    }

    pub fn release_time(&self) -> Option<Nanos> {
        let gap = || (self.base_rtt + self.target) * self.packet / self.window;
        (self.window < self.packet).then(|| self.last_sent + gap() as Nanos)
    }

    pub fn on_transmit(&mut self, now: Nanos) {
        self.last_sent = now;
    }

    pub fn on_ack(&mut self, now: Nanos, mut ack: AckEvent) {
        // Until a switch has marked or trimmed, delay stands in for marks.
        self.signals |= ack.marked;
        ack.marked |= !self.signals && ack.rtt.is_some_and(|rtt| rtt as f64 > self.base_rtt + self.target);
        let (bytes, share) = (ack.bytes as f64, self.share(ack.bytes, ack.in_flight));
        self.quick.delivered += bytes;
        self.last_was_marked = ack.marked;
        self.quick.stale = self.quick.stale.saturating_sub(ack.bytes);
        if ack.penalty > 0 && self.quick.stale == 0 {
            self.saved_window.get_or_insert(self.window);
            self.scale(1.0 - share * f64::from(ack.penalty) / 128.0);
        } else if ack.restore {
            self.window = self.saved_window.take().unwrap_or(self.window);
        }
        let Some(rtt) = ack.rtt.map(|rtt| rtt as f64) else { return };
        self.base_rtt = self.base_rtt.min(rtt.max(1.0));
        let delay = rtt - self.base_rtt;
        // Late but unmarked is one slow path, or a queue that has since drained.
        let drained = !ack.marked && delay > self.target;
        self.average(share, if drained { self.base_rtt / 4.0 } else { delay });
        self.quick.has_cause |= delay > 4.0 * self.target && !self.has_credit;
        if self.adapt_quickly(now, ack.marked, ack.in_flight.saturating_sub(ack.bytes)) {
            return;
        }
        self.losses_in_a_row = 0.0;
        let room = 1.0 - delay / self.target;
        // With credit the last hop does not mark, and its queue is no business of the window's.
        let met_no_queue = !ack.marked && (self.has_credit || delay < NO_QUEUE * self.configured_rtt);
        self.unqueued = if met_no_queue { self.unqueued + bytes } else { 0.0 };
        let is_clear = self.unqueued > self.window.max(self.packet);
        if self.is_sparse() {
            let [always, on_empty_path, with_no_queue] = sparse::GROWTH;
            let growth = always
                + sparse::FAIR_PACKETS * self.packet / self.window
                + on_empty_path * if drained { 1.0 } else { room.max(-0.5) }
                + if room > 0.9 || is_clear { with_no_queue } else { 0.0 };
            return self.scale_sparse(1.0 + share * growth, false);
        }
        let packet = self.gain * (self.window / self.packet / FULL_GAIN_PACKETS).min(1.0) / self.window;
        let growth = match (ack.marked, room > 0.0) {
            (true, false) => {
                self.decrease(now);
                0.0
            }
            (true, true) => MARKED_INCREASE * room * packet,
            (false, _) if is_clear => FAST_INCREASE,
            (false, false) => FAIR_INCREASE * packet,
            (false, true) => PROPORTIONAL_INCREASE * room * packet,
        };
        // A window that is not used has not been tested.
        if ack.penalty == 0 && ack.in_flight as f64 + FULL_GAIN_PACKETS * self.packet >= self.window {
            self.scale(1.0 + share * (growth + PERIODIC_INCREASE * packet));
        }
    }

    pub fn on_trim(&mut self) {
        (self.trims, self.signals, self.target) = (true, true, TARGET_WITH_TRIMMING * self.configured_rtt);
    }

    pub fn on_loss(&mut self, now: Nanos, loss: LossEvent) {
        let may_be_in_fabric =
            self.last_was_marked || (!self.signals && self.average_delay > NO_QUEUE * self.configured_rtt);
        if loss.trim.is_none() && self.has_credit && !may_be_in_fabric {
            // A queue in the fabric would have marked first. This was the last hop, which is credit's business.
            return;
        }
        self.unqueued = 0.0;
        self.quick.stale = self.quick.stale.saturating_sub(loss.size);
        self.quick.lost += loss.size as f64;
        if loss.trim.is_some() {
            self.average(self.share(loss.size, loss.in_flight + loss.size), self.configured_rtt);
        }
        // Where queues trim, a packet that vanishes points to a dead link and not to load.
        self.quick.has_cause |= loss.trim.is_some() || !self.trims;
        if self.adapt_quickly(now, true, loss.in_flight) {
            return;
        }
        if !self.is_sparse() {
            self.window = (self.window - loss.size as f64).max(self.packet);
        } else if loss.in_flight == 0 {
            self.losses_in_a_row += 1.0;
            // Pausing risks an idle link. In an incast on the last hop, credit does better.
            let may_pause = loss.trim == Some(Trim::Fabric) || !self.has_credit;
            self.scale_sparse((1.0 - sparse::CUT * self.losses_in_a_row).max(sparse::MIN_FACTOR), may_pause);
        }
    }

    fn is_sparse(&self) -> bool {
        self.window < sparse::BELOW_PACKETS * self.packet
    }

    /// The part of a round trip's feedback that these bytes are.
    fn share(&self, bytes: u64, in_flight: u64) -> f64 {
        (bytes as f64 / self.window.max(in_flight as f64)).min(1.0)
    }

    fn average(&mut self, share: f64, delay: f64) {
        self.average_delay += share / 2.0 * (delay - self.average_delay);
    }

    fn scale(&mut self, factor: f64) {
        self.window = (self.window * factor).clamp(sparse::MIN_PACKETS * self.packet, self.ceiling);
    }

    fn scale_sparse(&mut self, factor: f64, may_pause: bool) {
        let stays_whole = self.window >= self.packet && !may_pause;
        self.scale(factor);
        if stays_whole {
            self.window = self.window.max(self.packet);
        }
    }

    /// Drops the window to what was delivered, if that was little. Returns whether the signal is spent.
    fn adapt_quickly(&mut self, now: Nanos, is_bad_news: bool, in_flight: u64) -> bool {
        if is_bad_news && self.quick.stale > 0 {
            return true;
        }
        if self.quick.period_ends.is_some_and(|ends| now < ends) {
            return false;
        }
        let period_ends = Some(now + (self.base_rtt + self.target) as Nanos);
        let ended = std::mem::replace(&mut self.quick, QuickAdapt { period_ends, ..<_>::default() });
        // A flow that shares its own link with many delivers little, and that is not the network's doing.
        let was_held_up = ended.delivered < ended.lost.max(in_flight as f64 / 2.0);
        let was_poor = was_held_up && ended.delivered < (POOR_DELIVERY * self.ceiling).min(self.window / 2.0);
        let fires = ended.period_ends.is_some() && ended.has_cause && was_poor && !self.is_sparse();
        self.quick.stale = if fires { in_flight } else { ended.stale };
        if fires {
            self.window = ended.delivered.max(self.packet);
        }
        fires
    }

    fn decrease(&mut self, now: Nanos) {
        if self.average_delay > self.target && (now - self.last_decrease) as f64 > self.base_rtt {
            self.scale(
                (1.0 - DECREASE_GAIN * (1.0 - self.target / self.average_delay)).max(MIN_DECREASE_FACTOR),
            );
            self.last_decrease = now;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PACKET: u64 = 4000;
    const RTT: Nanos = 12_000;

    fn window_of(packets: f64) -> FabricWindow {
        let window = FabricWindow::new(&Fabric::new(100_000_000_000, RTT), PACKET, 225_000, false);
        FabricWindow { window: packets * PACKET as f64, ..window }
    }

    /// The change, in packets, that a window of 20 sees over its first round trip of such ACKs.
    fn change(delay: Nanos, marked: bool) -> f64 {
        let mut window = FabricWindow { average_delay: delay as f64, ..window_of(20.0) };
        let ack = AckEvent {
            bytes: PACKET,
            in_flight: 20 * PACKET,
            rtt: Some(RTT + delay),
            marked,
            ..<_>::default()
        };
        (0..20).for_each(|_| window.on_ack(2 * RTT, ack));
        window.window / PACKET as f64 - 20.0
    }

    #[test]
    fn only_a_mark_with_delay_shrinks_the_window() {
        assert!((3.0..4.0).contains(&change(0, false)) && (4.0..5.5).contains(&change(RTT, false)));
        assert!((1.0..2.0).contains(&change(RTT * 3 / 8, true)));
        assert!((-4.0..-3.5).contains(&change(RTT * 3 / 2, true)));
    }

    #[test]
    fn heavy_trimming_takes_it_to_one_packet_at_once_and_then_below() {
        let mut window = window_of(50.0);
        let trim = |in_flight| LossEvent {
            size: PACKET,
            sent_at: 0,
            in_flight,
            rtt: RTT,
            trim: Some(Trim::LastHop),
        };
        [0, 2 * RTT].into_iter().for_each(|now| window.on_loss(now, trim(PACKET)));
        assert_eq!((window.window(), window.release_time()), (PACKET, None));
        (0..30).for_each(|_| window.on_loss(3 * RTT, trim(0)));
        window.on_transmit(0);
        let release = 4 * (RTT + RTT * 3 / 4);
        assert!(!window.allows(release - 1, 0) && window.allows(release, 0) && !window.allows(release, 1));
    }

    #[test]
    fn a_dead_link_costs_only_the_packets_it_lost() {
        let mut window = window_of(50.0);
        let loss = LossEvent { size: PACKET, sent_at: 0, in_flight: 0, rtt: RTT, trim: None };
        [0, 2 * RTT, 4 * RTT].into_iter().for_each(|now| window.on_loss(now, loss));
        assert_eq!(window.window(), 47 * PACKET);
    }
}
