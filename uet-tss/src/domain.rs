//! One member of a secure domain, in cluster mode.

use crate::DomainKey;
use crate::keys::PacketKey;
use crate::packet::{self, ICV};
use crate::replay::ReplayWindow;
use uet_core::wire::trailer::Encapsulation;
use uet_core::wire::{Headers, Pds, Ses, Tss};

const HEADER_LEN: usize = 16;
/// This much of the PDS header stays unencrypted, so that a trimmed packet can be NACKed. It is authenticated.
const CLEARTEXT_LEN: usize = 12;
/// What sealing adds to a packet, which then needs no CRC.
pub const OVERHEAD: usize = HEADER_LEN + ICV;

const SDI: u32 = 1;
const COUNTER_BITS: u32 = 48;
/// A sender takes a new key after 2^24 packets, far below the usage limits of an AES-GCM key.
const REKEY_SHIFT: u32 = 24;

/// What keeps a member's nonces apart from all others' under one domain key.
#[derive(Clone, Copy, Debug)]
pub struct Identity {
    ssi: u32,
    tsc: u64,
}

impl Identity {
    /// For a key that is new, and has one member of each rank.
    pub fn of_rank(rank: u32) -> Self {
        Self { ssi: rank, tsc: 0 }
    }

    /// For a key that others use too, or have used: 71 of these bits go into the member's own key.
    pub fn from_random(bits: [u8; 16]) -> Self {
        let bits = u128::from_le_bytes(bits);
        Self {
            ssi: (bits >> 64) as u32,
            tsc: bits as u64 >> REKEY_SHIFT << REKEY_SHIFT & !(1 << (COUNTER_BITS - 1)),
        }
    }
}

/// Everything that decides a packet's key: the domain key's serial number, `ssi`, epoch and rekey.
type KeyId = (u64, u32, u64);

/// Why a packet was dropped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rejection {
    /// It was altered, forged, or sealed with another key or none.
    Unauthentic,
    /// It has come before.
    Replayed,
}

/// What is remembered of one sender. Only authentic packets change it.
#[derive(Default)]
pub struct Source {
    /// The latest two keys, since reordered packets can still use the previous one.
    keys: Vec<(KeyId, PacketKey)>,
    window: Option<(Incarnation, ReplayWindow)>,
    /// Where the windows of the sender's other incarnations ended. Without these, replaying a packet of an
    /// old incarnation would reset the current window.
    others: Vec<(Incarnation, u64)>,
}

/// `ssi` and epoch, which change when a sender restarts.
type Incarnation = (u32, u16);
const MAX_INCARNATIONS: usize = 1024;

impl Source {
    fn admit(&mut self, sender: Incarnation, counter: u64) -> bool {
        if let Some((former, window)) = self.window.take_if(|window| window.0 != sender) {
            self.others.drain(..self.others.len().saturating_sub(MAX_INCARNATIONS));
            self.others.push((former, window.end));
        }
        let resume = || {
            let floor =
                self.others.extract_if(.., |other| other.0 == sender).next().map_or(0, |other| other.1);
            (sender, ReplayWindow::above(floor))
        };
        self.window.get_or_insert_with(resume).1.admit(counter)
    }
}

/// Seals this member's packets, and opens the others'.
pub struct Domain {
    /// By association number, which is the last bit of the serial number.
    keys: [Option<(u64, DomainKey)>; 2],
    sending: u64,
    identity: Identity,
    own: Option<(KeyId, PacketKey)>,
    opened: Vec<u8>,
}

impl Domain {
    /// No two members may ever have one key and one identity.
    pub fn new(key: DomainKey, identity: Identity) -> Self {
        Self { keys: [Some((0, key)), None], sending: 0, identity, own: None, opened: Vec::new() }
    }

    /// The first step of a rotation: accept `key` too.
    pub fn install(&mut self, key: DomainKey) {
        let newest = self.keys.iter().flatten().map(|it| it.0).max().unwrap_or(0);
        // Never the serial number of a key that it replaces, which sources may have cached.
        let serial = newest + if newest == self.sending { 1 } else { 2 };
        self.keys[serial as usize % 2] = Some((serial, key));
    }

