//! The ways in which implementations differ. Each preset follows what is documented of one of them; none has been
//! compared with that implementation running.

use crate::MILLISECOND;
use uet_core::Nanos;
use uet_core::wire::ReturnCode;

/// What a target does with a message that no receive matches.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unexpected {
    /// It keeps all of the message.
    Buffer,
    /// It keeps the header of a deferrable send, and later asks for all of it with a token, offset and length of 0.
    /// That reserves no buffer, so the send may be deferred again.
    Defer,
    /// It keeps the start of a deferrable send, and later reserves a buffer and asks for the rest.
    KeepPrefix,
    /// It refuses every kind of send.
    Refuse,
}

/// What a target does with a probe, a NOOP, a negotiation or a packet about credit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "each names its effect")]
pub enum RareControls {
    Answer,
    Ignore,
    Refuse,
}

/// How a target asks for a PDC to be closed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CloseRequest {
    /// With the `req` field of its ACKs.
    InAcks,
    /// With CLOSE_REQ, which takes a PSN of the return direction.
    Packet,
}

/// The message ids that an initiator uses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MessageIds {
    /// Every message has one, and it is never 0.
    NonZero,
    /// They count from 0 on each PDC.
    FromZero,
    /// A message of one packet has 0, unless it is a read.
    ZeroIfSingle,
}

/// One implementation's choices.
#[derive(Clone, Copy, Debug)]
pub struct Variant {
    /// For messages.
    pub name: &'static str,
    /// The payload of a full packet.
    pub payload_size: usize,
    /// Whether packets end in a CRC.
    pub has_crc: bool,
    /// Its only resource index.
    pub index: u16,
    /// Its answer to any other index.
    pub bad_index: ReturnCode,
    /// Its `ses.initiator`, which a restart request must have too.
    pub initiator: u32,

    /// The `mpr` of its ACK_CC. With none it sends a plain ACK for each packet, and tracks 128 PSNs.
    pub mpr: Option<u8>,
    /// It acknowledges only when the rules say that it must.
    pub coalesces: bool,
    /// Its ACKs echo `retx` and ECN marks, and count the bytes received.
    pub reports_congestion: bool,
    /// It answers a duplicate that lacks `retx`.
    pub answers_every_duplicate: bool,
    /// A default response that it makes for a duplicate has the code NULL and the length 0.
    pub rebuilds_with_zeros: bool,
    /// It holds ROD packets that come early, rather than ask for them again.
    pub reorders: bool,
    /// Read data goes back as ROD (true) or RUD (false), whatever the mode of the PDC.
    pub returns_ordered: Option<bool>,
    /// The percentage of requests that it first answers with NO_RESPONSE, holding CACK_PSN back.
    pub late_verdicts: u64,
    /// How long it takes to execute those.
    pub verdict_delay: Nanos,
    /// How long after its ACK read data leaves.
    pub read_delay: Nanos,
    /// What it does with the control packets that not all implement.
    pub rare_controls: RareControls,
    /// It sends CLEAR_REQ while it holds a guaranteed response.
    pub asks_for_clears: bool,
    /// It asks for each PDC to be closed once that has carried some requests.
    pub asks_for_close: Option<CloseRequest>,
    /// Only ACK_PSN acknowledges a close.
    pub leaves_cack_at_close: bool,

    /// What it does with an unexpected message.
    pub unexpected: Unexpected,
    /// Its answer to the ROD message that makes it disable the index.
    pub ordered_refusal: ReturnCode,
    /// Sends, tagged sends and memory have one generation between them.
    pub shares_generation: bool,
    /// The token of the data's sender comes first in a restart request.
    pub swaps_tokens: bool,

    /// Its sends of this length or more are deferrable.
    pub deferrable_from: usize,
    /// It restarts a send with the part that was asked for, rather than with all of it.
    pub obeys_restart_range: bool,
    /// It ends a refused message with MSG_ERROR, rather than with `ie`.
    pub ends_with_msg_error: bool,
    /// How it numbers its messages.
    pub message_ids: MessageIds,
    /// After a timeout it sends ACK_REQ before it sends the packet again.
    pub asks_for_acks: bool,
    /// After a timeout it sends a probe too.
    pub probes: bool,
    /// It closes each PDC after this many messages.
    pub closes_after: Option<u16>,
}

