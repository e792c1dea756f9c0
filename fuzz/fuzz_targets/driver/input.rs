//! What the fuzzer chooses. A `u8` is mostly an index, taken modulo the number of things that there are.

use arbitrary::Arbitrary;

#[derive(Arbitrary, Debug)]
pub struct Input {
    /// Each bit is a setting.
    pub settings: u8,
    /// Each with the host that takes it.
    pub actions: Vec<(u8, Action)>,
}

#[derive(Arbitrary, Debug)]
pub enum Action {
    Post {
        kind: Kind,
        peer: u8,
        buffer: BufferChoice,
        modifiers: Vec<Modifier>,
    },
    Connect {
        to: u8,
    },
    Register {
        kind: u8,
        len: u16,
    },
    Expose {
        span: SpanChoice,
        writable: bool,
    },
    Deregister(Handle),
    Copy(SpanChoice, SpanChoice),
    Cancel {
        op: Handle,
        only_unmatched: bool,
    },
    Claim(u8),
    DiscardMessages(u8),
    AddPeer {
        to: u8,
        overlapping: bool,
    },
    RemovePeer(u8),
    SetAccepts(bool),
    LimitDatagrams(u16),
    Close,
    Restart {
        overlapping: bool,
    },
    Block(bool),
    Run {
        log2_nanos: u8,
    },
    /// The percentage of packets that meet each fault.
    Faults(u8),
    /// Any bytes, with the right trailer.
    Inject {
        from: u8,
        body: Vec<u8>,
    },
    /// A packet that was sent, changed and with its checksums made right again.
    Replay {
        age: u8,
        change: Change,
    },
}

#[derive(Arbitrary, Debug)]
pub enum Kind {
    Send { tag: Option<u8>, delivery: u8 },
    Recv { tag: Option<u8>, from_any: bool, truncating: bool },
    RecvClaimed(u8),
    Write(RemoteChoice),
    Read(RemoteChoice),
    Atomic { at: RemoteChoice, op: u8, dtype: u8 },
    Fetch { at: RemoteChoice, op: u8, dtype: u8, operand: u64 },
    AwaitImmediate,
    Probe { measures: bool },
}

#[derive(Arbitrary, Debug)]
pub enum Modifier {
    Data(u8),
    Channel(u8),
    Lazy,
    Urgent,
    Reduce { dtype: u8, op: u8 },
    Timeout { log2_nanos: u8 },
}

#[derive(Arbitrary, Debug)]
pub enum BufferChoice {
    /// An allocation that is freed with the completion.
    Heap {
        mode: u8,
        len: u16,
    },
    Span(SpanChoice),
    CopyOf(SpanChoice),
    Pieces(Vec<SpanChoice>),
    Shared(u16),
    Slice(u8),
}

/// One that was given out, perhaps long ago or by another driver; and a bit of it to flip.
#[derive(Arbitrary, Clone, Copy, Debug)]
pub struct Handle {
    pub index: u8,
    pub flipped_bit: Option<u8>,
}

#[derive(Arbitrary, Clone, Copy, Debug)]
pub struct SpanChoice {
    pub region: Handle,
    /// An offset and a length, or else the whole region.
    pub part: Option<(Number, Number)>,
}

#[derive(Arbitrary, Clone, Copy, Debug)]
pub struct RemoteChoice {
    pub key: Handle,
    pub offset: Number,
    pub delivery: u8,
}

#[derive(Arbitrary, Clone, Copy, Debug)]
pub enum Number {
    Small(u8),
    Medium(u16),
    NearMax(u8),
}

#[derive(Arbitrary, Debug)]
pub enum Change {
    FlipBits(Vec<(u8, u8)>),
    ProbeField { field: u8, value: Number },
    Resize(u16),
    Trim,
    Source(u8),
}

impl Handle {
    /// The bits that it changes in the real handle.
    pub fn mask(self) -> u64 {
        self.flipped_bit.map_or(0, |bit| 1 << (bit % 64))
    }
}

impl Number {
    pub fn get(self) -> u64 {
        match self {
            Self::Small(number) => number.into(),
            Self::Medium(number) => number.into(),
            Self::NearMax(distance) => u64::MAX - u64::from(distance),
        }
    }
}

/// One of `choices`, unless there are none.
pub fn choose<T: Copy>(choices: &[T], index: u8) -> Option<T> {
    choices.get(usize::from(index) % choices.len().max(1)).copied()
}
