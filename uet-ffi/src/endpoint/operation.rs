//! The description of an operation, and checking it.

use super::table::{OpenEndpoint, State};
use super::{address, regions};
use crate::calls::array;
use crate::handles::{uet_claim_id, uet_peer, uet_region};
use crate::status::{Result, invalid};
use crate::types::{self, uet_atomic_op, uet_dtype};
use smallvec::SmallVec;
use std::ffi::{c_char, c_void};
use std::time::Duration;
use uet::{Buffer, Matching, Operation, Remote, Target, UserBuffer};

/// What an operation does, or what a completion reports. Later versions may add kinds of event.
pub type uet_kind = u32;
/// Sends the buffer to `peer` with `tag`. It ends once the peer has all of it, which for a message above 1 MiB
/// means once the peer has posted its receive.
pub const UET_SEND: uet_kind = 1;
/// Receives one message from `peer` whose tag equals `tag` in all bits but those of `ignore`.
pub const UET_RECV: uet_kind = 2;
/// Writes the buffer to `offset` in the region of `peer` that has `key`. It ends once all has landed.
pub const UET_WRITE: uet_kind = 3;
/// Fills the buffer from there.
pub const UET_READ: uet_kind = 4;
/// Applies `atomic` to as many elements of `dtype` there as the buffer has operands, atomically for each.
pub const UET_ATOMIC: uet_kind = 5;
/// Applies `atomic` to one element there, with `operand` and `comparand`. The completion's `data` is what it was.
pub const UET_FETCH: uet_kind = 6;
/// Waits for a peer's write with UET_WITH_DATA to have landed in any region.
pub const UET_IMMEDIATE: uet_kind = 7;
/// Becomes a peer of the endpoint at `address`, which must accept peers. The completion has the new peer.
pub const UET_CONNECT: uet_kind = 8;
/// An event: a peer has connected to this endpoint. It comes before anything from that peer.
pub const UET_PEER_JOINED: uet_kind = 9;
/// An event: a connected peer has closed or died. It comes after the failures of that peer's operations.
/// Its whole messages can still be received, until uet_peer_remove drops them.
pub const UET_PEER_LEFT: uet_kind = 10;

/// Flags of an operation or a completion.
pub type uet_flags = u32;
/// A send or a write carries `data` to the peer's completion.
pub const UET_WITH_DATA: uet_flags = 1;
/// A message has no tag. Only a receive with this flag takes it.
pub const UET_UNTAGGED: uet_flags = 2;
/// A receive takes the start of a message that is too long for it, and ends with UET_ERR_TRUNCATED while the
/// send succeeds. Without it both end with UET_ERR_MISMATCH.
pub const UET_TRUNCATE: uet_flags = 4;

/// As the peer of a receive: whichever sends first.
pub const UET_ANY_PEER: uet_peer = 0;

/// The most pieces that an operation can have.
pub const UET_MAX_PIECES: usize = 4;
const _: () = assert!(UET_MAX_PIECES == uet::MAX_PIECES);

/// One piece of an operation's memory. The fields are those of uet_operation.
#[repr(C)]
pub struct uet_piece {
    pub buffer: *mut c_void,
    pub length: usize,
    pub region: uet_region,
}

/// Something to post. Start from zeros, and set the fields that its kind uses. The struct, its list of pieces
/// and its address are read only while it is being posted.
#[repr(C)]
pub struct uet_operation {
    pub kind: uet_kind,
    pub flags: uet_flags,
    /// Any number, which the completion gives back.
    pub context: u64,
    pub peer: uet_peer,
    /// The local memory, of under 4 GiB. It is the library's until the operation has ended.
    pub buffer: *mut c_void,
    pub length: usize,
    /// 0, or a region that contains the buffer. The range is then checked, and deregistering ends the operation.
    pub region: uet_region,
    /// In place of those three: up to UET_MAX_PIECES pieces, taken end to end.
    pub pieces: *const uet_piece,
    pub piece_count: usize,
    pub tag: u64,
    pub ignore: u64,
    /// 0, or the message that a receive is to take, in place of `peer`, `tag` and `ignore`.
    pub claim: uet_claim_id,
    /// See UET_WITH_DATA.
    pub data: u64,
    pub key: u64,
    /// In bytes from the start of the peer's region.
    pub offset: u64,
    pub atomic: uet_atomic_op,
    pub dtype: uet_dtype,
    /// An element's bits, in the low bytes.
    pub operand: u64,
    pub comparand: u64,
    pub address: *const c_char,
    /// Channels to a peer take turns, so a small message on one does not wait for a large transfer on another.
    /// Messages keep their order only within a channel.
    pub channel: u32,
    /// It fails with UET_ERR_TIMEOUT after this long. With 0 it waits for as long as its peer lives.
    pub timeout_ms: u32,
    /// For later versions. It must be zeros.
    pub reserved: [u64; 4],
}

impl uet_operation {
    /// Checks what a program that was built for a later version may have set.
    pub fn check_extensions(&self) -> Result {
        if self.reserved != [0; 4] {
            return Err(invalid("an operation's reserved fields are not 0: start from a struct of zeros"));
        }
        let allowed = match self.kind {
            UET_SEND => UET_WITH_DATA | UET_UNTAGGED,
            UET_RECV => UET_UNTAGGED | UET_TRUNCATE,
            UET_WRITE => UET_WITH_DATA,
            _ => 0,
        };
        match self.flags & !allowed {
            0 => Ok(()),
            flags => Err(invalid(format!(
                "flags {flags:#x} do not apply to this kind of operation: leave them out"
            ))),
        }
    }

