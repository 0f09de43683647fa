//! What a pass found.

use std::collections::BTreeSet;

use crate::api::ObjectKey;
use crate::cluster::Topic;
use crate::task::Requeue;

#[derive(Debug, Default)]
pub struct Progress {
    /// Every wanted object has been applied; for a teardown, every object is gone.
    pub complete: bool,
    /// What is under way, or waited for.
    pub waiting: Vec<String>,
    pub failures: Vec<String>,
    /// The failures are for lack of rights.
    pub forbidden: bool,
    pub unhealthy: Vec<String>,
    /// Among the unhealthy is one that has given up.
    pub failed: bool,
    /// A repair is in flight, so health is about to change.
    pub repairing: bool,
    /// Drift that stands, each with the reason why.
    pub drifted: Vec<(&'static str, String)>,
    /// Optional objects that cannot be applied yet.
    pub skipped: Vec<String>,
    pub suspended: Vec<ObjectKey>,
    /// Changes to these may end a failure.
    pub topics: BTreeSet<Topic>,
    pub requeue: Requeue,
}

/// Something that was done, for an Event.
#[derive(Debug)]
pub enum Activity {
    Repaired(ObjectKey),
    Pruned(ObjectKey),
    Released(ObjectKey, String),
    WebhookDeleted(ObjectKey),
    Recreated(ObjectKey),
    Restarted(ObjectKey),
    Warning(ObjectKey, String),
}
