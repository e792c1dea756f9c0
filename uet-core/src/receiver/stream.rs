//! The messages arriving on one PDC, in the order they were sent.

use crate::ses::{MessageKey, Verdict};
use crate::wire::{Opcode, Psn, SesRequest};
use std::collections::VecDeque;

/// One attempt at a message. It outlives the message's place in the matcher, so that late packets
/// are never taken for the start of a new one.
pub(super) struct Entry {
    id: u16,
    /// Any one of its packets. Messages do not interleave, so this orders them.
    psn: Psn,
    /// Its last packet, once seen.
    pub end: Option<Psn>,
    pub len: u32,
    /// Its record in the matcher, unless it was refused or needs none.
    pub message: Option<MessageKey>,
    /// Whether its data is wanted. It never becomes so again.
    pub placing: bool,
    /// The response that a foreign sender gets to each further packet.
    pub verdict: Option<Verdict>,
    pub opcode: Opcode,
    /// For a write: the bytes that have landed, and its immediate data once that has.
    pub landed: (u32, Option<u64>),
}

pub(super) struct Stream {
    entries: VecDeque<Entry>,
    /// How many entries at the front have no unseen message before them.
    in_order: usize,
    /// Our senders number messages in order, which shows which is next without waiting for
    /// every packet of the one before. A foreign sender's ids say nothing.
    next_id: Option<u16>,
}

impl Stream {
    pub fn new(is_foreign: bool) -> Self {
        Self { entries: VecDeque::new(), in_order: 0, next_id: (!is_foreign).then_some(0) }
    }

    /// The index of the packet's message, or else where it belongs.
    pub fn find(&self, psn: Psn, header: &SesRequest) -> Result<usize, usize> {
        let after = match self.entries.back() {
            Some(last) if psn.since(last.psn) > 0 => self.entries.len(),
            _ => self.entries.partition_point(|entry| entry.psn.since(psn) < 0),
        };
        let continues = |it: &Entry| {
            !header.som && it.id == header.message_id && it.end.is_none_or(|end| psn.since(end) < 0)
        };
        if after > 0 && continues(&self.entries[after - 1]) {
            Ok(after - 1)
        } else if self.entries.get(after).is_some_and(|it| !header.eom && it.id == header.message_id) {
            Ok(after)
        } else {
            Err(after)
        }
    }

    /// Whether a new message at `index` has no unseen one before it.
    pub fn is_in_order(&self, index: usize, id: u16, no_hole_before: bool) -> bool {
        index < self.in_order || (index == self.in_order && (Some(id) == self.next_id || no_hole_before))
    }

    pub fn insert(&mut self, index: usize, psn: Psn, header: &SesRequest, in_order: bool) {
        let id = header.message_id;
        self.entries.reserve_exact(usize::from(self.entries.capacity() == 0));
        self.entries.insert(
            index,
            Entry {
                id,
                psn,
                end: None,
                len: header.request_length,
                message: None,
                placing: false,
                verdict: None,
                opcode: header.opcode,
                landed: (0, None),
            },
        );
        if in_order {
            self.in_order += 1;
            self.next_id = self.next_id.and(Some(id.wrapping_add(1)));
        }
    }

    /// The messages whose bytes are wanted.
    pub fn being_placed(&self) -> impl Iterator<Item = MessageKey> {
        self.entries.iter().filter(|entry| entry.placing).filter_map(|entry| entry.message)
    }

    /// The length of the message with this id, if packets of it may still come.
    pub fn len_of(&self, id: u16) -> Option<u32> {
        self.entries.iter().find(|entry| entry.id == id).map(|entry| entry.len)
    }

    pub fn entry(&mut self, index: usize) -> &mut Entry {
        &mut self.entries[index]
    }

    /// The next entry that is now in order, given that all packets up to `complete` are here.
    pub fn next_in_order(&mut self, complete: Psn) -> Option<&Entry> {
        let entry = self
            .entries
            .get(self.in_order)
            .filter(|it| Some(it.id) == self.next_id || it.psn.since(complete) <= 0)?;
        self.in_order += 1;
        self.next_id = self.next_id.and(Some(entry.id.wrapping_add(1)));
        Some(entry)
    }

    /// Removes the oldest entry if no more of its packets can come.
    pub fn pop_finished(&mut self, complete: Psn) -> Option<Entry> {
        let end = self.entries.front()?.end.or_else(|| Some(self.entries.get(1)?.psn))?;
        if self.in_order == 0 || end.since(complete) > 0 {
            return None;
        }
        self.in_order -= 1;
        self.entries.pop_front()
    }

    /// Each remaining entry, with whether it was in order.
    pub fn into_entries(self) -> impl Iterator<Item = (Entry, bool)> {
        self.entries.into_iter().enumerate().map(move |(index, entry)| (entry, index < self.in_order))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Adds a packet from the middle of message `id`. Returns whether the message is new and in order.
    fn arrive(stream: &mut Stream, psn: u32, id: u16) -> bool {
        let header = SesRequest { message_id: id, ..<_>::default() };
        let Err(index) = stream.find(Psn(psn), &header) else { return false };
        let in_order = stream.is_in_order(index, id, false);
        stream.insert(index, Psn(psn), &header, in_order);
        in_order
    }

    fn released(stream: &mut Stream, complete: u32) -> Vec<u16> {
        std::iter::from_fn(|| stream.next_in_order(Psn(complete)).map(|entry| entry.id)).collect()
    }

    #[test]
    fn any_packet_of_the_message_before_gives_the_next_its_turn() {
        let mut stream = Stream::new(false);
        assert!(!arrive(&mut stream, 25, 2) && !arrive(&mut stream, 15, 1) && !arrive(&mut stream, 22, 2));
        assert_eq!(released(&mut stream, 0), []);
        assert!(arrive(&mut stream, 5, 0));
        assert_eq!((released(&mut stream, 0), stream.entries.len()), (vec![1, 2], 3));
    }

    #[test]
    fn a_peer_with_other_ids_gets_its_turn_by_psn() {
        let mut stream = Stream::new(false);
        assert!(!arrive(&mut stream, 15, 400) && !arrive(&mut stream, 5, 900));
        assert_eq!((released(&mut stream, 14), released(&mut stream, 15)), (vec![900], vec![400]));
        assert!(stream.pop_finished(Psn(14)).is_none() && stream.pop_finished(Psn(15)).is_some());
    }
}
