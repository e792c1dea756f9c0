//! A caller's own memory. It is freed as soon as the driver has let go of it, so that a later access is one that
//! AddressSanitizer reports.

#![allow(unsafe_code, reason = "lending a pointer is unsafe")]

use uet_driver::{Buffer, Operation, UserBuffer};
use uet_testkit::{Network, Op};

/// How memory is lent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    ReadOnly,
    Writable,
    Shared,
    SharedReadOnly,
}

/// An allocation. Dropping it without [`Heap::free`] leaks it, which is safe when a test panics.
pub struct Heap(*mut [u8]);

impl Heap {
    /// The caller calls [`Heap::free`] only once no driver holds the buffer.
    pub fn lend(bytes: &[u8], mode: Mode) -> (Self, UserBuffer) {
        let pointer = Box::into_raw(Box::<[u8]>::from(bytes));
        // SAFETY: the bytes stay valid until `free`, and only `store` touches them meanwhile, when they are shared.
        let buffer = unsafe {
            match mode {
                Mode::ReadOnly => UserBuffer::read_only(pointer),
                Mode::Writable => UserBuffer::writable(pointer),
                Mode::Shared => UserBuffer::shared(pointer, true),
                Mode::SharedReadOnly => UserBuffer::shared(pointer, false),
            }
        };
        (Self(pointer), buffer)
    }

    /// Writes one byte of a shared buffer, as an application may at any time.
    pub fn store(&self, offset: usize, byte: u8) {
        assert!(offset < self.0.len());
        // SAFETY: the byte is within the allocation, and no reference to it exists.
        unsafe { self.0.cast::<u8>().add(offset).write(byte) }
    }

    /// Returns a copy of the bytes.
    pub fn free(self) -> Vec<u8> {
        // SAFETY: the pointer came from a box, and no driver holds it any more.
        unsafe { Box::from_raw(self.0) }.to_vec()
    }
}

/// Posts an operation on one allocation for each of `pieces`, and frees them when it completes.
pub fn start(
    net: &mut Network,
    host: usize,
    pieces: &[&[u8]],
    mode: Mode,
    make: impl FnOnce(Buffer<'static>) -> Operation<'static>,
) -> Op {
    let (heaps, mut buffers): (Vec<_>, Vec<_>) = pieces.iter().map(|piece| Heap::lend(piece, mode)).unzip();
    let buffer = if buffers.len() == 1 { buffers.remove(0).into() } else { Buffer::pieces(buffers).unwrap() };
    net.post_lending(host, make(buffer), |_, _| heaps.into_iter().flat_map(Heap::free).collect()).unwrap()
}
