//! Sleeping on the link's sockets.

use crate::sys;
use socket2::Socket;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::net::UnixDatagram;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;
use uet_core::link::{Doorbell, MAX_PLANES};

pub struct Bell {
    sockets: Vec<Socket>,
    /// How many of them come before the raw ones.
    listeners: usize,
    button: UnixDatagram,
    chime: UnixDatagram,
    woken: AtomicBool,
}

impl Bell {
    pub fn new<'a>(listeners: &'a [Socket], raw: impl Iterator<Item = &'a Socket>) -> io::Result<Self> {
        let sockets = listeners.iter().chain(raw).map(Socket::try_clone).collect::<io::Result<_>>()?;
        let (button, chime) = UnixDatagram::pair()?;
        button.set_nonblocking(true)?;
        chime.set_nonblocking(true)?;
        Ok(Self { sockets, listeners: listeners.len(), button, chime, woken: AtomicBool::new(false) })
    }

    /// Whether a raw socket has ended a wait since the last call.
    pub fn take_woken(&self) -> bool {
        self.woken.load(Relaxed) && self.woken.swap(false, Relaxed)
    }
}

impl Doorbell for Bell {
    fn wait(&self, timeout: Option<Duration>) {
        let mut fds = std::iter::once(self.chime.as_fd()).chain(self.sockets.iter().map(Socket::as_fd));
        let [rung, readable @ ..] =
            sys::wait_readable([(); 1 + 2 * MAX_PLANES].map(|()| fds.next()), timeout);
        self.woken.fetch_or(readable[self.listeners..].contains(&true), Relaxed);
        while rung && self.chime.recv(&mut [0]).is_ok() {}
    }

    fn ring(&self) {
        // It fails only when full, which is to say rung already.
        let _ = self.button.send(&[0]);
    }
}
