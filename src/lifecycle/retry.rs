//! When to try again a request that failed, and to check again what is held.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use super::context::ReconcileContext;
use crate::backoff::{self, Backoff};
use crate::cluster::{ApiError, Topic};

const FIRST_RETRY: Duration = Duration::from_millis(100);
const FIRST_RECHECK: Duration = Duration::from_millis(500);
/// Keeps a watched change within the promised ten seconds, however expensive the check.
const LONGEST_REST: Duration = Duration::from_secs(5);

/// A request's backoff, and the error behind it.
#[derive(Default)]
pub struct Retry {
    pub backoff: Backoff,
    pub error: Option<ApiError>,
}

impl Retry {
    pub fn record<T>(&mut self, outcome: Result<T, ApiError>, now: Instant) -> Option<T> {
        match outcome {
            Ok(value) => {
                *self = Self::default();
                Some(value)
            }
            Err(error) => {
                self.backoff.fail(now, FIRST_RETRY, error.longest_backoff());
                self.error = Some(error);
                None
            }
        }
    }
}

/// Schedules the checks of something that is held: soon after a watched change, and by backoff besides.
#[derive(Default)]
pub struct Recheck {
    pub topics: BTreeSet<Topic>,
    backoff: Backoff,
    /// A busy kind must not keep an expensive check running all the time, so none comes before this.
    rests_until: Option<Instant>,
    /// A topic has changed since the last check began.
    is_stale: bool,
}

impl Recheck {
    pub fn observe(&mut self, cx: &ReconcileContext<'_>) {
        self.is_stale |= cx.has_fired(&self.topics);
    }

    /// The first rechecks for new topics come quickly, since a change may have slipped in before their watches began.
    pub fn schedule(&mut self, topics: BTreeSet<Topic>, took: Duration, now: Instant) {
        if topics != self.topics {
            (self.topics, self.backoff) = (topics, Backoff::default());
        }
        let rest = (took * 4).clamp(FIRST_RECHECK, backoff::LONGEST);
        self.backoff.fail(now, FIRST_RECHECK, backoff::LONGEST);
        self.backoff.not_before(now + rest);
        self.rests_until = Some(now + rest.min(LONGEST_REST));
    }

    /// Makes the next check due at once.
    pub fn start_over(&mut self) {
        self.backoff = Backoff::default();
    }

    pub fn is_scheduled(&self) -> bool {
        self.backoff.next().is_some()
    }

    pub fn is_due(&mut self, cx: &mut ReconcileContext<'_>) -> bool {
        if std::mem::take(&mut self.is_stale) {
            self.backoff.shorten(self.rests_until.unwrap_or(cx.now), 0);
        }
        cx.is_due(&self.backoff)
    }
}
