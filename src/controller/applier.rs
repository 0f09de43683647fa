//! Drives `converge` for one BundleDeployment, and keeps what that needs from one reconcile to the next.

use std::sync::Arc;
use std::time::Duration;

use crate::api::ObjectKey;
use crate::api::kinds::NAMESPACE;
use crate::certificate::Keyring;
use crate::converge::{
    Activity, Batch, Caches, Certificates, Goal, HookRunner, Plan, Policy, Progress, Removal, Restarts, Rollout,
    Session, Teardown,
};
use crate::inventory::{Inventory, Stage};
use crate::lifecycle::{Applied, Lifecycle, Scope};
use crate::revision::{HookRun, phase};
use crate::services::Services;
use crate::task::Wake;

/// A watch that hangs must not stop the repair of the other kinds.
const WATCH_PATIENCE: Duration = Duration::from_secs(5);

pub struct Applier {
    wake: Wake,
    /// The session, with the plan and the number of stray kinds that its watches were chosen for.
    session: Option<(Arc<Session>, Arc<Plan>, usize)>,
    keyring: Keyring,
    certificates: Certificates,
    rollout: Rollout,
    restarts: Restarts,
    hooks: Option<Box<HookRunner>>,
    teardown: Option<(Scope, Box<Teardown>)>,
    /// What a teardown did before it was stopped.
    leftover: Vec<Activity>,
}

impl Applier {
    pub fn new(wake: &Wake) -> Self {
        let (session, keyring, certificates, restarts, hooks, teardown, leftover) = Default::default();
        let rollout = Rollout::new(wake);
        Self { wake: wake.clone(), session, keyring, certificates, rollout, restarts, hooks, teardown, leftover }
    }

    pub fn is_writing(&self) -> bool {
        !self.rollout.is_idle()
    }

    /// The session for the present plan and policy.
    pub async fn session(&mut self, services: &Services, policy: Policy, inventory: &Inventory) -> Arc<Session> {
        let (plan, stray_kinds) = (&inventory.plan, &inventory.state.stray_kinds);
        if let Some((session, planned, strays)) = &self.session
            && (Arc::as_ptr(planned), &session.policy, *strays) == (Arc::as_ptr(plan), &policy, stray_kinds.len())
        {
            return session.clone();
        }
        let of_hooks = plan.leftovers.iter().filter(|desired| desired.item.key.kind.is_built_in());
        let planned =
            plan.all().chain(of_hooks).map(|desired| (&desired.item.key.kind, Some(desired.item.version.as_str())));
        let caches = Caches::new(&services.shared.watches, planned.chain(stray_kinds.iter().map(|kind| (kind, None))));
        let session = Arc::new(Session::new(&services.shared, policy, caches, self.keyring.clone()));
        if let Some((_, before, _)) = self.session.replace((session.clone(), plan.clone(), stray_kinds.len())) {
            let superseded = before.revisions.iter().filter(|old| inventory.revision(&old.id).is_none());
            superseded.for_each(|old| services.shared.store.uncache(old));
        }
        self.rollout.reset();
        self.teardown.iter_mut().for_each(|(_, teardown)| teardown.reset_backoff());
        let _ = tokio::time::timeout(WATCH_PATIENCE, session.caches.synced()).await;
        session
    }

