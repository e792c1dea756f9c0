//! Unreliable datagrams that wait for their turn on the link.

use crate::context::Context;
use crate::ses::Outgoing;
use crate::wire::Pds;
use crate::{OpError, OpId, PeerId, Transmit};
use std::collections::VecDeque;

#[derive(Default)]
pub(crate) struct Datagrams(VecDeque<Outgoing>);

impl Datagrams {
    pub fn push(&mut self, message: Outgoing) {
        self.0.push_back(message);
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// It completes as it leaves: the driver reads its payload before it looks for completions.
    pub fn transmit(&mut self, cx: &mut Context) -> Option<Transmit> {
        let mut message = self.0.pop_front()?;
        let built = message.build(message.fragment(0, &mut Some(0), cx.sizes)?, &cx.config);
        message.end(Ok(()), &mut cx.events);
        cx.counters.data_packets += 1;
        let entropy = (cx.counters.data_packets % u64::from(cx.config.entropies)) as u16;
        Some(built.into_transmit(message.envelope.peer, entropy, Pds::Uud))
    }

    pub fn cancel(&mut self, chosen: &mut impl FnMut(OpId) -> bool, cx: &mut Context) {
        self.fail(|message| message.op().is_some_and(&mut *chosen), OpError::Cancelled, cx);
    }

    pub fn fail_peer(&mut self, peer: PeerId, error: OpError, cx: &mut Context) {
        self.fail(|message| message.envelope.peer == peer, error, cx);
    }

    /// A datagram cannot be split, so one that no longer fits a packet fails.
    pub fn limit_payload(&mut self, peer: PeerId, max_payload: u32, cx: &mut Context) {
        self.fail(
            |it| it.envelope.peer == peer && it.envelope.len > max_payload,
            crate::op::NOT_A_DATAGRAM,
            cx,
        );
    }

    fn fail(&mut self, mut chosen: impl FnMut(&Outgoing) -> bool, error: OpError, cx: &mut Context) {
        self.0.retain_mut(|message| {
            let is_chosen = chosen(message);
            if is_chosen {
                message.end(Err(error), &mut cx.events);
            }
            !is_chosen
        });
    }
}
