//! The current revision's way from its start to its rest: apply, wait for health, time out, roll back or prune.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::action::{Action, Applied, Scope, Step};
use super::context::{ReconcileContext, Removal};
use super::events;
use super::retry::Retry;
use crate::api::{BundleDeployment, HoldReason, ObjectKey, OnTimeout, Pending, condition, reason};
use crate::cluster::Topic;
use crate::converge::{Activity, CrdRollback, Progress};
use crate::fleet::Claim;
use crate::inventory::{Inventory, Stage, Start};
use crate::revision::{Item, Record, Revision, RolledBack};
use crate::{preflight, text};

/// The time that the current revision has had to turn healthy. It counts only while this process can see the
/// revision's objects, so neither davit's downtime nor the API server's can cause a rollback.
#[derive(Clone, Copy, Default)]
struct Stopwatch {
    spent: Duration,
    running_since: Option<Instant>,
}

#[derive(Default)]
pub struct Rollout {
    stopwatch: Stopwatch,
    pub is_timed_out: bool,
    /// A rollback's target, where it had to be read from the store.
    target: Option<Arc<Revision>>,
    pub held_rollback: Option<Box<Pending>>,
    pub preparation: Retry,
    /// What may end a failure to apply, and one to remove.
    apply_causes: BTreeSet<Topic>,
    remove_causes: BTreeSet<Topic>,
    /// One of those has changed, or the user has asked for a refresh.
    is_apply_cause_gone: bool,
    is_remove_cause_gone: bool,
    pub hook_causes: BTreeSet<Topic>,
    pub is_hook_cause_gone: bool,
}

impl Rollout {
    /// A revision that had timed out before a restart stays timed out.
    pub fn resume(bd: &BundleDeployment, inventory: &Inventory) -> Self {
        let had_timed_out = bd.is_observed()
            && bd.status.condition(condition::READY).is_some_and(|ready| ready.reason == reason::TIMED_OUT)
            && bd.status.current.as_ref().map(|it| it.key()).as_ref() == inventory.state.current().map(|it| &it.id);
        let spec = bd.spec.as_ref().ok().filter(|_| had_timed_out);
        let spent = spec.map(|spec| spec.upgrade.timeout()).unwrap_or_default();
        Self { stopwatch: Stopwatch { spent, running_since: None }, ..Self::default() }
    }

    pub fn topics(&self) -> impl Iterator<Item = Topic> {
        // Before the rollback is first judged, so that no change of a dependent is missed.
        let dependents = self.is_timed_out.then_some(Topic::Fleet);
        self.apply_causes.iter().chain(&self.remove_causes).chain(&self.hook_causes).cloned().chain(dependents)
    }

    pub fn observe(&mut self, cx: &ReconcileContext<'_>, is_refreshed: bool) {
        self.is_apply_cause_gone |= is_refreshed || cx.has_fired(&self.apply_causes);
        self.is_hook_cause_gone |= is_refreshed || cx.has_fired(&self.hook_causes);
        self.is_remove_cause_gone |= is_refreshed || cx.has_fired(&self.remove_causes);
    }

    /// Every reconcile applies once, and once more after a start.
    pub fn apply(&mut self, cx: &ReconcileContext<'_>, paused: Vec<ObjectKey>) -> Option<Action> {
        cx.applied.is_none().then(|| {
            Action::Await(Step::Apply { paused, is_cause_gone: std::mem::take(&mut self.is_apply_cause_gone) })
        })
    }

