//! When to try again what failed, and to check again what is held.

use std::collections::BTreeSet;
use std::time::Duration;

use tokio::time::Instant;

use super::Context;
use crate::backoff;
use crate::cluster::{ApiError, Subscription, Topic};
use crate::task::{Requeue, Wake};

const FIRST_RECHECK: Duration = Duration::from_millis(500);

/// Spaces out the tries of a step that fails.
#[derive(Default)]
pub struct Retry {
    failures: u32,
    next: Option<Instant>,
    pub error: Option<ApiError>,
}

impl Retry {
    pub fn is_due(&self, requeue: &mut Requeue) -> bool {
        self.next.is_none_or(|next| requeue.due(next))
    }

    pub fn note<T>(&mut self, outcome: Result<T, ApiError>, requeue: &mut Requeue) -> Option<T> {
        match outcome {
            Ok(value) => {
                *self = Self::default();
                Some(value)
            }
            Err(error) => {
                self.failures = self.failures.saturating_add(1);
                let most = if error.is_transient() { Duration::from_secs(8) } else { backoff::LONGEST };
                self.next = Some(Instant::now() + backoff::delay(self.failures, Duration::from_millis(100), most));
                requeue.at(self.next);
                self.error = Some(error);
                None
            }
        }
    }
}

/// Schedules the checks of something that is held: soon after a watched change, and by backoff besides.
#[derive(Default)]
pub struct Recheck {
    subscription: Option<Subscription>,
    topics: BTreeSet<Topic>,
    checks: u32,
    /// `None` before the first check.
    next: Option<Instant>,
    earliest: Option<Instant>,
}

impl Recheck {
    /// The first rechecks come quickly, since a change may have slipped in before its watch began.
    pub fn after(&mut self, context: &Context, topics: &BTreeSet<Topic>, took: Duration, wake: &Wake) {
        if *topics != self.topics {
            self.subscription = Some(context.shared.cluster.signals.subscribe(topics, wake));
            (self.topics, self.checks) = (topics.clone(), 0);
        }
        self.checks = self.checks.saturating_add(1);
        let now = Instant::now();
        // A busy kind must not keep an expensive check running all the time.
        let rest = (took * 4).clamp(FIRST_RECHECK, backoff::LONGEST);
        self.earliest = Some(now + rest.min(Duration::from_secs(5)));
        self.next = Some(now + backoff::delay(self.checks, FIRST_RECHECK, backoff::LONGEST).max(rest));
    }

    /// As [`Self::after`], for a check that ended without a verdict.
    pub fn after_failure(&mut self, context: &Context, took: Duration, wake: &Wake) {
        self.after(context, &self.topics.clone(), took, wake);
    }

    /// Makes the next check due at once.
    pub fn start_over(&mut self) {
        (self.next, self.checks) = (None, 0);
    }

    pub fn is_scheduled(&self) -> bool {
        self.next.is_some()
    }

    pub fn is_due(&mut self, requeue: &mut Requeue) -> bool {
        if self.subscription.as_ref().is_some_and(Subscription::fired) {
            (self.next, self.checks) = (self.earliest, 0);
        }
        self.next.is_none_or(|next| requeue.due(next))
    }
}
