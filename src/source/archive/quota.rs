//! Counts one bundle against the size limit.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::limits::Limits;
use crate::source::budget::Lease;
use crate::source::error::Error;

/// What an entry costs besides its content: the size of a tar header. This bounds the number of empty ones.
pub const ENTRY_BYTES: u64 = 512;

pub struct Quota {
    limits: Limits,
    /// Atomic only so that a quota can be shared with a reader and moved between threads.
    used: AtomicU64,
    lease: Option<Arc<Lease>>,
}

impl Quota {
    /// What is taken is also charged to `lease`.
    pub fn new(limits: &Limits, lease: Option<Arc<Lease>>) -> Self {
        Self { limits: *limits, used: AtomicU64::new(0), lease }
    }

    /// Refuses an announced size before any of it is read.
    pub fn check(&self, bytes: u64) -> Result<(), Error> {
        if self.used.load(Relaxed).saturating_add(bytes) > self.limits.bundle_bytes() {
            return Err(too_large(&self.limits));
        }
        Ok(())
    }

    pub fn take(&self, bytes: u64) -> Result<(), Error> {
        self.check(bytes)?;
        self.used.fetch_add(bytes, Relaxed);
        self.lease.as_ref().map_or(Ok(()), |lease| lease.grow(bytes))
    }

    /// Lets the lease use again all that was taken.
    pub fn give_back(&self) {
        let used = self.used.swap(0, Relaxed);
        self.lease.iter().for_each(|lease| lease.reuse(used));
    }
}

pub fn too_large(limits: &Limits) -> Error {
    Error::permanent(format!(
        "the bundle is larger than {} MiB; make it smaller or raise --max-bundle-mib",
        limits.max_bundle_mib
    ))
}
