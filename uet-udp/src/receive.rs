//! Reading the listening socket, and splitting what receive offload (GRO) has merged.

use crate::pages::Pages;
use crate::sys;
use socket2::Socket;
use std::net::SocketAddr;
use uet_core::link::Flow;

const MAX_GRO_BYTES: usize = 1 << 16;

/// How many datagrams to ask the kernel for. Asking for many when one is waiting costs a second, empty
/// look at the socket, which adds latency. So only a stream is read in batches.
#[derive(Default)]
struct AdaptiveBatch {
    streak: u8,
}

impl AdaptiveBatch {
    /// This many single datagrams in a row are a stream.
    const STREAM: u8 = 4;

    fn size(&self) -> usize {
        if self.streak == Self::STREAM { sys::BATCH } else { 1 }
    }

    fn record(&mut self, count: usize, any_merged: bool) {
        if count > 1 || any_merged {
            self.streak = Self::STREAM;
        } else if count == 1 && self.streak < Self::STREAM {
            self.streak += 1;
        } else {
            self.streak = 0;
        }
    }
}

pub struct Receiver {
    destination: SocketAddr,
    pub socket: Socket,
    buffer: Pages,
    pub gro: bool,
    batch: AdaptiveBatch,
}

impl Receiver {
    pub fn new(destination: SocketAddr, socket: Socket, offload: bool) -> Self {
        let mut gro = offload;
        if offload && let Err(error) = sys::set_udp_option(&socket, libc::UDP_GRO, 1) {
            tracing::warn!(%error, "the kernel refused UDP receive offload: receiving without it, more slowly");
            gro = false;
        }
        Self {
            destination,
            socket,
            gro,
            batch: AdaptiveBatch::default(),
            buffer: Pages::zeroed(sys::BATCH * MAX_GRO_BYTES),
        }
    }

    /// Returns whether the batch was full.
    pub fn receive(&mut self, sink: &mut dyn FnMut(&Flow, &[u8])) -> bool {
        let (batch, mut any_merged) = (self.batch.size(), false);
        let take = |received: sys::Received| {
            let flow = Flow { source: received.source, destination: self.destination, tos: received.tos };
            any_merged |= received.segment.is_some();
            match received.segment {
                Some(segment @ 1..) => {
                    for datagram in received.bytes.chunks(segment) {
                        sink(&flow, datagram);
                    }
                }
                _ => sink(&flow, received.bytes),
            }
        };
        let count = match batch {
            1 => sys::receive::<1>(&self.socket, &mut self.buffer, take),
            _ => sys::receive::<{ sys::BATCH }>(&self.socket, &mut self.buffer, take),
        };
        let count = count.unwrap_or(0);
        self.batch.record(count, any_merged);
        count == batch
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_stream_is_read_in_batches() {
        let batch_after = |reads: &[(usize, bool)]| {
            let mut batch = AdaptiveBatch::default();
            for &(count, any_merged) in reads {
                batch.record(count, any_merged);
            }
            batch.size()
        };
        let (nothing, lone, merged) = ((0, false), (1, false), (1, true));
        assert_eq!(batch_after(&[lone, lone, lone, nothing, lone]), 1);
        assert_eq!(batch_after(&[merged]), sys::BATCH);
        assert_eq!(batch_after(&[lone, lone, lone, lone]), sys::BATCH);
        assert_eq!(batch_after(&[merged, (2, false)]), sys::BATCH);
        assert_eq!(batch_after(&[merged, lone]), 1);
    }
}
