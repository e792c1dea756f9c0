/// A packet sequence number. It wraps, so it has a distance and deliberately no `Ord`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Psn(pub u32);

impl Psn {
    /// How far `self` is ahead of `base`; negative when it is behind.
    pub fn since(self, base: Psn) -> i32 {
        self.0.wrapping_sub(base.0).cast_signed()
    }

    /// The number `distance` packets later.
    #[must_use]
    pub fn plus(self, distance: i32) -> Psn {
        Psn(self.0.wrapping_add_signed(distance))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn distances_cross_the_wrap() {
        assert_eq!(Psn(u32::MAX).plus(3), Psn(2));
        assert_eq!(Psn(2).since(Psn(u32::MAX)), 3);
        assert_eq!(Psn(u32::MAX).since(Psn(2)), -3);
    }
}