impl Variant {
    /// Version 1.1 to the letter, with room for unexpected messages.
    pub const BUFFERING: Self = Self {
        name: "buffering",
        payload_size: 4096,
        has_crc: true,
        index: 0,
        bad_index: ReturnCode::BAD_INDEX,
        initiator: 0,
        mpr: Some(1),
        coalesces: false,
        reports_congestion: true,
        answers_every_duplicate: false,
        rebuilds_with_zeros: false,
        reorders: false,
        returns_ordered: None,
        late_verdicts: 30,
        verdict_delay: MILLISECOND / 4,
        read_delay: 0,
        rare_controls: RareControls::Answer,
        asks_for_clears: true,
        asks_for_close: Some(CloseRequest::Packet),
        leaves_cack_at_close: false,
        unexpected: Unexpected::Buffer,
        ordered_refusal: ReturnCode::DISABLED_GEN,
        shares_generation: false,
        swaps_tokens: false,
        deferrable_from: 1,
        obeys_restart_range: true,
        ends_with_msg_error: false,
        message_ids: MessageIds::NonZero,
        asks_for_acks: false,
        probes: true,
        closes_after: None,
    };

    /// The same, with room for only the start of a message.
    pub const DEFERRING: Self = Self {
        name: "deferring",
        unexpected: Unexpected::KeepPrefix,
        asks_for_close: Some(CloseRequest::InAcks),
        ..Self::BUFFERING
    };

    /// The same, as the AI Base profile allows: a deferrable send is taken for a plain one.
    pub const REFUSING: Self = Self {
        name: "refusing",
        unexpected: Unexpected::Refuse,
        deferrable_from: usize::MAX,
        asks_for_close: None,
        ..Self::BUFFERING
    };

    /// The order of the restart tokens that an early text has.
    pub const SWAPPED_TOKENS: Self = Self { name: "swapped tokens", swaps_tokens: true, ..Self::DEFERRING };

    /// UEC's reference provider with an ordered endpoint, but over UDP.
    pub const REFERENCE: Self = Self {
        name: "reference",
        payload_size: 1024,
        index: 15,
        bad_index: ReturnCode::UNDELIVERABLE,
        initiator: 16,
        mpr: None,
        reports_congestion: false,
        answers_every_duplicate: true,
        rebuilds_with_zeros: true,
        reorders: true,
        returns_ordered: Some(true),
        late_verdicts: 0,
        rare_controls: RareControls::Refuse,
        asks_for_clears: false,
        asks_for_close: None,
        leaves_cack_at_close: true,
        unexpected: Unexpected::Defer,
        ordered_refusal: ReturnCode::NO_MATCH,
        shares_generation: true,
        deferrable_from: 8192,
        obeys_restart_range: false,
        ends_with_msg_error: true,
        message_ids: MessageIds::FromZero,
        asks_for_acks: true,
        probes: false,
        ..Self::BUFFERING
    };

    /// The same with an unordered endpoint, set to coalesce. The congestion state of its ACK_CC is all zeros.
    pub const REFERENCE_COALESCING: Self = Self {
        name: "coalescing reference",
        mpr: Some(1),
        coalesces: true,
        returns_ordered: Some(false),
        ..Self::REFERENCE
    };

    /// Like SUET, the libfabric provider from ETH Zurich.
    pub const SUET: Self = Self {
        name: "SUET",
        has_crc: false,
        mpr: Some(8),
        coalesces: true,
        late_verdicts: 10,
        rare_controls: RareControls::Ignore,
        asks_for_clears: false,
        asks_for_close: None,
        deferrable_from: usize::MAX,
        message_ids: MessageIds::ZeroIfSingle,
        probes: false,
        closes_after: Some(5),
        ..Self::BUFFERING
    };

    /// Every preset.
    pub const ALL: [Self; 7] = [
        Self::REFERENCE,
        Self::REFERENCE_COALESCING,
        Self::SUET,
        Self::BUFFERING,
        Self::DEFERRING,
        Self::REFUSING,
        Self::SWAPPED_TOKENS,
    ];

    /// How many PSNs past CACK_PSN it tracks.
    pub fn psn_range(&self) -> i32 {
        128 * i32::from(self.mpr.unwrap_or(1))
    }
}
