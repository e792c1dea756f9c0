//! `uet decode`, on captures that are put together here byte by byte.

mod common;

use common::{Ended, run, uet};
use serde_json::{Value, json};
use std::io::Write;
use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;
use uet_core::wire::trailer::Encapsulation;
use uet_core::wire::{Headers, Pds, Psn, Request, Ses, SesRequest};

const ETHERNET: u32 = 1;
const RAW: u32 = 101;
const SECONDS: u32 = 1_700_000_000;
const PAYLOAD: usize = 128;
const DSCP_TRIMMED: u8 = 12;

/// A source and a destination. The port is not 4793, so only the CRC tells that this is UET.
#[derive(Clone, Copy)]
struct Path(&'static str, &'static str);
const V4: Path = Path("192.0.2.1:50000", "192.0.2.2:40000");
const V6: Path = Path("[2001:db8::1]:50000", "[2001:db8::2]:40000");

impl Path {
    fn ends(self) -> [SocketAddr; 2] {
        [self.0, self.1].map(|end| end.parse().unwrap())
    }

    /// Packet `psn` of a message of 100 packets. Its payload is that number, repeated.
    fn packet(self, psn: u8) -> Vec<u8> {
        let (mut pds, mut ses) = (Request::default(), SesRequest::default());
        (pds.psn, ses.som, ses.payload_length) = (Psn(psn.into()), psn == 0, PAYLOAD as u16);
        (ses.message_offset, ses.request_length) = (u32::from(psn) * PAYLOAD as u32, 100 * PAYLOAD as u32);
        let headers = Headers::new(Pds::Request(pds), Ses::Request(ses)).encode();
        let (mut packet, [source, destination]) =
            ([&headers, &[psn; PAYLOAD][..], &[0; 4]].concat(), self.ends());
        Encapsulation::Udp { source, destination }.seal(&mut packet);
        packet
    }

    /// An IP packet with the first `kept` bytes of a UDP datagram.
    fn ip_keeping(self, dscp: u8, kept: usize, payload: &[u8]) -> Vec<u8> {
        let [source, destination] = self.ends();
        let udp = [source.port(), destination.port(), 8 + payload.len() as u16, 0].map(u16::to_be_bytes);
        let length = |header: usize| ((header + kept) as u16).to_be_bytes();
        let header = match (source.ip(), destination.ip()) {
            (IpAddr::V4(from), IpAddr::V4(to)) => [
                &[0x45, dscp << 2][..],
                &length(20),
                &[0, 0, 0, 0, 64, 17, 0, 0],
                &from.octets(),
                &to.octets(),
            ]
            .concat(),
            (IpAddr::V6(from), IpAddr::V6(to)) => [
                &[0x60 | dscp >> 2, dscp << 6, 0, 0][..],
                &length(0),
                &[17, 64],
                &from.octets(),
                &to.octets(),
            ]
            .concat(),
            _ => unreachable!(),
        };
        [&header, udp.as_flattened(), &payload[..kept - 8]].concat()
    }

    fn ip(self, payload: &[u8]) -> Vec<u8> {
        self.ip_keeping(10, 8 + payload.len(), payload)
    }

    fn frames(self, count: u8) -> Vec<Vec<u8>> {
        (0..count).map(|psn| self.ip(&self.packet(psn))).collect()
    }
}

fn words(words: &[u32]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}

/// A file's header, then a record for each frame. Frame N comes N/4 seconds after the first.
type Format = fn(link: u32, frames: &[Vec<u8>]) -> Vec<Vec<u8>>;
const FORMATS: [Format; 2] = [pcap, pcapng];

fn pcap(link: u32, frames: &[Vec<u8>]) -> Vec<Vec<u8>> {
    snapped_pcap(link, 1 << 18, frames)
}

fn snapped_pcap(link: u32, snap: u32, frames: &[Vec<u8>]) -> Vec<Vec<u8>> {
    let records = frames.iter().zip(0..).map(|(frame, at)| {
        let (len, kept) = (frame.len() as u32, snap.min(frame.len() as u32));
        [&words(&[SECONDS + at / 4, at % 4 * 250_000, kept, len]), &frame[..kept as usize]].concat()
    });
    [words(&[0xA1B2_C3D4, 0x4_0002, 0, 0, snap, link])].into_iter().chain(records).collect()
}

