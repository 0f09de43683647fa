//! Plays the controller: carries out the lifecycle's actions on a [`World`], and sleeps until something wakes it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::world::{self, *};
use crate::api::names::FINALIZER;
use crate::api::{Approval, Hold, HoldReason, Spec, condition};
use crate::cluster::{ApiError, Topic};
use crate::converge::{Progress, Unsaved};
use crate::fleet::{Fleet, Summary};
use crate::inventory::{self, Inventory, Stage, Start};
use crate::lifecycle::*;
use crate::preflight::PreflightResult;
use crate::preflight::timing::{self, Arrival};
use crate::resolve::{Basis, Content, Flaw, Poll, Request, Resolution, Resolved, Target, ValuesError};
use crate::revision::{AppliedEntry, Origin, Revision};
use crate::source::{self, Retry};

const RETRY: Duration = Duration::from_secs(15);
const JOB_TIME: Duration = Duration::from_millis(100);

/// What goes wrong.
#[derive(Default)]
pub struct Faults {
    /// Of a hundred requests, how many fail, and at how many the process dies. Either may take effect first.
    pub failures: u8,
    pub crashes: u8,
    pub is_store_down: bool,
    pub is_blind: bool,
    pub registry: Option<Retry>,
    /// Releases that the registry no longer has.
    pub withdrawn: Vec<usize>,
    /// Revisions that their check refuses.
    pub rejected: Vec<String>,
    /// The digest of `valuesFrom`, unless its Secret is missing.
    pub values: Option<String>,
    pub is_uninstall_held: bool,
    /// Objects that cannot be removed.
    pub stuck: Vec<&'static str>,
}

struct Process {
    lifecycle: Lifecycle,
    jobs: Vec<(Instant, Job)>,
    requeue: Option<Instant>,
    topics: BTreeSet<Topic>,
    fired: BTreeSet<Topic>,
}

struct Crash;

pub struct Controller {
    pub world: World,
    pub faults: Faults,
    pub fleet: Arc<Fleet>,
    pub rng: fastrand::Rng,
    /// What each fetch rendered on, and whether it was urgent.
    pub fetches: Vec<(Basis, bool)>,
    pub checks: usize,
    pub starts: Vec<String>,
    pub writes: usize,
    pub events: Vec<Event>,
    /// `None` while it is down.
    process: Option<Box<Process>>,
    is_woken: bool,
}

impl Controller {
    pub fn new(release: Option<usize>) -> Self {
        let (faults, fleet, fetches, checks, starts, writes, events) = Default::default();
        let (world, rng) = (World::new(release), fastrand::Rng::with_seed(0));
        let mut controller =
            Self { world, faults, fleet, rng, fetches, checks, starts, writes, events, process: None, is_woken: false };
        controller.restart();
        controller
    }

    /// With the release installed and healthy, and nothing counted yet.
    pub fn settled(release: Option<usize>) -> Self {
        let mut controller = Self::new(release);
        controller.run(2 * WARM_UP);
        assert!(controller.is(condition::READY));
        (controller.fetches, controller.checks, controller.starts, controller.writes) = Default::default();
        controller
    }

    pub fn stop(&mut self) {
        self.process = None;
    }

    pub fn restart(&mut self) {
        let Some(bd) = &self.world.bd else { return };
        self.fleet.describe(NAME, Summary::of(bd));
        let (lifecycle, (jobs, requeue, topics, fired)) = (Lifecycle::new(bd, self.load()), Default::default());
        (self.process, self.is_woken) = (Some(Box::new(Process { lifecycle, jobs, requeue, topics, fired })), true);
    }

    fn load(&self) -> Inventory {
        let World { state, revisions, .. } = &self.world;
        let state = state.as_ref().map(|(state, _)| state.clone());
        let recovered = inventory::recover(self.world.bd(), state, revisions.clone(), self.world.unix_ms());
        let ids = recovered.live_ids().filter(|id| revisions.contains(*id));
        let loaded: BTreeMap<_, _> = ids.map(|id| (id.to_owned(), revision(id))).collect();
        recovered.with_revisions(loaded)
    }

    /// A change that one of the worker's own watches shows.
    pub fn touch(&mut self, change: impl FnOnce(&mut World)) {
        change(&mut self.world);
        self.is_woken = true;
    }

    pub fn edit(&mut self, change: impl FnOnce(&mut Spec)) {
        let bd = self.world.bd_mut();
        change(Arc::make_mut(bd.spec.as_mut().unwrap()));
        bd.generation += 1;
        self.is_woken = true;
    }

