//! Applies a plan phase by phase, and repairs what it has applied.

mod repair;
mod webhooks;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use self::webhooks::unready_backend;
use super::attempts::{Conflicts, Failures, InFlight};
use super::decide;
use super::health::Health;
use super::live::Live;
use super::plan::{Desired, Plan};
use super::write::{Effect, Failure, Purpose, Written};
use super::{Activity, Progress, Session, topics_of};
use crate::api::DriftMode;
use crate::api::kinds::{CRD, NAMESPACE};
use crate::cluster::{ApiError, Topic};
use crate::revision::{AppliedEntry, Item, LastApplied, Trust, phase};
use crate::task::Wake;

/// A pass hands back after this long, so that repairs, edits and status are not kept waiting.
const SLICE: Duration = Duration::from_millis(200);
const WIDTH: usize = 16;

enum Action {
    Write(Item, Purpose),
    DeleteWebhook(Item),
}

struct Done {
    session: Arc<Session>,
    item: Item,
    /// `None` for a lifted webhook.
    purpose: Option<Purpose>,
    before: Option<Arc<Live>>,
    outcome: Result<Option<Written>, Failure>,
}

/// A dry run's finding that an object differs, and the state of the object that it holds for.
struct Difference {
    seen: Option<Arc<Live>>,
    differs: bool,
    at: Instant,
}

pub struct Rollout {
    in_flight: InFlight<Done>,
    failures: Failures,
    conflicts: Conflicts,
    differences: HashMap<u64, Difference>,
    /// The slots whose write in flight is no repair, and so makes their mark out of date.
    upgrading: HashSet<u64>,
    pub activities: Vec<Activity>,
    /// The ledger has a change that a restart could not work out again.
    pub must_store: bool,
    /// The ledger has a change that would save a restart some requests.
    pub should_store: bool,
}

/// The inputs of one pass.
pub struct RolloutInput<'a> {
    pub session: &'a Arc<Session>,
    pub plan: &'a Plan,
    pub last_applied: &'a mut LastApplied,
    /// The plan has been applied in full before.
    pub applied: bool,
    /// The obsolete objects are being removed, and so are no longer repaired.
    pub pruning: bool,
    /// It is a rollback, in which an object that cannot go back must not keep the others from it.
    pub rollback: bool,
}

#[derive(Default)]
struct Survey {
    progress: Progress,
    /// Repairs come first.
    repairs: Vec<(u64, Action)>,
    upgrades: Vec<(u64, Action)>,
}

/// Whether later phases must still wait for an object that has been applied. If so, it says why.
fn is_awaited(item: &Item, entry: AppliedEntry, live: Option<&Live>, progress: &mut Progress) -> bool {
    let (key, health) = (&item.key, live.map(|live| &live.health));
    if key.is(CRD) && health.is_some_and(|health| *health != Health::Current) {
        progress.waiting.push(format!("waiting for {key} to be established"));
    } else if !item.runs() || item.ignore_health || (entry.finished && !entry.failed) {
        return false;
    } else if entry.failed {
        progress
            .failures
            .push(format!("the hook {key} failed; once it is gone, set davit.dev/refresh to run it again"));
    } else if let Some(Health::Failed(cause)) = health {
        progress.failures.push(format!("the hook {key} failed ({cause}); delete it to run it again"));
    } else {
        progress.waiting.push(format!("waiting for the hook {key} to complete"));
    }
    true
}

impl Rollout {
    pub fn new(wake: &Wake) -> Self {
        Self {
            in_flight: InFlight::new(wake),
            failures: Failures::default(),
            conflicts: Conflicts::default(),
            differences: HashMap::new(),
            upgrading: HashSet::new(),
            activities: Vec::new(),
            must_store: false,
            should_store: false,
        }
    }

    /// Forgets failures and findings, since the plan or the policy has changed.
    pub fn reset(&mut self) {
        (self.failures, self.conflicts, self.differences) = Default::default();
    }

