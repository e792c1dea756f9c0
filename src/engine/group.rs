//! What the engine knows of one group, and what that means for its calls.

use super::history::{Claim, History, Verdict, mix};
use crate::{Error, ErrorKind, Result};
use rustc_hash::FxHashMap;
use uet_collective::{Descriptor, Kind};
use uet_core::{DType, Nanos, PeerId};

/// The same on all of a group's ranks, and on no other group's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub(crate) struct GroupId(pub u64);

impl GroupId {
    /// What its messages give as their initiator, so that those of a group that has ended can be told.
    pub(super) fn mark(self) -> u32 {
        (self.0 >> 32) as u32
    }
}

/// A rank that has closed or dropped the group.
pub(super) struct Departure {
    pub last_call: Option<Claim>,
    pub at: Nanos,
}

impl Departure {
    fn calls(&self) -> u64 {
        self.last_call.as_ref().map_or(0, |claim| claim.number.saturating_add(1))
    }
}

pub(super) struct Group {
    pub id: GroupId,
    pub rank: u32,
    /// By rank. A peer's id is its rank in the whole job, by which errors name it.
    pub members: Vec<PeerId>,
    pub history: History,
    /// After a failure the ranks are out of step, so every later call fails with it.
    pub failure: Option<Error>,
    pub departed: FxHashMap<PeerId, Departure>,
    /// How many subgroups have been made of each set of ranks.
    subgroups: FxHashMap<u64, u64>,
}

impl Group {
    pub fn new(id: GroupId, rank: u32, members: Vec<PeerId>) -> Self {
        let (departed, subgroups) = <_>::default();
        Self { id, rank, members, history: History::new(id.0), failure: None, departed, subgroups }
    }

    /// `ranks` are ours, and `rank` is this one's place among them.
    pub fn subgroup(&mut self, ranks: &[u32], rank: u32) -> Self {
        let set =
            ranks.iter().fold(mix(self.id.0, ranks.len() as u64), |digest, &rank| mix(digest, rank.into()));
        let serial = self.subgroups.entry(set).and_modify(|count| *count += 1).or_default();
        Self::new(
            GroupId(mix(set, *serial)),
            rank,
            ranks.iter().map(|&rank| self.members[rank as usize]).collect(),
        )
    }

    /// A refused call takes its turn, or the next would be paired with what other ranks made in its place.
    pub fn refuse_call(&mut self) {
        self.history.push(Descriptor::new(Kind::Refused, 0, DType::U8));
    }

    pub fn own_id(&self) -> PeerId {
        self.members[self.rank as usize]
    }

    pub fn others(&self) -> impl Iterator<Item = PeerId> {
        self.members
            .iter()
            .copied()
            .filter(|peer| *peer != self.own_id() && !self.departed.contains_key(peer))
    }

    /// The ranks that a barrier pairs this one with, and its two neighbours.
    pub fn neighbours(&self) -> Vec<PeerId> {
        let (rank, size) = (self.rank, self.members.len() as u32);
        let ranks = (0..=size.ilog2())
            .map(|bit| rank ^ 1 << bit)
            .chain([(rank + 1) % size, (rank + size - 1) % size]);
        let mut peers: Vec<_> =
            ranks.filter(|&it| it != rank).filter_map(|it| self.members.get(it as usize).copied()).collect();
        peers.sort_by_key(|peer| peer.0);
        peers.dedup();
        peers
    }

    /// The ranks that are sure to hear when this one leaves: all of a small group.
    pub fn circle(&self) -> Vec<PeerId> {
        let mut peers = if self.members.len() <= 64 { self.members.clone() } else { self.neighbours() };
        peers.retain(|peer| *peer != self.own_id() && !self.departed.contains_key(peer));
        peers
    }

    /// Compares another rank's call with ours. Returns what to ask it next.
    pub fn compare(&self, PeerId(them): PeerId, theirs: &Claim) -> Result<Option<Claim>> {
        let (PeerId(us), Claim { number, what, .. }) = (self.own_id(), theirs);
        match self.history.judge(theirs) {
            Verdict::Agreed => Ok(None),
            Verdict::Ask(claim) => Ok(Some(claim)),
            Verdict::Differs(ours) => {
                Err(mismatch(format!("call {number} is {ours} on rank {us} but {what} on rank {them}")))
            }
            Verdict::Forgotten => {
                Err(mismatch(format!("rank {us} and rank {them} differ in a call long before call {number}")))
            }
        }
    }

    /// What ranks that have left mean for a call: that it fails, or for a close, that it is over.
    pub fn judge_departures(&self, number: u64, call: &Descriptor) -> Result<bool> {
        let mut is_over = false;
        for (&peer, departure) in &self.departed {
            let agrees =
                departure.last_call.as_ref().map_or(Ok(None), |claim| self.compare(peer, claim))?.is_none();
            let (PeerId(them), calls) = (peer, departure.calls());
            match call.kind {
                Kind::Close if agrees && calls >= number => is_over = true,
                Kind::Close if calls >= number => {
                    return Err(mismatch(format!(
                        "rank {them} has left after other calls than rank {} made",
                        self.own_id().0
                    )));
                }
                _ if calls > number => {}
                _ => {
                    let last = departure.last_call.as_ref().filter(|claim| claim.number > 0);
                    let last = last
                        .map(|claim| format!(" after call {} ({})", claim.number, claim.what))
                        .unwrap_or_default();
                    return Err(Error::new(
                        ErrorKind::Peer,
                        format!("rank {them} has left the group{last}: see its log for why"),
                    ));
                }
            }
        }
        Ok(is_over)
    }
}

pub(super) fn mismatch(what: String) -> Error {
    Error::new(ErrorKind::Mismatch, format!("{what}: every rank must make the same calls, in the same order"))
}
