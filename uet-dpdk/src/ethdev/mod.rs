//! Bringing up the ports that the settings name.

#[allow(unsafe_code, reason = "it calls DPDK")]
mod eal;
#[allow(unsafe_code, reason = "it calls DPDK")]
mod mbufs;
#[allow(unsafe_code, reason = "it calls DPDK")]
mod port;
mod quirks;
#[allow(unsafe_code, reason = "it declares the shim")]
mod sys;

pub use mbufs::buffers_out;

use crate::ethernet::{Host, Port};
use crate::{Error, Settings, diagnosis, lock};
use eal::{Eal, recent_log};
use mbufs::Pool;
use port::{Configured, PortInfo};
use quirks::Limits;
use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

const JUMBO: u16 = 9000;
const POLL: Duration = Duration::from_millis(10);
const RECONNECT: Duration = Duration::from_millis(200);
/// Longer than a NIC takes to bring its link up.
const WARNING_INTERVAL: Duration = Duration::from_secs(10);

static PORTS: Mutex<BTreeMap<u16, Arc<Slot>>> = Mutex::new(BTreeMap::new());

/// Each port has its own lock, as one may be waiting for another in this process.
#[derive(Default)]
struct Slot {
    state: Mutex<PortState>,
    user: Mutex<Option<(Settings, Weak<Host>)>>,
}

#[derive(Default)]
enum PortState {
    #[default]
    Untouched,
    /// With the time of the latest attempt to start it.
    Configured(Configured, Port, Instant),
    Up(Arc<Port>),
}

/// The host that the settings describe, with up to `queues` queues on each port. It waits for the
/// links to come up for as long as `timeout`. Ports keep their MTU and queues while the process lives.
pub fn open(settings: &Settings, queues: u16, timeout: Duration) -> Result<Arc<Host>, Error> {
    settings.check()?;
    let eal = Eal::start(&settings.args)?;
    let chosen = choose(port::find_all(eal), settings)?;
    let slots: Vec<_> = chosen.iter().map(|it| lock(&PORTS).entry(it.id).or_default().clone()).collect();
    let (started, mut next_warning) = (Instant::now(), WARNING_INTERVAL);
    let ports = loop {
        let advance =
            |(port, slot): (_, &Arc<Slot>)| advance(eal, port, &mut lock(&slot.state), settings, queues);
        let ports = chosen.iter().zip(&slots).map(advance).collect::<Result<Vec<_>, _>>()?;
        let Some(down) = ports.iter().position(Option::is_none) else {
            break ports.into_iter().flatten().collect();
        };
        let message = format!(
            "the link of port {} is down after {:.0?}: check the cable, and that the other end is up",
            chosen[down].name,
            started.elapsed()
        );
        if started.elapsed() >= timeout {
            return Err(Error::System(message));
        } else if started.elapsed() >= next_warning {
            tracing::warn!("{message}");
            next_warning += WARNING_INTERVAL;
        }
        std::thread::sleep(POLL);
    };
    share(ports, &slots, settings)
}

/// Groups with the same settings share a host, so that each gets the frames that the other reads.
fn share(ports: Vec<Arc<Port>>, slots: &[Arc<Slot>], settings: &Settings) -> Result<Arc<Host>, Error> {
    let _one_at_a_time = lock(&PORTS);
    for (port, slot) in ports.iter().zip(slots) {
        match lock(&slot.user).as_ref().and_then(|(theirs, host)| Some((theirs == settings, host.upgrade()?)))
        {
            Some((true, host)) => return Ok(host),
            Some((false, _)) => {
                let message = format!(
                    "this process uses port {} with other settings: close that group first",
                    port.name
                );
                return Err(Error::Invalid(message));
            }
            None => {}
        }
    }
    let host = Host::new(ports, settings)?;
    for slot in slots {
        *lock(&slot.user) = Some((settings.clone(), Arc::downgrade(&host)));
    }
    Ok(host)
}

