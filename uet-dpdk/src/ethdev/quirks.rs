//! What virtual devices can really carry, which they do not report.

use super::port::PortInfo;
use std::fs;

const RING: u16 = 1024;

pub(super) struct Limits {
    pub max_mtu: u16,
    /// How to raise that.
    pub remedy: String,
    /// Whether the port must be told its MTU, and knows its speed.
    pub is_physical: bool,
    /// The fewest bytes that it accepts as a buffer.
    pub min_buffer_len: u16,
    pub ring: u16,
}

impl Limits {
    pub fn of(port: &PortInfo) -> Self {
        let plain = Self {
            max_mtu: port.max_mtu,
            remedy: "use another port".into(),
            is_physical: true,
            min_buffer_len: 2048,
            ring: RING,
        };
        let number = |key| argument(port, key).and_then(|it| it.parse::<u16>().ok());
        match &port.driver[..] {
            "net_af_packet" => {
                // The ring's own header, and Ethernet's with a tag.
                const OVERHEAD: u16 = 80 + 18;
                let (slot, name) =
                    (number("framesz").unwrap_or(2048), argument(port, "iface").unwrap_or_default());
                let mtu = interface(port, "mtu").and_then(|it| it.parse().ok()).unwrap_or(u16::MAX);
                Self {
                    max_mtu: mtu.min(slot.saturating_sub(OVERHEAD)),
                    remedy: format!(
                        "raise the MTU of {name}, and framesz in UET_DPDK_ARGS to {OVERHEAD} above it"
                    ),
                    is_physical: false,
                    min_buffer_len: slot.clamp(2048, 60_000),
                    ring: number("framecnt").unwrap_or(512).min(RING),
                }
            }
            "net_memif" => {
                let ring = 1 << number("rsize").unwrap_or(10).min(10);
                Self { max_mtu: u16::MAX, is_physical: false, ring, ..plain }
            }
            "net_ring" | "net_vhost" => Self { max_mtu: u16::MAX, is_physical: false, ..plain },
            _ => plain,
        }
    }
}

/// af_packet says that it is up whatever its interface does.
pub(super) fn is_down(port: &PortInfo) -> bool {
    port.driver == "net_af_packet"
        && interface(port, "operstate").is_some_and(|state| state.ends_with("down"))
}

/// A memif client cannot start before its server has, and does not try again if it is turned away.
pub(super) fn starts_only_with_peer(port: &PortInfo) -> bool {
    port.driver == "net_memif" && argument(port, "role") != Some("server")
}

fn argument<'a>(port: &'a PortInfo, key: &str) -> Option<&'a str> {
    port.args.split(',').find_map(|item| item.strip_prefix(key)?.strip_prefix('='))
}

fn interface(port: &PortInfo, file: &str) -> Option<String> {
    Some(
        fs::read_to_string(format!("/sys/class/net/{}/{file}", argument(port, "iface")?)).ok()?.trim().into(),
    )
}
