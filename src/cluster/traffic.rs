//! How many requests are under way at once.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::{Semaphore, SemaphorePermit};

use super::window::{USUAL, Window};
use crate::task::{Limiter, Permit, Width, lock};

const REQUEST_LEASE: Duration = Duration::from_secs(1);

/// Each has room of its own, so that requests which hang in one lane cannot fill another.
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
    /// For each lane: its limiter, whose permits expire, and its share of `--max-requests`, whose permits do not.
    lanes: [(Limiter, Semaphore); 3],
    window: Mutex<Window>,
    pub width: Arc<Width>,
}

impl Traffic {
    pub fn new(most: Option<usize>) -> Self {
        let (width, most) = (Width::new(USUAL), most.unwrap_or(Semaphore::MAX_PERMITS));
        let lane = |width: &Arc<Width>, share| (Limiter::following(width, REQUEST_LEASE), Semaphore::new(share));
        let lanes = [lane(&width, most - most / 4 * 2), lane(&width, most / 4), lane(&Width::new(2 * USUAL), most / 4)];
        Self { lanes, window: Mutex::new(Window::new()), width }
    }

    pub async fn acquire(&self, lane: Lane) -> (Permit, Option<SemaphorePermit<'_>>) {
        let (limiter, cap) = &self.lanes[lane as usize];
        (limiter.acquire().await, cap.acquire().await.ok())
    }

    pub fn replied(&self, latency: Duration, is_throttled: bool) {
        let mut window = lock(&self.window);
        if is_throttled {
            window.throttled();
        }
        window.replied(latency, || self.width.take_filled());
        self.width.set(window.size);
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    fn room(traffic: &Traffic) -> [usize; 3] {
        let fill = |lane| {
            Vec::from_iter(std::iter::from_fn(|| tokio::task::unconstrained(traffic.acquire(lane)).now_or_never()))
        };
        [Lane::Rollouts, Lane::Records, Lane::Urgent].map(fill).each_ref().map(Vec::len)
    }

    #[tokio::test]
    async fn a_full_lane_leaves_the_others_free_and_throttling_spares_repairs() {
        let traffic = Traffic::new(None);
        assert_eq!(room(&traffic), [16, 16, 32]);
        traffic.replied(Duration::ZERO, true);
        assert_eq!(room(&traffic), [8, 8, 32]);
    }

    #[tokio::test]
    async fn a_cap_is_shared_among_the_lanes() {
        assert_eq!(room(&Traffic::new(Some(11))), [7, 2, 2]);
    }
}
