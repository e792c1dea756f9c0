//! The sender's window (NSCC): one for all paths to a peer.

mod fabric;
mod host;

use crate::profile::Sizes;
use crate::{Config, Nanos, Trim};
use fabric::FabricWindow;
use host::HostWindow;

/// What one ACK says.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct AckEvent {
    /// Nominal bytes newly acknowledged.
    pub bytes: u64,
    /// Nominal bytes that were in flight before it.
    pub in_flight: u64,
    pub rtt: Option<Nanos>,
    pub marked: bool,
    /// The receiver's penalty, in 128ths.
    pub penalty: u8,
    pub restore: bool,
}

/// A packet that was trimmed or lost, in nominal bytes.
#[derive(Clone, Copy, Debug)]
pub(crate) struct LossEvent {
    pub size: u64,
    /// What is still in flight.
    pub in_flight: u64,
    pub rtt: Nanos,
    pub trim: Option<Trim>,
}

pub(crate) enum Nscc {
    Host(HostWindow),
    Fabric(FabricWindow),
}

impl Nscc {
    pub fn new(config: &Config, sizes: Sizes) -> Self {
        match &config.fabric {
            Some(fabric) => Self::Fabric(FabricWindow::new(
                fabric,
                sizes.full_packet(),
                config.max_window,
                config.congestion.has_credit(),
            )),
            None => Self::Host(HostWindow::new(sizes.full_packet(), config.max_window)),
        }
    }

    pub fn window(&self) -> u64 {
        match self {
            Self::Host(it) => it.window(),
            Self::Fabric(it) => it.window(),
        }
    }

    pub fn allows(&self, now: Nanos, in_flight: u64, resend: bool) -> bool {
        match self {
            Self::Host(it) if resend => it.allows_resend(in_flight),
            Self::Host(it) => it.allows(in_flight),
            Self::Fabric(it) => it.allows(now, in_flight),
        }
    }

    /// When a window of less than a packet lets the next one go, with none in flight.
    pub fn release_time(&self) -> Option<Nanos> {
        match self {
            Self::Host(_) => None,
            Self::Fabric(it) => it.release_time(),
        }
    }

    pub fn on_resume(&mut self, now: Nanos) {
        if let Self::Host(it) = self {
            it.on_resume(now);
        }
    }

    pub fn on_transmit(&mut self, now: Nanos) {
        if let Self::Fabric(it) = self {
            it.on_transmit(now);
        }
    }

    pub fn on_ack(&mut self, now: Nanos, ack: AckEvent) {
        match self {
            Self::Host(it) => it.on_ack(now, ack),
            Self::Fabric(it) => it.on_ack(now, ack),
        }
    }

    pub fn on_loss(&mut self, now: Nanos, loss: LossEvent) {
        match self {
            Self::Host(it) => it.on_loss(now, loss.size, loss.in_flight, loss.rtt),
            Self::Fabric(it) => it.on_loss(now, loss),
        }
    }
}
