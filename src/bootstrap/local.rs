//! This rank at start-up: what it says of itself, and what it makes of what all have said.

use super::frame::{self, Parsed};
use super::messages::{RankInfo, Roster};
use crate::config::Config;
use crate::key;
use std::hash::{BuildHasher, RandomState};
use uet_collective::MAX_RANKS;
use uet_collective::group::protocol_fingerprint;
use uet_core::link::{Address, Link};
use uet_driver::{Driver, Error, ErrorKind, GroupLimits, Options, Result};
use uet_tss::{Domain, Identity, Secret};

pub(crate) const MAX_TICKET_BYTES: usize = 2048;
/// What the two proofs are for. They are part of the protocol.
const INFO_PROOF: &str = "card";
const ROSTER_PROOF: &str = "roster";
const BUILD: &str = "a build of uet with protocol";
const SAME_KEY: &str = "copy one UET_KEY_FILE to every host";

/// A rank with its link open, before it knows the others.
pub(crate) struct LocalRank {
    pub link: Box<dyn Link>,
    pub(super) info: RankInfo,
    secret: Option<Secret>,
}

impl LocalRank {
    pub fn new(link: Box<dyn Link>, config: &Config) -> Result<Self> {
        Self::with_secret(link, config.key_file.as_deref().map(key::read).transpose()?, config)
    }

    pub(super) fn with_secret(link: Box<dyn Link>, secret: Option<Secret>, config: &Config) -> Result<Self> {
        let mut info = RankInfo {
            address: link.address().to_bytes(),
            max_datagram: link.max_datagram(),
            capacity: link.capacity(),
            common: vec![
                // It comes first, so that a release which knows fewer of these still finds a difference.
                format!("{BUILD} {:016x}", protocol_fingerprint()),
                format!("UET_CC={}", format!("{:?}", config.congestion).to_lowercase()),
                format!("UET_ENGINES={}", config.engines),
                format!("UET_DPDK_ENCAP={}", if link.nature().native { "ip" } else { "udp" }),
                format!("UET_KEY_FILE {}", if secret.is_some() { "set" } else { "unset" }),
            ],
            nonce: RandomState::new().hash_one(link.address()),
            salt: secret.as_ref().map(|_| key::random()).transpose()?,
            proof: Vec::new(),
        };
        info.proof =
            secret.as_ref().map(|secret| secret.prove(INFO_PROOF, &info.signed())).unwrap_or_default();
        Ok(Self { link, info, secret })
    }

    /// What the other ranks need to know, for a runtime to carry to them.
    pub fn ticket(&self) -> Vec<u8> {
        frame::encode(&self.info)
    }

    /// Takes every rank's ticket, in order. Each rank then makes the same roster by itself.
    pub fn join(self, rank: u32, tickets: &[impl AsRef<[u8]>]) -> Result<Membership> {
        let size = tickets.len().try_into().unwrap_or(u32::MAX);
        check_rank(rank, size)?;
        let mut infos = Vec::new();
        for (rank, ticket) in tickets.iter().enumerate() {
            match frame::parse::<RankInfo>(unpadded(ticket.as_ref()), MAX_TICKET_BYTES) {
                Parsed::Whole(info) => infos.push(info),
                _ => {
                    return Err(failure(format!(
                        "the ticket of rank {rank} is damaged, or of another version"
                    )));
                }
            }
        }
        if infos[rank as usize] != self.info {
            return Err(failure(format!(
                "the ticket of rank {rank} is not this one's: it is out of order, or of an earlier attempt"
            )));
        }
        let roster = self.make_roster(&infos.iter().collect::<Vec<_>>(), rank == 0)?;
        self.accept(roster, rank, size)
    }

