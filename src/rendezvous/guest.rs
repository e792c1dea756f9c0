//! The side of every rank but 0.

use super::frame::{self, Parsed, Reply, Roster};
use super::{Meeting, failure};
use crate::{ErrorKind, Result};
use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::time::Duration;
use uet_core::link::Link;

const RETRY: Duration = Duration::from_millis(20);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
const READ_TIMEOUT: Duration = Duration::from_millis(100);
/// Enough for the largest group's addresses.
const LONGEST_REPLY: usize = 8 << 20;

impl Meeting<'_> {
    pub(super) fn visit(&mut self) -> Result<(Box<dyn Link>, Roster)> {
        let master = self.master().map(|(host, port)| format!("rank 0 at {host}:{port}"))?;
        let mut opened = None;
        loop {
            // A connection that ends with no answer may have been to an earlier attempt's rank 0.
            let problem = match self.connect() {
                Ok(mut stream) => {
                    let (link, hello) = opened
                        .take()
                        .map_or_else(|| self.open(stream.local_addr().ok().map(|it| it.ip())), Ok)?;
                    if stream.write_all(&frame::encode(&hello)).is_ok()
                        && let Some(roster) = self.await_roster(&mut stream, &master)?
                    {
                        return Ok((link, roster));
                    }
                    opened = Some((link, hello));
                    "it closed the connection".to_owned()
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

    fn connect(&self) -> Result<TcpStream> {
        let mut problem = failure("the name has no address");
        for address in self.resolve()? {
            match TcpStream::connect_timeout(&address, CONNECT_TIMEOUT.min(self.config.startup_timeout)) {
                // With nobody listening, the kernel now and then connects a socket to itself.
                Ok(stream) if stream.local_addr().ok() == Some(address) => {}
                Ok(stream) => {
                    return stream.set_read_timeout(Some(READ_TIMEOUT)).map(|()| stream).map_err(failure);
                }
                Err(error) => problem = failure(error),
            }
        }
        Err(problem)
    }

    fn await_roster(&mut self, stream: &mut TcpStream, master: &str) -> Result<Option<Roster>> {
        let (mut bytes, mut piece) = (Vec::new(), [0; 16 << 10]);
        loop {
            match stream.read(&mut piece) {
                Ok(len @ 1..) => bytes.extend(&piece[..len]),
                Err(error)
                    if matches!(error.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted) => {}
                _ => return Ok(None),
            }
            match frame::parse(&bytes, LONGEST_REPLY) {
                Parsed::Whole(Reply::Roster(roster)) => return Ok(Some(roster)),
                Parsed::Whole(Reply::Refusal(reason)) => {
                    return Err(failure(format!("rank 0 failed: {reason}")));
                }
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
