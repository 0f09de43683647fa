//! Sends the requests that a survey finds due, and records how they ended.

use std::sync::Arc;
use std::time::Instant;

use super::survey::{Comparison, Findings, Goal, History, Request, Survey};
use crate::api::kinds::{JOB, OPERATOR_CONDITION};
use crate::converge::exemptions::Exemptions;
use crate::converge::health::{Evidence, Health};
use crate::converge::in_flight::{InFlight, SLICE};
use crate::converge::live::Live;
use crate::converge::needs::Needs;
use crate::converge::outcome::{Effect, Failure, Purpose, Written};
use crate::converge::past::Past;
use crate::converge::plan::{Desired, Plan};
use crate::converge::progress::{Activity, Progress, Unsaved};
use crate::converge::remove::{Circumstances, Removed};
use crate::converge::session::Session;
use crate::render::Hidden;
use crate::revision::{AppliedEntry, Item, LastApplied, Trust};
use crate::task::Wake;
use crate::text;

struct Done {
    session: Arc<Session>,
    item: Item,
    before: Option<Arc<Live>>,
    outcome: Result<Ended, Failure>,
}

enum Ended {
    Written(Written),
    Exempted(Arc<Exemptions>),
    Removed(Removed),
}

pub struct Rollout {
    in_flight: InFlight<Done>,
    history: History,
    activities: Vec<Activity>,
    unsaved: Unsaved,
}

impl Rollout {
    pub fn new(wake: &Wake) -> Self {
        let (history, activities, unsaved) = Default::default();
        Self { in_flight: InFlight::new(wake), history, activities, unsaved }
    }

    /// Forgets failures and comparisons, since the plan or the policy has changed.
    pub fn reset(&mut self) {
        self.history = History { in_flight: std::mem::take(&mut self.history.in_flight), ..History::default() };
    }

    pub fn reset_backoff(&mut self) {
        self.history.failures.reset_backoff(Instant::now());
        self.history.failures.forget_unserved();
    }

    pub fn is_idle(&self) -> bool {
        self.in_flight.is_idle()
    }

    pub fn is_idle_on(&self, objects: &[Desired]) -> bool {
        !objects.iter().any(|desired| self.in_flight.is_busy(desired.key_hash))
    }

    /// Records the requests that have finished, and tells whether none is left in flight.
    pub fn drain(&mut self, last_applied: &mut LastApplied) -> bool {
        while let Some((key_hash, done)) = self.in_flight.finished() {
            let request = self.history.in_flight.remove(&key_hash);
            match done {
                Ok(done) => self.record(key_hash, request, done, last_applied),
                Err(panicked) => self.history.failures.add(key_hash, Failure::Api(panicked.into()), Instant::now()),
            }
        }
        if self.in_flight.is_idle() {
            self.history.in_flight.shrink_to_fit();
        }
        self.in_flight.is_idle()
    }

    pub async fn run(&mut self, session: &Arc<Session>, goal: Goal<'_>, last_applied: &mut LastApplied) -> Progress {
        let deadline = Instant::now() + SLICE;
        let progress = loop {
            self.drain(last_applied);
            self.record_ended_jobs(session, goal.plan, last_applied);
            if let Some(current) = goal
                .plan
                .revisions
                .first()
                .filter(|_| self.history.needs.is_none() && self.history.failures.any_repeated())
            {
                // Until they can be read, the phases keep their order.
                self.history.needs = Box::pin(Needs::load(&session.shared.store, current)).await.ok().map(Box::new);
            }
            let (policy, cluster, history) = (&session.policy, &**session, &mut self.history);
            let (now, findings) = (Instant::now(), Findings::default());
            let Findings { mut progress, repairs, upgrades, .. } =
                Survey { goal, policy, cluster, last_applied, history, now, findings }.run();
            self.unsaved = self.unsaved.max(progress.unsaved);
            if repairs.is_empty() && upgrades.is_empty() {
                break progress;
            }
            let width = session.client.width().get();
            // Repairs have room of their own, which upgrades that hang cannot fill.
            let due =
                repairs.into_iter().map(|due| (due, 2 * width)).chain(upgrades.into_iter().map(|due| (due, width)));
            let (mut in_time, dropped) =
                (true, Arc::from_iter(goal.plan.obsolete.iter().map(|desired| desired.item.clone())));
            for ((item, request), room) in due.collect::<Vec<_>>() {
                in_time = self.in_flight.room(room, deadline).await;
                if !in_time {
                    progress.requeue.at(Instant::now());
                    break;
                }
                let past = Past {
                    dropped: Arc::clone(&dropped),
                    is_rollback: goal.rollback,
                    ..Past::of(&item, goal.plan, last_applied)
                };
                self.send(session, item, request, past);
            }
            if !in_time || !self.in_flight.room(0, deadline).await {
                break progress;
            }
        };
        let (activities, unsaved) = (std::mem::take(&mut self.activities), std::mem::take(&mut self.unsaved));
        Progress { activities, unsaved, ..progress }
    }

