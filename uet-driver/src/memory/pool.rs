//! Buffers of the driver's own, kept for reuse so that steady state allocates nothing.

/// Spare buffers beyond this many bytes are freed.
const MAX_SPARE: usize = 8 << 20;

#[derive(Default)]
pub(super) struct BufferPool {
    /// By the logarithm of their length, which is a power of two.
    spare: Vec<Vec<Vec<u8>>>,
    spare_bytes: usize,
}

impl BufferPool {
    /// At least `len` bytes, with stale contents.
    pub fn take(&mut self, len: usize) -> Vec<u8> {
        let size = len.max(64).next_power_of_two();
        match self.spare.get_mut(size.ilog2() as usize).and_then(Vec::pop) {
            Some(buffer) => {
                self.spare_bytes -= size;
                buffer
            }
            None => vec![0; size],
        }
    }

    pub fn put(&mut self, buffer: Vec<u8>) {
        if self.spare_bytes + buffer.len() <= MAX_SPARE {
            let class = buffer.len().ilog2() as usize;
            self.spare.resize_with(self.spare.len().max(class + 1), Vec::new);
            self.spare_bytes += buffer.len();
            self.spare[class].push(buffer);
        }
    }
}
