//! One owner's requests in flight, and when to try again what failed or keeps drifting.

use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::FutureExt;
use tokio::task::JoinSet;
use tokio::time::{Instant, timeout_at};

use super::write::Failure;
use crate::backoff;
use crate::task::{Alarm, Wake, lock};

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

    pub fn is_busy(&self, slot: u64) -> bool {
        self.busy.contains(&slot)
    }

    pub fn is_idle(&self) -> bool {
        self.busy.is_empty()
    }

    pub fn spawn(&mut self, slot: u64, work: impl Future<Output = T> + Send + 'static) {
        self.busy.insert(slot);
        let (done, wake, work) = (self.done.clone(), self.wake.clone(), Box::pin(work));
        self.tasks.spawn(async move {
            let result = std::panic::AssertUnwindSafe(work).catch_unwind().await.ok();
            lock(&done).push_back((slot, result));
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
        let (slot, result) = done.pop_front()?;
        self.busy.remove(&slot);
        if self.busy.is_empty() {
            done.shrink_to_fit();
            self.busy.shrink_to_fit();
        }
        Some((slot, result))
    }
}

pub struct Setback {
    pub failure: Failure,
    pub count: u32,
    retry: Instant,
}

impl Setback {
    /// Whether the cause passes by itself so soon that it is no news.
    pub fn is_passing(&self) -> bool {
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
pub struct Setbacks(HashMap<u64, Setback>);

impl Setbacks {
    pub fn add(&mut self, slot: u64, failure: Failure) {
        let count = self.0.get(&slot).map_or(0, |earlier| earlier.count).saturating_add(1);
        let most = match &failure {
            Failure::Api(error) if error.unreachable_webhook().is_some() || error.is_conversion_failure() => {
                Duration::from_secs(4)
            }
            Failure::Api(error) if error.is_transient() => Duration::from_secs(8),
            _ => backoff::LONGEST,
        };
        self.0.insert(
            slot,
            Setback { failure, count, retry: Instant::now() + backoff::delay(count, Duration::from_millis(100), most) },
        );
    }

    pub fn get(&self, slot: u64) -> Option<&Setback> {
        self.0.get(&slot)
    }

    pub fn iter(&self) -> impl Iterator<Item = (u64, &Setback)> {
        self.0.iter().map(|(slot, setback)| (*slot, setback))
    }

    pub fn remove(&mut self, slot: u64) {
        self.0.remove(&slot);
    }

    pub fn may_try(&self, slot: u64, alarm: &mut Alarm) -> bool {
        self.0.get(&slot).is_none_or(|setback| alarm.due(setback.retry))
    }

    /// A cause may have gone. Its effect can lag, so the tries start over at a quick pace.
    pub fn hasten(&mut self) {
        let soon = Instant::now() + Duration::from_millis(200);
        for setback in self.0.values_mut() {
            (setback.retry, setback.count) = (setback.retry.min(soon), setback.count.min(4));
        }
    }
}

const FIGHT_WINDOW: Duration = Duration::from_secs(30);

struct Fight {
    repairs: u32,
    /// How many repairs are made at once.
    patience: u32,
    rival: Option<Box<str>>,
    next: Instant,
}

/// Slows the repair of objects that something keeps changing back.
#[derive(Default)]
pub struct Fights(HashMap<u64, Fight>);

impl Fights {
    /// A person gets more patience than a program.
    pub fn repaired(&mut self, slot: u64, rival: Option<Box<str>>, by_hand: bool) {
        let now = Instant::now();
        self.0.retain(|_, fight| fight.next + FIGHT_WINDOW > now);
        let repairs = self.0.get(&slot).map_or(0, |fight| fight.repairs).saturating_add(1);
        let patience = if by_hand { 10 } else { 5 };
        let pause = repairs
            .checked_sub(patience)
            .map(|over| backoff::delay(over + 1, Duration::from_secs(2), backoff::LONGEST));
        self.0.insert(slot, Fight { repairs, patience, rival, next: now + pause.unwrap_or_default() });
    }

    /// The manager that davit is yielding to for now.
    pub fn pause(&self, slot: u64, alarm: &mut Alarm) -> Option<Option<&str>> {
        let fight = self.0.get(&slot).filter(|fight| fight.repairs >= fight.patience && !alarm.due(fight.next))?;
        Some(fight.rival.as_deref())
    }
}
