//! Groups and endpoints with the settings that other implementations need.

use super::*;
use uet_core::wire::{Headers, Pds, Ses};

#[test]
fn a_group_without_extensions_sends_only_standard_packets_and_is_exact() {
    let (mut config, folder) = (config(3), tempfile::tempdir().unwrap());
    (config.extensions, config.has_crc, config.payload) = (false, false, Some(2048));
    config.capture = Some(folder.path().join("{rank}"));
    config.impairment = Some("loss=2%,trim=2%,reorder=5%".parse().unwrap());
    ranks(&config, |group| [1, 5000, 1_000_000].map(|count| check_allreduce(&group, count)));
    let (mut longest, mut retransmissions) = (0, 0);
    for (_, packet) in captured(&folder.path().join("0")) {
        match Headers::parse(&packet) {
            Ok((Headers { pds: Pds::Request(request), ses: Ses::Request(ses), .. }, payload)) => {
                assert!(!request.with_credit && ses.message_id != 0);
                (longest, retransmissions) =
                    (longest.max(payload.len()), retransmissions + u32::from(request.retx));
            }
            Ok((Headers { pds: Pds::Control(control), .. }, _)) => {
                assert!(["CLEAR_CMD", "CLOSE_CMD", "CLOSE_REQ"].contains(&control.ctl_type.name().unwrap()))
            }
            _ => {}
        }
    }
    // A trailer would count as payload here.
    assert!(longest == 2048 && retransmissions > 0);
}

#[test]
fn ranks_that_differ_in_them_are_named() {
    let changes: [(fn(&mut Config), _); 3] = [
        (|config| config.extensions = false, "UET_EXTENSIONS=0"),
        (|config| config.has_crc = false, "UET_PROTECT=none"),
        (|config| config.payload = Some(1024), "UET_PAYLOAD=1024"),
    ];
    for (change, setting) in changes {
        let mut configs = [0, 1].map({
            let config = config(2);
            move |rank| as_rank(&config, rank)
        });
        change(&mut configs[1]);
        for error in threads(2, |rank| Communicator::join(&configs[rank as usize]).unwrap_err()) {
            assert_says(&error, ErrorKind::Rendezvous, &["rank 1 has", setting]);
        }
    }
}
