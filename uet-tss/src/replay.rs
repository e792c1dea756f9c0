//! The anti-replay window: a ring of bits, one for each of a sender's latest counter values (RFC 6479).

/// The window is wide because a sender has one counter for all its peers, and spraying reorders packets.
const WORDS: usize = 512;

pub(crate) struct ReplayWindow {
    /// Counter values below this are too old.
    floor: u64,
    /// The one after the highest seen.
    pub end: u64,
    newest_word: u64,
    seen: Box<[u64; WORDS]>,
}

impl ReplayWindow {
    pub fn above(floor: u64) -> Self {
        Self { floor, end: floor, newest_word: 0, seen: Box::new([0; WORDS]) }
    }

    /// Records an authentic packet. Returns false if it has come before, or is too old to tell.
    pub fn admit(&mut self, counter: u64) -> bool {
        let (word, bit) = (counter / 64, 1 << (counter % 64));
        for cleared in (self.newest_word + 1..=word).take(WORDS) {
            self.seen[cleared as usize % WORDS] = 0;
        }
        self.newest_word = self.newest_word.max(word);
        self.end = self.end.max(counter + 1);
        if counter < self.floor || word + WORDS as u64 <= self.newest_word {
            return false;
        }
        let seen = &mut self.seen[word as usize % WORDS];
        let is_new = *seen & bit == 0;
        *seen |= bit;
        is_new
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_value_passes_once_in_any_order_unless_it_is_ancient() {
        let mut window = ReplayWindow::above(0);
        let admitted =
            [5, 3, 5, 30_000, 4, 3, 32_768 + 5, 6, 1 << 47, 30_001].map(|counter| window.admit(counter));
        assert_eq!(admitted, [true, true, false, true, true, false, true, false, true, false]);
    }
}
