//! Reading `UET_KEY_FILE`.

use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use uet_driver::{Error, ErrorKind, Result};
use uet_tss::Secret;

pub(crate) fn read(path: &Path) -> Result<Secret> {
    let read = || {
        // Opening a pipe could wait for ever.
        let metadata = std::fs::metadata(path)?;
        if !metadata.is_file() {
            return Err(io::Error::other("it is not a plain file"));
        } else if metadata.permissions().mode() & 0o004 != 0 {
            tracing::warn!("every user of this host can read the key file {}: chmod 600 it", path.display());
        }
        Secret::read(std::fs::File::open(path)?)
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
