//! A model of every kind of operation, in every delivery mode.

use crate::{Network, Op, Rng};
use uet_core::{Access, AtomicOp, DType, Delivery, Matching, PeerId, Placement, ReduceOp, Span, Target};
use uet_driver::Operation;

const REGION: usize = 1 << 20;
/// The first words of a region: one that every mode adds to, and one that ordered operations swap.
const COUNTER: u64 = 0;
const SWAPPED_WORD: u64 = 8;
const ORDERED_BLOCK: std::ops::Range<usize> = 16..4016;

/// What one of two hosts does to the other, and what must come of it.
struct Side {
    region: Span,
    key: u64,
    /// The other host's region once all is done, and how much of it has been used.
    expected: Vec<u8>,
    used: usize,
    increments: Vec<Op>,
    /// Each wait for immediate data, and each write's.
    immediates: Vec<(Op, u64)>,
}

/// An operation, with the buffer and the value that it must end with.
struct Expectation {
    op: Op,
    buffer: Option<Vec<u8>>,
    value: Option<u64>,
}

/// Starts operations of every kind and mode between hosts 0 and 1, and knows what they must do,
/// whatever the network does to their packets.
pub struct Model {
    sides: [Side; 2],
    expectations: Vec<Expectation>,
    /// The receives of unreliable datagrams, with what each gets unless it is lost.
    datagrams: Vec<(Op, Vec<u8>)>,
    rng: Rng,
}

impl Model {
    /// How many kinds [`Model::start`] knows.
    pub const KINDS: u8 = 9;

    /// Registers a region on both hosts.
    pub fn new(net: &mut Network) -> Self {
        let mut rng = Rng::new(1);
        let sides = [1, 0].map(|host| {
            let mut expected = rng.bytes(4096).repeat(REGION / 4096);
            expected[..16].fill(0);
            let (region, key) = net.expose(host, expected.clone(), Access::new().read().write().idempotent());
            Side { region, key, expected, used: 4096, increments: Vec::new(), immediates: Vec::new() }
        });
        Self { sides, expectations: Vec::new(), datagrams: Vec::new(), rng }
    }

    /// Starts an operation of host `from`, by `delivery` if its kind allows that.
    pub fn start(&mut self, net: &mut Network, from: usize, kind: u8, delivery: Delivery, len: usize) {
        let (side, to, serial) = (&mut self.sides[from], 1 - from, self.expectations.len() as u64 + 1);
        let (target, len) = (Target::new(PeerId(to as u32)), len.min(REGION - side.used));
        let ordered = target.delivery(Delivery::Rod);
        let reliable = if delivery == Delivery::Rod { ordered } else { target };
        let any = if delivery == Delivery::Rudi { target.delivery(delivery) } else { reliable };
        let (key, offset, data) = (side.key, side.used as u64, self.rng.bytes(len));
        let place = &mut side.expected[side.used..][..len];
        side.used += len.next_multiple_of(8);
        let (mut buffer, mut value) = (None, None);
        let op = match kind % Self::KINDS {
            0 => {
                place.copy_from_slice(&data);
                net.start(from, data, |span| Operation::write(any.at(key, offset), span))
            }
            1 => {
                buffer = Some(place.to_vec());
                net.start(from, data, |span| Operation::read(any.at(key, offset), span))
            }
            2 => {
                place.copy_from_slice(&data);
                side.immediates.push((net.post(to, Operation::await_immediate()), serial));
                net.start(from, data, |span| Operation::write(reliable.at(key, offset), span).data(serial))
            }
            3 => {
                let operands = &data[..len / 2 * 2];
                for (element, operand) in place.as_chunks_mut().0.iter_mut().zip(operands.as_chunks().0) {
                    *element =
                        u16::from_le_bytes(*element).wrapping_add(u16::from_le_bytes(*operand)).to_le_bytes();
                }
                net.post(
                    from,
                    Operation::atomic(reliable.at(key, offset), AtomicOp::Sum, DType::U16, operands),
                )
            }
            4 => {
                let add = Operation::fetch(reliable.at(key, COUNTER), AtomicOp::Sum, DType::U64, 1, 0);
                side.increments.push(net.post(from, add));
                side.expected[..8].copy_from_slice(&(side.increments.len() as u64).to_le_bytes());
                return;
            }
            // A swap happens only if the one before it has.
            5 => {
                let word = &mut side.expected.as_chunks_mut().0[1];
                let before = u64::from_le_bytes(std::mem::replace(word, serial.to_le_bytes()));
                value = Some(before);
                let at = ordered.at(key, SWAPPED_WORD);
                net.post(from, Operation::fetch(at, AtomicOp::SwapIfEqual, DType::U64, serial, before))
            }
            // These overlap, so the last write must land last, and a read must see only the writes before it.
            6 => {
                let (at, block) =
                    (ordered.at(key, ORDERED_BLOCK.start as u64), &mut side.expected[ORDERED_BLOCK]);
                if len % 2 == 1 {
                    buffer = Some(block.to_vec());
                    net.start(from, vec![0; block.len()], |span| Operation::read(at, span))
                } else {
                    let data = &data[..len.min(block.len())];
                    block[..data.len()].copy_from_slice(data);
                    net.start(from, data.to_vec(), |span| Operation::write(at, span))
                }
            }
            7 => {
                let op = net.send(from, reliable, Some(serial), data.clone());
                self.expectations.push(Expectation { op, buffer: None, value: None });
                buffer = Some(data);
                net.recv(to, Matching::tag(serial), vec![0; len], Placement::Reduce(DType::U8, ReduceOp::Sum))
            }
            _ => {
                let (queue, data) = (serial as u16 % 4096, data[..len.min(1024)].to_vec());
                let receive =
                    net.recv(to, Matching::untagged().queue(queue), vec![0; data.len()], Placement::Copy);
                self.datagrams.push((receive, data.clone()));
                net.send(from, target.delivery(Delivery::Uud).index(queue), None, data)
            }
        };
        self.expectations.push(Expectation { op, buffer, value });
    }

    /// Runs until all have ended, and panics unless each did what it must. Returns how many datagrams were lost.
    pub fn verify(self, net: &mut Network) -> usize {
        for Expectation { op, buffer, value } in self.expectations {
            let (completion, found) = net.wait(op);
            let completion = completion.into_result().expect("the operation succeeds");
            assert!(buffer.is_none_or(|buffer| buffer == found), "{op:?} has the wrong data");
            assert!(value.is_none_or(|value| value == completion.value), "{op:?} was out of order");
        }
        for (side, host) in self.sides.into_iter().zip([1, 0]) {
            let (waits, immediates): (Vec<_>, Vec<_>) = side.immediates.into_iter().unzip();
            let counts = (0..side.increments.len() as u64).collect();
            for (ops, expected) in [(waits, immediates), (side.increments, counts)] {
                let mut values: Vec<_> = ops.into_iter().map(|op| net.completion(op).value).collect();
                values.sort_unstable();
                assert_eq!(values, expected, "each happens exactly once");
            }
            assert!(net.read(host, side.region) == side.expected, "the region of host {host} is wrong");
        }
        let mut lost = 0;
        for (receive, data) in self.datagrams {
            net.cancel(receive);
            let (completion, found) = net.wait(receive);
            if completion.error.is_some() {
                lost += 1;
            } else {
                assert!(found == data);
            }
        }
        lost
    }
}
