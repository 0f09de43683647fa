//! Joins the states of source, candidate, rollout, store and deletion, and sets the order of their decisions.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Instant;

use super::action::{Action, Announcement, Outcome, StartError, WantedJobs};
use super::aging;
use super::candidate::{self, Candidate};
use super::context::{Input, ReconcileContext};
use super::deletion::{self, Deletion};
use super::events::{self, Event};
use super::result::Parts;
use super::retirement::Retirement;
use super::rollout::Rollout;
use super::source::{Change, Offer, Source};
use super::status;
use super::storage::Storage;
use super::strays::StrayScan;
use super::values::Values;
use super::{hiding, hooks};
use crate::api::{BundleDeployment, Status};
use crate::cluster::Topic;
use crate::inventory::{Inventory, Start};
use crate::render::Hidden;
use crate::revision::{LastApplied, Revision};

pub struct Lifecycle {
    inventory: Inventory,
    storage: Storage,
    values: Values,
    source: Source,
    candidate: Option<Box<Candidate>>,
    rollout: Rollout,
    strays: StrayScan,
    retirement: Retirement,
    /// Set once the BundleDeployment is being deleted. From then on it alone decides.
    deletion: Option<Box<Deletion>>,
    announced: Announcement,
    refresh: String,
}

impl Lifecycle {
    pub fn new(bd: &BundleDeployment, inventory: Inventory) -> Self {
        let (storage, values, source, candidate, strays, retirement, deletion, announced) = Default::default();
        let (rollout, refresh) = (Rollout::resume(bd, &inventory), bd.refresh.clone());
        Self {
            inventory,
            storage,
            values,
            source,
            candidate,
            rollout,
            strays,
            retirement,
            deletion,
            announced,
            refresh,
        }
    }

    /// Opens a reconcile: takes in what has changed since the last one.
    pub fn observe(&mut self, cx: &ReconcileContext<'_>) {
        let is_refreshed = self.refresh != cx.bd.refresh;
        self.inventory.assume_rendered_for(&self.refresh);
        if is_refreshed {
            self.refresh.clone_from(&cx.bd.refresh);
            self.inventory.state.last_applied.forget_failures();
        }
        self.rollout.observe(cx, is_refreshed);
        if cx.bd.deleting {
            (self.values, self.source, self.candidate) = Default::default();
            return self.deletion.get_or_insert_default().observe(cx, &self.inventory, is_refreshed);
        }
        self.inventory.state.forget_rollback_unless(&cx.bd.refresh);
        self.storage.observe(cx, &mut self.inventory);
        let is_lost = |id: &String| cx.stored.incomplete.contains(id) && self.inventory.revision(id).is_none();
        if self.candidate.take_if(|candidate| is_lost(&candidate.revision.id)).is_some() {
            self.source.fetch_again();
        }
        self.values.observe(cx);
        let change = self.source.observe(cx);
        self.change_candidate(change);
        self.invalidate(cx);
        self.candidate.iter_mut().for_each(|candidate| candidate.observe(cx));
    }

    /// The next thing to do; `None` ends the reconcile. The first rule that has something to do wins, and every call
    /// starts from the top, so that one step's outcome is acted on at once.
    pub fn decide(&mut self, cx: &mut ReconcileContext<'_>) -> Option<Action> {
        if self.deletion.is_some() {
            let announcement = self.announce(cx);
            return announcement.or_else(|| self.deletion.as_mut()?.decide(cx, &self.inventory, &mut self.rollout));
        }
        self.confirm_current(cx);
        let action = (self.storage.next_chore(cx, &self.inventory))
            .or_else(|| self.values.decide(cx))
            .or_else(|| self.fetch(cx))
            .or_else(|| self.announce(cx))
            .or_else(|| self.candidate.as_mut()?.decide(cx, &self.inventory))
            .or_else(|| self.apply(cx))
            .or_else(|| hooks::decide(cx, &self.inventory))
            .or_else(|| self.rollout.roll_back(cx, &self.inventory, &self.storage.writes))
            .or_else(|| self.retirement.decide(cx, &self.inventory))
            .or_else(|| self.save_and_prune(cx))
            .or_else(|| self.strays.decide(cx, &mut self.inventory));
        if action.is_none() {
            self.storage.forget_stale_error(cx);
        }
        action
    }

