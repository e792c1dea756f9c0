//! Packets that were acknowledged with NO_RESPONSE: they have arrived, and have not been executed yet.
//!
//! Some targets let the cumulative ACK pass such a packet, which would imply success. So the cumulative ACK is not
//! believed from that packet on, until it has a response, or another packet of its message has one that is more
//! than an earlier packet's default response.

use super::{AckReport, Content, SendWindow, State};
use crate::wire::{Psn, ResponseOpcode, SesResponse};

/// Each such message's id, with its last packet that was acknowledged so.
#[derive(Default)]
pub(crate) struct AwaitedVerdicts(Vec<(u16, Psn)>);

impl AwaitedVerdicts {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Takes an ACK before `window` does, and lowers its cumulative ACK if need be.
    #[cold]
    pub fn on_ack(&mut self, report: &mut AckReport, response: Option<&SesResponse>, window: &SendWindow) {
        let unanswered = |psn| match window.get(psn).filter(|sent| sent.state != State::Answered)?.content {
            Content::Data(fragment) => Some(fragment.message_id),
            _ => None,
        };
        self.0.retain(|&(_, psn)| unanswered(psn).is_some());
        if let Some((psn, response)) = report.trigger.zip(response)
            && let Some(id) = unanswered(psn)
        {
            let is_default = response.opcode == ResponseOpcode::DEFAULT_RESPONSE;
            match self.0.iter_mut().find(|awaited| awaited.0 == id) {
                Some(awaited) if is_default && psn.since(awaited.1) < 0 => {}
                Some(_) if report.answers => self.0.retain(|awaited| awaited.0 != id),
                Some(awaited) if psn.since(awaited.1) > 0 => awaited.1 = psn,
                None if !report.answers => self.0.push((id, psn)),
                _ => {}
            }
        }
        for &(_, psn) in &self.0 {
            if report.cack.since(psn) >= 0 {
                report.cack = psn.plus(-1);
            }
        }
    }
}