    pub fn pin(&mut self, release: usize) {
        self.edit(|spec| spec.source = world::source(Some(release)));
    }

    pub fn refresh(&mut self) {
        self.touch(|world| world.bd_mut().refresh.push('x'));
    }

    pub fn delete(&mut self) {
        self.edit(|_| ());
        self.world.bd_mut().deleting = true;
        self.world.bd.take_if(|bd| bd.finalizers.is_empty());
    }

    pub fn lose_store(&mut self) {
        (self.world.state, self.world.revisions, self.world.has_lost) = (None, BTreeSet::new(), true);
        self.publish(Topic::Stored(NAME.into()));
    }

    /// It wakes the worker only if that has subscribed.
    pub fn publish(&mut self, topic: Topic) {
        if let Some(process) = self.process.as_mut().filter(|process| process.topics.contains(&topic)) {
            process.fired.insert(topic);
            self.is_woken = true;
        }
    }

    pub fn is(&self, kind: &str) -> bool {
        self.world.bd().is(kind)
    }

    pub fn reason(&self, kind: &str) -> &str {
        self.world.bd().status.condition(kind).map_or("", |found| &found.reason)
    }

    pub fn current(&self) -> &str {
        self.world.bd().status.current.as_ref().map_or("", |current| &current.revision)
    }

    pub fn run(&mut self, duration: Duration) {
        let end = self.world.now + duration;
        for _ in 0..100_000 {
            if self.world.bd.is_some()
                && std::mem::take(&mut self.is_woken)
                && let Some(mut process) = self.process.take()
            {
                match self.reconcile(&mut process) {
                    Ok(()) => self.process = Some(process),
                    Err(Crash) => self.restart(),
                }
                continue;
            }
            let process = self.process.as_ref().filter(|_| self.world.bd.is_some());
            let timers = process.iter().flat_map(|it| it.jobs.iter().map(|(end, _)| *end).chain(it.requeue));
            let health = self.world.objects.values().map(|object| object.written + WARM_UP);
            let next = timers.chain(health.filter(|moment| self.world.now < *moment)).min().filter(|next| *next <= end);
            let moment = next.unwrap_or(end).max(self.world.now);
            if process.is_some() && !self.faults.is_blind {
                self.world.watched += moment - self.world.now;
            }
            (self.world.now, self.is_woken) = (moment, next.is_some());
            if next.is_none() {
                return;
            }
        }
        panic!("the worker never rests");
    }

    fn reconcile(&mut self, process: &mut Process) -> Result<(), Crash> {
        let Process { lifecycle, jobs, requeue, topics, fired } = process;
        let (bd, fleet, now) = (self.world.bd.clone().unwrap(), self.fleet.clone(), self.world.now);
        let incomplete = lifecycle.inventory().revisions().filter(|it| !self.world.revisions.contains(&it.id));
        let stored = Stored {
            has_revisions: !self.world.revisions.is_empty(),
            has_state: self.world.state.is_some(),
            is_detached: self.world.state.as_ref().is_some_and(|(_, has_owner)| !has_owner),
            incomplete: incomplete.map(|revision| revision.id.clone()).collect(),
        };
        let mut cx = ReconcileContext::new(Input {
            bd: &bd,
            spec: bd.spec.as_ref().unwrap(),
            fleet: &fleet,
            now,
            unix_ms: self.world.unix_ms(),
            fired: std::mem::take(fired),
            stored,
            is_fetch_queued: false,
            takeover: Takeover::Done,
            requires_service_account: false,
            default_pull_secret: Some("login"),
        });
        lifecycle.observe(&cx);
        jobs.retain(|(_, job)| is_wanted(job, lifecycle.wanted_jobs()));
        jobs.sort_by_key(|(_, job)| slot(job));
        for (_, job) in jobs.extract_if(.., |(end, _)| *end <= now).collect::<Vec<_>>() {
            let outcome = self.finish(job, lifecycle.inventory());
            lifecycle.record(&mut cx, outcome, now);
        }
        for count in 0.. {
            assert!(count < 100, "the reconcile never ends");
            match lifecycle.decide(&mut cx) {
                None => break,
                Some(Action::Announce(announcement)) => fleet.set_current(NAME, announcement.current),
                Some(Action::Spawn(job)) => {
                    if let Job::Fetch { request, is_urgent } = &job {
                        self.fetches.push((request.basis(), *is_urgent));
                    }
                    jobs.retain(|(_, other)| slot(other) != slot(&job));
                    jobs.push((now + JOB_TIME, job));
                }
                Some(Action::Await(step)) => {
                    let outcome = self.perform(step, lifecycle, &mut cx)?;
                    lifecycle.record(&mut cx, outcome, now);
                }
            }
        }
        jobs.retain(|(_, job)| is_wanted(job, lifecycle.wanted_jobs()));
        *topics = lifecycle.topics(&cx);
        self.events.append(&mut cx.events);
        if let Some(status) = lifecycle.status(&mut cx).filter(|status| *status != bd.status && self.world.bd.is_some())
        {
            let written = self.request(|world| world.bd_mut().status = status)?;
            // The write would come back through the watch, but nothing may rely on that.
            cx.requeue.at(written.is_err().then_some(now + RETRY));
        }
        *requeue = cx.requeue.0;
        Ok(())
    }

