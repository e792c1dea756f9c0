//! Opening a TCP connection on a network where some paths may be dead.

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use socket2::{Domain, Socket, Type};
use std::io;
use std::net::{SocketAddr, TcpStream};
use std::time::{Duration, Instant};

/// How long a connection may be unanswered before another is tried beside it.
const STAGGER: Duration = Duration::from_millis(100);

/// Takes the first connection that is answered, as in Happy Eyeballs (RFC 8305). Each has a source port of its own,
/// and so its own path: TCP alone would keep resending its SYN into a dead one.
#[doc(hidden)]
pub fn connect_tcp(address: SocketAddr, timeout: Duration) -> io::Result<TcpStream> {
    let (deadline, mut sockets) = (Instant::now() + timeout, Vec::new());
    while Instant::now() < deadline {
        let socket = Socket::new(Domain::for_address(address), Type::STREAM.nonblocking(), None)?;
        match socket.connect(&address.into()) {
            Err(error) if error.raw_os_error() != Some(rustix::io::Errno::INPROGRESS.raw_os_error()) => {
                return Err(error);
            }
            _ => sockets.push(socket),
        }
        let mut fds: Vec<_> = sockets.iter().map(|socket| PollFd::new(socket, PollFlags::OUT)).collect();
        // A signal only makes the next try early.
        let _ = poll(&mut fds, Timespec::try_from(STAGGER).ok().as_ref());
        if let Some(index) = fds.iter().position(|fd| !fd.revents().is_empty()) {
            let socket = sockets.swap_remove(index);
            return match socket.take_error()? {
                Some(error) => Err(error),
                None => socket.set_nonblocking(false).map(|()| socket.into()),
            };
        }
    }
    Err(io::Error::new(io::ErrorKind::TimedOut, "connection timed out"))
}
