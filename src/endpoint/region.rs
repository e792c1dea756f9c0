//! Memory that peers may reach.

use super::Endpoint;
use crate::runtime::Shared;
use crate::{Access, Error, Failed, Result, key};
use std::sync::Arc;
use uet_core::Span;

/// Bytes that peers with the key may use as its [`Access`] says, until it is dropped. Atomics take
/// them for little-endian elements.
///
/// Peers' packets land one at a time, so a copy in or out sees each packet whole or not at all.
pub struct Region {
    shared: Arc<Shared>,
    /// Nothing once it has been deregistered.
    span: Option<Span>,
    key: u64,
}

impl Endpoint {
    /// Opens `bytes` to peers.
    pub fn register(&self, bytes: Vec<u8>, access: Access) -> Result<Region, Failed<u8>> {
        let shared = self.runtime.shared.clone();
        let registered =
            match shared.progress().and_then(|progress| Ok((progress, u64::from_le_bytes(key::random()?)))) {
                Ok((progress, secret)) => progress.inspect(|engine| engine.register(bytes, access, secret)),
                Err(error) => Err((error, bytes)),
            };
        let (span, key) =
            registered.map_err(|(error, buffer)| Failed { error, buffer, input: Vec::new() })?;
        Ok(Region { shared, span: Some(span), key })
    }
}

impl Region {
    /// What a peer needs for [`Target::at`](crate::Target::at). 48 of its bits are random.
    pub fn key(&self) -> u64 {
        self.key
    }

    /// Copies out the bytes at `offset`.
    pub fn read(&self, offset: usize, into: &mut [u8]) -> Result<()> {
        self.with(offset, into.len(), |bytes| into.copy_from_slice(bytes))
    }

    /// Copies `data` in at `offset`.
    pub fn write(&self, offset: usize, data: &[u8]) -> Result<()> {
        self.with(offset, data.len(), |bytes| bytes.copy_from_slice(data))
    }

    /// Closes it and gives the bytes back. Peers' operations that are under way fail.
    pub fn into_bytes(mut self) -> Result<Vec<u8>> {
        self.deregister()
    }

    fn with(&self, offset: usize, len: usize, copy: impl FnOnce(&mut [u8])) -> Result<()> {
        let inside =
            self.span.filter(|span| offset.checked_add(len).is_some_and(|end| end as u64 <= span.len));
        let span = inside
            .ok_or_else(|| Error::invalid(format!("{len} bytes at {offset} lie outside the region")))?;
        self.shared.progress()?.inspect(|engine| copy(engine.bytes_of(span.part(offset as u64, len as u64))));
        Ok(())
    }

    fn deregister(&mut self) -> Result<Vec<u8>> {
        let progress = self.shared.progress()?;
        Ok(self.span.take().map(|span| progress.change(|engine| engine.deregister(span))).unwrap_or_default())
    }
}

impl Drop for Region {
    fn drop(&mut self) {
        let _ = self.deregister();
    }
}

/// Without its key.
impl std::fmt::Debug for Region {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Region").field("len", &self.span.map_or(0, |span| span.len)).finish_non_exhaustive()
    }
}