    fn happens(&mut self, percent: u8) -> bool {
        percent > 0 && self.rng.u8(..100) < percent
    }

    fn request(&mut self, effect: impl FnOnce(&mut World)) -> Result<Result<(), ApiError>, Crash> {
        let (crashes, fails) = (self.happens(self.faults.crashes), self.happens(self.faults.failures));
        self.writes += 1;
        if !(crashes || fails) || self.rng.bool() {
            effect(&mut self.world);
        }
        if crashes { Err(Crash) } else { Ok(if fails { Err(ApiError::Transport("lost".into())) } else { Ok(()) }) }
    }

    fn store(&mut self, effect: impl FnOnce(&mut World)) -> Result<Result<(), ApiError>, Crash> {
        if self.faults.is_store_down { Ok(Err(ApiError::Transport("down".into()))) } else { self.request(effect) }
    }

    fn add_finalizer(&mut self) -> Result<Result<(), ApiError>, Crash> {
        if self.world.bd().has_finalizer(FINALIZER) {
            return Ok(Ok(()));
        }
        self.request(|world| world.bd_mut().finalizers.push(FINALIZER.into()))
    }

    fn finish(&mut self, job: Job, inventory: &Inventory) -> Outcome {
        match job {
            Job::Fetch { request, .. } => {
                Outcome::Fetched(Box::new(Resolution { catalog: None, result: self.fetch(&request) }))
            }
            Job::Check { .. } if self.happens(self.faults.failures) => {
                Outcome::Checked(Err(ApiError::Transport("lost".into())), JOB_TIME)
            }
            Job::Check { revision, origin, .. } => {
                Outcome::Checked(Ok((revision.clone(), self.check(&revision, &origin, inventory))), JOB_TIME)
            }
            Job::ScanForStrays => {
                let owned = self.world.objects.iter().filter(|(_, object)| !object.is_released);
                Outcome::Scanned(Ok(crate::converge::Scan {
                    kinds: owned.map(|(key, _)| key.kind.clone()).collect(),
                    is_complete: true,
                }))
            }
            Job::InstallProviders { .. } | Job::Migrate(_) => unreachable!("no check of the model asks for it"),
        }
    }

    fn fetch(&mut self, request: &Request) -> Result<Resolved, source::Error> {
        let asked = request.chosen.as_ref().map_or(&request.spec.source, |target| &target.pinned);
        let pin = asked.http.as_ref().and_then(|http| http.sha256.as_ref());
        let (release, is_edited) =
            (pin.map_or(self.world.latest, |pin| pin.parse().unwrap()), request.spec.create_namespace);
        let is_lost = self.happens(self.faults.failures) || self.faults.withdrawn.contains(&release);
        if let Some(retry) = self.faults.registry.or(is_lost.then_some(Retry::Backoff)) {
            return Err(source::Error { message: "no registry".into(), retry });
        }
        let latest = Target { pinned: world::source(Some(release)), listing: None };
        let aging = request.aging.as_ref().filter(|_| request.chosen.is_none());
        let earlier = aging.and_then(|aging| aging.instead_of(&latest, &request.spec.upgrade).into_iter().next());
        let target = earlier.map_or(latest.clone(), |sighting| Target { pinned: sighting.source, listing: None });
        let release = target.pinned.http.as_ref().and_then(|http| http.sha256.as_ref()?.parse().ok()).unwrap();
        let poll = request.chosen.is_none().then(|| Poll { latest, flawed: Vec::new() });
        let content = match release {
            _ if request.known.as_ref() == Some(&target) => Content::Known,
            INVALID => Content::Flawed(Flaw::Invalid("invalid".into())),
            NEEDS_EDIT if !is_edited => Content::Flawed(Flaw::Invalid("invalid".into())),
            UNRENDERED => Content::Flawed(Flaw::Unrendered("Helm failed".into())),
            _ => {
                let origin = request.spec_hash.origin(release.to_string(), target.pinned.clone());
                Content::Revision(revision(&id(release, is_edited)), origin.into())
            }
        };
        Ok(Resolved { target, notes: Vec::new(), running: None, content, poll })
    }

