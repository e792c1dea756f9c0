//! The side of every rank but 0.

use super::frame::{self, Hello, Parsed, Reply};
use super::roster::{Applicant, Roster};
use super::{Meeting, RETRY, failure, store};
use crate::{ErrorKind, Result};
use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::Duration;

const READ_TIMEOUT: Duration = Duration::from_millis(100);
/// Enough for the largest group's addresses.
const LONGEST_REPLY: usize = 16 << 20;

impl Meeting<'_> {
    pub(super) fn visit(&mut self) -> Result<(Applicant, Roster)> {
        let master = self.master().map(|(host, port)| format!("rank 0 at {host}:{port}"))?;
        let (mut redirection, mut was_redirected) = (None, false);
        loop {
            let problem = match self.find_host(redirection.take()) {
                Ok(mut stream) => {
                    let us = self.open(stream.local_addr().ok().map(|it| it.ip()))?;
                    let may_move =
                        !was_redirected && self.config.interface.is_none() && self.config.planes.is_none();
                    let hello = Hello {
                        rank: self.rank,
                        world_size: self.size,
                        job: self.config.job.clone(),
                        may_move,
                        card: us.card.clone(),
                    };
                    let sent = stream
                        .set_read_timeout(Some(READ_TIMEOUT))
                        .and_then(|()| stream.write_all(&frame::encode(&hello)));
                    match sent.ok().map(|()| self.await_reply(&mut stream, &master)).transpose()?.flatten() {
                        Some(Reply::Roster(roster)) => return Ok((us, roster)),
                        Some(Reply::Refusal(reason)) => {
                            return Err(failure(format!("rank 0 failed: {reason}")));
                        }
                        Some(Reply::ComeBy(address)) => {
                            (redirection, was_redirected) = (Some(address), true);
                            format!("it asked to be reached at {address}")
                        }
                        // It may have been an earlier attempt's rank 0, or another job's.
                        None => "it closed the connection".to_owned(),
                    }
                }
                Err(error) if error.kind() == ErrorKind::Rendezvous => error.to_string(),
                Err(error) => return Err(error),
            };
            self.keep_waiting(|| {
                format!("{master} ({problem}): check that it is running, and MASTER_ADDR and MASTER_PORT")
            })?;
            std::thread::sleep(RETRY);
        }
    }

    fn find_host(&self, redirection: Option<SocketAddr>) -> Result<TcpStream> {
        match redirection {
            Some(address) => self.connect([address]),
            None if self.config.master_is_store => {
                let mut store = self.connect_to_master()?;
                let mut address = store::look_up(&mut store).map_err(failure)?;
                // Rank 0 reached the store over loopback, so it is on the store's host.
                if address.ip().is_loopback() {
                    address.set_ip(store.peer_addr().map_err(failure)?.ip());
                }
                self.connect([address])
            }
            None => self.connect_to_master(),
        }
    }

    fn await_reply(&mut self, stream: &mut TcpStream, master: &str) -> Result<Option<Reply>> {
        let (mut bytes, mut piece) = (Vec::new(), [0; 16 << 10]);
        loop {
            match stream.read(&mut piece) {
                Ok(len @ 1..) => bytes.extend(&piece[..len]),
                Err(error)
                    if matches!(error.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted) => {}
                _ => return Ok(None),
            }
            match frame::parse(&bytes, LONGEST_REPLY) {
                Parsed::Whole(reply) => return Ok(Some(reply)),
                Parsed::Garbage => {
                    return Err(failure(format!(
                        "what answers as {master} is another program or version: check MASTER_PORT"
                    )));
                }
                Parsed::Incomplete => self.keep_waiting(|| {
                    format!("{master} to gather the group: its log names the missing ranks")
                })?,
            }
        }
    }
}
