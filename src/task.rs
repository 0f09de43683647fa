//! Small helpers for concurrent code.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::sync::{Notify, oneshot};
use tokio::task::JoinHandle;
use tokio::time::{Instant, timeout_at};

/// Tells one worker that it has something to look at.
pub type Wake = Arc<Notify>;

/// A spawned task that ends when its owner drops it.
pub struct Task<T = ()>(JoinHandle<T>);

impl<T: Send + 'static> Task<T> {
    pub fn spawn(work: impl Future<Output = T> + Send + 'static) -> Self {
        Self(tokio::spawn(work))
    }
}

impl<T> Drop for Task<T> {
    fn drop(&mut self) {
        self.0.abort();
    }
}

/// A panic under one worker's lock must not spread to the others.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Work in the background that wakes its owner when it is done.
pub struct Job<T> {
    outcome: oneshot::Receiver<T>,
    _task: Task,
}

impl<T: Send + 'static> Job<T> {
    pub fn spawn(wake: &Wake, work: impl Future<Output = T> + Send + 'static) -> Self {
        /// Wakes the owner when dropped, and so after a panic too.
        struct Bell(Wake);
        impl Drop for Bell {
            fn drop(&mut self) {
                self.0.notify_one();
            }
        }
        let (sender, outcome) = oneshot::channel();
        // Boxed, since an async block has room for a future twice: as it was captured, and while it is awaited.
        let (bell, work) = (Bell(wake.clone()), Box::pin(work));
        let task = Task::spawn(async move {
            let _bell = bell;
            let sender = sender;
            let _ = sender.send(work.await);
        });
        Self { outcome, _task: task }
    }

    /// Empties the slot if its job has ended.
    pub fn finished(slot: &mut Option<Self>) -> Option<Result<T, Panicked>> {
        let outcome = match slot.as_mut()?.outcome.try_recv() {
            Err(oneshot::error::TryRecvError::Empty) => return None,
            outcome => outcome.map_err(|_| Panicked),
        };
        *slot = None;
        Some(outcome)
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Panicked;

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
}

/// Limits how much runs at once, first come first served. A permit expires, so that work which hangs delays no other
/// work for long.
#[derive(Clone)]
pub struct Limiter(Arc<Permits>);

struct Permits {
    width: Arc<Width>,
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
        Self::following(&Width::new(most), lease)
    }

    pub fn following(width: &Arc<Width>, lease: Duration) -> Self {
        let (held, queue, released, waiters) = Default::default();
        Self(Arc::new(Permits { width: width.clone(), lease, held, queue, released, waiters }))
    }

    pub fn waiting(&self) -> usize {
        Arc::weak_count(&self.0.waiters)
    }

    pub async fn acquire(&self) -> Permit {
        let Permits { width, lease, held, queue, released, waiters } = &*self.0;
        let _waiting = Arc::downgrade(waiters);
        let mut number = queue.lock().await;
        loop {
            let expiry = {
                let (mut held, now) = (lock(held), Instant::now());
                held.retain(|(_, expiry)| now < *expiry);
                let most = width.get();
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
    async fn a_permit_that_is_never_returned_expires() {
        let limiter = Limiter::new(1, Duration::from_millis(10));
        let _hanging = limiter.acquire().await;
        assert!(tokio::time::timeout(Duration::from_secs(60), limiter.acquire()).await.is_ok());
    }
}
