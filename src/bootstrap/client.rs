//! The side of every rank but 0.

use super::attempt::{Attempt, RETRY};
use super::frame::{self, Parsed};
use super::local::{LocalRank, failure};
use super::messages::{Hello, Reply, Roster};
use super::store;
use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::Duration;
use uet_driver::{ErrorKind, Result};

const READ_TIMEOUT: Duration = Duration::from_millis(100);
/// Many times the addresses that a roster has.
const MAX_REPLY_BYTES: usize = 1 << 20;
/// So that a hello fits rank 0's limit however it is escaped.
const MAX_FAILURE_CHARS: usize = 600;

pub(super) fn join(attempt: &mut Attempt) -> Result<(LocalRank, Roster)> {
    let master = attempt.master().map(|(host, port)| format!("rank 0 at {host}:{port}"))?;
    // Rank 0 may ask for another route, and for another version of IP.
    let (mut redirection, mut version) = (None, None);
    let mut was_redirected = false;
    loop {
        let problem = match connect_to_rank_0(attempt, redirection) {
            Ok(mut stream) => {
                let route = stream.local_addr().ok();
                let us = attempt.open(route, version);
                let hello = Hello {
                    rank: attempt.rank,
                    world_size: attempt.size,
                    job: attempt.config.job.clone(),
                    may_move: !was_redirected,
                    info: us.as_ref().ok().map(|us| us.info.clone()),
                    failure: us
                        .as_ref()
                        .err()
                        .map(|it| it.to_string().chars().take(MAX_FAILURE_CHARS).collect()),
                    ip_versions: attempt.ip_versions(route),
                };
                let sent = stream
                    .set_read_timeout(Some(READ_TIMEOUT))
                    .and_then(|()| stream.write_all(&frame::encode(&hello)));
                let us = us?;
                let reply = if sent.is_ok() { await_reply(attempt, &mut stream, &master)? } else { None };
                match reply {
                    Some(Reply::Roster(roster)) => return Ok((us, roster)),
                    Some(Reply::Refusal(reason)) => {
                        return Err(failure(format!("rank 0 failed: {reason}")));
                    }
                    Some(Reply::Redirect(address)) => {
                        (redirection, was_redirected) = (Some(address), true);
                        format!("it asked to be reached at {address}")
                    }
                    Some(Reply::UseIpVersion(wanted)) => {
                        version = Some(wanted);
                        format!("it asked for {wanted}")
                    }
                    // It may have been an earlier attempt's rank 0, or another job's.
                    None => "it closed the connection".to_owned(),
                }
            }
            Err(error) if error.kind() == ErrorKind::Rendezvous => {
                redirection = None;
                error.to_string()
            }
            Err(error) => return Err(error),
        };
        attempt.keep_waiting(|| {
            format!("{master} ({problem}): check that it is running, and MASTER_ADDR and MASTER_PORT")
        })?;
        std::thread::sleep(RETRY);
    }
}

fn connect_to_rank_0(attempt: &Attempt, redirection: Option<SocketAddr>) -> Result<TcpStream> {
    match redirection {
        Some(address) => attempt.connect([address]),
        None if attempt.config.master_is_store => {
            let mut store = attempt.connect_to_master()?;
            let mut address = store::look_up(&mut store).map_err(failure)?;
            let address_is_loopback = address.ip().is_loopback();
            match (store.peer_addr().map_err(failure)?, &mut address) {
                // Rank 0 reached the store over loopback, so it is on the store's host.
                (mut host, _) if address_is_loopback => {
                    host.set_port(address.port());
                    address = host;
                }
                // A link-local address is on the link that leads to the store.
                (SocketAddr::V6(store), SocketAddr::V6(address)) => address.set_scope_id(store.scope_id()),
                _ => {}
            }
            attempt.connect([address])
        }
        None => attempt.connect_to_master(),
    }
}

fn await_reply(attempt: &mut Attempt, stream: &mut TcpStream, master: &str) -> Result<Option<Reply>> {
    let (mut bytes, mut piece) = (Vec::new(), [0; 16 << 10]);
    loop {
        match stream.read(&mut piece) {
            Ok(len @ 1..) => bytes.extend(&piece[..len]),
            Err(error) if matches!(error.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted) => {}
            _ => return Ok(None),
        }
        match frame::parse(&bytes, MAX_REPLY_BYTES) {
            Parsed::Whole(reply) => return Ok(Some(reply)),
            Parsed::Garbage => {
                return Err(failure(format!(
                    "what answers as {master} is another program or version: check MASTER_PORT"
                )));
            }
            Parsed::Incomplete => attempt
                .keep_waiting(|| format!("{master} to gather the group: its log names the missing ranks"))?,
        }
    }
}
