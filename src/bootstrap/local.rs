//! This rank at start-up: what it says of itself, and what it makes of what all have said.

use super::frame::{self, Parsed};
use super::messages::{RankInfo, Roster, Terms};
use crate::config::Config;
use crate::{key, links};
use std::hash::{BuildHasher, RandomState};
use uet_collective::MAX_RANKS;
use uet_collective::group::{neighbours, protocol_fingerprint};
use uet_core::link::{Address, Link};
use uet_driver::{Driver, Error, ErrorKind, GroupLimits, Options, Result};
use uet_tss::{Domain, Identity, Secret};
use uet_udp::LocalAddress;

pub(crate) const MAX_TICKET_BYTES: usize = 2048;
/// What the proofs are for. They are part of the protocol.
const INFO_PROOF: &str = "card";
const ROSTER_PROOF: &str = "roster";
const SALTS_PROOF: &str = "salts";
const BUILD: &str = "a build of uet with protocol";
/// Up to this size, rank 0 sends every rank all addresses. Beyond it, that would cost the square of the size.
const MAX_FULL_ROSTER: u32 = 64;
const SAME_KEY: &str = "copy one UET_KEY_FILE to every host";

/// A rank with its link open, before it knows the others.
pub(crate) struct LocalRank {
    pub link: Box<dyn Link>,
    /// What the link is bound to, unless it is the program's own.
    planes: Vec<LocalAddress>,
    pub(super) info: RankInfo,
    secret: Option<Secret>,
}

impl LocalRank {
    pub fn open(planes: Vec<LocalAddress>, config: &Config) -> Result<Self> {
        Self::open_with_secret(planes, read_secret(config)?, config)
    }

    pub(super) fn open_with_secret(
        planes: Vec<LocalAddress>,
        secret: Option<Secret>,
        config: &Config,
    ) -> Result<Self> {
        let link = links::open_for_rank(&planes, config)?;
        Ok(Self { planes, ..Self::new(link, secret, config)? })
    }

    pub fn with_link(link: Box<dyn Link>, config: &Config) -> Result<Self> {
        Self::new(link, read_secret(config)?, config)
    }

    fn new(link: Box<dyn Link>, secret: Option<Secret>, config: &Config) -> Result<Self> {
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
                format!("UET_EXTENSIONS={}", u8::from(config.extensions)),
                format!("UET_PROTECT={}", if config.has_crc { "crc" } else { "none" }),
                config.payload.map_or("UET_PAYLOAD unset".into(), |bytes| format!("UET_PAYLOAD={bytes}")),
            ],
            nonce: RandomState::new().hash_one(link.address()),
            salt: secret.as_ref().map(|_| key::random()).transpose()?,
            proof: Vec::new(),
        };
        info.proof =
            secret.as_ref().map(|secret| secret.prove(INFO_PROOF, &info.signed())).unwrap_or_default();
        Ok(Self { link, planes: Vec::new(), info, secret })
    }

    /// What the other ranks need to know, for a runtime to carry to them.
    pub fn ticket(&self) -> Vec<u8> {
        frame::encode(&self.info)
    }

    /// Takes every rank's ticket, in order. Each rank then makes the same terms by itself.
    pub fn join(self, rank: u32, tickets: &[impl AsRef<[u8]>]) -> Result<Membership> {
        let infos = self.read_tickets(rank, tickets)?;
        let (infos, size) = (infos.iter().collect::<Vec<_>>(), infos.len() as u32);
        let roster = self.roster(self.agree(&infos, rank == 0)?, &infos, rank, false);
        self.accept(roster, rank, size)
    }

    /// For rank 0, given every rank's ticket: a short message for each rank's [`LocalRank::accept_invitation`].
    pub fn invite(&self, tickets: &[impl AsRef<[u8]>]) -> Result<Vec<Vec<u8>>> {
        let infos = self.read_tickets(0, tickets)?;
        Ok(self.make_rosters(&infos.iter().collect::<Vec<_>>())?.iter().map(frame::encode).collect())
    }

    pub fn accept_invitation(self, rank: u32, size: u32, invitation: &[u8]) -> Result<Membership> {
        check_rank(rank, size)?;
        match frame::parse(invitation, invitation.len()) {
            Parsed::Whole(roster) => self.accept(roster, rank, size),
            _ => Err(failure("what rank 0 has sent is damaged, or of another version")),
        }
    }

    fn read_tickets(&self, rank: u32, tickets: &[impl AsRef<[u8]>]) -> Result<Vec<RankInfo>> {
        check_rank(rank, tickets.len().try_into().unwrap_or(u32::MAX))?;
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
        Ok(infos)
    }

    /// For rank 0: each rank's roster, from what every rank has said.
    pub(super) fn make_rosters(&self, infos: &[&RankInfo]) -> Result<Vec<Roster>> {
        let (terms, size) = (self.agree(infos, true)?, infos.len() as u32);
        Ok((0..size).map(|rank| self.roster(terms.clone(), infos, rank, size > MAX_FULL_ROSTER)).collect())
    }

    fn roster(&self, terms: Terms, infos: &[&RankInfo], rank: u32, is_partial: bool) -> Roster {
        let size = infos.len() as u32;
        let known = if is_partial && rank > 0 {
            [vec![rank], neighbours(rank, size)].concat()
        } else {
            (0..size).collect()
        };
        let addresses =
            known.into_iter().map(|other| (other, infos[other as usize].address.clone())).collect();
        let mut roster =
            Roster { terms, is_partial, addresses, salt: infos[rank as usize].salt, proof: Vec::new() };
        if let Some(secret) = &self.secret {
            roster.proof = secret.prove(ROSTER_PROOF, &roster.signed());
        }
        roster
    }

    /// From what every rank has said, in order. `warns`: this rank warns on behalf of all.
    fn agree(&self, infos: &[&RankInfo], warns: bool) -> Result<Terms> {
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
                    "rank {rank} is on {ip} and rank 0 on {first}, which cannot talk: set UET_IFNAME to a network that both are on, or UET_IP_VERSION"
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
        let salts: Vec<_> = infos.iter().filter_map(|info| info.salt).flatten().collect();
        let salt = self.secret.as_ref().map(|secret| secret.prove(SALTS_PROOF, &salts)).unwrap_or_default();
        Ok(Terms { job_id, max_datagram, capacity, salt })
    }

    /// Checks rank 0's roster, and takes this rank's place in it.
    pub(super) fn accept(self, roster: Roster, rank: u32, size: u32) -> Result<Membership> {
        let Self { link, planes, info, secret } = self;
        let mut addresses = vec![None; size as usize];
        for (other, bytes) in &roster.addresses {
            if let Some(address) = addresses.get_mut(*other as usize) {
                *address = Address::from_bytes(bytes);
            }
        }
        let needed = if roster.is_partial && rank > 0 { neighbours(rank, size) } else { (0..size).collect() };
        if addresses[rank as usize] != Some(link.address())
            || needed.iter().any(|&it| addresses[it as usize].is_none())
        {
            return Err(failure(
                "rank 0 sent a list of addresses that is not this group's: check MASTER_PORT",
            ));
        }
        // Our own salt makes the key new, whoever has replayed what.
        let is_fresh = roster.salt == info.salt;
        if secret
            .as_ref()
            .is_some_and(|secret| !(is_fresh && secret.verify(ROSTER_PROOF, &roster.signed(), &roster.proof)))
        {
            return Err(failure(format!("rank 0 does not have the key of rank {rank}: {SAME_KEY}")));
        }
        let Roster { terms: Terms { job_id, max_datagram, capacity, salt }, is_partial, .. } = roster;
        let domain = secret.map(|secret| Domain::new(secret.domain_key(&salt), Identity::of_rank(rank)));
        let limits = GroupLimits::new(size as usize, max_datagram, capacity.min(1 << 30));
        Ok(Membership { rank, link, planes, addresses, is_partial, job_id, limits, domain })
    }
}

