//! A pass over a BundleDeployment that is not being deleted: choose, start, converge, time out, prune.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::certificates;
use super::events::Event;
use super::inventory::now;
use super::seen::Seen;
use super::status::{Next, Outlook};
use super::vetting::Candidate;
use super::worker::Worker;
use crate::api::{HoldReason, OnTimeout, Spec};
use crate::converge::{Pass, Progress, Removal, Session, Teardown};
use crate::text;

/// Most revisions are applied within this time, and then need no status that says they are under way.
const QUIET: Duration = Duration::from_secs(2);

impl Worker {
    pub async fn converge(&mut self, seen: &Seen, spec: &Arc<Spec>) -> Option<Outlook> {
        self.keep_books(seen).await;
        self.choose(seen, spec).await;
        let was_applied = self.is_applied();
        let (mut session, mut progress) = self.roll_out(seen, spec).await;
        self.seat = None;
        let mut timed_out = self.is_overdue(spec);
        if timed_out && self.roll_back(seen, spec, &progress).await {
            (session, progress) = self.roll_out(seen, spec).await;
            timed_out = false;
            self.wake.notify_one();
        }
        let pruning = self.prune(seen, &session, timed_out && spec.upgrade.on_timeout == OnTimeout::Prune).await;
        self.follow_up(seen, [&progress].into_iter().chain(&pruning));
        let strays = self.strays(seen, &session);
        self.save(seen).await;

        let satisfied = self.inventory.satisfies(&self.seeker.wish(spec));
        let next = self.next(spec);
        let applied = self.is_applied();
        let is_under_way =
            matches!(next, Next::Working(_)) && !satisfied || (satisfied && !applied && progress.failures.is_empty());
        let is_new = seen.status.observed_generation != seen.generation;
        let is_quiet = is_new
            && is_under_way
            && self.seeker.began().map_or(self.seeker.is_fetching(), |began| !self.alarm.due(began + QUIET));
        // Health is about to change again, and the end of the repair starts another pass.
        if is_quiet || (progress.repairing && !is_new) {
            return None;
        }
        // Health may have come while the end of the rollout was stored. A second look can save a write of status.
        if applied && !was_applied && !progress.unhealthy.is_empty() {
            self.wake.notify_one();
            return None;
        }
        Some(Outlook {
            satisfied,
            next,
            resolved: self.seeker.resolved.as_ref().map(|target| target.pinned.clone()),
            notes: self.seeker.notes.clone(),
            fetch_error: self.fetch_error(satisfied),
            watch_errors: session.views.errors(),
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

    async fn keep_books(&mut self, seen: &Seen) {
        let state = &mut self.inventory.state;
        self.inventory.unsaved |=
            state.rolled_back.take_if(|rolled_back| rolled_back.refresh != seen.refresh).is_some();
        if self.storing.is_due(&mut self.alarm) {
            let mut outcome = self.inventory.mend(&self.context, seen).await;
            // A restored or replaced BundleDeployment has objects, and may have no finalizer.
            if outcome.is_ok() && self.inventory.state.current().is_some() {
                outcome = self.set_finalizer(seen, true).await;
            }
            if outcome.is_err() || !self.inventory.unsaved {
                self.storing.note(outcome, &mut self.alarm);
            }
        }
    }

    async fn save(&mut self, seen: &Seen) {
        let applied = self.is_applied();
        // During a rollout the ledger changes all the time, and its loss would cost only some applies.
        self.inventory.unsaved |=
            std::mem::take(&mut self.rollout.must_store) | (applied && std::mem::take(&mut self.rollout.should_store));
        if self.inventory.unsaved && self.storing.is_due(&mut self.alarm) {
            let outcome = self.inventory.save(&self.context, seen).await;
            self.storing.note(outcome, &mut self.alarm);
        }
    }

    /// False while a deletion is in flight, which could hit an object that is wanted again.
    pub async fn end_teardown(&mut self, seen: &Seen, spec: &Spec) -> bool {
        if self.teardown.is_some() {
            let session = self.session(seen, spec).await;
            if !self
                .teardown
                .as_mut()
                .is_some_and(|teardown| teardown.drain(&session, &mut self.inventory.state.ledger))
            {
                return false;
            }
            self.follow_up(seen, std::iter::empty());
            self.teardown = None;
        }
        true
    }

    pub async fn roll_out(&mut self, seen: &Seen, spec: &Spec) -> (Arc<Session>, Progress) {
        let session = self.session(seen, spec).await;
        let (plan, is_at_hand) = (self.inventory.plan.clone(), self.inventory.current().is_some());
        let lifetime = self.context.settings.certificate_lifetime;
        if self.certifying.is_due(&mut self.alarm) {
            self.certifying.note(certificates::load(&session, &plan, lifetime).await, &mut self.alarm);
        }
        let state = &mut self.inventory.state;
        let Some((applied, healthy)) =
            state.current().filter(|_| is_at_hand).map(|record| (record.applied, record.healthy))
        else {
            return (session, Progress::default());
        };
        let rollback = state.current().is_some_and(|record| record.rollback);
        self.restarts.notice(&session, &plan, &state.ledger);
        let pass = Pass {
            rollback,
            session: &session,
            plan: &plan,
            ledger: &mut state.ledger,
            applied,
            pruning: healthy || self.teardown.is_some(),
        };
        let mut progress = self.rollout.run(pass).await;
        let (notes, should_store) = self.restarts.run(&session, &plan, &state.ledger, &self.wake, &mut progress);
        self.rollout.notes.extend(notes);
        self.rollout.should_store |= should_store;
        if !session.policy.suspended && self.certifying.error.is_none() {
            let switched = self.rotations.advance(&session, &plan, &state.ledger, lifetime, &mut self.alarm);
            for secret in self.certifying.note(switched, &mut self.alarm).into_iter().flatten() {
                self.context.events.send(seen, Event::normal("CertificateRotated", format!("renewed {secret}")));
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
        self.inventory.current().is_some() && self.alarm.due(Instant::now() + left)
    }

    async fn roll_back(&mut self, seen: &Seen, spec: &Spec, progress: &Progress) -> bool {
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
            || !self.storing.is_due(&mut self.alarm)
            || !self.end_teardown(seen, spec).await
        {
            return false;
        }
        let cause = text::bounded(
            &text::some_of(progress.failures.iter().chain(&progress.unhealthy).chain(&progress.waiting), 2, "; "),
            600,
        );
        let outcome = self.inventory.roll_back(&self.context, seen, cause.clone()).await;
        if self.storing.note(outcome, &mut self.alarm) != Some(true) {
            return false;
        }
        let note = format!(
            "revision {} ({}) was not healthy in time, and is rolled back: {cause}",
            record.id, record.origin.version
        );
        self.context.events.send(seen, Event::warning("RolledBack", note));
        let is_wished = self.seeker.wish(spec).is_met_by(&record.origin);
        match &mut self.seeker.candidate {
            Some(candidate) => candidate.reconsider(),
            None if is_wished && self.seeker.problem.is_none() => {
                self.seeker.candidate = Some(Box::new(Candidate::new(failed, record.origin, None)));
            }
            None => {}
        }
        true
    }

    async fn prune(&mut self, seen: &Seen, session: &Arc<Session>, regardless: bool) -> Option<Progress> {
        let record =
            self.inventory.state.current().filter(|record| record.applied && self.inventory.current().is_some())?;
        let plan = self.inventory.plan.clone();
        if !self.inventory.has_unpruned() {
            return None;
        }
        if plan.obsolete.is_empty() {
            self.inventory.mark_pruned(&self.context, &seen.name);
            return None;
        }
        if session.policy.suspended || !(record.healthy || regardless || self.teardown.is_some()) {
            return None;
        }
        if self.teardown.is_none() {
            // A restart has to know that pruning has begun, or it would repair what was pruned.
            self.save(seen).await;
            if !self.rollout.is_idle_on(&plan.obsolete) {
                return None;
            }
            let spared = plan
                .wanted
                .iter()
                .filter_map(|want| self.inventory.state.ledger.get(want.slot))
                .map(|mark| mark.uid)
                .collect();
            self.teardown = Some(Box::new(Teardown::new(plan.obsolete.iter(), Removal::default(), spared, &self.wake)));
        }
        let progress = self.teardown.as_mut()?.run(session, &mut self.inventory.state.ledger).await;
        if progress.complete {
            self.follow_up(seen, std::iter::empty());
            self.teardown = None;
            self.inventory.mark_pruned(&self.context, &seen.name);
            // The watches of kinds that are no longer used can stop.
            self.wake.notify_one();
        }
        Some(progress)
    }
}
