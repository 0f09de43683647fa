//! A candidate revision, and when to check it again.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::Context;
use super::providers::{self, Obstacles};
use super::retry::Recheck;
use super::seen::Seen;
use super::worker::Scene;
use crate::api::{Hold, HoldReason, Spec};
use crate::catalog::Catalog;
use crate::certificate::Keyring;
use crate::cluster::{ApiError, Topic};
use crate::converge::{CLUSTER_SERVICE_VERSION, Session, Views};
use crate::fleet::Release;
use crate::preflight::{self, Case, Verdict};
use crate::render::Requirement;
use crate::revision::{Origin, Revision};
use crate::task::{Alarm, Job, Seat, Wake};

const WATCH_PATIENCE: Duration = Duration::from_secs(3);

enum Outcome {
    Checked(Arc<Revision>, Box<Verdict>),
    Migrated,
}

type Finished = (Result<Outcome, ApiError>, Duration, Seat);

pub struct Candidate {
    pub revision: Arc<Revision>,
    pub origin: Origin,
    pub release: Arc<Release>,
    /// Passed on from the fetch to the first check, and from there to the rollout.
    pub seat: Option<Seat>,
    pub verdict: Option<Verdict>,
    pub trouble: Option<ApiError>,
    /// What other BundleDeployments met when the last check began.
    pub relies: Vec<Requirement>,
    /// Where its missing providers are looked for.
    catalog: Option<Arc<Catalog>>,
    /// Keeps the watches of its kinds running.
    views: Views,
    job: Option<Job<Finished>>,
    recheck: Recheck,
    /// The generation and the refresh annotation that the verdict is for.
    judged: Option<(i64, String)>,
}

impl Candidate {
    pub fn new(revision: Arc<Revision>, origin: Origin, seat: Option<Seat>) -> Self {
        Self {
            release: Release::new(&revision, &origin),
            revision,
            origin,
            seat,
            verdict: None,
            trouble: None,
            relies: Vec::new(),
            catalog: None,
            views: Views::default(),
            job: None,
            recheck: Recheck::default(),
            judged: None,
        }
    }

    pub fn is_held(&self) -> bool {
        self.verdict.as_ref().is_some_and(|verdict| !verdict.holds.is_empty())
    }

    pub fn finds_own_objects(&self, owner: &str) -> bool {
        self.revision
            .entries
            .iter()
            .filter_map(|entry| self.views.get(&entry.key))
            .any(|live| *live.owner == *owner && live.fields != 0)
    }

    pub fn use_catalog(&mut self, catalog: Option<Arc<Catalog>>) {
        if self.catalog.as_ref().map(Arc::as_ptr) != catalog.as_ref().map(Arc::as_ptr) {
            self.catalog = catalog;
            self.reconsider();
        }
    }

    /// What it was judged against has changed.
    pub fn reconsider(&mut self) {
        self.job = None;
        self.recheck.start_over();
    }

    /// It passed, and yet could not be started.
    pub fn postpone(&mut self, context: &Context, trouble: Option<ApiError>, wake: &Wake) {
        (self.verdict, self.trouble, self.seat) = (None, trouble, None);
        self.recheck.after(context, &BTreeSet::new(), Duration::ZERO, wake);
    }

    /// Whether it may start now.
    pub fn tend(&mut self, scene: Scene<'_>, alarm: &mut Alarm) -> bool {
        let Scene { context, seen, spec, wake, .. } = scene;
        let inputs = Some((seen.generation, seen.refresh.clone()));
        if self.judged != inputs {
            self.reconsider();
            (self.judged, self.verdict, self.trouble) = (inputs, None, None);
        }
        if let Some(finished) = Job::finished(&mut self.job) {
            let (outcome, took, seat) = match finished {
                Some((outcome, took, seat)) => (outcome, took, Some(seat)),
                None => (Err(ApiError::crashed()), Duration::ZERO, None),
            };
            match outcome {
                Ok(Outcome::Checked(revision, verdict)) => {
                    self.recheck.after(context, &verdict.topics, took, wake);
                    let passed = verdict.holds.is_empty();
                    let migrations = verdict.migrations.clone();
                    self.trouble.take_if(|_| !passed || migrations.is_empty());
                    if !Arc::ptr_eq(&revision, &self.revision) {
                        self.release = Release::new(&revision, &self.origin);
                    }
                    (self.revision, self.verdict) = (revision, Some(steadied(*verdict, self.verdict.as_ref())));
                    if passed && migrations.is_empty() {
                        self.seat = seat;
                        return true;
                    } else if passed {
                        let session = self.session(context, seen, spec);
                        self.spawn(context, wake, async move {
                            for migration in migrations {
                                session.migrate(&migration).await?;
                            }
                            Ok(Outcome::Migrated)
                        });
                    }
                }
                Ok(Outcome::Migrated) => {
                    self.trouble = None;
                    self.recheck.start_over();
                }
                Err(error) => {
                    self.recheck.after_failure(context, took, wake);
                    self.trouble = Some(error);
                }
            }
        }
        // Only an edit lifts these, and an edit starts a check anyway.
        let awaits_word = |hold: &Hold| matches!(hold.reason, HoldReason::ApprovalRequired | HoldReason::RolledBack);
        let rests = self.is_held()
            && self.recheck.is_scheduled()
            && self.verdict.iter().flat_map(|verdict| &verdict.holds).all(awaits_word);
        if self.job.is_none() && !rests && self.recheck.is_due(alarm) {
            self.check(scene);
        }
        false
    }

