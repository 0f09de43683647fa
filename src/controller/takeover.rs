//! Takes a BundleDeployment over from rukpak, which left uninstalling to the garbage collector.
//!
//! Data is untied from the BundleDeployment at once. The rest stays tied until davit has a revision to uninstall it
//! by. rukpak's finalizers go last, so they show after any crash that work is left.

use std::sync::Arc;

use super::Context;
use super::bundle_deployment::BundleDeployment;
use super::events::Event;
use super::retry::Retry;
use super::uninstall::is_own_crd_going;
use super::worker::Worker;
use crate::api::{DeletionPolicy, ObjectKey, Spec};
use crate::cluster::{ApiError, Apply, View};
use crate::converge::{Dependents, orphan_all};
use crate::task::Job;
use crate::text;

const FINALIZERS: [&str; 2] = ["core.rukpak.io/delete-cached-bundle", "core.rukpak.io/cleanup-unpack-cache"];

#[derive(Clone, Copy, PartialEq)]
struct Goal {
    /// Not only data.
    everything: bool,
    deleting: bool,
}

#[derive(Default)]
pub struct Takeover {
    job: Option<Job<Result<Goal, ApiError>>>,
    wanted: Option<Goal>,
    reached: Option<Goal>,
    retry: Retry,
}

impl Takeover {
    pub fn trouble(&self) -> Option<String> {
        let error = self.retry.error.as_ref().filter(|error| !error.is_conflict())?;
        Some(format!("cannot remove rukpak's owner references: {error}"))
    }
}

impl Worker {
    /// Leaves `self.takeover` empty once nothing of rukpak's is left.
    pub async fn take_over(&mut self, bd: &BundleDeployment, spec: &Spec) {
        if !bd.is_ours() || !FINALIZERS.iter().any(|name| bd.has_finalizer(name)) {
            self.takeover = None;
            return;
        }
        let everything = self.inventory.current().is_some() || spec.deletion_policy == DeletionPolicy::Orphan;
        let goal = Goal { everything, deleting: bd.deleting };
        let takeover = self.takeover.get_or_insert_default();
        if takeover.wanted.replace(goal) != Some(goal) {
            takeover.retry = Retry::default();
        }
        if let Some(outcome) = Job::finished(&mut takeover.job) {
            let outcome = outcome.unwrap_or_else(|| Err(ApiError::crashed()));
            takeover.reached = takeover.retry.note(outcome, &mut self.requeue);
        }
        if takeover.job.is_some() || !takeover.retry.is_due(&mut self.requeue) {
            return;
        }
        if takeover.reached != Some(goal) {
            let (context, uid, plan) = (self.context.clone(), bd.uid.clone(), self.inventory.plan.clone());
            let name = bd.name.clone();
            takeover.job = Some(Job::spawn(&self.wake, async move {
                let (orphaned, gap) = orphan_dependents(&context, &uid, goal).await?;
                let is_listed = |key: &ObjectKey| plan.revisions.iter().any(|revision| revision.entry(key).is_some());
                announce(&context, &name, orphaned.iter().filter(|key| !plan.revisions.is_empty() && !is_listed(key)));
                // An API that is down for good must not block a deletion, nor be the cause of a scan every few seconds.
                let lasting = |error| ApiError { code: http::StatusCode::FAILED_DEPENDENCY.as_u16(), ..error };
                gap.filter(|_| !goal.deleting).map(lasting).map_or(Ok(goal), Err)
            }));
        } else if goal.everything || goal.deleting {
            takeover.retry.note(remove_finalizers(&self.context, bd).await, &mut self.requeue);
        }
    }
}

/// With the controller's rights, whatever the account: it only keeps objects from being deleted.
async fn orphan_dependents(
    context: &Arc<Context>,
    uid: &str,
    goal: Goal,
) -> Result<(Vec<ObjectKey>, Option<ApiError>), ApiError> {
    let cluster = &context.shared.cluster;
    let everything = goal.everything || (goal.deleting && is_own_crd_going(&cluster.client).await?);
    let Dependents { mut found, gap } = context.owner_references.of(cluster, uid).await?;
    found.retain(|dependent| everything || dependent.holds_data);
    found.sort_by_key(|dependent| !dependent.holds_data);
    orphan_all(&cluster.client, &found, uid).await?;
    Ok((found.into_iter().map(|dependent| dependent.key).collect(), gap))
}

fn announce<'a>(context: &Context, name: &str, leftovers: impl Iterator<Item = &'a ObjectKey>) {
    let leftovers: Vec<_> = leftovers.collect();
    if let Some(bd) = context.deployments.get(&crate::cluster::Name::new("", name)).filter(|_| !leftovers.is_empty()) {
        let note =
            format!("rukpak installed what the bundle lacks, and it stays: {}", text::some_of(leftovers, 8, "; "));
        context.events.send(&bd, Event::warning("LeftByRukpak", note));
    }
}

async fn remove_finalizers(context: &Context, bd: &BundleDeployment) -> Result<(), ApiError> {
    let others = bd.finalizers.iter().map(String::as_str).filter(|name| !FINALIZERS.contains(name));
    let patch = bd.finalizer_patch(others);
    context.shared.cluster.client.patch(bd.path(), &patch, Apply::write(View::Metadata)).await.map(drop)
}
