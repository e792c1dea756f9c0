//! What the log has shown of one direction of a PDC.

use uet_core::wire::{Psn, ReturnCode, Ses, SesRequest};

/// One PSN.
pub struct Record {
    pub ses: Ses,
    pub payload_crc: u32,
    /// The source ports of its transmissions, and of ACK_REQs for it.
    pub ports: Vec<u16>,
    /// Those of the ACK_REQs alone.
    pub asking_ports: Vec<u16>,
    /// Its message's place in [`Stream::verdicts`].
    pub message: usize,
    /// An ACK has given or implied its response.
    pub is_answered: bool,
    /// An ACK has said that it arrived, so any later one may be for a duplicate.
    pub is_reported: bool,
}

/// What must be the same in all responses to a message: the code, the list and the length.
pub type Verdict = (ReturnCode, u8, u32);

/// A message whose last packet has not been sent.
pub struct OpenMessage {
    pub first: SesRequest,
    pub packets: usize,
}

pub struct Stream {
    pub start: Psn,
    pub is_ordered: bool,
    pub has_left_syn: bool,
    pub records: Vec<Record>,
    /// How many PSNs the highest CACK_PSN or CLEAR_PSN covers.
    pub covered: usize,
    /// The range that the receiver has stated. Until then the least is assumed.
    pub range: usize,
    pub open: Option<OpenMessage>,
    /// The first response to each message.
    pub verdicts: Vec<Option<Verdict>>,
    /// The value and the source port of each probe.
    pub probes: Vec<(u16, u16)>,
    /// The source ports of CLEAR_CMD.
    pub clearing_ports: Vec<u16>,
}

impl Stream {
    pub fn new(start: Psn, is_ordered: bool) -> Self {
        Self {
            start,
            is_ordered,
            has_left_syn: false,
            records: Vec::new(),
            covered: 0,
            range: 128,
            open: None,
            verdicts: vec![None],
            probes: Vec::new(),
            clearing_ports: Vec::new(),
        }
    }

    /// How many PSNs there are up to and including this one.
    pub fn count_to(&self, psn: Psn) -> usize {
        (i64::from(psn.since(self.start)) + 1).max(0) as usize
    }

    pub fn record(&mut self, psn: Psn) -> Option<&mut Record> {
        self.records.get_mut(usize::try_from(psn.since(self.start)).ok()?)
    }
}
