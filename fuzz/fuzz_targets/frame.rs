//! A link on a port that is fed arbitrary frames. Whatever it sends in answer must fit the port.

#![no_main]

use std::sync::{Arc, Mutex};
use uet_core::link::{Flow, Link};
use uet_dpdk::Settings;
use uet_dpdk::ethernet::{Host, Port, Queue};

const MTU: usize = 576;

struct Feed(Vec<Vec<u8>>);

impl Queue for Feed {
    fn stage(&mut self, len: usize, _: Option<usize>, fill: &mut dyn FnMut(&mut [u8])) -> bool {
        fill(&mut [0; MTU + 18][..len]);
        true
    }

    fn flush(&mut self) -> (usize, usize) {
        (1, 0)
    }

    fn discard(&mut self) {}

    fn receive(&mut self, sink: &mut dyn FnMut(&[u8])) -> bool {
        self.0.pop().map(|frame| sink(&frame)).is_some()
    }
}

libfuzzer_sys::fuzz_target!(|input: ([bool; 3], Vec<Vec<u8>>)| {
    let (([is_ipv6, has_vlan, native], frames), mut settings) = (input, Settings::default());
    settings.addresses = vec![if is_ipv6 { "::2/0" } else { "0.0.0.1/0" }.parse().unwrap()];
    (settings.vlan, settings.native) = (has_vlan.then_some(1), native);
    let queues = vec![Mutex::new(Box::new(Feed(frames)) as _)];
    let port = Port {
        name: String::new(),
        mac: [0; 6],
        mtu: MTU,
        ring: 64,
        offloads_checksum: false,
        rate: None,
        queues,
    };
    let mut link = Host::new(vec![Arc::new(port)], &settings).unwrap().link(1, 4).unwrap();
    let mut heard = Vec::new();
    while link.receive(&mut |flow, _| heard.push(*flow)) {
        for flow in heard.drain(..) {
            assert_eq!(flow.destination, link.address().listening());
            link.send(
                &Flow { source: flow.destination, destination: flow.source, ..flow },
                link.max_datagram(),
                &mut |_| {},
            );
        }
    }
});
