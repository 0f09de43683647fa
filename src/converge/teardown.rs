//! Removes objects in order, each group only once the one before it is gone.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::causes::topics_of;
use super::conversion::Conversion;
use super::data_rule::Keep;
use super::in_flight::{InFlight, SLICE};
use super::outcome::Failure;
use super::ownership::Ownership;
use super::plan::Desired;
use super::progress::{Activity, Progress};
use super::removal_order::{self, Step, Work};
use super::remove::{Circumstances, Removal, Removed};
use super::retries::Failures;
use super::session::Session;
use crate::api::kinds::SERVICE;
use crate::api::names::OWNER_KIND;
use crate::api::{DeletionPolicy, ObjectKey};
use crate::cluster::Topic;
use crate::revision::{Item, LastApplied};
use crate::task::Wake;

/// How long to wait, at most, to learn whether another owner wants one of the objects.
pub const HANDOVER_WAIT: Duration = Duration::from_secs(3);

/// How long the watch gets to report a deletion before the API server is asked, and deletions wait to share an Event.
const SETTLING: Duration = Duration::from_secs(3);

/// How long an object that was released to another owner waits to be taken.
const OFFER_PATIENCE: Duration = Duration::from_secs(600);

enum Ended {
    Removed(Removed),
    Conversion(Conversion),
}

pub struct Teardown {
    /// In order.
    steps: Vec<Step>,
    how: Removal,
    spared: Arc<[u64]>,
    services: Arc<[Item]>,
    /// Each step, whether the watch had its object, and how it ended.
    in_flight: InFlight<(Step, bool, Result<Ended, Failure>)>,
    failures: Failures,
    /// Deleted, and when, if the watch had it then and has yet to see it go.
    deleted: HashMap<u64, Instant>,
    gone: HashSet<u64>,
    /// Released to the named owner, and not taken yet.
    offered: HashMap<u64, String>,
    /// What the conversion webhook of a CRD needs, with that CRD's step.
    needed: HashMap<ObjectKey, Step>,
    began: Instant,
    activities: Vec<Activity>,
}

impl Teardown {
    /// `staying` are the objects of the current revision, which are not touched under any other key either.
    pub fn new(
        session: &Session,
        (going, staying): (Vec<&Desired>, &[Desired]),
        how: Removal,
        last_applied: &LastApplied,
        wake: &Wake,
    ) -> Self {
        let services: Arc<[_]> =
            going.iter().map(|desired| &desired.item).filter(|item| item.key.is(SERVICE)).cloned().collect();
        let aggregates = |key: &ObjectKey| session.caches.get(key).is_some_and(|live| live.aggregates);
        let (failures, deleted, gone, offered, needed, activities) = Default::default();
        Self {
            steps: removal_order::steps(&going, staying, how.policy, aggregates),
            how,
            spared: staying.iter().filter_map(|desired| Some(last_applied.get(desired.key_hash)?.uid)).collect(),
            services,
            in_flight: InFlight::new(wake),
            failures,
            deleted,
            gone,
            offered,
            needed,
            began: Instant::now(),
            activities,
        }
    }

    pub fn reset_backoff(&mut self) {
        self.failures.reset_backoff(Instant::now());
    }

    pub fn take_activities(&mut self) -> Vec<Activity> {
        std::mem::take(&mut self.activities)
    }

    /// None at first, unless it has ended or failed.
    pub fn report_activities(&mut self, progress: &mut Progress) {
        let is_over = progress.complete || progress.is_parked || !progress.failures.is_empty();
        if is_over || progress.requeue.unless_reached(self.began + SETTLING, Instant::now()) {
            progress.activities.append(&mut self.activities);
        }
    }