    /// From what every rank has said, in order. `warns`: this rank warns on behalf of all.
    pub(super) fn make_roster(&self, infos: &[&RankInfo], warns: bool) -> Result<Roster> {
        let ip_of = |rank: usize| {
            let address = Address::from_bytes(&infos[rank].address);
            address
                .map(|it| it.listening().ip())
                .ok_or_else(|| failure(format!("rank {rank} gave no valid address")))
        };
        for (rank, info) in infos.iter().enumerate() {
            let (ip, first) = (ip_of(rank)?, ip_of(0)?);
            if (ip.is_loopback(), ip.is_ipv4()) != (first.is_loopback(), first.is_ipv4()) {
                return Err(failure(format!(
                    "rank {rank} is on {ip} and rank 0 on {first}, which cannot talk: set UET_IFNAME to a network that both are on"
                )));
            }
            if let Some((theirs, ours)) = info.common.iter().zip(&infos[0].common).find(|(a, b)| a != b) {
                if theirs.starts_with(BUILD) || ours.starts_with(BUILD) {
                    return Err(failure(format!(
                        "rank {rank} and rank 0 run builds of uet that cannot work together: install one release on all hosts"
                    )));
                }
                return Err(failure(format!(
                    "rank {rank} has {theirs} but rank 0 has {ours}: give all ranks the same"
                )));
            }
        }
        let has_other_key = |info: &&RankInfo| {
            self.secret.as_ref().is_some_and(|it| !it.verify(INFO_PROOF, &info.signed(), &info.proof))
        };
        if let Some(rank) = infos.iter().position(has_other_key) {
            let us = infos.iter().position(|info| **info == self.info).unwrap_or(0);
            return Err(failure(format!("rank {rank} has a different key than rank {us}: {SAME_KEY}")));
        }
        let least =
            |field: fn(&RankInfo) -> usize| infos.iter().map(|info| field(info)).fold(1 << 30, usize::min);
        let (max_datagram, capacity) = (least(|info| info.max_datagram), least(|info| info.capacity));
        if warns && infos.iter().any(|info| info.max_datagram != max_datagram) {
            tracing::warn!(
                "the ranks' MTUs differ: all will send at most {max_datagram} bytes of UDP payload"
            );
        }
        let job_id =
            crc32fast::hash(&infos.iter().flat_map(|info| info.nonce.to_le_bytes()).collect::<Vec<_>>()) >> 8;
        let mut roster = Roster {
            job_id,
            addresses: infos.iter().map(|info| info.address.clone()).collect(),
            max_datagram,
            capacity,
            salts: infos.iter().filter_map(|info| info.salt).collect(),
            proof: Vec::new(),
        };
        roster.proof = self
            .secret
            .as_ref()
            .map(|secret| secret.prove(ROSTER_PROOF, &roster.signed()))
            .unwrap_or_default();
        Ok(roster)
    }

    /// Checks rank 0's roster, and takes this rank's place in it.
    pub(super) fn accept(self, roster: Roster, rank: u32, size: u32) -> Result<Membership> {
        let Self { link, info, secret } = self;
        let addresses: Option<Vec<_>> =
            roster.addresses.iter().map(|bytes| Address::from_bytes(bytes)).collect();
        let addresses =
            addresses.filter(|all| all.len() == size as usize && all[rank as usize] == link.address());
        let addresses = addresses.ok_or_else(|| {
            failure("rank 0 sent a list of addresses that is not this group's: check MASTER_PORT")
        })?;
        // Our own salt makes the key new, whoever has replayed what.
        let is_fresh = roster.salts.get(rank as usize) == info.salt.as_ref();
        if secret
            .as_ref()
            .is_some_and(|secret| !(is_fresh && secret.verify(ROSTER_PROOF, &roster.signed(), &roster.proof)))
        {
            return Err(failure(format!("rank 0 does not have the key of rank {rank}: {SAME_KEY}")));
        }
        let domain = secret.map(|secret| {
            Domain::new(secret.domain_key(roster.salts.as_flattened()), Identity::of_rank(rank))
        });
        let limits = GroupLimits::new(size as usize, roster.max_datagram, roster.capacity.min(1 << 30));
        Ok(Membership { rank, link, addresses, job_id: roster.job_id, limits, domain })
    }
}

/// A rank that knows all the others.
pub(crate) struct Membership {
    pub rank: u32,
    pub link: Box<dyn Link>,
    pub addresses: Vec<Address>,
    job_id: u32,
    limits: GroupLimits,
    domain: Option<Domain>,
}

impl Membership {
    /// Returns every rank's address too.
    pub fn into_driver(self, config: &Config) -> Result<(Driver, Vec<Address>)> {
        let mut options = Options::for_group(&*self.link, self.domain, self.limits)?;
        config.apply(&mut options);
        (options.protocol.job_id, options.protocol.initiator) = (self.job_id, self.rank);
        Ok((Driver::new(self.link, options)?, self.addresses))
    }
}

pub(super) fn failure(message: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Rendezvous, message)
}

pub(super) fn check_rank(rank: u32, size: u32) -> Result<()> {
    if rank < size && size <= MAX_RANKS {
        return Ok(());
    }
    Err(Error::invalid(format!(
        "RANK={rank} and WORLD_SIZE={size}: ranks run from 0 to WORLD_SIZE - 1, at most {MAX_RANKS} of them"
    )))
}

fn unpadded(ticket: &[u8]) -> &[u8] {
    &ticket[..ticket.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1)]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn builds_that_would_disagree_refuse_to_join() {
        let edits: [fn(&mut Vec<String>); 2] = [
            |common| common[0] = format!("{BUILD} {:016x}", !protocol_fingerprint()),
            // The first release sent no fingerprint.
            |common| _ = common.remove(0),
        ];
        for edit in edits {
            let config = Config::default();
            let open = || crate::links::open(&[[127, 0, 0, 1].into()], &config).unwrap();
            let [ours, mut theirs] = [(); 2].map(|()| LocalRank::new(open(), &config).unwrap());
            edit(&mut theirs.info.common);
            let tickets = [ours.ticket(), theirs.ticket()];
            let error = ours.join(0, &tickets).err().unwrap().to_string();
            assert!(
                error.contains("rank 1 and rank 0 run builds of uet that cannot work together"),
                "{error}"
            );
        }
    }
}