    pub fn reset_backoff(&mut self) {
        self.failures.reset_backoff();
        let unserved = self.failures.iter().filter(|(_, backoff)| matches!(backoff.failure, Failure::Unserved(_)));
        unserved
            .map(|(key_hash, _)| key_hash)
            .collect::<Vec<_>>()
            .into_iter()
            .for_each(|key_hash| self.failures.remove(key_hash));
    }

    pub fn is_idle_on(&self, objects: &[Desired]) -> bool {
        !objects.iter().any(|desired| self.in_flight.is_busy(desired.key_hash))
    }

    /// Takes in what has finished, and tells whether that was everything.
    pub fn drain(&mut self, last_applied: &mut LastApplied) -> bool {
        while let Some((key_hash, done)) = self.in_flight.finished() {
            self.upgrading.remove(&key_hash);
            match done {
                Some(done) => self.record(key_hash, done, last_applied),
                None => self.failures.add(key_hash, ApiError::crashed().into()),
            }
        }
        self.in_flight.is_idle()
    }

    pub async fn run(&mut self, mut input: RolloutInput<'_>) -> Progress {
        let deadline = Instant::now() + SLICE;
        loop {
            self.drain(input.last_applied);
            let Survey { mut progress, repairs, upgrades } = self.survey(&mut input);
            if repairs.is_empty() && upgrades.is_empty() {
                return progress;
            }
            let urgent = repairs.len();
            let mut in_time = true;
            for (index, (key_hash, action)) in repairs.into_iter().chain(upgrades).enumerate() {
                // Repairs have room of their own, which upgrades that hang cannot fill.
                in_time = self.in_flight.room(if index < urgent { 2 * WIDTH } else { WIDTH }, deadline).await;
                if !in_time {
                    progress.requeue.at(Instant::now());
                    break;
                }
                self.start(input.session, key_hash, action, input.last_applied.get(key_hash));
            }
            if !in_time || !self.in_flight.room(0, deadline).await {
                return progress;
            }
        }
    }

    fn start(&mut self, session: &Arc<Session>, key_hash: u64, action: Action, entry: Option<AppliedEntry>) {
        if matches!(action, Action::Write(_, Purpose::Upgrade)) {
            self.upgrading.insert(key_hash);
        }
        let session = session.clone();
        self.in_flight.spawn(key_hash, async move {
            let (Action::Write(item, _) | Action::DeleteWebhook(item)) = &action;
            let before = session.caches.get(&item.key);
            let (purpose, outcome) = match action {
                Action::Write(_, purpose) => {
                    (Some(purpose), session.write(item, entry.map(|entry| entry.uid), purpose).await.map(Some))
                }
                Action::DeleteWebhook(_) => (None, session.delete_webhook(item).await.map(|()| None)),
            };
            Done { session, item: item.clone(), purpose, before, outcome }
        });
    }

