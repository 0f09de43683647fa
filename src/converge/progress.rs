//! What one round of applying or removing found, and what it did.

use std::collections::BTreeSet;

use super::data_rule::Keep;
use crate::api::ObjectKey;
use crate::backoff::Requeue;
use crate::cluster::Topic;

#[derive(Debug, Default)]
pub struct Progress {
    /// Every desired object has been applied; for a teardown, every object is gone.
    pub complete: bool,
    /// All that a teardown has left waits for others, and nothing need wait for it.
    pub is_parked: bool,
    /// The paused objects that are gone.
    pub vacated: Vec<ObjectKey>,
    /// What is under way, or waited for.
    pub waiting: Vec<String>,
    pub failures: Vec<String>,
    /// The failures are for lack of rights.
    pub forbidden: bool,
    /// Another tool has installed over the objects, and nothing is written. `failures` names it.
    pub has_yielded: bool,
    /// Among the failures is one that is not tried again by itself.
    pub is_stalled: bool,
    pub unhealthy: Vec<String>,
    /// Among the unhealthy objects is one that has given up.
    pub failed: bool,
    /// A repair is in flight, so health is about to change.
    pub repairing: bool,
    /// Drift that stands, each with the reason why.
    pub drifted: Vec<(&'static str, String)>,
    /// Optional objects that cannot be applied yet.
    pub skipped: Vec<String>,
    pub suspended: Vec<ObjectKey>,
    pub warnings: Vec<String>,
    /// Changes to these may end a failure.
    pub topics: BTreeSet<Topic>,
    pub requeue: Requeue,
    pub activities: Vec<Activity>,
    pub unsaved: Unsaved,
}

/// What a restart would lose of the last-applied record, in rising order of harm.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Unsaved {
    #[default]
    Nothing,
    /// Changes that need no saving while a rollout keeps making more, since it applies what it is unsure of.
    Applies,
    /// Something that could not be found out again, such as the end of a Job.
    Facts,
}

/// Something that was done, for an Event.
#[derive(Debug)]
pub enum Activity {
    /// With the fields that were put right; none if the object was gone.
    Repaired(ObjectKey, Vec<String>),
    /// An object that holds data had vanished, and an empty one has taken its place.
    Emptied(ObjectKey),
    ConversionOff(ObjectKey),
    Pruned(ObjectKey),
    Released(ObjectKey, Keep),
    /// A webhook configuration lets these through.
    Exempted(ObjectKey, String),
    Recreated(ObjectKey),
    Restarted(ObjectKey),
    CertificateRotated(ObjectKey),
    Warning(ObjectKey, String),
}
