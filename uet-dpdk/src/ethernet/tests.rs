//! Links on ports that exist only in memory.

use super::*;
use crate::{Settings, lock};
use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;
use uet_core::link::{Address, Flow, Link};

type Ring = Arc<Mutex<VecDeque<Vec<u8>>>>;

struct Cable {
    out: Ring,
    incoming: Ring,
    staged: Vec<Vec<u8>>,
    buffers: usize,
    ring: usize,
}

impl Queue for Cable {
    fn stage(&mut self, len: usize, _: Option<usize>, fill: &mut dyn FnMut(&mut [u8])) -> bool {
        let has_buffer = self.staged.len() < self.buffers;
        if has_buffer {
            self.staged.push(vec![0xee; len]);
            fill(self.staged.last_mut().unwrap());
        }
        has_buffer
    }

    fn flush(&mut self) -> (usize, usize) {
        let mut out = lock(&self.out);
        let sent = self.staged.len().min(self.ring - out.len());
        out.extend(self.staged.drain(..sent));
        (sent, self.staged.len())
    }

    fn discard(&mut self) {
        self.staged.clear();
    }

    fn receive(&mut self, sink: &mut dyn FnMut(&[u8])) -> bool {
        let frames = std::mem::take(&mut *lock(&self.incoming));
        for frame in &frames {
            sink(frame);
        }
        false
    }
}

/// Two hosts with a cable for each of their comma-separated addresses.
fn hosts(addresses: [&str; 2], (buffers, ring): (usize, usize), settings: &Settings) -> [Arc<Host>; 2] {
    let rings: Vec<[Ring; 2]> = addresses[0].split(',').map(|_| Default::default()).collect();
    [0, 1].map(|end| {
        let port = |pair: &[Ring; 2]| {
            let cable = Cable {
                out: pair[end].clone(),
                incoming: pair[1 - end].clone(),
                staged: vec![],
                buffers,
                ring,
            };
            let (mac, queues) = ([2, 0, 0, 0, 0, end as u8], vec![Mutex::new(Box::new(cable) as _)]);
            Arc::new(Port {
                name: "cable".into(),
                mac,
                mtu: 9000,
                ring,
                offloads_checksum: false,
                rate: None,
                queues,
            })
        };
        let addresses = addresses[end].split(',').map(|it| it.parse().unwrap()).collect();
        Host::new(rings.iter().map(port).collect(), &Settings { addresses, ..settings.clone() }).unwrap()
    })
}

const AMPLE: (usize, usize) = (1000, 1000);
const FOUR: [&str; 2] = ["10.0.0.1/24", "10.0.0.2/24"];

fn links(hosts: &[Arc<Host>; 2]) -> [EthernetLink; 2] {
    hosts.each_ref().map(|host| host.link(0, 8).unwrap())
}

fn send(link: &mut EthernetLink, to: Address, entropy: u16, datagram: &[u8]) -> Flow {
    let flow =
        Flow { source: link.address().source(entropy), destination: to.destination(entropy), tos: 0x2b };
    link.send(&flow, datagram.len(), &mut |room| room.copy_from_slice(datagram));
    flow
}

/// Lets both ends run for a while. Returns what the second got.
fn settle(a: &mut EthernetLink, b: &mut EthernetLink) -> Vec<(Flow, Vec<u8>)> {
    let mut got = Vec::new();
    for _ in 0..100 {
        a.receive(&mut |_, _| {});
        b.receive(&mut |flow, datagram| got.push((*flow, datagram.to_vec())));
    }
    got
}

#[test]
fn the_first_datagram_waits_for_its_neighbour_in_every_encapsulation() {
    for addresses in [FOUR, ["fd00::1/64", "fd00::2/64"]] {
        for (vlan, native) in [(None, false), (Some(9), false), (None, true)] {
            let [mut a, mut b] =
                links(&hosts(addresses, AMPLE, &Settings { vlan, native, ..Default::default() }));
            let jumbo = vec![7; a.max_datagram()];
            let flow = send(&mut a, b.address(), 3, &jumbo);
            assert_eq!(settle(&mut a, &mut b), [(flow, jumbo)]);
        }
    }
}

#[test]
fn a_full_ring_and_an_empty_pool_lose_nothing() {
    let [mut a, mut b] = links(&hosts(FOUR, (4, 2), &Default::default()));
    send(&mut a, b.address(), 0, b"hello");
    assert_eq!(settle(&mut a, &mut b).len(), 1);
    for n in 0..64 {
        send(&mut a, b.address(), 0, &[n]);
    }
    assert!(!a.flush(), "the link pushes back");
    assert!(settle(&mut a, &mut b).iter().map(|it| it.1[0]).eq(0..64));
    assert!(a.flush());
}

#[test]
fn a_dead_port_does_not_hold_up_the_other_plane() {
    let hosts = hosts(["10.0.0.1/24,10.0.1.1/24", "10.0.0.2/24,10.0.1.2/24"], (4, 2), &Default::default());
    let [mut a, mut b] = links(&hosts);
    let flows = [0, 1].map(|entropy| send(&mut a, b.address(), entropy, b"x"));
    assert_ne!(flows[0].destination, flows[1].destination);
    assert_eq!(settle(&mut a, &mut b).len(), 2);
    for _ in 0..20 {
        send(&mut a, b.address(), 1, b"stuck");
    }
    assert!(!a.flush() && !a.flush());
    std::thread::sleep(Duration::from_millis(60));
    assert!(a.flush());
    assert!(a.last_error().unwrap().to_string().contains("takes no frames"));
    send(&mut a, b.address(), 0, b"free");
    assert!(a.flush());
    assert!(settle(&mut a, &mut b).iter().any(|it| it.1 == b"free"));
}

#[test]
fn links_that_share_a_queue_get_their_own_datagrams() {
    let hosts = hosts(FOUR, AMPLE, &Default::default());
    let ([mut a, mut b], mut other) = (links(&hosts), hosts[1].link(0, 8).unwrap());
    assert!(hosts[1].link(other.address().listening().port() + 8, 8).is_err());
    send(&mut a, other.address(), 0, b"from afar");
    send(&mut b, other.address(), 0, b"from next door");
    assert_eq!(settle(&mut a, &mut b), []);
    let got: Vec<_> = settle(&mut a, &mut other).into_iter().map(|it| it.1).collect();
    assert_eq!(got, [&b"from next door"[..], b"from afar"]);
}

#[test]
fn a_far_address_goes_by_the_gateway_or_says_that_there_is_none() {
    let far = Address::new(([10, 9, 9, 9], 4793).into(), 1, 8);
    let [mut a, _] = links(&hosts(FOUR, AMPLE, &Default::default()));
    send(&mut a, far, 0, b"x");
    assert!(a.last_error().unwrap().to_string().contains("set UET_DPDK_GATEWAY"));

    let settings = Settings { gateways: vec![[10, 0, 0, 254].into()], ..Default::default() };
    let [mut a, _] = links(&hosts(FOUR, AMPLE, &settings));
    send(&mut a, far, 0, b"x");
    std::thread::sleep(Duration::from_millis(510));
    send(&mut a, far, 0, b"x");
    assert!(a.last_error().unwrap().to_string().contains("10.0.0.254 does not answer ARP"));
}
