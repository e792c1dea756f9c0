//! The sender's window: one for all paths and PDCs to a peer. It is NSCC unless the user supplies another.

mod fabric;
mod general;

use crate::policy::{AckEvent, Boxed, CongestionController, LossEvent, PeerSetup};
use crate::{Config, Congestion, Nanos};
use fabric::FabricWindow;
use general::GeneralWindow;

pub(crate) enum Window {
    General(Box<GeneralWindow>),
    Fabric(FabricWindow),
    Custom { controller: Boxed<dyn CongestionController>, packet: u64, ceiling: u64 },
}

impl Window {
    pub fn new(config: &Config, congestion: Congestion, setup: &PeerSetup) -> Self {
        let packet = setup.packet_size;
        if let Some(factory) = config.controller.as_ref().filter(|_| congestion.has_window()) {
            return Self::Custom {
                controller: factory.make(setup),
                packet,
                ceiling: config.max_window.max(packet),
            };
        }
        match &config.fabric {
            Some(fabric) => {
                Self::Fabric(FabricWindow::new(fabric, packet, config.max_window, congestion.has_credit()))
            }
            None => Self::General(Box::new(GeneralWindow::new(packet, config))),
        }
    }

    pub fn window(&self) -> u64 {
        match self {
            Self::General(it) => it.window(),
            Self::Fabric(it) => it.window(),
            // Below one packet nothing could be sent, so no ACK would ever raise it.
            Self::Custom { controller, packet, ceiling } => controller.window().clamp(*packet, *ceiling),
        }
    }

    pub fn allows(&self, now: Nanos, in_flight: u64, resend: bool) -> bool {
        match self {
            Self::General(it) => it.allows(now, in_flight),
            Self::Fabric(it) => it.allows(now, in_flight),
            Self::Custom { .. } if resend => in_flight <= self.window(),
            Self::Custom { packet, .. } => in_flight + packet <= self.window(),
        }
    }

    /// When pacing lets the next packet go, if it is holding that back.
    pub fn release_time(&self, now: Nanos) -> Option<Nanos> {
        match self {
            Self::General(it) => it.release_time(now),
            Self::Fabric(it) => it.release_time().filter(|&release| release > now),
            Self::Custom { .. } => None,
        }
    }

    /// The bytes that the path holds outside queues, as far as that is known.
    pub fn in_transit(&self) -> u64 {
        if let Self::General(it) = self { it.in_transit() } else { 0 }
    }

    /// A switch has trimmed a packet, wherever that was.
    pub fn on_trim(&mut self) {
        if let Self::Fabric(it) = self {
            it.on_trim();
        }
    }

    pub fn on_arrival(&mut self, entropy: u16, sent_at: Nanos, order: u64) {
        if let Self::General(it) = self {
            it.on_arrival(entropy, sent_at, order);
        }
    }

    pub fn on_spurious_loss(&mut self) {
        if let Self::General(it) = self {
            it.on_spurious_loss();
        }
    }

    pub fn on_resume(&mut self, now: Nanos) {
        if let Self::General(it) = self {
            it.on_resume(now);
        }
    }

    pub fn on_transmit(&mut self, now: Nanos, size: u32) {
        match self {
            Self::General(it) => it.on_transmit(now, size),
            Self::Fabric(it) => it.on_transmit(now),
            Self::Custom { .. } => {}
        }
    }

    pub fn on_ack(&mut self, now: Nanos, ack: AckEvent) {
        match self {
            Self::General(it) => it.on_ack(now, ack),
            Self::Fabric(it) => it.on_ack(now, ack),
            Self::Custom { controller, .. } => controller.on_ack(now, &ack),
        }
    }

    pub fn on_loss(&mut self, now: Nanos, loss: LossEvent) {
        match self {
            Self::General(it) => it.on_loss(now, loss),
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
