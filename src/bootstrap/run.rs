//! Meeting at rank 0, from the settings to a membership.

use super::attempt::Attempt;
use super::local::Membership;
use super::{client, server};
use crate::config::Config;
use uet_driver::Result;

pub(crate) fn run(config: &Config) -> Result<Membership> {
    let mut attempt = Attempt::new(config)?;
    let (us, roster) =
        if attempt.rank == 0 { server::gather(&mut attempt) } else { client::join(&mut attempt) }?;
    us.accept(roster, attempt.rank, attempt.size)
}
