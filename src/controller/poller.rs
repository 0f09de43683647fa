//! Decides when to fetch, and keeps what the last fetch gave.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use tokio::time::Instant;

use super::candidate::Candidate;
use super::fetch::{self, Content, Fetched, Request, SpecHash};
use super::follow::Position;
use super::inventory::Inventory;
use super::locate::{self, Located, Target};
use super::values::ValuesWatch;
use super::worker::Scene;
use super::{Context, config_maps};
use crate::api::{Approval, Source, Spec};
use crate::backoff;
use crate::catalog::Catalog;
use crate::cluster::{Subscription, Topic};
use crate::render::Requirement;
use crate::revision::Listing;
use crate::source::{self, Retry};
use crate::task::{Job, Permit, Requeue, Wake};

const FIRST_RETRY: Duration = Duration::from_millis(500);
const FIRST_RERENDER: Duration = Duration::from_secs(2);
/// A registry that asks for a longer pause is taken to be wrong.
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(3600);

type Outcome = (Result<Fetched, source::Error>, Permit);

/// A change to any of these calls for a fetch at once.
#[derive(Clone, PartialEq)]
struct Inputs {
    spec_hash: SpecHash,
    source: Source,
    refresh: String,
}

/// Why there is no candidate.
#[derive(Clone, Debug, PartialEq)]
pub enum Problem {
    Invalid(String),
    Unreadable(String),
}

#[derive(Default)]
pub struct SourcePoller {
    pub values: ValuesWatch,
    inputs: Option<Inputs>,
    job: Option<Job<Outcome>>,
    /// When the first fetch for these inputs got its turn.
    began: Arc<OnceLock<Instant>>,
    /// The last fetch used the current revision's content, and did not ask where the source points.
    used_current: bool,
    /// An edit does not work on the current content, so the newest is tried.
    forgo_current: bool,
    polled: Option<Instant>,
    failures: u32,
    /// How often in a row Helm or Kustomize has failed.
    misrenders: u32,
    retry: Option<Instant>,
    credentials: Option<Subscription>,
    /// The ConfigMaps of the source, or the keys that must have signed it.
    watched: Option<Subscription>,
    /// What the last fetch that worked was pinned to.
    pub resolved: Option<Target>,
    pub notes: Vec<String>,
    /// The catalog's record of what runs, until the worker has taken it.
    pub running: Option<Box<Listing>>,
    /// Holding it spares the next poll a pull.
    catalog: Option<Arc<Catalog>>,
    read_catalog: Arc<OnceLock<Arc<Catalog>>>,
    position: Position,
    /// The ranges that others ask of its package, now and next.
    demands: Vec<Requirement>,
    pub error: Option<source::Error>,
    pub problem: Option<Problem>,
    pub candidate: Option<Box<Candidate>>,
}

impl SourcePoller {
    pub fn spec_hash(&self, spec: &Spec) -> SpecHash {
        SpecHash::of(spec, self.values.digest.as_deref())
    }

    pub fn began(&self) -> Option<Instant> {
        self.began.get().copied()
    }

    pub fn is_fetching(&self) -> bool {
        self.job.is_some()
    }

    /// Whether a fetch has failed, or has told where the source points.
    pub fn has_an_answer(&self) -> bool {
        self.error.is_some() || (self.resolved.is_some() && !self.used_current && self.job.is_none())
    }

    /// Whether nothing has been learnt since the inputs changed.
    pub fn is_blank(&self) -> bool {
        self.resolved.is_none() && self.error.is_none()
    }

    /// Whether a hold on the candidate would be a reason to look for newer content.
    pub fn may_forgo_current(&self, spec: &Spec) -> bool {
        let is_idle = self.job.is_none() && self.retry.is_none() && !spec.suspend;
        is_idle && self.used_current && locate::can_move(&spec.source) && spec.upgrade.approval == Approval::Automatic
    }

