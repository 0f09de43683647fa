//! Small helpers for concurrent code.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::sync::{Semaphore, oneshot};
use tokio::task::JoinHandle;
use tokio::time::Instant;

/// Tells one worker that it has something to look at.
pub type Wake = Arc<tokio::sync::Notify>;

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
        /// Dropped on a panic too.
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

    /// Empties the slot if its job has ended. The inner `None` means that it panicked.
    pub fn finished(slot: &mut Option<Self>) -> Option<Option<T>> {
        let outcome = match slot.as_mut()?.outcome.try_recv() {
            Err(oneshot::error::TryRecvError::Empty) => return None,
            outcome => outcome.ok(),
        };
        *slot = None;
        Some(outcome)
    }
}

/// Limits how much runs at once. A seat expires, so that whatever hangs in it delays no one for long.
#[derive(Clone)]
pub struct Limiter {
    permits: Arc<Semaphore>,
    lease: Duration,
    /// Everyone who waits holds a weak reference to it.
    queue: Arc<()>,
}

pub struct Permit {
    _holder: Task,
}

impl Limiter {
    pub fn new(permits: usize, lease: Duration) -> Self {
        Self { permits: Arc::new(Semaphore::new(permits)), lease, queue: Arc::default() }
    }

    pub fn waiting(&self) -> usize {
        Arc::weak_count(&self.queue)
    }

    pub async fn acquire(&self) -> Permit {
        let _waiting = Arc::downgrade(&self.queue);
        let (permit, lease) = (self.permits.clone().acquire_owned().await, self.lease);
        let holder = Task::spawn(async move {
            tokio::time::sleep(lease).await;
            drop(permit);
        });
        Permit { _holder: holder }
    }
}

/// The earliest moment at which something has to be looked at again.
#[derive(Clone, Copy, Debug, Default)]
pub struct Requeue(pub Option<Instant>);

impl Requeue {
    pub fn at(&mut self, moment: impl Into<Option<Instant>>) {
        self.0 = self.0.into_iter().chain(moment.into()).min();
    }

    /// Whether the moment has come. If not, the alarm is set for it.
    pub fn due(&mut self, moment: Instant) -> bool {
        let due = moment <= Instant::now();
        if !due {
            self.at(moment);
        }
        due
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_gate_counts_those_who_wait_and_not_those_who_sit_or_gave_up() {
        let limiter = Limiter::new(1, Duration::from_secs(3600));
        let _permit = limiter.acquire().await;
        let mut second = Box::pin(limiter.acquire());
        assert!(futures::poll!(&mut second).is_pending());
        assert_eq!(limiter.waiting(), 1);
        drop(second);
        assert_eq!(limiter.waiting(), 0);
    }
}
