//! A topology file and a traffic matrix, with a zero between them.

#![no_main]

use uet_sim::{Topology, Traffic};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let (topology, matrix) =
        bytes.split_at(bytes.iter().position(|&byte| byte == 0).map_or(0, |zero| zero + 1));
    let topology =
        Topology::parse(&topology[..topology.len().saturating_sub(1)]).or_else(|_| Topology::fat_tree(16));
    _ = Traffic::parse(matrix, &topology.unwrap());
});