    /// Takes in how an action ended, at the time `now`.
    pub fn record(&mut self, cx: &mut ReconcileContext<'_>, outcome: Outcome, now: Instant) {
        let Self { inventory, storage, rollout, candidate, deletion, .. } = self;
        match (outcome, deletion.as_deref_mut(), candidate.as_deref_mut()) {
            (Outcome::ValuesRead(digest), ..) => self.values.record(digest, now),
            (Outcome::Fetched(resolution), Some(deletion), _) => deletion.pulled(cx, *resolution, inventory, now),
            (Outcome::Fetched(resolution), None, _) => {
                let change = self.source.record(*resolution, cx.spec, inventory, now);
                self.change_candidate(change);
            }
            (Outcome::Checked(result, took), _, Some(candidate)) => candidate.checked(cx, result, took, now),
            (Outcome::ProvidersInstalled(obstacles), _, Some(candidate)) => candidate.providers_installed(obstacles),
            (Outcome::Migrated(result), _, Some(candidate)) => candidate.migrated(result, now),
            (Outcome::Started(start, Ok((next, dropped))), ..) => self.started(cx, &start, *next, dropped),
            (Outcome::Started(start, Err(error)), ..) => self.not_started(cx, &start, error, now),
            (Outcome::RollbackPrepared(result), ..) => cx.crd_rollbacks = rollout.preparation.record(result, now),
            (Outcome::Applied(applied), _, candidate) => {
                if let Some(candidate) = candidate
                    && candidate.vacancy.observe(&applied.progress.vacated, cx)
                {
                    candidate.reconsider();
                }
                storage.note_unsaved(applied.progress.unsaved);
                rollout.applied(cx, inventory, applied, now);
            }
            (Outcome::Removed(progress), deletion, _) => match (rollout.removed(cx, inventory, progress), deletion) {
                (false, _) => {}
                (true, Some(deletion)) => deletion.removed(cx, inventory),
                (true, None) => inventory.mark_pruned(),
            },
            (Outcome::HooksRun(event, mut progress, run), deletion, _) => {
                rollout.hook_causes = std::mem::take(&mut progress.topics);
                match deletion {
                    Some(deletion) => deletion.hooks_run(cx, inventory, event, progress, run),
                    None => hooks::record(cx, inventory, event, *progress, run),
                }
            }
            (Outcome::DeleteHooksNoted(result), Some(deletion), _) => deletion.hooks_noted(result, now),
            (Outcome::Scanned(kinds), Some(deletion), _) => deletion.scanned(kinds, now),
            (Outcome::Scanned(kinds), None, _) => self.strays.record(kinds, inventory, now),
            (Outcome::FinalizerAdded(result) | Outcome::StateAttached(result), ..) => {
                _ = storage.writes.record(result, now)
            }
            (Outcome::Retired(release, result), ..) => self.retirement.record(cx, (release, result), inventory, now),
            (Outcome::StateSaved(result), ..) => storage.saved(result, inventory, now),

            (Outcome::Reopened(result), ..) => {
                if let Some(restored) = storage.reopened(result, now) {
                    (self.inventory, self.source, self.candidate) = (*restored, Source::default(), None);
                }
            }
            (Outcome::RevisionLoaded(id, result), ..) => match storage.writes.record(result, now) {
                Some(Some(revision)) => rollout.target_loaded(revision),
                Some(None) => inventory.lose(&id),
                None => {}
            },
            (Outcome::RevisionStored(id, result), ..) => {
                if storage.writes.record(result, now) == Some(false) {
                    inventory.lose(&id);
                }
            }
            (Outcome::RevisionDeleted(id, result), ..) => storage.deleted(&id, result, now),
            (Outcome::CascadeRead(result), Some(deletion), _) => deletion.cascade_read(cx, result, now),
            (Outcome::UninstallChecked(result), Some(deletion), _) => deletion.checked(result, now),
            (Outcome::UninstallMarked(result), Some(deletion), _) => deletion.marked(result, now),
            (Outcome::Finalized(result), Some(deletion), _) => {
                cx.is_finalized = deletion.retry.record(result, now).is_some()
            }
            // The candidate or the deletion that asked for this no longer exists.
            (Outcome::Checked(..) | Outcome::ProvidersInstalled(_) | Outcome::Migrated(_), _, None)
            | (Outcome::CascadeRead(_) | Outcome::UninstallChecked(_) | Outcome::DeleteHooksNoted(_), None, _)
            | (Outcome::UninstallMarked(_) | Outcome::Finalized(_), None, _) => {}
        }
    }

