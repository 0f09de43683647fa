//! How many requests are under way at once.

use std::time::Duration;

use crate::task::{Limiter, Permit};

/// For each lane, so that requests which hang in one lane cannot fill another.
const REQUESTS_AT_ONCE: usize = 24;
const REQUEST_LEASE: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Lane {
    /// Checks, installs, upgrades and removals, which a bundle's webhooks can stall.
    Rollouts,
    /// Writes of status and of stored revisions.
    Records,
    /// Repairs, their reads, and the dry runs that look for drift.
    Urgent,
}

pub struct Traffic {
    rollouts: Limiter,
    records: Limiter,
    urgent: Limiter,
}

impl Traffic {
    pub fn new() -> Self {
        let limiter = || Limiter::new(REQUESTS_AT_ONCE, REQUEST_LEASE);
        Self { rollouts: limiter(), records: limiter(), urgent: limiter() }
    }

    pub async fn acquire(&self, lane: Lane) -> Permit {
        let limiter = match lane {
            Lane::Rollouts => &self.rollouts,
            Lane::Records => &self.records,
            Lane::Urgent => &self.urgent,
        };
        limiter.acquire().await
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[tokio::test]
    async fn a_full_lane_leaves_the_others_free() {
        let traffic = Traffic::new();
        let fill = |lane| {
            Vec::from_iter(std::iter::from_fn(|| tokio::task::unconstrained(traffic.acquire(lane)).now_or_never()))
        };
        let permits = [Lane::Rollouts, Lane::Records, Lane::Urgent].map(fill);
        assert_eq!(permits.each_ref().map(Vec::len), [REQUESTS_AT_ONCE; 3]);
    }
}
