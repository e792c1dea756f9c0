//! One member of a secure domain, in cluster mode or direct mode.

use crate::direct::Ssi;
use crate::keys::PacketKey;
use crate::packet::{self, ICV};
use crate::replay::ReplayWindow;
use crate::{Direct, DomainKey};
use std::net::IpAddr;
use uet_core::wire::trailer::Encapsulation;
use uet_core::wire::{Headers, Pds, Ses, Tss};

const HEADER_LEN: usize = 16;
const SSI_LEN: usize = 4;
/// This much of the PDS header stays unencrypted, so that a trimmed packet can be NACKed. It is authenticated.
const CLEARTEXT_LEN: usize = 12;
/// The most that sealing adds to a packet, which then needs no CRC.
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
    /// `None` in cluster mode.
    direct: Option<Direct>,
}

impl Domain {
    /// No two members may ever have one key and one identity.
    pub fn new(key: DomainKey, identity: Identity) -> Self {
        Self {
            keys: [Some((0, key)), None],
            sending: 0,
            identity,
            own: None,
            opened: Vec::new(),
            direct: None,
        }
    }

    /// A member in direct mode. `random` gives it its first counter value, and its `ssi` unless `direct` has one.
    pub fn direct(key: DomainKey, direct: Direct, random: [u8; 16]) -> Self {
        let bits = u128::from_le_bytes(random);
        let ssi = if let Ssi::Chosen(ssi) = direct.ssi { ssi } else { (bits >> 64) as u32 };
        let tsc = u64::from(direct.epoch) << COUNTER_BITS | counter(bits as u64) >> 1;
        let mut domain = Self { direct: Some(direct), ..Self::new(key, Identity { ssi, tsc }) };
        if direct.an {
            domain.keys = [None, domain.keys[0].take().map(|(_, key)| (1, key))];
            domain.sending = 1;
        }
        domain
    }

    /// What sealing adds to a packet.
    pub fn overhead(&self) -> usize {
        header_len(self.sends_ssi()) + ICV
    }

    /// Whether it is in direct mode.
    pub fn is_direct(&self) -> bool {
        self.direct.is_some()
    }

    fn sends_ssi(&self) -> bool {
        self.direct.is_none_or(|direct| direct.has_ssi())
    }

