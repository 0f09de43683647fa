//! Removes objects in order, each group only once the one before it is gone.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::causes::topics_of;
use super::in_flight::InFlight;
use super::outcome::Failure;
use super::plan::Desired;
use super::progress::{Activity, Progress};
use super::remove::{Removal, Removed};
use super::retries::Failures;
use super::session::Session;
use crate::api::DeletionPolicy;
use crate::api::kinds::CRD;
use crate::api::names::OWNER_KIND;
use crate::revision::LastApplied;
use crate::task::Wake;

const SLICE: Duration = Duration::from_millis(200);
const WIDTH: usize = 16;
/// How long to wait, at most, to learn whether another owner wants one of the objects.
pub const HANDOVER_WAIT: Duration = Duration::from_secs(3);

#[derive(Clone)]
struct Step {
    desired: Desired,
    /// It stands for the resources of a CRD, and not for the CRD.
    instances: bool,
}

impl Step {
    fn key_hash(&self) -> u64 {
        if self.instances { !self.desired.key_hash } else { self.desired.key_hash }
    }

    /// Webhooks go first, since a dead one would block the rest. Custom resources go while their operator still runs.
    fn rank(&self) -> (u8, i64) {
        let kind = &self.desired.item.key.kind;
        let class = match () {
            () if kind.is_webhook_configuration() => 0,
            () if !kind.is_built_in() => 1,
            () if self.instances => 2,
            () => 3,
        };
        // A Namespace takes everything with it, so it goes after the CRDs of its phase.
        (
            class,
            -2 * i64::from(self.desired.item.phase) + i64::from(self.desired.item.key.is(crate::api::kinds::NAMESPACE)),
        )
    }
}

pub struct Teardown {
    /// In order.
    steps: Vec<Step>,
    how: Removal,
    spared: Arc<[u64]>,
    in_flight: InFlight<(Step, Result<Removed, Failure>)>,
    failures: Failures,
    /// Deleted, with the UID that the watch has yet to see go.
    deleted: HashMap<u64, Box<str>>,
    gone: HashSet<u64>,
    began: Instant,
    activities: Vec<Activity>,
}

impl Teardown {
    /// No object with a UID in `spared` is touched.
    pub fn new<'a>(objects: impl Iterator<Item = &'a Desired>, how: Removal, spared: Vec<u64>, wake: &Wake) -> Self {
        let mut steps = Vec::new();
        for desired in objects {
            steps.push(Step { desired: desired.clone(), instances: false });
            if how.policy == DeletionPolicy::Purge && desired.item.key.is(CRD) {
                steps.push(Step { desired: desired.clone(), instances: true });
            }
        }
        steps.sort_by_key(Step::rank);
        let (failures, deleted, gone, activities) = Default::default();
        Self {
            steps,
            how,
            spared: spared.into(),
            in_flight: InFlight::new(wake),
            failures,
            deleted,
            gone,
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

    /// Records the requests that have finished, and tells whether none is left in flight.
    pub fn drain(&mut self, session: &Session, last_applied: &mut LastApplied) -> bool {
        while let Some((key_hash, done)) = self.in_flight.finished() {
            let now = Instant::now();
            let (step, outcome) = match done {
                Ok(done) => done,
                Err(panicked) => {
                    self.failures.add(key_hash, Failure::Api(panicked.into()), now);
                    continue;
                }
            };
            let key = step.desired.item.key.clone();
            match outcome {
                Ok(Removed::Deleted) => {
                    last_applied.abandon(key_hash);
                    self.deleted
                        .insert(key_hash, session.caches.get(&key).map(|live| live.uid.clone()).unwrap_or_default());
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
            self.drain(session, last_applied);
            let (mut progress, due) = self.survey(session, last_applied);
            if due.is_empty() {
                return progress;
            }
            for step in due {
                if !self.in_flight.room(WIDTH, deadline).await {
                    progress.requeue.at(Instant::now());
                    return progress;
                }
                let (session, how, spared) = (session.clone(), self.how, self.spared.clone());
                let uid = last_applied.get(step.desired.key_hash).map(|entry| entry.uid);
                self.in_flight.spawn(step.key_hash(), async move {
                    let item = &step.desired.item;
                    let outcome = if step.instances {
                        session.purge_instances(item, uid).await
                    } else {
                        session.remove(item, uid, how, &spared).await
                    };
                    (step, outcome)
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
            let was_watched = self.deleted.get(&step.key_hash()).is_some_and(|uid| !uid.is_empty());
            was_watched && !self.in_flight.is_busy(step.key_hash()) && session.caches.get(key).is_none()
        };
        for key_hash in self.steps.iter().filter(vanished).map(Step::key_hash).collect::<Vec<_>>() {
            self.finish(key_hash, last_applied);
        }
        self.steps.retain(|step| !self.gone.contains(&step.key_hash()));
        let Some(first) = self.steps.first().map(Step::rank) else {
            return (Progress { complete: true, ..progress }, due);
        };
        if self.how.policy != DeletionPolicy::Orphan
            && self.gone.is_empty()
            && self.awaits_next_owners(session, &mut progress)
        {
            return (progress, due);
        }
        let mut forbidden = true;
        for step in self.steps.iter().take_while(|step| step.rank() == first) {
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
                due.push(step.clone());
            }
        }
        progress.forbidden = forbidden && !progress.failures.is_empty();
        (progress, due)
    }

    /// A terminating object is polled only if no watch will report its end.
    fn follow_closely(&self, session: &Session, step: &Step, tries: u32, progress: &mut Progress, due: &mut Vec<Step>) {
        let key = &step.desired.item.key;
        progress.topics.remove(&crate::cluster::Topic::Object(key.clone()));
        let live = session.caches.get(key).filter(|_| !step.instances);
        let watched = session.caches.watch(&key.kind).is_some_and(|watch| watch.state().error.is_none());
        if self.in_flight.is_busy(step.key_hash()) || (watched && live.is_some_and(|live| live.terminating)) {
            return;
        }
        if tries > 1 {
            let kinds =
                step.desired.item.revision.facts.crds.iter().filter(|(_, name)| step.instances && *name == key.name);
            progress.topics.extend(kinds.map(|(kind, _)| crate::cluster::Topic::Kind(kind.clone())));
        }
        if self.failures.is_due(step.key_hash(), Instant::now(), &mut progress.requeue) {
            due.push(step.clone());
        }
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
