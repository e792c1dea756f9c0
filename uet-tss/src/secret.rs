//! What a key file holds. It never seals a packet itself: it proves who has it, and makes domain keys.

use crate::DomainKey;
use ring::hmac;
use ring::rand::{SecureRandom, SystemRandom};
use std::io::{self, Read};
use zeroize::Zeroizing;

const LENGTHS: std::ops::RangeInclusive<usize> = 32..=4096;

/// Fresh bits from the operating system.
pub fn random<const N: usize>() -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    SystemRandom::new().fill(&mut bytes).map_err(|_| io::Error::other("the system has no random numbers"))?;
    Ok(bytes)
}

/// A long-lived shared secret.
#[derive(Clone)]
pub struct Secret(hmac::Key);

impl Secret {
    /// Takes all that `source` has, which must be 32 to 4,096 bytes.
    pub fn read(source: impl Read) -> io::Result<Self> {
        let mut bytes = Zeroizing::new(Vec::with_capacity(2 * LENGTHS.end()));
        if !LENGTHS.contains(&source.take(*LENGTHS.end() as u64 + 1).read_to_end(&mut bytes)?) {
            return Err(io::Error::new(io::ErrorKind::InvalidData, "it must hold 32 to 4096 bytes"));
        }
        Ok(Self(hmac::Key::new(hmac::HMAC_SHA256, &bytes)))
    }

    /// An HMAC-SHA-256 tag (RFC 2104) of `message`. Each use has its own `purpose`, so that tags cannot be swapped.
    pub fn prove(&self, purpose: &str, message: &[u8]) -> Vec<u8> {
        hmac::sign(&self.0, &labelled("proof", purpose, message)).as_ref().to_vec()
    }

    /// Checks a tag from [`Secret::prove`] in constant time.
    pub fn verify(&self, purpose: &str, message: &[u8], proof: &[u8]) -> bool {
        hmac::verify(&self.0, &labelled("proof", purpose, message), proof).is_ok()
    }

    /// A key that differs whenever `context` does.
    pub fn domain_key(&self, context: &[u8]) -> DomainKey {
        DomainKey::new(
            hmac::sign(&self.0, &labelled("key", "", context))
                .as_ref()
                .try_into()
                .expect("that is its length"),
        )
    }
}

fn labelled(kind: &str, purpose: &str, message: &[u8]) -> Vec<u8> {
    [b"uet ", kind.as_bytes(), &[0], purpose.as_bytes(), &[0], message].concat()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_proof_binds_the_secret_the_purpose_and_the_message_and_is_no_key() {
        let [ours, theirs] = [1, 2].map(|byte| Secret::read(&[byte; 32][..]).unwrap());
        let proof = ours.prove("", b"m");
        assert!(ours.verify("", b"m", &proof) && ours.domain_key(b"m").0[..] != proof);
        assert!(
            !theirs.verify("", b"m", &proof)
                && !ours.verify("x", b"m", &proof)
                && !ours.verify("", b"n", &proof)
        );
        assert!(Secret::read(&[0; 31][..]).is_err() && Secret::read(io::repeat(0)).is_err());
    }
}
