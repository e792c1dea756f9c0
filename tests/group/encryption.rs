//! Groups and endpoints with a key file.

use super::*;
use std::collections::HashSet;
use std::io::Write;
use std::net::{SocketAddr, UdpSocket};
use tempfile::NamedTempFile;
use uet::{Endpoint, Matching};
use uet_core::wire::Pds;

const MARK: [u8; 16] = *b"plain as the day";

fn key_file(byte: u8) -> NamedTempFile {
    let mut file = NamedTempFile::new().unwrap();
    file.write_all(&[byte; 32]).unwrap();
    file
}

fn keyed(size: u32, key: &NamedTempFile) -> Config {
    let mut config = config(size);
    config.key_file = Some(key.path().into());
    config
}

/// What rank 0 sent and received in a job of two ranks on one IP.
fn job(key: Option<&NamedTempFile>) -> Vec<(SocketAddr, Vec<u8>)> {
    let (mut config, folder) = (config(2), tempfile::tempdir().unwrap());
    (config.key_file, config.capture) = (key.map(|it| it.path().into()), Some(folder.path().join("{rank}")));
    ranks(&config, |group| group.broadcast(&mut MARK.repeat(10_000), 0).unwrap());
    captured(&folder.path().join("0"))
}

#[test]
fn a_capture_shows_no_payload_and_no_key_meets_a_nonce_twice() {
    let has_mark =
        |packets: &[(_, Vec<u8>)]| packets.iter().any(|it| it.1.windows(16).any(|bytes| bytes == MARK));
    assert!(has_mark(&job(None)));
    let key = key_file(1);
    // The data's first bytes are the same in every packet, so a key stream that came twice would show.
    let mut streams = HashSet::new();
    for packets in [job(Some(&key)), job(Some(&key))] {
        assert!(!has_mark(&packets));
        let mut nonces = HashSet::new();
        for (_, packet) in &packets {
            let Ok(Pds::Tss(tss)) = Pds::parse(packet) else { panic!("a packet in the clear") };
            assert!(nonces.insert((tss.ssi, tss.tsc)));
            assert!(packet.len() < 1000 || streams.insert(packet[500..532].to_vec()));
        }
        // Both ranks of both jobs count from 0, so only their keys keep them apart.
        assert!(nonces.contains(&(0, 0)) && nonces.iter().any(|nonce| nonce.0 == 1));
    }
    assert!(streams.len() > 40);
}

#[test]
fn trimming_loss_and_key_rotation_leave_sums_exact() {
    let (first, second, third) = (key_file(1), key_file(2), key_file(3));
    let mut config = keyed(3, &first);
    (config.impairment, config.engines) = (Some("trim=5%,loss=1%,dup=2%,corrupt=1%".parse().unwrap()), 2);
    ranks(&config, |group| {
        for key in [&second, &first] {
            let pending = group.allreduce_async(values(group.rank(), 1 << 20), ReduceOp::Sum);
            group.rotate_key(key.path()).unwrap();
            assert!(pending.wait().unwrap() == sums(3, 1 << 20));
        }
        let error =
            group.rotate_key(if group.rank() == 2 { third.path() } else { second.path() }).unwrap_err();
        assert_says(&error, ErrorKind::Mismatch, &["another new key"]);
        check_allreduce(&group, 100_000);
        let counters = group.counters();
        assert!(counters.trim_nacks > 0 && counters.unauthentic > 0 && counters.replays > 0, "{counters:?}");
    });
    ranks(&super::config(1), |group| assert!(group.rotate_key(first.path()).is_err()));
}

#[test]
fn ranks_with_different_keys_or_none_fail_at_start_up() {
    let (ours, theirs) = (key_file(1), key_file(2));
    for (other, words) in
        [(Some(theirs.path()), "rank 1 has a different key"), (None, "rank 1 has UET_KEY_FILE unset")]
    {
        let base = keyed(2, &ours);
        threads(2, |rank| {
            let mut config = as_rank(&base, rank);
            if rank == 1 {
                config.key_file = other.map(Into::into);
            }
            assert_says(&Communicator::join(&config).unwrap_err(), ErrorKind::Rendezvous, &[words]);
        });
    }
    let short = NamedTempFile::new().unwrap();
    let error = Communicator::join(&as_rank(&keyed(1, &short), 0)).unwrap_err();
    assert_says(&error, ErrorKind::Invalid, &["32 to 4096 bytes", "/dev/urandom"]);
}

#[test]
fn altered_forged_and_replayed_packets_are_dropped_and_counted() {
    let (key, capture) = (key_file(1), NamedTempFile::new().unwrap());
    let mut config = keyed(2, &key);
    let b = Endpoint::bind([127, 0, 0, 1].into(), &config).unwrap();
    config.capture = Some(capture.path().into());
    let a = Endpoint::bind([127, 0, 0, 1].into(), &config).unwrap();
    let (theirs, _) = (a.address(), b.add_peer(a.address()).unwrap());
    a.send(a.add_peer(b.address()).unwrap(), None, &MARK).unwrap();
    b.recv(Matching::untagged(), &mut [0; 16]).unwrap();
    // Its ports are now free to send from.
    drop(a);
    let sent: Vec<_> =
        captured(capture.path()).into_iter().filter(|it| theirs.entropy_of(it.0).is_some()).collect();
    for (source, packet) in &sent {
        let mut altered = packet.clone();
        altered[20] ^= 1;
        let mut forged = [&packet[16..28], &[0; 64]].concat();
        uet_core::wire::trailer::Encapsulation::Udp { source: *source, destination: b.address().listening() }
            .seal(&mut forged);
        let socket = UdpSocket::bind(source).unwrap();
        socket2::SockRef::from(&socket).set_tos_v4(u32::from(config.dscp.trimmed) << 2).unwrap();
        socket.send_to(&forged, b.address().listening()).unwrap();
        socket2::SockRef::from(&socket).set_tos_v4(0).unwrap();
        [packet, &altered, &forged]
            .iter()
            .for_each(|bytes| _ = socket.send_to(bytes, b.address().listening()).unwrap());
    }
    let count = sent.len() as u64;
    wait_until(|| (b.counters().replays, b.counters().unauthentic) == (count, 3 * count));
    assert!(count >= 2 && b.peek(Matching::untagged()).unwrap().is_none());
}
