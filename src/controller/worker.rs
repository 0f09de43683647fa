//! The loop of one BundleDeployment. Anything slow runs beside it, so that a pass is always ready to repair.

use std::collections::BTreeSet;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use serde_json::json;
use tokio::time::{Instant, timeout_at};

use super::certificates::Rotations;
use super::inventory::Inventory;
use super::seeker::Seeker;
use super::seen::Seen;
use super::status::{self, Outlook};
use super::takeover::Takeover;
use super::uninstall::Uninstall;
use super::{Context, events};
use crate::api::kinds::BUNDLE_DEPLOYMENT;
use crate::api::{GroupKind, ObjectKey, Spec, Status};
use crate::certificate::Keyring;
use crate::cluster::{ApiError, Apply, Interest, Name, Resource, Topic, View};
use crate::converge::{Note, Plan, Progress, Restarts, Rollout, Session, Teardown, Views};
use crate::task::{Alarm, Job, Seat, Wake};
use crate::{backoff, hash};

pub struct Worker {
    pub context: Arc<Context>,
    pub wake: Wake,
    pub inventory: Inventory,
    pub seeker: Seeker,
    pub rollout: Rollout,
    pub restarts: Restarts,
    pub takeover: Option<Box<Takeover>>,
    pub teardown: Option<Box<Teardown>>,
    pub uninstall: Option<Box<Uninstall>>,
    /// Held from the start of a revision until its first pass has ended.
    pub seat: Option<Seat>,
    pub stray_scan: Option<Job<Result<BTreeSet<GroupKind>, ApiError>>>,
    pub storing: Retry,
    pub certifying: Retry,
    pub rotations: Rotations,
    keyring: Keyring,
    pub alarm: Alarm,
    /// The session, and the plan and the stray kinds that its watches were chosen for.
    session: Option<(Arc<Session>, Arc<Plan>, usize)>,
    /// What may end a failure of the rollout or the teardown.
    causes: Option<(BTreeSet<Topic>, Interest)>,
    stored: Interest,
    pub refresh: String,
    pub suspended: bool,
}

/// Spaces out the tries of a step that fails.
#[derive(Default)]
pub struct Retry {
    failures: u32,
    next: Option<Instant>,
    pub error: Option<ApiError>,
}

impl Retry {
    pub fn is_due(&self, alarm: &mut Alarm) -> bool {
        self.next.is_none_or(|next| alarm.due(next))
    }

    pub fn note<T>(&mut self, outcome: Result<T, ApiError>, alarm: &mut Alarm) -> Option<T> {
        match outcome {
            Ok(value) => {
                *self = Self::default();
                Some(value)
            }
            Err(error) => {
                self.failures = self.failures.saturating_add(1);
                let most = if error.is_transient() { Duration::from_secs(8) } else { backoff::LONGEST };
                self.next = Some(Instant::now() + backoff::delay(self.failures, Duration::from_millis(100), most));
                alarm.at(self.next);
                self.error = Some(error);
                None
            }
        }
    }
}

/// The one place where status is written.
#[derive(Default)]
struct Reporter {
    retry: Retry,
    /// What was last sent, and the version that came of it. The server may store it differently.
    sent: Option<(u64, String)>,
}

impl Reporter {
    async fn report(&mut self, context: &Context, seen: &Seen, status: Status, alarm: &mut Alarm) {
        if status == seen.status || !self.retry.is_due(alarm) {
            return;
        }
        let patch = json!([{"op": "test", "path": "/metadata/uid", "value": seen.uid}, {"op": "add", "path": "/status", "value": status}]);
        let digest = hash::short([patch.to_string()]);
        if self.sent.as_ref().is_some_and(|(sent, version)| *sent == digest && *version == seen.resource_version) {
            return;
        }
        let path = format!("{}/status", path_of(seen));
        let outcome = context.shared.cluster.client.urgent().patch(path, &patch, Apply::write(View::Full)).await;
        match self.retry.note(outcome.and_then(|reply| context.deployments.absorb(&reply.body)), alarm) {
            Some(written) => {
                self.sent = Some((digest, written.resource_version.clone()));
                events::of_status(&seen.status, &status).into_iter().for_each(|event| context.events.send(seen, event));
            }
            None => self
                .retry
                .error
                .iter()
                .filter(|error| !error.is_not_found())
                .for_each(|error| tracing::warn!(name = seen.name, %error, "cannot write the status")),
        }
    }
}