    pub fn poll(&mut self, scene: Scene<'_>, requeue: &mut Requeue) {
        let Scene { context, bd, spec, inventory, wake } = scene;
        let inputs =
            Inputs { spec_hash: self.spec_hash(spec), source: spec.source.clone(), refresh: bd.refresh.clone() };
        if self.inputs.as_ref() != Some(&inputs) {
            let same_spec = self.inputs.as_ref().is_some_and(|old| old.spec_hash == inputs.spec_hash);
            let (candidate, resolved) =
                if same_spec { (self.candidate.take(), self.resolved.take()) } else { (None, None) };
            *self = Self {
                values: std::mem::take(&mut self.values),
                inputs: Some(inputs.clone()),
                candidate,
                resolved,
                catalog: self.catalog.take().filter(|_| spec.source.catalog.is_some()),
                watched: watch(context, &spec.source, wake),
                ..Self::default()
            };
        }
        if self.watched.as_ref().is_some_and(Subscription::fired) {
            (self.job, self.polled, self.retry) = (None, None, None);
            // The key that signed it may be the one that was taken out.
            self.candidate.take_if(|_| spec.source.keys().is_some());
        }
        // What was chosen from another position could lead backwards, and the next edge need not wait for a poll.
        if let Some(position) =
            inventory.position(spec, &inputs.spec_hash).filter(|position| *position != self.position)
        {
            (self.position, self.job, self.polled, self.retry) = (position, None, None, None);
        }
        if let Some(catalog) = &spec.source.catalog {
            let fleet = &context.shared.fleet;
            let mut demands = [fleet.demands(&bd.name), fleet.coming_demands(&bd.name)].concat();
            demands.retain(|demand| matches!(demand, Requirement::Package { name, .. } if *name == catalog.package));
            // What was chosen for other ranges could overshoot the new ones, and there is no way back.
            if demands != self.demands && (self.candidate.is_some() || self.job.is_some()) {
                (self.candidate, self.resolved, self.job, self.polled, self.retry) = (None, None, None, None, None);
            }
            self.demands = demands;
        }
        if let Some(outcome) = Job::finished(&mut self.job) {
            self.take_in(context, outcome, spec, &inputs.spec_hash, wake);
        }
        let is_settled =
            inventory.satisfies(&inputs.spec_hash) && !locate::can_move(&spec.source) && spec.source.catalog.is_none();
        if is_settled && self.job.is_none() {
            let running =
                inventory.state.current().map(|record| locate::reached_by(&spec.source, &record.origin.source));
            (self.resolved, self.error) = (running.map(|pinned| Target { pinned, listing: None }), None);
        } else if self.job.is_none() && !spec.suspend && self.is_due(spec, inventory, &inputs.spec_hash, requeue) {
            self.launch(scene, &inputs.spec_hash);
        }
    }

    fn is_due(&mut self, spec: &Spec, inventory: &Inventory, spec_hash: &SpecHash, requeue: &mut Requeue) -> bool {
        if let Some(retry) = self.retry {
            return self.credentials.as_ref().is_some_and(Subscription::fired) || requeue.due(retry);
        }
        let Some(polled) = self.polled else { return true };
        let is_satisfied = inventory.satisfies(spec_hash);
        if !is_satisfied && self.candidate.is_none() && self.problem.is_none() && self.error.is_none() {
            return true;
        }
        if self.used_current && !is_satisfied {
            // Newer content may be what the edit needs. With manual approval, only if the edit cannot work otherwise.
            let is_stuck = self
                .candidate
                .as_ref()
                .is_none_or(|candidate| candidate.is_held() && spec.upgrade.approval == Approval::Automatic);
            self.forgo_current = is_stuck && locate::can_move(&spec.source);
            return self.forgo_current;
        }
        let chooses = locate::can_move(&spec.source) || spec.source.catalog.is_some();
        let is_polled = locate::can_move(&spec.source) && spec.source.config_maps.is_none();
        (chooses && self.used_current) || (is_polled && requeue.due(polled + spec.poll_interval()))
    }

    fn launch(&mut self, Scene { context, bd, spec, inventory, wake }: Scene<'_>, spec_hash: &SpecHash) {
        let mut request = Request::after(inventory, bd, spec, spec_hash);
        request.chosen.take_if(|_| self.forgo_current);
        let knows_outcome = self.candidate.is_some() || (self.problem.is_some() && self.misrenders == 0);
        request.known = self.resolved.clone().filter(|_| knows_outcome);
        (self.used_current, self.read_catalog) = (request.chosen.is_some(), request.catalog.clone());
        let is_first = self.polled.is_none() && bd.status.observed_generation != bd.generation;
        let limiter = if is_first { context.first_tries.clone() } else { context.retries.clone() };
        let (context, began, bell) = (context.clone(), self.began.clone(), wake.clone());
        self.job = Some(Job::spawn(wake, async move {
            let permit = limiter.acquire().await;
            if began.set(Instant::now()).is_ok() {
                bell.notify_one();
            }
            (context.metrics.pull(Box::pin(fetch::fetch(&context, request))).await, permit)
        }));
    }

