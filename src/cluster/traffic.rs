//! How many requests are under way at once.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::{Semaphore, SemaphorePermit};

use super::window::{USUAL, Window};
use crate::limiter::{Limiter, Permit, Width};
use crate::task::lock;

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
    lanes: [Room; 3],
    window: Mutex<Window>,
    pub width: Arc<Width>,
}

struct Room {
    /// Its permits expire.
    limiter: Limiter,
    /// The lane's part of `--max-requests`, and the permits for it, which do not expire.
    most: usize,
    cap: Semaphore,
}

/// What one owner may take of a lane, so that its hanging requests leave room for others.
pub struct Quota {
    /// Only one of its requests at a time stands in the lane's queue.
    turn: tokio::sync::Mutex<()>,
    cap: Semaphore,
}

impl Traffic {
    pub fn new(most: Option<usize>) -> Self {
        let most = most.unwrap_or(Semaphore::MAX_PERMITS);
        let (quarter, half) = (most / 4, most - most / 4 * 2);
        let window = Window::at_most(half);
        let width = Width::new(window.size);
        let room = |width: &Arc<Width>, most| Room {
            limiter: Limiter::following(width, 1, REQUEST_LEASE),
            most,
            cap: Semaphore::new(most),
        };
        let lanes = [room(&width, half), room(&width, quarter), room(&Width::new(2 * USUAL), quarter)];
        Self { lanes, window: Mutex::new(window), width }
    }

    pub fn quota(&self, lane: Lane) -> Quota {
        Quota { turn: Default::default(), cap: Semaphore::new(self.lanes[lane as usize].most.div_ceil(2)) }
    }

    pub async fn acquire<'a>(
        &'a self,
        lane: Lane,
        quota: Option<&'a Quota>,
    ) -> ([Option<SemaphorePermit<'a>>; 2], Permit) {
        let (own, _turn) = match quota {
            Some(quota) => (quota.cap.acquire().await.ok(), Some(quota.turn.lock().await)),
            None => (None, None),
        };
        let room = &self.lanes[lane as usize];
        ([own, room.cap.acquire().await.ok()], room.limiter.acquire().await)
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
            Vec::from_iter(std::iter::from_fn(|| {
                tokio::task::unconstrained(traffic.acquire(lane, None)).now_or_never()
            }))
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

    #[tokio::test]
    async fn one_owner_takes_half_of_a_capped_lane() {
        let traffic = Traffic::new(Some(16));
        let quota = traffic.quota(Lane::Rollouts);
        let held = Vec::from_iter(std::iter::from_fn(|| traffic.acquire(Lane::Rollouts, Some(&quota)).now_or_never()));
        assert_eq!((held.len(), room(&traffic)[0]), (4, 4));
    }

    #[tokio::test]
    async fn a_newcomer_waits_for_one_request_of_an_owner_with_a_backlog() {
        let traffic = Traffic::new(None);
        let [busy, new] = [(); 2].map(|()| traffic.quota(Lane::Rollouts));
        let ask = |quota| Box::pin(traffic.acquire(Lane::Rollouts, Some(quota)));
        let mut held = futures::future::join_all((0..USUAL).map(|_| ask(&busy))).await;
        let mut waiting = [&busy, &busy, &busy, &new].map(ask);
        for request in &mut waiting {
            let _ = futures::poll!(request);
        }
        held.truncate(USUAL - 2);
        let [first, _, _, newcomer] = &mut waiting;
        let served = futures::future::join(first, newcomer);
        assert!(tokio::time::timeout(Duration::from_secs(60), served).await.is_ok());
    }
}
