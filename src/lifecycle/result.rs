//! Sums up the states at the end of a reconcile, for the status.

use std::time::Duration;

use super::action::Applied;
use super::candidate::{Candidate, State};
use super::context::{ReconcileContext, Removal, Takeover};
use super::deletion::{self, Deletion};
use super::retirement::Retirement;
use super::rollout::Rollout;
use super::source::Source;
use super::status::{Next, ReconcileResult};
use super::storage::Storage;
use crate::api::{Hold, HoldReason, Pending, Spec, id_of, names};
use crate::converge::Progress;
use crate::inventory::Inventory;
use crate::resolve::{Flaw, can_move};
use crate::source::Retry;
use crate::{preflight, text};

/// Most revisions are applied within this time, and then need no status that says they are under way.
const QUIET: Duration = Duration::from_secs(2);

pub struct Parts<'a> {
    pub inventory: &'a Inventory,
    pub storage: &'a Storage,
    pub source: &'a Source,
    pub candidate: Option<&'a Candidate>,
    pub rollout: &'a Rollout,
    pub retirement: &'a Retirement,
}

impl Parts<'_> {
    pub fn of_rollout(&self, cx: &mut ReconcileContext<'_>) -> Option<ReconcileResult> {
        let Self { inventory, source, rollout, .. } = self;
        let Applied { mut progress, strays, watch_errors, .. } = *cx.applied.take()?;
        let is_parked = matches!(&cx.removal, Removal::Ran(pruning) if pruning.is_parked);
        if let (Removal::Ran(pruning), true) = (&mut cx.removal, is_parked) {
            progress.warnings.push(text::some_of(&pruning.waiting, 5, "; "));
        }
        let satisfied = inventory.satisfies(source.spec_hash());
        let next = match &rollout.held_rollback {
            Some(pending) if satisfied => Next::Held { pending: pending.clone(), needs_person: true },
            _ => self.next(cx.spec, satisfied),
        };
        if self.is_about_to_change(cx, &next, &progress, satisfied) {
            return None;
        }
        Some(ReconcileResult {
            satisfied,
            next,
            resolved: source.answer.as_ref().map(|answer| answer.target.pinned.clone()),
            notes: source.answer.iter().flat_map(|answer| answer.notes.clone()).collect(),
            fetch_error: self.fetch_error(satisfied, can_move(&cx.spec.source)),
            watch_errors,
            timed_out: rollout.is_timed_out.then(|| cx.spec.upgrade.timeout()),
            warnings: self.warnings(cx, &progress),
            progress,
            pruning: match std::mem::take(&mut cx.removal) {
                Removal::Ran(pruning) if !pruning.complete && !is_parked => Some(*pruning),
                _ => None,
            },
            unpruned: inventory.has_unpruned() && !is_parked,
            strays: match inventory.current() {
                Some(_) => text::listed(strays.objects, 20),
                None => cx.bd.status.strays.clone(),
            },
        })
    }

    /// Each status that is skipped saves a write. Something is certain to start another reconcile.
    fn is_about_to_change(
        &self,
        cx: &mut ReconcileContext<'_>,
        next: &Next,
        progress: &Progress,
        satisfied: bool,
    ) -> bool {
        let is_applied = self.inventory.state.current().is_some_and(|record| record.applied);
        let is_under_way =
            if satisfied { !is_applied && progress.failures.is_empty() } else { matches!(next, Next::Working(_)) };
        if !cx.bd.is_observed()
            && is_under_way
            && self.source.began.map_or(self.source.is_fetching(), |began| !cx.has_reached(began + QUIET))
        {
            return true;
        }
        // The objects may have turned healthy while the state was being saved, so look once more.
        if cx.has_completed && !progress.unhealthy.is_empty() {
            let now = cx.now;
            cx.requeue.at(now);
            return true;
        }
        progress.repairing && cx.bd.is_observed()
    }

    fn next(&self, spec: &Spec, satisfied: bool) -> Next {
        let source = self.source;
        match (self.candidate, source.flaw(), &source.error) {
            _ if spec.suspend => Next::Suspended,
            (Some(candidate), ..) => of_candidate(candidate),
            (None, Some(Flaw::Invalid(cause) | Flaw::Unrendered(cause)), _) => Next::Failed(cause.clone()),
            (None, Some(Flaw::Held(held)), _) => {
                let pinned = source.answer.as_ref().map(|answer| answer.target.pinned.brief()).unwrap_or_default();
                let revision = source.spec_hash().origin(String::new(), pinned).status(&held.id);
                let pending = Box::new(Pending { revision, holds: vec![held.hold.clone()], ..Pending::default() });
                Next::Held { pending, needs_person: held.hold.reason != HoldReason::RequirementsNotMet }
            }
            (None, Some(Flaw::Unreadable(cause)), _) => Next::Unfetched { cause: cause.clone(), permanent: true },
            (None, None, Some(error)) => {
                Next::Unfetched { cause: error.message.clone(), permanent: error.retry == Retry::Never }
            }
            (None, None, None) if source.answer.is_some() && satisfied => Next::Nothing,
            (None, None, None) => Next::Working("fetching the bundle".into()),
        }
    }

    fn fetch_error(&self, satisfied: bool, can_move: bool) -> Option<String> {
        match (&self.source.error, self.source.flaw()) {
            (Some(error), _) => Some(error.message.clone()),
            (None, Some(Flaw::Unreadable(cause))) => Some(cause.clone()),
            (None, Some(Flaw::Held(_))) => None,
            (None, Some(flaw)) if satisfied && !can_move => Some(format!("the chart cannot be rendered again: {flaw}")),
            (None, Some(flaw)) if satisfied => {
                Some(format!("the source has moved to a bundle that is not valid: {flaw}"))
            }
            (None, _) => None,
        }
    }

    /// Those of a held candidate, or else of the current revision.
    fn warnings(&self, cx: &ReconcileContext<'_>, progress: &Progress) -> Vec<String> {
        let held = self.candidate.and_then(|candidate| Some((&candidate.revision, candidate.held()?)));
        let of_bundle = held.map(|(revision, _)| revision).or(self.inventory.current()).map(|it| &it.facts.warnings);
        let recorded = self.inventory.state.current().map(|record| &record.warnings);
        // What a rollback could not put back matters more than the check of the revision that failed.
        let is_rolled_back = |hold: &Hold| hold.reason == HoldReason::RolledBack;
        let checked = held.map(|(_, result)| result).filter(|result| !result.holds.iter().any(is_rolled_back));
        let of_server = checked.map(|result| &result.warnings).or(recorded);
        let mut warnings: Vec<_> = of_bundle.into_iter().chain(of_server).flatten().cloned().collect();
        warnings.extend(self.storage.errors().map(|error| format!("cannot write to the store of revisions: {error}")));
        warnings.extend(self.rollout.preparation.error.iter().map(|error| format!("cannot roll back yet: {error}")));
        if let Takeover::Failing(trouble) = &cx.takeover {
            warnings.push(trouble.clone());
        }
        warnings.extend(preflight::windows::faults(&cx.spec.upgrade.windows, cx.unix_ms));
        warnings.extend(self.retirement.trouble(self.inventory));
        warnings.extend(progress.warnings.iter().cloned());
        warnings.extend(
            cx.spec.config.unknown.keys().map(|key| format!("spec.config.{key} is unknown, and has no effect")),
        );
        warnings
    }

    pub fn of_deletion(&self, cx: &mut ReconcileContext<'_>, deletion: &Deletion) -> Option<ReconcileResult> {
        let failing = |failure: String| Box::new(Progress { failures: vec![failure], ..Progress::default() });
        let error = deletion.retry.error.as_ref().filter(|error| !error.is_conflict() && !error.is_not_found());
        let is_over = cx.is_finalized || !cx.bd.has_finalizer(names::FINALIZER);
        let removal = std::mem::take(&mut cx.removal);
        let next = match (&cx.takeover, error, &deletion.held, removal) {
            (Takeover::Failing(trouble), ..) => Next::Uninstalling(failing(trouble.clone())),
            (Takeover::Running, ..) => return None,
            _ if is_over => return None,
            (_, Some(error), ..) => Next::Uninstalling(failing(error.to_string())),
            (_, _, Some(result), _) => {
                let record = self.inventory.state.current().cloned().unwrap_or_default();
                let pending = Pending { changes: None, ..result.pending(&record.id, &record.origin) };
                Next::Held { pending: Box::new(pending), needs_person: result.needs_person }
            }
            (.., Removal::Ran(progress)) if deletion.stage != deletion::Stage::Finalizing => {
                Next::Uninstalling(progress)
            }
            _ => return None,
        };
        let progress = cx.applied.take().map(|applied| applied.progress).unwrap_or_default();
        Some(ReconcileResult { next, progress, strays: cx.bd.status.strays.clone(), ..ReconcileResult::default() })
    }
}

fn of_candidate(Candidate { revision, origin, state, .. }: &Candidate) -> Next {
    let id = id_of(&revision.id);
    match state {
        State::Held(result) => {
            let manual_steps_url = revision.facts.manual_steps_url.as_deref().map(|url| text::bounded(url, 2000));
            let pending = Box::new(Pending { manual_steps_url, ..result.pending(&revision.id, origin) });
            Next::Held { pending, needs_person: result.needs_person }
        }
        State::Failed(error) if error.is_transient() => {
            Next::Delayed(format!("revision {id} cannot start yet: {error}"))
        }
        State::Failed(error) => Next::Failed(format!("revision {id} cannot start: {error}")),
        State::Migrating(crds) => Next::Delayed(format!("migrating the storage of {}", text::some_of(crds, 5, ", "))),
        State::Unchecked | State::Passed(..) => Next::Working(format!("checking revision {id}")),
    }
}