    fn check(
        &mut self,
        Revision { id, .. }: &Revision,
        origin: &Origin,
        inventory: &Inventory,
    ) -> Box<PreflightResult> {
        self.checks += 1;
        let upgrade = &self.world.spec().upgrade;
        let reasons = [
            (HoldReason::RolledBack, inventory.state.rolled_back.as_ref().is_some_and(|it| it.id == *id)),
            (HoldReason::Rejected, release_of(id) == REJECTED || self.faults.rejected.contains(id)),
            (
                HoldReason::ApprovalRequired,
                upgrade.approval == Approval::Manual && !upgrade.approved_revisions.contains(id),
            ),
        ];
        let hold = |(reason, _)| Hold::new(reason, format!("refused on port {}", self.checks));
        let mut holds: Vec<_> = reasons.into_iter().filter(|(_, applies)| *applies).map(hold).collect();
        let (needs_person, arrival) = (!holds.is_empty(), Arrival::of(&inventory.state, self.world.spec(), id, origin));
        holds.extend(timing::holds(upgrade, id, arrival, self.world.unix_ms()));
        Box::new(PreflightResult { holds, topics: [Topic::Fleet].into(), needs_person, ..PreflightResult::default() })
    }

    fn perform(
        &mut self,
        step: Step,
        lifecycle: &mut Lifecycle,
        cx: &mut ReconcileContext<'_>,
    ) -> Result<Outcome, Crash> {
        Ok(match step {
            Step::Retire(release) => Outcome::Retired(release, Ok(())),
            Step::ReadValues => {
                Outcome::ValuesRead(self.faults.values.clone().ok_or(ValuesError::Missing("missing".into())))
            }
            Step::Start(start) => {
                let started = self.start(&start, lifecycle.inventory())?;
                Outcome::Started(start, started)
            }
            Step::Apply { .. } => Outcome::Applied(self.apply(lifecycle, cx.now)?),
            Step::Remove { scope, .. } => Outcome::Removed(Some(self.remove(scope, lifecycle)?)),
            Step::AddFinalizer => Outcome::FinalizerAdded(self.add_finalizer()?),
            Step::SaveState => {
                Outcome::StateSaved(self.store(|world| world.store_state(&lifecycle.inventory().state))?)
            }
            Step::AttachState => {
                Outcome::StateAttached(self.store(|world| world.state.iter_mut().for_each(|it| it.1 = true))?)
            }
            Step::Reopen => Outcome::Reopened(Ok(Box::new(self.load()))),
            Step::LoadRevision(id) => {
                Outcome::RevisionLoaded(id.clone(), Ok(self.world.revisions.contains(&id).then(|| revision(&id))))
            }
            Step::StoreRevision(it) => {
                let stored = self.store(|world| _ = world.revisions.insert(it.id.clone()))?;
                Outcome::RevisionStored(it.id.clone(), stored.map(|()| true))
            }
            Step::DeleteRevision(id) => {
                Outcome::RevisionDeleted(id.clone(), self.store(|world| world.delete_revision(&id))?)
            }
            Step::RunHooks(_) | Step::NoteDeleteHooks(_) => unreachable!("no release has hooks"),
            Step::PrepareRollback(_) => unreachable!("no release has a CRD"),
            Step::ReadCascade => {
                Outcome::CascadeRead(Ok((false, self.world.state.as_ref().map(|(_, has_owner)| *has_owner))))
            }
            Step::CheckUninstall(_) => {
                let hold = Hold::new(HoldReason::Forbidden, "no rights".into());
                let holds = Vec::from_iter(self.faults.is_uninstall_held.then_some(hold));
                Outcome::UninstallChecked(Ok(Box::new(PreflightResult { holds, ..PreflightResult::default() })))
            }
            Step::MarkUninstalling => {
                Outcome::UninstallMarked(self.request(|world| world.bd_mut().uninstalling = true)?)
            }
            Step::Finalize => Outcome::Finalized(self.finalize()?),
        })
    }

    fn finalize(&mut self) -> Result<Result<(), ApiError>, Crash> {
        let steps: [fn(&mut World); 3] = [|it| it.revisions.clear(), |it| it.state = None, |it| it.bd = None];
        for step in steps {
            if let Err(error) = self.request(step)? {
                return Ok(Err(error));
            }
        }
        Ok(Ok(()))
    }

