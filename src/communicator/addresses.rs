//! Spreading the addresses of a large job from rank 0, down a binomial tree of ranks that are neighbours.

use super::rank::Rank;
use crate::request::{block_on, lend_mut, lend_ref};
use uet_collective::Kind;
use uet_core::link::Address;
use uet_driver::{Error, ErrorKind, Result};

/// An address with the most planes, as JSON.
const MAX_ENTRY_BYTES: usize = 600;

/// Returns every rank's address. `known` are this rank's own.
pub(super) fn spread(rank: &Rank, known: &[Option<Address>]) -> Result<Vec<Address>> {
    let shared = rank.first().shared();
    let (table, first_distance) = match rank.rank.checked_ilog2() {
        None => (encode(known), 1),
        Some(bit) => {
            let (mut table, parent) = (vec![0; MAX_ENTRY_BYTES * known.len()], rank.rank ^ 1 << bit);
            let received =
                lend_mut(&mut table, |buffer| block_on(shared, rank.receiving(Some(parent), 0, buffer)))?;
            table.truncate(received.message()?.1 as usize);
            (table, 2 << bit)
        }
    };
    let addresses = decode(&table).filter(|all| all.len() == known.len()).ok_or_else(|| {
        Error::new(ErrorKind::Rendezvous, "the list of addresses from rank 0 is damaged: please report this")
    })?;
    rank.first().change(|groups, driver, _| groups.add_addresses(driver, &addresses))??;
    // The nearest child has the largest subtree.
    let distances = std::iter::successors(Some(first_distance), |distance| Some(2 * distance));
    for child in distances.map(|distance| rank.rank + distance).take_while(|&child| child < rank.size) {
        lend_ref(&table, |data| block_on(shared, rank.sending(child, 0, data)))?.success()?;
    }
    // A rank drops the packets of ranks that it does not know yet.
    rank.run_without_data(Kind::Barrier)?;
    Ok(addresses)
}

fn encode(addresses: &[Option<Address>]) -> Vec<u8> {
    let all: Vec<_> = addresses.iter().flatten().map(Address::to_bytes).collect();
    serde_json::to_vec(&all).expect("they are plain data")
}

fn decode(table: &[u8]) -> Option<Vec<Address>> {
    serde_json::from_slice::<Vec<Vec<u8>>>(table)
        .ok()?
        .iter()
        .map(|bytes| Address::from_bytes(bytes))
        .collect()
}
