//! One owner's requests in flight, and when to try again what failed or keeps drifting.

use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::FutureExt;
use tokio::task::JoinSet;
use tokio::time::{Instant, timeout_at};

use super::write::Failure;
use crate::backoff;
use crate::task::{Requeue, Wake, lock};

/// A slot and its result; `None` if the work panicked.
type Finished<T> = (u64, Option<T>);

/// Runs work for several objects at once, and never two pieces for one. What hangs is collected in a later pass.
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
            let result = std::panic::AssertUnwindSafe(work).catch_unwind().await.ok();
            lock(&done).push_back((key_hash, result));
            wake.notify_one();
        });
    }

    /// Waits until at most `most` pieces are running. False if the deadline came first.
    pub async fn room(&mut self, most: usize, deadline: Instant) -> bool {
        while self.tasks.len() > most {
            if timeout_at(deadline, self.tasks.join_next()).await.is_err() {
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

pub struct FailureBackoff {
    pub failure: Failure,
    pub count: u32,
    retry: Instant,
}

impl FailureBackoff {
    /// Whether the cause passes by itself so soon that it is no news.
    pub fn is_transient(&self) -> bool {
        match &self.failure {
            Failure::Terminating(_) | Failure::Recreating => true,
            Failure::Unserved(_) => self.count < 8,
            Failure::Api(error) if error.unreachable_webhook().is_some() || error.is_conversion_failure() => {
                self.count < 6
            }
            // A new account, role or namespace takes a moment to reach the admission plugins.
            Failure::Api(error) => (error.is_transient() || matches!(error.code, 403 | 404)) && self.count < 4,
            Failure::Conflict(_) | Failure::Olm(_) | Failure::Immutable(..) => false,
        }
    }
}

#[derive(Default)]
pub struct Failures(HashMap<u64, FailureBackoff>);

impl Failures {
    pub fn add(&mut self, key_hash: u64, failure: Failure) {
        let count = self.0.get(&key_hash).map_or(0, |earlier| earlier.count).saturating_add(1);
        let most = match &failure {
            Failure::Api(error) if error.unreachable_webhook().is_some() || error.is_conversion_failure() => {
                Duration::from_secs(4)
            }
            Failure::Api(error) if error.is_transient() => Duration::from_secs(8),
            _ => backoff::LONGEST,
        };
        self.0.insert(
            key_hash,
            FailureBackoff {
                failure,
                count,
                retry: Instant::now() + backoff::delay(count, Duration::from_millis(100), most),
            },
        );
    }

    pub fn get(&self, key_hash: u64) -> Option<&FailureBackoff> {
        self.0.get(&key_hash)
    }

    pub fn iter(&self) -> impl Iterator<Item = (u64, &FailureBackoff)> {
        self.0.iter().map(|(key_hash, backoff)| (*key_hash, backoff))
    }

    pub fn remove(&mut self, key_hash: u64) {
        self.0.remove(&key_hash);
    }

    pub fn may_try(&self, key_hash: u64, requeue: &mut Requeue) -> bool {
        self.0.get(&key_hash).is_none_or(|backoff| requeue.due(backoff.retry))
    }

    /// A cause may have gone. Its effect can lag, so the tries start over at a quick pace.
    pub fn reset_backoff(&mut self) {
        let soon = Instant::now() + Duration::from_millis(200);
        for backoff in self.0.values_mut() {
            (backoff.retry, backoff.count) = (backoff.retry.min(soon), backoff.count.min(4));
        }
    }
}

const CONFLICT_WINDOW: Duration = Duration::from_secs(30);

struct Conflict {
    repairs: u32,
    /// How many repairs are made at once.
    patience: u32,
    other_manager: Option<Box<str>>,
    next: Instant,
}

/// Slows the repair of objects that something keeps changing back.
#[derive(Default)]
pub struct Conflicts(HashMap<u64, Conflict>);

impl Conflicts {
    /// A person gets more patience than a program.
    pub fn repaired(&mut self, key_hash: u64, other_manager: Option<Box<str>>, by_hand: bool) {
        let now = Instant::now();
        self.0.retain(|_, conflict| conflict.next + CONFLICT_WINDOW > now);
        let repairs = self.0.get(&key_hash).map_or(0, |conflict| conflict.repairs).saturating_add(1);
        let patience = if by_hand { 10 } else { 5 };
        let pause = repairs
            .checked_sub(patience)
            .map(|over| backoff::delay(over + 1, Duration::from_secs(2), backoff::LONGEST));
        self.0.insert(key_hash, Conflict { repairs, patience, other_manager, next: now + pause.unwrap_or_default() });
    }

    /// The manager that davit is yielding to for now.
    pub fn pause(&self, key_hash: u64, requeue: &mut Requeue) -> Option<Option<&str>> {
        let conflict = self
            .0
            .get(&key_hash)
            .filter(|conflict| conflict.repairs >= conflict.patience && !requeue.due(conflict.next))?;
        Some(conflict.other_manager.as_deref())
    }
}
