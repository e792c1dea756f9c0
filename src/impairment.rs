//! The faults that `UET_IMPAIR` asks for.

use std::str::FromStr;
use uet_driver::{Error, Result};

/// The chance, from 0 to 1, that an arriving packet meets each fault. It parses from text such as
/// `loss=1%,trim=2%,dup=1%,reorder=5%,seed=7`.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Impairment {
    /// `loss`: it is dropped.
    pub loss: f64,
    /// `trim`: if it is data, it is cut to its headers.
    pub trim: f64,
    /// `dup`: it arrives twice.
    pub duplicate: f64,
    /// `reorder`: it arrives after the next batch of packets.
    pub reorder: f64,
    /// `corrupt`: one of its bits flips.
    pub corrupt: f64,
    /// `ecn`: if it is ECN-capable, it is marked.
    pub ecn: f64,
    /// `seed`: with the rank, it decides which packets.
    pub seed: u64,
}

impl FromStr for Impairment {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let mut impairment = Self::default();
        for item in text.split(',').map(str::trim).filter(|item| !item.is_empty()) {
            let (name, value) =
                item.split_once('=').map_or((item, ""), |(name, value)| (name.trim(), value.trim()));
            let chance = match name.to_ascii_lowercase().as_str() {
                "loss" => &mut impairment.loss,
                "trim" => &mut impairment.trim,
                "dup" => &mut impairment.duplicate,
                "reorder" => &mut impairment.reorder,
                "corrupt" => &mut impairment.corrupt,
                "ecn" => &mut impairment.ecn,
                "seed" => {
                    impairment.seed =
                        value.parse().map_err(|_| Error::invalid("the seed must be a whole number"))?;
                    continue;
                }
                _ => {
                    return Err(Error::invalid(format!(
                        "'{name}' is none of loss, trim, dup, reorder, corrupt, ecn and seed"
                    )));
                }
            };
            // A bare 1 could mean 1% or all, so only 0 may go without the sign.
            let percent = value
                .strip_suffix('%')
                .or((value == "0").then_some(value))
                .and_then(|it| it.trim().parse::<f64>().ok());
            let percent = percent.filter(|percent| (0.0..=100.0).contains(percent));
            *chance = percent
                .ok_or_else(|| Error::invalid(format!("{name} must be from 0% to 100%, as in {name}=1%")))?
                / 100.0;
        }
        Ok(impairment)
    }
}
