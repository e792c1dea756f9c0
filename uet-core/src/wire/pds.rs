//! Headers of the packet delivery sublayer, and the security header that stands in their place.
//! Fields carry the specification's names; one that the packet's form lacks is zero.

use super::field::{Walker, bits, flag, int};
use super::{AckRequest, CcType, ControlType, NackCode, NextHeader, PdsType, Psn, WireError};

/// The first header of a packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Pds {
    /// A RUD or ROD request.
    Request(Request),
    /// An acknowledgement of any of the three lengths.
    Ack(Ack),
    /// A refusal of one packet.
    Nack(Nack),
    /// A control packet.
    Control(Control),
    /// A RUDI request or response.
    Rudi(Rudi),
    /// An unreliable datagram.
    Uud,
    /// A security header. All that follows is opaque.
    Tss(Tss),
}

/// The two ends of a packet delivery context (PDC), as requests and control packets name them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct PdcIds {
    /// The sender does not know the receiver's id yet.
    pub syn: bool,
    /// The sender's id.
    pub spdcid: u16,
    /// Without `syn`: the receiver's id.
    pub dpdcid: u16,
    /// With `syn`: sent as 0 and ignored, because sources disagree on its bit order.
    pub pdc_info: u8,
    /// With `syn`: the distance from the PDC's first PSN.
    pub psn_offset: u16,
}

/// A RUD or ROD request.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Request {
    /// ROD rather than RUD.
    pub ordered: bool,
    /// The longer form, with `ccc_id` and `credit_target`.
    pub with_credit: bool,
    /// A retransmission.
    pub retx: bool,
    /// Acknowledge at once.
    pub ar: bool,
    /// The sender has every response up to `psn` plus this.
    pub clear_psn_offset: i16,
    /// The packet's number.
    pub psn: Psn,
    /// Its PDC.
    pub ids: PdcIds,
    /// The sender's congestion control context.
    pub ccc_id: u8,
    /// The cumulative credit wanted, in 256 B units.
    pub credit_target: u32,
}

/// The three lengths of an ACK.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum AckFormat {
    /// Cumulative only.
    #[default]
    Plain,
    /// With a selective ACK and congestion state.
    Cc,
    /// With a selective ACK and proprietary state.
    Ccx,
}

/// An acknowledgement.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Ack {
    /// Which of the later fields exist.
    pub format: AckFormat,
    /// The triggering packet had an ECN mark.
    pub m: bool,
    /// The triggering packet was a retransmission.
    pub retx: bool,
    /// This answers a probe.
    pub p: bool,
    /// What the initiator should do.
    pub req: AckRequest,
    /// Without `p`: the triggering packet, relative to `cack_psn`.
    pub ack_psn_offset: i16,
    /// With `p`: the probe's value.
    pub probe_opaque: u16,
    /// Everything up to and including this is acknowledged.
    pub cack_psn: Psn,
    /// The PDC id of the ACK's sender.
    pub spdcid: u16,
    /// The PDC id of its receiver.
    pub dpdcid: u16,
    /// The layout of the congestion state.
    pub cc_type: CcType,
    /// Reserved.
    pub cc_flags: u8,
    /// The PSN range that the receiver tracks, in units of 128; 0 states no limit.
    pub mpr: u8,
    /// The PSN of the bitmap's bit 0, relative to `cack_psn`.
    pub sack_psn_offset: i16,
    /// A set bit is a packet that arrived.
    pub sack_bitmap: u64,
    /// NSCC: how long the receiver held the packet, in 128 ns units; 0 if unknown.
    pub service_time: u16,
    /// NSCC: restore the window held before the penalty.
    pub rc: bool,
    /// NSCC: the receiver's window penalty, 0 to 127.
    pub rcv_cwnd_pend: u8,
    /// NSCC: nominal bytes received, in 256 B units.
    pub rcvd_bytes: u32,
    /// Credit: the cumulative grant, in 256 B units.
    pub credit: u32,
    /// Packets held out of order; 0xFFFF if not counted.
    pub ooo_count: u16,
    /// The state of an ACK_CC whose `cc_type` is unknown.
    pub cc_state: u64,
    /// The state of an ACK_CCX.
    pub ccx_state: u128,
}