    fn record(
        &mut self,
        key_hash: u64,
        Done { session, item, purpose, before, outcome }: Done,
        last_applied: &mut LastApplied,
    ) {
        let key = &item.key;
        let written = match outcome {
            Ok(Some(written)) => written,
            Ok(None) => return self.activities.push(Activity::WebhookDeleted(key.clone())),
            Err(failure) => {
                tracing::debug!(owner = session.owner(), object = %key, %failure, "write failed");
                if matches!(failure, Failure::Unserved(_)) && !item.optional {
                    session.shared.cluster.discovery.forget(&key.kind.group);
                }
                return self.failures.add(key_hash, failure);
            }
        };
        self.failures.remove(key_hash);
        let old = last_applied.get(key_hash);
        let mut entry = AppliedEntry { hash: item.hash, addition: written.addition, ..AppliedEntry::default() };
        if let Some(live) = &written.live {
            entry = AppliedEntry {
                fields: session.fingerprint(key, live),
                stamp: live.stamp,
                uid: live.uid_hash(),
                ..entry
            };
        }
        if purpose == Some(Purpose::Compare) {
            let differs = !matches!(written.effect, Effect::Unchanged | Effect::LeftAlone);
            self.differences.insert(key_hash, Difference { seen: before.clone(), differs, at: Instant::now() });
            // Fields that another manager has taken are still to be taken back, even with the right values.
            if differs || old.is_some_and(|old| (old.fields, old.addition) != (entry.fields, entry.addition)) {
                return;
            }
        } else {
            self.differences.remove(&key_hash);
        }
        last_applied.set(key_hash, entry);
        self.should_store |= old.is_none_or(|old| {
            (old.hash, old.fields, old.addition) != (entry.hash, entry.fields, entry.addition)
                || old.trust == Trust::Doubtful
        });
        self.activities.extend(written.warnings.into_iter().map(|warning| Activity::Warning(key.clone(), warning)));
        if written.effect == Effect::Recreated {
            self.activities.push(Activity::Recreated(key.clone()));
        }
        if purpose == Some(Purpose::Repair)
            && old.is_some_and(|old| old.addition == entry.addition)
            && !matches!(written.effect, Effect::Unchanged | Effect::LeftAlone)
        {
            let other_manager = before.and_then(|live| live.other_manager.clone());
            let by_hand = other_manager
                .as_ref()
                .is_none_or(|other_manager| session.shared.watches.managers().is_manual(other_manager));
            self.conflicts.repaired(key_hash, other_manager, by_hand);
            self.activities.push(Activity::Repaired(key.clone()));
        }
    }

    fn survey(&mut self, input: &mut RolloutInput<'_>) -> Survey {
        self.note_ended_jobs(input);
        let mut survey = Survey::default();
        // Later phases wait for this one.
        let mut open_phase = (i32::MAX, u32::MAX);
        let mut complete = true;
        for desired in &input.plan.wanted {
            let (item, entry) = (&desired.item, input.last_applied.get(desired.key_hash));
            let lacks_version = self
                .failures
                .get(desired.key_hash)
                .is_some_and(|backoff| matches!(backoff.failure, Failure::Unserved(_)));
            if input.session.skips(item) || (item.optional && lacks_version) {
                survey.progress.skipped.push(format!("{}: the cluster does not serve {}", item.key, item.api()));
                survey.progress.topics.insert(Topic::Group(item.key.kind.group.clone()));
                continue;
            }
            let live = input.session.caches.get(&item.key);
            let reached = decide::is_reached(entry.as_ref(), item.hash) && !self.upgrading.contains(&desired.key_hash);
            if reached {
                self.keep(input, desired.key_hash, item, &mut survey);
                if !input.applied && is_awaited(item, entry.unwrap_or_default(), live.as_deref(), &mut survey.progress)
                {
                    open_phase = open_phase.min(desired.turn);
                    complete = false;
                }
            } else {
                complete = false;
                let its_turn = desired.turn <= open_phase;
                if !(its_turn && self.advance(input, desired, &mut survey)) {
                    self.keep_as_it_was(input, desired, &mut survey);
                }
                // What the bundle's own webhook blocks must not hold back the fix for that webhook's backend.
                let blocks_from = if self.is_blocked_by_own_webhook(input, desired.key_hash) {
                    desired.turn.max((phase::WEBHOOKS - 1, 0))
                } else {
                    desired.turn
                };
                if !(input.rollback
                    && self.failures.get(desired.key_hash).is_some_and(|backoff| !backoff.is_transient()))
                {
                    open_phase = open_phase.min(blocks_from);
                }
            }
            self.judge_health(input, desired, live.as_deref(), reached, &mut survey);
        }
        for desired in if input.pruning { &[][..] } else { &input.plan.obsolete } {
            self.keep_as_it_was(input, desired, &mut survey);
        }
        survey.progress.complete = complete;
        survey
    }