fn choose(all: Vec<PortInfo>, settings: &Settings) -> Result<Vec<PortInfo>, Error> {
    let missing = |what: String| {
        // DPDK honours the same variable.
        let root = std::env::var_os("SYSFS_PCI_DEVICES").unwrap_or("/sys/bus/pci/devices".into());
        let words: Vec<_> = settings.args.iter().chain(&settings.ports).collect();
        let uses_pci = !words.iter().any(|it| *it == "--no-pci");
        let held = if uses_pci { diagnosis::unusable_devices(root.as_ref(), &words) } else { None };
        let names: Vec<_> = all.iter().map(|it| format!("{} ({})", it.name, it.id)).collect();
        let names = if names.is_empty() { "none".into() } else { names.join(", ") };
        let remedy = held.unwrap_or_else(|| {
            format!("check -a or --vdev in UET_DPDK_ARGS, and UET_DPDK_PORTS{}", recent_log())
        });
        Error::System(format!("DPDK has no port {what}, its ports being {names}: {remedy}"))
    };
    let mut chosen: Vec<PortInfo> = Vec::new();
    for (plane, address) in settings.addresses.iter().enumerate() {
        let port = match settings.ports.get(plane) {
            None => all.get(plane).ok_or_else(|| missing(format!("for {address}")))?,
            Some(name) => {
                let is_named = |it: &&PortInfo| {
                    it.name == *name || it.id.to_string() == *name || it.name == format!("0000:{name}")
                };
                all.iter().find(is_named).ok_or_else(|| missing(name.clone()))?
            }
        };
        if chosen.iter().any(|it| it.id == port.id) {
            return Err(Error::Invalid(format!(
                "UET_DPDK_PORTS names {} twice: give each plane its own",
                port.name
            )));
        }
        chosen.push(port.clone());
    }
    Ok(chosen)
}

/// Takes a port as far as it can go now. Returns it if its link is up.
fn advance(
    eal: Eal,
    found: &PortInfo,
    state: &mut PortState,
    settings: &Settings,
    queues: u16,
) -> Result<Option<Arc<Port>>, Error> {
    if let PortState::Untouched = state {
        *state = configure(eal, found, settings, queues)?;
    }
    let rate = if quirks::is_down(found) { None } else { port::rate(found.id) };
    let needs_peer = quirks::starts_only_with_peer(found);
    if let PortState::Configured(configured, _, tried) = state
        && (!configured.is_running || (needs_peer && rate.is_none() && tried.elapsed() >= RECONNECT))
    {
        *tried = Instant::now();
        return match configured.start(settings.addresses[0].ip().is_ipv6()) {
            Err(error) if !needs_peer => Err(port_error(found, "start", &error)),
            _ => Ok(None),
        };
    }
    let Some(rate) = rate else { return Ok(None) };
    let port = match std::mem::take(state) {
        PortState::Configured(configured, mut port, _) => {
            if rate > 0 && Limits::of(found).is_physical {
                port.rate = Some(rate);
            }
            port.queues =
                configured.into_queues().into_iter().map(|it| Mutex::new(Box::new(it) as _)).collect();
            tracing::info!(
                mtu = port.mtu,
                queues = port.queues.len(),
                rate = port.rate,
                "port {} is up",
                port.name
            );
            Arc::new(port)
        }
        PortState::Up(port) => port,
        PortState::Untouched => return Ok(None),
    };
    *state = PortState::Up(port.clone());
    Ok(Some(port))
}

fn configure(eal: Eal, found: &PortInfo, settings: &Settings, queues: u16) -> Result<PortState, Error> {
    let limits = Limits::of(found);
    let mtu = settings.mtu.unwrap_or(JUMBO.min(limits.max_mtu)).max(*Settings::MTUS.start());
    if mtu > limits.max_mtu {
        return Err(Error::System(format!(
            "the MTU of port {} is too small, {} where {mtu} is needed: {}",
            found.name, limits.max_mtu, limits.remedy
        )));
    }
    // Some NICs round the room down to whole kibibytes. Both rings, and one poll's frames beside them, fit the pool.
    let (room, count) =
        ((mtu + 32).max(limits.min_buffer_len).next_multiple_of(1024), 2 * u32::from(limits.ring) + 512);
    let pools = (0..queues.min(found.max_queues).max(1)).map(|_| Pool::new(eal, count, room, found.id));
    let pools = pools.collect::<Option<Vec<_>>>().ok_or_else(|| {
        let megabytes = (count * u32::from(room)) >> 20;
        Error::System(format!(
            "DPDK lacks {megabytes} MiB for a queue of port {}: reserve more hugepages, or raise -m",
            found.name
        ))
    })?;
    let offloads_checksum = found.offloads_checksum && settings.addresses[0].ip().is_ipv6();
    let told = if limits.is_physical { mtu } else { 0 };
    let configured = Configured::new(found, pools, told, offloads_checksum, limits.ring);
    let configured = configured.map_err(|error| port_error(found, "be configured", &error))?;
    let (name, ring) = (found.name.clone(), configured.ring.into());
    let port = Port {
        name,
        mac: found.mac,
        mtu: mtu.into(),
        ring,
        offloads_checksum,
        rate: None,
        queues: Vec::new(),
    };
    Ok(PortState::Configured(configured, port, Instant::now()))
}

fn port_error(port: &PortInfo, what: &str, error: &std::io::Error) -> Error {
    Error::System(format!(
        "port {} would not {what}: {error}{}; check that nothing else uses it, or lower UET_DPDK_MTU",
        port.name,
        recent_log()
    ))
}
