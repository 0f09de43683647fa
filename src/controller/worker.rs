//! The loop of one BundleDeployment. Anything slow runs beside it, so that a pass is always ready to repair.

use std::collections::BTreeSet;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use tokio::time::{Instant, timeout_at};

use super::bundle_deployment::BundleDeployment;
use super::certificates::Rotations;
use super::inventory::Inventory;
use super::poller::SourcePoller;
use super::retry::Retry;
use super::status::{self, ReconcileResult};
use super::status_writer::StatusWriter;
use super::takeover::Takeover;
use super::uninstall::Uninstall;
use super::{Context, events};
use crate::api::names::FINALIZER;
use crate::api::{GroupKind, Spec, Status};
use crate::certificate::Keyring;
use crate::cluster::{ApiError, Apply, Name, Subscription, Topic, View};
use crate::converge::{Activity, Caches, Plan, Progress, Restarts, Rollout, Session, Teardown};
use crate::task::{Job, Permit, Requeue, Wake};

pub struct Worker {
    pub context: Arc<Context>,
    pub wake: Wake,
    pub inventory: Inventory,
    pub poller: SourcePoller,
    pub rollout: Rollout,
    pub restarts: Restarts,
    pub takeover: Option<Box<Takeover>>,
    pub teardown: Option<Box<Teardown>>,
    pub uninstall: Option<Box<Uninstall>>,
    /// Held from the start of a revision until its first pass has ended.
    pub permit: Option<Permit>,
    pub stray_scan: Option<Job<Result<BTreeSet<GroupKind>, ApiError>>>,
    pub storing: Retry,
    pub certifying: Retry,
    pub rotations: Rotations,
    keyring: Keyring,
    pub requeue: Requeue,
    /// The session, and the plan and the stray kinds that its watches were chosen for.
    session: Option<(Arc<Session>, Arc<Plan>, usize)>,
    /// What may end a failure of the rollout or the teardown.
    causes: Option<(BTreeSet<Topic>, Subscription)>,
    stored: Subscription,
    pub refresh: String,
    pub suspended: bool,
}

/// What a worker's parts see of one pass.
#[derive(Clone, Copy)]
pub struct Scene<'a> {
    pub context: &'a Arc<Context>,
    pub bd: &'a BundleDeployment,
    pub spec: &'a Arc<Spec>,
    pub inventory: &'a Inventory,
    pub wake: &'a Wake,
}

impl Worker {
    pub async fn run(context: Arc<Context>, name: String, uid: String, wake: Wake, mut opened: Option<Box<Inventory>>) {
        let (mut worker, mut opening, mut status_writer) =
            (None::<Box<Self>>, Retry::default(), StatusWriter::default());
        while let Some(bd) = context.deployments.get(&Name::new("", &name)).filter(|bd| bd.uid == uid) {
            let (mut requeue, began) = (Requeue::default(), Instant::now());
            // Boxed, so that an idle worker holds no room for a pass.
            let pass = Box::pin(async {
                if worker.is_none() && opening.is_due(&mut requeue) {
                    let inventory = match opened.take() {
                        Some(inventory) => Ok(*inventory),
                        None => Inventory::open(&context, &bd).await,
                    };
                    worker = opening
                        .note(inventory, &mut requeue)
                        .map(|inventory| Box::new(Self::new(&context, &bd, &wake, inventory)));
                }
                let status = match (&mut worker, &bd.spec) {
                    (Some(worker), Ok(spec)) => worker.pass(&bd, spec, &mut requeue).await,
                    (_, Err(cause)) => Some(status::of_breakdown(&bd, cause)),
                    (None, _) => opening
                        .error
                        .as_ref()
                        .map(|error| status::of_breakdown(&bd, &format!("cannot read the stored revisions: {error}"))),
                };
                if let Some(status) = status {
                    status_writer.report(&context, &bd, status, &mut requeue).await;
                }
                context.metrics.passed(began.elapsed());
            });
            if AssertUnwindSafe(pass).catch_unwind().await.is_err() {
                worker = None;
                opening.note::<()>(Err(ApiError::crashed()), &mut requeue);
                tokio::time::sleep(Duration::from_secs(5)).await;
            }
            drop(bd);
            match requeue.0 {
                Some(moment) => drop(timeout_at(moment, wake.notified()).await),
                None => wake.notified().await,
            }
        }
    }

    fn new(context: &Arc<Context>, bd: &BundleDeployment, wake: &Wake, inventory: Inventory) -> Self {
        Self {
            context: context.clone(),
            wake: wake.clone(),
            inventory,
            poller: SourcePoller::default(),
            rollout: Rollout::new(wake),
            restarts: Restarts::default(),
            takeover: None,
            teardown: None,
            uninstall: None,
            permit: None,
            stray_scan: None,
            storing: Retry::default(),
            certifying: Retry::default(),
            rotations: Rotations::default(),
            keyring: Keyring::default(),
            requeue: Requeue::default(),
            session: None,
            causes: None,
            stored: context.shared.cluster.signals.subscribe([&Topic::Stored(bd.name.clone())], wake),
            refresh: bd.refresh.clone(),
            suspended: false,
        }
    }

