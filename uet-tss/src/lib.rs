//! UET's transport security sublayer (TSS), with no I/O: AES-256-GCM under keys that each sender
//! derives from its domain's, or in direct mode under that key itself. No type here prints a key.

#![forbid(unsafe_code)]

mod direct;
mod domain;
mod keys;
mod packet;
mod replay;
mod secret;

pub use direct::Direct;
pub use domain::{Domain, Identity, OVERHEAD, Rejection, Source};
pub use keys::DomainKey;
pub use secret::{Secret, random};

#[cfg(test)]
fn hex(text: &str) -> Vec<u8> {
    hex::decode(text.replace(' ', "")).unwrap()
}
