//! When to try again. The caller supplies the time.

use std::time::{Duration, Instant};

/// The longest that anything waits before it is tried again.
pub const LONGEST: Duration = Duration::from_secs(60);

/// Doubles from `first` up to `most`. Jitter only shortens the delay, so `most` is a promise.
pub fn delay(failures: u32, first: Duration, most: Duration) -> Duration {
    let doubled = first.saturating_mul(1 << failures.saturating_sub(1).min(20));
    doubled.min(most).mul_f64(1.0 - fastrand::f64() / 4.0)
}

/// The earliest moment at which something has to be reconciled again.
#[derive(Clone, Copy, Debug, Default)]
pub struct Requeue(pub Option<Instant>);

impl Requeue {
    pub fn at(&mut self, moment: impl Into<Option<Instant>>) {
        self.0 = self.0.into_iter().chain(moment.into()).min();
    }

    /// Whether `moment` has come. If not, a reconcile is requested for it.
    pub fn unless_reached(&mut self, moment: Instant, now: Instant) -> bool {
        if now < moment {
            self.at(moment);
        }
        now >= moment
    }
}

/// Spaces out the tries of something that keeps failing. A new one is due at once.
#[derive(Clone, Copy, Debug, Default)]
pub struct Backoff {
    failures: u32,
    next: Option<Instant>,
}

impl Backoff {
    pub fn failures(&self) -> u32 {
        self.failures
    }

    pub fn next(&self) -> Option<Instant> {
        self.next
    }

    pub fn fail(&mut self, now: Instant, first: Duration, most: Duration) {
        self.failures = self.failures.saturating_add(1);
        self.next = Some(now + delay(self.failures, first, most));
    }

    pub fn not_before(&mut self, moment: Instant) {
        self.next = self.next.max(Some(moment));
    }

    /// The cause may have gone: tries again by `moment`, and goes on as if there had been at most `failures`.
    pub fn shorten(&mut self, moment: Instant, failures: u32) {
        self.next = self.next.map(|next| next.min(moment));
        self.failures = self.failures.min(failures);
    }

    /// Whether to try now. If not, `requeue` is set for the next try.
    pub fn is_due(&self, now: Instant, requeue: &mut Requeue) -> bool {
        self.next.is_none_or(|next| requeue.unless_reached(next, now))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    #[test]
    fn the_delay_grows_and_never_passes_its_ceiling() {
        assert!(delay(1, SECOND, LONGEST) <= SECOND);
        assert!(delay(4, SECOND, LONGEST) >= 6 * SECOND);
        assert!((45..=60).contains(&delay(u32::MAX, SECOND, LONGEST).as_secs()));
    }

    #[test]
    fn a_backoff_that_is_not_due_asks_for_a_requeue() {
        let (now, mut backoff, mut requeue) = (Instant::now(), Backoff::default(), Requeue::default());
        assert!(backoff.is_due(now, &mut requeue) && requeue.0.is_none());
        (0..9).for_each(|_| backoff.fail(now, SECOND, LONGEST));
        assert!(!backoff.is_due(now + 44 * SECOND, &mut requeue));
        assert_eq!(requeue.0, backoff.next());
        backoff.shorten(now + SECOND, 0);
        assert!(backoff.is_due(now + SECOND, &mut requeue));
        assert_eq!(backoff.failures(), 0);
    }
}