/// A refusal of one packet.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Nack {
    /// The longer form, with `nccx_type` and `ccx_state`.
    pub extended: bool,
    /// The packet had an ECN mark.
    pub m: bool,
    /// The packet was a retransmission.
    pub retx: bool,
    /// The packet was RUDI.
    pub nt: bool,
    /// The reason.
    pub nack_code: NackCode,
    /// For statistics only.
    pub vendor_code: u8,
    /// The packet's number.
    pub nack_psn: Psn,
    /// The PDC id of the NACK's sender, or 0 if it has none.
    pub spdcid: u16,
    /// The packet's `spdcid`.
    pub dpdcid: u16,
    /// A PSN, for the codes that name one.
    pub payload: u32,
    /// The layout of `ccx_state`.
    pub nccx_type: u8,
    /// 124 bits of proprietary state.
    pub ccx_state: u128,
}

/// A control packet.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Control {
    /// What it asks.
    pub ctl_type: ControlType,
    /// It opens a ROD PDC.
    pub isrod: bool,
    /// A retransmission.
    pub retx: bool,
    /// Acknowledge at once.
    pub ar: bool,
    /// A probe's value, which its answer echoes.
    pub probe_opaque: u16,
    /// Its own number, the number asked about, or 0.
    pub psn: Psn,
    /// Its PDC.
    pub ids: PdcIds,
    /// Its argument.
    pub payload: u32,
}

/// A RUDI request or response.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Rudi {
    /// A response rather than a request.
    pub response: bool,
    /// The request had an ECN mark.
    pub m: bool,
    /// The request was a retransmission.
    pub retx: bool,
    /// Ties the response to its request.
    pub pkt_id: u32,
}

/// The header of the transport security sublayer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Tss {
    /// `ssi` is present.
    pub sp: bool,
    /// Which of the domain's two keys.
    pub an: bool,
    /// The secure domain.
    pub sdi: u32,
    /// The source's id in the domain.
    pub ssi: u32,
    /// The epoch (16 bits) and the packet counter (48).
    pub tsc: u64,
}

impl Pds {
    /// Parses the PDS header alone, which is all that a trimmed packet is sure to keep.
    pub fn parse(bytes: &[u8]) -> Result<Pds, WireError> {
        let (mut pds, mut next) = (Pds::blank(bytes)?, NextHeader::NONE);
        pds.walk(&mut super::field::Reader::new(bytes), &mut next)?;
        Ok(pds)
    }

    /// The value of `pds.type`.
    #[inline]
    pub fn pds_type(&self) -> PdsType {
        match self {
            Pds::Request(request) => match (request.ordered, request.with_credit) {
                (false, false) => PdsType::RUD_REQ,
                (true, false) => PdsType::ROD_REQ,
                (false, true) => PdsType::RUD_CC_REQ,
                (true, true) => PdsType::ROD_CC_REQ,
            },
            Pds::Ack(Ack { format: AckFormat::Plain, .. }) => PdsType::ACK,
            Pds::Ack(Ack { format: AckFormat::Cc, .. }) => PdsType::ACK_CC,
            Pds::Ack(Ack { format: AckFormat::Ccx, .. }) => PdsType::ACK_CCX,
            Pds::Nack(Nack { extended: false, .. }) => PdsType::NACK,
            Pds::Nack(Nack { extended: true, .. }) => PdsType::NACK_CCX,
            Pds::Control(_) => PdsType::CONTROL,
            Pds::Rudi(Rudi { response: false, .. }) => PdsType::RUDI_REQ,
            Pds::Rudi(Rudi { response: true, .. }) => PdsType::RUDI_RESP,
            Pds::Uud => PdsType::UUD_REQ,
            Pds::Tss(_) => PdsType::TSS,
        }
    }

    /// An empty header of the form that `bytes` starts with.
    #[inline]
    pub(super) fn blank(bytes: &[u8]) -> Result<Pds, WireError> {
        let first = *bytes.first().ok_or(WireError::Truncated { header: "PDS", need: 4, have: 0 })?;
        let request = |ordered, with_credit| Pds::Request(Request { ordered, with_credit, ..<_>::default() });
        let ack = |format| Pds::Ack(Ack { format, ..<_>::default() });
        Ok(match PdsType(first >> 3) {
            PdsType::RUD_REQ => request(false, false),
            PdsType::ROD_REQ => request(true, false),
            PdsType::RUD_CC_REQ => request(false, true),
            PdsType::ROD_CC_REQ => request(true, true),
            PdsType::ACK => ack(AckFormat::Plain),
            PdsType::ACK_CC => ack(AckFormat::Cc),
            PdsType::ACK_CCX => ack(AckFormat::Ccx),
            PdsType::NACK => Pds::Nack(Nack::default()),
            PdsType::NACK_CCX => Pds::Nack(Nack { extended: true, ..<_>::default() }),
            PdsType::CONTROL => Pds::Control(Control::default()),
            PdsType::RUDI_REQ => Pds::Rudi(Rudi::default()),
            PdsType::RUDI_RESP => Pds::Rudi(Rudi { response: true, ..<_>::default() }),
            PdsType::UUD_REQ => Pds::Uud,
            PdsType::TSS => Pds::Tss(Tss { sp: first & 0x04 != 0, ..<_>::default() }),
            PdsType(value) => return Err(WireError::Reserved { field: "pds.type", value }),
        })
    }

