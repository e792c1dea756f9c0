//! The defence against replayed SYNs: a PDC opens only at a PSN that we have just chosen.

use crate::wire::Psn;
use crate::{Nanos, SECOND};

const MAX_PENDING: usize = 16;
const LIFETIME: Nanos = 5 * SECOND;

/// The initiator's id of each PDC that may open, its first PSN, and when that was chosen.
#[derive(Default)]
pub(crate) struct PendingStarts(Vec<(u16, Psn, Nanos)>);

impl PendingStarts {
    /// Whether a SYN may open its PDC, which it can do only once; or else where it must start.
    pub fn admit(&mut self, id: u16, start: Psn, now: Nanos, random: u32) -> Result<(), Psn> {
        self.0.retain(|pending| now < pending.2 + LIFETIME);
        match self.0.iter().position(|pending| pending.0 == id) {
            Some(index) if self.0[index].1 == start => {
                self.0.remove(index);
                Ok(())
            }
            Some(index) => Err(self.0[index].1),
            None => {
                self.0.drain(..self.0.len().saturating_sub(MAX_PENDING - 1));
                // Far enough that the answers to the old numbers cannot be taken for the new.
                let start = Psn(start.0.wrapping_add(random.clamp(1 << 16, u32::MAX - (1 << 16))));
                self.0.push((id, start, now));
                Err(start)
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_start_is_good_once_and_not_for_ever() {
        let mut pending = PendingStarts::default();
        let chosen = pending.admit(1, Psn(5), 0, 77).unwrap_err();
        assert_eq!(pending.admit(1, Psn(5), 0, 78), Err(chosen));
        assert_eq!(pending.admit(1, chosen, 0, 79), Ok(()));
        let again = pending.admit(1, chosen, 0, 80).unwrap_err();
        assert!(again != chosen && pending.admit(1, again, LIFETIME, u32::MAX).is_err());
        (0..1000).for_each(|id| _ = pending.admit(id, Psn(0), LIFETIME, 0));
        assert_eq!(pending.0.len(), MAX_PENDING);
    }
}
