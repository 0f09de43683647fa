//! Bounds on how much runs at once.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::stream::{self, FuturesOrdered, Stream, StreamExt};
use tokio::sync::Notify;
use tokio::time::{Instant, timeout_at};

use crate::task::lock;

/// A number of permits that can change, shared by the limiters that follow it.
pub struct Width {
    size: AtomicUsize,
    was_filled: AtomicBool,
}

impl Width {
    pub fn new(size: usize) -> Arc<Self> {
        Arc::new(Self { size: size.into(), was_filled: false.into() })
    }

    pub fn get(&self) -> usize {
        self.size.load(Relaxed)
    }

    pub fn set(&self, size: usize) {
        self.size.store(size, Relaxed);
    }

    /// Whether a limiter has given out its last permit since this was last asked.
    pub fn take_filled(&self) -> bool {
        self.was_filled.swap(false, Relaxed)
    }

    /// The outcomes of `work` in its order, with as many under way as the width allows at each moment.
    pub fn buffered<F: Future>(&self, work: Vec<F>) -> impl Stream<Item = F::Output> {
        let (mut work, mut running) = (work.into_iter(), FuturesOrdered::new());
        stream::poll_fn(move |context| {
            running.extend(work.by_ref().take(self.get().saturating_sub(running.len())));
            running.poll_next_unpin(context)
        })
    }
}

/// Limits how much runs at once, first come first served. A permit expires, so that work which hangs delays no other
/// work for long.
#[derive(Clone)]
pub struct Limiter(Arc<Permits>);

struct Permits {
    width: Arc<Width>,
    /// How much of the width each permit stands for.
    weight: usize,
    lease: Duration,
    /// Each held permit's number and the end of its lease, oldest first.
    held: Mutex<VecDeque<(u64, Instant)>>,
    /// Only the head of the queue waits for a permit. The lock is fair, and guards the next permit's number.
    queue: tokio::sync::Mutex<u64>,
    released: Notify,
    /// Each waiter holds a weak reference to it.
    waiters: Arc<()>,
}

pub struct Permit {
    number: u64,
    of: Arc<Permits>,
}

impl Limiter {
    pub fn new(most: usize, lease: Duration) -> Self {
        Self::following(&Width::new(most), 1, lease)
    }

    pub fn following(width: &Arc<Width>, weight: usize, lease: Duration) -> Self {
        let (held, queue, released, waiters) = Default::default();
        Self(Arc::new(Permits { width: width.clone(), weight, lease, held, queue, released, waiters }))
    }

    pub fn waiting(&self) -> usize {
        Arc::weak_count(&self.0.waiters)
    }

    pub async fn acquire(&self) -> Permit {
        self.acquire_after(async {}).await
    }

    /// Awaits `gate` at the head of the queue, so one waiter at a time passes it.
    pub async fn acquire_after(&self, gate: impl Future<Output = ()>) -> Permit {
        let Permits { width, weight, lease, held, queue, released, waiters } = &*self.0;
        let _waiting = Arc::downgrade(waiters);
        let mut number = queue.lock().await;
        gate.await;
        loop {
            let expiry = {
                let (mut held, now) = (lock(held), Instant::now());
                held.retain(|(_, expiry)| now < *expiry);
                let most = width.get().div_ceil(*weight);
                width.was_filled.fetch_or(held.len() + 1 >= most, Relaxed);
                match held.front().filter(|_| held.len() >= most) {
                    Some((_, expiry)) => *expiry,
                    None => {
                        *number += 1;
                        held.push_back((*number, now + *lease));
                        return Permit { number: *number, of: self.0.clone() };
                    }
                }
            };
            let _ = timeout_at(expiry, released.notified()).await;
        }
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        lock(&self.of.held).retain(|(number, _)| *number != self.number);
        self.of.released.notify_one();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_limiter_counts_only_those_who_still_wait() {
        let limiter = Limiter::new(1, Duration::from_secs(3600));
        let first = limiter.acquire().await;
        let (mut second, mut third) = (Box::pin(limiter.acquire()), Box::pin(limiter.acquire()));
        assert!(futures::poll!(&mut second).is_pending() && futures::poll!(&mut third).is_pending());
        assert_eq!(limiter.waiting(), 2);
        drop(second);
        assert_eq!(limiter.waiting(), 1);
        drop(first);
        third.await;
        assert_eq!(limiter.waiting(), 0);
    }

    #[tokio::test]
    async fn buffered_work_follows_a_width_that_changes() {
        let (width, started) = (Width::new(2), AtomicUsize::new(0));
        let hang = async |_| {
            started.fetch_add(1, Relaxed);
            std::future::pending::<()>().await;
        };
        let mut outcomes = width.buffered((0..9).map(hang).collect());
        for size in [2, 5] {
            width.set(size);
            assert!(futures::poll!(outcomes.next()).is_pending());
            assert_eq!(started.load(Relaxed), size);
        }
    }

    #[tokio::test]
    async fn a_permit_that_is_never_returned_expires() {
        let limiter = Limiter::new(1, Duration::from_millis(10));
        let _hanging = limiter.acquire().await;
        assert!(tokio::time::timeout(Duration::from_secs(60), limiter.acquire()).await.is_ok());
    }
}
