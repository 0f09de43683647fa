//! The memory or disk space that concurrent pulls share.
//!
//! A pull takes space as it needs it, so one that hangs holds only what it was sent. It never waits for a budget while
//! it holds part of it, which rules out deadlock: if it runs short it gives everything back, queues for a larger
//! reservation and starts over. Small pulls have a pool that large ones cannot touch.

use std::sync::{Arc, Mutex};

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::error::Error;
use crate::limits::Limits;
use crate::task::lock;

/// The pool for small pulls has room for this many.
const SMALL_PULLS: u64 = 8;

/// A reservation is this many times the amount at which the pull ran short, so restarts are few.
const GROWTH: u64 = 4;

#[derive(Clone, Debug)]
pub struct Budget {
    small: Arc<Semaphore>,
    large: Arc<Semaphore>,
    /// The most that a small pull takes.
    small_bytes: u64,
    /// The size of the large pool, and so the most that any pull takes.
    large_bytes: u64,
}

/// The limit on an image with its base, both as downloaded and as decompressed.
pub fn image_bytes(limits: &Limits) -> u64 {
    (2 * limits.bundle_bytes()).max(1 << 30)
}

/// One permit stands for a KiB.
fn permits(bytes: u64) -> u32 {
    u32::try_from(bytes.div_ceil(1024)).unwrap_or(u32::MAX)
}

impl Budget {
    /// Room for the largest bundle and its manifest, and as far as the process's budget goes, for as much again in the
    /// names of its image.
    pub fn memory(limits: &Limits) -> Self {
        Self::within(crate::memory::budget().unpacking_bytes, limits)
    }

    fn within(bytes: u64, limits: &Limits) -> Self {
        let bundle = limits.bundle_bytes();
        let small = (bundle / 32).min(bytes / 32).clamp(2 << 20, 4 << 20);
        Self::new(small, bytes.saturating_sub(SMALL_PULLS * small).clamp(bundle + (8 << 20), 2 * bundle + (8 << 20)))
    }

    pub fn disk(limits: &Limits) -> Self {
        Self::new(16 << 20, image_bytes(limits))
    }

    pub(super) fn new(small_bytes: u64, large_bytes: u64) -> Self {
        let pool = |bytes| Arc::new(Semaphore::new(permits(bytes) as usize));
        Self { small: pool(SMALL_PULLS * small_bytes), large: pool(large_bytes), small_bytes, large_bytes }
    }

    /// Starts `work` again with a larger reservation for as long as it runs short.
    pub async fn run<T, F>(&self, work: impl Fn(Arc<Lease>) -> F) -> Result<T, Error>
    where
        F: Future<Output = Result<T, Error>>,
    {
        let mut reservation = 0;
        loop {
            let lease = self.reserve(reservation).await;
            let outcome = work(lease.clone()).await;
            match lease.wanted() {
                Some(more) => reservation = more,
                None => return outcome,
            }
        }
    }

    /// Waits until that much is free. Zero never waits.
    async fn reserve(&self, bytes: u64) -> Arc<Lease> {
        let pool = if bytes <= self.small_bytes { &self.small } else { &self.large };
        let held = match bytes {
            0 => None,
            _ => pool.clone().acquire_many_owned(permits(bytes.min(self.large_bytes))).await.ok(),
        };
        Arc::new(Lease { budget: self.clone(), state: Mutex::new(State { held, used: 0, short_at: None }) })
    }
}

/// One pull's part of the budget.
#[derive(Debug)]
pub struct Lease {
    budget: Budget,
    state: Mutex<State>,
}

#[derive(Debug)]
struct State {
    held: Option<OwnedSemaphorePermit>,
    used: u64,
    short_at: Option<u64>,
}

impl Lease {
    /// Takes more without waiting. After a failure, `wanted` says what to reserve for the next attempt.
    pub fn grow(&self, bytes: u64) -> Result<(), Error> {
        let mut state = lock(&self.state);
        let used = state.used.saturating_add(bytes);
        let small = used <= self.budget.small_bytes && state.cover(&self.budget.small, used);
        if small || state.cover(&self.budget.large, used) {
            state.used = used;
            return Ok(());
        }
        state.short_at = Some(used);
        Err(Error::transient("other pulls hold the space that all of them share"))
    }

