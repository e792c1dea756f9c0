use super::*;

const PACKET: u64 = 4096;
const BASE: Nanos = 100 * MICROSECOND;

struct Flow {
    window: GeneralWindow,
    now: Nanos,
}

impl Flow {
    fn new() -> Self {
        let mut flow = Self {
            window: GeneralWindow::new(
                PACKET,
                &Config { max_window: 4 << 20, max_queued: 4 << 20, ..<_>::default() },
            ),
            now: 0,
        };
        flow.window.on_ack(0, AckEvent { rtt: Some(BASE), ..<_>::default() });
        flow
    }

    /// Acknowledges a full window per round trip, and returns the window after them.
    fn rounds(&mut self, rounds: u32, delay: Nanos, ack: AckEvent) -> u64 {
        for _ in 0..rounds {
            let in_flight = self.window.window();
            let packets = in_flight / PACKET;
            for _ in 0..packets {
                self.now += (BASE + delay) / packets;
                self.window
                    .on_ack(self.now, AckEvent { bytes: PACKET, in_flight, rtt: Some(BASE + delay), ..ack });
            }
        }
        self.window.window()
    }

    /// The same with no delay, where `lost` says how many of a round's packets vanish.
    fn lossy_rounds(&mut self, rounds: u32, lost: impl Fn(u64) -> u64) -> u64 {
        for _ in 0..rounds {
            let in_flight = self.window.window();
            let packets = in_flight / PACKET;
            for index in 0..packets {
                self.now += BASE / packets;
                if (index + 1) * lost(packets) / packets > index * lost(packets) / packets {
                    let sent_at = self.now.saturating_sub(BASE);
                    self.window.on_loss(
                        self.now,
                        LossEvent { size: PACKET, sent_at, in_flight, rtt: BASE, trim: None },
                    );
                } else {
                    self.window.on_ack(
                        self.now,
                        AckEvent { bytes: PACKET, in_flight, rtt: Some(BASE), ..<_>::default() },
                    );
                }
            }
        }
        self.window.window()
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
        flow.window
            .on_ack(now, AckEvent { bytes: PACKET, in_flight: PACKET, rtt: Some(BASE), ..<_>::default() });
    }
    assert_eq!(flow.window.window(), 256 << 10);
}

#[test]
fn lasting_delay_cuts_without_marks_but_a_pause_does_not() {
    let mut flow = Flow::new();
    let before = flow.window.window();
    let after_pause = AckEvent { bytes: before, in_flight: before, rtt: Some(SECOND), ..<_>::default() };
    flow.now = SECOND;
    flow.window.on_ack(flow.now, after_pause);
    assert!(flow.window.window() >= before);
    // A bottleneck that takes 10 us for each packet holds the target's 2 ms in 200 packets.
    for _ in 0..100 {
        flow.rounds(1, flow.window.window() / PACKET * 10 * MICROSECOND, AckEvent::default());
    }
    assert!((150..250).contains(&(flow.window.window() / PACKET)), "{}", flow.window.window());
}

#[test]
fn marks_cut_only_together_with_delay() {
    let marked = AckEvent { marked: true, ..<_>::default() };
    assert_eq!(Flow::new().rounds(5, 0, marked), 256 << 10);
    assert_eq!(Flow::new().rounds(20, MILLISECOND, marked), 2 * PACKET);
}

#[test]
fn random_loss_leaves_the_window_and_overflow_cuts_it_to_fit() {
    assert!(Flow::new().lossy_rounds(200, |packets| packets / 10) > 2 << 20);
    let window = Flow::new().lossy_rounds(200, |packets| packets.saturating_sub(20));
    assert!((14..=28).contains(&(window / PACKET)), "{window}");
}

#[test]
fn a_penalty_halves_the_window_until_it_is_restored() {
    let mut flow = Flow::new();
    assert_eq!(flow.rounds(1, 0, AckEvent { penalty: 64, ..<_>::default() }), 128 << 10);
    flow.window.on_ack(flow.now, AckEvent { restore: true, ..<_>::default() });
    assert_eq!(flow.window.window(), 256 << 10);
}
