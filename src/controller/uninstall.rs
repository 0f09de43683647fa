//! The finalizer's work.

use std::sync::Arc;
use std::time::Duration;

use super::bundle_deployment::BundleDeployment;
use super::events::Event;
use super::poller::SourcePoller;
use super::retry::{Recheck, Retry};
use super::status::{self, Next, ReconcileResult};
use super::worker::Worker;
use crate::api::kinds::CRD;
use crate::api::{ObjectKey, Spec, crd, names};
use crate::cluster::{ApiError, Client, Resource, View};
use crate::converge::{Disposal, Progress, Removal, Teardown};
use crate::preflight::{self, PreflightResult};

/// Kubernetes' own, for the moment in which it strips the owner references.
const ORPHAN_FINALIZER: &str = "orphan";

#[derive(Default)]
pub struct Uninstall {
    /// How `kubectl delete` was called; `None` until the server has been asked.
    cascade: Option<Cascade>,
    /// The teardown, if there is one, is no longer that of a prune.
    begun: bool,
    done: bool,
    generation: i64,
    held: Option<PreflightResult>,
    recheck: Recheck,
    retry: Retry,
}

#[derive(Clone, Copy, PartialEq)]
enum Cascade {
    Background,
    Foreground,
    Orphan,
}

impl Worker {
    pub async fn uninstall(&mut self, bd: &BundleDeployment, spec: &Arc<Spec>) -> Option<ReconcileResult> {
        self.poller = SourcePoller::default();
        self.context.shared.fleet.set_candidate(&bd.name, None);
        if let Some(takeover) = &self.takeover {
            return takeover
                .trouble()
                .map(|trouble| removing(Progress { failures: vec![trouble], ..Progress::default() }));
        }
        if !bd.has_finalizer(names::FINALIZER) {
            return None;
        }
        let mut uninstall = self.uninstall.take().unwrap_or_default();
        let mut result = None;
        if uninstall.retry.is_due(&mut self.requeue) {
            let outcome = self.take_down(bd, spec, &mut uninstall).await;
            result = uninstall.retry.note(outcome, &mut self.requeue).flatten();
        }
        if let Some(error) =
            uninstall.retry.error.as_ref().filter(|error| !error.is_conflict() && !error.is_not_found())
        {
            result = Some(removing(Progress { failures: vec![error.to_string()], ..Progress::default() }));
        }
        self.uninstall = Some(uninstall);
        result
    }

    async fn take_down(
        &mut self,
        bd: &BundleDeployment,
        spec: &Spec,
        uninstall: &mut Uninstall,
    ) -> Result<Option<ReconcileResult>, ApiError> {
        if !uninstall.done && bd.is_ours() {
            let removal = self.removal(bd, spec, uninstall).await?;
            if std::mem::replace(&mut uninstall.generation, bd.generation) != bd.generation {
                (uninstall.held, uninstall.recheck) = (None, Recheck::default());
            }
            if !uninstall.begun || self.teardown.as_ref().is_none_or(|teardown| teardown.disposal() != removal.disposal)
            {
                if !self.end_teardown(bd, spec).await {
                    return Ok(None);
                }
                if let Some(held) = self.hold(bd, spec, removal.disposal, uninstall).await? {
                    return Ok(Some(held));
                }
                // A repair in flight could create an object after its deletion.
                if !self.rollout.drain(&mut self.inventory.state.last_applied) {
                    return Ok(None);
                }
                self.teardown =
                    Some(Box::new(Teardown::new(self.inventory.plan.all(), removal, Vec::new(), &self.wake)));
                uninstall.begun = true;
            }
            let progress = self.tear_down(bd, spec, removal.disposal).await;
            if !progress.complete {
                return Ok(Some(removing(progress)));
            }
            let note = if removal.disposal == Disposal::Orphan {
                "its objects are left in place"
            } else {
                "its objects are removed or released"
            };
            self.context.events.send(bd, Event::normal("Uninstalled", note.into()));
            uninstall.done = true;
        }
        self.context.shared.store.delete_all(&bd.name).await?;
        self.set_finalizer(bd, false).await.map(|()| None)
    }

