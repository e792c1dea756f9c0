//! Enumerated fields. A peer may send any value, so each is an open set of named constants.

use super::field::Value;
use std::fmt;

macro_rules! codes {
    ($(#[$doc:meta])* $set:ident { $($name:ident = $value:literal),* $(,)? }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Default, PartialEq, Eq)]
        pub struct $set(pub u8);

        impl $set {
            $(#[doc = concat!("Value ", stringify!($value), ".")] pub const $name: Self = Self($value);)*

            /// The specification's name, unless the value is reserved or a vendor's.
            pub fn name(self) -> Option<&'static str> {
                match self.0 {
                    $($value => Some(stringify!($name)),)*
                    _ => None,
                }
            }
        }

        impl fmt::Display for $set {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                match self.name() {
                    Some(name) => f.write_str(name),
                    None => write!(f, "{:#04x}", self.0),
                }
            }
        }

        impl fmt::Debug for $set {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                fmt::Display::fmt(self, f)
            }
        }

        impl Value for $set {
            fn from_bits(bits: u64) -> Self {
                Self(bits as u8)
            }
            fn to_bits(self) -> u64 {
                self.0.into()
            }
        }
    };
}

codes! {
    /// `pds.type`: which PDS header a packet has.
    PdsType {
        TSS = 1, RUD_REQ = 2, ROD_REQ = 3, RUDI_REQ = 4, RUDI_RESP = 5, UUD_REQ = 6, ACK = 7, ACK_CC = 8,
        ACK_CCX = 9, NACK = 10, CONTROL = 11, NACK_CCX = 12, RUD_CC_REQ = 13, ROD_CC_REQ = 14,
    }
}

codes! {
    /// `pds.next_hdr`: which SES header follows.
    NextHeader {
        NONE = 0, REQUEST_SMALL = 1, REQUEST_MEDIUM = 2, REQUEST_STD = 3, RESPONSE = 4, RESPONSE_DATA = 5,
        RESPONSE_DATA_SMALL = 6,
    }
}

codes! {
    /// `pds.ctl_type`: what a control packet asks.
    ControlType {
        NOOP = 0, ACK_REQ = 1, CLEAR_CMD = 2, CLEAR_REQ = 3, CLOSE_CMD = 4, CLOSE_REQ = 5, PROBE = 6,
        CREDIT = 7, CREDIT_REQ = 8, NEGOTIATION = 9,
    }
}

codes! {
    /// `pds.req`: what an ACK asks of the initiator.
    AckRequest { NONE = 0, CLEAR = 1, CLOSE = 2 }
}

codes! {
    /// `pds.cc_type`: the layout of an ACK_CC's congestion state.
    CcType { NSCC = 0, CREDIT = 1 }
}

codes! {
    /// `pds.nack_code`: why a packet was refused.
    NackCode {
        TRIMMED = 0x01, TRIMMED_LASTHOP = 0x02, TRIMMED_ACK = 0x03, NO_PDC_AVAIL = 0x04, NO_CCC_AVAIL = 0x05,
        NO_BITMAP = 0x06, NO_PKT_BUFFER = 0x07, NO_GTD_DEL_AVAIL = 0x08, NO_SES_MSG_AVAIL = 0x09,
        NO_RESOURCE = 0x0A, PSN_OOR_WINDOW = 0x0B, ROD_OOO = 0x0D, INV_DPDCID = 0x0E, PDC_HDR_MISMATCH = 0x0F,
        CLOSING = 0x10, CLOSING_IN_ERR = 0x11, PKT_NOT_RCVD = 0x12, GTD_RESP_UNAVAIL = 0x13,
        ACK_WITH_DATA = 0x14, INVALID_SYN = 0x15, PDC_MODE_MISMATCH = 0x16, NEW_START_PSN = 0x17,
        RCVD_SES_PROCG = 0x18, UNEXP_EVENT = 0x19, RCVR_INFER_LOSS = 0x1A, EXP_NACK_NORMAL = 0xFD,
        EXP_NACK_ERR = 0xFE, EXP_NACK_FATAL = 0xFF,
    }
}

codes! {
    /// `ses.opcode` of a request.
    Opcode {
        NO_OP = 0x00, WRITE = 0x01, READ = 0x02, ATOMIC = 0x03, FETCHING_ATOMIC = 0x04, SEND = 0x05,
        RENDEZVOUS_SEND = 0x06, DATAGRAM_SEND = 0x07, DEFERRABLE_SEND = 0x08, TAGGED_SEND = 0x09,
        RENDEZVOUS_TSEND = 0x0A, DEFERRABLE_TSEND = 0x0B, DEFERRABLE_RTR = 0x0C, TSEND_ATOMIC = 0x0D,
        TSEND_FETCH_ATOMIC = 0x0E, MSG_ERROR = 0x0F,
    }
}

codes! {
    /// `ses.opcode` of a response.
    ResponseOpcode { DEFAULT_RESPONSE = 0, RESPONSE = 1, RESPONSE_W_DATA = 2, NO_RESPONSE = 3 }
}

codes! {
    /// `ses.return_code`: the target's verdict on a message.
    ReturnCode {
        NULL = 0x00, OK = 0x01, BAD_GENERATION = 0x02, DISABLED = 0x03, DISABLED_GEN = 0x04, NO_MATCH = 0x05,
        UNSUPPORTED_OP = 0x06, UNSUPPORTED_SIZE = 0x07, AT_INVALID = 0x08, AT_PERM = 0x09, AT_ATS_ERROR = 0x0A,
        AT_NO_TRANS = 0x0B, AT_OUT_OF_RANGE = 0x0C, HOST_POISONED = 0x0D, HOST_UNSUCCESS_CMPL = 0x0E,
        AMO_UNSUPPORTED_OP = 0x0F, AMO_UNSUPPORTED_DT = 0x10, AMO_UNSUPPORTED_SIZE = 0x11, AMO_UNALIGNED = 0x12,
        AMO_FP_NAN = 0x13, AMO_FP_UNDERFLOW = 0x14, AMO_FP_OVERFLOW = 0x15, AMO_FP_INEXACT = 0x16,
        PERM_VIOLATION = 0x17, OP_VIOLATION = 0x18, BAD_INDEX = 0x19, BAD_PID = 0x1A, BAD_JOB_ID = 0x1B,
        BAD_MKEY = 0x1C, BAD_ADDR = 0x1D, CANCELLED = 0x1E, UNDELIVERABLE = 0x1F, UNCOR = 0x20,
        UNCOR_TRNSNT = 0x21, TOO_LONG = 0x22, INITIATOR_ERROR = 0x23, DROPPED = 0x24,
    }
}
