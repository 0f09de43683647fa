//! When to scan the cluster for objects that only a lost revision listed.

use std::time::{Duration, Instant};

use super::action::{Action, Job};
use super::context::ReconcileContext;
use crate::backoff::{self, Backoff};
use crate::cluster::ApiError;
use crate::converge::Scan;
use crate::inventory::Inventory;

const FIRST_RETRY: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct StrayScan {
    pub is_running: bool,
    backoff: Backoff,
}

impl StrayScan {
    /// Without the current revision, every object would look like a stray.
    pub fn decide(&mut self, cx: &mut ReconcileContext<'_>, inventory: &mut Inventory) -> Option<Action> {
        if self.is_running || !inventory.has_lost || inventory.current().is_none() || !cx.is_due(&self.backoff) {
            return None;
        }
        (self.is_running, inventory.has_lost) = (true, false);
        Some(Action::Spawn(Job::ScanForStrays))
    }

    pub fn record(&mut self, outcome: Result<Scan, ApiError>, inventory: &mut Inventory, now: Instant) {
        self.is_running = false;
        match outcome {
            Ok(scan) => inventory.state.stray_kinds.extend(scan.kinds),
            Err(_) => {
                inventory.has_lost = true;
                self.backoff.fail(now, FIRST_RETRY, backoff::LONGEST);
            }
        }
    }
}
