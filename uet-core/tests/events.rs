//! The `tracing` events. They have a process to themselves, since a subscriber is global.

use std::io::Write;
use std::sync::Mutex;
use uet_core::{Congestion, Matching, PeerId, Placement};
use uet_testkit::{Fate, Network};

static LOG: Mutex<Vec<u8>> = Mutex::new(Vec::new());

struct Capture;

impl Write for Capture {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        LOG.lock().unwrap().write(bytes)
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

#[test]
fn pdcs_losses_windows_and_deaths_are_traced() {
    tracing_subscriber::fmt().with_max_level(tracing::Level::TRACE).with_writer(|| Capture).init();
    let mut net = Network::new(2, &uet_testkit::config(Congestion::Both), 1);
    let mut count = 0;
    net.rule = Box::new(move |packet| {
        count += u32::from(packet.is_data());
        match count {
            30 if packet.is_data() => Fate::Drop,
            60 if packet.is_data() => Fate::Trim,
            _ => Fate::Deliver,
        }
    });
    let sent = net.send(0, PeerId(1), None, vec![0; 200_000]);
    net.finish(sent);
    net.run_for(40_000_000_000);
    net.rule = Box::new(|_| Fate::Drop);
    let receive = net.recv(0, Matching::untagged().from(PeerId(1)), Vec::new(), Placement::Copy);
    assert_eq!(net.failure(receive).peer(), Some(PeerId(1)));

    let log = String::from_utf8(LOG.lock().unwrap().clone()).unwrap();
    let events: [&[&str]; 7] = [
        &["DEBUG", "PDC opened", "peer=1", "pdc=", "psn="],
        &["DEBUG", "PDC accepted", "peer=0"],
        &["DEBUG", "PDC closed", "peer=1"],
        &["DEBUG", "peer given up", "PeerSilent"],
        &["TRACE", "packet lost", "psn=", "entropy=", "overtaken"],
        &["TRACE", "packet lost", "trimmed"],
        &["TRACE", "window changed", "window="],
    ];
    for words in events {
        assert!(
            log.lines().any(|line| words.iter().all(|word| line.contains(word))),
            "no {words:?} in\n{log}"
        );
    }
}
