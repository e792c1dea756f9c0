//! Sealing and opening one packet, in place.

use crate::keys::PacketKey;
use ring::aead::{Aad, Nonce};
use uet_core::wire::trailer::Encapsulation;

pub(crate) const ICV: usize = 16;

/// The associated data of AES-GCM: the addresses, the UDP or entropy header, and the packet's first `clear` bytes.
fn associated<'a>(
    room: &'a mut [u8; 80],
    encapsulation: &Encapsulation,
    packet: &[u8],
    clear: usize,
) -> Aad<&'a [u8]> {
    let (outer, len) = encapsulation.covered(packet.len());
    room[..len].copy_from_slice(&outer[..len]);
    room[len..][..clear].copy_from_slice(&packet[..clear]);
    Aad::from(&room[..len + clear])
}

/// `packet` starts with the TSS header, which `clear` includes, and ends with room for the ICV.
pub(crate) fn seal(
    key: &PacketKey,
    nonce: Nonce,
    encapsulation: &Encapsulation,
    packet: &mut [u8],
    clear: usize,
) {
    let mut room = [0; 80];
    let (aad, end) = (associated(&mut room, encapsulation, packet, clear), packet.len() - ICV);
    let icv = key
        .cipher
        .seal_in_place_separate_tag(nonce, aad, &mut packet[clear..end])
        .expect("a packet is short");
    packet[end..].copy_from_slice(icv.as_ref());
}

/// Returns whether the packet is authentic.
pub(crate) fn open(
    key: &PacketKey,
    nonce: Nonce,
    encapsulation: &Encapsulation,
    packet: &mut [u8],
    clear: usize,
) -> bool {
    key.cipher
        .open_in_place(nonce, associated(&mut [0; 80], encapsulation, packet, clear), &mut packet[clear..])
        .is_ok()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::hex;

    #[test]
    fn the_worked_example() {
        let (source, destination) =
            ("192.168.42.1:49153".parse().unwrap(), "192.168.42.2:4793".parse().unwrap());
        let (encapsulation, address) = (Encapsulation::Udp { source, destination }, 0xC0A8_2A01);
        let key = PacketKey::of_cluster(&crate::keys::tests::of_the_vectors(), 0x1DC0, 0x74E5, address);
        let nonce = || key.nonce(address, 0x1DC0_74E5_0000_0023);
        assert_eq!(nonce().as_ref()[..], hex("676eb32d3b70c9b8d5c20e2f"));
        let mut packet = hex(&format!("08000001 1dc074e500000023 380000020000100000070003 {:032}", 0));
        let plain = packet.clone();
        seal(&key, nonce(), &encapsulation, &mut packet, 12);
        assert_eq!(packet[12..], hex("6c2cfdb19805141eced07b46 f0bd7266e8765c940ccc3d70edc767a6"));
        assert!(open(&key, nonce(), &encapsulation, &mut packet, 12) && packet[..24] == plain[..24]);
    }
}