    /// Records the requests that have finished, and tells whether none is left in flight.
    pub fn drain(&mut self, last_applied: &mut LastApplied) -> bool {
        while let Some((key_hash, done)) = self.in_flight.finished() {
            let now = Instant::now();
            let (step, was_watched, outcome) = match done {
                Ok(done) => done,
                Err(panicked) => {
                    self.failures.add(key_hash, Failure::Api(panicked.into()), now);
                    continue;
                }
            };
            let key = step.desired.item.key.clone();
            let outcome = outcome.map(|ended| match ended {
                Ended::Removed(removed) => removed,
                Ended::Conversion(conversion) => {
                    match conversion {
                        Conversion::Unaffected => {}
                        Conversion::SwitchedOff => self.activities.push(Activity::ConversionOff(key.clone())),
                        Conversion::Needs(keys) => self.needed.extend(keys.into_iter().map(|key| (key, step.clone()))),
                    }
                    Removed::Absent
                }
            });
            self.offered.remove(&key_hash);
            match outcome {
                Ok(ref removed @ (Removed::Offered(ref owner) | Removed::Released(Keep::HandedOver(ref owner)))) => {
                    last_applied.abandon(key_hash);
                    self.offered.insert(key_hash, owner.clone());
                    self.failures.add(key_hash, Failure::Conflict(Ownership::Other(owner.clone())), now);
                    if let Removed::Released(reason) = removed {
                        self.activities.push(Activity::Released(key, reason.clone()));
                    }
                    continue;
                }
                Ok(Removed::Deleted) => {
                    last_applied.abandon(key_hash);
                    self.deleted.extend(was_watched.then_some((key_hash, now)));
                    self.failures.add(key_hash, Failure::Terminating("it is being deleted".into()), now);
                    self.activities.push(Activity::Pruned(key));
                    continue;
                }
                Ok(Removed::Lingering(cause)) => {
                    self.failures.add(key_hash, Failure::Terminating(cause), now);
                    continue;
                }
                Ok(Removed::Absent) => {}
                Ok(Removed::Released(reason)) => self.activities.push(Activity::Released(key, reason)),
                // Orphaning has to work with no rights on the objects. They keep their labels then.
                Err(Failure::Api(error))
                    if self.how.policy == DeletionPolicy::Orphan
                        && (!error.is_transient() || error.is_server_error()) => {}
                Err(failure) => {
                    self.failures.add(key_hash, failure, now);
                    continue;
                }
            }
            self.finish(key_hash, last_applied);
        }
        self.in_flight.is_idle()
    }

    fn finish(&mut self, key_hash: u64, last_applied: &mut LastApplied) {
        last_applied.remove(key_hash);
        self.failures.remove(key_hash);
        self.gone.insert(key_hash);
    }

    pub async fn run(&mut self, session: &Arc<Session>, last_applied: &mut LastApplied) -> Progress {
        let deadline = Instant::now() + SLICE;
        loop {
            self.drain(last_applied);
            let (mut progress, due) = self.survey(session, last_applied);
            if due.is_empty() {
                return progress;
            }
            for step in due {
                if !self.in_flight.room(session.client.width().get(), deadline).await {
                    progress.requeue.at(Instant::now());
                    return progress;
                }
                let (session, how, spared) = (session.clone(), self.how, self.spared.clone());
                let known_uid = last_applied.get(step.desired.key_hash).map(|entry| entry.uid);
                let converts = self.needed.get(&step.desired.item.key).map(|crd| crd.desired.item.key.clone());
                let (services, is_overdue) = (self.services.clone(), self.began.elapsed() > OFFER_PATIENCE);
                self.in_flight.spawn(step.key_hash(), async move {
                    let item = &step.desired.item;
                    let was_watched = session.caches.get(&item.key).is_some();
                    let outcome = match step.work {
                        Work::Object => session
                            .remove(item, Circumstances { how, known_uid, spared: &spared, converts, is_overdue })
                            .await
                            .map(Ended::Removed),
                        Work::Instances => session.purge_instances(item, known_uid).await.map(Ended::Removed),
                        Work::Conversion { is_wanted } => {
                            let settled =
                                session.settle_conversion(item, &services, (!is_wanted).then_some(how.policy));
                            Box::pin(settled).await.map(Ended::Conversion).map_err(Failure::from)
                        }
                    };
                    (step, was_watched, outcome)
                });
            }
            if !self.in_flight.room(0, deadline).await {
                return progress;
            }
        }
    }

    fn survey(&mut self, session: &Session, last_applied: &mut LastApplied) -> (Progress, Vec<Step>) {
        let (mut progress, mut due) = (Progress::default(), Vec::new());
        let vanished = |step: &&Step| {
            let key = &step.desired.item.key;
            let was_watched = self.deleted.contains_key(&step.key_hash());
            was_watched && !self.in_flight.is_busy(step.key_hash()) && session.caches.get(key).is_none()
        };
        for key_hash in self.steps.iter().filter(vanished).map(Step::key_hash).collect::<Vec<_>>() {
            self.finish(key_hash, last_applied);
        }
        self.steps.retain(|step| !self.gone.contains(&step.key_hash()));
        let active: Vec<_> = self.steps.iter().filter(|step| !self.is_parked(step, &mut progress, &mut due)).collect();
        let Some(first) = active.first() else {
            return (Progress { complete: self.steps.is_empty(), is_parked: !self.steps.is_empty(), ..progress }, due);
        };
        if self.how.policy != DeletionPolicy::Orphan
            && self.gone.is_empty()
            && self.awaits_next_owners(session, &mut progress)
        {
            return (progress, due);
        }
        let is_shareable = |step: &&Step| step.goes_with(first) && step.desired.item.key.is_shareable();
        if active.iter().any(is_shareable) && self.awaits_lost_sharers(session, &mut progress) {
            return (progress, due);
        }
        let mut forbidden = true;
        for step in active.iter().take_while(|step| step.goes_with(first)) {
            let (key_hash, key) = (step.key_hash(), &step.desired.item.key);
            match self.failures.get(key_hash) {
                Some(failed) => {
                    progress.topics.extend(topics_of(key, &failed.failure));
                    let lingering =
                        session.caches.get(key).filter(|live| live.terminating).map(|live| live.lingering());
                    let line = format!("{key}: {}", lingering.unwrap_or_else(|| failed.failure.to_string()));
                    if failed.is_transient() {
                        progress.waiting.push(line);
                    } else {
                        forbidden &= matches!(&failed.failure, Failure::Api(error) if error.is_forbidden());
                        progress.failures.push(line);
                    }
                    if matches!(failed.failure, Failure::Terminating(_)) {
                        self.follow_closely(session, step, failed.tries(), &mut progress, &mut due);
                        continue;
                    }
                }
                None => progress.waiting.push(format!("removing {key}")),
            }
            if !self.in_flight.is_busy(key_hash)
                && self.failures.is_due(key_hash, Instant::now(), &mut progress.requeue)
            {
                due.push((*step).clone());
            }
        }
        progress.forbidden = forbidden && !progress.failures.is_empty();
        (progress, due)
    }

