//! Congestion management: the sender's window (NSCC) and the receiver's credit (RCCC).

mod active;
mod credit;
mod fairness;
mod grants;
mod pacer;
mod throttle;
mod window;

pub(crate) use credit::{Credit, Need};
pub(crate) use fairness::{ReceiveRate, SenderShare};
pub(crate) use grants::{Account, AccountId, Grants};
pub(crate) use window::Window;

/// Cumulative byte counts travel in these units, in 24 bits.
const UNIT: u64 = 256;
const UNITS_MASK: u32 = 0xFF_FFFF;

pub(crate) fn to_units(bytes: u64) -> u32 {
    bytes.div_ceil(UNIT) as u32 & UNITS_MASK
}

/// The byte count that `units` stands for, or `best` if it is behind that: packets get reordered.
fn from_units(units: u32, best: u64) -> u64 {
    match units.wrapping_sub(to_units(best)) & UNITS_MASK {
        step if step > UNITS_MASK / 2 => best,
        step => (best.div_ceil(UNIT) + u64::from(step)) * UNIT,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn counts_wrap_at_four_gibibytes_and_never_go_back() {
        let near = (1 << 32) - 512;
        assert_eq!(from_units(to_units(near + 1024), near), near + 1024);
        assert_eq!(from_units(to_units(near), near + 1024), near + 1024);
    }
}
