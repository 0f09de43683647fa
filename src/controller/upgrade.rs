//! A pass over a BundleDeployment that is not being deleted: choose, start, converge, time out, prune.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::certificates;
use super::events::Event;
use super::inventory::now;
use super::seeker::Problem;
use super::seen::Seen;
use super::status::{self, Next, Outlook};
use super::vetting::Candidate;
use super::worker::Worker;
use crate::api::{HoldReason, OnTimeout, Spec};
use crate::cluster::ApiError;
use crate::converge::{Pass, Progress, Removal, Session, Teardown};
use crate::revision::Record;
use crate::source::Retry;
use crate::task::Job;
use crate::text;

/// Most revisions are applied within this time, and then need no status that says they are under way.
const QUIET: Duration = Duration::from_secs(2);

impl Worker {
    pub async fn converge(&mut self, seen: &Seen, spec: &Arc<Spec>) -> Option<Outlook> {
        self.keep_books(seen).await;
        self.choose(seen, spec).await;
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
        let applied = self.inventory.state.current().is_some_and(|record| record.applied);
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
        let shown = self.seeker.candidate.as_deref().filter(|candidate| candidate.is_held());
        let facts = shown
            .map(|candidate| &candidate.revision)
            .or(self.inventory.current())
            .map(|revision| &revision.facts.warnings);
        let from_server = shown.and_then(|candidate| Some(&candidate.verdict.as_ref()?.warnings)).or(self
            .inventory
            .state
            .current()
            .map(|record| &record.warnings));
        let mut warnings: Vec<_> = facts.into_iter().chain(from_server).flatten().cloned().collect();
        warnings
            .extend(self.storing.error.iter().map(|error| format!("cannot write to the store of revisions: {error}")));
        warnings.extend(self.takeover.iter().filter_map(|takeover| takeover.trouble()));
        warnings.extend(self.certifying.error.iter().map(|error| format!("cannot load a certificate: {error}")));
        warnings
            .extend(spec.config.unknown.keys().map(|key| format!("spec.config.{key} is unknown, and has no effect")));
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
            warnings,
            strays,
        })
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
        let applied = self.inventory.state.current().is_some_and(|record| record.applied);
        // During a rollout the ledger changes all the time, and its loss would cost only some applies.
        self.inventory.unsaved |=
            std::mem::take(&mut self.rollout.must_store) | (applied && std::mem::take(&mut self.rollout.should_store));
        if self.inventory.unsaved && self.storing.is_due(&mut self.alarm) {
            let outcome = self.inventory.save(&self.context, seen).await;
            self.storing.note(outcome, &mut self.alarm);
        }
    }

    /// Follows the source, and starts the candidate once nothing holds it.
    async fn choose(&mut self, seen: &Seen, spec: &Arc<Spec>) {
        let context = self.context.clone();
        self.seeker.values.tend(&context, &spec.config.values_from, &self.wake, &mut self.alarm).await;
        self.seeker.tend(&context, seen, spec, &self.inventory, &self.wake, &mut self.alarm);
        let current = self.inventory.state.current().map(|record| record.id.clone());
        if let Some(same) = self.seeker.candidate.take_if(|candidate| Some(&candidate.revision.id) == current.as_ref())
        {
            if self.storing.is_due(&mut self.alarm) {
                let outcome = self.inventory.confirm(&context, seen, same.revision.clone(), same.origin.clone()).await;
                self.storing.note(outcome, &mut self.alarm);
            }
            if self.inventory.satisfies(&self.seeker.wish(spec)) {
                self.wake.notify_one();
            } else {
                self.seeker.candidate = Some(same);
            }
        } else if let Some(mut candidate) = self.seeker.candidate.take() {
            if spec.suspend {
                candidate.reconsider();
            }
            let may_start =
                !spec.suspend && candidate.tend(&context, seen, spec, &self.inventory, &self.wake, &mut self.alarm);
            match if may_start { self.start(seen, spec, &mut candidate).await } else { Ok(false) } {
                Ok(true) => self.wake.notify_one(),
                outcome => {
                    if may_start {
                        context.shared.fleet.set_current(&seen.name, self.inventory.release());
                        candidate.postpone(&context, outcome.err().filter(|error| !error.is_conflict()), &self.wake);
                    }
                    // A verdict may have made a fetch due.
                    if may_start || candidate.is_held() && self.seeker.may_forgo_current(spec) {
                        self.wake.notify_one();
                    }
                    self.seeker.candidate = Some(candidate);
                }
            }
        }
        if self.seeker.candidate.is_some()
            || !self.seeker.is_fetching() && (self.seeker.error.is_none() || !seen.was_held_for_an_object())
        {
            let is_news = context
                .shared
                .fleet
                .set_candidate(&seen.name, self.seeker.candidate.as_ref().map(|candidate| candidate.release.clone()));
            if is_news {
                context.shared.cluster.signals.publish(&crate::cluster::Topic::Fleet);
            }
        }
    }

    /// False if it has to be checked again first.
    async fn start(&mut self, seen: &Seen, spec: &Spec, candidate: &mut Candidate) -> Result<bool, ApiError> {
        // A dependent that waits to be installed has a say, and after a restart it has yet to be fetched.
        let is_operator = self.inventory.current().is_some_and(|current| current.facts.operator.is_some());
        if is_operator
            && self.context.shared.fleet.undecided_until(&seen.name).is_some_and(|until| until > Instant::now())
        {
            return Ok(false);
        }
        let may_strand = spec.upgrade.waives(HoldReason::RequiredByOthers, &candidate.revision.id);
        if !self.end_teardown(seen, spec).await
            || !self.context.shared.fleet.claim(&candidate.release, &candidate.relies, may_strand)
        {
            return Ok(false);
        }
        self.set_finalizer(seen, true).await?;
        let state = &self.inventory.state;
        let takes_over = || candidate.verdict.as_ref().is_some_and(|verdict| verdict.finds_a_workload);
        let upgrade = state.installed.is_some() || state.current().map_or_else(takes_over, |record| record.upgrade);
        let mut record = Record { origin: candidate.origin.clone(), upgrade, ..Record::default() };
        candidate.verdict.iter().flat_map(|verdict| &verdict.warnings).for_each(|warning| record.warn(warning.clone()));
        // Objects that are there before the first revision were installed under a state that is lost.
        self.inventory.suspects_strays |=
            self.inventory.state.current().is_none() && candidate.finds_own_objects(&seen.name);
        self.inventory.start(&self.context, seen, candidate.revision.clone(), record, None).await?;
        tracing::info!(name = seen.name, revision = candidate.revision.id, "revision started");
        self.seat = candidate.seat.take();
        // While the candidate still keeps the new kinds' watches running.
        self.session(seen, spec).await;
        Ok(true)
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

    fn strays(&mut self, seen: &Seen, session: &Session) -> Vec<String> {
        let inventory = &mut self.inventory;
        if let Some(outcome) = Job::finished(&mut self.stray_scan) {
            match outcome {
                Some(Ok(kinds)) => inventory.state.stray_kinds.extend(kinds),
                _ => inventory.suspects_strays = true,
            }
            inventory.unsaved = true;
            self.wake.notify_one();
            return seen.status.strays.clone();
        }
        if inventory.current().is_none() {
            return seen.status.strays.clone();
        }
        if self.stray_scan.is_none() && std::mem::take(&mut inventory.suspects_strays) {
            let (context, name) = (self.context.clone(), seen.name.clone());
            self.stray_scan = Some(Job::spawn(&self.wake, async move {
                let kinds = context.strays.kinds(&context.shared, &name).await;
                if kinds.is_err() {
                    tokio::time::sleep(Duration::from_secs(10)).await;
                }
                kinds
            }));
        }
        let mut strays = Vec::new();
        let before = inventory.state.stray_kinds.len();
        inventory.state.stray_kinds.retain(|kind| {
            let found = session.strays(kind, &inventory.plan);
            let keep = !found.is_empty() || !session.views.is_complete(kind);
            strays.extend(found);
            keep
        });
        inventory.unsaved |= inventory.state.stray_kinds.len() != before;
        text::listed(strays, 20)
    }

    fn fetch_error(&self, satisfied: bool) -> Option<String> {
        match (&self.seeker.error, &self.seeker.problem) {
            (Some(error), _) => Some(error.message.clone()),
            (_, Some(Problem::Unreadable(cause))) => Some(cause.clone()),
            (_, Some(Problem::Invalid(cause))) if satisfied => {
                Some(format!("the source has moved to a bundle that is not valid: {cause}"))
            }
            _ => None,
        }
    }

    fn next(&self, spec: &Spec) -> Next {
        let seeker = &self.seeker;
        let Some(candidate) = seeker.candidate.as_deref().filter(|_| !spec.suspend) else {
            return match (&seeker.problem, &seeker.error) {
                _ if spec.suspend => Next::Suspended,
                (Some(Problem::Invalid(cause)), _) => Next::Failed(cause.clone()),
                (Some(Problem::Unreadable(cause)), _) => Next::Unfetched { cause: cause.clone(), permanent: true },
                (_, Some(error)) => {
                    Next::Unfetched { cause: error.message.clone(), permanent: error.retry == Retry::Never }
                }
                _ if seeker.is_blank() || !self.inventory.satisfies(&self.seeker.wish(spec)) => {
                    Next::Working("fetching the bundle".into())
                }
                _ => Next::Nothing,
            };
        };
        let id = &candidate.revision.id;
        match (&candidate.verdict, &candidate.trouble) {
            (Some(verdict), _) if candidate.is_held() => {
                let mut pending = status::pending(id, &candidate.origin, verdict);
                pending.manual_steps_url =
                    candidate.revision.facts.manual_steps_url.as_deref().map(|url| text::bounded(url, 2000));
                Next::Held { pending: Box::new(pending), needs_person: verdict.needs_person }
            }
            (_, Some(error)) if error.is_transient() => {
                Next::Delayed(format!("revision {id} cannot start yet: {error}"))
            }
            (_, Some(error)) => Next::Failed(format!("revision {id} cannot start: {error}")),
            (Some(verdict), None) if !verdict.migrations.is_empty() => Next::Delayed(format!(
                "migrating the storage of {}",
                text::some_of(verdict.migrations.iter().map(|migration| &migration.crd.name), 5, ", ")
            )),
            _ => Next::Working(format!("checking revision {id}")),
        }
    }
}
