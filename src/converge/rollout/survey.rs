//! What a survey reads, and what it produces.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Instant;

use crate::api::{GroupKind, ObjectKey};
use crate::converge::exemptions::{Exempt, Exemptions};
use crate::converge::health::{Evidence, Judged};
use crate::converge::live::Live;
use crate::converge::needs::Needs;
use crate::converge::outcome::Purpose;
use crate::converge::plan::Plan;
use crate::converge::progress::Progress;
use crate::converge::retries::{Conflicts, Failures};
use crate::converge::session::{Policy, Session};
use crate::revision::{Entry, Item, LastApplied};

/// What to apply, and how far that has got.
#[derive(Clone, Copy)]
pub struct Goal<'a> {
    pub plan: &'a Plan,
    /// The plan has been applied in full before.
    pub applied: bool,
    /// The obsolete objects are being removed, and so are no longer repaired.
    pub pruning: bool,
    /// It is a rollback, in which an object that cannot go back must not keep the others from it.
    pub rollback: bool,
    /// Objects that hold the next revision back, and are not restored just now if they are gone.
    pub paused: &'a [ObjectKey],
    /// Later phases wait for hooks, and do not count towards completion.
    pub last_phase: i32,
}

/// The cluster as the watches show it.
pub trait Watched {
    fn live(&self, key: &ObjectKey) -> Option<Arc<Live>>;
    /// Whether an object that [`Watched::live`] lacks is really absent, or unlabelled.
    fn is_listed(&self, kind: &GroupKind) -> bool;
    fn skips(&self, entry: &Entry) -> bool;
    /// Whether another owner's current revision lists the object.
    fn is_anothers(&self, key: &ObjectKey) -> bool;
    /// Whether `owner` is another that shares the object.
    fn is_shipped_by(&self, key: &ObjectKey, owner: &str) -> bool;
    fn has_namespace(&self, name: &str) -> bool;
    fn has_crd(&self, name: &str) -> Option<bool>;
    fn fingerprint(&self, key: &ObjectKey, live: &Live) -> u64;
    fn certificate_digest(&self, item: &Item) -> Option<u32>;
    /// [`Live::health`], unless a rule or another object has a say.
    fn health(&self, _: &ObjectKey, live: &Live) -> Judged {
        live.health.clone().into()
    }
}

impl Watched for Session {
    fn live(&self, key: &ObjectKey) -> Option<Arc<Live>> {
        self.caches.get(key)
    }

    fn health(&self, key: &ObjectKey, live: &Live) -> Judged {
        self.caches.health(key, live)
    }

    fn is_listed(&self, kind: &GroupKind) -> bool {
        self.caches.is_complete(kind)
    }

    fn skips(&self, entry: &Entry) -> bool {
        self.skips(entry)
    }

    fn is_anothers(&self, key: &ObjectKey) -> bool {
        self.shared.owners.owner_of(self.owner(), key).is_some()
    }

    fn is_shipped_by(&self, key: &ObjectKey, owner: &str) -> bool {
        self.sharers(key).iter().any(|copy| copy.revision.owner == owner)
    }

    fn has_crd(&self, name: &str) -> Option<bool> {
        self.shared.watches.has_crd(name)
    }

    fn has_namespace(&self, name: &str) -> bool {
        self.shared.watches.has_namespace(name)
    }

    fn fingerprint(&self, key: &ObjectKey, live: &Live) -> u64 {
        self.fingerprint(key, live)
    }

    fn certificate_digest(&self, item: &Item) -> Option<u32> {
        self.keyring.digest(item)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Request {
    Write(Purpose),
    Exempt(Arc<Exemptions>),
    /// Of a dropped object that is in the way.
    Remove,
}

impl Request {
    /// What its failures are recorded under. A configuration's exemptions change independently of the rest of it.
    pub fn slot(&self, key: &ObjectKey) -> u64 {
        let key_hash = LastApplied::key_hash(key);
        if matches!(self, Self::Exempt(_)) { !key_hash } else { key_hash }
    }
}

/// The result of a dry run that compared an object with its manifest.
pub struct Comparison {
    /// The state of the object that the result holds for.
    pub of: Option<Arc<Live>>,
    pub differs: bool,
    pub at: Instant,
}

/// What earlier requests have left behind, by key hash.
#[derive(Default)]
pub struct History {
    pub in_flight: HashMap<u64, Request>,
    pub failures: Failures,
    pub conflicts: Conflicts,
    pub comparisons: HashMap<u64, Comparison>,
    /// The custom resources that have just been changed: when, and what their status showed then.
    pub unanswered: HashMap<u64, (Instant, Evidence)>,
    /// The shared objects that are gone, and that their holder has yet to restore.
    pub missing_since: HashMap<u64, Instant>,
    /// Read only once an object keeps failing.
    pub needs: Option<Box<Needs>>,
    /// What the bundle's own unreachable webhooks block, each with the webhook's name.
    pub blocked: BTreeSet<(Exempt, String)>,
    pub exempted: BTreeMap<u64, Exemptions>,
}

pub struct Survey<'a> {
    pub goal: Goal<'a>,
    pub policy: &'a Policy,
    pub cluster: &'a dyn Watched,
    pub last_applied: &'a mut LastApplied,
    pub history: &'a mut History,
    pub now: Instant,
    pub findings: Findings,
}

#[derive(Default)]
pub struct Findings {
    pub progress: Progress,
    /// These are sent first.
    pub repairs: Vec<(Item, Request)>,
    pub upgrades: Vec<(Item, Request)>,
    pub blocked: Vec<(Exempt, String)>,
}

impl Survey<'_> {
    pub fn is_busy(&self, key_hash: u64) -> bool {
        self.history.in_flight.contains_key(&key_hash)
    }

    /// Whether the object has no request in flight, and no backoff to sit out.
    pub fn may_send(&mut self, key_hash: u64) -> bool {
        !self.is_busy(key_hash) && self.history.failures.is_due(key_hash, self.now, &mut self.findings.progress.requeue)
    }
}