    #[inline(always)]
    pub(super) fn walk(&mut self, w: &mut impl Walker, next: &mut NextHeader) -> Result<(), WireError> {
        let kind = self.pds_type();
        match self {
            Pds::Request(request) => {
                prologue(w, kind, if request.with_credit { 16 } else { 12 }, next)?;
                request.walk(w);
            }
            Pds::Ack(ack) => {
                let len = match ack.format {
                    AckFormat::Plain => 12,
                    AckFormat::Cc => 32,
                    AckFormat::Ccx => 40,
                };
                prologue(w, kind, len, next)?;
                ack.walk(w);
            }
            Pds::Nack(nack) => {
                prologue(w, kind, if nack.extended { 32 } else { 16 }, next)?;
                nack.walk(w);
            }
            Pds::Rudi(rudi) => {
                prologue(w, kind, 8, next)?;
                w.field("pds.m", flag(1, 0x20), &mut rudi.m);
                w.field("pds.retx", flag(1, 0x10), &mut rudi.retx);
                w.field("pds.pkt_id", int(4, 4), &mut rudi.pkt_id);
            }
            Pds::Uud => prologue(w, kind, 4, next)?,
            Pds::Control(control) => control.walk(w)?,
            Pds::Tss(tss) => tss.walk(w)?,
        }
        Ok(())
    }
}

#[inline(always)]
fn prologue(
    w: &mut impl Walker,
    mut kind: PdsType,
    len: usize,
    next: &mut NextHeader,
) -> Result<(), WireError> {
    w.begin("PDS", len)?;
    w.field("pds.type", bits(0, 2, 0xF800), &mut kind);
    w.field("pds.next_hdr", bits(0, 2, 0x0780), next);
    Ok(())
}

impl PdcIds {
    #[inline(always)]
    fn walk(&mut self, w: &mut impl Walker) {
        w.field("pds.syn", flag(1, 0x04), &mut self.syn);
        w.field("pds.spdcid", int(8, 2), &mut self.spdcid);
        if self.syn {
            w.field("pds.pdc_info", bits(10, 2, 0xF000), &mut self.pdc_info);
            w.field("pds.psn_offset", bits(10, 2, 0x0FFF), &mut self.psn_offset);
        } else {
            w.field("pds.dpdcid", int(10, 2), &mut self.dpdcid);
        }
    }
}

impl Request {
    #[inline(always)]
    fn walk(&mut self, w: &mut impl Walker) {
        w.field("pds.retx", flag(1, 0x10), &mut self.retx);
        w.field("pds.ar", flag(1, 0x08), &mut self.ar);
        w.field("pds.clear_psn_offset", int(2, 2), &mut self.clear_psn_offset);
        w.field("pds.psn", int(4, 4), &mut self.psn);
        self.ids.walk(w);
        if self.with_credit {
            w.field("pds.ccc_id", int(12, 1), &mut self.ccc_id);
            w.field("pds.credit_target", int(13, 3), &mut self.credit_target);
        }
    }
}

