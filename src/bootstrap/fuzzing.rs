//! The fuzzer's way to the parsers, past the checksum that it could not guess.

use super::frame::{self, Parsed};
use super::local::{LocalRank, Membership};
use super::messages::{Hello, Reply};
use crate::config::Config;
use crate::links;

/// Takes `body` for each message in turn, and acts on it as rank 0 of 2 would.
pub(crate) fn membership_from(body: &[u8], config: &Config) -> Option<Membership> {
    let framed = frame::around(body);
    let local =
        || LocalRank::open(links::unscoped(&[[127, 0, 0, 1].into()]), config).expect("loopback is there");
    _ = frame::parse::<Hello>(body, 4096);
    let (us, roster) = match (frame::parse::<Hello>(&framed, 4096), frame::parse(&framed, 4096)) {
        (Parsed::Whole(hello), _) => {
            let us = local();
            let roster = us.make_rosters(&[&us.info, &hello.info?]).ok()?.remove(0);
            (us, roster)
        }
        (_, Parsed::Whole(Reply::Roster(roster))) => (local(), roster),
        _ => return None,
    };
    us.accept(roster, 0, 2).ok()
}
