//! When to try again a write that failed, and a repair that keeps being undone.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use super::immutable;
use super::outcome::Failure;
use super::ownership::Ownership;
use crate::backoff::{self, Backoff, Requeue};

const FIRST_RETRY: Duration = Duration::from_millis(100);

/// An object's last failure.
pub struct Failed {
    pub failure: Failure,
    backoff: Backoff,
}

impl Failed {
    pub fn tries(&self) -> u32 {
        self.backoff.failures()
    }

    /// Whether the cause usually passes by itself so soon that status should not call it a failure.
    pub fn is_transient(&self) -> bool {
        match &self.failure {
            Failure::Terminating(_) | Failure::Recreating | Failure::MustStore(_) => true,
            Failure::Unserved(_) => self.tries() < 8,
            Failure::Api(error) if error.unreachable_webhook().is_some() || error.is_conversion_failure() => {
                self.tries() < 6
            }
            // The Service that has the port may be about to give it up.
            Failure::Api(error) if immutable::is_allocated(error) => self.tries() < 4,
            // A new account, role or namespace takes a moment to reach the admission plugins.
            Failure::Api(error) => {
                (error.is_transient() || matches!(error.code(), Some(403 | 404))) && self.tries() < 4
            }
            // The other half of a swap lets go a moment later, as does an object that is being replaced.
            Failure::Conflict(Ownership::Other(_)) | Failure::Differs(_) | Failure::InTheWay(..) => self.tries() < 4,
            Failure::Conflict(_) | Failure::Foreign(_) | Failure::Immutable(..) => false,
        }
    }
}

/// By key hash.
#[derive(Default)]
pub struct Failures(HashMap<u64, Failed>);

impl Failures {
    pub fn add(&mut self, key_hash: u64, failure: Failure, now: Instant) {
        let most = match &failure {
            Failure::Api(error) if error.unreachable_webhook().is_some() || error.is_conversion_failure() => {
                Duration::from_secs(4)
            }
            // What an admission webhook waits for cannot be watched.
            Failure::Api(error) if error.refusing_webhook().is_some() => Duration::from_secs(8),
            Failure::Api(error) => error.longest_backoff(),
            _ => backoff::LONGEST,
        };
        let mut backoff = self.0.get(&key_hash).map(|earlier| earlier.backoff).unwrap_or_default();
        backoff.fail(now, FIRST_RETRY, most);
        self.0.insert(key_hash, Failed { failure, backoff });
    }

    pub fn get(&self, key_hash: u64) -> Option<&Failed> {
        self.0.get(&key_hash)
    }

    pub fn cause(&self, key_hash: u64) -> Option<&Failure> {
        self.get(key_hash).map(|failed| &failed.failure)
    }

    pub fn keys(&self) -> impl Iterator<Item = u64> {
        self.0.keys().copied()
    }

    pub fn any_repeated(&self) -> bool {
        self.0.values().any(|failed| failed.tries() > 1)
    }

    pub fn remove(&mut self, key_hash: u64) {
        self.0.remove(&key_hash);
    }

    /// An optional object whose API was missing is skipped until its failure is forgotten.
    pub fn forget_unserved(&mut self) {
        self.0.retain(|_, failed| !matches!(failed.failure, Failure::Unserved(_)));
    }

    pub fn is_due(&self, key_hash: u64, now: Instant, requeue: &mut Requeue) -> bool {
        self.0.get(&key_hash).is_none_or(|failed| failed.backoff.is_due(now, requeue))
    }

    pub fn hasten_refused(&mut self, now: Instant) {
        let is_refused =
            |failed: &&mut Failed| matches!(&failed.failure, Failure::Api(error) if error.is_from_policy());
        self.0.values_mut().filter(is_refused).for_each(|failed| failed.backoff.shorten(now + 2 * FIRST_RETRY, 4));
    }

    /// A cause may have gone. Its effect can lag behind the watch event, so the next few tries come quickly.
    pub fn reset_backoff(&mut self, now: Instant) {
        self.0.values_mut().for_each(|failed| failed.backoff.shorten(now + 2 * FIRST_RETRY, 4));
    }
}

/// Repairs further apart than this do not add up to a conflict.
const CONFLICT_WINDOW: Duration = Duration::from_secs(30);

/// Another field manager keeps undoing an object's repair.
pub struct Conflict {
    pub manager: Option<Box<str>>,
    pub fields: Vec<String>,
    repairs: u32,
    last_repair: Instant,
    backoff: Backoff,
}

/// By key hash.
#[derive(Default)]
pub struct Conflicts(HashMap<u64, Conflict>);

impl Conflicts {
    /// A person may undo more repairs than a program before they slow down.
    pub fn repaired(
        &mut self,
        key_hash: u64,
        (manager, fields): (Option<Box<str>>, Vec<String>),
        by_hand: bool,
        now: Instant,
    ) {
        self.0.retain(|_, conflict| now < conflict.backoff.next().unwrap_or(conflict.last_repair) + CONFLICT_WINDOW);
        let (repairs, mut backoff) =
            self.0.get(&key_hash).map(|earlier| (earlier.repairs, earlier.backoff)).unwrap_or_default();
        let repairs = repairs.saturating_add(1);
        if repairs >= if by_hand { 10 } else { 5 } {
            backoff.fail(now, Duration::from_secs(2), backoff::LONGEST);
        }
        self.0.insert(key_hash, Conflict { manager, fields, repairs, last_repair: now, backoff });
    }

    /// The conflict, while the object's next repair has to wait.
    pub fn paused(&self, key_hash: u64, now: Instant, requeue: &mut Requeue) -> Option<&Conflict> {
        self.0.get(&key_hash).filter(|conflict| !conflict.backoff.is_due(now, requeue))
    }
}
