//! Panics in code that the library calls: a waker, or a link.

use super::*;
use std::pin::pin;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Barrier};
use std::task::{Context, Wake, Waker};
use uet::link::{Flow, Link, WaitObject};
use uet::{Address, Endpoint, Matching};

struct BadWaker;

impl Wake for BadWaker {
    fn wake(self: Arc<Self>) {
        panic!("the waker is broken");
    }
}

#[test]
fn a_waker_that_panics_fails_the_group_on_every_rank() {
    let waker_is_set = Barrier::new(2);
    ranks(&config(2), |group| {
        let mut receive = pin!((group.rank() == 0).then(|| group.recv_async(1, 0, vec![0u8])));
        let never = group.recv_async(1 - group.rank(), 1, vec![0u8]);
        if let Some(receive) = receive.as_mut().as_pin_mut() {
            assert!(receive.poll(&mut Context::from_waker(&Waker::from(Arc::new(BadWaker)))).is_pending());
        }
        waker_is_set.wait();
        if group.rank() == 1 {
            // It may hear of the failure before its send has been acknowledged.
            let _ = group.send(0, 0, &[1u8]);
        }
        let kind = [ErrorKind::Internal, ErrorKind::Aborted][group.rank() as usize];
        assert_says(&never.wait().unwrap_err().error, kind, &["the waker is broken"]);
        assert_says(&group.barrier().unwrap_err(), kind, &["the waker is broken"]);
    });
}

/// Sockets that panic on the background thread, once told to.
struct BadLink(Box<dyn Link>, Arc<AtomicBool>);

impl Link for BadLink {
    fn address(&self) -> Address {
        self.0.address()
    }

    fn max_datagram(&self) -> usize {
        self.0.max_datagram()
    }

    fn capacity(&self) -> usize {
        self.0.capacity()
    }

    fn send(&mut self, flow: &Flow, len: usize, fill: &mut dyn FnMut(&mut [u8])) {
        self.0.send(flow, len, fill);
    }

    fn flush(&mut self) -> bool {
        self.0.flush()
    }

    fn receive(&mut self, sink: &mut dyn FnMut(&Flow, &[u8])) -> bool {
        let is_background = std::thread::current().name() == Some("uet-progress");
        assert!(!(is_background && self.1.load(Relaxed)), "the link is broken");
        self.0.receive(sink)
    }

    fn last_error(&self) -> Option<&std::io::Error> {
        None
    }

    fn doorbell(&self) -> Arc<dyn WaitObject> {
        self.0.doorbell()
    }
}

#[test]
fn a_panic_on_the_background_thread_ends_futures_with_its_reason() {
    let (config, is_broken) = (Config::default(), Arc::new(AtomicBool::new(false)));
    let link =
        BadLink(uet::open_link(&config, Address::foreign([127, 0, 0, 1].into())).unwrap(), is_broken.clone());
    let (doorbell, endpoint) = (link.doorbell(), Endpoint::with_link(link, &config).unwrap());
    let receive = endpoint.recv_async(Matching::untagged(), vec![0; 8]);
    is_broken.store(true, Relaxed);
    doorbell.ring();
    let failed =
        tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(receive).unwrap_err();
    assert_says(&failed.error, ErrorKind::Internal, &["the link is broken"]);
    assert_eq!(failed.buffer.len(), 8);
    assert_says(
        &endpoint.peek(Matching::untagged()).unwrap_err(),
        ErrorKind::Internal,
        &["the link is broken"],
    );
    assert_says(
        &endpoint.poll(&mut Vec::new(), 1).unwrap_err(),
        ErrorKind::Internal,
        &["the link is broken"],
    );
}
