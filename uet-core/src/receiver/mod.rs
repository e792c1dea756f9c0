//! The PDCs that one peer has opened to us: finding the right one, opening, and closing.

mod target;

use crate::congestion::Account;
use crate::context::Context;
use crate::pds::ClosedPdcs;
use crate::ses::{Piece, Tokens};
use crate::wire::{Control, ControlType, Nack, NackCode, PdcIds, Pds, Psn, Request, Ses};
use crate::{Arrival, MILLISECOND, Memory, Nanos, Transmit, Trim, earliest};
use target::Target;

const MAX_PDCS: usize = 16;
/// How often a closing endpoint repeats its request that initiators close.
const CLOSE_REMINDER: Nanos = 5 * MILLISECOND;

#[derive(Default)]
pub(crate) struct Receiver {
    targets: Vec<Target>,
    closed: ClosedPdcs,
    next_reminder: Nanos,
}

/// Why a packet has no PDC.
enum Miss {
    /// It may open one that starts here.
    Unopened(Psn),
    Stale,
    Refused(NackCode),
}

impl Receiver {
    pub fn on_request(
        &mut self,
        arrival: &Arrival,
        packet: (&Request, &Piece, u32),
        restart: impl FnOnce(Tokens) -> bool,
        memory: &mut impl Memory,
        cx: &mut Context,
    ) {
        let request = packet.0;
        let refuse = |code, id, cx: &mut Context| {
            nack(arrival, code, (request.psn, request.retx), (id, &request.ids), cx)
        };
        if request.ordered {
            cx.counters.unsupported += 1;
            return refuse(NackCode::PDC_MODE_MISMATCH, 0, cx);
        }
        match self.find_or_open(arrival, request.psn, &request.ids, true, memory, cx) {
            Ok(index) => {
                let target = &mut self.targets[index];
                if let Err(code) = target.on_request(arrival, packet, restart, memory, cx) {
                    refuse(code, target.id, cx);
                }
            }
            Err(Some(code)) => refuse(code, 0, cx),
            Err(None) => {}
        }
    }

    /// A trimmed packet has lost its trailer, so it changes nothing here and only draws a NACK.
    pub fn on_trimmed(&self, arrival: &Arrival, trim: Trim, request: &Request, cx: &mut Context) {
        let id = self.find(request.psn, &request.ids).map_or(0, |index| self.targets[index].id);
        let code = if trim == Trim::LastHop { NackCode::TRIMMED_LASTHOP } else { NackCode::TRIMMED };
        cx.counters.trim_nacks += 1;
        nack(arrival, code, (request.psn, request.retx), (id, &request.ids), cx);
    }

    pub fn on_control(
        &mut self,
        arrival: &Arrival,
        control: &Control,
        memory: &mut impl Memory,
        cx: &mut Context,
    ) {
        let refuse = |code, id, cx: &mut Context| {
            nack(arrival, code, (control.psn, control.retx), (id, &control.ids), cx)
        };
        let may_open =
            matches!(control.ctl_type, ControlType::NOOP | ControlType::NEGOTIATION) && !control.isrod;
        let numbered = may_open || matches!(control.ctl_type, ControlType::CLOSE_CMD | ControlType::ACK_REQ);
        // A sender whose first packets were all trimmed has neither a PDC nor the credit to try again.
        let may_open = may_open || (control.ctl_type == ControlType::CREDIT_REQ && !control.isrod);
        match self.find_or_open(arrival, control.psn, &control.ids, may_open, memory, cx) {
            Ok(index) => match self.targets[index].on_control(arrival, control, memory, cx) {
                Ok(true) => self.close(index, memory, cx),
                Ok(false) => {}
                Err(code) => refuse(code, self.targets[index].id, cx),
            },
            Err(Some(code)) if numbered => refuse(code, 0, cx),
            Err(_) => {}
        }
    }

