//! Reading what a rank serves at `UET_METRICS`.

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use std::io::{Read, Write};
use std::net::SocketAddr;
use std::time::{Duration, Instant};

const TIMEOUT: Duration = Duration::from_secs(2);
const MAX_RESPONSE_BYTES: usize = 256 << 20;

/// The part of `Status::to_json` that is shown.
#[derive(Deserialize)]
pub struct Status {
    pub rank: Option<u32>,
    pub job_id: u32,
    pub socket_drops: u64,
    pub waited_seconds: f64,
    pub counters: Counters,
    pub peers: Vec<Peer>,
    pub waiting: Vec<Waiting>,
}

#[derive(Deserialize)]
pub struct Counters {
    pub data_packets: u64,
    pub retransmits: u64,
}

#[derive(Deserialize)]
pub struct Peer {
    pub rank: u32,
    pub paths: Vec<Path>,
}

#[derive(Deserialize)]
pub struct Path {
    pub source: SocketAddr,
    pub sent: u64,
    pub lost: u64,
    pub rtt_us: Option<f64>,
    pub dead: bool,
}

#[derive(Deserialize)]
pub struct Waiting {
    pub operation: String,
    pub seconds: f64,
}

#[derive(Debug)]
pub struct NoConnection;

impl std::fmt::Display for NoConnection {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("cannot connect")
    }
}

pub fn get<T: DeserializeOwned>(address: SocketAddr, path: &str) -> Result<T> {
    let (mut stream, deadline) =
        (uet::connect_tcp(address, TIMEOUT).context(NoConnection)?, Instant::now() + 2 * TIMEOUT);
    stream.set_read_timeout(Some(TIMEOUT))?;
    stream.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes())?;
    let (mut bytes, mut piece) = (Vec::new(), [0; 64 << 10]);
    while let len @ 1.. = stream.read(&mut piece).context("it does not answer")? {
        bytes.extend(&piece[..len]);
        ensure!(bytes.len() <= MAX_RESPONSE_BYTES && Instant::now() < deadline, "its answer does not end");
    }
    let mut headers = [httparse::EMPTY_HEADER; 32];
    let body = match httparse::Response::new(&mut headers).parse(&bytes) {
        Ok(httparse::Status::Complete(head_len)) => &bytes[head_len..],
        _ => &[],
    };
    serde_json::from_slice(body).ok().context("what answers is not a rank of uet")
}
