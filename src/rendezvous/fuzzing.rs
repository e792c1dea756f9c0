//! The fuzzer's way to the rendezvous's parsers, past the checksum that it could not guess.

use super::frame::{self, Hello, Parsed, Reply};
use super::roster::Applicant;
use crate::{Config, links};

/// Takes `body` for each message in turn, and acts on it as a rank would.
pub fn fuzz_rendezvous(body: &[u8]) {
    let (framed, mut config) = (frame::around(body), Config::default());
    config.entropies = 1;
    let applicant = || {
        let link = links::open(&[[127, 0, 0, 1].into()], &config).expect("loopback is there");
        Applicant::new(link, None, &config).expect("it needs no key")
    };
    _ = frame::parse::<Hello>(body, 4096);
    let (us, roster) = match (frame::parse::<Hello>(&framed, 4096), frame::parse(&framed, 4096)) {
        (Parsed::Whole(hello), _) => {
            let us = applicant();
            let Ok(roster) = us.draw_up(&[&us.card, &hello.card], false) else { return };
            (us, roster)
        }
        (_, Parsed::Whole(Reply::Roster(roster))) => (applicant(), roster),
        _ => return,
    };
    if let Ok(met) = us.accept(roster, 0, 2)
        && let Ok(mut engine) = crate::engine::Engine::new(met.link, met.terms, met.domain, &config)
    {
        _ = engine.join(0, &met.addresses);
    }
}
