//! What each collective must give, worked out in the plainest way.

use super::*;
use half::bf16;

/// Elements whose reduction has only one right answer: a float sum that is not precise adds whole numbers.
pub fn random_elements(call: &Descriptor, count: usize, rng: &mut Rng) -> Vec<u8> {
    let mut bytes = Vec::new();
    for _ in 0..count {
        let whole = rng.below(2000) as f32 - 1000.0;
        match call.dtype {
            DType::I32 => bytes.extend((rng.below(1 << 32) as u32).to_le_bytes()),
            DType::F32 if call.precise => bytes.extend((whole / 7.3).to_le_bytes()),
            DType::F32 => bytes.extend(whole.to_le_bytes()),
            DType::Bf16 => bytes.extend(bf16::from_f32(whole / 7.3).to_le_bytes()),
            other => unimplemented!("{other:?}"),
        }
    }
    bytes
}

/// Combines the ranks' elements in the order of the ranks.
fn reduce(call: &Descriptor, inputs: &[Vec<u8>]) -> Vec<u8> {
    let (size, mut result) = (call.dtype.size(), Vec::new());
    for at in (0..inputs[0].len()).step_by(size) {
        let column = inputs.iter().map(|input| &input[at..at + size]);
        if call.dtype == DType::I32 {
            let values = column.map(|bytes| i64::from(i32::from_le_bytes(bytes.try_into().unwrap())));
            let total = match call.op {
                ReduceOp::Sum => values.sum(),
                ReduceOp::Average => values.sum::<i64>() / inputs.len() as i64,
                ReduceOp::Max => values.max().unwrap(),
                ReduceOp::BitXor => values.fold(0, |total, value| total ^ value),
                other => unimplemented!("{other:?}"),
            };
            result.extend((total as i32).to_le_bytes());
            continue;
        }
        let mut total = 0.0f32;
        for bytes in column {
            total += match call.dtype {
                DType::Bf16 => bf16::from_le_bytes(bytes.try_into().unwrap()).to_f32(),
                _ => f32::from_le_bytes(bytes.try_into().unwrap()),
            };
        }
        if call.op == ReduceOp::Average {
            total /= inputs.len() as f32;
        }
        match call.dtype {
            DType::Bf16 => result.extend(bf16::from_f32(total).to_le_bytes()),
            _ => result.extend(total.to_le_bytes()),
        }
    }
    result
}

/// Each rank's output, or nothing for a rank that has none.
pub fn outputs(call: &Descriptor, inputs: &[Vec<u8>]) -> Vec<Option<Vec<u8>>> {
    let (root, len) = (call.root as usize, call.count as usize * call.dtype.size());
    let part = |whole: &[u8], rank: usize| whole[rank * len..][..len].to_vec();
    let reduced = if call.kind.reduces() { reduce(call, inputs) } else { Vec::new() };
    let output = |rank| match call.kind {
        Kind::Reduce | Kind::Gather if rank != root => None,
        Kind::AllReduce | Kind::Reduce => Some(reduced.clone()),
        Kind::ReduceScatter => Some(part(&reduced, rank)),
        Kind::AllGather | Kind::Gather => Some(inputs.concat()),
        Kind::Broadcast => Some(inputs[root].clone()),
        Kind::Scatter => Some(part(&inputs[root], rank)),
        Kind::AllToAll => Some(inputs.iter().flat_map(|input| part(input, rank)).collect()),
        other => unimplemented!("{other:?}"),
    };
    (0..inputs.len()).map(output).collect()
}
