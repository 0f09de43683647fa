//! Holds the work on one thread to its share of a pool.
//!
//! The allocator counts what the thread holds, and the work calls [`check`] wherever it grows. Work that cannot get more
//! is interrupted, and starts over once a larger share is free. Outside [`within`], everything is allowed.

use std::cell::RefCell;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use super::allocator;
use super::pool::Share;

/// The time after which work leaves each level. Few steps, so that little is done twice.
const PATIENCE: [Duration; 3] = [Duration::from_secs(1), Duration::from_secs(4), Duration::from_secs(16)];
/// Work starts over with this many times the amount at which it ran short.
const GROWTH: u64 = 2;
/// After work that held this much, the allocator's free pages go back to the system, since a program cannot reuse them.
const WORTH_TRIMMING: u64 = 8 << 20;

thread_local!(static CURRENT: RefCell<Option<Allowance>> = const { RefCell::new(None) });

struct Allowance {
    share: Share,
    largest: u64,
    /// The allocator's count when the work began.
    start: isize,
    peak: u64,
    is_cancelled: Arc<AtomicBool>,
    again: Option<Demand>,
}

/// What work queues for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Demand {
    pub bytes: u64,
    pub level: u8,
}

#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub enum Stop {
    #[error(
        "rendering needs more than {0} MiB of memory; make the bundle smaller, or raise the controller's memory limit \
         (--memory-limit-mib)"
    )]
    Exceeded(u64),
    /// What the work returns after this is discarded.
    #[error("rendering was interrupted")]
    Interrupted,
}

pub enum Attempt<T> {
    /// With the level that it reached.
    Done(T, u8),
    Again(Demand),
}

/// Ends the allowance on drop, and so after a panic too.
struct Scope;

impl Drop for Scope {
    fn drop(&mut self) {
        if let Some(_allowance) = CURRENT.take().filter(|allowance| allowance.peak >= WORTH_TRIMMING) {
            allocator::trim();
        }
    }
}

/// Runs `work` on this thread, and only then gives the share back.
pub fn within<T>(share: Share, is_cancelled: Arc<AtomicBool>, work: impl FnOnce() -> T) -> Attempt<T> {
    let (largest, start) = (share.pool().largest(), allocator::held());
    CURRENT.set(Some(Allowance { share, largest, start, peak: 0, is_cancelled, again: None }));
    let _scope = Scope;
    let outcome = work();
    match with(|allowance| (allowance.again, allowance.share.level())).unwrap_or_default() {
        (Some(demand), _) => Attempt::Again(demand),
        (None, level) => Attempt::Done(outcome, level),
    }
}

fn with<T>(look: impl FnOnce(&mut Allowance) -> T) -> Option<T> {
    CURRENT.with_borrow_mut(|current| current.as_mut().map(look))
}

/// Makes sure that the share covers what this thread holds.
pub fn check() -> Result<(), Stop> {
    check_with(0)
}

/// The same with `more` bytes, which are about to be allocated or are held elsewhere.
pub fn check_with(more: u64) -> Result<(), Stop> {
    with(|allowance| allowance.cover(more)).unwrap_or(Ok(()))
}

/// Makes way for quicker work, once a program has been busy for long.
pub fn check_time(busy: Duration) -> Result<(), Stop> {
    with(|allowance| allowance.pace(busy)).unwrap_or(Ok(()))
}

/// The most that [`check_with`] could grant.
pub fn most_left() -> Option<u64> {
    with(|allowance| allowance.largest.saturating_sub(allowance.held()))
}

impl Allowance {
    fn held(&self) -> u64 {
        u64::try_from(allocator::held().wrapping_sub(self.start)).unwrap_or(0)
    }

    fn cover(&mut self, more: u64) -> Result<(), Stop> {
        if self.again.is_some() || self.is_cancelled.load(Relaxed) {
            return Err(Stop::Interrupted);
        }
        let held = self.held();
        self.peak = self.peak.max(held);
        let needed = held.saturating_add(more);
        if needed > self.largest {
            return Err(Stop::Exceeded(self.largest >> 20));
        }
        if needed <= self.share.bytes() || self.share.grow_to((needed + needed / 16).min(self.largest)) {
            return Ok(());
        }
        self.interrupt(Demand { bytes: GROWTH * needed, level: self.share.level() })
    }

    fn pace(&mut self, busy: Duration) -> Result<(), Stop> {
        let level = self.share.level();
        if PATIENCE.get(usize::from(level)).is_none_or(|patience| busy < *patience) || self.share.step_back() {
            return Ok(());
        }
        self.interrupt(Demand { bytes: self.share.bytes(), level: level + 1 })
    }

    fn interrupt(&mut self, again: Demand) -> Result<(), Stop> {
        self.again.get_or_insert(again);
        Err(Stop::Interrupted)
    }
}

#[cfg(test)]
mod tests {
    use std::hint::black_box;

    use super::*;
    use crate::memory::Pool;

    const MIB: u64 = 1 << 20;

    fn attempt<T>(pool: &Pool, work: impl FnOnce() -> T) -> Result<T, Demand> {
        match within(pool.try_take(0, 0).unwrap(), Arc::default(), work) {
            Attempt::Done(outcome, _) => Ok(outcome),
            Attempt::Again(demand) => Err(demand),
        }
    }

    fn hold(mib: usize) -> Result<(), Stop> {
        let _block = black_box(vec![0u8; mib << 20]);
        check()
    }

    #[test]
    fn work_grows_up_to_the_largest_share_and_what_it_frees_does_not_count() {
        let pool = Pool::new(10 * MIB, 2 * MIB, MIB);
        assert_eq!(
            attempt(&pool, || [hold(7), hold(7), hold(9), hold(1)]),
            Ok([Ok(()), Ok(()), Err(Stop::Exceeded(8)), Ok(())])
        );
        assert!(pool.try_take(8 * MIB, 0).is_some());
        assert_eq!(hold(9), Ok(()));
    }

    #[test]
    fn work_that_runs_short_starts_over_even_if_it_ignores_that() {
        let pool = Pool::new(10 * MIB, 2 * MIB, MIB);
        let _other = pool.try_take(7 * MIB, 0).unwrap();
        let again = attempt(&pool, || assert_eq!([hold(2), hold(0)], [Err(Stop::Interrupted); 2])).unwrap_err();
        assert_eq!((again.bytes / MIB, again.level), (4, 0));
    }

    #[test]
    fn slow_work_leaves_the_reserved_part() {
        let pool = Pool::new(10 * MIB, 2 * MIB, MIB);
        let slow = || check_with(MIB / 2).and(check_time(PATIENCE[0]));
        assert_eq!(attempt(&pool, slow), Ok(Ok(())));
        let _other = pool.try_take(8 * MIB, 0).unwrap();
        assert_eq!(attempt(&pool, slow).unwrap_err().level, 1);
    }
}
