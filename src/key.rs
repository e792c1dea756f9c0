//! Reading `UET_KEY_FILE`.

use crate::config::Config;
use std::fs::File;
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use uet_core::link::Address;
use uet_driver::{Error, ErrorKind, Result};
use uet_tss::{Domain, DomainKey, Identity, Secret};

pub(crate) fn read(path: &Path) -> Result<Secret> {
    read_with(path, Secret::read)
}

/// The secure domain of an endpoint at `address`, if the settings ask for one.
pub(crate) fn endpoint_domain(config: &Config, address: Address) -> Result<Option<Domain>> {
    match (&config.key_file, config.direct) {
        (None, None) => Ok(None),
        (None, Some(_)) => Err(Error::invalid("UET_TSS needs the domain's key: set UET_KEY_FILE")),
        (Some(_), Some(direct)) if !direct.has_ssi() && address.listening().is_ipv6() => {
            Err(Error::invalid("UET_TSS has ssi=none, which over IPv6 would repeat nonces: leave it out"))
        }
        (Some(path), Some(direct)) => {
            Ok(Some(Domain::direct(read_with(path, DomainKey::read)?, direct, random()?)))
        }
        // Endpoints agree on no fresh key, so a random identity sets each one's packet keys apart.
        (Some(path), None) => {
            Ok(Some(Domain::new(read(path)?.domain_key(b"endpoints"), Identity::from_random(random()?))))
        }
    }
}

fn read_with<T>(path: &Path, parse: fn(File) -> io::Result<T>) -> Result<T> {
    let read = || {
        // Opening a pipe could wait for ever.
        let metadata = std::fs::metadata(path)?;
        if !metadata.is_file() {
            return Err(io::Error::other("it is not a plain file"));
        } else if metadata.permissions().mode() & 0o004 != 0 {
            tracing::warn!("every user of this host can read the key file {}: chmod 600 it", path.display());
        }
        parse(File::open(path)?)
    };
    read().map_err(|error| {
        Error::invalid(format!(
            "cannot use the key file {} (UET_KEY_FILE): {error}; make one with `(umask 077; head -c 32 /dev/urandom >FILE)`, and copy it to every host",
            path.display()
        ))
    })
}

pub(crate) fn random<const N: usize>() -> Result<[u8; N]> {
    uet_tss::random().map_err(|error| Error::new(ErrorKind::System, error))
}
