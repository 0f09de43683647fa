//! A candidate revision, and when to check it again.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::Context;
use super::bundle_deployment::BundleDeployment;
use super::providers::{self, Obstacles};
use super::retry::Recheck;
use super::worker::Scene;
use crate::api::{Hold, HoldReason, Spec};
use crate::catalog::Catalog;
use crate::certificate::Keyring;
use crate::cluster::{ApiError, Topic};
use crate::converge::{CLUSTER_SERVICE_VERSION, Caches, Session};
use crate::fleet::Release;
use crate::preflight::{self, Input, PreflightResult};
use crate::render::Requirement;
use crate::revision::{Origin, Revision};
use crate::task::{Job, Permit, Requeue, Wake};

const WATCH_PATIENCE: Duration = Duration::from_secs(3);

enum Outcome {
    Checked(Arc<Revision>, Box<PreflightResult>),
    Migrated,
}

type Finished = (Result<Outcome, ApiError>, Duration, Permit);

pub struct Candidate {
    pub revision: Arc<Revision>,
    pub origin: Origin,
    pub release: Arc<Release>,
    /// Passed on from the fetch to the first check, and from there to the rollout.
    pub permit: Option<Permit>,
    pub result: Option<PreflightResult>,
    pub trouble: Option<ApiError>,
    /// What other BundleDeployments met when the last check began.
    pub relies: Vec<Requirement>,
    /// Where its missing providers are looked for.
    catalog: Option<Arc<Catalog>>,
    /// Keeps the watches of its kinds running.
    caches: Caches,
    job: Option<Job<Finished>>,
    recheck: Recheck,
    /// The generation and the refresh annotation that the verdict is for.
    judged: Option<(i64, String)>,
}

impl Candidate {
    pub fn new(revision: Arc<Revision>, origin: Origin, permit: Option<Permit>) -> Self {
        Self {
            release: Release::new(&revision, &origin),
            revision,
            origin,
            permit,
            result: None,
            trouble: None,
            relies: Vec::new(),
            catalog: None,
            caches: Caches::default(),
            job: None,
            recheck: Recheck::default(),
            judged: None,
        }
    }

    pub fn is_held(&self) -> bool {
        self.result.as_ref().is_some_and(|result| !result.holds.is_empty())
    }

    pub fn finds_own_objects(&self, owner: &str) -> bool {
        self.revision
            .entries
            .iter()
            .filter_map(|entry| self.caches.get(&entry.key))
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
        (self.result, self.trouble, self.permit) = (None, trouble, None);
        self.recheck.after(context, &BTreeSet::new(), Duration::ZERO, wake);
    }