fn pcapng(link: u32, frames: &[Vec<u8>]) -> Vec<Vec<u8>> {
    let block = |kind: u32, fields: &[u32], data: &[u8]| {
        let padding = vec![0; data.len().next_multiple_of(4) - data.len()];
        let len = (12 + 4 * fields.len() + data.len() + padding.len()) as u32;
        [&words(&[kind, len]), &words(fields), data, &padding, &words(&[len])].concat()
    };
    let header = [block(0x0A0D_0D0A, &[0x1A2B_3C4D, 1, !0, !0], &[]), block(1, &[link, 0], &[])].concat();
    let records = frames.iter().zip(0..).map(|(frame, at)| {
        let (micros, len) = (u64::from(SECONDS) * 1_000_000 + at * 250_000, frame.len() as u32);
        block(6, &[0, (micros >> 32) as u32, micros as u32, len, len], frame)
    });
    [header].into_iter().chain(records).collect()
}

#[track_caller]
fn decode(flags: &str, parts: &[Vec<u8>], status: i32) -> Ended {
    let mut file = tempfile::NamedTempFile::new().unwrap();
    file.write_all(&parts.concat()).unwrap();
    run(uet(&format!("decode {flags}")).arg(file.path()), status)
}

/// Each line of JSON in a few words: the PSN or "error", then the CRC and the notes.
fn outline(ended: &Ended) -> Vec<String> {
    let outline = |line: Value| {
        let first = line.get("error").map_or(line["fields"]["pds.psn"].to_string(), |_| "error".into());
        let notes = ["trimmed", "truncated"].into_iter().filter(|&note| line[note] == true);
        line["crc"].as_str().into_iter().chain(notes).fold(first, |text, word| text + " " + word)
    };
    ended.json().into_iter().map(outline).collect()
}

#[test]
fn every_format_link_type_and_ip_version_is_read() {
    for (path, ether_type) in [(V4, [8, 0]), (V6, [0x86, 0xDD])] {
        let links: [(u32, &[&[u8]]); 6] = [
            (ETHERNET, &[&[2; 12], &ether_type]),
            (ETHERNET, &[&[2; 12], &[0x81, 0, 0, 7], &ether_type]),
            (ETHERNET, &[&[2; 12], &[0x88, 0xA8, 0, 9, 0x81, 0, 0, 7], &ether_type]),
            (113, &[&[0, 4, 0, 1, 0, 6], &[2; 8], &ether_type]),
            (276, &[&ether_type, &[0, 0, 0, 0, 0, 2, 0, 1, 4, 6], &[2; 8]]),
            (RAW, &[]),
        ];
        for (link, header) in links {
            let frames: Vec<_> =
                path.frames(2).into_iter().map(|ip| [header.concat(), ip].concat()).collect();
            for format in FORMATS {
                let ended = decode("--json", &format(link, &frames), 0);
                assert_eq!(outline(&ended), ["0 ok", "1 ok"], "link {link}: {header:?}");
                let line = &ended.json()[1];
                let envelope = ["frame", "time", "source", "destination", "dscp"].map(|key| &line[key]);
                assert_eq!(json!(envelope), json!([2, f64::from(SECONDS) + 0.25, path.0, path.1, 10]));
                assert_eq!(line["fields"]["payload"], "01".repeat(PAYLOAD));
            }
        }
    }
}

#[test]
fn text_from_standard_input_has_a_line_for_each_packet() {
    let mut file = tempfile::NamedTempFile::new().unwrap();
    file.write_all(&pcap(RAW, &V4.frames(2)).concat()).unwrap();
    let text = run(uet("decode -").stdin(file.reopen().unwrap()), 0).stdout;
    let [_, line] = text.lines().collect::<Vec<_>>()[..] else { panic!("{text}") };
    assert!(line.starts_with("     2   0.250000 192.0.2.1:50000 > 192.0.2.2:40000 RUD_REQ psn 1 "), "{line}");
    assert!(line.ends_with("bytes 128-256 of 12800"), "{line}");
}

