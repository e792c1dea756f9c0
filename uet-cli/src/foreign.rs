//! What `uet serve` and `uet bench --peer` share: an endpoint that speaks only standard UET, and needs no rendezvous.

use crate::usage;
use anyhow::{Context, Result};
use clap::{ValueEnum, value_parser};
use std::net::{IpAddr, SocketAddr, UdpSocket};
use uet::{Backend, Config, Delivery, Endpoint};
use uet_core::wire::UDP_PORT;

/// The bit of a key that allows RUDI, and the bits that name the region.
pub const IDEMPOTENT: u64 = 1 << 63;
const KEY_BITS: u64 = (1 << 48) - 1;
const DEFAULT_KEY: u64 = IDEMPOTENT | 1;

/// A message with one of these as its header data asks `uet serve` to send it back, in that mode.
pub const ECHO_REQUESTS: [(u64, Delivery); 2] = [(1, Delivery::Rud), (2, Delivery::Rod)];

/// The length of the message in which the reference provider's test program tells of its region: an offset and a
/// key, both little-endian.
pub const KEY_MESSAGE_LEN: usize = 16;

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Preset {
    /// The consortium's reference provider: DPDK straight over IP, 1024-byte payloads, index 15, initiator 16 and ROD
    Reference,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum BackendName {
    Udp,
    Dpdk,
}

impl From<BackendName> for Backend {
    fn from(name: BackendName) -> Self {
        match name {
            BackendName::Udp => Self::Udp,
            BackendName::Dpdk => Self::Dpdk,
        }
    }
}

#[derive(clap::Args)]
#[group(id = "foreign")]
pub struct Args {
    /// Settings for a known implementation. Flags and variables override them
    #[arg(long)]
    pub preset: Option<Preset>,
    /// This host's address, with the UDP backend
    #[arg(long, value_name = "IP")]
    bind: Option<IpAddr>,
    /// The responder's resource index [0]
    #[arg(long, value_parser = value_parser!(u16).range(0..4096))]
    index: Option<u16>,
    /// The key of the responder's region [0x8000000000000001]
    #[arg(long, value_parser = key)]
    pub key: Option<u64>,
    /// The job of both ends [1]
    #[arg(long, value_parser = value_parser!(u32).range(0..1 << 24))]
    job: Option<u32>,
    /// The responder's process in that job (PIDonFEP) [0]
    #[arg(long, value_parser = value_parser!(u16).range(0..4096))]
    process: Option<u16>,
}

fn key(text: &str) -> Result<u64, &'static str> {
    let text = text.trim().to_ascii_lowercase();
    let (digits, radix) = text.strip_prefix("0x").map_or((&*text, 10), |digits| (digits, 16));
    u64::from_str_radix(digits, radix).map_err(|_| "use a number of 64 bits, as in 7 or 0x1f")
}

impl Args {
    pub fn is_any_given(&self) -> bool {
        let Self { preset, bind, index, key, job, process } = self;
        preset.is_some()
            || bind.is_some()
            || index.is_some()
            || key.is_some()
            || job.is_some()
            || process.is_some()
    }

    pub fn is_reference(&self) -> bool {
        self.preset == Some(Preset::Reference)
    }

    pub fn index(&self) -> u16 {
        self.index.unwrap_or(if self.is_reference() { 15 } else { 0 })
    }

    pub fn process(&self) -> u16 {
        self.process.unwrap_or(0)
    }

    pub fn key(&self) -> u64 {
        self.key.unwrap_or(DEFAULT_KEY)
    }

    /// The key, if one of our own regions can have it.
    pub fn own_key(&self) -> Result<u64> {
        match self.key() {
            key if key & !(IDEMPOTENT | KEY_BITS) == 0 => Ok(key),
            key => Err(usage(format!("--key {key:#x}: use only the low 48 bits, and bit 63 to allow RUDI"))),
        }
    }

    /// The settings of the environment, with these flags and the preset.
    pub fn config(&self, backend: Option<BackendName>) -> Result<Config> {
        let preset: &[_] = match self.preset {
            Some(Preset::Reference) => &[
                ("UET_BACKEND", "dpdk"),
                ("UET_DPDK_ENCAP", "ip"),
                ("UET_PAYLOAD", "1024"),
                ("UET_INITIATOR", "16"),
            ],
            None => &[],
        };
        let mut config = Config::from_variables(|name| {
            let set = std::env::var_os(name).map(|value| value.to_string_lossy().into_owned());
            let preset = || preset.iter().find(|it| it.0 == name).map(|it| it.1.to_owned());
            set.filter(|value| !value.trim().is_empty()).or_else(preset)
        })?;
        config.backend = backend.map_or(config.backend, Backend::from);
        config.job_id = self.job.unwrap_or(config.job_id);
        config.port = if config.port == 0 { UDP_PORT } else { config.port };
        Ok(config)
    }

    /// Opens the endpoint. Unless told otherwise, it takes the address that leads to `peer`.
    pub fn open(&self, config: &Config, peer: Option<IpAddr>) -> Result<Endpoint> {
        let is_chosen =
            config.backend != Backend::Udp || config.interface.is_some() || config.planes.is_some();
        let ip = match (self.bind, peer) {
            (None, Some(peer)) if !is_chosen => {
                Some(route_to(peer).with_context(|| format!("no route to {peer}"))?)
            }
            (ip, _) => ip,
        };
        Ok(match ip {
            Some(ip) => Endpoint::bind(ip, config)?,
            None => Endpoint::open(config)?,
        })
    }
}

/// Connecting a UDP socket sends nothing.
fn route_to(peer: IpAddr) -> std::io::Result<IpAddr> {
    let any: IpAddr = if peer.is_ipv4() { [0; 4].into() } else { [0u8; 16].into() };
    let socket = UdpSocket::bind((any, 0))?;
    socket.connect(SocketAddr::new(peer, UDP_PORT))?;
    Ok(socket.local_addr()?.ip())
}

/// What the reference provider's test program expects in every buffer.
pub fn reference_pattern(buffer: &mut [u8]) {
    for (index, byte) in buffer.iter_mut().enumerate() {
        *byte = index as u8;
    }
}

pub fn key_message(key: u64) -> [u8; KEY_MESSAGE_LEN] {
    (u128::from(key) << 64).to_le_bytes()
}

/// The offset and the key.
pub fn parse_key_message(message: [u8; KEY_MESSAGE_LEN]) -> (u64, u64) {
    let both = u128::from_le_bytes(message);
    (both as u64, (both >> 64) as u64)
}
