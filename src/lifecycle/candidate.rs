//! A revision that the source offers: when to check it, and when to start it.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::action::{Action, Job, Obstacles, StartError, Step};
use super::context::ReconcileContext;
use super::retry::Recheck;
use super::vacancy::Vacancy;
use crate::api::kinds::CLUSTER_SERVICE_VERSION;
use crate::api::{Approval, Hold, HoldReason, id_of, names};
use crate::catalog::Catalog;
use crate::cluster::{ApiError, Topic};
use crate::converge::Migration;
use crate::fleet::{Claim, Prospect, Release};
use crate::inventory::{Inventory, Start};
use crate::preflight::PreflightResult;
use crate::preflight::timing::{self, Arrival};
use crate::revision::{Origin, Record, Revision};

/// A result that has waited longer than this for its start is checked again.
const FRESH: Duration = Duration::from_secs(5);

/// What is known of the candidate. It stands while the next check runs, so that status does not flap.
#[derive(Default)]
pub enum State {
    #[default]
    Unchecked,
    Held(Box<PreflightResult>),
    /// Nothing holds it, and these CRDs have to move to another storage version first.
    Migrating(Vec<String>),
    Passed(Box<PreflightResult>, Instant),
    /// A check, a migration or the start ended in an error.
    Failed(ApiError),
}

/// The one job that a candidate may have.
#[derive(Default)]
enum Work {
    #[default]
    Idle,
    Checking,
    /// The check has found requirements missing. Its result is published once the providers have been tried.
    ProvidersDue(Box<PreflightResult>),
    InstallingProviders(Box<PreflightResult>),
    MigrationDue(Vec<Migration>),
    Migrating,
}

pub struct Candidate {
    pub revision: Arc<Revision>,
    pub origin: Origin,
    pub release: Arc<Release>,
    pub state: State,
    pub vacancy: Vacancy,
    work: Work,
    recheck: Recheck,
    /// The generation, the refresh annotation and the mark of a move that the state is for.
    judged: Option<(i64, String, Option<Box<str>>)>,
    /// Where its missing providers are looked for.
    catalog: Option<Arc<Catalog>>,
    /// The end of its wait for other BundleDeployments. It is set once, so that later edits cannot starve it.
    waits_until: Option<Instant>,
}

impl Candidate {
    pub fn new(revision: Arc<Revision>, origin: Origin) -> Box<Self> {
        let (state, work, recheck, judged, catalog, waits_until) = Default::default();
        let release = Release::new(&revision, &origin);
        Box::new(Self {
            revision,
            origin,
            release,
            state,
            vacancy: Vacancy::default(),
            work,
            recheck,
            judged,
            catalog,
            waits_until,
        })
    }

    pub fn held(&self) -> Option<&PreflightResult> {
        if let State::Held(result) = &self.state { Some(result) } else { None }
    }

    pub fn holds(&self) -> impl Iterator<Item = &Hold> + Clone {
        self.held().into_iter().flat_map(|result| &result.holds)
    }

    pub fn prospect(&self, is_suspended: bool) -> Prospect {
        let mut reasons = self.holds().map(|hold| hold.reason).peekable();
        let is_hopeless =
            |reason| matches!(reason, HoldReason::Forbidden | HoldReason::Rejected | HoldReason::RolledBack);
        if is_suspended || reasons.clone().any(is_hopeless) {
            Prospect::Unlikely
        } else if self.held().is_some_and(|result| result.awaits_sharers) {
            Prospect::OnlySharers
        } else if reasons.peek().is_some() && reasons.all(|reason| reason == HoldReason::OwnershipConflict) {
            Prospect::OnlyConflicts
        } else {
            Prospect::Possible
        }
    }

    pub fn has_running_job(&self) -> bool {
        matches!(self.work, Work::Checking | Work::InstallingProviders(_) | Work::Migrating)
    }

    pub fn topics(&self) -> impl Iterator<Item = Topic> {
        let may_wait = self.revision.facts.operator.is_some() && self.held().is_none() || self.waits_until.is_some();
        self.recheck.topics.iter().cloned().chain(may_wait.then_some(Topic::Decided))
    }

    pub fn observe(&mut self, cx: &ReconcileContext<'_>) {
        self.recheck.observe(cx);
        if self
            .judged
            .as_ref()
            .is_some_and(|judged| (judged.0, &judged.1, &judged.2) != (cx.bd.generation, &cx.bd.refresh, &cx.bd.moving))
        {
            self.reconsider();
            (self.state, self.judged, self.waits_until) = (State::Unchecked, None, None);
        }
    }

    pub fn use_catalog(&mut self, catalog: Option<&Arc<Catalog>>) {
        if self.catalog.as_ref().map(Arc::as_ptr) != catalog.map(Arc::as_ptr) {
            self.catalog = catalog.cloned();
            self.reconsider();
        }
    }

    /// What it was judged against has changed.
    pub fn reconsider(&mut self) {
        self.work = Work::Idle;
        self.recheck.start_over();
        if matches!(self.state, State::Passed(..)) {
            self.state = State::Unchecked;
        }
    }