    /// Marks bytes as free for this pull to use again.
    pub fn reuse(&self, bytes: u64) {
        let mut state = lock(&self.state);
        state.used = state.used.saturating_sub(bytes);
    }

    /// Gives back all but `bytes`.
    pub fn settle(&self, bytes: u64) {
        let mut state = lock(&self.state);
        state.used = bytes;
        if let Some(held) = &mut state.held {
            drop(held.split(held.num_permits().saturating_sub(permits(bytes) as usize)));
        }
    }

    /// The reservation to start over with, if this lease ran short of an amount that the budget can give.
    fn wanted(&self) -> Option<u64> {
        let short_at = lock(&self.state).short_at.filter(|bytes| *bytes <= self.budget.large_bytes)?;
        let Budget { small_bytes, large_bytes, .. } = self.budget;
        let most = if short_at <= small_bytes { small_bytes } else { large_bytes };
        Some(short_at.saturating_mul(GROWTH).max(64 << 10).min(most))
    }
}

impl State {
    /// Makes sure that `bytes` are held, moving to `pool` if more is needed.
    fn cover(&mut self, pool: &Arc<Semaphore>, bytes: u64) -> bool {
        let have = self.held.as_ref().map_or(0, |held| held.num_permits() as u32);
        let need = permits(bytes);
        if need <= have {
            return true;
        }
        match &mut self.held {
            Some(held) if Arc::ptr_eq(held.semaphore(), pool) => {
                pool.clone().try_acquire_many_owned(need - have).map(|more| held.merge(more)).is_ok()
            }
            held => pool.clone().try_acquire_many_owned(need).map(|all| *held = Some(all)).is_ok(),
        }
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    const SMALL_PULL: u64 = 2 << 20;

    impl Budget {
        pub async fn until_small_pulls_hold(&self, bytes: u64) {
            while self.small.available_permits() > permits(SMALL_PULLS * self.small_bytes - bytes) as usize {
                tokio::time::sleep(std::time::Duration::from_millis(5)).await;
            }
        }

        /// Returns once the large pool has nothing to give, as when a reservation queues for it.
        pub async fn until_queued(&self) {
            while self.large.available_permits() > 0 {
                tokio::time::sleep(std::time::Duration::from_millis(5)).await;
            }
        }
    }

    fn budget() -> Budget {
        Budget::memory(&Limits { max_bundle_mib: 4, ..Limits::default() })
    }

    #[test]
    fn the_pools_keep_to_their_part_of_the_memory_unless_a_bundle_may_be_larger() {
        let mib = |part: u64| {
            let Budget { small_bytes, large_bytes, .. } = Budget::within(part << 20, &Limits::default());
            [SMALL_PULLS * small_bytes, large_bytes].map(|bytes| bytes >> 20)
        };
        assert_eq!([mib(176), mib(44), mib(1000)], [[32, 144], [16, 136], [32, 264]]);
    }

    #[tokio::test]
    async fn large_pulls_leave_the_small_pool_alone() {
        let budget = budget();
        let huge = budget.reserve(0).await;
        huge.grow(SMALL_PULL).unwrap();
        huge.grow(budget.large_bytes - SMALL_PULL).unwrap();
        let mut queued = Box::pin(budget.reserve(budget.large_bytes));
        assert!((&mut queued).now_or_never().is_none());

        assert_eq!(budget.small.available_permits(), permits(SMALL_PULLS * SMALL_PULL) as usize);
        budget.reserve(0).await.grow(SMALL_PULL).unwrap();
        drop(huge);
        queued.await.grow(budget.large_bytes).unwrap();
    }

    #[tokio::test]
    async fn a_lease_that_runs_short_asks_for_more_unless_that_is_hopeless() {
        let budget = budget();
        let other = budget.reserve(budget.large_bytes).await;
        let lease = budget.reserve(0).await;
        assert_eq!(lease.wanted(), None);
        lease.grow(3 << 20).unwrap_err();
        assert_eq!(lease.wanted(), Some(12 << 20));

        other.settle(1024);
        lease.grow(3 << 20).unwrap();
        lease.grow(budget.large_bytes).unwrap_err();
        assert_eq!(lease.wanted(), None);
    }
}