    fn session(&self, context: &Context, seen: &Seen, spec: &Spec) -> Arc<Session> {
        Arc::new(Session::new(
            &context.shared,
            seen.policy(spec, context.settings.require_service_account),
            self.views.clone(),
            Keyring::default(),
        ))
    }

    fn check(&mut self, Scene { context, seen, spec, inventory, wake }: Scene<'_>) {
        let entries = self.revision.entries.iter().chain(inventory.plan.all().map(|want| &*want.item));
        self.views =
            Views::new(&context.shared.watches, entries.map(|entry| (&entry.key.kind, Some(entry.version.as_str()))));
        self.relies =
            self.release.requirements.iter().filter(|needed| context.shared.fleet.meets(needed)).cloned().collect();
        let mut case = Case {
            session: self.session(context, seen, spec),
            spec: spec.clone(),
            revision: self.revision.clone(),
            release: self.release.clone(),
            version: self.origin.version.clone(),
            installed_version: inventory.state.installed().map(|record| record.origin.version.clone()),
            plan: inventory.plan.clone(),
            ledger: inventory.state.ledger.clone(),
            rolled_back: inventory.state.rolled_back.clone(),
            require_service_account: context.settings.require_service_account,
        };
        let catalog = self.catalog.clone();
        self.spawn(context, wake, async move {
            // Without its watch, a kind is read object by object.
            let _ = tokio::time::timeout(WATCH_PATIENCE, case.session.views.settled()).await;
            let mut verdict = match preflight::in_cluster_scope(&case.session, &case.revision).await {
                Ok(revision) => {
                    case.revision = revision;
                    Box::pin(preflight::check(&case)).await?
                }
                Err(message) => Verdict {
                    holds: vec![Hold { reason: HoldReason::Rejected, message }],
                    needs_person: true,
                    ..Verdict::default()
                },
            };
            let has_account = case.spec.service_account_name.is_some() || !case.require_service_account;
            let unmet =
                verdict.holds.iter_mut().find(|hold| hold.reason == HoldReason::RequirementsNotMet && has_account);
            if let Some((hold, catalog)) = unmet.zip(catalog) {
                let Obstacles { for_a_person, of_olm } =
                    providers::install(&case.session, &case.spec, &catalog, &verdict.missing).await;
                verdict.needs_person |= !for_a_person.is_empty();
                verdict.topics.extend((!of_olm.is_empty()).then(|| Topic::Kind(CLUSTER_SERVICE_VERSION.into())));
                let lines: Vec<_> = for_a_person.into_iter().chain(of_olm).chain([hold.message.clone()]).collect();
                hold.message = crate::text::bounded(&lines.join("; "), 6000);
            }
            Ok(Outcome::Checked(case.revision, Box::new(verdict)))
        });
    }

    fn spawn(
        &mut self,
        context: &Context,
        wake: &Wake,
        work: impl Future<Output = Result<Outcome, ApiError>> + Send + 'static,
    ) {
        let (seat, gate) =
            (self.seat.take(), if self.verdict.is_some() { &context.retries } else { &context.first_tries }.clone());
        let work = Box::pin(work);
        self.job = Some(Job::spawn(wake, async move {
            let seat = match seat {
                Some(seat) => seat,
                None => gate.enter().await,
            };
            let began = Instant::now();
            (work.await, began.elapsed(), seat)
        }));
    }
}

/// A refusal can quote a port or a time. Keeping the earlier words spares a status write for each check.
fn steadied(mut verdict: Verdict, earlier: Option<&Verdict>) -> Verdict {
    let gist = |hold: &Hold| {
        hold.message
            .split(|c: char| !c.is_alphanumeric() && c != '-')
            .filter(|word| !word.starts_with(|c: char| c.is_ascii_digit()))
            .collect::<String>()
    };
    for hold in verdict.holds.iter_mut().filter(|hold| hold.reason == HoldReason::Rejected) {
        if let Some(same) = earlier
            .iter()
            .flat_map(|earlier| &earlier.holds)
            .find(|old| old.reason == hold.reason && gist(old) == gist(hold))
        {
            hold.message.clone_from(&same.message);
        }
    }
    verdict
}