    pub fn decide(&mut self, cx: &mut ReconcileContext<'_>, inventory: &Inventory) -> Option<Action> {
        if cx.spec.suspend || self.has_running_job() {
            return None;
        }
        match (std::mem::take(&mut self.work), &self.catalog) {
            (Work::ProvidersDue(result), Some(catalog)) => {
                let action =
                    Action::Spawn(Job::InstallProviders { catalog: catalog.clone(), missing: result.missing.clone() });
                self.work = Work::InstallingProviders(result);
                return Some(action);
            }
            (Work::MigrationDue(migrations), _) => {
                self.work = Work::Migrating;
                return Some(Action::Spawn(Job::Migrate(migrations)));
            }
            _ => {}
        }
        if let State::Passed(_, at) = self.state {
            if cx.is_start_blocked || self.waits_for_dependents(cx, inventory) {
                return None;
            }
            // The current revision may have got far enough meanwhile for this one to be an upgrade.
            let releases = self.revision.observed.get().map(|it| it.release).zip(inventory.state.next_release());
            // The window may have closed since the check.
            let arrival = Arrival::of(&inventory.state, cx.spec, &self.revision.id, &self.origin);
            if cx.now <= at + FRESH
                && releases.is_none_or(|(rendered, due)| rendered == due)
                && timing::holds(&cx.spec.upgrade, &self.revision.id, arrival, cx.unix_ms).is_empty()
            {
                return self.start(cx, inventory).map(|start| Action::Await(Step::Start(start)));
            }
            self.reconsider();
        }
        if self.needs_no_check(cx) || !self.recheck.is_due(cx) {
            return None;
        }
        (self.work, self.judged) =
            (Work::Checking, Some((cx.bd.generation, cx.bd.refresh.clone(), cx.bd.moving.clone())));
        let is_urgent = matches!(self.state, State::Unchecked);
        Some(Action::Spawn(Job::Check {
            revision: self.revision.clone(),
            origin: self.origin.clone().into(),
            is_urgent,
        }))
    }

    /// Only an edit or their time lifts these holds, and an edit starts a check anyway.
    fn needs_no_check(&self, cx: &mut ReconcileContext<'_>) -> bool {
        let has_ended = self.holds().filter_map(Hold::end).min().is_some_and(|end| cx.has_reached_time(end));
        let stands = |hold: &Hold| hold.reason.is_policy() || hold.reason == HoldReason::RolledBack;
        !has_ended && self.recheck.is_scheduled() && self.held().is_some() && self.holds().all(stands)
    }

    /// A dependent has a say in an operator's upgrade even if it was only just edited, or has lost its store, and so
    /// has yet to be fetched.
    fn waits_for_dependents(&mut self, cx: &mut ReconcileContext<'_>, inventory: &Inventory) -> bool {
        let is_operator = inventory.current().is_some_and(|current| current.facts.operator.is_some());
        let unknown_until = cx.fleet.demands_unknown_until(&cx.bd.name).filter(|until| is_operator && cx.now < *until);
        unknown_until.is_some_and(|until| !cx.has_reached(until.min(*self.waits_until.get_or_insert(until))))
    }

    fn start(&self, cx: &ReconcileContext<'_>, Inventory { state, .. }: &Inventory) -> Option<Box<Start>> {
        let State::Passed(result, _) = &self.state else { return None };
        let (id, origin) = (self.revision.id.clone(), self.origin.clone());
        let may_strand = cx.spec.upgrade.waives(HoldReason::RequiredByOthers, &id);
        let claim = Claim {
            relies_on: result.relies_on.clone(),
            may_strand,
            may_overlap: result.swaps,
            copies: result.copies.clone(),
        };
        let upgrade =
            state.installed.is_some() || state.current().map_or(result.finds_a_workload, |record| record.upgrade);
        let mut record = Record { id, origin, started: cx.unix_ms, upgrade, ..Record::default() };
        if let Some(observed) = self.revision.observed.get() {
            (record.upgrade, record.number) = (observed.release.is_upgrade, observed.release.number);
            record.rendered_for = Some(cx.bd.refresh.as_str().into());
        }
        result.warnings.iter().for_each(|warning| record.warn(warning.clone()));
        Some(Box::new(Start {
            revision: self.revision.clone(),
            record,
            claim,
            rolled_back: None,
            vacated: self.vacancy.vacated.clone(),
            helm_releases: result.helm_releases.clone(),
        }))
    }