    fn note_ended_jobs(&mut self, input: &mut RolloutInput<'_>) {
        let jobs =
            input.plan.all().filter(|desired| desired.item.key.is(crate::api::kinds::JOB) || desired.item.runs());
        let present =
            jobs.filter_map(|desired| Some((desired.item.key.clone(), input.session.caches.get(&desired.item.key)?)));
        for (key, live) in present.chain(input.session.shared.watches.take_ended(input.session.owner())) {
            let key_hash = LastApplied::key_hash(&key);
            let is_the_marked_one = |entry: &AppliedEntry| entry.uid == live.uid_hash() || entry.trust != Trust::Fresh;
            if let Some(entry) = input
                .last_applied
                .get(key_hash)
                .filter(|entry| live.ended && !entry.finished && is_the_marked_one(entry))
            {
                input.last_applied.set(
                    key_hash,
                    AppliedEntry { finished: true, failed: matches!(live.health, Health::Failed(_)), ..entry },
                );
                self.must_store = true;
            }
        }
    }

    /// Takes an object towards the current revision. False if it has to wait.
    fn advance(
        &mut self,
        input: &RolloutInput<'_>,
        Desired { item, key_hash, .. }: &Desired,
        survey: &mut Survey,
    ) -> bool {
        if input.session.policy.suspended {
            return false;
        }
        let progress = &mut survey.progress;
        if let Some(backoff) = self.failures.get(*key_hash) {
            let list = if backoff.is_transient() { &mut progress.waiting } else { &mut progress.failures };
            list.push(format!("{}: {}", item.key, backoff.failure));
            progress.topics.extend(topics_of(&item.key, &backoff.failure));
            self.delete_webhook_if_blocking(input, *key_hash, item, survey);
        }
        if self.in_flight.is_busy(*key_hash) {
            return true;
        }
        if let Some(backend) = unready_backend(input, item) {
            survey.progress.waiting.push(format!("{} waits for {backend} to be healthy", item.key));
            return false;
        }
        if !self.failures.may_try(*key_hash, &mut survey.progress.requeue) {
            return false;
        }
        // Without a mark, as after the loss of the state, it is still a repair if the revision was applied.
        let purpose = if input.applied { Purpose::Repair } else { Purpose::Upgrade };
        survey.upgrades.push((*key_hash, Action::Write(item.clone(), purpose)));
        true
    }

    fn judge_health(
        &self,
        input: &RolloutInput<'_>,
        Desired { item, key_hash, .. }: &Desired,
        live: Option<&Live>,
        reached: bool,
        survey: &mut Survey,
    ) {
        let entry = input.last_applied.get(*key_hash).unwrap_or_default();
        let trouble = match live {
            _ if item.ignore_health => return,
            Some(live) if live.terminating => live.lingering(),
            Some(live) => {
                let Some(trouble) = live.health.trouble() else { return };
                survey.progress.failed |= reached && matches!(live.health, Health::Failed(_));
                // The backend's own pods can be what its webhook blocks.
                let webhook = trouble
                    .split_once("failed calling webhook \"")
                    .and_then(|(_, rest)| input.plan.webhook(rest.split('"').next()?));
                let may_write = !input.session.policy.suspended
                    && (!input.applied || input.session.policy.drift.mode != DriftMode::Report);
                if let Some(webhook) = webhook.filter(|webhook| may_write && webhook.awaits.contains(&item.key)) {
                    self.delete_webhook(input, webhook, survey);
                }
                trouble.into()
            }
            None if !reached || (entry.finished && !entry.failed) || (item.key.is(NAMESPACE) && entry.uid == 0) => {
                return;
            }
            None if entry.failed => {
                survey.progress.failed = true;
                "it failed and was cleaned up; set davit.dev/refresh to run it again".into()
            }
            None if !input.session.caches.is_complete(&item.key.kind) => "its state is unknown".into(),
            None => "it is missing".into(),
        };
        survey.progress.unhealthy.push(format!("{}: {trouble}", item.key));
    }
}
