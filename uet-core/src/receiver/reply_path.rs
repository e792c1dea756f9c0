//! The entropy value of our ACKs and grants to one peer.
//!
//! UET echoes the request's value. But switches hash the two directions independently, so with a quarter of the paths
//! alive only a sixteenth of the values work both ways, and perhaps none. A peer of ours that hears nothing therefore
//! has its probes answered on other values, and tells us which answer it got.

use crate::paths::{Paths, scattered};
use crate::pds::{ProbeId, ProbeKind};
use crate::wire::{ControlType, Pds, Psn};

#[derive(Default)]
pub(crate) struct ReplyPath {
    /// In place of the echo.
    chosen: Option<u16>,
    /// The last SYN that was a retransmission.
    repeated_syn: Option<Psn>,
    /// The last value that stood in for a dead one.
    cursor: u16,
    /// How many packets have said that our answers are not arriving.
    retries: u16,
}

impl ReplyPath {
    /// The value that has replaced the echo, if one has.
    pub fn chosen(&self) -> Option<u16> {
        self.chosen
    }

    /// The value on which to answer a packet that came with `echo`, out of `count`. Our own data takes the same
    /// `paths`, so each learns from the other.
    pub fn choose(&mut self, pds: &Pds, echo: u16, count: u16, paths: &mut Paths) -> u16 {
        let wants_another = match pds {
            Pds::Control(probe) if probe.ctl_type == ControlType::PROBE => {
                let asked_for = ProbeId(probe.probe_opaque).reply_entropy(count);
                match ProbeKind::of(probe.ar, probe.retx) {
                    ProbeKind::First => false,
                    ProbeKind::Repeated => return asked_for,
                    ProbeKind::Confirmation => {
                        paths.on_probe_answered(asked_for);
                        return *self.chosen.insert(asked_for);
                    }
                    ProbeKind::Path => self.chosen.is_none(),
                }
            }
            // No probe can be sent before a PDC is open, or while it closes or only waits for credit.
            Pds::Control(control) => control.retx,
            Pds::Request(request) if request.retx && request.ids.syn => {
                self.repeated_syn.replace(request.psn) == Some(request.psn)
            }
            _ => false,
        };
        if wants_another {
            self.retries = self.retries.wrapping_add(1);
            // Every second try ignores what we have learnt, since a value also seems dead when only its answers are lost.
            // Those tries take all values in turn, from a new start each time round.
            if self.retries.is_multiple_of(2) {
                let index = self.retries / 2;
                return (index % count + scattered(index / count, count)) % count;
            }
        }
        let usual = self.chosen.unwrap_or(echo);
        if !paths.is_dead(usual) {
            return usual;
        }
        for _ in 0..count {
            self.cursor = (self.cursor + 1) % count;
            if !paths.is_dead(self.cursor) {
                break;
            }
        }
        self.cursor
    }
}
