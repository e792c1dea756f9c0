//! Changing a running group's key.

use super::Communicator;
use crate::{Error, ErrorKind, Result, key};
use std::path::Path;
use uet_tss::{Domain, Secret};

const SALT: usize = 32;

impl Communicator {
    /// A collective that moves an encrypted job to a new key, made of this file and fresh bits from every
    /// rank. Other calls go on meanwhile. Unless all ranks can read the same contents, the old key stays.
    pub fn rotate_key(&self, key_file: impl AsRef<Path>) -> Result<()> {
        if !self.runtime.inspect(|engine| engine.may_rotate_key(self.id))? {
            self.skip_call();
            return Err(Error::invalid("only a whole job that started with UET_KEY_FILE can change its key"));
        }
        self.rotate(&key::read(key_file.as_ref()))
    }

    fn rotate(&self, secret: &Result<Secret>) -> Result<()> {
        let mut salts = vec![0; SALT * self.size as usize];
        self.allgather_into(&key::random::<SALT>()?, &mut salts)?;
        let proof = secret.as_ref().map_or(vec![0; 32], |secret| secret.prove("rotation", &salts));
        let mut proofs = vec![0; proof.len() * self.size as usize];
        self.allgather_into(&proof, &mut proofs)?;
        let key = secret.clone()?.domain_key(&salts);
        if let Some(rank) = proofs.chunks(proof.len()).position(|theirs| theirs != proof) {
            let message = format!(
                "rank {rank} has another new key than rank {}, or none: copy one file to every host",
                self.rank
            );
            return Err(Error::new(ErrorKind::Mismatch, message));
        }
        let steps: [&dyn Fn(&mut Domain); 3] =
            [&|domain| domain.install(key.clone()), &Domain::switch, &Domain::retire];
        for step in steps {
            self.runtime.inspect(|engine| engine.domain().map(step))?;
            self.barrier()?;
        }
        self.helpers.iter().try_for_each(|engine| engine.rotate(secret))
    }
}