pub fn path_of(seen: &Seen) -> String {
    Resource::bundle_deployments().path(&ObjectKey::new(BUNDLE_DEPLOYMENT, "", &seen.name))
}

impl Worker {
    pub async fn run(context: Arc<Context>, name: String, uid: String, wake: Wake, mut opened: Option<Box<Inventory>>) {
        let (mut worker, mut opening, mut reporter) = (None::<Box<Self>>, Retry::default(), Reporter::default());
        while let Some(seen) = context.deployments.get(&Name::new("", &name)).filter(|seen| seen.uid == uid) {
            let (mut alarm, began) = (Alarm::default(), Instant::now());
            // Boxed, so that an idle worker holds no room for a pass.
            let pass = Box::pin(async {
                if worker.is_none() && opening.is_due(&mut alarm) {
                    let inventory = match opened.take() {
                        Some(inventory) => Ok(*inventory),
                        None => Inventory::open(&context, &seen).await,
                    };
                    worker = opening
                        .note(inventory, &mut alarm)
                        .map(|inventory| Box::new(Self::new(&context, &seen, &wake, inventory)));
                }
                let status = match (&mut worker, &seen.spec) {
                    (Some(worker), Ok(spec)) => worker.pass(&seen, spec, &mut alarm).await,
                    (_, Err(cause)) => Some(status::of_breakdown(&seen, cause)),
                    (None, _) => opening.error.as_ref().map(|error| {
                        status::of_breakdown(&seen, &format!("cannot read the stored revisions: {error}"))
                    }),
                };
                if let Some(status) = status {
                    reporter.report(&context, &seen, status, &mut alarm).await;
                }
                context.metrics.passed(began.elapsed());
            });
            if AssertUnwindSafe(pass).catch_unwind().await.is_err() {
                worker = None;
                opening.note::<()>(Err(ApiError::other("davit failed; see its log")), &mut alarm);
                tokio::time::sleep(Duration::from_secs(5)).await;
            }
            drop(seen);
            match alarm.0 {
                Some(moment) => drop(timeout_at(moment, wake.notified()).await),
                None => wake.notified().await,
            }
        }
    }

    fn new(context: &Arc<Context>, seen: &Seen, wake: &Wake, inventory: Inventory) -> Self {
        Self {
            context: context.clone(),
            wake: wake.clone(),
            inventory,
            seeker: Seeker::default(),
            rollout: Rollout::new(wake),
            restarts: Restarts::default(),
            takeover: None,
            teardown: None,
            uninstall: None,
            seat: None,
            stray_scan: None,
            storing: Retry::default(),
            certifying: Retry::default(),
            rotations: Rotations::default(),
            keyring: Keyring::default(),
            alarm: Alarm::default(),
            session: None,
            causes: None,
            stored: context.shared.cluster.signals.subscribe([&Topic::Stored(seen.name.clone())], wake),
            refresh: seen.refresh.clone(),
            suspended: false,
        }
    }

    /// Returns the status to write, if it is time for one.
    async fn pass(&mut self, seen: &Seen, spec: &Arc<Spec>, alarm: &mut Alarm) -> Option<Status> {
        self.alarm = Alarm::default();
        let refreshed = std::mem::replace(&mut self.refresh, seen.refresh.clone()) != seen.refresh;
        if refreshed {
            self.inventory.state.ledger.forget_failures();
        }
        if refreshed || self.causes.as_ref().is_some_and(|(_, interest)| interest.fired()) {
            self.rollout.hasten();
            self.teardown.iter_mut().for_each(|teardown| teardown.hasten());
        }
        self.take_up_restored(seen).await;
        self.take_over(seen, spec).await;
        let outlook: Option<Outlook> =
            if seen.deleting { self.uninstall(seen, spec).await } else { self.converge(seen, spec).await };
        alarm.at(self.alarm.0);
        outlook.map(|outlook| status::build(seen, &self.inventory.state, outlook))
    }