    /// Closes a reconcile. `None` if the status is about to change again, and is better not written yet.
    pub fn status(&self, cx: &mut ReconcileContext<'_>) -> Option<Status> {
        let Self { inventory, storage, source, rollout, retirement, .. } = self;
        let parts = Parts { inventory, storage, source, candidate: self.candidate.as_deref(), rollout, retirement };
        let result = match &self.deletion {
            Some(deletion) => parts.of_deletion(cx, deletion),
            None => parts.of_rollout(cx),
        };
        let mut status = status::build(cx.bd, &inventory.state, result?, cx.unix_ms);
        hiding::hide(&mut status, &self.hidden());
        Some(status)
    }

    /// The Events of a reconcile.
    pub fn events(&self, cx: &mut ReconcileContext<'_>) -> Vec<Event> {
        cx.events.drain(..).map(|event| Event { note: self.hidden().hide(&event.note), ..event }).collect()
    }

    fn hidden(&self) -> Hidden {
        let revisions = self.inventory.revisions().chain(self.candidate.as_ref().map(|candidate| &candidate.revision));
        Hidden::new(&revisions.flat_map(|revision| revision.facts.secrets.iter().cloned()).collect::<Vec<_>>())
    }

    /// The changes that are to wake the worker.
    pub fn topics(&self, input: &Input<'_>) -> BTreeSet<Topic> {
        let mut topics = BTreeSet::from_iter(self.rollout.topics());
        match &self.deletion {
            Some(deletion) => topics.extend(deletion.topics()),
            None => topics.extend(self.source.topics(input).into_iter().chain(self.values.topics())),
        }
        topics.extend(self.candidate.iter().flat_map(|candidate| candidate.topics()));
        topics.insert(Storage::topic(input));
        topics
    }

    pub fn wanted_jobs(&self) -> WantedJobs {
        match self.deletion.as_ref().map(|deletion| deletion.stage) {
            Some(stage) => WantedJobs {
                fetch: stage == deletion::Stage::Pulling,
                candidate: false,
                scan: stage == deletion::Stage::Scanning,
            },
            None => WantedJobs {
                fetch: self.source.is_fetching(),
                candidate: self.candidate.as_ref().is_some_and(|candidate| candidate.has_running_job()),
                scan: self.strays.is_running,
            },
        }
    }

    /// The revisions that are read from the store.
    pub fn stored_revisions(&self) -> impl Iterator<Item = &Arc<Revision>> {
        let candidate = self.candidate.as_ref().map(|candidate| &candidate.revision);
        self.inventory.revisions().chain(candidate.filter(|revision| revision.is_stored()))
    }

    pub fn has_candidate(&self) -> bool {
        self.candidate.is_some()
    }

    pub fn inventory(&self) -> &Inventory {
        &self.inventory
    }

    /// The one part of the state that the controller writes itself, as each request ends.
    pub fn last_applied_mut(&mut self) -> &mut LastApplied {
        &mut self.inventory.state.last_applied
    }

    fn offer(&self) -> Offer {
        match &self.candidate {
            None => Offer::None,
            Some(candidate) if candidate.holds().any(|hold| !hold.reason.is_policy()) => Offer::Held,
            Some(_) => Offer::Open,
        }
    }

    fn change_candidate(&mut self, change: Change) {
        match change {
            Change::Keep => {}
            Change::Withdraw => self.candidate = None,
            Change::Replace(revision, origin) => self.candidate = Some(Candidate::new(revision, *origin)),
        }
        self.candidate.iter_mut().for_each(|candidate| candidate.use_catalog(self.source.catalog.as_ref()));
    }

    fn invalidate(&mut self, input: &Input<'_>) {
        let offer = self.offer();
        let change = self.source.invalidate(input, self.values.spec_hash(input), &self.inventory, offer);
        self.change_candidate(change);
    }

    /// A candidate that turns out to be the current revision needs neither a check nor a start.
    fn confirm_current(&mut self, input: &Input<'_>) {
        let current = self.inventory.state.current().map(|record| &record.id);
        let Some(same) = self.candidate.take_if(|candidate| Some(&candidate.revision.id) == current) else { return };
        if self.inventory.current().is_none() {
            self.storage.store_again(&same.revision.id);
            self.inventory.restore(same.revision);
        }
        let rendered_for = self.inventory.state.current_mut().and_then(|record| record.rendered_for.as_mut());
        rendered_for.into_iter().for_each(|earlier| *earlier = input.bd.refresh.as_str().into());
        self.inventory.confirm(same.origin);
    }