    /// Whether the step waits for something that the other steps need not wait for. If so, `progress` says what.
    fn is_parked(&self, step: &Step, progress: &mut Progress, due: &mut Vec<Step>) -> bool {
        let (key_hash, key) = (step.key_hash(), &step.desired.item.key);
        let needed_by = self.needed.get(key).filter(|crd| crd.work == Work::Conversion { is_wanted: true });
        let line = if let Some(owner) = self.offered.get(&key_hash) {
            progress.topics.extend([Topic::Fleet, Topic::Deployment(owner.clone())]);
            if !self.in_flight.is_busy(key_hash)
                && self.failures.is_due(key_hash, Instant::now(), &mut progress.requeue)
            {
                due.push(step.clone());
            }
            format!("{key} is removed unless {OWNER_KIND} {owner} takes it over")
        } else if let Some(crd) = needed_by {
            format!("{key} stays, since {}", Keep::Converts(crd.desired.item.key.clone()))
        } else {
            return false;
        };
        progress.waiting.push(line);
        true
    }

    /// A terminating object is polled only if no watch will report its end.
    fn follow_closely(&self, session: &Session, step: &Step, tries: u32, progress: &mut Progress, due: &mut Vec<Step>) {
        let key = &step.desired.item.key;
        progress.topics.remove(&Topic::Object(key.clone()));
        let live = session.caches.get(key).filter(|_| step.work == Work::Object);
        let watched = session.caches.watch(&key.kind).is_some_and(|watch| watch.state().error.is_none());
        if self.in_flight.is_busy(step.key_hash()) || (watched && live.is_some_and(|live| live.terminating)) {
            return;
        }
        let deleted = self.deleted.get(&step.key_hash()).filter(|_| watched);
        if deleted.is_some_and(|at| !progress.requeue.unless_reached(*at + SETTLING, Instant::now())) {
            return;
        }
        if tries > 1 {
            let kinds = step
                .desired
                .item
                .revision
                .facts
                .crds
                .iter()
                .filter(|(_, name)| step.work == Work::Instances && *name == key.name);
            progress.topics.extend(kinds.map(|(kind, _)| Topic::Kind(kind.clone())));
        }
        if self.failures.is_due(step.key_hash(), Instant::now(), &mut progress.requeue) {
            due.push(step.clone());
        }
    }

    fn awaits_lost_sharers(&self, session: &Session, progress: &mut Progress) -> bool {
        let until = session.shared.owners.unknown_until(session.owner());
        let waits = self.how.policy != DeletionPolicy::Orphan && until.is_some_and(|until| until > Instant::now());
        if waits {
            progress.requeue.at(Instant::now() + SLICE);
            progress.waiting.push(format!("waiting to learn whether another {OWNER_KIND} shares objects"));
        }
        waits
    }

    /// Two owners that are edited together to move an object must not lose it to a race.
    fn awaits_next_owners(&self, session: &Session, progress: &mut Progress) -> bool {
        let Some(until) = session.shared.owners.undecided_until(session.owner()) else { return false };
        let now = Instant::now();
        // After a restart, an owner that was held for an object asks for a longer wait, and gets it in full.
        let until = if until > now + HANDOVER_WAIT { until } else { until.min(self.began + HANDOVER_WAIT) };
        if until > now {
            progress.requeue.at(until.min(now + Duration::from_millis(100)));
            progress.waiting.push(format!("waiting to learn whether another {OWNER_KIND} takes over objects"));
        }
        until > now
    }
}
