use crate::{Dice, Network};
use uet_core::{
    Access, AtomicOp, DType, Delivery, Matching, Message, OpId, PeerId, Placement, ReduceOp, Span, Target,
};

const REGION: usize = 1 << 20;
/// The first words of a region: one that every mode adds to, and one that ordered operations swap.
const COUNTER: u64 = 0;
const BATON: u64 = 8;
const ORDERED_BLOCK: std::ops::Range<usize> = 16..4016;

/// What one of two hosts does to the other, and what must come of it.
struct Side {
    region: Span,
    key: u64,
    /// The other host's region once all is done, and how much of it has been used.
    expected: Vec<u8>,
    used: usize,
    increments: Vec<OpId>,
    /// Each wait for immediate data, and each write's.
    signals: Vec<(OpId, u64)>,
}

/// Starts operations of every kind and mode between hosts 0 and 1, and knows what they must do,
/// whatever the network does to their packets.
pub struct Model {
    sides: [Side; 2],
    /// With the buffer and the value that each must end with.
    operations: Vec<(OpId, Option<Vec<u8>>, Option<u64>)>,
    datagrams: Vec<(OpId, Vec<u8>)>,
    dice: Dice,
}

impl Model {
    /// How many kinds [`Model::start`] knows.
    pub const KINDS: u8 = 9;

    /// Registers a region on both hosts.
    pub fn new(net: &mut Network) -> Self {
        let mut dice = Dice::new(1);
        let sides = [1, 0].map(|host| {
            let mut expected = dice.bytes(4096).repeat(REGION / 4096);
            expected[..16].fill(0);
            let (region, key) =
                net.register(host, expected.clone(), Access::new().read().write().idempotent());
            Side { region, key, expected, used: 4096, increments: Vec::new(), signals: Vec::new() }
        });
        Self { sides, operations: Vec::new(), datagrams: Vec::new(), dice }
    }

    /// Starts an operation of host `from`, by `delivery` if its kind allows that.
    pub fn start(&mut self, net: &mut Network, from: usize, kind: u8, delivery: Delivery, len: usize) {
        let (side, to, serial) = (&mut self.sides[from], 1 - from, self.operations.len() as u64 + 1);
        let (target, len) = (Target::new(PeerId(to as u32)), len.min(REGION - side.used));
        let reliable = target.delivery(if delivery == Delivery::Rod { delivery } else { Delivery::Rud });
        let any = if delivery == Delivery::Rudi { target.delivery(delivery) } else { reliable };
        let (key, offset, data) = (side.key, side.used as u64, self.dice.bytes(len));
        let place = &mut side.expected[side.used..][..len];
        side.used += len.next_multiple_of(8);
        let (op, buffer, value) = match kind % Self::KINDS {
            0 => {
                place.copy_from_slice(&data);
                (net.start(from, data, |span| Message::write(any.at(key, offset), span, None)), None, None)
            }
            1 => (
                net.start(from, data, |span| Message::read(any.at(key, offset), span)),
                Some(place.to_vec()),
                None,
            ),
            2 => {
                place.copy_from_slice(&data);
                side.signals.push((net.await_immediate(to), serial));
                (
                    net.start(from, data, |span| {
                        Message::write(reliable.at(key, offset), span, Some(serial))
                    }),
                    None,
                    None,
                )
            }
            3 => {
                let operands = data[..len / 2 * 2].to_vec();
                for (element, operand) in place.as_chunks_mut().0.iter_mut().zip(operands.as_chunks().0) {
                    *element =
                        u16::from_le_bytes(*element).wrapping_add(u16::from_be_bytes(*operand)).to_le_bytes();
                }
                let add = |span| Message::atomic(reliable.at(key, offset), AtomicOp::Sum, DType::U16, span);
                (net.start(from, operands, add), None, None)
            }
            4 => {
                let add = |_| Message::fetch(reliable.at(key, COUNTER), AtomicOp::Sum, DType::U64, 1, 0);
                side.increments.push(net.start(from, Vec::new(), add));
                return side.expected[..8].copy_from_slice(&(side.increments.len() as u64).to_le_bytes());
            }
            // It swaps only if the one before it has.
            5 => {
                let (at, word) =
                    (target.delivery(Delivery::Rod).at(key, BATON), &mut side.expected.as_chunks_mut().0[1]);
                let before = u64::from_le_bytes(std::mem::replace(word, serial.to_le_bytes()));
                let swap = |_| Message::fetch(at, AtomicOp::SwapIfEqual, DType::U64, serial, before);
                (net.start(from, Vec::new(), swap), None, Some(before))
            }
            // They overlap, so the last must land last, and a read must see only those before it.
            6 if len % 2 == 1 => {
                let at = target.delivery(Delivery::Rod).at(key, ORDERED_BLOCK.start as u64);
                let block = side.expected[ORDERED_BLOCK].to_vec();
                (net.start(from, vec![0; block.len()], |span| Message::read(at, span)), Some(block), None)
            }
            6 => {
                let (at, data) = (
                    target.delivery(Delivery::Rod).at(key, ORDERED_BLOCK.start as u64),
                    &data[..len.min(ORDERED_BLOCK.len())],
                );
                side.expected[ORDERED_BLOCK][..data.len()].copy_from_slice(data);
                (net.start(from, data.to_vec(), |span| Message::write(at, span, None)), None, None)
            }
            7 => {
                let send = net.start(from, data.clone(), |span| Message::new(reliable, span).tag(serial));
                self.operations.push((send, None, None));
                let add = Placement::Reduce(DType::U8, ReduceOp::Sum);
                (net.recv(to, Matching::tag(serial), vec![0; len], add), Some(data), None)
            }
            _ => {
                let (queue, data) = (serial as u16 % 4096, data[..len.min(1024)].to_vec());
                let receive =
                    net.recv(to, Matching::untagged().queue(queue), vec![0; data.len()], Placement::Copy);
                self.datagrams.push((receive, data.clone()));
                let unreliable = target.delivery(Delivery::Uud).index(queue);
                (net.start(from, data, |span| Message::new(unreliable, span)), None, None)
            }
        };
        self.operations.push((op, buffer, value));
    }

    /// Runs until all have ended, and panics unless each did what it must. Returns how many datagrams were lost.
    pub fn verify(self, net: &mut Network) -> usize {
        for (op, buffer, value) in self.operations {
            let found = net.finish(op);
            assert!(buffer.is_none_or(|buffer| buffer == found), "{op:?} has the wrong data");
            assert!(value.is_none_or(|value| value == net.value(op)), "{op:?} was out of order");
        }
        for (side, host) in self.sides.into_iter().zip([1, 0]) {
            let (waits, immediates): (Vec<_>, Vec<_>) = side.signals.into_iter().unzip();
            for (ops, expected) in
                [(waits, immediates), (side.increments.clone(), (0..side.increments.len() as u64).collect())]
            {
                ops.iter().for_each(|&op| _ = net.finish(op));
                let mut values: Vec<_> = ops.into_iter().map(|op| net.value(op)).collect();
                values.sort_unstable();
                assert_eq!(values, expected, "each happens exactly once");
            }
            assert!(
                net.hosts[host].memory.read(side.region) == side.expected,
                "the region of host {host} is wrong"
            );
        }
        let is_lost = |(receive, data): &(OpId, Vec<u8>)| {
            net.cancel(*receive);
            let (result, found) = net.wait(*receive);
            assert!(result.is_err() || found == *data);
            result.is_err()
        };
        self.datagrams.into_iter().filter(is_lost).count()
    }
}
