//! The finalizer's work: find out what to remove and how, wait while that is held, remove it, and let go.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use super::action::{Action, Job, Scope, Step};
use super::context::{Input, ReconcileContext, Takeover};
use super::delete_hooks::{self, DeleteHooks};
use super::events::Event;
use super::retry::{Recheck, Retry};
use super::rollout::Rollout;
use super::source::{content_topics, credential_topics};
use super::storage::Storage;
use crate::api::{BundleDeployment, DeletionPolicy, Hold, HoldReason, names};
use crate::cluster::{ApiError, Topic};
use crate::converge::{Progress, Removal, Scan};
use crate::inventory::Inventory;
use crate::preflight::PreflightResult;
use crate::render::HookEvent;
use crate::resolve::{Content, Request, Resolution, Target};
use crate::revision::{HookRun, SpecHash};
use crate::text;

/// Kubernetes' own finalizers, which show a deletion's cascade until the garbage collector has acted on it.
const ORPHAN_FINALIZER: &str = "orphan";
const FOREGROUND_FINALIZER: &str = "foregroundDeletion";

/// How `kubectl delete` was called.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cascade {
    Background,
    Foreground,
    Orphan,
    /// The store, which would tell, is lost.
    Unknown,
}

impl Cascade {
    /// The garbage collector leaves its mark on the state Secret, so this works however long davit was down: orphaning
    /// strips its ownerReference, and a foreground deletion removes it and leaves the revisions.
    pub fn of(bd: &BundleDeployment, is_crd_going: bool, state_has_owner: Option<bool>, has_revisions: bool) -> Self {
        match state_has_owner {
            _ if is_crd_going => Self::Orphan,
            Some(false) => Self::Orphan,
            Some(true) if !bd.has_finalizer(FOREGROUND_FINALIZER) => Self::Background,
            None if !has_revisions && !bd.uninstalling && !bd.has_finalizer(FOREGROUND_FINALIZER) => Self::Unknown,
            _ => Self::Foreground,
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Stage {
    /// It has yet to pass its checks. Until removal has begun, its objects are still repaired.
    #[default]
    Checking,
    /// The current revision is lost. A scan tells whether any object is left,
    Scanning,
    /// and if so, the revision is pulled again.
    PullDue,
    Pulling,
    /// Nothing holds it, and the BundleDeployment is to record that removal begins.
    Marking,
    /// A chart's delete hooks run.
    Hooks(HookEvent),
    /// The objects go, before the `post-delete` hooks.
    Clearing,
    Removing(Removal),
    Finalizing,
}

#[derive(Default)]
pub struct Deletion {
    pub stage: Stage,
    cascade: Option<Cascade>,
    /// It stands while the next check runs, so that status does not flap.
    pub held: Option<Box<PreflightResult>>,
    /// The generation, the refresh annotation and the policy that the stage is for.
    judged: (i64, String, Option<DeletionPolicy>),
    pub has_begun: bool,
    hooks: Option<DeleteHooks>,
    recheck: Recheck,
    pub retry: Retry,
}

impl Deletion {
    pub fn topics(&self) -> impl Iterator<Item = Topic> {
        self.recheck.topics.iter().cloned()
    }

    pub fn observe(&mut self, cx: &ReconcileContext<'_>, inventory: &Inventory, is_refreshed: bool) {
        // Until the pull has worked, a refresh only retries that, and confirms nothing.
        if is_refreshed && self.cascade == Some(Cascade::Unknown) && !needs_pull(cx, inventory) {
            self.cascade = Some(Cascade::Background);
        }
        self.recheck.observe(cx);
        self.has_begun |= cx.bd.uninstalling;
        if cx.bd.has_finalizer(ORPHAN_FINALIZER) {
            self.cascade = Some(Cascade::Orphan);
        }
        if !cx.bd.is_ours() {
            self.stage = Stage::Finalizing;
        }
    }

    pub fn decide(
        &mut self,
        cx: &mut ReconcileContext<'_>,
        inventory: &Inventory,
        rollout: &mut Rollout,
    ) -> Option<Action> {
        // Until the takeover has removed the old ownerReferences, letting go would have the objects garbage-collected.
        let is_ours_to_do = matches!(cx.takeover, Takeover::Done) && cx.bd.has_finalizer(names::FINALIZER);
        if !is_ours_to_do || cx.is_finalized || !cx.is_due(&self.retry.backoff) {
            return None;
        }
        if self.stage == Stage::Finalizing {
            return Some(Action::Await(Step::Finalize));
        }
        // A deletion that is stuck can be repeated with --cascade=orphan.
        let may_have_changed = self.cascade != Some(Cascade::Orphan)
            && !cx.has_read_cascade
            && (cx.stored.is_detached || (cx.stored.has_state && self.cascade == Some(Cascade::Unknown)));
        let Some(cascade) = self.cascade.filter(|_| !may_have_changed) else {
            return Some(Action::Await(Step::ReadCascade));
        };
        let policy = if cascade == Cascade::Orphan { DeletionPolicy::Orphan } else { cx.spec.deletion_policy };
        let removal = Removal { policy, foreground: cascade == Cascade::Foreground };
        self.follow_edits(cx, policy);
        loop {
            self.stage = match self.stage {
                Stage::Checking if policy == DeletionPolicy::Orphan => Stage::Removing(removal),
                Stage::Checking if !self.recheck.is_due(cx) => return self.repair(cx, rollout),
                Stage::Checking if needs_pull(cx, inventory) => {
                    self.stage = Stage::Scanning;
                    return Some(Action::Spawn(Job::ScanForStrays));
                }
                Stage::Checking if inventory.plan.everything().next().is_none() => Stage::Removing(removal),
                Stage::Checking if cascade == Cascade::Unknown => {
                    let message = format!(
                        "its store is lost, so davit cannot tell whether it was deleted with --cascade=orphan; to remove its \
                         objects, set the annotation {} to a new value; to leave them in place, set spec.deletionPolicy to Orphan",
                        names::REFRESH
                    );
                    self.hold(message, [Storage::topic(cx)].into(), cx.now);
                    return self.repair(cx, rollout);
                }
                Stage::Checking => return Some(Action::Await(Step::CheckUninstall(policy))),
                Stage::PullDue => {
                    self.stage = Stage::Pulling;
                    return Some(Action::Spawn(Job::Fetch { request: pull_request(cx, inventory), is_urgent: false }));
                }
                Stage::Scanning | Stage::Pulling => return None,
                Stage::Marking if self.has_begun => Stage::Hooks(HookEvent::PreDelete),
                Stage::Marking => return Some(Action::Await(Step::MarkUninstalling)),
                Stage::Hooks(event) => {
                    let hooks = self.hooks.get_or_insert_with(|| DeleteHooks::resume(cx.bd));
                    if hooks.is_due(event, inventory) {
                        return hooks.decide(cx, event, inventory, &mut rollout.is_hook_cause_gone);
                    }
                    (self.held, cx.removal) = Default::default();
                    match (hooks.is_due(HookEvent::PostDelete, inventory), hooks.has_begun(HookEvent::PostDelete)) {
                        (false, _) => Stage::Removing(removal),
                        (true, true) => Stage::Hooks(HookEvent::PostDelete),
                        (true, false) => Stage::Clearing,
                    }
                }
                Stage::Clearing => return rollout.remove(cx, Scope::BeforeHooks(removal)),
                // Without an account davit may not touch the objects at all, and orphaning does not need to.
                Stage::Removing(_) if cx.lacks_account() => self.finish(cx, inventory),
                Stage::Removing(removal) => {
                    self.held = None;
                    return rollout.remove(cx, Scope::Everything(removal));
                }
                Stage::Finalizing => return Some(Action::Await(Step::Finalize)),
            };
        }
    }

    /// An edit calls for new checks, unless removal is under way and goes on as before.
    fn follow_edits(&mut self, input: &Input<'_>, policy: DeletionPolicy) {
        let judged = (input.bd.generation, input.bd.refresh.clone(), Some(policy));
        if self.judged == judged {
            return;
        }
        let goes_on = match self.stage {
            Stage::Removing(removal) => removal.policy == policy,
            Stage::Hooks(_) | Stage::Clearing => self.judged.2 == Some(policy),
            _ => false,
        };
        if !goes_on || input.lacks_account() {
            (self.stage, self.held, self.recheck) = Default::default();
        }
        self.judged = judged;
    }

    fn repair(&self, cx: &ReconcileContext<'_>, rollout: &mut Rollout) -> Option<Action> {
        if self.has_begun { None } else { rollout.apply(cx, Vec::new()) }
    }

    pub fn cascade_read(
        &mut self,
        cx: &mut ReconcileContext<'_>,
        outcome: Result<(bool, Option<bool>), ApiError>,
        now: Instant,
    ) {
        cx.has_read_cascade = true;
        if let Some((is_crd_going, state_has_owner)) = self.retry.record(outcome, now) {
            self.cascade = Some(Cascade::of(cx.bd, is_crd_going, state_has_owner, cx.stored.has_revisions));
        }
    }

    pub fn scanned(&mut self, outcome: Result<Scan, ApiError>, now: Instant) {
        if self.stage == Stage::Scanning {
            self.stage = match self.retry.record(outcome, now) {
                Some(scan) if scan.kinds.is_empty() && scan.is_complete => Stage::Finalizing,
                Some(_) => Stage::PullDue,
                None => Stage::Checking,
            };
        }
    }

    pub fn pulled(&mut self, input: &Input<'_>, resolution: Resolution, inventory: &mut Inventory, now: Instant) {
        let Some(id) = inventory.state.current().filter(|_| self.stage == Stage::Pulling).map(|it| it.id.clone())
        else {
            return;
        };
        self.stage = Stage::Checking;
        let cause = match resolution.result.map(|resolved| resolved.content) {
            Ok(Content::Revision(revision, _)) if revision.id == id => {
                self.recheck = Recheck::default();
                return inventory.restore(revision);
            }
            Ok(Content::Revision(..) | Content::Known) => {
                "the spec now renders other objects; undo the edits that were made since".into()
            }
            Ok(Content::Flawed(flaw)) => flaw.to_string(),
            Err(error) => error.message,
        };
        let message = format!(
            "revision {} is lost from the store, so davit cannot tell which objects to remove, and it cannot be pulled \
             again: {}; to leave the objects in place, set spec.deletionPolicy to Orphan",
            crate::api::id_of(&id),
            text::bounded(&cause, 1500)
        );
        let topics = credential_topics(input).chain(content_topics(&input.spec.source)).chain([Storage::topic(input)]);
        self.hold(message, topics.collect(), now);
    }

    fn hold(&mut self, message: String, topics: BTreeSet<Topic>, now: Instant) {
        let holds = vec![Hold::new(HoldReason::RequirementsNotMet, message)];
        self.recheck.schedule(topics, Duration::ZERO, now);
        self.held = Some(Box::new(PreflightResult { holds, needs_person: true, ..PreflightResult::default() }));
    }

    pub fn checked(&mut self, outcome: Result<Box<PreflightResult>, ApiError>, now: Instant) {
        match self.retry.record(outcome, now) {
            Some(result) if result.holds.is_empty() => {
                (self.stage, self.held, self.recheck) = (Stage::Marking, None, Recheck::default())
            }
            Some(result) => {
                self.recheck.schedule(result.topics.clone(), Duration::ZERO, now);
                self.held = Some(result);
            }
            None => {}
        }
    }

    pub fn marked(&mut self, outcome: Result<(), ApiError>, now: Instant) {
        self.has_begun = self.retry.record(outcome, now).is_some();
    }

    pub fn removed(&mut self, cx: &mut ReconcileContext<'_>, inventory: &Inventory) {
        if self.stage == Stage::Clearing {
            (self.stage, cx.removal) = (Stage::Hooks(HookEvent::PostDelete), Default::default());
        } else {
            self.stage = self.finish(cx, inventory);
        }
    }

    pub fn hooks_run(
        &mut self,
        cx: &mut ReconcileContext<'_>,
        inventory: &Inventory,
        event: HookEvent,
        progress: Box<Progress>,
        run: Option<HookRun>,
    ) {
        self.held = delete_hooks::hold(cx, inventory, &progress);
        cx.requeue.at(progress.requeue.0);
        match self.hooks.as_mut().zip(run) {
            Some((hooks, run)) => hooks.advanced(event, run),
            None => cx.removal = super::context::Removal::Ran(progress),
        }
    }

    pub fn hooks_noted(&mut self, outcome: Result<(), ApiError>, now: Instant) {
        self.retry.record(outcome, now).and(self.hooks.as_mut()).into_iter().for_each(DeleteHooks::saved);
    }

    fn finish(&self, cx: &mut ReconcileContext<'_>, inventory: &Inventory) -> Stage {
        let (name, strays) = (&cx.bd.name, &cx.bd.status.strays);
        let is_incomplete = inventory.has_lost || inventory.current().is_none() && inventory.state.current().is_some();
        let event = match self.stage {
            Stage::Removing(Removal { policy: DeletionPolicy::Orphan, .. }) => {
                Event::normal("Uninstalled", "its objects are left in place".into())
            }
            _ if !strays.is_empty() => Event::warning(
                "Uninstalled",
                format!("its objects are removed or released, but for these strays: {}", strays.join("; ")),
            ),
            _ if is_incomplete => Event::warning(
                "Uninstalled",
                format!(
                    "a part of its store was lost, so objects with the label {}={name} may remain",
                    names::OWNER_NAME_LABEL
                ),
            ),
            _ => Event::normal("Uninstalled", "its objects are removed or released".into()),
        };
        cx.events.push(event);
        Stage::Finalizing
    }
}

/// Without its current revision an uninstall would remove nothing, and report success.
fn needs_pull(input: &Input<'_>, inventory: &Inventory) -> bool {
    let lost = inventory.state.current().filter(|_| inventory.current().is_none());
    lost.is_some_and(|record| !input.spec.upgrade.waives(HoldReason::RequirementsNotMet, &record.id))
}

fn pull_request(input: &Input<'_>, inventory: &Inventory) -> Box<Request> {
    let chosen = inventory.state.current().map(|record| Target::of(&record.origin));
    // A backup may have brought it back.
    let stored = inventory.state.current().map(|record| (record.origin.source.clone(), record.id.clone()));
    Box::new(Request {
        chosen,
        history: inventory.state.history(),
        stored: stored.into_iter().collect(),
        ..Request::new(&input.bd.name, input.spec, SpecHash::default())
    })
}
