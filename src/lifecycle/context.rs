//! What one reconcile has observed, and what it gathers on its way.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Deref;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::action::Applied;
use super::events::Event;
use crate::api::{BundleDeployment, Spec};
use crate::backoff::{Backoff, Requeue};
use crate::cluster::Topic;
use crate::converge::{CrdRollback, Progress};
use crate::fleet::Fleet;

/// A snapshot, taken at the start of a reconcile.
pub struct Input<'a> {
    pub bd: &'a BundleDeployment,
    pub spec: &'a Arc<Spec>,
    pub fleet: &'a Fleet,
    /// It stands still for the whole reconcile, so what fails in one is not due again before the next.
    pub now: Instant,
    /// The time of day, for what is stored or shown.
    pub unix_ms: i64,
    /// The topics that have changed since the last reconcile.
    pub fired: BTreeSet<Topic>,
    pub stored: Stored,
    /// The fetch waits for its turn.
    pub is_fetch_queued: bool,
    pub takeover: Takeover,
    pub requires_service_account: bool,
    pub default_pull_secret: Option<&'a str>,
}

/// The store, as its watch shows it.
#[derive(Default)]
pub struct Stored {
    pub has_state: bool,
    pub has_revisions: bool,
    /// The state Secret lacks the ownerReference to this very BundleDeployment.
    pub is_detached: bool,
    /// The ids of the live revisions of which a part is missing.
    pub incomplete: Vec<String>,
}

/// The takeover from another installer.
#[derive(Clone, Default)]
pub enum Takeover {
    #[default]
    Done,
    Running,
    Failing(String),
}

pub struct ReconcileContext<'a> {
    input: Input<'a>,
    pub requeue: Requeue,
    pub events: Vec<Event>,
    pub(super) applied: Option<Box<Applied>>,
    /// Set while it is the turn of hooks: whether something that they waited for has changed.
    pub(super) hooks_turn: Option<bool>,
    pub(super) removal: Removal,
    pub(super) crd_rollbacks: Option<BTreeMap<String, CrdRollback>>,
    /// The current revision was applied in full during this reconcile.
    pub(super) has_completed: bool,
    /// A start waits for deletions in flight, so no more are begun.
    pub(super) is_start_blocked: bool,
    pub(super) has_read_cascade: bool,
    pub(super) is_finalized: bool,
}

/// This reconcile's `Step::Remove`.
#[derive(Default)]
pub enum Removal {
    #[default]
    NotRun,
    Draining,
    Ran(Box<Progress>),
}

impl Input<'_> {
    /// The controller may then touch none of its objects.
    pub(super) fn lacks_account(&self) -> bool {
        self.requires_service_account && self.spec.service_account_name.is_none()
    }
}

impl<'a> ReconcileContext<'a> {
    pub fn new(input: Input<'a>) -> Self {
        let (requeue, events, applied, removal) = Default::default();
        let (has_completed, is_start_blocked, has_read_cascade, is_finalized) = Default::default();
        Self {
            input,
            requeue,
            events,
            applied,
            removal,
            crd_rollbacks: None,
            hooks_turn: None,
            has_completed,
            is_start_blocked,
            has_read_cascade,
            is_finalized,
        }
    }

    /// Whether `moment` has come. If not, a reconcile is requested for it.
    pub(super) fn has_reached(&mut self, moment: Instant) -> bool {
        self.requeue.unless_reached(moment, self.input.now)
    }

    /// The same for a time of day. A long wait is taken in steps, since the clock may be set meanwhile.
    pub(super) fn has_reached_time(&mut self, unix_ms: i64) -> bool {
        const LONGEST_STEP: Duration = Duration::from_secs(60);
        let left = Duration::from_millis(u64::try_from(unix_ms.saturating_sub(self.unix_ms)).unwrap_or(0));
        self.has_reached(self.now + left.min(LONGEST_STEP))
    }

    pub(super) fn is_due(&mut self, backoff: &Backoff) -> bool {
        backoff.is_due(self.input.now, &mut self.requeue)
    }

    pub(super) fn has_fired(&self, topics: impl IntoIterator<Item = impl std::borrow::Borrow<Topic>>) -> bool {
        !self.fired.is_empty() && topics.into_iter().any(|topic| self.fired.contains(topic.borrow()))
    }
}

impl<'a> Deref for ReconcileContext<'a> {
    type Target = Input<'a>;

    fn deref(&self) -> &Input<'a> {
        &self.input
    }
}
