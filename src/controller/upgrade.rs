//! A pass over a BundleDeployment that is not being deleted: choose, start, converge, time out, prune.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::bundle_deployment::BundleDeployment;
use super::candidate::Candidate;
use super::certificates;
use super::events::Event;
use super::inventory::now;
use super::status::{Next, ReconcileResult};
use super::worker::Worker;
use crate::api::{HoldReason, OnTimeout, Spec};
use crate::converge::{Progress, Removal, RolloutInput, Session, Teardown};
use crate::text;

/// Most revisions are applied within this time, and then need no status that says they are under way.
const QUIET: Duration = Duration::from_secs(2);

impl Worker {
    pub async fn converge(&mut self, bd: &BundleDeployment, spec: &Arc<Spec>) -> Option<ReconcileResult> {
        self.sync_store(bd).await;
        self.choose(bd, spec).await;
        let was_applied = self.is_applied();
        let (mut session, mut progress) = self.roll_out(bd, spec).await;
        self.permit = None;
        let mut timed_out = self.is_overdue(spec);
        if timed_out && self.roll_back(bd, spec, &progress).await {
            (session, progress) = self.roll_out(bd, spec).await;
            timed_out = false;
            self.wake.notify_one();
        }
        let pruning = self.prune(bd, &session, timed_out && spec.upgrade.on_timeout == OnTimeout::Prune).await;
        self.follow_up(bd, [&progress].into_iter().chain(&pruning));
        let strays = self.strays(bd, &session);
        self.save(bd).await;

        let satisfied = self.inventory.satisfies(&self.poller.spec_hash(spec));
        let next = self.next(spec);
        let applied = self.is_applied();
        let is_under_way =
            matches!(next, Next::Working(_)) && !satisfied || (satisfied && !applied && progress.failures.is_empty());
        let is_new = bd.status.observed_generation != bd.generation;
        let is_quiet = is_new
            && is_under_way
            && self.poller.began().map_or(self.poller.is_fetching(), |began| !self.requeue.due(began + QUIET));
        // Health is about to change again, and the end of the repair starts another pass.
        if is_quiet || (progress.repairing && !is_new) {
            return None;
        }
        // Health may have come while the end of the rollout was stored. A second look can save a write of status.
        if applied && !was_applied && !progress.unhealthy.is_empty() {
            self.wake.notify_one();
            return None;
        }
        Some(ReconcileResult {
            satisfied,
            next,
            resolved: self.poller.resolved.as_ref().map(|target| target.pinned.clone()),
            notes: self.poller.notes.clone(),
            fetch_error: self.fetch_error(satisfied),
            watch_errors: session.caches.errors(),
            timed_out: timed_out.then(|| spec.upgrade.timeout()),
            progress,
            pruning: pruning.filter(|pruning| !pruning.complete),
            unpruned: self.inventory.has_unpruned(),
            warnings: self.warnings(spec),
            strays,
        })
    }

    fn is_applied(&self) -> bool {
        self.inventory.state.current().is_some_and(|record| record.applied)
    }

    async fn sync_store(&mut self, bd: &BundleDeployment) {
        let state = &mut self.inventory.state;
        self.inventory.unsaved |= state.rolled_back.take_if(|rolled_back| rolled_back.refresh != bd.refresh).is_some();
        if self.storing.is_due(&mut self.requeue) {
            let mut outcome = self.inventory.restore_lost(&self.context, bd).await;
            // A restored or replaced BundleDeployment has objects, and may have no finalizer.
            if outcome.is_ok() && self.inventory.state.current().is_some() {
                outcome = self.set_finalizer(bd, true).await;
            }
            if outcome.is_err() || !self.inventory.unsaved {
                self.storing.note(outcome, &mut self.requeue);
            }
        }
    }

    async fn save(&mut self, bd: &BundleDeployment) {
        let applied = self.is_applied();
        // During a rollout the ledger changes all the time, and its loss would cost only some applies.
        self.inventory.unsaved |=
            std::mem::take(&mut self.rollout.must_store) | (applied && std::mem::take(&mut self.rollout.should_store));
        if self.inventory.unsaved && self.storing.is_due(&mut self.requeue) {
            let outcome = self.inventory.save(&self.context, bd).await;
            self.storing.note(outcome, &mut self.requeue);
        }
    }

    /// False while a deletion is in flight, which could hit an object that is wanted again.
    pub async fn end_teardown(&mut self, bd: &BundleDeployment, spec: &Spec) -> bool {
        if self.teardown.is_some() {
            let session = self.session(bd, spec).await;
            if !self
                .teardown
                .as_mut()
                .is_some_and(|teardown| teardown.drain(&session, &mut self.inventory.state.last_applied))
            {
                return false;
            }
            self.follow_up(bd, std::iter::empty());
            self.teardown = None;
        }
        true
    }