    pub fn applied(
        &mut self,
        cx: &mut ReconcileContext<'_>,
        inventory: &mut Inventory,
        mut applied: Box<Applied>,
        now: Instant,
    ) {
        let progress = &mut applied.progress;
        self.apply_causes = take_in(cx, inventory, progress);
        if inventory.due_hooks().is_none() {
            self.hook_causes.clear();
        } else if std::mem::take(&mut progress.complete) {
            cx.hooks_turn = Some(std::mem::take(&mut self.is_hook_cause_gone));
        }
        let state = &mut inventory.state;
        state.stray_kinds.retain(|kind| !applied.strays.clean_kinds.contains(kind));
        if let Some(record) = state.current_mut().filter(|_| progress.complete) {
            cx.has_completed |= !record.applied;
            record.applied = true;
            let turns_healthy = !record.healthy && progress.unhealthy.is_empty() && !progress.repairing;
            record.healthy |= turns_healthy;
            record.proven |= record.healthy;
            state.installed = Some(record.id.clone());
            cx.events.extend(turns_healthy.then(|| events::of_finish(state)).flatten());
        }
        self.count_time(cx, inventory, applied.is_blind, now);
        cx.applied = Some(applied);
    }

    fn count_time(&mut self, cx: &mut ReconcileContext<'_>, inventory: &Inventory, is_blind: bool, now: Instant) {
        let is_awaited = inventory.current().and(inventory.state.current()).is_some_and(|record| !record.healthy);
        // A rollout that was suspended gets its full time again.
        if !is_awaited || cx.spec.suspend {
            (self.stopwatch, self.is_timed_out) = (Stopwatch::default(), false);
            return;
        }
        let Stopwatch { spent, running_since } = &mut self.stopwatch;
        *spent += running_since.map_or(Duration::ZERO, |since| now.saturating_duration_since(since));
        *running_since = (!is_blind).then_some(now);
        let left = cx.spec.upgrade.timeout().saturating_sub(*spent);
        self.is_timed_out = left.is_zero();
        cx.requeue.at((!is_blind && !self.is_timed_out).then(|| now + left));
    }

    /// What to do about a timeout now. Nothing is done on health that may be out of date.
    fn on_timeout(&self, cx: &ReconcileContext<'_>) -> OnTimeout {
        let is_sure = self.is_timed_out && cx.applied.as_ref().is_some_and(|applied| !applied.is_blind);
        if is_sure { cx.spec.upgrade.on_timeout } else { OnTimeout::Wait }
    }

    pub fn roll_back(&mut self, cx: &mut ReconcileContext<'_>, inventory: &Inventory, store: &Retry) -> Option<Action> {
        self.held_rollback = None;
        let (failed, target) = inventory.state.current().zip(inventory.state.last_healthy())?;
        // A revision whose `RolledBack` is waived would start again at once.
        let is_exempt = failed.rollback || cx.spec.upgrade.waives(HoldReason::RolledBack, &failed.id);
        if self.on_timeout(cx) != OnTimeout::Rollback || is_exempt {
            self.target = None;
            return None;
        }
        if cx.is_start_blocked || !cx.is_due(&store.backoff) || !cx.is_due(&self.preparation.backoff) {
            return None;
        }
        let loaded = inventory.revision(&target.id).or(self.target.as_ref().filter(|it| it.id == target.id));
        let Some(revision) = loaded else { return Some(Action::Await(Step::LoadRevision(target.id.clone()))) };
        let newer = inventory.newer_crds(revision);
        let Some(verdicts) = cx.crd_rollbacks.clone().or(newer.is_empty().then(Default::default)) else {
            return Some(Action::Await(Step::PrepareRollback(newer)));
        };
        let stays = |item: &&Item| verdicts.get(&item.key.name) != Some(&CrdRollback::Revert);
        let stranded: Vec<_> =
            verdicts.iter().filter(|(_, verdict)| **verdict == CrdRollback::Unsafe).map(|(name, _)| name).collect();
        let record = Record {
            id: target.id.clone(),
            origin: target.origin.clone(),
            started: cx.unix_ms,
            warnings: target.warnings.clone(),
            rollback: true,
            upgrade: target.upgrade && revision.is_chart(),
            number: target.number,
            rendered_for: revision.is_chart().then(|| cx.bd.refresh.as_str().into()),
            newer_crds: newer
                .iter()
                .map(|(newer, _)| newer)
                .filter(stays)
                .map(|item| (item.key.name.clone(), item.revision.id.clone()))
                .collect(),
            ..Record::default()
        };
        let result = preflight::against_rollback(
            cx.fleet,
            &cx.bd.name,
            cx.spec,
            &inventory.release_of(revision, &record),
            &stranded,
        );
        if !result.holds.is_empty() {
            self.held_rollback =
                Some(Box::new(Pending { changes: None, ..result.pending(&target.id, &target.origin) }));
            return None;
        }
        let Progress { failures, unhealthy, waiting, .. } = &cx.applied.as_ref()?.progress;
        let cause = text::bounded(&text::some_of(failures.iter().chain(unhealthy).chain(waiting), 2, "; "), 600);
        let rolled_back = Some(RolledBack { id: failed.id.clone(), refresh: cx.bd.refresh.clone(), cause });
        let may_strand = cx.spec.upgrade.waives(HoldReason::RequiredByOthers, &target.id);
        let claim = Claim { may_strand, may_overlap: true, ..Claim::default() };
        Some(Action::Await(Step::Start(Box::new(Start {
            revision: revision.clone(),
            record,
            claim,
            rolled_back,
            vacated: Vec::new(),
            helm_releases: Vec::new(),
        }))))
    }