    /// A backup may bring the store back after its BundleDeployment.
    async fn take_up_restored(&mut self, seen: &Seen) {
        if self.stored.fired()
            && self.inventory.current().is_none()
            && !seen.deleting
            && self.context.shared.store.has_state(&seen.name)
        {
            match Inventory::open(&self.context, seen).await {
                Ok(restored) if restored.current().is_some() => {
                    (self.inventory, self.seeker) = (restored, Seeker::default())
                }
                Ok(_) => {}
                Err(error) => tracing::warn!(name = seen.name, %error, "cannot read the restored revisions"),
            }
        }
    }

    /// The session for the present plan and policy.
    pub async fn session(&mut self, seen: &Seen, spec: &Spec) -> Arc<Session> {
        let (Inventory { plan, state, .. }, shared) = (&self.inventory, &self.context.shared);
        let policy = seen.policy(spec, self.context.settings.require_service_account);
        let stray_kinds = state.stray_kinds.len();
        match &self.session {
            Some((session, planned, strays))
                if Arc::ptr_eq(planned, plan) && session.policy == policy && *strays == stray_kinds =>
            {
                session.clone()
            }
            _ => {
                let planned = plan.all().map(|want| (&want.item.key.kind, Some(want.item.version.as_str())));
                let views =
                    Views::new(&shared.watches, planned.chain(state.stray_kinds.iter().map(|kind| (kind, None))));
                let session = Arc::new(Session::new(shared, policy, views, self.keyring.clone()));
                self.session = Some((session.clone(), plan.clone(), stray_kinds));
                self.rollout.reset();
                self.teardown.iter_mut().for_each(|teardown| teardown.hasten());
                // Health is unknown until the watches have listed. One that hangs must not stop the repair of the rest.
                let _ = tokio::time::timeout(Duration::from_secs(5), session.views.settled()).await;
                session
            }
        }
    }

    /// Sets the alarms and the watches that these ask for, and announces what was done.
    pub fn follow_up<'a>(&mut self, seen: &Seen, passes: impl Iterator<Item = &'a Progress>) {
        let mut topics = BTreeSet::new();
        for progress in passes {
            self.alarm.at(progress.alarm.0);
            topics.extend(progress.topics.iter().cloned());
        }
        if self.causes.as_ref().map_or(!topics.is_empty(), |(known, _)| *known != topics) {
            let interest = self.context.shared.cluster.signals.subscribe(&topics, &self.wake);
            self.causes = (!topics.is_empty()).then_some((topics, interest));
        }
        let mut notes = std::mem::take(&mut self.rollout.notes);
        notes.extend(self.teardown.iter_mut().flat_map(|teardown| std::mem::take(&mut teardown.notes)));
        for note in &notes {
            if let (Note::Warning(key, warning), Some(record)) = (note, self.inventory.state.current_mut()) {
                record.warn(format!("{key}: {warning}"));
            }
        }
        self.context.metrics.count(&notes);
        events::of_notes(&notes).into_iter().for_each(|event| self.context.events.send(seen, event));
    }

    /// Adds or removes davit's finalizer. The version makes the write fail if the list has changed meanwhile.
    pub async fn set_finalizer(&self, seen: &Seen, present: bool) -> Result<(), ApiError> {
        use crate::api::names::FINALIZER;
        if seen.has_finalizer(FINALIZER) == present {
            return Ok(());
        }
        let others = seen.finalizers.iter().map(String::as_str).filter(|name| *name != FINALIZER);
        let finalizers: Vec<_> = others.chain(present.then_some(FINALIZER)).collect();
        let patch = json!({"metadata": {"resourceVersion": seen.resource_version, "finalizers": finalizers}});
        let reply = self.context.shared.cluster.client.patch(path_of(seen), &patch, Apply::write(View::Full)).await?;
        if present {
            self.context.deployments.absorb(&reply.body)?;
        }
        Ok(())
    }
}