#[test]
fn other_traffic_is_skipped_and_flags_override_the_guesses() {
    let other = Path(V4.0, "192.0.2.2:53").ip(&V4.packet(5));
    let file = pcap(RAW, &[other, V4.ip(&V4.packet(1))]);
    let ended = decode("--json", &file, 0);
    assert_eq!(outline(&ended), ["1 ok"]);
    assert!(ended.stderr.contains("1 of 2 frames were not UET"), "{ended:?}");
    assert_eq!(outline(&decode("--json --port 53", &file, 0)), ["5 bad", "1 ok"]);
    assert_eq!(outline(&decode("--json --port 53 --protect none", &file, 0)), ["5", "1"]);
    assert_eq!(outline(&decode("--json --port 53 --protect crc", &file[..2], 0)), ["5 bad"]);
}

#[test]
fn merged_frames_are_split_even_around_a_damaged_packet() {
    // The first packet of a message does not give its own length; later ones do.
    for first in [0, 7] {
        for damaged in [None, Some(0), Some(1), Some(2)] {
            let mut packets = [0, 1, 2].map(|at| V4.packet(first + at));
            damaged.into_iter().for_each(|at: u8| packets[usize::from(at)][100] ^= 1);
            let crc = |at| if damaged == Some(at) { "bad" } else { "ok" };
            let ended = decode("--json", &pcap(RAW, &[V4.ip(&packets.concat())]), 0);
            assert_eq!(outline(&ended), [0, 1, 2].map(|at| format!("{} {}", first + at, crc(at))));
        }
    }
}

#[test]
fn trimmed_packets_are_marked_and_not_checked() {
    for path in [V4, V6] {
        let frames = [
            path.ip_keeping(DSCP_TRIMMED, 8 + 12, &path.packet(1)),
            path.ip_keeping(DSCP_TRIMMED, 8 + 80, &path.packet(2)),
            // A switch that corrects the UDP length; then a network that only re-marks.
            path.ip_keeping(DSCP_TRIMMED, 8 + 56, &path.packet(3)[..56]),
            path.ip_keeping(DSCP_TRIMMED, 8 + path.packet(4).len(), &path.packet(4)),
        ];
        let file = pcap(RAW, &frames);
        assert_eq!(outline(&decode("--json", &file, 0)), ["1 trimmed", "2 trimmed", "3 trimmed", "4 ok"]);
        assert!(decode("", &file, 0).stdout.contains("bytes 256-? of 12800 [trimmed]"));
    }
}

#[test]
fn a_short_snap_length_is_taken_for_neither_trimming_nor_damage() {
    for path in [V4, V6] {
        let file = snapped_pcap(
            RAW,
            110,
            &[path.ip(&path.packet(1)), path.ip_keeping(DSCP_TRIMMED, 128, &path.packet(2))],
        );
        assert!(decode("", &file, 0).stderr.contains("captured without their CRC; --port"));
        let ended = decode("--json --port 40000 --protect crc", &file, 0);
        assert_eq!(outline(&ended), ["1 truncated", "2 trimmed truncated"]);
        assert!(decode("--port 40000", &file, 0).stdout.contains("bytes 128-? of 12800 [truncated]"));
    }
}

#[test]
fn damaged_packets_are_reported_among_the_rest() {
    let mut frames = V4.frames(7);
    *frames[1].last_mut().unwrap() ^= 1;
    frames[2][28] = 0xFF; // A reserved PDS type.
    frames[3] = V4.ip(&V4.packet(3)[..30]);
    frames[4] = V4.ip(&[]);
    frames[5].truncate(10);
    let file = pcap(RAW, &frames);
    let expected = ["0 ok", "1 bad", "error bad", "error bad", "error bad", "error", "6 ok"];
    assert_eq!(outline(&decode("--json", &file, 0)), expected);
    let text = decode("", &file, 0).stdout;
    assert_eq!((text.matches("[bad crc]").count(), text.matches("error: ").count()), (4, 4), "{text}");
}

#[test]
fn decoding_resumes_after_damage_in_the_middle_of_a_file() {
    for format in FORMATS {
        for filler in [0, 0x5A, 0xFF] {
            let mut file = format(RAW, &V4.frames(5));
            file[2].fill(filler);
            file[3][..16].fill(filler);
            let ended = decode("--json", &file, 1);
            assert_eq!(outline(&ended), ["0 ok", "error", "3 ok", "4 ok"]);
            let [from, to] = [2, 4].map(|parts| file[..parts].concat().len());
            assert!(ended.stdout.contains(&format!("from byte {from} to byte {to}")), "{ended:?}");
            assert!(ended.stderr.contains("is damaged"), "{ended:?}");
        }
    }
}