    pub fn target_loaded(&mut self, revision: Arc<Revision>) {
        self.target = Some(revision);
    }

    /// Decides that pruning is to begin. That is only written into the state here; see [`Self::prune`].
    pub fn begin_pruning(&mut self, cx: &ReconcileContext<'_>, inventory: &mut Inventory) {
        let stage = inventory.stage();
        if matches!(stage, Stage::Empty | Stage::Applying) || !inventory.has_unpruned() {
            return;
        }
        if inventory.plan.obsolete.is_empty() {
            self.remove_causes.clear();
            inventory.mark_pruned();
        } else if !cx.spec.suspend && (stage == Stage::Pruning || self.on_timeout(cx) == OnTimeout::Prune) {
            inventory.state.current_mut().into_iter().for_each(|record| record.pruning = true);
        }
    }

    /// Nothing is deleted before the store knows that pruning has begun, or a restart would repair what was pruned.
    pub fn prune(&mut self, cx: &ReconcileContext<'_>, inventory: &Inventory) -> Option<Action> {
        let has_begun = inventory.stage() == Stage::Pruning && inventory.state.current()?.pruning;
        if !has_begun || cx.spec.suspend || cx.is_start_blocked || !inventory.is_saved() {
            return None;
        }
        self.remove(cx, Scope::Obsolete)
    }

    /// A reconcile removes at most once.
    pub fn remove(&mut self, cx: &ReconcileContext<'_>, scope: Scope) -> Option<Action> {
        matches!(cx.removal, Removal::NotRun).then(|| {
            Action::Await(Step::Remove { scope, is_cause_gone: std::mem::take(&mut self.is_remove_cause_gone) })
        })
    }

    /// Returns whether the removal is complete.
    pub fn removed(
        &mut self,
        cx: &mut ReconcileContext<'_>,
        inventory: &mut Inventory,
        progress: Option<Box<Progress>>,
    ) -> bool {
        let Some(mut progress) = progress else {
            cx.removal = Removal::Draining;
            return false;
        };
        self.remove_causes = take_in(cx, inventory, &mut progress);
        let is_complete = progress.complete;
        cx.removal = Removal::Ran(progress);
        is_complete
    }
}

/// Moves what was done into Events and warnings, and returns the topics to watch.
fn take_in(cx: &mut ReconcileContext<'_>, inventory: &mut Inventory, progress: &mut Progress) -> BTreeSet<Topic> {
    cx.requeue.at(progress.requeue.0);
    for activity in &progress.activities {
        match (activity, inventory.state.current_mut()) {
            (Activity::Warning(key, warning), Some(record)) => record.warn(format!("{key}: {warning}")),
            (Activity::Emptied(key), Some(record)) => {
                record.warn(format!("{key} had vanished, and was created again without its data"))
            }
            _ => {}
        }
    }
    cx.events.extend(events::of_activities(&std::mem::take(&mut progress.activities)));
    std::mem::take(&mut progress.topics)
}
