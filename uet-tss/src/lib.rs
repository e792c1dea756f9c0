//! UET's transport security sublayer (TSS), with no I/O: AES-256-GCM under keys that each sender
//! derives from its domain's. No type here prints a key.

#![forbid(unsafe_code)]

mod domain;
mod keys;
mod packet;
mod replay;
mod secret;

pub use domain::{Domain, Identity, OVERHEAD, Rejection, Source};
pub use keys::DomainKey;
pub use secret::{Secret, random};

#[cfg(test)]
fn hex(text: &str) -> Vec<u8> {
    let digits: Vec<_> = text.chars().filter_map(|it| it.to_digit(16)).collect();
    digits.chunks(2).map(|pair| (pair[0] * 16 + pair[1]) as u8).collect()
}