    /// Whether it may start now.
    pub fn poll(&mut self, scene: Scene<'_>, requeue: &mut Requeue) -> bool {
        let Scene { context, bd, spec, wake, .. } = scene;
        let inputs = Some((bd.generation, bd.refresh.clone()));
        if self.judged != inputs {
            self.reconsider();
            (self.judged, self.result, self.trouble) = (inputs, None, None);
        }
        if let Some(finished) = Job::finished(&mut self.job) {
            let (outcome, took, permit) = match finished {
                Some((outcome, took, permit)) => (outcome, took, Some(permit)),
                None => (Err(ApiError::crashed()), Duration::ZERO, None),
            };
            match outcome {
                Ok(Outcome::Checked(revision, result)) => {
                    self.recheck.after(context, &result.topics, took, wake);
                    let passed = result.holds.is_empty();
                    let migrations = result.migrations.clone();
                    self.trouble.take_if(|_| !passed || migrations.is_empty());
                    if !Arc::ptr_eq(&revision, &self.revision) {
                        self.release = Release::new(&revision, &self.origin);
                    }
                    (self.revision, self.result) =
                        (revision, Some(with_stable_messages(*result, self.result.as_ref())));
                    if passed && migrations.is_empty() {
                        self.permit = permit;
                        return true;
                    } else if passed {
                        let session = self.session(context, bd, spec);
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
            && self.result.iter().flat_map(|result| &result.holds).all(awaits_word);
        if self.job.is_none() && !rests && self.recheck.is_due(requeue) {
            self.check(scene);
        }
        false
    }

    fn session(&self, context: &Context, bd: &BundleDeployment, spec: &Spec) -> Arc<Session> {
        Arc::new(Session::new(
            &context.shared,
            bd.policy(spec, context.settings.require_service_account),
            self.caches.clone(),
            Keyring::default(),
        ))
    }

    fn check(&mut self, Scene { context, bd, spec, inventory, wake }: Scene<'_>) {
        let entries = self.revision.entries.iter().chain(inventory.plan.all().map(|desired| &*desired.item));
        self.caches =
            Caches::new(&context.shared.watches, entries.map(|entry| (&entry.key.kind, Some(entry.version.as_str()))));
        self.relies =
            self.release.requirements.iter().filter(|needed| context.shared.fleet.meets(needed)).cloned().collect();
        let mut input = Input {
            session: self.session(context, bd, spec),
            spec: spec.clone(),
            revision: self.revision.clone(),
            release: self.release.clone(),
            version: self.origin.version.clone(),
            installed_version: inventory.state.installed().map(|record| record.origin.version.clone()),
            plan: inventory.plan.clone(),
            last_applied: inventory.state.last_applied.clone(),
            rolled_back: inventory.state.rolled_back.clone(),
            require_service_account: context.settings.require_service_account,
        };
        let catalog = self.catalog.clone();
        self.spawn(context, wake, async move {
            // Without its watch, a kind is read object by object.
            let _ = tokio::time::timeout(WATCH_PATIENCE, input.session.caches.synced()).await;
            let mut result = match preflight::in_cluster_scope(&input.session, &input.revision).await {
                Ok(revision) => {
                    input.revision = revision;
                    Box::pin(preflight::check(&input)).await?
                }
                Err(message) => PreflightResult {
                    holds: vec![Hold { reason: HoldReason::Rejected, message }],
                    needs_person: true,
                    ..PreflightResult::default()
                },
            };
            let has_account = input.spec.service_account_name.is_some() || !input.require_service_account;
            let unmet =
                result.holds.iter_mut().find(|hold| hold.reason == HoldReason::RequirementsNotMet && has_account);
            if let Some((hold, catalog)) = unmet.zip(catalog) {
                let Obstacles { for_a_person, of_olm } =
                    providers::install(&input.session, &input.spec, &catalog, &result.missing).await;
                result.needs_person |= !for_a_person.is_empty();
                result.topics.extend((!of_olm.is_empty()).then(|| Topic::Kind(CLUSTER_SERVICE_VERSION.into())));
                let lines: Vec<_> = for_a_person.into_iter().chain(of_olm).chain([hold.message.clone()]).collect();
                hold.message = crate::text::bounded(&lines.join("; "), 6000);
            }
            Ok(Outcome::Checked(input.revision, Box::new(result)))
        });
    }

    fn spawn(
        &mut self,
        context: &Context,
        wake: &Wake,
        work: impl Future<Output = Result<Outcome, ApiError>> + Send + 'static,
    ) {
        let (permit, limiter) =
            (self.permit.take(), if self.result.is_some() { &context.retries } else { &context.first_tries }.clone());
        let work = Box::pin(work);
        self.job = Some(Job::spawn(wake, async move {
            let permit = match permit {
                Some(permit) => permit,
                None => limiter.acquire().await,
            };
            let began = Instant::now();
            (work.await, began.elapsed(), permit)
        }));
    }
}

/// A refusal can quote a port or a time. Keeping the earlier words spares a status write for each check.
fn with_stable_messages(mut result: PreflightResult, earlier: Option<&PreflightResult>) -> PreflightResult {
    let gist = |hold: &Hold| {
        hold.message
            .split(|c: char| !c.is_alphanumeric() && c != '-')
            .filter(|word| !word.starts_with(|c: char| c.is_ascii_digit()))
            .collect::<String>()
    };
    for hold in result.holds.iter_mut().filter(|hold| hold.reason == HoldReason::Rejected) {
        if let Some(same) = earlier
            .iter()
            .flat_map(|earlier| &earlier.holds)
            .find(|old| old.reason == hold.reason && gist(old) == gist(hold))
        {
            hold.message.clone_from(&same.message);
        }
    }
    result
}