    pub async fn roll_out(&mut self, bd: &BundleDeployment, spec: &Spec) -> (Arc<Session>, Progress) {
        let session = self.session(bd, spec).await;
        let (plan, is_at_hand) = (self.inventory.plan.clone(), self.inventory.current().is_some());
        let lifetime = self.context.settings.certificate_lifetime;
        if self.certifying.is_due(&mut self.requeue) {
            self.certifying.note(certificates::load(&session, &plan, lifetime).await, &mut self.requeue);
        }
        let state = &mut self.inventory.state;
        let Some((applied, healthy)) =
            state.current().filter(|_| is_at_hand).map(|record| (record.applied, record.healthy))
        else {
            return (session, Progress::default());
        };
        let rollback = state.current().is_some_and(|record| record.rollback);
        self.restarts.notice(&session, &plan, &state.last_applied);
        let pass = RolloutInput {
            rollback,
            session: &session,
            plan: &plan,
            last_applied: &mut state.last_applied,
            applied,
            pruning: healthy || self.teardown.is_some(),
        };
        let mut progress = self.rollout.run(pass).await;
        let (notes, should_store) = self.restarts.run(&session, &plan, &state.last_applied, &self.wake, &mut progress);
        self.rollout.activities.extend(notes);
        self.rollout.should_store |= should_store;
        if !session.policy.suspended && self.certifying.error.is_none() {
            let switched = self.rotations.advance(&session, &plan, &state.last_applied, lifetime, &mut self.requeue);
            for secret in self.certifying.note(switched, &mut self.requeue).into_iter().flatten() {
                self.context.events.send(bd, Event::normal("CertificateRotated", format!("renewed {secret}")));
            }
        }
        progress
            .failures
            .splice(0..0, self.certifying.error.iter().map(|error| format!("cannot load a certificate: {error}")));
        if let Some(record) = state.current_mut().filter(|_| progress.complete) {
            record.applied = true;
            record.healthy |= progress.unhealthy.is_empty() && !progress.repairing;
            record.proven |= record.healthy;
            if record.healthy && !healthy && spec.source.catalog.is_some() {
                self.wake.notify_one();
            }
            self.inventory.unsaved |= !applied || (record.healthy && !healthy && !plan.obsolete.is_empty());
            state.installed = Some(record.id.clone());
        }
        (session, progress)
    }

    fn is_overdue(&mut self, spec: &Spec) -> bool {
        // A rollout that was suspended gets its full time again.
        if std::mem::replace(&mut self.suspended, spec.suspend)
            && !spec.suspend
            && let Some(record) = self.inventory.state.current_mut().filter(|record| !record.healthy)
        {
            (record.started, self.inventory.unsaved) = (now(), true);
        }
        let Some(record) = self.inventory.state.current().filter(|record| !record.healthy && !spec.suspend) else {
            return false;
        };
        let age = Duration::from_millis(now().saturating_sub(record.started).try_into().unwrap_or(0));
        let left = spec.upgrade.timeout().saturating_sub(age);
        self.inventory.current().is_some() && self.requeue.due(Instant::now() + left)
    }

    async fn roll_back(&mut self, bd: &BundleDeployment, spec: &Spec, progress: &Progress) -> bool {
        let (Some(record), Some(failed)) = (self.inventory.state.current().cloned(), self.inventory.current().cloned())
        else {
            return false;
        };
        // A waived revision would start again at once.
        let is_exempt = record.rollback
            || spec.upgrade.waives(HoldReason::RolledBack, &record.id)
            || self.inventory.state.last_healthy().is_none();
        if spec.upgrade.on_timeout != OnTimeout::Rollback
            || is_exempt
            || !self.storing.is_due(&mut self.requeue)
            || !self.end_teardown(bd, spec).await
        {
            return false;
        }
        let cause = text::bounded(
            &text::some_of(progress.failures.iter().chain(&progress.unhealthy).chain(&progress.waiting), 2, "; "),
            600,
        );
        let outcome = self.inventory.roll_back(&self.context, bd, cause.clone()).await;
        if self.storing.note(outcome, &mut self.requeue) != Some(true) {
            return false;
        }
        let note = format!(
            "revision {} ({}) was not healthy in time, and is rolled back: {cause}",
            record.id, record.origin.version
        );
        self.context.events.send(bd, Event::warning("RolledBack", note));
        let is_asked_for = self.poller.spec_hash(spec).is_met_by(&record.origin);
        match &mut self.poller.candidate {
            Some(candidate) => candidate.reconsider(),
            None if is_asked_for && self.poller.problem.is_none() => {
                self.poller.candidate = Some(Box::new(Candidate::new(failed, record.origin, None)));
            }
            None => {}
        }
        true
    }

    async fn prune(&mut self, bd: &BundleDeployment, session: &Arc<Session>, regardless: bool) -> Option<Progress> {
        let record =
            self.inventory.state.current().filter(|record| record.applied && self.inventory.current().is_some())?;
        let plan = self.inventory.plan.clone();
        if !self.inventory.has_unpruned() {
            return None;
        }
        if plan.obsolete.is_empty() {
            self.inventory.mark_pruned(&self.context, &bd.name);
            return None;
        }
        if session.policy.suspended || !(record.healthy || regardless || self.teardown.is_some()) {
            return None;
        }
        if self.teardown.is_none() {
            // A restart has to know that pruning has begun, or it would repair what was pruned.
            self.save(bd).await;
            if !self.rollout.is_idle_on(&plan.obsolete) {
                return None;
            }
            let spared = plan
                .wanted
                .iter()
                .filter_map(|desired| self.inventory.state.last_applied.get(desired.key_hash))
                .map(|entry| entry.uid)
                .collect();
            self.teardown = Some(Box::new(Teardown::new(plan.obsolete.iter(), Removal::default(), spared, &self.wake)));
        }
        let progress = self.teardown.as_mut()?.run(session, &mut self.inventory.state.last_applied).await;
        if progress.complete {
            self.follow_up(bd, std::iter::empty());
            self.teardown = None;
            self.inventory.mark_pruned(&self.context, &bd.name);
            // The watches of kinds that are no longer used can stop.
            self.wake.notify_one();
        }
        Some(progress)
    }
}