impl Ack {
    #[inline(always)]
    fn walk(&mut self, w: &mut impl Walker) {
        w.field("pds.m", flag(1, 0x20), &mut self.m);
        w.field("pds.retx", flag(1, 0x10), &mut self.retx);
        w.field("pds.p", flag(1, 0x08), &mut self.p);
        w.field("pds.req", flag(1, 0x06), &mut self.req);
        if self.p {
            w.field("pds.probe_opaque", int(2, 2), &mut self.probe_opaque);
        } else {
            w.field("pds.ack_psn_offset", int(2, 2), &mut self.ack_psn_offset);
        }
        w.field("pds.cack_psn", int(4, 4), &mut self.cack_psn);
        w.field("pds.spdcid", int(8, 2), &mut self.spdcid);
        w.field("pds.dpdcid", int(10, 2), &mut self.dpdcid);
        if self.format == AckFormat::Plain {
            return;
        }
        let proprietary = self.format == AckFormat::Ccx;
        w.field(if proprietary { "pds.ccx_type" } else { "pds.cc_type" }, flag(12, 0xF0), &mut self.cc_type);
        w.field("pds.cc_flags", flag(12, 0x0F), &mut self.cc_flags);
        w.field("pds.mpr", int(13, 1), &mut self.mpr);
        w.field("pds.sack_psn_offset", int(14, 2), &mut self.sack_psn_offset);
        w.field("pds.sack_bitmap", int(16, 8), &mut self.sack_bitmap);
        match self.cc_type {
            _ if proprietary => return w.wide("pds.ack_ccx_state", 24, u128::MAX, &mut self.ccx_state),
            CcType::NSCC => {
                w.field("pds.service_time", int(24, 2), &mut self.service_time);
                w.field("pds.rc", flag(26, 0x80), &mut self.rc);
                w.field("pds.rcv_cwnd_pend", flag(26, 0x7F), &mut self.rcv_cwnd_pend);
                w.field("pds.rcvd_bytes", int(27, 3), &mut self.rcvd_bytes);
            }
            CcType::CREDIT => w.field("pds.credit", int(24, 3), &mut self.credit),
            _ => return w.field("pds.ack_cc_state", int(24, 8), &mut self.cc_state),
        }
        w.field("pds.ooo_count", int(30, 2), &mut self.ooo_count);
    }
}

impl Nack {
    #[inline(always)]
    fn walk(&mut self, w: &mut impl Walker) {
        w.field("pds.m", flag(1, 0x20), &mut self.m);
        w.field("pds.retx", flag(1, 0x10), &mut self.retx);
        w.field("pds.nt", flag(1, 0x08), &mut self.nt);
        w.field("pds.nack_code", int(2, 1), &mut self.nack_code);
        w.field("pds.vendor_code", int(3, 1), &mut self.vendor_code);
        w.field("pds.nack_psn", int(4, 4), &mut self.nack_psn);
        w.field("pds.spdcid", int(8, 2), &mut self.spdcid);
        w.field("pds.dpdcid", int(10, 2), &mut self.dpdcid);
        w.field("pds.payload", int(12, 4), &mut self.payload);
        if self.extended {
            w.field("pds.nccx_type", flag(16, 0xF0), &mut self.nccx_type);
            w.wide("pds.nack_ccx_state", 16, u128::MAX >> 4, &mut self.ccx_state);
        }
    }
}

impl Control {
    #[inline(always)]
    fn walk(&mut self, w: &mut impl Walker) -> Result<(), WireError> {
        w.begin("PDS", 16)?;
        w.field("pds.type", bits(0, 2, 0xF800), &mut { PdsType::CONTROL });
        w.field("pds.ctl_type", bits(0, 2, 0x0780), &mut self.ctl_type);
        w.field("pds.isrod", flag(1, 0x20), &mut self.isrod);
        w.field("pds.retx", flag(1, 0x10), &mut self.retx);
        w.field("pds.ar", flag(1, 0x08), &mut self.ar);
        w.field("pds.probe_opaque", int(2, 2), &mut self.probe_opaque);
        w.field("pds.psn", int(4, 4), &mut self.psn);
        self.ids.walk(w);
        w.field("pds.payload", int(12, 4), &mut self.payload);
        match self.ctl_type.name() {
            Some(_) => Ok(()),
            None => Err(WireError::Reserved { field: "pds.ctl_type", value: self.ctl_type.0 }),
        }
    }
}

impl Tss {
    fn walk(&mut self, w: &mut impl Walker) -> Result<(), WireError> {
        w.begin("TSS", if self.sp { 16 } else { 12 })?;
        w.field("tss.type", flag(0, 0xF8), &mut { PdsType::TSS });
        w.field("tss.sp", flag(0, 0x04), &mut self.sp);
        w.field("tss.an", flag(0, 0x01), &mut self.an);
        w.field("tss.sdi", int(1, 3), &mut self.sdi);
        if self.sp {
            w.field("tss.ssi", int(4, 4), &mut self.ssi);
        }
        w.field("tss.tsc", int(if self.sp { 8 } else { 4 }, 8), &mut self.tsc);
        Ok(())
    }
}
