//! The loop of one BundleDeployment. Anything slow runs beside it, so that a pass is always ready to repair.

use std::collections::BTreeSet;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use tokio::time::{Instant, timeout_at};

use super::certificates::Rotations;
use super::inventory::Inventory;
use super::reporter::Reporter;
use super::retry::Retry;
use super::seeker::Seeker;
use super::seen::Seen;
use super::status::{self, Outlook};
use super::takeover::Takeover;
use super::uninstall::Uninstall;
use super::{Context, events};
use crate::api::names::FINALIZER;
use crate::api::{GroupKind, Spec, Status};
use crate::certificate::Keyring;
use crate::cluster::{ApiError, Apply, Interest, Name, Topic, View};
use crate::converge::{Note, Plan, Progress, Restarts, Rollout, Session, Teardown, Views};
use crate::task::{Alarm, Job, Seat, Wake};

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

/// What a worker's parts see of one pass.
#[derive(Clone, Copy)]
pub struct Scene<'a> {
    pub context: &'a Arc<Context>,
    pub seen: &'a Seen,
    pub spec: &'a Arc<Spec>,
    pub inventory: &'a Inventory,
    pub wake: &'a Wake,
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
                opening.note::<()>(Err(ApiError::crashed()), &mut alarm);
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

    /// Adds or removes davit's finalizer.
    pub async fn set_finalizer(&self, seen: &Seen, present: bool) -> Result<(), ApiError> {
        if seen.has_finalizer(FINALIZER) == present {
            return Ok(());
        }
        let others = seen.finalizers.iter().map(String::as_str).filter(|name| *name != FINALIZER);
        let patch = seen.finalizer_patch(others.chain(present.then_some(FINALIZER)));
        let reply = self.context.shared.cluster.client.patch(seen.path(), &patch, Apply::write(View::Full)).await?;
        if present {
            self.context.deployments.absorb(&reply.body)?;
        }
        Ok(())
    }
}
