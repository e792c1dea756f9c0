//! The key derivation function: NIST SP 800-108 in counter mode, over CMAC-AES-256.

use cmac::{Cmac, Mac};
use ring::aead::{AES_256_GCM, LessSafeKey, Nonce, UnboundKey};
use std::io::{self, Read};
use zeroize::Zeroizing;

pub(crate) const CLUSTER: &[u8; 2] = b"U1";
const MAX_FILE_LEN: usize = 4096;
/// A key and an IV mask.
const OUTPUT_BITS: u16 = (32 + 12) * 8;

/// What the members of a secure domain share.
#[derive(Clone)]
pub struct DomainKey(pub(crate) Zeroizing<[u8; 32]>);

impl DomainKey {
    /// From a key manager.
    pub fn new(bytes: [u8; 32]) -> Self {
        Self(bytes.into())
    }

    /// From a key manager's file: 32 bytes, or 64 hexadecimal digits.
    pub fn read(source: impl Read) -> io::Result<Self> {
        let mut bytes = Zeroizing::new(Vec::with_capacity(2 * MAX_FILE_LEN));
        source.take(MAX_FILE_LEN as u64).read_to_end(&mut bytes)?;
        let mut key = Self::new([0; 32]);
        // Random bytes are never all digits, but half of a key in digits is that long too.
        if bytes.len() == 32 && !bytes.trim_ascii().iter().all(u8::is_ascii_hexdigit) {
            key.0.copy_from_slice(&bytes);
            return Ok(key);
        }
        bytes.retain(|byte| !byte.is_ascii_whitespace());
        let digits = bytes.strip_prefix("\u{FEFF}".as_bytes()).unwrap_or(&bytes);
        match hex::decode_to_slice(digits.strip_prefix(b"0x").unwrap_or(digits), &mut *key.0) {
            Ok(()) => Ok(key),
            Err(_) => Err(io::Error::new(
                io::ErrorKind::InvalidData,
                "a direct key must be 32 bytes, or 64 hexadecimal digits in ASCII",
            )),
        }
    }

    pub(crate) fn derive(&self, label: &[u8; 2], context: &[u8]) -> Zeroizing<[u8; 48]> {
        let mut output = Zeroizing::new([0; 48]);
        for (counter, block) in (1..).zip(output.as_chunks_mut::<16>().0) {
            let mut mac = Cmac::<aes::Aes256>::new((&*self.0).into());
            for part in [&[counter], &label[..], &[0], context, &OUTPUT_BITS.to_be_bytes()] {
                mac.update(part);
            }
            *block = mac.finalize().into_bytes().into();
        }
        output
    }
}

/// The AES-GCM key and IV mask that one sender uses between two rekeys.
pub(crate) struct PacketKey {
    pub cipher: LessSafeKey,
    iv_mask: [u8; 12],
}

impl PacketKey {
    /// `source` is the sender's id, or its IPv4 address.
    pub fn of_cluster(domain: &DomainKey, epoch: u16, rekey: u32, source: u32) -> Self {
        let output = domain.derive(
            CLUSTER,
            &[&epoch.to_be_bytes()[..], &rekey.to_be_bytes(), &source.to_be_bytes()].concat(),
        );
        Self::new(&output[..32], std::array::from_fn(|index| output[32 + index]))
    }

    pub fn new(key: &[u8], iv_mask: [u8; 12]) -> Self {
        Self {
            cipher: LessSafeKey::new(UnboundKey::new(&AES_256_GCM, key).expect("that is its length")),
            iv_mask,
        }
    }

    pub fn nonce(&self, source: u32, tsc: u64) -> Nonce {
        let plain = (u128::from(source) << 64 | u128::from(tsc)).to_be_bytes();
        Nonce::assume_unique_for_key(std::array::from_fn(|index| plain[4 + index] ^ self.iv_mask[index]))
    }
}

#[cfg(test)]
pub(crate) mod tests {
    use super::*;
    use crate::hex;

    pub fn of_the_vectors() -> DomainKey {
        DomainKey::new(
            hex("34448a064292601b11a0978f56a2d34cf3fc35ede1a6bc04f8db3e5243a2b0ca").try_into().unwrap(),
        )
    }

    #[test]
    fn a_direct_key_is_the_same_however_it_was_saved() {
        let key = of_the_vectors();
        let digits = hex::encode(*key.0);
        let spaced = format!("\u{FEFF}0x{} {}\r\n", digits[..8].to_uppercase(), &digits[8..]);
        for file in [&key.0[..], digits.as_bytes(), spaced.as_bytes()] {
            assert!(DomainKey::read(file).unwrap().0 == key.0);
        }
        for file in [&key.0[1..], &digits.as_bytes()[..32], &digits.as_bytes()[2..], &[]] {
            assert!(DomainKey::read(file).is_err());
        }
    }

    /// The values are those of the consortium's reference provider.
    #[test]
    fn the_published_vectors() {
        let v6 = "2001 0cb0 0000 0000 0fc0 0000 0000 0abc";
        for (label, context, key) in [
            (
                b"U1",
                "1dc0 000074e5 c0a82a01".into(),
                "151b4ddb30112971ddeff3213000ee74d8f18aac2135601f1e5215e505fed449 a7c6992c26b0bd5dd5c20e0c",
            ),
            (
                b"U1",
                format!("00000000 1dc0 000074e5 {v6}"),
                "55d1ee8647bd53fad0e5325795af18e7559b7d42a895edf70f9c170341e8f767",
            ),
            (
                b"U2",
                "1dc0 00000000 c0a82a01".into(),
                "245e67ab286218530edd53c26ea9ec33c96b35192d0a0eb54d08be281c5d304b",
            ),
            (
                b"U2",
                format!("00000000 1dc0 00000000 {v6}"),
                "b59002ad3e6a9ae5864878730070f8916e43e5011acaa4be3504256185f24d97",
            ),
        ] {
            assert!(of_the_vectors().derive(label, &hex(&context)).starts_with(&hex(key)), "{key}");
        }
    }
}
