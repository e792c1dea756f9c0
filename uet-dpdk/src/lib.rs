//! UET over Ethernet ports driven by DPDK.
//!
//! [`ethernet`] is everything between a frame and a datagram, in plain Rust over the trait
//! [`ethernet::Queue`]. The feature `dpdk` adds the queues of real ports.

#[cfg(any(feature = "dpdk", test))]
mod diagnosis;
#[cfg(feature = "dpdk")]
mod ethdev;
pub mod ethernet;
mod settings;

#[cfg(feature = "dpdk")]
pub use ethdev::{buffers_out, open};
pub use settings::{Settings, Subnet};

/// Why a port or a link cannot be had, with the remedy.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Error {
    /// A setting is wrong.
    Invalid(String),
    /// The machine is not ready.
    System(String),
}

impl std::fmt::Display for Error {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let (Self::Invalid(message) | Self::System(message)) = self;
        f.write_str(message)
    }
}

impl std::error::Error for Error {}

/// Fails, since this build has no DPDK.
#[cfg(not(feature = "dpdk"))]
pub fn open(_: &Settings, _: u16, _: std::time::Duration) -> Result<std::sync::Arc<ethernet::Host>, Error> {
    Err(Error::Invalid(
        "this build has no DPDK backend: install libdpdk-dev and build with `--features dpdk`, or use the backend udp"
            .into(),
    ))
}

/// What a lock guards here stays valid even if its holder panicked.
fn lock<T: ?Sized>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