    /// The domain's id, and the bytes after the TSS header that are not encrypted.
    fn layout(&self) -> (u32, usize) {
        self.direct.map_or((SDI, CLEARTEXT_LEN), |direct| (direct.sdi, direct.cleartext_len))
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

    /// Writes `header` and `payload`, sealed, into a `packet` that is [`Domain::overhead`] longer than both.
    /// A member that has used up its counter writes zeros, which nobody accepts.
    pub fn seal(&mut self, encapsulation: &Encapsulation, packet: &mut [u8], header: &[u8], payload: &[u8]) {
        let (Identity { ssi, tsc }, an) = (self.identity, self.sending as usize % 2);
        let (sp, (sdi, cleartext_len)) = (self.sends_ssi(), self.layout());
        let (Some((serial, domain_key)), Some(ssi)) = (&self.keys[an], sender_id(sp, ssi, encapsulation))
        else {
            return packet.fill(0);
        };
        if counter(tsc.wrapping_add(1)) == 0 {
            return packet.fill(0);
        }
        self.identity.tsc += 1;
        let name = (*serial, ssi, tsc >> REKEY_SHIFT);
        self.own.take_if(|own| own.0 != name);
        let (_, key) = self.own.get_or_insert_with(|| (name, derive(domain_key, self.direct, ssi, tsc)));
        let mut tss = Tss::default();
        (tss.sp, tss.an, tss.sdi, tss.ssi, tss.tsc) = (sp, an == 1, sdi, ssi, tsc);
        let start = header_len(sp);
        packet[..start].copy_from_slice(&Headers::new(Pds::Tss(tss), Ses::None).encode());
        packet[start..][..header.len()].copy_from_slice(header);
        packet[start + header.len()..][..payload.len()].copy_from_slice(payload);
        packet::seal(
            key,
            key.nonce(ssi, tsc),
            encapsulation,
            packet,
            start + cleartext_len.min(header.len() + payload.len()),
        );
    }

    /// The packet inside, from its PDS header to the end of its payload.
    pub fn open(
        &mut self,
        source: &mut Source,
        encapsulation: &Encapsulation,
        sealed: &[u8],
    ) -> Result<&[u8], Rejection> {
        let Ok(Pds::Tss(Tss { sp, an, sdi, ssi, tsc, .. })) = Pds::parse(sealed) else {
            return Err(Rejection::Unauthentic);
        };
        let (start, (our_sdi, cleartext_len)) = (header_len(sp), self.layout());
        let is_ours = sdi == our_sdi && (sp || self.is_direct());
        let (true, Some(ssi), Some(len)) =
            (is_ours, sender_id(sp, ssi, encapsulation), sealed.len().checked_sub(start + ICV))
        else {
            return Err(Rejection::Unauthentic);
        };
        let (serial, domain_key) = self.keys[usize::from(an)].as_ref().ok_or(Rejection::Unauthentic)?;
        let (name, mut fresh) = ((*serial, ssi, tsc >> REKEY_SHIFT), None);
        let known = source.keys.iter().find(|it| it.0 == name).map(|it| &it.1);
        let key = known.unwrap_or_else(|| fresh.insert(derive(domain_key, self.direct, ssi, tsc)));
        self.opened.clear();
        self.opened.extend_from_slice(sealed);
        if !packet::open(
            key,
            key.nonce(ssi, tsc),
            encapsulation,
            &mut self.opened,
            start + cleartext_len.min(len),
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
        Ok(&self.opened[start..][..len])
    }

    /// What can be read of a trimmed packet, which is not authenticated: a PDS header, with zeros for what is encrypted.
    pub fn peek(trimmed: &[u8]) -> Option<[u8; 16]> {
        let Ok(Pds::Tss(Tss { sp, .. })) = Pds::parse(trimmed) else { return None };
        let mut header = [0; 16];
        header[..CLEARTEXT_LEN].copy_from_slice(trimmed.get(header_len(sp)..)?.get(..CLEARTEXT_LEN)?);
        Some(header)
    }

    /// Whether this domain leaves enough of a packet clear for [`Domain::peek`].
    pub fn can_peek(&self) -> bool {
        self.layout().1 >= CLEARTEXT_LEN
    }
}

fn header_len(has_ssi: bool) -> usize {
    if has_ssi { HEADER_LEN } else { HEADER_LEN - SSI_LEN }
}

/// What stands for the sender in a nonce.
fn sender_id(has_ssi: bool, ssi: u32, encapsulation: &Encapsulation) -> Option<u32> {
    match encapsulation.source() {
        _ if has_ssi => Some(ssi),
        IpAddr::V4(ip) => Some(ip.to_bits()),
        IpAddr::V6(_) => None,
    }
}

fn counter(tsc: u64) -> u64 {
    tsc % (1 << COUNTER_BITS)
}

fn derive(key: &DomainKey, direct: Option<Direct>, ssi: u32, tsc: u64) -> PacketKey {
    if let Some(direct) = direct {
        return PacketKey::new(&*key.0, direct.iv_mask);
    }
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

    /// The worked example's packet key and IV mask serve as a direct key.
    #[test]
    fn direct_mode_opens_and_makes_the_worked_example() {
        let key = DomainKey::read(&b"151b4ddb30112971ddeff3213000ee74d8f18aac2135601f1e5215e505fed449"[..])
            .unwrap();
        let settings = "direct,ivmask=a7c6992c26b0bd5dd5c20e0c,ssi=none,epoch=7616".parse().unwrap();
        let mut member = Domain::direct(key, settings, [0; 16]);
        let (source, destination) = (([192, 168, 42, 1], 49153).into(), ([192, 168, 42, 2], 4793).into());
        let path = Encapsulation::Udp { source, destination };
        let plain = crate::hex("380000020000100000070003");
        let sealed =
            crate::hex("080000011dc074e500000023 6c2cfdb19805141eced07b46 f0bd7266e8765c940ccc3d70edc767a6");
        assert_eq!(member.open(&mut Source::default(), &path, &sealed), Ok(&plain[..]));

        member.identity.tsc += 0x74E5_0000_0023;
        let mut packet = vec![0; plain.len() + member.overhead()];
        member.seal(&path, &mut packet, &plain, &[]);
        assert_eq!(packet, sealed);
    }

    #[test]
    fn direct_members_need_the_same_domain_and_differ_in_their_nonces() {
        let member = |settings: &str, random| {
            Domain::direct(DomainKey::new([1; 32]), settings.parse().unwrap(), [random; 16])
        };
        let ours = "direct,sdi=9,an=1,clear=24";
        let packet = seal(&mut member(ours, 1));
        assert_ne!(packet[4..8], seal(&mut member(ours, 2))[4..8]);
        let opens =
            |settings| member(settings, 3).open(&mut Source::default(), &encapsulation(1), &packet).is_ok();
        assert!(opens(ours));
        assert_eq!(
            ["direct,an=1,clear=24", "direct,sdi=9,clear=24", "direct,sdi=9,an=1"].map(opens),
            [false; 3]
        );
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
