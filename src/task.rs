//! Small helpers for concurrent code.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tokio::sync::{Notify, oneshot};
use tokio::task::JoinHandle;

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