    /// The second step of a rotation, once all members have installed the new key: send with it.
    pub fn switch(&mut self) {
        self.sending = self.keys.iter().flatten().map(|it| it.0).max().unwrap_or(0);
    }

    /// The third step of a rotation, once all members have switched: accept only the new key.
    pub fn retire(&mut self) {
        self.keys[(self.sending as usize + 1) % 2] = None;
    }

    /// Writes `header` and `payload`, sealed, into a `packet` that is [`OVERHEAD`] longer than both.
    /// A member that has used up its counter writes zeros, which nobody accepts.
    pub fn seal(&mut self, encapsulation: &Encapsulation, packet: &mut [u8], header: &[u8], payload: &[u8]) {
        let (Identity { ssi, tsc }, an) = (self.identity, self.sending as usize % 2);
        let Some((serial, domain_key)) = &self.keys[an] else { return packet.fill(0) };
        if counter(tsc.wrapping_add(1)) == 0 {
            return packet.fill(0);
        }
        self.identity.tsc += 1;
        let name = (*serial, ssi, tsc >> REKEY_SHIFT);
        self.own.take_if(|own| own.0 != name);
        let (_, key) = self.own.get_or_insert_with(|| (name, derive(domain_key, ssi, tsc)));
        let mut tss = Tss::default();
        (tss.sp, tss.an, tss.sdi, tss.ssi, tss.tsc) = (true, an == 1, SDI, ssi, tsc);
        packet[..HEADER_LEN].copy_from_slice(&Headers::new(Pds::Tss(tss), Ses::None).encode());
        packet[HEADER_LEN..][..header.len()].copy_from_slice(header);
        packet[HEADER_LEN + header.len()..][..payload.len()].copy_from_slice(payload);
        packet::seal(
            key,
            key.nonce(ssi, tsc),
            encapsulation,
            packet,
            HEADER_LEN + CLEARTEXT_LEN.min(header.len() + payload.len()),
        );
    }

    /// The packet inside, from its PDS header to the end of its payload.
    pub fn open(
        &mut self,
        source: &mut Source,
        encapsulation: &Encapsulation,
        sealed: &[u8],
    ) -> Result<&[u8], Rejection> {
        let (Ok(Pds::Tss(Tss { sp: true, an, sdi: SDI, ssi, tsc, .. })), Some(len)) =
            (Pds::parse(sealed), sealed.len().checked_sub(OVERHEAD))
        else {
            return Err(Rejection::Unauthentic);
        };
        let (serial, domain_key) = self.keys[usize::from(an)].as_ref().ok_or(Rejection::Unauthentic)?;
        let (name, mut fresh) = ((*serial, ssi, tsc >> REKEY_SHIFT), None);
        let known = source.keys.iter().find(|it| it.0 == name).map(|it| &it.1);
        let key = known.unwrap_or_else(|| fresh.insert(derive(domain_key, ssi, tsc)));
        self.opened.clear();
        self.opened.extend_from_slice(sealed);
        if !packet::open(
            key,
            key.nonce(ssi, tsc),
            encapsulation,
            &mut self.opened,
            HEADER_LEN + CLEARTEXT_LEN.min(len),
        ) {
            return Err(Rejection::Unauthentic);
        }
        if !source.admit((ssi, (tsc >> COUNTER_BITS) as u16), counter(tsc)) {
            return Err(Rejection::Replayed);
        }
        if let Some(key) = fresh {
            source.keys.truncate(1);
            source.keys.insert(0, (name, key));
        }
        Ok(&self.opened[HEADER_LEN..][..len])
    }

    /// What can be read of a trimmed packet, which is not authenticated: a PDS header, with zeros for what is encrypted.
    pub fn peek(trimmed: &[u8]) -> Option<[u8; 16]> {
        let mut header = [0; 16];
        header[..CLEARTEXT_LEN].copy_from_slice(trimmed.get(HEADER_LEN..HEADER_LEN + CLEARTEXT_LEN)?);
        matches!(Pds::parse(trimmed), Ok(Pds::Tss(_))).then_some(header)
    }
}

