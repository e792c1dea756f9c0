//! Ranks whose bytes are symbols, and a network that delivers messages in any order.

use std::collections::HashMap;
use uet_collective::{Buffers, Finish, Label, Piece, Run, Token, Transfer, Transport};
use uet_core::{Placement, RegionId, Span};
use uet_testkit::Rng;

/// An element: which input elements have gone into it, and a hash of the tree that combined them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Symbol {
    pub ranks: u64,
    pub index: u64,
    pub tree: u64,
    pub finished: bool,
}

impl Symbol {
    pub fn new(rank: u32, index: u64) -> Self {
        Self { ranks: 1 << rank, index, tree: rank.into(), finished: false }
    }

    pub fn combine(self, other: Self) -> Self {
        assert!(self.ranks != 0 && other.ranks != 0, "unwritten memory is reduced");
        assert!(self.ranks & other.ranks == 0, "a rank contributes twice");
        assert!(self.index == other.index && !self.finished && !other.finished);
        let tree = (self.tree.min(other.tree).wrapping_mul(0x9E37_79B9_7F4A_7C15).rotate_left(23)
            ^ self.tree.max(other.tree))
        .wrapping_mul(0xBF58_476D_1CE4_E5B9);
        Self { ranks: self.ranks | other.ranks, tree, ..self }
    }
}

type Key = (u32, u32, Label);

struct Sent {
    data: Vec<Symbol>,
    /// Set if the bytes are lent rather than copied.
    lent: Option<(Span, Token)>,
}

enum Event {
    Delivery(Key),
    Ack(u32, Token),
}

#[derive(Default)]
pub struct World {
    /// The bytes of an element.
    element: u64,
    regions: Vec<Vec<Symbol>>,
    read_only: Vec<RegionId>,
    buffers: Vec<Buffers>,
    rank: u32,
    sends: HashMap<Key, Sent>,
    receives: HashMap<Key, (Span, Placement, Token)>,
    events: Vec<Event>,
}

impl World {
    pub fn new(element: usize) -> Self {
        Self { element: element as u64, ..Self::default() }
    }

    pub fn lend(&mut self, symbols: Vec<Symbol>, read_only: bool) -> Span {
        let span = Span::new(RegionId(self.regions.len() as u64), symbols.len() as u64 * self.element);
        self.regions.push(symbols);
        self.read_only.extend(read_only.then_some(span.region));
        span
    }

    pub fn slice(&mut self, span: Span) -> &mut [Symbol] {
        assert!(span.offset.is_multiple_of(self.element) && span.len.is_multiple_of(self.element));
        &mut self.regions[span.region.0 as usize][(span.offset / self.element) as usize..]
            [..(span.len / self.element) as usize]
    }

    fn writable(&mut self, span: Span) -> &mut [Symbol] {
        assert!(
            self.read_only.binary_search_by_key(&span.region.0, |it| it.0).is_err(),
            "an input is written"
        );
        self.slice(span)
    }

    /// Returns how many of the runs finish. Those of the other ranks are never started.
    pub fn run(&mut self, ranks: Vec<(Run, Buffers)>, seed: u64) -> usize {
        let (mut runs, buffers): (Vec<_>, _) = ranks.into_iter().unzip();
        let (mut finished, mut rng) = (Vec::new(), Rng::new(seed));
        self.buffers = buffers;
        for (rank, run) in (0..).zip(&mut runs) {
            self.rank = rank;
            finished.push(run.advance(self));
        }
        while !self.events.is_empty() {
            // Favouring the newest event lets some ranks run as far ahead as they can.
            let choices = self.events.len() as u64;
            let back = rng.below(if seed.is_multiple_of(2) { choices } else { choices.min(2) });
            let (rank, token) = match self.events.swap_remove((choices - 1 - back) as usize) {
                Event::Delivery(key) => self.deliver(key),
                Event::Ack(rank, token) => (rank, token),
            };
            assert!(!finished[rank as usize], "a transfer outlives its call");
            self.rank = rank;
            runs[rank as usize].complete(token);
            finished[rank as usize] = runs[rank as usize].advance(self);
        }
        assert!(finished.contains(&false) || self.sends.is_empty(), "a message is never received");
        finished.into_iter().filter(|&done| done).count()
    }

    fn span(&self, piece: Piece) -> Span {
        self.buffers[self.rank as usize].span(piece)
    }

    fn start_send(&mut self, transfer: Transfer, label: Label, token: Option<Token>) {
        let (key, span) = ((self.rank, transfer.peer, label), self.span(transfer.piece));
        let sent = Sent { data: self.slice(span).to_vec(), lent: token.map(|token| (span, token)) };
        assert!(self.sends.insert(key, sent).is_none(), "a label is in use twice");
        self.events.extend(self.receives.contains_key(&key).then_some(Event::Delivery(key)));
    }

    /// Returns the receiver and its token.
    fn deliver(&mut self, key: Key) -> (u32, Token) {
        let (sent, (span, placement, token)) =
            (self.sends.remove(&key).unwrap(), self.receives.remove(&key).unwrap());
        if let Some((lent, token)) = sent.lent {
            assert_eq!(self.slice(lent), sent.data, "bytes changed while they could still be resent");
            self.events.push(Event::Ack(key.0, token));
        }
        let to = self.writable(span);
        assert_eq!(to.len(), sent.data.len());
        to.iter_mut()
            .zip(sent.data)
            .for_each(|(to, from)| *to = if placement == Placement::Copy { from } else { to.combine(from) });
        (key.1, token)
    }
}

impl Transport for World {
    fn send(&mut self, transfer: Transfer, label: Label, token: Token) {
        self.start_send(transfer, label, Some(token));
    }

    fn send_copy(&mut self, transfer: Transfer, label: Label, _: Token) -> bool {
        self.start_send(transfer, label, None);
        false
    }

    fn recv(&mut self, transfer: Transfer, placement: Placement, label: Label, token: Token) {
        let (key, span) = ((transfer.peer, self.rank, label), self.span(transfer.piece));
        assert!(self.receives.insert(key, (span, placement, token)).is_none(), "a label is in use twice");
        self.events.extend(self.sends.contains_key(&key).then_some(Event::Delivery(key)));
    }

    fn copy(&mut self, from: Piece, to: Piece) {
        let (from, to) = (self.span(from), self.span(to));
        if from != to {
            assert_ne!(from.region, to.region);
            let symbols = self.slice(from).to_vec();
            self.writable(to).copy_from_slice(&symbols);
        }
    }

    fn finish(&mut self, piece: Piece, finish: Finish) {
        let symbols = self.writable(self.span(piece));
        let len = symbols.len() / finish.parts() as usize;
        for index in 0..len {
            let whole = symbols[index..].iter().step_by(len).copied().reduce(Symbol::combine).unwrap();
            assert!(!whole.finished, "a sum is divided twice");
            symbols[index] = Symbol { finished: true, ..whole };
        }
    }
}