    /// Returns the status to write, if it is time for one.
    async fn pass(&mut self, bd: &BundleDeployment, spec: &Arc<Spec>, requeue: &mut Requeue) -> Option<Status> {
        self.requeue = Requeue::default();
        let refreshed = std::mem::replace(&mut self.refresh, bd.refresh.clone()) != bd.refresh;
        if refreshed {
            self.inventory.state.last_applied.forget_failures();
        }
        if refreshed || self.causes.as_ref().is_some_and(|(_, subscription)| subscription.fired()) {
            self.rollout.reset_backoff();
            self.teardown.iter_mut().for_each(|teardown| teardown.reset_backoff());
        }
        self.take_up_restored(bd).await;
        self.take_over(bd, spec).await;
        let result: Option<ReconcileResult> =
            if bd.deleting { self.uninstall(bd, spec).await } else { self.converge(bd, spec).await };
        requeue.at(self.requeue.0);
        result.map(|result| status::build(bd, &self.inventory.state, result))
    }

    /// A backup may bring the store back after its BundleDeployment.
    async fn take_up_restored(&mut self, bd: &BundleDeployment) {
        if self.stored.fired()
            && self.inventory.current().is_none()
            && !bd.deleting
            && self.context.shared.store.has_state(&bd.name)
        {
            match Inventory::open(&self.context, bd).await {
                Ok(restored) if restored.current().is_some() => {
                    (self.inventory, self.poller) = (restored, SourcePoller::default())
                }
                Ok(_) => {}
                Err(error) => tracing::warn!(name = bd.name, %error, "cannot read the restored revisions"),
            }
        }
    }

    /// The session for the present plan and policy.
    pub async fn session(&mut self, bd: &BundleDeployment, spec: &Spec) -> Arc<Session> {
        let (Inventory { plan, state, .. }, shared) = (&self.inventory, &self.context.shared);
        let policy = bd.policy(spec, self.context.settings.require_service_account);
        let stray_kinds = state.stray_kinds.len();
        match &self.session {
            Some((session, planned, strays))
                if Arc::ptr_eq(planned, plan) && session.policy == policy && *strays == stray_kinds =>
            {
                session.clone()
            }
            _ => {
                let planned = plan.all().map(|desired| (&desired.item.key.kind, Some(desired.item.version.as_str())));
                let caches =
                    Caches::new(&shared.watches, planned.chain(state.stray_kinds.iter().map(|kind| (kind, None))));
                let session = Arc::new(Session::new(shared, policy, caches, self.keyring.clone()));
                self.session = Some((session.clone(), plan.clone(), stray_kinds));
                self.rollout.reset();
                self.teardown.iter_mut().for_each(|teardown| teardown.reset_backoff());
                // Health is unknown until the watches have listed. One that hangs must not stop the repair of the rest.
                let _ = tokio::time::timeout(Duration::from_secs(5), session.caches.synced()).await;
                session
            }
        }
    }

    /// Sets the alarms and the watches that these ask for, and announces what was done.
    pub fn follow_up<'a>(&mut self, bd: &BundleDeployment, passes: impl Iterator<Item = &'a Progress>) {
        let mut topics = BTreeSet::new();
        for progress in passes {
            self.requeue.at(progress.requeue.0);
            topics.extend(progress.topics.iter().cloned());
        }
        if self.causes.as_ref().map_or(!topics.is_empty(), |(known, _)| *known != topics) {
            let subscription = self.context.shared.cluster.signals.subscribe(&topics, &self.wake);
            self.causes = (!topics.is_empty()).then_some((topics, subscription));
        }
        let mut notes = std::mem::take(&mut self.rollout.activities);
        notes.extend(self.teardown.iter_mut().flat_map(|teardown| std::mem::take(&mut teardown.activities)));
        for note in &notes {
            if let (Activity::Warning(key, warning), Some(record)) = (note, self.inventory.state.current_mut()) {
                record.warn(format!("{key}: {warning}"));
            }
        }
        self.context.metrics.count(&notes);
        events::of_activities(&notes).into_iter().for_each(|event| self.context.events.send(bd, event));
    }

    /// Adds or removes davit's finalizer.
    pub async fn set_finalizer(&self, bd: &BundleDeployment, present: bool) -> Result<(), ApiError> {
        if bd.has_finalizer(FINALIZER) == present {
            return Ok(());
        }
        let others = bd.finalizers.iter().map(String::as_str).filter(|name| *name != FINALIZER);
        let patch = bd.finalizer_patch(others.chain(present.then_some(FINALIZER)));
        let reply = self.context.shared.cluster.client.patch(bd.path(), &patch, Apply::write(View::Full)).await?;
        if present {
            self.context.deployments.insert_reply(&reply.body)?;
        }
        Ok(())
    }
}