fn counter(tsc: u64) -> u64 {
    tsc % (1 << COUNTER_BITS)
}

fn derive(key: &DomainKey, ssi: u32, tsc: u64) -> PacketKey {
    PacketKey::of_cluster(key, (tsc >> COUNTER_BITS) as u16, (counter(tsc) >> REKEY_SHIFT) as u32, ssi)
}

#[cfg(test)]
mod tests {
    use super::*;

    const PLAIN: &[u8] = b"a PDS header and the secret";

    fn encapsulation(port: u16) -> Encapsulation {
        Encapsulation::Udp { source: ([10, 0, 0, 1], port).into(), destination: ([10, 0, 0, 2], 4793).into() }
    }

    fn member(key: u8, rank: u32) -> Domain {
        Domain::new(DomainKey::new([key; 32]), Identity::of_rank(rank))
    }

    fn seal(domain: &mut Domain) -> Vec<u8> {
        let mut packet = vec![0; PLAIN.len() + OVERHEAD];
        domain.seal(&encapsulation(1), &mut packet, &PLAIN[..5], &PLAIN[5..]);
        packet
    }

    #[test]
    fn every_bit_and_the_addresses_are_covered_and_a_packet_passes_once() {
        let (packet, mut receiver, source) = (seal(&mut member(1, 0)), member(1, 1), &mut Source::default());
        for bit in 0..8 * packet.len() {
            let mut altered = packet.clone();
            altered[bit / 8] ^= 1 << (bit % 8);
            assert_eq!(receiver.open(source, &encapsulation(1), &altered), Err(Rejection::Unauthentic));
            assert_eq!(
                receiver.open(source, &encapsulation(1), &packet[..bit / 8]),
                Err(Rejection::Unauthentic)
            );
        }
        assert_eq!(receiver.open(source, &encapsulation(2), &packet), Err(Rejection::Unauthentic));
        assert_eq!(member(2, 1).open(source, &encapsulation(1), &packet), Err(Rejection::Unauthentic));
        assert_eq!(receiver.open(source, &encapsulation(1), &packet), Ok(PLAIN));
        assert_eq!(receiver.open(source, &encapsulation(1), &packet), Err(Rejection::Replayed));
        let of_another_run = seal(&mut member(1, 7));
        assert_eq!(receiver.open(source, &encapsulation(1), &of_another_run), Ok(PLAIN));
        assert_eq!(receiver.open(source, &encapsulation(1), &packet), Err(Rejection::Replayed));
        assert_eq!(receiver.open(source, &encapsulation(1), &of_another_run), Err(Rejection::Replayed));
        assert_eq!(Domain::peek(&packet[..28]).unwrap()[..12], PLAIN[..12]);
    }

    #[test]
    fn keys_change_by_the_counter_and_by_rotation_and_the_counter_never_wraps() {
        let (mut sender, mut receiver, mut source) = (member(1, 0), member(1, 1), Source::default());
        let mut passes = |receiver: &mut Domain, packet: &[u8]| {
            receiver.open(&mut source, &encapsulation(1), packet).is_ok()
        };
        sender.identity.tsc = (1 << REKEY_SHIFT) - 1;
        let [last, first, late, too_late] = [(); 4].map(|()| seal(&mut sender));
        assert!(
            passes(&mut receiver, &first)
                && passes(&mut receiver, &last)
                && sender.own.as_ref().unwrap().0.2 == 1
        );
        for member in [&mut sender, &mut receiver] {
            member.install(DomainKey::new([2; 32]));
        }
        sender.switch();
        assert!(passes(&mut receiver, &seal(&mut sender)) && passes(&mut receiver, &late));
        receiver.switch();
        receiver.retire();
        assert!(passes(&mut receiver, &seal(&mut sender)) && !passes(&mut receiver, &too_late));
        sender.identity.tsc = (1 << COUNTER_BITS) - 2;
        assert!(passes(&mut receiver, &seal(&mut sender)) && seal(&mut sender).iter().all(|&byte| byte == 0));
    }
}
