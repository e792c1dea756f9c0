//! Messages that are striped over connections, and meeting their receives.

use crate::payloads::Payloads;
use crate::simulation::{HostEvent, Post};
use rustc_hash::FxHashMap;
use slab::Slab;
use std::collections::VecDeque;
use uet_core::{Memory, Placement, Span};

struct Message {
    post: Post,
    /// Its segments that have not arrived, and that its sender has not heard of.
    undelivered: u32,
    unacknowledged: u32,
    has_failed: bool,
}

enum Waiting {
    Receive(Post, Placement),
    Data(Span),
}

/// RDMA needs a receive's address first. That exchange is free here, as is waiting for it.
pub(super) struct Messages {
    pub memory: Payloads,
    pub host_events: VecDeque<HostEvent>,
    messages: Slab<Message>,
    /// By sender, receiver and tag.
    waiting: FxHashMap<(u32, u32, u64), Waiting>,
}

impl Messages {
    pub fn new(memory: Payloads) -> Self {
        Self { memory, host_events: VecDeque::new(), messages: Slab::new(), waiting: FxHashMap::default() }
    }

    pub fn add(&mut self, post: Post, segments: u32) -> usize {
        self.messages.insert(Message {
            post,
            undelivered: segments,
            unacknowledged: segments,
            has_failed: false,
        })
    }

    pub fn recv(&mut self, post: Post, placement: Placement) {
        let key = (post.peer, post.host, post.tag);
        match self.waiting.remove(&key) {
            Some(Waiting::Data(copy)) => {
                self.place(copy, post, placement);
                self.memory.release(copy.region);
            }
            _ => _ = self.waiting.insert(key, Waiting::Receive(post, placement)),
        }
    }

    pub fn on_delivered(&mut self, key: usize) {
        let message = &mut self.messages[key];
        message.undelivered -= 1;
        let (0, false, Post { host, peer, tag, span, .. }) =
            (message.undelivered, message.has_failed, message.post)
        else {
            return;
        };
        match self.waiting.remove(&(host, peer, tag)) {
            Some(Waiting::Receive(post, placement)) => self.place(span, post, placement),
            _ => _ = self.waiting.insert((host, peer, tag), Waiting::Data(self.memory.copy_of(span))),
        }
    }

    fn place(&mut self, data: Span, receive: Post, placement: Placement) {
        self.memory.transfer(data, receive.span.part(0, data.len), placement);
        self.host_events.push_back(HostEvent::Completion(receive.host, receive.op, Ok(())));
    }

    /// The sender has heard the last of a segment.
    pub fn on_segment_ended(&mut self, key: usize, is_acked: bool) {
        let message = &mut self.messages[key];
        (message.unacknowledged, message.has_failed) =
            (message.unacknowledged - 1, message.has_failed || !is_acked);
        if message.unacknowledged == 0 {
            let Message { post, has_failed, .. } = self.messages.remove(key);
            let result = if has_failed {
                Err(format!("the connection to host {} ran out of retries", post.peer))
            } else {
                Ok(())
            };
            self.host_events.push_back(HostEvent::Completion(post.host, post.op, result));
        }
    }
}
