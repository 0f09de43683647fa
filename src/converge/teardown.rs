//! Removes objects in order, each group only once the one before it is gone.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::attempts::{InFlight, Setbacks};
use super::plan::Want;
use super::remove::{Disposal, Removal, Removed};
use super::write::Failure;
use super::{Note, Progress, Session, topics_of};
use crate::api::kinds::CRD;
use crate::cluster::ApiError;
use crate::revision::Ledger;
use crate::task::Wake;

const SLICE: Duration = Duration::from_millis(200);
const WIDTH: usize = 16;
/// How long to wait, at most, to learn whether another owner wants one of the objects.
pub const HEIR_PATIENCE: Duration = Duration::from_secs(3);

#[derive(Clone)]
struct Step {
    want: Want,
    /// It stands for the resources of a CRD, and not for the CRD.
    instances: bool,
}

impl Step {
    fn slot(&self) -> u64 {
        if self.instances { !self.want.slot } else { self.want.slot }
    }

    /// Webhooks go first, since a dead one would block the rest. Custom resources go while their operator still runs.
    fn rank(&self) -> (u8, i64) {
        let kind = &self.want.item.key.kind;
        let class = match () {
            () if kind.is_webhook_configuration() => 0,
            () if !kind.is_built_in() => 1,
            () if self.instances => 2,
            () => 3,
        };
        // A Namespace takes everything with it, so it goes after the CRDs of its phase.
        (class, -2 * i64::from(self.want.item.phase) + i64::from(self.want.item.key.is(crate::api::kinds::NAMESPACE)))
    }
}

pub struct Teardown {
    /// In order.
    steps: Vec<Step>,
    how: Removal,
    spared: Arc<[u64]>,
    in_flight: InFlight<(Step, Result<Removed, Failure>)>,
    setbacks: Setbacks,
    /// Deleted, with the UID that the watch has yet to see go.
    deleted: HashMap<u64, Box<str>>,
    gone: HashSet<u64>,
    began: Instant,
    pub notes: Vec<Note>,
}