    async fn tear_down(&mut self, bd: &BundleDeployment, spec: &Spec, disposal: Disposal) -> Progress {
        let session = self.session(bd, spec).await;
        // Without an account davit may not touch the objects at all, and orphaning does not need to.
        let lacks_account = self.context.settings.require_service_account && spec.service_account_name.is_none();
        let progress = match &mut self.teardown {
            Some(teardown) if !lacks_account => teardown.run(&session, &mut self.inventory.state.last_applied).await,
            _ => Progress {
                complete: disposal == Disposal::Orphan || self.inventory.plan.all().next().is_none(),
                ..Progress::default()
            },
        };
        if disposal == Disposal::Orphan {
            self.teardown.iter_mut().for_each(|teardown| teardown.activities.clear());
        }
        self.follow_up(bd, [&progress].into_iter());
        progress
    }

    /// The garbage collector leaves its mark on the state Secret, so this works however long davit was down.
    async fn removal(
        &self,
        bd: &BundleDeployment,
        spec: &Spec,
        uninstall: &mut Uninstall,
    ) -> Result<Removal, ApiError> {
        let shared = &self.context.shared;
        if bd.has_finalizer(ORPHAN_FINALIZER) {
            uninstall.cascade = Some(Cascade::Orphan);
        }
        // A deletion that is stuck can be repeated with --cascade=orphan.
        if uninstall
            .cascade
            .is_none_or(|cascade| cascade != Cascade::Orphan && shared.store.is_state_detached(bd.owner()))
        {
            let is_crd_going = is_own_crd_going(&shared.cluster.client).await?;
            uninstall.cascade = Some(match shared.store.state_has_owner(&bd.name).await? {
                _ if is_crd_going => Cascade::Orphan,
                Some(false) => Cascade::Orphan,
                Some(true) if !bd.has_finalizer("foregroundDeletion") => Cascade::Background,
                _ => Cascade::Foreground,
            });
        }
        let disposal =
            if uninstall.cascade == Some(Cascade::Orphan) { Disposal::Orphan } else { spec.deletion_policy.into() };
        Ok(Removal { disposal, foreground: uninstall.cascade == Some(Cascade::Foreground) })
    }

    /// While others need it, or the account cannot remove it, everything stays and is repaired.
    async fn hold(
        &mut self,
        bd: &BundleDeployment,
        spec: &Spec,
        disposal: Disposal,
        uninstall: &mut Uninstall,
    ) -> Result<Option<ReconcileResult>, ApiError> {
        if disposal == Disposal::Orphan || self.inventory.plan.all().next().is_none() {
            return Ok(None);
        }
        let record = self.inventory.state.current().cloned().unwrap_or_default();
        if uninstall.recheck.is_due(&mut self.requeue) {
            let session = self.session(bd, spec).await;
            let mut result = preflight::against_deletion(&self.context.shared.fleet, &bd.name, spec, &record.id);
            let required = self.context.settings.require_service_account;
            let rights = preflight::for_uninstall(&session, spec, &self.inventory.plan, disposal, required).await?;
            result.needs_person |= rights.needs_person;
            result.holds.splice(0..0, rights.holds);
            result.topics.extend(rights.topics);
            uninstall.recheck.after(&self.context, &result.topics, Duration::ZERO, &self.wake);
            uninstall.recheck.is_due(&mut self.requeue);
            uninstall.held = Some(result).filter(|result| !result.holds.is_empty());
        }
        let Some(result) = &uninstall.held else { return Ok(None) };
        let pending = crate::api::Pending { changes: None, ..status::pending(&record.id, &record.origin, result) };
        let next = Next::Held { pending: Box::new(pending), needs_person: result.needs_person };
        if uninstall.begun {
            return Ok(Some(ReconcileResult { next, ..ReconcileResult::default() }));
        }
        let (_, progress) = self.roll_out(bd, spec).await;
        self.follow_up(bd, [&progress].into_iter());
        Ok(Some(ReconcileResult { next, progress, ..ReconcileResult::default() }))
    }
}

pub async fn is_own_crd_going(client: &Client) -> Result<bool, ApiError> {
    let own_crd = client.get(&Resource::crds(), &ObjectKey::new(CRD, "", crd::NAME), View::Metadata).await?;
    let own_crd = own_crd.map(|reply| reply.parse::<serde_json::Value>()).transpose()?;
    Ok(own_crd.is_none_or(|crd| crd["metadata"]["deletionTimestamp"].is_string()))
}

fn removing(progress: Progress) -> ReconcileResult {
    ReconcileResult { next: Next::Uninstalling(Box::new(progress)), ..ReconcileResult::default() }
}