#[test]
fn a_file_that_is_cut_off_is_read_as_far_as_it_goes() {
    for format in FORMATS {
        for kept in [1, 20, 150] {
            let mut file = format(RAW, &V4.frames(3));
            file[3].truncate(kept);
            let ended = decode("--json", &file, 1);
            assert_eq!(outline(&ended), ["0 ok", "1 ok", "error"]);
            assert!(ended.stdout.contains("cut short"), "{ended:?}");
        }
        assert_eq!(decode("--json", &format(RAW, &[]), 0).stdout, "");
    }
}

#[test]
fn a_file_longer_than_the_read_buffer_loses_nothing() {
    let frames = vec![V4.frames(100); 300].concat();
    for format in FORMATS {
        let text = decode("", &format(RAW, &frames), 0).stdout;
        assert_eq!(text.lines().filter(|line| line.ends_with("of 12800")).count(), frames.len());
    }
}

#[test]
fn what_is_not_a_capture_is_refused() {
    let cases: [(&[u8], _); 4] = [
        (b"", "pcap or pcapng"),
        (b"Some text, longer than the header of a capture.", "pcap or pcapng"),
        (&[0xD4, 0xC3, 0xB2, 0xA1, 2, 0], "pcap or pcapng"),
        (&[0x1F, 0x8B, 8, 0], "zcat"),
    ];
    for (bytes, remedy) in cases {
        let ended = decode("", &[bytes.to_vec()], 1);
        assert!(ended.stdout.is_empty() && ended.stderr.contains(remedy), "{ended:?}");
    }
    assert!(run(&mut uet("decode nosuch.pcap"), 1).stderr.contains("cannot read nosuch.pcap"));
    assert!(decode("", &pcap(105, &V4.frames(1)), 0).stdout.contains("link type 105 is not read"));
}

fn data(name: &str) -> PathBuf {
    PathBuf::from(std::env::var_os("UET_TEST_DATA").expect("UET_TEST_DATA is not set"))
        .join("wire")
        .join(name)
}

#[test]
#[ignore = "needs UET_TEST_DATA"]
fn the_vectors_print_exactly_their_fields() {
    let vectors = std::fs::read_to_string(data("vectors.jsonl")).unwrap();
    let lines = run(uet("decode --json").arg(data("vectors.pcap")), 0).json();
    assert_eq!((lines.len(), vectors.lines().count()), (134, 134));
    for (line, vector) in lines.iter().zip(vectors.lines()) {
        let vector: Value = serde_json::from_str(vector).unwrap();
        assert_eq!((&line["fields"], line.get("crc")), (&vector["fields"], None), "{}", vector["name"]);
    }
    assert_eq!(run(uet("decode").arg(data("vectors.pcap")), 0).stdout.lines().count(), 134);
}

#[test]
#[ignore = "needs UET_TEST_DATA"]
fn every_frame_of_the_xdp2_samples_gets_a_line() {
    for name in ["xdp2_samples_pds.pcap", "xdp2_samples_ses.pcap"] {
        let mut reader = pcap_file::pcap::PcapReader::new(std::fs::File::open(data(name)).unwrap()).unwrap();
        let frames = std::iter::from_fn(|| reader.next_packet().map(|packet| _ = packet.unwrap())).count();
        for flags in ["", "--json", "--protect crc"] {
            let ended = run(uet(&format!("decode {flags}")).arg(data(name)), 0);
            assert_eq!((ended.stdout.lines().count(), &*ended.stderr), (frames, ""), "{name} {flags}");
        }
    }
}

/// An IPv4 packet between a switch and a collector.
fn outer(protocol: u8, parts: &[&[u8]]) -> Vec<u8> {
    let body = parts.concat();
    let len = (20 + body.len() as u16).to_be_bytes();
    [&[0x45, 0, len[0], len[1], 0, 0, 0, 0, 64, protocol, 0, 0, 203, 0, 113, 1, 203, 0, 113, 2][..], &body]
        .concat()
}