    fn take_in(&mut self, context: &Context, outcome: Option<Outcome>, spec: &Spec, spec_hash: &SpecHash, wake: &Wake) {
        let crashed =
            || source::Error { message: "davit failed while fetching; see its log".into(), retry: Retry::Backoff };
        let (outcome, permit) =
            outcome.map_or_else(|| (Err(crashed()), None), |(outcome, permit)| (outcome, Some(permit)));
        (self.polled, self.retry, self.credentials) = (Some(Instant::now()), None, None);
        let earlier = self.catalog.clone();
        self.catalog = std::mem::take(&mut self.read_catalog).get().cloned().or(self.catalog.take());
        // The new catalog may have withdrawn the offer, even if what takes its place cannot be fetched.
        let is_new = self.catalog.as_ref().map(Arc::as_ptr) != earlier.as_ref().map(Arc::as_ptr);
        if is_new && outcome.is_err() {
            self.candidate = None;
        }
        let Fetched { located: Located { target, notes, running, .. }, content } = match outcome {
            Ok(fetched) => fetched,
            Err(error) => return self.fail(context, error, spec, wake),
        };
        (self.failures, self.error, self.notes, self.running) = (0, None, notes, running.map(Box::new));
        self.misrenders = if matches!(content, Content::Unrendered(_)) { self.misrenders.saturating_add(1) } else { 0 };
        match content {
            Content::Unrendered(cause) => {
                (self.candidate, self.problem) = (None, Some(Problem::Invalid(cause)));
                self.forgo_current |= self.used_current && locate::can_move(&spec.source);
                let delay = backoff::delay(self.misrenders, FIRST_RERENDER, backoff::LONGEST);
                self.retry = Some(Instant::now() + delay.min(spec.poll_interval()));
            }
            Content::Known => {}
            Content::Invalid(cause) => (self.candidate, self.problem) = (None, Some(Problem::Invalid(cause))),
            Content::Unreadable(cause) => (self.candidate, self.problem) = (None, Some(Problem::Unreadable(cause))),
            Content::Revision(revision) => {
                let origin = spec_hash.origin_of(&revision, &spec.source, &target);
                (self.candidate, self.problem) = (Some(Box::new(Candidate::new(revision, origin, permit))), None);
            }
        }
        self.candidate.iter_mut().for_each(|candidate| candidate.use_catalog(self.catalog.clone()));
        self.resolved = Some(target);
    }

    fn fail(&mut self, context: &Context, error: source::Error, spec: &Spec, wake: &Wake) {
        self.failures = self.failures.saturating_add(1);
        // The content that an edit was to be rendered on may have left the registry.
        self.forgo_current |= self.used_current && self.failures > 1;
        let most =
            if locate::can_move(&spec.source) { backoff::LONGEST.min(spec.poll_interval()) } else { backoff::LONGEST };
        let delay = backoff::delay(self.failures, FIRST_RETRY, most);
        self.retry = match error.retry {
            Retry::Never => None,
            Retry::Backoff => Some(Instant::now() + delay),
            Retry::After(pause) => Some(Instant::now() + pause.min(LONGEST_RETRY_AFTER).max(delay)),
        };
        let secrets: Vec<_> = spec
            .source
            .secrets()
            .chain(context.sources.defaults.pull_secret.as_deref())
            .map(|name| Topic::SystemSecret(name.into()))
            .collect();
        self.credentials = Some(context.shared.cluster.signals.subscribe(&secrets, wake));
        self.error = Some(error);
    }
}

fn watch(context: &Context, source: &Source, wake: &Wake) -> Option<Subscription> {
    let maps = source.config_maps.iter().flatten().map(|map| Topic::SystemConfigMap(map.config_map.name.clone()));
    let topics: Vec<_> = maps.chain(source.keys().map(|name| Topic::SystemSecret(name.into()))).collect();
    if source.config_maps.is_some() {
        context
            .config_maps
            .get_or_init(|| config_maps::watch(&context.shared.cluster, context.shared.store.namespace()));
    }
    (!topics.is_empty()).then(|| context.shared.cluster.signals.subscribe(&topics, wake))
}
