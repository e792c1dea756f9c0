//! The links and switches of a running fabric.

use crate::agenda::Agenda;
use crate::dice::{Dice, hash, scale};
use crate::frame::{Frame, Framing, sending_time};
use crate::port::{Casualty, Limits, Queues};
use crate::scenario::Fault;
use crate::topology::{Hop, Topology};
use crate::{Losses, Overflow, Picos, Scenario};
use uet_core::{Congestion, Trim};

const MILLION: u64 = 1_000_000;

struct Port {
    queues: Queues,
    limits: Limits,
    hop: Hop,
    mbps: u64,
    /// Propagation, and the delay of the switch at the far end.
    delay: Picos,
    dies_at: Picos,
    lost_per_million: u32,
}

pub(crate) struct Network {
    topology: Topology,
    /// Both directions of each link in turn, tier by tier.
    ports: Vec<Port>,
    first_link: [u32; 3],
    salt: u64,
    dice: Dice,
    pub agenda: Agenda,
    pub losses: Losses,
    pub deepest_queue: u64,
    /// The bodies of frames that will never arrive.
    pub discarded: Vec<u32>,
}

/// The rules of htsim's switches, from the port's own rate.
fn limits(scenario: &Scenario, hop: Hop) -> Limits {
    let (topology, framing) = (&scenario.topology, Framing::new(scenario.congestion));
    let (packet, healthy) = (framing.full_packet(), topology.tier(hop.tier).mbps);
    if hop.tier == 0 && hop.up {
        // A host holds its packets back rather than lose them.
        return Limits { queue: u64::MAX / 2, marking: None, trim: None };
    }
    let bdp = topology.base_rtt(framing).div_ceil(sending_time(packet, healthy));
    let share = |packets: u64| {
        (packets * packet / (healthy / topology.mbps(hop, scenario.degraded_links))).max(packet)
    };
    let (never, always) = (share(bdp.div_ceil(5)), share((4 * bdp).div_ceil(5)));
    let marks = scenario.ecn && (hop.tier > 0 || scenario.congestion == Congestion::Nscc);
    let trim = Some(if hop.tier == 0 { Trim::LastHop } else { Trim::Fabric })
        .filter(|_| scenario.overflow == Overflow::Trim);
    Limits {
        queue: share(if trim.is_some() { bdp } else { 5 * bdp }),
        marking: marks.then_some((never, always)),
        trim,
    }
}

impl Network {
    pub fn new(scenario: &Scenario) -> Self {
        let topology = scenario.topology.clone();
        let (mut ports, mut first_link) = (Vec::new(), [0; 3]);
        for tier in 0..=topology.top() {
            first_link[usize::from(tier)] = ports.len() as u32 / 2;
            for hop in (0..topology.links(tier) as u32)
                .flat_map(|link| [true, false].map(|up| Hop { tier, link, up }))
            {
                let far_end = tier.checked_sub(u8::from(!hop.up)).map_or(0, |it| topology.tier(it).switching);
                ports.push(Port {
                    queues: Queues::default(),
                    limits: limits(scenario, hop),
                    hop,
                    mbps: topology.mbps(hop, scenario.degraded_links),
                    delay: topology.tier(tier).latency + far_end,
                    dies_at: Picos::MAX,
                    lost_per_million: 0,
                });
            }
        }
        for fault in scenario.link_faults() {
            let first = 2 * (first_link[usize::from(topology.top())] + fault.link) as usize;
            for port in &mut ports[first..first + 2] {
                match fault.fault {
                    Fault::Dies(at) => port.dies_at = port.dies_at.min(at),
                    Fault::Loses(chance) => port.lost_per_million = (chance * MILLION as f64).round() as u32,
                }
            }
        }
        let (agenda, losses, discarded) = <_>::default();
        let (salt, dice) = (hash(scenario.seed), Dice::new(!scenario.seed));
        Self { topology, ports, first_link, salt, dice, agenda, losses, deepest_queue: 0, discarded }
    }

    fn port_of(&self, hop: Hop) -> u32 {
        2 * (self.first_link[usize::from(hop.tier)] + hop.link) + u32::from(!hop.up)
    }

    fn nic(&self, host: u32) -> u32 {
        self.port_of(Hop { tier: 0, link: host, up: true })
    }

    /// The bytes that a host has sent and its link has not, or `None` if the link is idle.
    pub fn backlog(&self, host: u32) -> Option<u64> {
        let queues = &self.ports[self.nic(host) as usize].queues;
        (!queues.is_idle()).then_some(queues.data_bytes)
    }

    pub fn send(&mut self, now: Picos, host: u32, frame: Frame) {
        self.enqueue(now, self.nic(host), frame);
    }

    /// Forwards a frame that has crossed this port's link, or returns it if it has reached its host.
    pub fn on_arrival(&mut self, now: Picos, port: u32, frame: Frame) -> Option<Frame> {
        let pick = |switch: u32, choices: u32| {
            scale(hash(self.salt ^ (u64::from(switch) << 32 | u64::from(frame.flow))), choices.into()) as u32
        };
        let Some(hop) = self.topology.next(self.ports[port as usize].hop, frame.to, pick) else {
            return Some(frame);
        };
        let next = self.port_of(hop);
        self.enqueue(now, next, frame);
        self.deepest_queue = self.deepest_queue.max(self.ports[next as usize].queues.data_bytes);
        None
    }

    /// Returns the host whose link has fallen idle, if one has.
    pub fn on_port_free(&mut self, now: Picos, index: u32) -> Option<u32> {
        let port = &mut self.ports[index as usize];
        let frame = port.queues.finish(&port.limits, &mut self.dice)?;
        let chance = u64::from(port.lost_per_million);
        if now >= port.dies_at || (chance > 0 && self.dice.below(MILLION) < chance) {
            self.losses.lost += 1;
            self.discarded.push(frame.body);
        } else {
            self.agenda.launch(now, port.delay, index, frame);
        }
        let hop = port.hop;
        (!self.start(now, index) && hop.tier == 0 && hop.up).then_some(hop.link)
    }

    fn enqueue(&mut self, now: Picos, index: u32, frame: Frame) {
        let port = &mut self.ports[index as usize];
        match port.queues.push(frame, &port.limits, &mut self.dice) {
            None => {}
            Some(Casualty::Trimmed) => self.losses.trimmed += 1,
            Some(Casualty::Dropped(frame)) => {
                self.losses.dropped += 1;
                self.discarded.push(frame.body);
            }
        }
        if port.queues.is_idle() {
            self.start(now, index);
        }
    }

    fn start(&mut self, now: Picos, index: u32) -> bool {
        let port = &mut self.ports[index as usize];
        let Some(size) = port.queues.start() else { return false };
        self.agenda.occupy(now, sending_time(size.into(), port.mbps), index);
        true
    }
}