    /// The messages that it takes as a receive.
    pub fn matching(&self, open: &OpenEndpoint, state: &State) -> Result<Matching> {
        let mut matching = match self.tag() {
            Some(tag) => Matching::tag(tag).ignoring(self.ignore),
            None => Matching::untagged(),
        };
        if self.claim != 0 {
            matching = *state.claims.get(&self.claim).ok_or_else(|| {
                let claim = self.claim;
                invalid(format!(
                    "{claim:#x} is no claim of this endpoint: use one from its uet_claim, and only once"
                ))
            })?;
        } else if self.peer != UET_ANY_PEER {
            matching = matching.from(open.peer_id(self.peer)?);
        }
        Ok(matching)
    }

    /// # Safety
    /// Its pointers are as the header asks, and its memory stays so until the operation has ended.
    pub unsafe fn build(&self, open: &OpenEndpoint, state: &State) -> Result<Operation<'static>> {
        self.check_extensions()?;
        if self.claim != 0 && self.kind != UET_RECV {
            return Err(invalid("only a receive takes a claim: leave it out"));
        }
        // SAFETY: as the caller promises.
        let memory = || unsafe { self.memory(state) };
        let mut operation = match self.kind {
            UET_SEND => Operation::send(open.peer_id(self.peer)?, self.tag(), memory()?),
            UET_RECV if self.flags & UET_TRUNCATE != 0 => {
                Operation::recv(self.matching(open, state)?.truncating(), memory()?)
            }
            UET_RECV => Operation::recv(self.matching(open, state)?, memory()?),
            UET_WRITE => Operation::write(self.remote(open)?, memory()?),
            UET_READ => Operation::read(self.remote(open)?, memory()?),
            UET_ATOMIC => {
                let (op, dtype) = (types::atomic_op(self.atomic)?, types::dtype(self.dtype)?);
                Operation::atomic(self.remote(open)?, op, dtype, memory()?)
            }
            UET_FETCH => {
                let (op, dtype) = (types::atomic_op(self.atomic)?, types::dtype(self.dtype)?);
                Operation::fetch(self.remote(open)?, op, dtype, self.operand, self.comparand)
            }
            UET_IMMEDIATE => Operation::await_immediate(),
            // SAFETY: it is C's string.
            UET_CONNECT => Operation::connect(unsafe { address::read(self.address) }?),
            kind => {
                return Err(invalid(format!(
                    "{kind} is no kind of operation: use one from UET_SEND to UET_CONNECT"
                )));
            }
        };
        if self.flags & UET_WITH_DATA != 0 {
            operation = operation.data(self.data);
        }
        if self.timeout_ms != 0 {
            operation = operation.timeout(Duration::from_millis(self.timeout_ms.into()));
        }
        Ok(operation.channel(self.channel))
    }

    fn tag(&self) -> Option<u64> {
        if self.flags & UET_UNTAGGED == 0 { Some(self.tag) } else { None }
    }

    fn remote(&self, open: &OpenEndpoint) -> Result<Remote> {
        Ok(Target::new(open.peer_id(self.peer)?).at(self.key, self.offset))
    }

    /// # Safety
    /// As for [`Self::build`].
    unsafe fn memory(&self, state: &State) -> Result<Buffer<'static>> {
        let is_written = matches!(self.kind, UET_RECV | UET_READ);
        if self.piece_count == 0 {
            let piece = uet_piece { buffer: self.buffer, length: self.length, region: self.region };
            // SAFETY: as the caller promises.
            return unsafe { piece.to_buffer(state, is_written) };
        }
        if !self.buffer.is_null() || self.length != 0 || self.region != 0 {
            return Err(invalid("an operation has both a buffer and pieces: give one or the other"));
        }
        if self.piece_count > UET_MAX_PIECES {
            return Err(invalid(format!("an operation has at most {UET_MAX_PIECES} pieces: join some")));
        }
        let mut buffers = SmallVec::<[_; UET_MAX_PIECES]>::new();
        // SAFETY: the caller has that many pieces there.
        for piece in unsafe { &*array(self.pieces, self.piece_count, "pieces")? } {
            // SAFETY: as the caller promises.
            buffers.push(unsafe { piece.to_buffer(state, is_written) }?);
        }
        Ok(Buffer::pieces(buffers)?)
    }
}

impl uet_piece {
    /// # Safety
    /// Until the operation has ended its bytes are valid; and writable if `is_written`, or else unchanged.
    unsafe fn to_buffer(&self, state: &State, is_written: bool) -> Result<Buffer<'static>> {
        if self.region != 0 {
            return regions::span(state, self.region, self.buffer.addr(), self.length);
        }
        let bytes = array(self.buffer.cast::<u8>(), self.length, "buffer")?;
        // SAFETY: as the caller promises. Memory that is written is lent as shared, which costs nothing, so that
        // receives or pieces that overlap only mix their bytes.
        let buffer = unsafe {
            if is_written { UserBuffer::shared(bytes, true) } else { UserBuffer::read_only(bytes) }
        };
        Ok(buffer.into())
    }
}
