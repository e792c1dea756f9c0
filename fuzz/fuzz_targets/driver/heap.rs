//! Memory that is lent by pointer, and freed as soon as the driver has let go of it.

use uet_driver::UserBuffer;

pub struct Heap(*mut [u8]);

impl Heap {
    /// # Safety
    /// The `Heap` must be dropped only when no driver holds the buffer.
    pub unsafe fn lend(len: u16, mode: u8) -> (Self, UserBuffer) {
        let bytes = Box::into_raw(vec![1u8; len.into()].into_boxed_slice());
        // SAFETY: nothing else touches the bytes until they are freed.
        let buffer = unsafe {
            match mode % 4 {
                0 => UserBuffer::writable(bytes),
                1 => UserBuffer::shared(bytes, true),
                2 => UserBuffer::read_only(bytes),
                _ => UserBuffer::shared(bytes, false),
            }
        };
        (Self(bytes), buffer)
    }
}

impl Drop for Heap {
    fn drop(&mut self) {
        // SAFETY: the pointer came from a box, and no driver holds it.
        drop(unsafe { Box::from_raw(self.0) });
    }
}