/// A rank that has its place in a job.
pub(crate) struct Membership {
    pub rank: u32,
    link: Box<dyn Link>,
    pub planes: Vec<LocalAddress>,
    /// By rank.
    pub addresses: Vec<Option<Address>>,
    /// Only rank 0 has all addresses, and the others have their neighbours'.
    pub is_partial: bool,
    job_id: u32,
    limits: GroupLimits,
    domain: Option<Domain>,
}

impl Membership {
    /// Returns the addresses too.
    pub fn into_driver(mut self, config: &Config) -> Result<(Driver, Vec<Option<Address>>)> {
        self.link.close_on_fork();
        let mut options = Options::for_group(&*self.link, self.domain, self.limits)?;
        config.apply(&*self.link, &mut options)?;
        (options.protocol.job_id, options.protocol.initiator) = (self.job_id, self.rank);
        Ok((Driver::new(self.link, options)?, self.addresses))
    }
}

pub(super) fn read_secret(config: &Config) -> Result<Option<Secret>> {
    if config.direct.is_some() {
        return Err(Error::invalid(
            "UET_TSS is for endpoints, since a group makes keys of its own: unset it",
        ));
    }
    config.key_file.as_deref().map(key::read).transpose()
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

    fn on_loopback(config: &Config) -> LocalRank {
        LocalRank::open(links::unscoped(&[[127, 0, 0, 1].into()]), config).unwrap()
    }

    #[test]
    fn what_rank_0_sends_grows_about_linearly() {
        let us = on_loopback(&Config::default());
        let bytes = |size: usize| -> usize {
            us.invite(&vec![us.ticket(); size]).unwrap().iter().map(Vec::len).sum()
        };
        let (small, largest) = (bytes(1024), bytes(MAX_RANKS as usize));
        assert!(largest < 24 * small && largest < 32 << 20, "{small} and {largest} bytes");
    }

    #[test]
    fn builds_that_would_disagree_refuse_to_join() {
        let edits: [fn(&mut Vec<String>); 2] = [
            |common| common[0] = format!("{BUILD} {:016x}", !protocol_fingerprint()),
            // The first release sent no fingerprint.
            |common| _ = common.remove(0),
        ];
        for edit in edits {
            let config = Config::default();
            let [ours, mut theirs] = [(); 2].map(|()| on_loopback(&config));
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