impl Teardown {
    /// No object with a UID in `spared` is touched.
    pub fn new<'a>(objects: impl Iterator<Item = &'a Want>, how: Removal, spared: Vec<u64>, wake: &Wake) -> Self {
        let mut steps = Vec::new();
        for want in objects {
            steps.push(Step { want: want.clone(), instances: false });
            if how.disposal == Disposal::Purge && want.item.key.is(CRD) {
                steps.push(Step { want: want.clone(), instances: true });
            }
        }
        steps.sort_by_key(Step::rank);
        let (setbacks, deleted, gone, notes) = Default::default();
        Self {
            steps,
            how,
            spared: spared.into(),
            in_flight: InFlight::new(wake),
            setbacks,
            deleted,
            gone,
            began: Instant::now(),
            notes,
        }
    }

    pub fn disposal(&self) -> Disposal {
        self.how.disposal
    }

    pub fn hasten(&mut self) {
        self.setbacks.hasten();
    }

    /// Takes in what has finished, and tells whether that was everything.
    pub fn drain(&mut self, session: &Session, ledger: &mut Ledger) -> bool {
        while let Some((slot, done)) = self.in_flight.finished() {
            let Some((step, outcome)) = done else {
                self.setbacks.add(slot, ApiError::crashed().into());
                continue;
            };
            let key = step.want.item.key.clone();
            match outcome {
                Ok(Removed::Deleted) => {
                    // Whatever happens next, repair must not bring it back and a later revision must apply it anew.
                    let uid = ledger.get(slot).map_or(0, |mark| mark.uid);
                    ledger.set(slot, crate::revision::Mark { uid, ..Default::default() });
                    self.deleted.insert(slot, session.views.get(&key).map(|live| live.uid.clone()).unwrap_or_default());
                    self.setbacks.add(slot, Failure::Terminating("it is being deleted".into()));
                    self.notes.push(Note::Pruned(key));
                    continue;
                }
                Ok(Removed::Lingering(cause)) => {
                    self.setbacks.add(slot, Failure::Terminating(cause));
                    continue;
                }
                Ok(Removed::Absent) => {}
                Ok(Removed::Released(reason)) => self.notes.push(Note::Released(key, reason)),
                // Orphaning has to work with no rights on the objects. They keep their labels then.
                Err(Failure::Api(error))
                    if self.how.disposal == Disposal::Orphan && (!error.is_transient() || error.code >= 500) => {}
                Err(failure) => {
                    self.setbacks.add(slot, failure);
                    continue;
                }
            }
            self.finish(slot, ledger);
        }
        self.in_flight.is_idle()
    }

    fn finish(&mut self, slot: u64, ledger: &mut Ledger) {
        ledger.remove(slot);
        self.setbacks.remove(slot);
        self.gone.insert(slot);
    }

    pub async fn run(&mut self, session: &Arc<Session>, ledger: &mut Ledger) -> Progress {
        let deadline = Instant::now() + SLICE;
        loop {
            self.drain(session, ledger);
            let (mut progress, due) = self.survey(session, ledger);
            if due.is_empty() {
                return progress;
            }
            for step in due {
                if !self.in_flight.room(WIDTH, deadline).await {
                    progress.alarm.at(Instant::now());
                    return progress;
                }
                let (session, how, spared) = (session.clone(), self.how, self.spared.clone());
                let uid = ledger.get(step.want.slot).map(|mark| mark.uid);
                self.in_flight.spawn(step.slot(), async move {
                    let item = &step.want.item;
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

    fn survey(&mut self, session: &Session, ledger: &mut Ledger) -> (Progress, Vec<Step>) {
        let (mut progress, mut due) = (Progress::default(), Vec::new());
        let vanished = |step: &&Step| {
            let key = &step.want.item.key;
            let was_watched = self.deleted.get(&step.slot()).is_some_and(|uid| !uid.is_empty());
            was_watched && !self.in_flight.is_busy(step.slot()) && session.views.get(key).is_none()
        };
        for slot in self.steps.iter().filter(vanished).map(Step::slot).collect::<Vec<_>>() {
            self.finish(slot, ledger);
        }
        self.steps.retain(|step| !self.gone.contains(&step.slot()));
        let Some(first) = self.steps.first().map(Step::rank) else {
            return (Progress { complete: true, ..progress }, due);
        };
        if self.how.disposal != Disposal::Orphan && self.gone.is_empty() && self.awaits_heirs(session, &mut progress) {
            return (progress, due);
        }
        let mut forbidden = true;
        for step in self.steps.iter().take_while(|step| step.rank() == first) {
            let (slot, key) = (step.slot(), &step.want.item.key);
            match self.setbacks.get(slot) {
                Some(setback) => {
                    progress.topics.extend(topics_of(key, &setback.failure));
                    let lingering = session.views.get(key).filter(|live| live.terminating).map(|live| live.lingering());
                    let line = format!("{key}: {}", lingering.unwrap_or_else(|| setback.failure.to_string()));
                    if setback.is_passing() {
                        progress.waiting.push(line);
                    } else {
                        forbidden &= matches!(&setback.failure, Failure::Api(error) if error.is_unauthorized());
                        progress.failures.push(line);
                    }
                    if matches!(setback.failure, Failure::Terminating(_)) {
                        self.follow_closely(session, step, setback.count, &mut progress, &mut due);
                        continue;
                    }
                }
                None => progress.waiting.push(format!("removing {key}")),
            }
            if !self.in_flight.is_busy(slot) && self.setbacks.may_try(slot, &mut progress.alarm) {
                due.push(step.clone());
            }
        }
        progress.forbidden = forbidden && !progress.failures.is_empty();
        (progress, due)
    }

    /// What the watch shows needs no polling, and its end is acted on at once.
    fn follow_closely(&self, session: &Session, step: &Step, tries: u32, progress: &mut Progress, due: &mut Vec<Step>) {
        let key = &step.want.item.key;
        progress.topics.remove(&crate::cluster::Topic::Object(key.clone()));
        let live = session.views.get(key).filter(|_| !step.instances);
        let watched = session.views.watch(&key.kind).is_some_and(|watch| watch.state().error.is_none());
        if self.in_flight.is_busy(step.slot()) || (watched && live.is_some_and(|live| live.terminating)) {
            return;
        }
        if tries > 1 {
            let kinds =
                step.want.item.revision.facts.crds.iter().filter(|(_, name)| step.instances && *name == key.name);
            progress.topics.extend(kinds.map(|(kind, _)| crate::cluster::Topic::Kind(kind.clone())));
        }
        if self.setbacks.may_try(step.slot(), &mut progress.alarm) {
            due.push(step.clone());
        }
    }

    /// Two BundleDeployments that are edited together to move an object must not lose it to a race.
    fn awaits_heirs(&self, session: &Session, progress: &mut Progress) -> bool {
        let Some(until) = session.shared.fleet.undecided_until(session.owner()) else { return false };
        let now = Instant::now();
        // A longer wait is asked for only by one that is known to have been held for an object.
        let until = if until > now + HEIR_PATIENCE { until } else { until.min(self.began + HEIR_PATIENCE) };
        if until > now {
            progress.alarm.at(until.min(now + Duration::from_millis(100)));
            progress.waiting.push("waiting to learn whether another BundleDeployment takes over objects".into());
        }
        until > now
    }
}