    fn find(&self, psn: Psn, ids: &PdcIds) -> Result<usize, Miss> {
        if !ids.syn {
            let index = self.targets.iter().position(|target| target.id == ids.dpdcid);
            let index = index.ok_or(Miss::Refused(NackCode::INV_DPDCID))?;
            let matches = self.targets[index].remote_id == ids.spdcid;
            return if matches { Ok(index) } else { Err(Miss::Refused(NackCode::PDC_HDR_MISMATCH)) };
        }
        let start = psn.plus(-i32::from(ids.psn_offset));
        match self.targets.iter().position(|target| target.remote_id == ids.spdcid) {
            Some(index) if self.targets[index].start == start => Ok(index),
            _ if ids.spdcid == 0 || self.closed.contains(ids.spdcid, start) => Err(Miss::Stale),
            Some(_) => Err(Miss::Refused(NackCode::INVALID_SYN)),
            None => Err(Miss::Unopened(start)),
        }
    }

    /// The packet's PDC, or the code to refuse it with, if any.
    fn find_or_open(
        &mut self,
        arrival: &Arrival,
        psn: Psn,
        ids: &PdcIds,
        may_open: bool,
        memory: &mut impl Memory,
        cx: &mut Context,
    ) -> Result<usize, Option<NackCode>> {
        let start = match self.find(psn, ids) {
            Ok(index) => return Ok(index),
            Err(Miss::Unopened(start)) if may_open => start,
            Err(miss) => {
                cx.counters.stale += 1;
                return Err(if let Miss::Refused(code) = miss { Some(code) } else { None });
            }
        };
        if self.targets.len() == MAX_PDCS {
            // A live initiator closes an idle PDC itself, so this one's has restarted.
            let orphan = self
                .targets
                .iter()
                .position(|target| cx.now > target.last_heard + 2 * cx.config.idle_timeout);
            self.close(orphan.ok_or(Some(NackCode::NO_PDC_AVAIL))?, memory, cx);
        }
        if !self.closed.has_room(cx.now, self.targets.len()) {
            return Err(Some(NackCode::NO_PDC_AVAIL));
        }
        let mut id = cx.random() as u16;
        while id == 0 || self.targets.iter().any(|target| target.id == id) {
            id = id.wrapping_add(1);
        }
        self.targets.reserve_exact(1);
        self.targets.push(Target::new(arrival.peer, id, ids.spdcid, start));
        Ok(self.targets.len() - 1)
    }

    fn close(&mut self, index: usize, memory: &mut impl Memory, cx: &mut Context) {
        let target = self.targets.swap_remove(index);
        self.closed.remember(target.remote_id, target.start, cx.now);
        target.close(memory, cx);
    }

    pub fn close_all(&mut self, memory: &mut impl Memory, cx: &mut Context) {
        while !self.targets.is_empty() {
            self.close(0, memory, cx);
        }
    }

    pub fn is_closed(&self) -> bool {
        self.targets.is_empty()
    }

    pub fn account(&mut self, pdc: u16) -> Option<&mut Account> {
        self.targets.iter_mut().find(|target| target.id == pdc)?.account.as_mut()
    }

    pub fn has_urgent_feedback(&self, cx: &Context) -> bool {
        self.targets.iter().any(|target| target.has_urgent_feedback(cx))
    }

    pub fn feedback(&mut self, riding: bool, cx: &mut Context) -> Option<Transmit> {
        self.targets.iter_mut().find_map(|target| target.feedback(riding, cx))
    }

    pub fn deadline(&self, cx: &Context) -> Option<Nanos> {
        let reminder = (cx.closing && !self.is_closed()).then_some(self.next_reminder);
        earliest(self.targets.iter().map(Target::deadline).chain([reminder]))
    }

    pub fn on_timeout(&mut self, cx: &mut Context) {
        self.targets.iter_mut().for_each(|target| target.on_timeout(cx));
        if cx.closing && self.next_reminder <= cx.now {
            self.next_reminder = cx.now + CLOSE_REMINDER;
            let entropy = (cx.random() % u32::from(cx.config.entropies)) as u16;
            self.targets.iter_mut().for_each(|target| target.ask_to_close(entropy));
        }
    }
}

fn nack(
    arrival: &Arrival,
    nack_code: NackCode,
    (nack_psn, retx): (Psn, bool),
    (spdcid, ids): (u16, &PdcIds),
    cx: &mut Context,
) {
    let nack =
        Nack { m: arrival.marked, retx, nack_code, nack_psn, spdcid, dpdcid: ids.spdcid, ..Nack::default() };
    cx.reply(Transmit::control(arrival.peer, arrival.entropy, Pds::Nack(nack), Ses::None));
}