    fn fetch(&mut self, cx: &mut ReconcileContext<'_>) -> Option<Action> {
        self.invalidate(cx);
        let Self { inventory, source, candidate, .. } = self;
        aging::take_in(cx, &mut inventory.state, source.spec_hash(), source.poll.as_deref(), candidate.as_deref());
        let offer = self.offer();
        self.source.decide(cx, &self.inventory, offer)
    }

    fn announce(&mut self, input: &Input<'_>) -> Option<Action> {
        let Self { inventory, source, candidate, announced, .. } = self;
        // While its fetch fails, a BundleDeployment that waited for an object before a restart still waits for it.
        let may_find_one = source.is_fetching() || (source.error.is_some() && input.bd.was_held_for_an_object());
        let is_decided = candidate.is_some() || !may_find_one;
        let announcement = Announcement {
            current: inventory.release.clone(),
            candidate: if is_decided {
                candidate.as_ref().map(|it| it.release.clone())
            } else {
                announced.candidate.clone()
            },
            prospect: candidate.as_ref().map(|it| it.prospect(input.spec.suspend)).unwrap_or_default(),
            decided: is_decided.then_some(input.bd.generation),
            is_recovered: announced.is_recovered
                || input.spec.suspend
                || source.has_looked()
                || inventory.knows_requirements(input.spec),
        };
        (!announcement.is_same(announced)).then(|| {
            *announced = announcement.clone();
            Action::Announce(announcement)
        })
    }

    fn apply(&mut self, cx: &mut ReconcileContext<'_>) -> Option<Action> {
        let paused = self.candidate.as_mut().map(|candidate| candidate.vacancy.paused(cx));
        self.rollout.apply(cx, paused.unwrap_or_default())
    }

    fn save_and_prune(&mut self, cx: &mut ReconcileContext<'_>) -> Option<Action> {
        self.rollout.begin_pruning(cx, &mut self.inventory);
        let spared = self.candidate.as_ref().map(|candidate| candidate.revision.id.as_str());
        (self.storage.save(cx, &mut self.inventory))
            .or_else(|| self.rollout.prune(cx, &self.inventory))
            .or_else(|| self.storage.collect_garbage(cx, &self.inventory, spared))
    }

    fn started(&mut self, cx: &mut ReconcileContext<'_>, start: &Start, next: Inventory, dropped: Vec<String>) {
        let before = std::mem::replace(&mut self.inventory, next);
        self.storage.started(&mut self.inventory, dropped);
        (self.rollout, cx.applied, cx.removal) = Default::default();
        let Some(rolled_back) = &start.rolled_back else {
            // Objects that were there before the first revision were installed under a state that is lost.
            let found_own = |candidate: Box<Candidate>| matches!(candidate.state, candidate::State::Passed(result, _) if result.finds_own_objects);
            self.inventory.has_lost |= self.candidate.take().is_some_and(found_own) && before.state.current().is_none();
            return;
        };
        let Some((revision, failed)) = before.current().zip(before.state.current()) else { return };
        cx.events.push(events::of_rollback(failed, &start.record, &rolled_back.cause));
        // The failed revision is still what the spec asks for, so it waits under the hold `RolledBack`.
        let is_asked_for = self.source.spec_hash().is_met_by(&failed.origin) && self.source.flaw().is_none();
        match &mut self.candidate {
            Some(candidate) => candidate.reconsider(),
            None if is_asked_for => self.candidate = Some(Candidate::new(revision.clone(), failed.origin.clone())),
            None => {}
        }
    }

    fn not_started(&mut self, cx: &mut ReconcileContext<'_>, start: &Start, error: StartError, now: Instant) {
        cx.is_start_blocked |= matches!(error, StartError::Busy);
        if matches!(error, StartError::Api(_)) {
            self.storage.start_failed(&start.revision.id, &mut self.inventory);
        }
        match (error, &start.rolled_back) {
            (error, None) => self.candidate.iter_mut().zip([error]).for_each(|(it, error)| it.postpone(error, now)),
            (StartError::Busy, Some(_)) => {}
            (StartError::Api(error), Some(_)) => _ = self.storage.writes.record::<()>(Err(error), now),
            (StartError::Outdated, Some(_)) => {
                cx.is_start_blocked = true;
                cx.requeue.at(now);
            }
        }
    }
}
