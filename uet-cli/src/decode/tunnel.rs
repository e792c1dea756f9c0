//! Looking inside the tunnels in which switches and clouds deliver mirrored packets.

const GRE: u8 = 47;
const UDP: u8 = 17;
const IP_IN_IP: [u8; 2] = [4, 41];
/// The standard port (RFC 7348), and Linux's default.
const VXLAN_PORTS: [u16; 2] = [4789, 8472];
const GENEVE_PORT: u16 = 6081;

const IPV4: u16 = 0x0800;
const IPV6: u16 = 0x86DD;
const ETHERNET: u16 = 0x6558;
const ERSPAN_I_OR_II: u16 = 0x88BE;
const ERSPAN_III: u16 = 0x22EB;

/// What a tunnel carries.
pub enum Inner<'a> {
    Ethernet(&'a [u8]),
    Ip(&'a [u8]),
}

/// `payload` is that of an IP packet of this protocol. Returns nothing unless it is a tunnel's.
pub fn inner(protocol: u8, payload: &[u8]) -> Option<Inner<'_>> {
    match protocol {
        GRE => gre(payload),
        UDP => udp(word(payload, 2)?, payload.get(8..)?),
        _ if IP_IN_IP.contains(&protocol) => Some(Inner::Ip(payload)),
        _ => None,
    }
}

fn word(bytes: &[u8], at: usize) -> Option<u16> {
    Some(u16::from_be_bytes(*bytes.get(at..)?.first_chunk()?))
}

fn of_type(ether_type: u16, bytes: &[u8]) -> Option<Inner<'_>> {
    match ether_type {
        IPV4 | IPV6 => Some(Inner::Ip(bytes)),
        ETHERNET => Some(Inner::Ethernet(bytes)),
        _ => None,
    }
}

/// RFC 2890. A checksum, a key and a sequence number each add four bytes.
fn gre(bytes: &[u8]) -> Option<Inner<'_>> {
    let (flags, ether_type) = (word(bytes, 0).filter(|flags| flags & 0x4007 == 0)?, word(bytes, 2)?);
    let rest = bytes.get(4 + 4 * (flags & 0xB000).count_ones() as usize..)?;
    let has_sequence = flags & 0x1000 != 0;
    match ether_type {
        // Type I has no header of its own, and no sequence number.
        ERSPAN_I_OR_II => Some(Inner::Ethernet(rest.get(if has_sequence { 8 } else { 0 }..)?)),
        ERSPAN_III => {
            let last_word = word(rest, 10)?;
            let (frame_type, has_subheader) = (last_word >> 10 & 0x1F, last_word & 1 != 0);
            let rest = rest.get(if has_subheader { 20 } else { 12 }..)?;
            Some(if frame_type == 2 { Inner::Ip(rest) } else { Inner::Ethernet(rest) })
        }
        _ => of_type(ether_type, rest),
    }
}

fn udp(port: u16, bytes: &[u8]) -> Option<Inner<'_>> {
    let first = *bytes.first()?;
    match port {
        _ if VXLAN_PORTS.contains(&port) && first & 0x08 != 0 => Some(Inner::Ethernet(bytes.get(8..)?)),
        // RFC 8926. Version 0, and the length of its options in words.
        GENEVE_PORT if first >> 6 == 0 => of_type(word(bytes, 2)?, bytes.get(8 + 4 * usize::from(first)..)?),
        _ => None,
    }
}
