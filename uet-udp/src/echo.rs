//! Sockets that answer a foreign peer from the source ports that it has used. A UDP socket sends only from the port
//! that it is bound to, so each takes a socket.

use crate::interface::{Interface, scoped};
use crate::{CloseOnFork, sockets, sys};
use socket2::Socket;
use std::collections::{HashMap, VecDeque};
use std::net::{IpAddr, SocketAddr};
use uet_core::link::Flow;

/// The usual number of entropy values, and a quarter of the usual limit on open files.
const MAX_SOCKETS: usize = 256;
/// A peer must not make us take the port of a system service.
const FIRST_UNPRIVILEGED_PORT: u16 = 1024;

pub struct EchoSockets {
    planes: Vec<(IpAddr, Interface)>,
    /// `None` if the port could not be had.
    sockets: HashMap<SocketAddr, Option<CloseOnFork<Socket>>>,
    oldest_first: VecDeque<SocketAddr>,
    datagram: Vec<u8>,
}

impl EchoSockets {
    pub fn new(planes: Vec<(IpAddr, Interface)>) -> Self {
        Self { planes, sockets: HashMap::new(), oldest_first: VecDeque::new(), datagram: Vec::new() }
    }

    /// Returns whether there is now a socket for `source`.
    pub fn open(&mut self, source: SocketAddr) -> bool {
        if let Some(socket) = self.sockets.get(&source) {
            return socket.is_some();
        }
        let plane = self.planes.iter().find(|plane| plane.0 == source.ip());
        let Some((_, interface)) = plane.filter(|_| source.port() >= FIRST_UNPRIVILEGED_PORT) else {
            return false;
        };
        if self.sockets.len() == MAX_SOCKETS
            && let Some(oldest) = self.oldest_first.pop_front()
        {
            self.sockets.remove(&oldest);
        }
        self.oldest_first.push_back(source);
        let socket = sockets::bind_source(scoped(source, interface)).ok().map(CloseOnFork::new);
        self.sockets.entry(source).or_insert(socket).is_some()
    }

    /// Sends a datagram at once, if its source has a socket here. Returns whether it has.
    #[inline]
    pub fn send(&mut self, flow: &Flow, len: usize, fill: &mut dyn FnMut(&mut [u8])) -> bool {
        if self.sockets.is_empty() {
            return false;
        }
        let Some(Some(socket)) = self.sockets.get(&flow.source) else { return false };
        self.datagram.resize(len, 0);
        fill(&mut self.datagram);
        // The peer asks again for an answer that is lost.
        let _ = sys::send(socket, &flow.destination.into(), flow.tos, &self.datagram, None);
        true
    }
}
