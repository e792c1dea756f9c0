//! Reading the listening socket, and undoing the kernel's merging.

use crate::pages::Pages;
use crate::sys;
use socket2::Socket;
use std::net::SocketAddr;
use uet_core::link::Flow;

const LONGEST_MERGE: usize = 1 << 16;

/// How many datagrams to ask for. A batch that finds only one has also paid for a vain look for the next.
#[derive(Default)]
struct Appetite {
    streak: u8,
}

impl Appetite {
    /// This many lone datagrams in a row are a stream.
    const STREAM: u8 = 4;

    fn batch(&self) -> usize {
        if self.streak == Self::STREAM { sys::BATCH } else { 1 }
    }

    fn note(&mut self, count: usize, any_merged: bool) {
        self.streak = match (count, any_merged) {
            (2.., _) | (_, true) => Self::STREAM,
            (1, _) if self.streak < Self::STREAM => self.streak + 1,
            _ => 0,
        };
    }
}

pub struct Receiver {
    destination: SocketAddr,
    socket: Socket,
    buffer: Pages,
    pub merges: bool,
    appetite: Appetite,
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
            appetite: Appetite::default(),
            buffer: Pages::zeroed(sys::BATCH * LONGEST_MERGE),
        }
    }

    /// Returns whether the batch was full.
    pub fn receive(&mut self, sink: &mut dyn FnMut(&Flow, &[u8])) -> bool {
        let (batch, mut any_merged) = (self.appetite.batch(), false);
        let count = sys::receive(&self.socket, &mut self.buffer, batch, |received| {
            let flow = Flow { source: received.source, destination: self.destination, tos: received.tos };
            any_merged |= received.segment.is_some();
            match received.segment {
                Some(segment @ 1..) => {
                    received.bytes.chunks(segment).for_each(|datagram| sink(&flow, datagram))
                }
                _ => sink(&flow, received.bytes),
            }
        });
        let count = count.unwrap_or(0);
        self.appetite.note(count, any_merged);
        count == batch
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_stream_is_read_in_batches() {
        let batch_after = |reads: &[(usize, bool)]| {
            let mut appetite = Appetite::default();
            reads.iter().for_each(|&(count, any_merged)| appetite.note(count, any_merged));
            appetite.batch()
        };
        let (nothing, lone, merged) = ((0, false), (1, false), (1, true));
        assert_eq!(batch_after(&[lone, lone, lone, nothing, lone]), 1);
        assert_eq!(batch_after(&[merged]), sys::BATCH);
        assert_eq!(batch_after(&[lone, lone, lone, lone]), sys::BATCH);
        assert_eq!(batch_after(&[merged, (2, false)]), sys::BATCH);
        assert_eq!(batch_after(&[merged, lone]), 1);
    }
}
