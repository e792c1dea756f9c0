//! Changing a running job's key.

use super::collective::Collective;
use super::rank::Rank;
use crate::key;
use std::path::Path;
use uet_collective::Kind;
use uet_driver::{Error, ErrorKind, Result};
use uet_tss::Domain;

const SALT_BYTES: usize = 32;
const PROOF_BYTES: usize = 32;

pub(super) fn rotate_key(rank: &Rank, key_file: &Path) -> Result<()> {
    // Subgroups share the job's key.
    let first = rank.first();
    if !first.change(|groups, driver, _| groups.world() == first.group && driver.domain_mut().is_some())? {
        rank.skip_call();
        return Err(Error::invalid("only a whole job that started with UET_KEY_FILE can change its key"));
    }
    // A rank that cannot read the file still takes part, so that the others learn of it.
    let secret = key::read(key_file);
    let salts = gather(rank, &key::random::<SALT_BYTES>()?)?;
    let proof = secret.as_ref().map_or(vec![0; PROOF_BYTES], |secret| secret.prove("rotation", &salts));
    let proofs = gather(rank, &proof)?;
    let secret = secret?;
    if let Some(other) = proofs.chunks(proof.len()).position(|theirs| theirs != proof) {
        let message = format!(
            "rank {other} has another new key than rank {}, or none: copy one file to every host",
            rank.rank
        );
        return Err(Error::new(ErrorKind::Mismatch, message).with_rank(other as u32));
    }
    // A rank has the same TSS identity on all its engines, so each needs a key of its own.
    on_all_ranks(rank, |domain, engine| {
        domain.install(secret.domain_key(&[&salts[..], &[engine]].concat()))
    })?;
    on_all_ranks(rank, |domain, _| domain.switch())?;
    on_all_ranks(rank, |domain, _| domain.retire())
}

fn gather(rank: &Rank, own: &[u8]) -> Result<Vec<u8>> {
    let mut all = vec![0; own.len() * rank.size as usize];
    rank.run(Collective::AllGather, Some(own), &mut all)?;
    Ok(all)
}

/// Takes a step on each engine, and waits until every rank has.
fn on_all_ranks(rank: &Rank, step: impl Fn(&mut Domain, u8)) -> Result<()> {
    for (member, engine) in rank.members.iter().zip(0..) {
        member.change(|_, driver, _| driver.domain_mut().map(|domain| step(domain, engine)))?;
    }
    rank.run_without_data(Kind::Barrier)
}
