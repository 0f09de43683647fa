//! Applies a plan phase by phase, and repairs what it has applied.

mod repair;
mod webhooks;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use self::webhooks::unready_backend;
use super::attempts::{Fights, InFlight, Setbacks};
use super::decide;
use super::health::Health;
use super::live::Live;
use super::plan::{Plan, Want};
use super::write::{Effect, Failure, Purpose, Written};
use super::{Note, Progress, Session, topics_of};
use crate::api::DriftMode;
use crate::api::kinds::{CRD, NAMESPACE};
use crate::cluster::{ApiError, Topic};
use crate::revision::{Item, Ledger, Mark, Trust, phase};
use crate::task::Wake;

/// A pass hands back after this long, so that repairs, edits and status are not kept waiting.
const SLICE: Duration = Duration::from_millis(200);
const WIDTH: usize = 16;

enum Action {
    Write(Item, Purpose),
    Lift(Item),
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
    setbacks: Setbacks,
    fights: Fights,
    differences: HashMap<u64, Difference>,
    /// The slots whose write in flight is no repair, and so makes their mark out of date.
    upgrading: HashSet<u64>,
    pub notes: Vec<Note>,
    /// The ledger has a change that a restart could not work out again.
    pub must_store: bool,
    /// The ledger has a change that would save a restart some requests.
    pub should_store: bool,
}