    pub async fn apply(
        &mut self,
        services: &Services,
        policy: Policy,
        lifecycle: &mut Lifecycle,
        is_cause_gone: bool,
        paused: &[ObjectKey],
    ) -> Applied {
        let inventory = lifecycle.inventory();
        let session = self.session(services, policy, inventory).await;
        let (plan, stage, lifetime) =
            (inventory.plan.clone(), inventory.stage(), services.settings.certificate_lifetime);
        let rollback = inventory.state.current().is_some_and(|record| record.rollback);
        let last_phase = match inventory.due_hooks() {
            Some(event) if event.is_before_apply() => phase::HOOKS_BEFORE,
            Some(_) => phase::HOOKS_AFTER,
            None => {
                self.hooks = None;
                i32::MAX
            }
        };
        let strays = session.strays(&inventory.state.stray_kinds, &plan);
        let mut progress = Progress::default();
        self.certificates.load(&session, &plan, lifetime).await;
        if stage != Stage::Empty {
            let goal = Goal {
                plan: &plan,
                applied: stage != Stage::Applying,
                pruning: stage == Stage::Pruning,
                rollback,
                paused,
                last_phase,
            };
            let last_applied = lifecycle.last_applied_mut();
            if is_cause_gone {
                self.rollout.reset_backoff();
            }
            self.restarts.notice(&session, &plan, last_applied);
            progress = self.rollout.run(&session, goal, last_applied).await;
            self.restarts.run(&session, &plan, last_applied, &self.wake, &mut progress);
            self.certificates.rotate(&session, &plan, last_applied, lifetime, &mut progress);
        }
        progress.activities.append(&mut self.leftover);
        Applied { progress, strays, watch_errors: session.caches.errors(), is_blind: session.caches.is_blind() }
    }

    /// Returns the run as it is to be stored, if it has changed.
    pub fn run_hooks(
        &mut self,
        session: &Arc<Session>,
        lifecycle: &mut Lifecycle,
        batch: &mut Batch,
    ) -> (Progress, Option<HookRun>) {
        // A repair that is still in flight could undo what a delete hook does.
        batch.may_act &= !batch.event.is_of_deletion() || self.rollout.drain(lifecycle.last_applied_mut());
        HookRunner::advance(&mut self.hooks, session, batch, &self.wake)
    }

    /// `None` while a request is in flight that has to end first.
    pub async fn remove(
        &mut self,
        session: &Arc<Session>,
        lifecycle: &mut Lifecycle,
        scope: Scope,
        is_cause_gone: bool,
    ) -> Option<Progress> {
        if self.teardown.as_ref().is_none_or(|(running, _)| *running != scope) {
            if !self.stop_removing(lifecycle) {
                return None;
            }
            self.teardown = Some((scope, Box::new(self.begin_removing(session, lifecycle, scope)?)));
        }
        let (_, teardown) = self.teardown.as_mut()?;
        if is_cause_gone {
            teardown.reset_backoff();
        }
        let mut progress = teardown.run(session, lifecycle.last_applied_mut()).await;
        progress.activities = std::mem::take(&mut self.leftover);
        teardown.report_activities(&mut progress);
        if progress.complete {
            self.teardown = None;
            // The next reconcile stops the watches of the kinds that are no longer used.
            self.wake.notify_one();
        }
        Some(progress)
    }

    /// `None` while a repair is in flight, which could create an object after its deletion.
    fn begin_removing(&mut self, session: &Session, lifecycle: &mut Lifecycle, scope: Scope) -> Option<Teardown> {
        let is_idle = self.rollout.drain(lifecycle.last_applied_mut());
        self.hooks = None;
        let Inventory { plan, state, .. } = lifecycle.inventory();
        let (objects, how, may_begin) = match scope {
            Scope::Everything(removal) => ((plan.everything().collect(), &[][..]), removal, is_idle),
            Scope::BeforeHooks(removal) => {
                ((plan.all().filter(|desired| !desired.item.key.is(NAMESPACE)).collect(), &[][..]), removal, is_idle)
            }
            Scope::Obsolete => (
                (plan.obsolete.iter().collect(), &plan.wanted[..]),
                Removal::default(),
                self.rollout.is_idle_on(&plan.obsolete),
            ),
        };
        may_begin.then(|| Teardown::new(session, objects, how, &state.last_applied, &self.wake))
    }

    /// False while a deletion is in flight.
    pub fn stop_removing(&mut self, lifecycle: &mut Lifecycle) -> bool {
        if let Some((_, teardown)) = self.teardown.as_mut() {
            if !teardown.drain(lifecycle.last_applied_mut()) {
                return false;
            }
            self.leftover.extend(teardown.take_activities());
        }
        self.teardown = None;
        true
    }
}
