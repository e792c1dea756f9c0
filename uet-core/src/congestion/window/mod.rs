//! The sender's window: one for all paths and PDCs to a peer. It is NSCC unless the user supplies another.

mod fabric;
mod host;

use crate::policy::{AckEvent, Boxed, CongestionController, LossEvent, PeerSetup};
use crate::{Config, Nanos};
use fabric::FabricWindow;
use host::HostWindow;

pub(crate) enum Window {
    Host(HostWindow),
    Fabric(FabricWindow),
    Custom { controller: Boxed<dyn CongestionController>, packet: u64, ceiling: u64 },
}

impl Window {
    pub fn new(config: &Config, setup: &PeerSetup) -> Self {
        let packet = setup.packet_size;
        if let Some(factory) = &config.controller {
            return Self::Custom {
                controller: factory.make(setup),
                packet,
                ceiling: config.max_window.max(packet),
            };
        }
        match &config.fabric {
            Some(fabric) => Self::Fabric(FabricWindow::new(
                fabric,
                packet,
                config.max_window,
                config.congestion.has_credit(),
            )),
            None => Self::Host(HostWindow::new(packet, config.max_window)),
        }
    }

    pub fn window(&self) -> u64 {
        match self {
            Self::Host(it) => it.window(),
            Self::Fabric(it) => it.window(),
            // Below one packet nothing could be sent, so no ACK would ever raise it.
            Self::Custom { controller, packet, ceiling } => controller.window().clamp(*packet, *ceiling),
        }
    }

    pub fn allows(&self, now: Nanos, in_flight: u64, resend: bool) -> bool {
        match self {
            Self::Host(it) if resend => it.allows_resend(in_flight),
            Self::Host(it) => it.allows(in_flight),
            Self::Fabric(it) => it.allows(now, in_flight),
            Self::Custom { .. } if resend => in_flight <= self.window(),
            Self::Custom { packet, .. } => in_flight + packet <= self.window(),
        }
    }

    /// When a window of less than a packet lets the next one go, with none in flight.
    pub fn release_time(&self) -> Option<Nanos> {
        match self {
            Self::Host(_) | Self::Custom { .. } => None,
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
            Self::Custom { controller, .. } => controller.on_ack(now, &ack),
        }
    }

    pub fn on_loss(&mut self, now: Nanos, loss: LossEvent) {
        match self {
            Self::Host(it) => it.on_loss(now, loss.size, loss.in_flight, loss.rtt),
            Self::Fabric(it) => it.on_loss(now, loss),
            Self::Custom { controller, .. } => controller.on_loss(now, &loss),
        }
    }

    /// NSCC ignores a timeout, which is more often the peer's pause than congestion.
    pub fn on_timeout(&mut self, now: Nanos) {
        if let Self::Custom { controller, .. } = self {
            controller.on_timeout(now);
        }
    }
}
