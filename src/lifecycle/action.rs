//! What the lifecycle asks the controller to do, and what the controller reports back.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use crate::api::{DeletionPolicy, ObjectKey};
use crate::catalog::{Catalog, Requirement};
use crate::cluster::ApiError;
use crate::converge::{Batch, CrdRollback, Migration, Progress, Removal, Scan, Strays};
use crate::fleet::{Prospect, Release};
use crate::inventory::{Inventory, Start};
use crate::preflight::PreflightResult;
use crate::render::HookEvent;
use crate::resolve::{Request, Resolution, ValuesError};
use crate::revision::{HelmRelease, HookRun, Item, Origin, Revision};

pub enum Action {
    Spawn(Job),
    /// Tell the other BundleDeployments. It has no outcome.
    Announce(Announcement),
    Await(Step),
}

/// Work in the background. Its outcome opens a later reconcile, so that nothing slow delays a repair.
pub enum Job {
    /// `is_urgent`: a user has just asked for it, so it does not queue behind polls and retries.
    Fetch {
        request: Box<Request>,
        is_urgent: bool,
    },
    Check {
        revision: Arc<Revision>,
        origin: Box<Origin>,
        is_urgent: bool,
    },
    InstallProviders {
        catalog: Arc<Catalog>,
        missing: Vec<Requirement>,
    },
    Migrate(Vec<Migration>),
    ScanForStrays,
}

/// Work that the reconcile waits for.
pub enum Step {
    ReadValues,
    /// Claim the revision's objects in the fleet, and store the revision and then the state that makes it current.
    Start(Box<Start>),
    /// Apply and repair for a moment. `is_cause_gone`: something that a failed write waited for has changed.
    Apply {
        is_cause_gone: bool,
        /// Not to be restored if they are gone.
        paused: Vec<ObjectKey>,
    },
    /// For each CRD that a rollback finds newer than its target has it: its manifest, and the target's.
    PrepareRollback(Vec<(Item, Item)>),
    /// Delete or release objects for a moment.
    Remove {
        scope: Scope,
        is_cause_gone: bool,
    },
    /// Hide from Helm a release whose objects have been taken over.
    Retire(HelmRelease),
    /// Take the hooks of one event a step further.
    RunHooks(Box<Batch>),
    /// Record on the BundleDeployment how far its delete hooks have got.
    NoteDeleteHooks(String),
    AddFinalizer,
    SaveState,
    /// Give the state Secret its ownerReference, which a restore from a backup has lost.
    AttachState,
    /// Read the inventory anew.
    Reopen,
    LoadRevision(String),
    StoreRevision(Arc<Revision>),
    DeleteRevision(String),
    /// Find out how `kubectl delete` was called.
    ReadCascade,
    CheckUninstall(DeletionPolicy),
    MarkUninstalling,
    /// Delete all that is stored, and then remove the finalizer.
    Finalize,
}

/// The jobs whose outcome is still wanted. The controller cancels any other.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct WantedJobs {
    pub fetch: bool,
    pub candidate: bool,
    pub scan: bool,
}

/// Which objects a removal covers.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Scope {
    Obsolete,
    /// All but what `post-delete` hooks may need: Namespaces, and what other hooks have made.
    BeforeHooks(Removal),
    Everything(Removal),
}

/// What the other BundleDeployments are to know about this one.
#[derive(Clone, Default)]
pub struct Announcement {
    pub current: Option<Arc<Release>>,
    pub candidate: Option<Arc<Release>>,
    pub prospect: Prospect,
    /// The generation for which `candidate` is final.
    pub decided: Option<i64>,
    /// Nobody needs to wait any longer for its lost requirements.
    pub is_recovered: bool,
}

pub enum Outcome {
    Fetched(Box<Resolution>),
    /// With the revision in the scopes that the cluster gives its kinds, and the time that the check took.
    Checked(Result<(Arc<Revision>, Box<PreflightResult>), ApiError>, Duration),
    ProvidersInstalled(Obstacles),
    Migrated(Result<(), ApiError>),
    Scanned(Result<Scan, ApiError>),

    ValuesRead(Result<String, ValuesError>),

    Started(Box<Start>, Started),
    Applied(Box<Applied>),
    /// By the name of each CRD.
    RollbackPrepared(Result<BTreeMap<String, CrdRollback>, ApiError>),
    /// `None` while writes that could undo the removal are still in flight.
    Removed(Option<Box<Progress>>),
    Retired(HelmRelease, Result<(), ApiError>),
    /// With the run as it is to be stored, if it has changed.
    HooksRun(HookEvent, Box<Progress>, Option<HookRun>),
    DeleteHooksNoted(Result<(), ApiError>),
    FinalizerAdded(Result<(), ApiError>),
    StateSaved(Result<(), ApiError>),
    StateAttached(Result<(), ApiError>),
    Reopened(Result<Box<Inventory>, ApiError>),
    /// `None` if the revision is lost.
    RevisionLoaded(String, Result<Option<Arc<Revision>>, ApiError>),
    /// False if too little of the revision is in memory.
    RevisionStored(String, Result<bool, ApiError>),
    RevisionDeleted(String, Result<(), ApiError>),
    /// Whether davit's own CRD is being deleted, and whether the state Secret, if any, has an ownerReference.
    CascadeRead(Result<(bool, Option<bool>), ApiError>),
    UninstallChecked(Result<Box<PreflightResult>, ApiError>),
    UninstallMarked(Result<(), ApiError>),
    Finalized(Result<(), ApiError>),
}

/// The inventory that was stored, and the ids that have left its history.
pub type Started = Result<(Box<Inventory>, Vec<String>), StartError>;

#[derive(Debug)]
pub enum StartError {
    /// A deletion is in flight, and could hit an object that the revision wants. Its end wakes the worker.
    Busy,
    /// Another BundleDeployment has changed since the check.
    Outdated,
    Api(ApiError),
}

#[derive(Debug, Default)]
pub struct Applied {
    pub progress: Progress,
    pub strays: Strays,
    pub watch_errors: BTreeSet<String>,
    /// A watch has no answer from the API server, so health is unknown.
    pub is_blind: bool,
}

/// What stands in the way of the providers that were not created.
#[derive(Default)]
pub struct Obstacles {
    pub for_a_person: Vec<String>,
    /// OLM may end these by itself.
    pub of_olm: BTreeSet<String>,
}

impl Announcement {
    pub fn is_same(&self, other: &Self) -> bool {
        let parts = |Self { current, candidate, prospect, decided, is_recovered }: &Self| {
            (current.as_ref().map(Arc::as_ptr), candidate.as_ref().map(Arc::as_ptr), *prospect, *decided, *is_recovered)
        };
        parts(self) == parts(other)
    }
}