fn outer_udp(port: u16, header: &[u8], inner: &[u8]) -> Vec<u8> {
    let udp = [50_000, port, (8 + header.len() + inner.len()) as u16, 0].map(u16::to_be_bytes);
    outer(17, &[udp.as_flattened(), header, inner])
}

#[test]
fn packets_inside_tunnels_read_as_they_do_outside() {
    fn ethernet(ip: &[u8]) -> Vec<u8> {
        let kind: &[u8] = if ip[0] >> 4 == 4 { &[0x08, 0] } else { &[0x86, 0xDD] };
        [&[0; 12], &[0x81, 0, 0, 7][..], kind, ip].concat()
    }
    fn vxlan(ip: &[u8]) -> Vec<u8> {
        outer_udp(4789, &[8, 0, 0, 0, 0, 0, 1, 0], &ethernet(ip))
    }
    type Tunnel = fn(&[u8]) -> Vec<u8>;
    let tunnels: [(&str, Tunnel); 10] = [
        ("ERSPAN I", |ip| outer(47, &[&[0, 0, 0x88, 0xBE], &ethernet(ip)])),
        ("ERSPAN II", |ip| outer(47, &[&[0x10, 0, 0x88, 0xBE, 0, 0, 0, 1, 0x10], &[0; 7], &ethernet(ip)])),
        ("ERSPAN III", |ip| outer(47, &[&[0x10, 0, 0x22, 0xEB, 0, 0, 0, 1, 0x20], &[0; 11], &ethernet(ip)])),
        ("ERSPAN III with a subheader", |ip| {
            outer(47, &[&[0, 0, 0x22, 0xEB, 0x20], &[0; 10], &[1], &[0; 8], &ethernet(ip)])
        }),
        ("GRE with a checksum and a key", |ip| outer(47, &[&[0xA0, 0], &ethernet(ip)[16..18], &[0; 8], ip])),
        ("GRE of Ethernet", |ip| outer(47, &[&[0, 0, 0x65, 0x58], &ethernet(ip)])),
        ("VXLAN", vxlan),
        ("Geneve with an option", |ip| {
            outer_udp(6081, &[1, 0, 0x65, 0x58, 0, 0, 1, 0, 0, 0, 0, 0], &ethernet(ip))
        }),
        ("IP in IP", |ip| outer(if ip[0] >> 4 == 4 { 4 } else { 41 }, &[ip])),
        ("a mirror of an overlay", |ip| outer(47, &[&[0, 0, 0x88, 0xBE], &ethernet(&vxlan(ip))])),
    ];
    for path in [V4, V6] {
        let mut frames = path.frames(3);
        frames.push(path.ip_keeping(DSCP_TRIMMED, 64, &path.packet(3)));
        let plain = decode("--json", &pcap(RAW, &frames), 0);
        assert_eq!(outline(&plain), ["0 ok", "1 ok", "2 ok", "3 trimmed"]);
        for (name, wrap) in tunnels {
            let wrapped: Vec<_> = frames.iter().map(|frame| wrap(frame)).collect();
            assert_eq!(decode("--json", &pcap(RAW, &wrapped), 0).stdout, plain.stdout, "{name}");
        }
    }
}

#[test]
fn uet_on_a_tunnels_port_is_still_uet() {
    let frames = Path("192.0.2.1:50000", "192.0.2.2:4789").frames(2);
    assert_eq!(outline(&decode("--json", &pcap(RAW, &frames), 0)), ["0 ok", "1 ok"]);
}

#[test]
fn the_summary_has_a_line_for_each_flow() {
    let mut frames = [V4.frames(3), V6.frames(2)].concat();
    frames.push(V4.ip_keeping(DSCP_TRIMMED, 64, &V4.packet(3)));
    *frames[4].last_mut().unwrap() ^= 1;
    let file = pcap(RAW, &frames);
    let counts =
        |line: &Value| ["packets", "requests", "trimmed", "bad"].map(|key| line[key].as_u64().unwrap());
    let lines = decode("--summary --json", &file, 0).json();
    assert_eq!(lines.iter().map(counts).collect::<Vec<_>>(), [[4, 4, 1, 0], [2, 1, 0, 1]]);
    assert_eq!((&lines[0]["source"], &lines[1]["destination"]), (&json!(V4.0), &json!(V6.1)));
    assert_eq!(decode("--summary", &file, 0).stdout.lines().count(), 3);
}
