//! When a request may be sent.

use std::time::Duration;

use crate::task::{Gate, Seat};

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
    rollouts: Gate,
    records: Gate,
    urgent: Gate,
    pace: Option<Gate>,
}

impl Traffic {
    pub fn new() -> Self {
        let gate = || Gate::new(REQUESTS_AT_ONCE, REQUEST_LEASE);
        Self { rollouts: gate(), records: gate(), urgent: gate(), pace: None }
    }

    pub fn paced() -> Self {
        Self { pace: Some(Gate::new(PACED_AT_ONCE, PACED_LEASE)), ..Self::new() }
    }

    pub async fn enter(&self, lane: Lane) -> (Seat, Option<Seat>) {
        let (gate, pace) = match lane {
            Lane::Rollouts => (&self.rollouts, self.pace.as_ref()),
            Lane::Records => (&self.records, self.pace.as_ref()),
            Lane::Urgent => (&self.urgent, None),
        };
        // In this order, the backlog of one lane stays out of the queue that both share.
        let seat = gate.enter().await;
        match pace {
            Some(pace) => (seat, Some(pace.enter().await)),
            None => (seat, None),
        }
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    /// No seat expires meanwhile, since the test's only thread is never given up.
    fn fill(traffic: &Traffic, lane: Lane) -> Vec<(Seat, Option<Seat>)> {
        std::iter::from_fn(|| tokio::task::unconstrained(traffic.enter(lane)).now_or_never()).collect()
    }

    #[tokio::test]
    async fn rollouts_and_records_share_a_pace_that_repairs_ignore() {
        let traffic = Traffic::paced();
        let seats = [Lane::Rollouts, Lane::Records, Lane::Urgent].map(|lane| fill(&traffic, lane));
        assert_eq!(seats.each_ref().map(Vec::len), [PACED_AT_ONCE, 0, REQUESTS_AT_ONCE]);
    }

    #[tokio::test]
    async fn a_full_lane_leaves_the_others_free() {
        let traffic = Traffic::new();
        let seats = [Lane::Rollouts, Lane::Records, Lane::Urgent].map(|lane| fill(&traffic, lane));
        assert_eq!(seats.each_ref().map(Vec::len), [REQUESTS_AT_ONCE; 3]);
    }

    #[tokio::test]
    async fn requests_that_hang_give_up_their_turn() {
        let traffic = Traffic::paced();
        let _hanging = fill(&traffic, Lane::Rollouts);
        assert!(tokio::time::timeout(Duration::from_secs(60), traffic.enter(Lane::Records)).await.is_ok());
    }
}
