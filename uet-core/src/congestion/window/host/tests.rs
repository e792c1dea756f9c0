use super::*;

const PACKET: u64 = 4096;
const BASE: Nanos = 100 * MICROSECOND;

struct Flow {
    nscc: HostWindow,
    now: Nanos,
}

impl Flow {
    fn new() -> Self {
        let mut flow = Self { nscc: HostWindow::new(PACKET, 4 << 20), now: 0 };
        flow.nscc.on_ack(0, AckEvent { rtt: Some(BASE), ..<_>::default() });
        flow
    }

    /// Acknowledges a full window per round trip, and returns the window after them.
    fn rounds(&mut self, rounds: u32, delay: Nanos, ack: AckEvent) -> u64 {
        for _ in 0..rounds {
            let in_flight = self.nscc.window();
            let packets = in_flight / PACKET;
            for _ in 0..packets {
                self.now += (BASE + delay) / packets;
                self.nscc
                    .on_ack(self.now, AckEvent { bytes: PACKET, in_flight, rtt: Some(BASE + delay), ..ack });
            }
        }
        self.nscc.window()
    }
}

#[test]
fn an_empty_path_is_filled_within_ten_round_trips() {
    assert_eq!(Flow::new().rounds(10, 0, AckEvent::default()), 4 << 20);
}

#[test]
fn an_unused_window_does_not_grow() {
    let mut flow = Flow::new();
    for now in 0..1000 {
        flow.nscc
            .on_ack(now, AckEvent { bytes: PACKET, in_flight: PACKET, rtt: Some(BASE), ..<_>::default() });
    }
    assert_eq!(flow.nscc.window(), 256 << 10);
}

#[test]
fn lasting_delay_cuts_without_marks_but_a_pause_does_not() {
    let mut flow = Flow::new();
    let before = flow.nscc.window();
    let after_pause = AckEvent { bytes: before, in_flight: before, rtt: Some(SECOND), ..<_>::default() };
    flow.now = SECOND;
    flow.nscc.on_ack(flow.now, after_pause);
    assert_eq!(flow.nscc.window(), before);
    assert_eq!(flow.rounds(20, 8 * MILLISECOND, AckEvent::default()), 128 << 10);
}

#[test]
fn marks_cut_only_together_with_delay() {
    let marked = AckEvent { marked: true, ..<_>::default() };
    assert_eq!(Flow::new().rounds(5, 0, marked), 256 << 10);
    assert_eq!(Flow::new().rounds(20, MILLISECOND, marked), PACKET);
}

#[test]
fn one_loss_costs_a_packet_and_a_lost_window_costs_all() {
    let mut flow = Flow::new();
    flow.nscc.on_loss(0, PACKET, 256 << 10, BASE);
    assert_eq!(flow.nscc.window(), (256 << 10) - PACKET);
    (1..=25).for_each(|step| flow.nscc.on_loss(step * BASE / 25, PACKET, 128 << 10, BASE));
    assert_eq!(flow.nscc.window(), PACKET);
}

#[test]
fn a_penalty_halves_the_window_until_it_is_restored() {
    let mut flow = Flow::new();
    assert_eq!(flow.rounds(1, 0, AckEvent { penalty: 64, ..<_>::default() }), 128 << 10);
    flow.nscc.on_ack(flow.now, AckEvent { restore: true, ..<_>::default() });
    assert_eq!(flow.nscc.window(), 256 << 10);
}
