//! The answering side: replying to probes, and admitting peers that connect.
//!
//! Nothing is remembered of an unknown endpoint until it has returned a cookie that was sent to its listening
//! port, as in SCTP (RFC 9260, section 5.1.3), and no reply to it is longer than its request.

use super::event::Event;
use super::sender::ProbeSender;
use crate::datapath::{Datapath, ReceivedProbe};
use crate::probe::{Probe, ProbeKind};
use std::hash::{DefaultHasher, Hash, Hasher};
use uet_core::{Nanos, PeerId};

/// A cookie is good for one to two of these.
const COOKIE_PERIOD: Nanos = 30_000_000_000;

/// Incarnations share this many counts of departures. Sharing one costs a client a round trip at worst.
const DEPARTURE_COUNTS: usize = 256;

pub(crate) struct Responder {
    secret: u64,
    /// They go into cookies, so that a late copy of a `Connect` cannot bring back a peer that has gone.
    departures: Box<[u32; DEPARTURE_COUNTS]>,
}

impl Responder {
    pub fn new(secret: u64) -> Self {
        Self { secret, departures: Box::new([0; DEPARTURE_COUNTS]) }
    }

    /// Voids the cookies that have been given to this incarnation of a peer.
    pub fn revoke_cookies(&mut self, incarnation: u64) {
        let count = &mut self.departures[incarnation as usize % DEPARTURE_COUNTS];
        *count = count.wrapping_add(1);
    }

    /// Takes a request whose source lies within the address that it claims. `peer` has exactly that address.
    pub fn on_request(
        &self,
        now: Nanos,
        received: &ReceivedProbe,
        peer: Option<PeerId>,
        sender: &mut ProbeSender,
        path: &mut Datapath,
    ) -> Option<Event> {
        let request = &received.probe;
        let state = peer.and_then(|peer| path.peers.get(peer)).map(|peer| peer.state);
        let is_known = state.is_some_and(|state| state.is_compatible_with(request.incarnation));
        let may_join = path.accepts_peers && path.peers.can_admit(&request.address);
        let period = now / COOKIE_PERIOD;
        let has_cookie = [period, period.wrapping_sub(1)]
            .map(|period| self.cookie(request, period))
            .contains(&request.token);

        let answer = Probe {
            size: request.size,
            operation: request.operation,
            sent_at: request.sent_at,
            ..sender.probe(ProbeKind::Answer, path)
        };
        let (mut padded_len, mut event) = (0, None);
        let reply = match request.kind {
            ProbeKind::Request if is_known => answer,
            ProbeKind::Echo if is_known || may_join => {
                if received.len > path.port.link.max_datagram() {
                    return None;
                }
                padded_len = received.len;
                Probe { token: self.cookie(request, period), ..answer }
            }
            // The cookie may be of an earlier server, or have expired. A client that is still trying takes the new one.
            ProbeKind::Connect if !has_cookie && (is_known || may_join) => {
                Probe { token: self.cookie(request, period), ..answer }
            }
            ProbeKind::Connect if is_known || may_join => {
                let size = request.size.min(path.full_datagram() as u16);
                match peer.filter(|_| is_known) {
                    Some(peer) => path.limit_datagrams_to(peer, size.into()),
                    None => {
                        let Probe { address, incarnation, .. } = *request;
                        event = Some(Event::Accepted { address, incarnation, datagram: size.into() });
                    }
                }
                Probe { kind: ProbeKind::Accept, size, ..answer }
            }
            ProbeKind::KeepAlive if is_known && request.token == answer.incarnation => answer,
            // The sender's peer has restarted or has removed it, and only that peer's incarnation can say so.
            ProbeKind::KeepAlive => Probe { kind: ProbeKind::Goodbye, incarnation: request.token, ..answer },
            _ => {
                path.core.count_foreign();
                return None;
            }
        };
        let entropy = request.address.entropy_of(received.source)?;
        sender.send(&request.address, entropy, &reply, padded_len, path);
        event
    }

    fn cookie(&self, request: &Probe, period: u64) -> u64 {
        let mut hasher = DefaultHasher::new();
        let departures = self.departures[request.incarnation as usize % DEPARTURE_COUNTS];
        (self.secret, request.address, request.incarnation, departures, period).hash(&mut hasher);
        hasher.finish()
    }
}
