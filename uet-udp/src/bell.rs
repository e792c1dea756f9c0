//! Sleeping on the link's sockets.

use crate::sys;
use socket2::Socket;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::net::UnixDatagram;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;
use uet_core::link::Doorbell;

pub struct Bell {
    sockets: [Option<Socket>; 2],
    button: UnixDatagram,
    chime: UnixDatagram,
    woken: AtomicBool,
}

impl Bell {
    pub fn new(sockets: [Option<&Socket>; 2]) -> io::Result<Self> {
        let [first, second] = sockets.map(|socket| socket.map(Socket::try_clone).transpose());
        let (button, chime) = UnixDatagram::pair()?;
        button.set_nonblocking(true)?;
        chime.set_nonblocking(true)?;
        Ok(Self { sockets: [first?, second?], button, chime, woken: AtomicBool::new(false) })
    }

    /// Whether the second socket has ended a wait since the last call.
    pub fn take_woken(&self) -> bool {
        self.woken.load(Relaxed) && self.woken.swap(false, Relaxed)
    }
}

impl Doorbell for Bell {
    fn wait(&self, timeout: Option<Duration>) {
        let [first, second] = self.sockets.each_ref().map(|socket| socket.as_ref().map(Socket::as_fd));
        let [_, second, rung] = sys::wait_readable([first, second, Some(self.chime.as_fd())], timeout);
        self.woken.fetch_or(second, Relaxed);
        while rung && self.chime.recv(&mut [0]).is_ok() {}
    }

    fn ring(&self) {
        // It fails only when full, which is to say rung already.
        let _ = self.button.send(&[0]);
    }
}
