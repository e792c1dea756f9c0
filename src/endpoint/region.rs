//! Registered memory.

use crate::failed::Failed;
use crate::key;
use crate::runtime::Shared;
use std::any::Any;
use std::ops::DerefMut;
use std::sync::{Arc, Mutex};
use uet_core::{Access, Span};
use uet_driver::{Buffer, MemoryTable, Result, UserBuffer};

/// Memory that is registered with an endpoint until this is dropped. Peers with the key may use it as its [`Access`]
/// says, and [`Region::span`] makes it the local side of any operation. Atomics take it for little-endian elements.
///
/// Peers' packets land one at a time, so a copy in or out sees each packet whole or not at all.
/// Dropping it fails the operations that are using it, and the memory is never touched again.
pub struct Region {
    shared: Arc<Shared>,
    whole: Span,
    is_registered: bool,
    key: u64,
    /// What keeps the memory alive. Nothing reaches it through this, and it is dropped after deregistering.
    _owner: Mutex<Option<Owner>>,
}

/// A boxed value that is held by pointer, since moving a `Box` would claim sole use of what it holds.
struct Owner(*mut (dyn Any + Send));

// SAFETY: it stands for a `Box<dyn Any + Send>`.
unsafe impl Send for Owner {}

impl Drop for Owner {
    fn drop(&mut self) {
        // SAFETY: the pointer came from `Box::into_raw`, and the driver no longer holds the memory.
        drop(unsafe { Box::from_raw(self.0) });
    }
}

impl Region {
    pub(super) fn of_vec(shared: &Arc<Shared>, bytes: Vec<u8>, access: Access) -> Result<Self, Failed<u8>> {
        let mut bytes = Some(bytes);
        let registered =
            Self::register(shared, |memory| memory.register_vec(bytes.take().unwrap_or_default()));
        let failed = |error, buffer| Failed { error, buffer, input: Vec::new() };
        let mut region = registered.map_err(|error| failed(error, bytes.unwrap_or_default()))?;
        match region.expose(access) {
            Ok(()) => Ok(region),
            Err(error) => Err(failed(error, region.deregister().unwrap_or_default())),
        }
    }

    pub(super) fn of_owner<M>(shared: &Arc<Shared>, memory: M, access: Access) -> Result<Self>
    where
        M: DerefMut<Target = [u8]> + Send + 'static,
    {
        let pointer = Box::into_raw(Box::new(memory));
        let owner = Owner(pointer);
        // SAFETY: the pointer is valid and the only one. The bytes stay borrowed from the boxed value, which
        // nothing touches until the region has been deregistered.
        let buffer = unsafe { UserBuffer::writable(M::deref_mut(&mut *pointer)) };
        let mut region = Self::of_buffer(shared, buffer, access)?;
        region._owner = Mutex::new(Some(owner));
        Ok(region)
    }

    pub(super) fn of_buffer(shared: &Arc<Shared>, buffer: UserBuffer, access: Access) -> Result<Self> {
        let mut region = Self::register(shared, |memory| memory.register(buffer))?;
        region.expose(access)?;
        Ok(region)
    }

    fn register(shared: &Arc<Shared>, register: impl FnOnce(&mut MemoryTable) -> Span) -> Result<Self> {
        let whole = shared
            .progress()?
            .inspect(|engine| engine.with_driver(|driver, _| register(driver.memory_mut())));
        Ok(Self { shared: shared.clone(), whole, is_registered: true, key: 0, _owner: Mutex::new(None) })
    }

    fn expose(&mut self, access: Access) -> Result<()> {
        let (whole, secret) = (self.whole, u64::from_le_bytes(key::random()?));
        self.key = self
            .shared
            .progress()?
            .inspect(|engine| engine.with_driver(|driver, _| driver.expose(whole, access, secret)))?;
        Ok(())
    }

    /// What a peer needs for [`Target::at`](crate::Target::at). 48 of its bits are random, unless [`Access::key`] chose them.
    pub fn key(&self) -> u64 {
        self.key
    }

    /// Its length in bytes.
    pub fn len(&self) -> usize {
        self.whole.len as usize
    }

    /// Whether it has no bytes.
    pub fn is_empty(&self) -> bool {
        self.whole.len == 0
    }

    /// `len` bytes at `offset`, as the buffer of an [`Operation`](crate::Operation) on the same endpoint.
    /// The range is checked when the operation is posted.
    pub fn span(&self, offset: usize, len: usize) -> Buffer<'static> {
        self.part(offset, len).into()
    }

    /// Copies out the bytes at `offset`.
    pub fn read(&self, offset: usize, into: &mut [u8]) -> Result<()> {
        self.shared
            .progress()?
            .inspect(|engine| engine.driver().memory().read(self.part(offset, into.len()), into))
    }

    /// Copies `data` in at `offset`.
    pub fn write(&self, offset: usize, data: &[u8]) -> Result<()> {
        let span = self.part(offset, data.len());
        self.shared
            .progress()?
            .inspect(|engine| engine.with_driver(|driver, _| driver.memory_mut().write(span, data)))
    }

    /// Closes it and gives the bytes back, if it was made of a vector. Operations that are using it fail.
    pub fn into_bytes(mut self) -> Result<Vec<u8>> {
        self.deregister()
    }

    fn part(&self, offset: usize, len: usize) -> Span {
        self.whole.part(offset as u64, len as u64)
    }

    fn deregister(&mut self) -> Result<Vec<u8>> {
        let (progress, region) = (self.shared.progress()?, self.whole.region);
        self.is_registered = false;
        progress.change(|engine| engine.with_driver(|driver, now| driver.deregister(now, region)))
    }
}

impl Drop for Region {
    fn drop(&mut self) {
        if self.is_registered {
            let _ = self.deregister();
        }
    }
}

/// Without its key.
impl std::fmt::Debug for Region {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Region").field("len", &self.whole.len).finish_non_exhaustive()
    }
}
