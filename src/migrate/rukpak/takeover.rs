//! Removes rukpak's ownerReferences and finalizers, in an order that is safe at any crash.
//!
//! Objects that hold data are orphaned at once. The rest keep their ownerReference until davit has a revision to
//! uninstall them by. rukpak's finalizers go last, so they show after any crash that work is left.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::owner_references::{DependentScan, Dependents, orphan_all};
use super::renamed_roles::{self, renamed_roles};
use crate::api::{BundleDeployment, DeletionPolicy, ObjectKey, Spec};
use crate::backoff::{self, Backoff, Requeue};
use crate::cluster::{ApiError, Cluster};
use crate::inventory::Inventory;
use crate::task::{Job, Wake};

const FINALIZERS: [&str; 2] = ["core.rukpak.io/delete-cached-bundle", "core.rukpak.io/cleanup-unpack-cache"];
/// A reconcile takes this step before it applies, and so would not see that it has finished.
const APPLY_POLL: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, PartialEq)]
struct Goal {
    /// Not only the objects that hold data.
    everything: bool,
    deleting: bool,
}

#[derive(Debug, thiserror::Error)]
enum Error {
    #[error(transparent)]
    Api(#[from] ApiError),
    /// Some kind cannot be listed. An API that is down for good must not cause a scan every few seconds.
    #[error(transparent)]
    Incomplete(ApiError),
}

/// What a scan and its writes achieved.
struct Orphaned {
    goal: Goal,
    objects: Vec<ObjectKey>,
    gap: Option<ApiError>,
}

/// Where a takeover works.
pub struct Site<'a> {
    pub cluster: &'a Cluster,
    pub scan: &'a Arc<DependentScan>,
    pub wake: &'a Wake,
}

#[derive(Default)]
pub struct Takeover {
    job: Option<Job<Result<Orphaned, ApiError>>>,
    wanted: Option<Goal>,
    reached: Option<Goal>,
    backoff: Backoff,
    error: Option<Error>,
}

impl Takeover {
    pub fn is_needed(bd: &BundleDeployment) -> bool {
        bd.is_ours() && FINALIZERS.iter().any(|name| bd.has_finalizer(name))
    }

    pub fn trouble(&self) -> Option<String> {
        let error = self.error.as_ref().filter(|error| !matches!(error, Error::Api(error) if error.is_conflict()))?;
        Some(format!("cannot remove rukpak's owner references and roles: {error}"))
    }

    /// Takes the next step, and returns the objects that were orphaned since the last call, and stay.
    pub async fn step(
        &mut self,
        site: Site<'_>,
        (bd, spec): (&BundleDeployment, &Spec),
        inventory: &Inventory,
        requeue: &mut Requeue,
    ) -> Vec<ObjectKey> {
        let renamed = inventory.current().map(|revision| renamed_roles(revision)).unwrap_or_default();
        let is_applied = inventory.state.current().is_some_and(|record| record.applied);
        let everything = inventory.current().is_some() || spec.deletion_policy == DeletionPolicy::Orphan;
        let goal = Goal { everything, deleting: bd.deleting };
        if self.wanted.replace(goal) != Some(goal) {
            (self.backoff, self.error) = Default::default();
        }
        let orphaned = Job::finished(&mut self.job).map(|ended| self.record(ended.map_err(ApiError::from).flatten()));
        if self.job.is_none() && self.backoff.is_due(Instant::now(), requeue) {
            if self.reached != Some(goal) {
                let work = orphan(site.cluster.clone(), site.scan.clone(), bd.uid.clone(), goal);
                self.job = Some(Job::spawn(site.wake, work));
            } else if !is_applied && !renamed.is_empty() && !goal.deleting {
                requeue.at(Instant::now() + APPLY_POLL);
            } else if goal.everything || goal.deleting {
                let client = &site.cluster.client;
                let others = bd.finalizers.iter().map(String::as_str).filter(|name| !FINALIZERS.contains(name));
                let outcome =
                    match renamed_roles::delete(client, if is_applied { &renamed } else { &[] }, &bd.name).await {
                        Ok(()) => client.set_finalizers(bd, others.collect()).await,
                        Err(error) => Err(error),
                    };
                self.note(outcome.err().map(Error::Api));
                requeue.at(self.backoff.next());
            }
        }
        orphaned.into_iter().flatten().filter(|key| !renamed.contains(key)).collect()
    }

    fn record(&mut self, outcome: Result<Orphaned, ApiError>) -> Vec<ObjectKey> {
        let (goal, objects, error) = match outcome {
            // An API that is down for good must not block a deletion.
            Ok(Orphaned { goal, objects, gap }) => {
                (Some(goal), objects, gap.filter(|_| !goal.deleting).map(Error::Incomplete))
            }
            Err(error) => (None, Vec::new(), Some(error.into())),
        };
        self.reached = goal.filter(|_| error.is_none());
        self.note(error);
        objects
    }

    fn note(&mut self, error: Option<Error>) {
        let first = Duration::from_millis(100);
        match &error {
            None => self.backoff = Backoff::default(),
            Some(Error::Api(error)) => self.backoff.fail(Instant::now(), first, error.longest_backoff()),
            Some(Error::Incomplete(_)) => self.backoff.fail(Instant::now(), first, backoff::LONGEST),
        }
        self.error = error;
    }
}

/// With the controller's rights, whatever the account: it only keeps objects from being deleted.
async fn orphan(cluster: Cluster, scan: Arc<DependentScan>, uid: String, goal: Goal) -> Result<Orphaned, ApiError> {
    let everything = goal.everything || (goal.deleting && cluster.client.is_own_crd_going().await?);
    let Dependents { mut found, gap } = scan.of(&cluster, &uid).await?;
    found.retain(|dependent| everything || dependent.holds_data);
    found.sort_by_key(|dependent| !dependent.holds_data);
    orphan_all(&cluster.client, &found, &uid).await?;
    Ok(Orphaned { goal, objects: found.into_iter().map(|dependent| dependent.key).collect(), gap })
}
