//! Bytes that concurrent work shares, with a queue in which short and small work goes first.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use tokio::sync::Notify;

use crate::task::lock;

/// Work has a level, which starts at zero and rises as it proves slow. Work of level zero that takes few bytes is
/// small, and part of the pool is reserved for it.
#[derive(Clone)]
pub struct Pool(Arc<Mutex<State>>);

struct State {
    capacity: u64,
    reserved: u64,
    small_bytes: u64,
    used: u64,
    used_by_large: u64,
    /// Only the first may take its share, so that a large share is not passed over forever by equal ones.
    queue: BTreeMap<Turn, Arc<Notify>>,
    arrivals: u64,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Turn {
    level: u8,
    /// The number of bits in the size.
    magnitude: u32,
    arrival: u64,
}

#[derive(Clone, Copy, Default)]
struct Claim {
    bytes: u64,
    level: u8,
}

/// Given back on drop.
pub struct Share {
    pool: Pool,
    claim: Claim,
}

/// Leaves the queue on drop, and so when the wait is cancelled too.
struct Waiting<'a>(&'a Pool, Turn);

impl State {
    fn large_part(&self, Claim { bytes, level }: Claim) -> u64 {
        if level > 0 || bytes > self.small_bytes { bytes } else { 0 }
    }

    /// Replaces a claim, if the new one fits.
    fn exchange(&mut self, old: Claim, new: Claim) -> bool {
        let used = self.used - old.bytes + new.bytes;
        let used_by_large = self.used_by_large - self.large_part(old) + self.large_part(new);
        let fits = used <= self.capacity && used_by_large <= self.capacity - self.reserved;
        if fits {
            (self.used, self.used_by_large) = (used, used_by_large);
        }
        fits
    }

    fn wake_first(&self) {
        self.queue.values().take(1).for_each(|waiter| waiter.notify_one());
    }
}

impl Pool {
    pub fn new(capacity: u64, reserved: u64, small_bytes: u64) -> Self {
        let (used, used_by_large, queue, arrivals) = Default::default();
        Self(Arc::new(Mutex::new(State { capacity, reserved, small_bytes, used, used_by_large, queue, arrivals })))
    }

    /// The largest share. Whoever asks for more gets this much.
    pub fn largest(&self) -> u64 {
        let state = lock(&self.0);
        state.capacity - state.reserved
    }

    /// `None` if it would have to wait.
    pub fn try_take(&self, bytes: u64, level: u8) -> Option<Share> {
        let (claim, mut state) = (self.claim(bytes, level), lock(&self.0));
        let is_first = state.queue.keys().next().is_none_or(|first| claim.turn(u64::MAX) < *first);
        (is_first && state.exchange(Claim::default(), claim)).then(|| Share { pool: self.clone(), claim })
    }

    /// The caller must hold no other share of this pool.
    pub async fn take(&self, bytes: u64, level: u8) -> Share {
        let (claim, bell) = (self.claim(bytes, level), Arc::new(Notify::new()));
        let waiting = {
            let mut state = lock(&self.0);
            state.arrivals += 1;
            let turn = claim.turn(state.arrivals);
            state.queue.insert(turn, bell.clone());
            Waiting(self, turn)
        };
        while !waiting.is_served(claim) {
            bell.notified().await;
        }
        Share { pool: self.clone(), claim }
    }

    fn claim(&self, bytes: u64, level: u8) -> Claim {
        Claim { bytes: bytes.min(self.largest()), level }
    }
}

impl Claim {
    fn turn(self, arrival: u64) -> Turn {
        Turn { level: self.level, magnitude: u64::BITS - self.bytes.leading_zeros(), arrival }
    }
}

impl Waiting<'_> {
    fn is_served(&self, claim: Claim) -> bool {
        let mut state = lock(&self.0.0);
        state.queue.keys().next() == Some(&self.1) && state.exchange(Claim::default(), claim)
    }
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        let mut state = lock(&self.0.0);
        state.queue.remove(&self.1);
        state.wake_first();
    }
}

impl Share {
    pub fn bytes(&self) -> u64 {
        self.claim.bytes
    }

    pub fn level(&self) -> u8 {
        self.claim.level
    }

    pub fn pool(&self) -> &Pool {
        &self.pool
    }

    /// False if that much is not free. Work that has begun goes before the queue.
    pub fn grow_to(&mut self, bytes: u64) -> bool {
        self.change(Claim { bytes, ..self.claim })
    }

    /// Goes on at the next level. False if quicker work waits, or that level has no room.
    pub fn step_back(&mut self) -> bool {
        let is_wanted = lock(&self.pool.0).queue.keys().next().is_some_and(|first| first.level <= self.claim.level);
        !is_wanted && self.change(Claim { level: self.claim.level + 1, ..self.claim })
    }

    fn change(&mut self, claim: Claim) -> bool {
        let fits = lock(&self.pool.0).exchange(self.claim, claim);
        if fits {
            self.claim = claim;
        }
        fits
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        let mut state = lock(&self.pool.0);
        state.exchange(self.claim, Claim::default());
        state.wake_first();
    }
}

#[cfg(test)]
mod tests {
    use futures::poll;

    use super::*;

    fn pool() -> Pool {
        Pool::new(100, 20, 10)
    }

    #[tokio::test]
    async fn large_and_slow_work_leaves_the_reserved_part_alone() {
        let pool = pool();
        let huge = pool.take(1000, 0).await;
        assert_eq!(huge.bytes(), 80);
        let mut next = Box::pin(pool.take(11, 0));
        assert!(poll!(&mut next).is_pending());
        assert!(pool.try_take(1, 1).is_none());

        let mut small = pool.try_take(5, 0).unwrap();
        assert!(small.grow_to(10) && !small.grow_to(11));
        drop(huge);
        assert_eq!(next.await.bytes(), 11);
    }

    #[tokio::test]
    async fn the_queue_goes_by_level_then_size_then_arrival() {
        let pool = pool();
        let mut running = pool.take(80, 0).await;
        let mut queue =
            Vec::from([(41, 1), (80, 0), (50, 0), (45, 0)].map(|(bytes, level)| Box::pin(pool.take(bytes, level))));
        for waiter in &mut queue {
            assert!(poll!(waiter).is_pending());
        }
        for expected in [50, 45, 80, 41] {
            drop(running);
            let (share, _, rest) = futures::future::select_all(queue).await;
            assert_eq!(share.bytes(), expected);
            (running, queue) = (share, rest);
        }
    }

    #[tokio::test]
    async fn a_cancelled_wait_lets_the_next_one_in() {
        let pool = pool();
        let _running = pool.take(40, 0).await;
        let (mut first, mut second) = (Box::pin(pool.take(80, 0)), Box::pin(pool.take(40, 1)));
        assert!(poll!(&mut first).is_pending() && poll!(&mut second).is_pending());
        drop(first);
        assert_eq!(second.await.bytes(), 40);
    }

    #[tokio::test]
    async fn slow_work_goes_on_only_while_nothing_quicker_waits() {
        let pool = pool();
        let mut running = pool.take(80, 0).await;
        let mut slower = Box::pin(pool.take(80, 1));
        assert!(poll!(&mut slower).is_pending());
        assert!(running.step_back() && !running.step_back());
        assert_eq!(running.level(), 1);
    }
}
