//! Reading the listening socket, and undoing the kernel's merging.

use crate::pages::Pages;
use crate::sys;
use socket2::Socket;
use std::net::SocketAddr;
use uet_core::link::Flow;

const LONGEST_MERGE: usize = 1 << 16;

pub struct Receiver {
    destination: SocketAddr,
    socket: Socket,
    buffer: Pages,
    pub merges: bool,
    /// The last call found something. If not, whatever comes next is wanted at once, and alone.
    is_busy: bool,
}

impl Receiver {
    pub fn new(destination: SocketAddr, socket: Socket, offload: bool) -> Self {
        let warn = |error: &_| tracing::warn!(%error, "the kernel refused UDP receive offload: receiving without it, more slowly");
        let merges =
            offload && sys::set_option(&socket, libc::SOL_UDP, libc::UDP_GRO, 1).inspect_err(warn).is_ok();
        Self {
            destination,
            socket,
            merges,
            is_busy: false,
            buffer: Pages::zeroed(sys::BATCH * LONGEST_MERGE),
        }
    }

    /// Returns whether the batch was full.
    pub fn receive(&mut self, sink: &mut dyn FnMut(&Flow, &[u8])) -> bool {
        let batch = if self.is_busy { sys::BATCH } else { 1 };
        let count = sys::receive(&self.socket, &mut self.buffer, batch, |received| {
            let flow = Flow { source: received.source, destination: self.destination, tos: received.tos };
            match received.segment {
                Some(segment @ 1..) => {
                    received.bytes.chunks(segment).for_each(|datagram| sink(&flow, datagram))
                }
                _ => sink(&flow, received.bytes),
            }
        });
        self.is_busy = count.as_ref().is_ok_and(|&count| count > 0);
        count.is_ok_and(|count| count == batch)
    }
}