    pub fn checked(
        &mut self,
        cx: &ReconcileContext<'_>,
        outcome: Result<(Arc<Revision>, Box<PreflightResult>), ApiError>,
        took: Duration,
        now: Instant,
    ) {
        if !matches!(self.work, Work::Checking) {
            return;
        }
        let (revision, mut result) = match outcome {
            Ok(checked) => checked,
            Err(error) => return self.fail(error, took, now),
        };
        if !Arc::ptr_eq(&revision, &self.revision) {
            (self.release, self.revision) = (Release::new(&revision, &self.origin), revision);
        }
        self.work = Work::Idle;
        if cx.bd.moving.as_deref().is_some_and(|moved| id_of(moved) != id_of(&self.revision.id)) {
            hold_for_move(&mut result);
        }
        let mut topics = result.topics.clone();
        // Without an account, a controller that requires one creates nothing.
        let has_account = cx.spec.service_account_name.is_some() || !cx.requires_service_account;
        let lacks_provider = result.holds.iter().any(|hold| hold.reason == HoldReason::RequirementsNotMet);
        // A provider's first install has no risks of its own, so the approval of this revision stands for it.
        let is_on_risk = cx.spec.upgrade.approval == Approval::OnRisk;
        let waits = |hold: &Hold| hold.until.is_some() || (is_on_risk && hold.reason == HoldReason::ApprovalRequired);
        let has_to_wait = result.holds.iter().any(waits);
        if lacks_provider && !has_to_wait && has_account && self.catalog.is_some() && !result.missing.is_empty() {
            // A provider that OLM is installing or removing changes what is missing.
            topics.insert(Topic::Kind(CLUSTER_SERVICE_VERSION.into()));
            self.work = Work::ProvidersDue(result);
        } else if !result.holds.is_empty() {
            self.hold(result);
        } else if result.migrations.is_empty() {
            self.state = State::Passed(result, now);
        } else {
            if !matches!(self.state, State::Failed(_)) {
                self.state = State::Migrating(result.migrations.iter().map(|it| it.crd.name.clone()).collect());
            }
            self.work = Work::MigrationDue(result.migrations);
        }
        self.recheck.schedule(topics, took, now);
    }

    pub fn providers_installed(&mut self, Obstacles { for_a_person, of_olm }: Obstacles) {
        let Work::InstallingProviders(mut result) = std::mem::take(&mut self.work) else { return };
        result.needs_person |= !for_a_person.is_empty();
        if let Some(hold) = result.holds.iter_mut().find(|hold| hold.reason == HoldReason::RequirementsNotMet) {
            let lines: Vec<_> = for_a_person.into_iter().chain(of_olm).chain(hold.lines().to_vec()).collect();
            *hold = Hold::of_lines(hold.reason, &lines, usize::MAX, 6000);
        }
        self.hold(result);
    }

    pub fn migrated(&mut self, outcome: Result<(), ApiError>, now: Instant) {
        match outcome {
            _ if !matches!(self.work, Work::Migrating) => {}
            Ok(()) => {
                self.reconsider();
                if matches!(self.state, State::Failed(_)) {
                    self.state = State::Unchecked;
                }
            }
            Err(error) => self.fail(error, Duration::ZERO, now),
        }
    }

    /// It passed, and yet could not be started.
    pub fn postpone(&mut self, error: StartError, now: Instant) {
        self.state = match error {
            StartError::Busy => return,
            StartError::Api(error) if !error.is_conflict() => State::Failed(error),
            StartError::Api(_) | StartError::Outdated => State::Unchecked,
        };
        self.recheck.schedule(BTreeSet::new(), Duration::ZERO, now);
    }

    fn hold(&mut self, mut result: Box<PreflightResult>) {
        self.vacancy.held_by(&result.in_the_way);
        self.held().into_iter().for_each(|earlier| keep_wording(&mut result, earlier));
        (self.state, self.waits_until) = (State::Held(result), None);
    }

    fn fail(&mut self, error: ApiError, took: Duration, now: Instant) {
        self.work = Work::Idle;
        self.recheck.schedule(self.recheck.topics.clone(), took, now);
        if self.held().is_none() {
            self.state = State::Failed(error);
        }
    }
}

/// OLM's webhook configurations and roles are for the version that is being moved, and stay until the move ends.
fn hold_for_move(result: &mut PreflightResult) {
    let message = format!(
        "no other revision starts until the move from OLM has ended; let `davit migrate olm` finish, or remove the annotation {}",
        names::MOVING_REVISION
    );
    result.holds.retain(|hold| hold.reason != HoldReason::ApprovalRequired);
    result.holds.push(Hold::new(HoldReason::ApprovalRequired, message));
    (result.needs_person, result.awaits_sharers) = (true, false);
}

/// A refusal can quote a port or a time. Keeping the earlier words spares a status write for each check.
fn keep_wording(result: &mut PreflightResult, earlier: &PreflightResult) {
    let gist = |hold: &Hold| {
        let words = hold.message.split(|c: char| !c.is_alphanumeric() && c != '-');
        words.filter(|word| !word.starts_with(|c: char| c.is_ascii_digit())).collect::<String>()
    };
    for hold in result.holds.iter_mut().filter(|hold| hold.reason == HoldReason::Rejected) {
        if let Some(same) = earlier.holds.iter().find(|old| old.reason == hold.reason && gist(old) == gist(hold)) {
            hold.clone_from(same);
        }
    }
}