    fn start(&mut self, start: &Start, inventory: &Inventory) -> Result<Started, Crash> {
        let (id, (next, dropped)) = (&start.revision.id, inventory.after(start));
        assert!(release_of(id) != REJECTED && !self.world.spec().suspend, "revision {id} must not start");
        if start.rolled_back.is_some() {
            self.world.check_rollback();
        }
        let mut stored = self.add_finalizer()?;
        if stored.is_ok() {
            stored = self.store(|world| _ = world.revisions.insert(id.clone()))?;
        }
        if stored.is_ok() {
            stored = self.store(|world| world.store_state(&next.state))?;
        }
        if stored.is_ok() {
            self.starts.push(id.clone());
            self.world.watched = Duration::ZERO;
        }
        Ok(stored.map(|()| (Box::new(next), dropped)).map_err(StartError::Api))
    }

    /// As `converge` does: it brings the desired objects up to date, and repairs obsolete ones until pruning begins.
    fn apply(&mut self, lifecycle: &mut Lifecycle, now: Instant) -> Result<Box<Applied>, Crash> {
        let inventory = lifecycle.inventory();
        let (plan, stage, is_blind) = (inventory.plan.clone(), inventory.stage(), self.faults.is_blind);
        let mut applied = Box::new(Applied { is_blind, ..Applied::default() });
        applied.strays.clean_kinds.extend(inventory.state.stray_kinds.iter().cloned());
        let Some(release) = inventory.current().map(|current| release_of(&current.id)) else { return Ok(applied) };
        let (progress, last_applied) = (&mut applied.progress, lifecycle.last_applied_mut());
        progress.complete = true;
        for (index, desired) in plan.all().enumerate() {
            let (key, hash, is_wanted) = (&desired.item.key, desired.item.hash, index < plan.wanted.len());
            let is_reached = last_applied.get(desired.key_hash).is_some_and(|entry| entry.hash == hash);
            let is_intact =
                self.world.objects.get(key).is_some_and(|object| object.hash == hash && !object.is_released);
            let is_due =
                if is_wanted { !is_reached || !is_intact } else { is_reached && !is_intact && stage != Stage::Pruning };
            if is_due && !self.world.spec().suspend && self.request(|world| world.write(key, hash))?.is_ok() {
                last_applied.set(desired.key_hash, AppliedEntry { hash, ..AppliedEntry::default() });
                progress.unsaved = Unsaved::Applies;
            } else if is_due && is_wanted {
                progress.complete &= is_reached;
                progress.failures.push(format!("{key} failed"));
                progress.requeue.at((!self.world.spec().suspend).then_some(now + RETRY));
            }
            let is_warm = self.world.objects.get(key).is_some_and(|object| object.written + WARM_UP <= now);
            if is_wanted && (!is_warm || is_blind || release == UNHEALTHY) {
                progress.unhealthy.push(key.name.clone());
            }
        }
        Ok(applied)
    }

    fn remove(&mut self, scope: Scope, lifecycle: &mut Lifecycle) -> Result<Box<Progress>, Crash> {
        let (plan, mut progress) = (lifecycle.inventory().plan.clone(), Box::new(Progress::default()));
        for desired in plan.all().skip(if scope == Scope::Obsolete { plan.wanted.len() } else { 0 }) {
            let key = &desired.item.key;
            let remove = |world: &mut World| match scope {
                Scope::Obsolete => world.prune(key),
                Scope::BeforeHooks(removal) | Scope::Everything(removal) => world.uninstall(key, removal.policy),
            };
            let is_left = self.world.objects.get(key).is_some_and(|object| !object.is_released);
            if is_left && (self.faults.stuck.contains(&key.name.as_str()) || self.request(remove)?.is_err()) {
                progress.waiting.push(format!("removing {key}"));
                progress.requeue.at(self.world.now + RETRY);
            } else {
                lifecycle.last_applied_mut().remove(desired.key_hash);
            }
        }
        progress.complete = progress.waiting.is_empty();
        Ok(progress)
    }
}

/// A new job replaces the one in its slot. The candidate's outcome comes first.
fn slot(job: &Job) -> u8 {
    match job {
        Job::Check { .. } | Job::InstallProviders { .. } | Job::Migrate(_) => 0,
        Job::Fetch { .. } => 1,
        Job::ScanForStrays => 2,
    }
}

fn is_wanted(job: &Job, wanted: WantedJobs) -> bool {
    [wanted.candidate, wanted.fetch, wanted.scan][usize::from(slot(job))]
}
