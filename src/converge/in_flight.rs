//! One owner's requests in flight.

use std::collections::{HashSet, VecDeque};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use futures::FutureExt;
use tokio::task::JoinSet;
use tokio::time::timeout_at;

use crate::task::{Panicked, Wake, lock};

/// A run hands back after this long, so that repairs, edits and status are not kept waiting.
pub const SLICE: Duration = Duration::from_millis(200);

/// An object's key hash, and the result of the work on it.
type Finished<T> = (u64, Result<T, Panicked>);

/// Runs work for several objects at once, and never two pieces for one. What hangs is collected in a later reconcile.
pub struct InFlight<T> {
    tasks: JoinSet<()>,
    busy: HashSet<u64>,
    /// Not a channel, which would take a kilobyte of each idle owner.
    done: Arc<Mutex<VecDeque<Finished<T>>>>,
    wake: Wake,
}

impl<T: Send + 'static> InFlight<T> {
    pub fn new(wake: &Wake) -> Self {
        Self { tasks: JoinSet::new(), busy: HashSet::new(), done: Arc::default(), wake: wake.clone() }
    }

    pub fn is_busy(&self, key_hash: u64) -> bool {
        self.busy.contains(&key_hash)
    }

    pub fn is_idle(&self) -> bool {
        self.busy.is_empty()
    }

    pub fn spawn(&mut self, key_hash: u64, work: impl Future<Output = T> + Send + 'static) {
        self.busy.insert(key_hash);
        let (done, wake, work) = (self.done.clone(), self.wake.clone(), Box::pin(work));
        self.tasks.spawn(async move {
            let result = std::panic::AssertUnwindSafe(work).catch_unwind().await.map_err(|_| Panicked);
            lock(&done).push_back((key_hash, result));
            wake.notify_one();
        });
    }

    /// Waits until at most `most` pieces are running. False if the deadline came first.
    pub async fn room(&mut self, most: usize, deadline: Instant) -> bool {
        while self.tasks.len() > most {
            if timeout_at(deadline.into(), self.tasks.join_next()).await.is_err() {
                return false;
            }
        }
        Instant::now() < deadline
    }

    pub fn finished(&mut self) -> Option<Finished<T>> {
        while self.tasks.try_join_next().is_some() {}
        let mut done = lock(&self.done);
        let (key_hash, result) = done.pop_front()?;
        self.busy.remove(&key_hash);
        if self.busy.is_empty() {
            done.shrink_to_fit();
            self.busy.shrink_to_fit();
        }
        Some((key_hash, result))
    }
}
