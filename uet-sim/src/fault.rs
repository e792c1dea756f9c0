//! What goes wrong during a run.

use crate::error::{Error, Result};
use crate::{Picos, Topology, picos};
use std::time::Duration;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum FaultKind {
    LinkDies(u32, Picos),
    LinkLoses(u32, f64),
    SwitchDies(u32, Picos),
    PlaneDies(u32, Picos),
    /// A host, from when and until when.
    Stalls(u32, Picos, Picos),
}

/// A fault. Links are [`Topology::core_links`], and fail in both directions.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Fault(pub(crate) FaultKind);

impl Fault {
    /// From `at` on, the link loses everything.
    pub fn dies(link: u32, at: Duration) -> Self {
        Self(FaultKind::LinkDies(link, picos(at)))
    }

    /// The link loses each frame with this chance, from 0 to 1.
    pub fn loses(link: u32, chance: f64) -> Self {
        Self(FaultKind::LinkLoses(link, chance))
    }

    /// Every link of one of [`Topology::spines`] dies.
    pub fn switch_dies(spine: u32, at: Duration) -> Self {
        Self(FaultKind::SwitchDies(spine, picos(at)))
    }

    /// Every link of a plane dies.
    pub fn plane_dies(plane: u32, at: Duration) -> Self {
        Self(FaultKind::PlaneDies(plane, picos(at)))
    }

    /// A host takes no data from its NIC for a while.
    pub fn stalls(host: u32, at: Duration, time: Duration) -> Self {
        Self(FaultKind::Stalls(host, picos(at), picos(at) + picos(time)))
    }

    pub(crate) fn check(self, topology: &Topology) -> Result<()> {
        let (thing, number, count) = match self.0 {
            FaultKind::LinkLoses(link, chance) if !(0.0..=1.0).contains(&chance) => {
                return Err(Error::new(format!("link {link} must lose from 0% to 100%")));
            }
            FaultKind::LinkDies(link, _) | FaultKind::LinkLoses(link, _) => {
                ("core link", link, topology.core_links())
            }
            FaultKind::SwitchDies(spine, _) => ("spine", spine, topology.spines()),
            FaultKind::PlaneDies(plane, _) => ("plane", plane, topology.planes),
            FaultKind::Stalls(host, ..) => ("host", host, topology.hosts),
        };
        if number < count {
            Ok(())
        } else {
            Err(Error::new(format!(
                "there is no {thing} {number}: they are numbered from 0 to {}",
                count - 1
            )))
        }
    }
}
