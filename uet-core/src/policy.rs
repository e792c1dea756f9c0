//! Supplying your own congestion controller or path selector.
//!
//! An endpoint makes one of each for every peer, with the factories in [`Config::controller`] and
//! [`Config::selector`]. Sizes are nominal bytes: the payload plus a fixed allowance for headers.
//!
//! ```
//! use uet_core::policy::{AckEvent, CongestionController, ControllerFactory, LossEvent};
//! use uet_core::{Config, Nanos};
//!
//! struct Aimd {
//!     window: u64,
//!     packet: u64,
//! }
//!
//! impl CongestionController for Aimd {
//!     fn window(&self) -> u64 {
//!         self.window
//!     }
//!
//!     fn on_ack(&mut self, _now: Nanos, ack: &AckEvent) {
//!         self.window += self.packet * ack.bytes / self.window;
//!     }
//!
//!     fn on_loss(&mut self, _now: Nanos, _loss: &LossEvent) {
//!         self.window = (self.window / 2).max(self.packet);
//!     }
//! }
//!
//! let mut config = Config::default();
//! config.controller =
//!     Some(ControllerFactory::new(|setup| Aimd { window: 10 * setup.packet_size, packet: setup.packet_size }));
//! ```
//!
//! [`Config::controller`]: crate::Config::controller
//! [`Config::selector`]: crate::Config::selector

use crate::{Nanos, PeerId, Trim};
use std::fmt;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

/// The sender's window for one peer, over all its paths and PDCs.
pub trait CongestionController: Send + Sync {
    /// The bytes that may be in flight. The endpoint keeps the answer between one packet and
    /// [`PeerSetup::max_window`].
    fn window(&self) -> u64;

    /// An ACK arrived.
    fn on_ack(&mut self, now: Nanos, ack: &AckEvent);

    /// A packet was trimmed, or found lost because later ones arrived. Where the receiver paces its credit,
    /// a trim on the last hop is left to that and not reported.
    fn on_loss(&mut self, now: Nanos, loss: &LossEvent);

    /// A data packet is resent because nothing has been heard for a long time.
    fn on_timeout(&mut self, _now: Nanos) {}
}

/// Chooses entropy values, and so paths, towards one peer.
pub trait PathSelector: Send + Sync {
    /// The value for the next burst of data, taken modulo [`PeerSetup::entropies`]. ACKs echo their request's
    /// value and probes may reuse an earlier one, so neither asks.
    fn select(&mut self, now: Nanos) -> u16;

    /// What became of a packet that was sent with `entropy`.
    fn on_feedback(&mut self, _now: Nanos, _entropy: u16, _feedback: PathFeedback) {}
}

/// What a factory is told of the peer.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct PeerSetup {
    /// The peer.
    pub peer: PeerId,
    /// The size of a full packet.
    pub packet_size: u64,
    /// The largest window that is heeded.
    pub max_window: u64,
    /// How many entropy values there are.
    pub entropies: u16,
    /// Random bits from the endpoint's seed, so that a simulation can be repeated.
    pub seed: u32,
}

/// What one ACK says.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct AckEvent {
    /// The bytes newly acknowledged.
    pub bytes: u64,
    /// The bytes that were in flight to the peer before this ACK.
    pub in_flight: u64,
    /// The round trip less the time that the peer held the ACK, if it could be measured.
    pub rtt: Option<Nanos>,
    /// The packet that caused the ACK had an ECN mark.
    pub marked: bool,
    /// The receiver asks for the window to be cut by this many 128ths.
    pub penalty: u8,
    /// The receiver lifts its penalty.
    pub restore: bool,
}

/// A packet that was trimmed or lost.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct LossEvent {
    /// Its size.
    pub size: u64,
    /// When it was sent.
    pub sent_at: Nanos,
    /// The bytes that are still in flight to the peer.
    pub in_flight: u64,
    /// The smoothed round trip.
    pub rtt: Nanos,
    /// Where it was trimmed, if it was.
    pub trim: Option<Trim>,
}

/// What became of a packet, as far as its path is concerned.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum PathFeedback {
    /// It met no congestion on the path, but could not be timed.
    Clean,
    /// It arrived, and was timed.
    Timed {
        /// How many round trips later than the average packet it was; negative if it was earlier.
        relative_delay: f32,
        /// It had an ECN mark.
        marked: bool,
    },
    /// It had an ECN mark, and could not be timed.
    Congested,
    /// A switch trimmed it.
    Trimmed,
    /// It was taken for lost.
    Lost,
}

/// `Config` and `Endpoint` are unwind-safe, and a trait object inside would take that from them.
pub(crate) type Boxed<T> = AssertUnwindSafe<Box<T>>;
type Factory<T> = Arc<Boxed<dyn Fn(&PeerSetup) -> Box<T> + Send + Sync>>;

/// Makes each peer's [`CongestionController`].
#[derive(Clone)]
pub struct ControllerFactory(Factory<dyn CongestionController>);

/// Makes each peer's [`PathSelector`].
#[derive(Clone)]
pub struct SelectorFactory(Factory<dyn PathSelector>);

impl ControllerFactory {
    /// `make` is called once for each peer, on first contact.
    pub fn new<T: CongestionController + 'static>(
        make: impl Fn(&PeerSetup) -> T + Send + Sync + 'static,
    ) -> Self {
        Self(Arc::new(AssertUnwindSafe(Box::new(move |setup| Box::new(make(setup))))))
    }

    pub(crate) fn make(&self, setup: &PeerSetup) -> Boxed<dyn CongestionController> {
        AssertUnwindSafe((**self.0)(setup))
    }
}

impl fmt::Debug for ControllerFactory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ControllerFactory").finish_non_exhaustive()
    }
}

impl SelectorFactory {
    /// `make` is called once for each peer, on first contact.
    pub fn new<T: PathSelector + 'static>(make: impl Fn(&PeerSetup) -> T + Send + Sync + 'static) -> Self {
        Self(Arc::new(AssertUnwindSafe(Box::new(move |setup| Box::new(make(setup))))))
    }

    pub(crate) fn make(&self, setup: &PeerSetup) -> Boxed<dyn PathSelector> {
        AssertUnwindSafe((**self.0)(setup))
    }
}

impl fmt::Debug for SelectorFactory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SelectorFactory").finish_non_exhaustive()
    }
}