    fn send(&mut self, session: &Arc<Session>, item: Item, request: Request, past: Past) {
        let (session, slot) = (session.clone(), request.slot(&item.key));
        self.history.in_flight.insert(slot, request.clone());
        self.in_flight.spawn(slot, async move {
            let before = session.caches.get(&item.key);
            let outcome = match request {
                Request::Write(purpose) => session.write(&item, &past, purpose).await.map(Ended::Written),
                Request::Exempt(due) => session.exempt(&item, &due).await.map(|()| Ended::Exempted(due)),
                Request::Remove => {
                    let circumstances = Circumstances { known_uid: past.uid, ..Circumstances::default() };
                    Box::pin(session.remove(&item, circumstances)).await.map(Ended::Removed)
                }
            };
            Done { session, item, before, outcome }
        });
    }

    fn record(&mut self, key_hash: u64, request: Option<Request>, done: Done, last_applied: &mut LastApplied) {
        let Done { session, item, before, outcome } = done;
        let (key, now, failures) = (&item.key, Instant::now(), &mut self.history.failures);
        let written = match outcome {
            Ok(Ended::Written(written)) => written,
            Ok(Ended::Exempted(due)) => {
                failures.remove(key_hash);
                failures.reset_backoff(now);
                let exempt = text::some_of(due.values().flatten(), 3, ", ");
                self.activities.extend((!due.is_empty()).then(|| Activity::Exempted(key.clone(), exempt)));
                self.history.exempted.insert(key_hash, Arc::unwrap_or_clone(due));
                return;
            }
            Ok(Ended::Removed(removed)) => {
                failures.reset_backoff(now);
                // The watch may show it for a moment longer.
                failures.add(key_hash, Failure::Terminating("it is being deleted".into()), now);
                return self.activities.extend(removed.activity(key));
            }
            Err(Failure::MustStore(values)) => {
                if last_applied.carry(key_hash, values) {
                    self.unsaved = Unsaved::Facts;
                }
                return failures.add(key_hash, Failure::Recreating, now);
            }
            Err(failure) => {
                tracing::debug!(owner = session.owner(), object = Hidden::new(&item.revision.facts.secrets).hide(&key.to_string()), %failure, "write failed");
                if matches!(failure, Failure::Unserved(_)) && !item.optional {
                    session.shared.cluster.discovery.forget(&key.kind.group);
                }
                return failures.add(key_hash, failure, now);
            }
        };
        failures.remove(key_hash);
        if request == Some(Request::Write(Purpose::Upgrade)) {
            // It may be what another object's webhook has been asking for.
            failures.hasten_refused(now);
        }
        let old = last_applied.get(key_hash);
        let has_carried = request != Some(Request::Write(Purpose::Compare)) && last_applied.forget_carried(key_hash);
        if written.generated.is_some_and(|values| last_applied.set_generated(key_hash, values)) || has_carried {
            self.unsaved = Unsaved::Facts;
        }
        let mut entry = AppliedEntry { hash: item.hash, addition: written.addition, ..AppliedEntry::default() };
        if let Some(live) = &written.live {
            (entry.fields, entry.stamp, entry.uid) = (session.fingerprint(key, live), live.stamp, live.uid_hash());
        }
        if written.effect == Effect::Joined {
            entry = AppliedEntry::joined(item.hash, entry.uid);
        }
        let differs = !matches!(written.effect, Effect::Unchanged | Effect::LeftAlone | Effect::Joined);
        let is_awaited = differs && written.has_status && !key.is(OPERATOR_CONDITION);
        if let Some(live) = written.live.as_ref().filter(|live| is_awaited && live.evidence != Evidence::Dated)
            && request == Some(Request::Write(Purpose::Upgrade))
        {
            self.history.unanswered.insert(key_hash, (now, live.evidence));
        }
        if request == Some(Request::Write(Purpose::Compare)) {
            self.history.comparisons.insert(key_hash, Comparison { of: before.clone(), differs, at: now });
            // Fields that another manager has taken are still to be taken back, even with the right values.
            if differs || old.is_some_and(|old| (old.fields, old.addition) != (entry.fields, entry.addition)) {
                return;
            }
        } else {
            self.history.comparisons.remove(&key_hash);
        }
        last_applied.set(key_hash, entry);
        let is_new_object = old.is_some_and(|old| old.uid != 0 && old.uid != entry.uid);
        let stored = |entry: AppliedEntry| (entry.hash, entry.fields, entry.addition, entry.uid);
        if is_new_object {
            // The UID is what tells an object whose labels were stripped from a stranger's.
            self.unsaved = Unsaved::Facts;
        } else if old.is_none_or(|old| stored(old) != stored(entry) || old.trust == Trust::Doubtful) {
            self.unsaved = self.unsaved.max(Unsaved::Applies);
        }
        let is_emptied = is_new_object && written.effect == Effect::Created && key.kind.holds_data();
        self.activities.extend(is_emptied.then(|| Activity::Emptied(key.clone())));
        self.activities.extend(written.warnings.into_iter().map(|warning| Activity::Warning(key.clone(), warning)));
        if written.effect == Effect::Recreated {
            self.activities.push(Activity::Recreated(key.clone()));
        }
        let is_rotation = old.is_none_or(|old| old.addition != entry.addition);
        let is_passed_on = old.is_some_and(|old| old.joined) && written.effect != Effect::Created;
        if request == Some(Request::Write(Purpose::Repair)) && differs && !is_rotation && !is_passed_on {
            let manager = before.and_then(|live| live.other_manager.clone());
            let by_hand = manager.as_ref().is_none_or(|manager| session.shared.watches.managers().is_manual(manager));
            self.history.conflicts.repaired(key_hash, (manager, written.changed.clone()), by_hand, now);
            self.activities.extend((!is_emptied).then(|| Activity::Repaired(key.clone(), written.changed)));
        }
    }

    fn record_ended_jobs(&mut self, session: &Session, plan: &Plan, last_applied: &mut LastApplied) {
        let jobs = plan.all().map(|desired| &desired.item).filter(|item| item.key.is(JOB) || item.runs());
        let present = jobs.filter_map(|item| Some((item.key.clone(), session.caches.get(&item.key)?)));
        for (key, live) in present.chain(session.shared.watches.take_ended(session.owner())) {
            let key_hash = LastApplied::key_hash(&key);
            let is_the_applied_one = |entry: &AppliedEntry| entry.uid == live.uid_hash() || entry.trust != Trust::Fresh;
            if let Some(entry) =
                last_applied.get(key_hash).filter(|entry| live.ended && !entry.finished && is_the_applied_one(entry))
            {
                let failed = matches!(live.health, Health::Failed(_));
                last_applied.set(key_hash, AppliedEntry { finished: true, failed, ..entry });
                self.unsaved = Unsaved::Facts;
            }
        }
    }
}