/// The inputs of one pass.
pub struct Pass<'a> {
    pub session: &'a Arc<Session>,
    pub plan: &'a Plan,
    pub ledger: &'a mut Ledger,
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
fn is_awaited(item: &Item, mark: Mark, live: Option<&Live>, progress: &mut Progress) -> bool {
    let (key, health) = (&item.key, live.map(|live| &live.health));
    if key.is(CRD) && health.is_some_and(|health| *health != Health::Current) {
        progress.waiting.push(format!("waiting for {key} to be established"));
    } else if !item.runs() || item.ignore_health || (mark.finished && !mark.failed) {
        return false;
    } else if mark.failed {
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
            setbacks: Setbacks::default(),
            fights: Fights::default(),
            differences: HashMap::new(),
            upgrading: HashSet::new(),
            notes: Vec::new(),
            must_store: false,
            should_store: false,
        }
    }

    /// Forgets failures and findings, since the plan or the policy has changed.
    pub fn reset(&mut self) {
        (self.setbacks, self.fights, self.differences) = Default::default();
    }

    pub fn hasten(&mut self) {
        self.setbacks.hasten();
        let unserved = self.setbacks.iter().filter(|(_, setback)| matches!(setback.failure, Failure::Unserved(_)));
        unserved.map(|(slot, _)| slot).collect::<Vec<_>>().into_iter().for_each(|slot| self.setbacks.remove(slot));
    }

    pub fn is_idle_on(&self, objects: &[Want]) -> bool {
        !objects.iter().any(|want| self.in_flight.is_busy(want.slot))
    }

    /// Takes in what has finished, and tells whether that was everything.
    pub fn drain(&mut self, ledger: &mut Ledger) -> bool {
        while let Some((slot, done)) = self.in_flight.finished() {
            self.upgrading.remove(&slot);
            match done {
                Some(done) => self.record(slot, done, ledger),
                None => self.setbacks.add(slot, ApiError::crashed().into()),
            }
        }
        self.in_flight.is_idle()
    }

    pub async fn run(&mut self, mut pass: Pass<'_>) -> Progress {
        let deadline = Instant::now() + SLICE;
        loop {
            self.drain(pass.ledger);
            let Survey { mut progress, repairs, upgrades } = self.survey(&mut pass);
            if repairs.is_empty() && upgrades.is_empty() {
                return progress;
            }
            let urgent = repairs.len();
            let mut in_time = true;
            for (index, (slot, action)) in repairs.into_iter().chain(upgrades).enumerate() {
                // Repairs have room of their own, which upgrades that hang cannot fill.
                in_time = self.in_flight.room(if index < urgent { 2 * WIDTH } else { WIDTH }, deadline).await;
                if !in_time {
                    progress.alarm.at(Instant::now());
                    break;
                }
                self.start(pass.session, slot, action, pass.ledger.get(slot));
            }
            if !in_time || !self.in_flight.room(0, deadline).await {
                return progress;
            }
        }
    }

    fn start(&mut self, session: &Arc<Session>, slot: u64, action: Action, mark: Option<Mark>) {
        if matches!(action, Action::Write(_, Purpose::Upgrade)) {
            self.upgrading.insert(slot);
        }
        let session = session.clone();
        self.in_flight.spawn(slot, async move {
            let (Action::Write(item, _) | Action::Lift(item)) = &action;
            let before = session.views.get(&item.key);
            let (purpose, outcome) = match action {
                Action::Write(_, purpose) => {
                    (Some(purpose), session.write(item, mark.map(|mark| mark.uid), purpose).await.map(Some))
                }
                Action::Lift(_) => (None, session.lift(item).await.map(|()| None)),
            };
            Done { session, item: item.clone(), purpose, before, outcome }
        });
    }

    fn record(&mut self, slot: u64, Done { session, item, purpose, before, outcome }: Done, ledger: &mut Ledger) {
        let key = &item.key;
        let written = match outcome {
            Ok(Some(written)) => written,
            Ok(None) => return self.notes.push(Note::Lifted(key.clone())),
            Err(failure) => {
                tracing::debug!(owner = session.owner(), object = %key, %failure, "write failed");
                if matches!(failure, Failure::Unserved(_)) && !item.optional {
                    session.shared.cluster.discovery.forget(&key.kind.group);
                }
                return self.setbacks.add(slot, failure);
            }
        };
        self.setbacks.remove(slot);
        let old = ledger.get(slot);
        let mut mark = Mark { hash: item.hash, addition: written.addition, ..Mark::default() };
        if let Some(live) = &written.live {
            mark = Mark { fields: session.fingerprint(key, live), stamp: live.stamp, uid: live.uid_hash(), ..mark };
        }
        if purpose == Some(Purpose::Compare) {
            let differs = !matches!(written.effect, Effect::Unchanged | Effect::LeftAlone);
            self.differences.insert(slot, Difference { seen: before.clone(), differs, at: Instant::now() });
            // Fields that another manager has taken are still to be taken back, even with the right values.
            if differs || old.is_some_and(|old| (old.fields, old.addition) != (mark.fields, mark.addition)) {
                return;
            }
        } else {
            self.differences.remove(&slot);
        }
        ledger.set(slot, mark);
        self.should_store |= old.is_none_or(|old| {
            (old.hash, old.fields, old.addition) != (mark.hash, mark.fields, mark.addition)
                || old.trust == Trust::Doubtful
        });
        self.notes.extend(written.warnings.into_iter().map(|warning| Note::Warning(key.clone(), warning)));
        if written.effect == Effect::Recreated {
            self.notes.push(Note::Recreated(key.clone()));
        }
        if purpose == Some(Purpose::Repair)
            && old.is_some_and(|old| old.addition == mark.addition)
            && !matches!(written.effect, Effect::Unchanged | Effect::LeftAlone)
        {
            let rival = before.and_then(|live| live.rival.clone());
            let by_hand = rival.as_ref().is_none_or(|rival| session.shared.watches.managers().is_manual(rival));
            self.fights.repaired(slot, rival, by_hand);
            self.notes.push(Note::Repaired(key.clone()));
        }
    }

    fn survey(&mut self, pass: &mut Pass<'_>) -> Survey {
        self.note_ended_jobs(pass);
        let mut survey = Survey::default();
        // Later phases wait for this one.
        let mut open_phase = (i32::MAX, u32::MAX);
        let mut complete = true;
        for want in &pass.plan.wanted {
            let (item, mark) = (&want.item, pass.ledger.get(want.slot));
            let lacks_version =
                self.setbacks.get(want.slot).is_some_and(|setback| matches!(setback.failure, Failure::Unserved(_)));
            if pass.session.skips(item) || (item.optional && lacks_version) {
                survey.progress.skipped.push(format!("{}: the cluster does not serve {}", item.key, item.api()));
                survey.progress.topics.insert(Topic::Group(item.key.kind.group.clone()));
                continue;
            }
            let live = pass.session.views.get(&item.key);
            let reached = decide::is_reached(mark.as_ref(), item.hash) && !self.upgrading.contains(&want.slot);
            if reached {
                self.keep(pass, want.slot, item, &mut survey);
                if !pass.applied && is_awaited(item, mark.unwrap_or_default(), live.as_deref(), &mut survey.progress) {
                    open_phase = open_phase.min(want.turn);
                    complete = false;
                }
            } else {
                complete = false;
                let its_turn = want.turn <= open_phase;
                if !(its_turn && self.advance(pass, want, &mut survey)) {
                    self.keep_as_it_was(pass, want, &mut survey);
                }
                // What the bundle's own webhook blocks must not hold back the fix for that webhook's backend.
                let blocks_from = if self.is_blocked_by_own_webhook(pass, want.slot) {
                    want.turn.max((phase::WEBHOOKS - 1, 0))
                } else {
                    want.turn
                };
                if !(pass.rollback && self.setbacks.get(want.slot).is_some_and(|setback| !setback.is_passing())) {
                    open_phase = open_phase.min(blocks_from);
                }
            }
            self.judge_health(pass, want, live.as_deref(), reached, &mut survey);
        }
        for want in if pass.pruning { &[][..] } else { &pass.plan.obsolete } {
            self.keep_as_it_was(pass, want, &mut survey);
        }
        survey.progress.complete = complete;
        survey
    }

    fn note_ended_jobs(&mut self, pass: &mut Pass<'_>) {
        let jobs = pass.plan.all().filter(|want| want.item.key.is(crate::api::kinds::JOB) || want.item.runs());
        let present = jobs.filter_map(|want| Some((want.item.key.clone(), pass.session.views.get(&want.item.key)?)));
        for (key, live) in present.chain(pass.session.shared.watches.take_ended(pass.session.owner())) {
            let slot = Ledger::slot(&key);
            let is_the_marked_one = |mark: &Mark| mark.uid == live.uid_hash() || mark.trust != Trust::Fresh;
            if let Some(mark) =
                pass.ledger.get(slot).filter(|mark| live.ended && !mark.finished && is_the_marked_one(mark))
            {
                pass.ledger
                    .set(slot, Mark { finished: true, failed: matches!(live.health, Health::Failed(_)), ..mark });
                self.must_store = true;
            }
        }
    }

    /// Takes an object towards the current revision. False if it has to wait.
    fn advance(&mut self, pass: &Pass<'_>, Want { item, slot, .. }: &Want, survey: &mut Survey) -> bool {
        if pass.session.policy.suspended {
            return false;
        }
        let progress = &mut survey.progress;
        if let Some(setback) = self.setbacks.get(*slot) {
            let list = if setback.is_passing() { &mut progress.waiting } else { &mut progress.failures };
            list.push(format!("{}: {}", item.key, setback.failure));
            progress.topics.extend(topics_of(&item.key, &setback.failure));
            self.lift_if_in_the_way(pass, *slot, item, survey);
        }
        if self.in_flight.is_busy(*slot) {
            return true;
        }
        if let Some(backend) = unready_backend(pass, item) {
            survey.progress.waiting.push(format!("{} waits for {backend} to be healthy", item.key));
            return false;
        }
        if !self.setbacks.may_try(*slot, &mut survey.progress.alarm) {
            return false;
        }
        // Without a mark, as after the loss of the state, it is still a repair if the revision was applied.
        let purpose = if pass.applied { Purpose::Repair } else { Purpose::Upgrade };
        survey.upgrades.push((*slot, Action::Write(item.clone(), purpose)));
        true
    }

    fn judge_health(
        &self,
        pass: &Pass<'_>,
        Want { item, slot, .. }: &Want,
        live: Option<&Live>,
        reached: bool,
        survey: &mut Survey,
    ) {
        let mark = pass.ledger.get(*slot).unwrap_or_default();
        let trouble = match live {
            _ if item.ignore_health => return,
            Some(live) if live.terminating => live.lingering(),
            Some(live) => {
                let Some(trouble) = live.health.trouble() else { return };
                survey.progress.failed |= reached && matches!(live.health, Health::Failed(_));
                // The backend's own pods can be what its webhook blocks.
                let webhook = trouble
                    .split_once("failed calling webhook \"")
                    .and_then(|(_, rest)| pass.plan.webhook(rest.split('"').next()?));
                let may_write = !pass.session.policy.suspended
                    && (!pass.applied || pass.session.policy.drift.mode != DriftMode::Report);
                if let Some(webhook) = webhook.filter(|webhook| may_write && webhook.awaits.contains(&item.key)) {
                    self.lift(pass, webhook, survey);
                }
                trouble.into()
            }
            None if !reached || (mark.finished && !mark.failed) || (item.key.is(NAMESPACE) && mark.uid == 0) => return,
            None if mark.failed => {
                survey.progress.failed = true;
                "it failed and was cleaned up; set davit.dev/refresh to run it again".into()
            }
            None if !pass.session.views.is_complete(&item.key.kind) => "its state is unknown".into(),
            None => "it is missing".into(),
        };
        survey.progress.unhealthy.push(format!("{}: {trouble}", item.key));
    }
}
