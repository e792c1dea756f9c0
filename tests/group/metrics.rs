//! `UET_METRICS`.

use super::*;
use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};

/// Each test has an address of its own, and so its own ports.
fn with_metrics(size: u32, host: u8) -> (Config, SocketAddr) {
    let (mut config, address) = (config(size), SocketAddr::from(([127, 14, 1, host], 19_400)));
    config.metrics = Some(address);
    (config, address)
}

fn ask(address: SocketAddr, request: &[u8]) -> String {
    let (mut stream, mut response) = (TcpStream::connect(address).unwrap(), String::new());
    // A server that has heard enough may close first.
    let _ = stream.write_all(request);
    let _ = stream.read_to_string(&mut response);
    response
}

fn get(address: SocketAddr, path: &str) -> String {
    let response = ask(address, format!("GET {path} HTTP/1.1\r\nHost: x\r\n\r\n").as_bytes());
    assert!(response.starts_with("HTTP/1.1 200"), "{response}");
    response.split_once("\r\n\r\n").unwrap().1.to_owned()
}

#[test]
fn local_ranks_serve_on_the_following_ports_until_they_leave() {
    let (config, first) = with_metrics(3, 1);
    ranks(&config, |group| {
        check_allreduce(&group, 100_000);
        let rank = group.rank();
        let own = SocketAddr::new(first.ip(), first.port() + rank as u16);
        let text = get(own, "/metrics?x=1");
        for name in [
            "socket_drops_total",
            "waited_seconds_total",
            "peer_waited_seconds_total",
            "path_share",
            "path_rtt_seconds",
        ] {
            assert!(text.contains(&format!("\nuet_{name}{{rank=\"{rank}\"")), "no {name} in {text}");
        }
        let status: serde_json::Value = serde_json::from_str(&get(own, "/status")).unwrap();
        let paths = status["peers"][0]["paths"].as_array().unwrap();
        let port = group.status().unwrap().address.listening().port();
        assert!(paths.iter().zip(port + 1..).all(|(path, port)| path["source_port"] == port));
        assert!((paths.iter().map(|path| path["share"].as_f64().unwrap()).sum::<f64>() - 1.0).abs() < 1e-9);
        assert_eq!(get(own, "/ranks"), r#"["127.14.1.1:19400","127.14.1.1:19401","127.14.1.1:19402"]"#);
        group.close().unwrap();
        assert!(TcpStream::connect(own).is_err());
    });
}

#[test]
fn slow_and_malformed_requests_disturb_neither_the_job_nor_a_scrape() {
    let (config, address) = with_metrics(2, 2);
    ranks(&config, |group| {
        let mut silent = Vec::new();
        for round in 0..100 {
            if group.rank() == 0 {
                silent.push(TcpStream::connect(address).unwrap());
                let start = [&b""[..], b"GET /met", b"GET /metrics HTTP/1.1\r\n\r\n"][round % 3];
                silent[round].write_all(start).unwrap();
            }
            check_allreduce(&group, 1000);
        }
        if group.rank() == 0 {
            for (request, status) in [
                (&b"\x16\x03\x01\0"[..], "400"),
                (b"PUT / HTTP/1.1\r\n\r\n", "400"),
                (b"GET /x HTTP/1.0\r\n\r\n", "404"),
            ] {
                assert!(ask(address, request).starts_with(&format!("HTTP/1.1 {status}")));
            }
            assert!(!ask(address, &[&b"GET /"[..], &vec![b'a'; 10 << 20]].concat()).contains("200 OK"));
            assert!(get(address, "/metrics").contains("uet_data_packets_total"));
            // The oldest connection has been pushed out.
            assert_eq!(silent[0].read(&mut [0]).unwrap(), 0);
        }
        check_allreduce(&group, 1000);
    });
}

#[test]
fn an_address_that_cannot_be_served_does_not_stop_the_job() {
    let mut config = config(2);
    config.metrics = Some(([192, 0, 2, 1], 9400).into());
    assert!(std::net::TcpListener::bind(config.metrics.unwrap()).is_err());
    ranks(&config, |group| check_allreduce(&group, 10));
}

#[test]
fn datagrams_that_the_socket_has_no_room_for_are_counted() {
    let mut config = Config::default();
    (config.progress_thread, config.receive_buffer) = (false, Some(4096));
    let endpoint = uet::Endpoint::bind([127, 0, 0, 1].into(), &config).unwrap();
    assert_eq!(endpoint.status().unwrap().socket_drops, 0);
    let sender = std::net::UdpSocket::bind("127.0.0.1:0").unwrap();
    for _ in 0..100 {
        sender.send_to(&[0; 1000], endpoint.address().listening()).unwrap();
    }
    wait_until(|| (80..100).contains(&endpoint.status().unwrap().socket_drops));
}
