//! Buffers that the kernel copies to and from.
//!
//! The kernel copies with `rep movsb`, which on AMD's Zen 3 is some twenty times slower when the destination is
//! 1 to 31 bytes further into its page than the source. A large allocation starts 16 bytes into a page,
//! which is in that range both for the kernel's whole pages and for data behind packet headers.

use std::ops::{Deref, DerefMut};

const PAGE: usize = 4096;

/// A buffer that is aligned to a page.
#[derive(Default)]
pub struct Pages {
    room: Vec<u8>,
    start: usize,
}

impl Pages {
    pub fn zeroed(len: usize) -> Self {
        let mut room = vec![0; len + PAGE];
        let start = room.as_ptr().addr().wrapping_neg() % PAGE;
        room.truncate(start + len);
        Self { room, start }
    }

    /// Makes it `len` bytes long at least, and keeps its contents.
    pub fn grow_to(&mut self, len: usize) {
        if self.len() < len {
            let old = std::mem::replace(self, Self::zeroed(len.next_power_of_two()));
            self[..old.len()].copy_from_slice(&old);
        }
    }
}

impl Deref for Pages {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.room[self.start..]
    }
}

impl DerefMut for Pages {
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.room[self.start..]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn growing_keeps_the_contents_and_the_alignment() {
        let mut pages = Pages::zeroed(3);
        pages.copy_from_slice(b"abc");
        for len in [2, 100, 5000, 1 << 20] {
            pages.grow_to(len);
            assert!(pages.len() >= len);
            assert_eq!((&pages[..3], pages.as_ptr().addr() % PAGE), (&b"abc"[..], 0));
        }
    }
}
