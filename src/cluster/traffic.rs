//! When a request may be sent.

use std::time::Duration;

use crate::task::{Limiter, Permit};

/// Of each lane, so that requests which hang in one cannot fill another.
const REQUESTS_AT_ONCE: usize = 24;
const REQUEST_LEASE: Duration = Duration::from_secs(1);
/// More would only queue up inside a busy API server, where a repair cannot overtake them.
const PACED_AT_ONCE: usize = 4;
/// So short that the pace allows 100 requests a second however slow the replies are.
const PACED_LEASE: Duration = Duration::from_millis(40);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Lane {
    /// Checks, installs, upgrades and removals, which a bundle's webhooks can stall.
    Rollouts,
    /// Writes of status and of stored revisions.
    Records,
    /// Repairs, their reads, and the dry runs that look for drift. Never paced.
    Urgent,
}

pub struct Traffic {
    rollouts: Limiter,
    records: Limiter,
    urgent: Limiter,
    pace: Option<Limiter>,
}

impl Traffic {
    pub fn new() -> Self {
        let limiter = || Limiter::new(REQUESTS_AT_ONCE, REQUEST_LEASE);
        Self { rollouts: limiter(), records: limiter(), urgent: limiter(), pace: None }
    }

    pub fn paced() -> Self {
        Self { pace: Some(Limiter::new(PACED_AT_ONCE, PACED_LEASE)), ..Self::new() }
    }

    pub async fn acquire(&self, lane: Lane) -> (Permit, Option<Permit>) {
        let (limiter, pace) = match lane {
            Lane::Rollouts => (&self.rollouts, self.pace.as_ref()),
            Lane::Records => (&self.records, self.pace.as_ref()),
            Lane::Urgent => (&self.urgent, None),
        };
        // In this order, the backlog of one lane stays out of the queue that both share.
        let permit = limiter.acquire().await;
        match pace {
            Some(pace) => (permit, Some(pace.acquire().await)),
            None => (permit, None),
        }
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    /// No seat expires meanwhile, since the test's only thread is never given up.
    fn fill(traffic: &Traffic, lane: Lane) -> Vec<(Permit, Option<Permit>)> {
        std::iter::from_fn(|| tokio::task::unconstrained(traffic.acquire(lane)).now_or_never()).collect()
    }

    #[tokio::test]
    async fn rollouts_and_records_share_a_pace_that_repairs_ignore() {
        let traffic = Traffic::paced();
        let permits = [Lane::Rollouts, Lane::Records, Lane::Urgent].map(|lane| fill(&traffic, lane));
        assert_eq!(permits.each_ref().map(Vec::len), [PACED_AT_ONCE, 0, REQUESTS_AT_ONCE]);
    }

    #[tokio::test]
    async fn a_full_lane_leaves_the_others_free() {
        let traffic = Traffic::new();
        let permits = [Lane::Rollouts, Lane::Records, Lane::Urgent].map(|lane| fill(&traffic, lane));
        assert_eq!(permits.each_ref().map(Vec::len), [REQUESTS_AT_ONCE; 3]);
    }

    #[tokio::test]
    async fn requests_that_hang_give_up_their_turn() {
        let traffic = Traffic::paced();
        let _hanging = fill(&traffic, Lane::Rollouts);
        assert!(tokio::time::timeout(Duration::from_secs(60), traffic.acquire(Lane::Records)).await.is_ok());
    }
}
