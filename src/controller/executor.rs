//! Carries out each action that the lifecycle decides on. It decides nothing itself.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::applier::Applier;
use super::check::check;
use super::context::Context;
use super::jobs::Jobs;
use super::providers;
use crate::api::kinds::BUNDLE_DEPLOYMENT;
use crate::api::names::FINALIZER;
use crate::api::{BundleDeployment, ObjectKey, Spec};
use crate::cluster::{ApiError, Resource, Topic};
use crate::converge::{Caches, CrdRollback, Migration, Session};
use crate::fleet::Release;
use crate::inventory::{self, Inventory, Start};
use crate::lifecycle::{
    Action, Announcement, Job, Lifecycle, Obstacles, Outcome, StartError, Started, Step, WantedJobs,
};
use crate::resolve::{Request, Resolution};
use crate::revision::{Item, Owner};
use crate::source::{self, Retry};
use crate::task::{Panicked, Wake};
use crate::{migrate, preflight};

pub struct Executor {
    context: Arc<Context>,
    wake: Wake,
    jobs: Jobs,
    applier: Applier,
    /// Keeps the watches of the candidate's kinds running from one check to the next, and on to its start.
    candidate_caches: Caches,
    /// What the fleet was last told runs.
    announced: Option<Arc<Release>>,
}

impl Executor {
    pub fn new(context: &Arc<Context>, wake: &Wake) -> Self {
        let (jobs, candidate_caches, announced) = Default::default();
        Self {
            context: context.clone(),
            wake: wake.clone(),
            jobs,
            applier: Applier::new(wake),
            candidate_caches,
            announced,
        }
    }

    pub fn is_fetch_queued(&self) -> bool {
        self.jobs.is_fetch_queued()
    }

    pub fn finished_jobs(&mut self, wanted: WantedJobs) -> Vec<Outcome> {
        self.jobs.cancel_all_but(wanted);
        self.jobs.finished()
    }

    /// Lets go of what the lifecycle no longer needs.
    pub fn rest(&mut self, lifecycle: &Lifecycle) {
        self.jobs.cancel_all_but(lifecycle.wanted_jobs());
        self.make_way();
        if !lifecycle.has_candidate() {
            self.candidate_caches = Caches::default();
        }
    }

    /// Admitting the next revision while this one's requests are queued would only slow both, and hold both in memory.
    fn make_way(&mut self) {
        if !self.applier.is_writing() {
            self.jobs.release_permit();
        }
    }

    /// `None` for an action whose outcome comes later, or that has none.
    pub async fn execute(
        &mut self,
        action: Action,
        lifecycle: &mut Lifecycle,
        bd: &BundleDeployment,
        spec: &Arc<Spec>,
    ) -> Option<Outcome> {
        match action {
            Action::Spawn(job) => self.spawn(job, lifecycle.inventory(), bd, spec),
            Action::Announce(announcement) => self.announce(&bd.name, announcement),
            Action::Await(step) => return Some(self.perform(step, lifecycle, bd, spec).await),
        }
        None
    }

    fn spawn(&mut self, job: Job, inventory: &Inventory, bd: &BundleDeployment, spec: &Arc<Spec>) {
        let (context, name, spec) = (self.context.clone(), bd.name.clone(), spec.clone());
        let queue = |is_urgent| (if is_urgent { &self.context.first_tries } else { &self.context.retries }, &self.wake);
        let session = || context.session(context.policy(&name, &spec), Caches::default());
        match job {
            Job::Fetch { request, is_urgent } => self.jobs.fetch(queue(is_urgent), fetch(context, request), |_| {
                let error =
                    source::Error { message: "davit failed while fetching; see its log".into(), retry: Retry::Backoff };
                Outcome::Fetched(Box::new(Resolution { catalog: None, result: Err(error) }))
            }),
            Job::Check { revision, origin, is_urgent } => {
                let input = context.preflight_input(&spec, &revision, &origin, inventory);
                self.candidate_caches = input.session.caches.clone();
                let on_panic = |panicked: Panicked| Outcome::Checked(Err(panicked.into()), Duration::ZERO);
                let chart = revision.is_chart().then(|| (context.clone(), inventory.clone()));
                self.jobs.for_candidate(queue(is_urgent), check(input, chart), on_panic);
            }
            Job::InstallProviders { catalog, missing } => {
                let session = session();
                let work = async move {
                    Outcome::ProvidersInstalled(
                        providers::install(&session, &context.fleet, &spec, &catalog, &missing).await,
                    )
                };
                self.jobs.for_candidate(queue(false), work, |_| Outcome::ProvidersInstalled(Obstacles::default()));
            }
            Job::Migrate(migrations) => {
                let session = session();
                let work = async move { Outcome::Migrated(migrate(&session, &migrations).await) };
                self.jobs.for_candidate(queue(false), work, |panicked| Outcome::Migrated(Err(panicked.into())));
            }
            Job::ScanForStrays => {
                let work = async move { Outcome::Scanned(context.strays.kinds(&context.shared, &name).await) };
                self.jobs.scan(&self.wake, work);
            }
        }
    }

    fn announce(
        &mut self,
        name: &str,
        Announcement { current, candidate, prospect, decided, is_recovered }: Announcement,
    ) {
        let (fleet, shared) = (&self.context.fleet, &self.context.shared);
        let is_new = current.as_ref().map(Arc::as_ptr) != self.announced.as_ref().map(Arc::as_ptr);
        if is_new {
            fleet.set_current(name, current.clone());
            self.announced = current;
            shared.cluster.signals.publish(&Topic::Deployment(name.into()));
        }
        if fleet.set_candidate(name, candidate, prospect) | is_new {
            shared.cluster.signals.publish(&Topic::Fleet);
        }
        if (decided.is_some() && fleet.set_decided(name)) | (is_recovered && fleet.set_recovered(name)) {
            shared.cluster.signals.publish(&Topic::Decided);
        }
    }

    async fn perform(&mut self, step: Step, lifecycle: &mut Lifecycle, bd: &BundleDeployment, spec: &Spec) -> Outcome {
        let context = &*self.context.clone();
        let (store, client) = (&context.shared.store, &context.shared.cluster.client);
        let policy = || context.policy(&bd.name, spec);
        match step {
            Step::ReadValues => Outcome::ValuesRead(context.resolver.values_digest(spec).await),
            Step::Start(start) => {
                let started = self.start(&start, lifecycle, bd).await;
                Outcome::Started(start, started)
            }
            Step::PrepareRollback(crds) => {
                let session = self.applier.session(context, policy(), lifecycle.inventory()).await;
                Outcome::RollbackPrepared(Box::pin(prepare_rollback(&session, &crds)).await)
            }
            Step::Apply { is_cause_gone, paused } => {
                let applied = self.applier.apply(context, policy(), lifecycle, is_cause_gone, &paused).await;
                self.make_way();
                context.metrics.count(&applied.progress.activities);
                Outcome::Applied(Box::new(applied))
            }
            Step::Remove { scope, is_cause_gone } => {
                let session = self.applier.session(context, policy(), lifecycle.inventory()).await;
                Outcome::Removed(self.applier.remove(&session, lifecycle, scope, is_cause_gone).await.map(Box::new))
            }
            Step::Retire(release) => {
                let retired = Box::pin(migrate::helm::retire(client, policy().user, &release)).await;
                Outcome::Retired(release, retired)
            }
            Step::RunHooks(mut batch) => {
                let session = self.applier.session(context, policy(), lifecycle.inventory()).await;
                let (progress, run) = self.applier.run_hooks(&session, lifecycle, &mut batch);
                Outcome::HooksRun(batch.event, Box::new(progress), run)
            }
            Step::NoteDeleteHooks(note) => {
                Outcome::DeleteHooksNoted(client.note_delete_hooks(bd, &note).await.map(drop))
            }
            Step::AddFinalizer => Outcome::FinalizerAdded(set_finalizer(context, bd, true).await),
            Step::SaveState => Outcome::StateSaved(save_state(context, bd, lifecycle.inventory()).await),
            Step::AttachState => Outcome::StateAttached(attach_state(context, bd).await),
            Step::Reopen => Outcome::Reopened(inventory::load(store, bd).await.map(Box::new)),
            Step::LoadRevision(id) => Outcome::RevisionLoaded(id.clone(), store.revision(&bd.name, &id).await),
            Step::StoreRevision(revision) => Outcome::RevisionStored(revision.id.clone(), store.save(&revision).await),
            Step::DeleteRevision(id) => {
                Outcome::RevisionDeleted(id.clone(), store.delete_revision(&bd.name, &id).await)
            }
            Step::ReadCascade => {
                Outcome::CascadeRead(futures::try_join!(client.is_own_crd_going(), store.state_has_owner(&bd.name)))
            }
            Step::CheckUninstall(deletion_policy) => {
                let Inventory { plan, state, .. } = lifecycle.inventory();
                let session = self.applier.session(context, policy(), lifecycle.inventory()).await;
                let result = preflight::check_uninstall(&session, &context.fleet, spec, (state, plan), deletion_policy);
                Outcome::UninstallChecked(result.await.map(Box::new))
            }
            Step::MarkUninstalling => {
                let reply = client.mark_uninstalling(bd).await;
                Outcome::UninstallMarked(
                    reply.and_then(|reply| context.deployments.insert_reply(&reply.body)).map(drop),
                )
            }
            Step::Finalize => Outcome::Finalized(finalize(context, bd).await),
        }
    }

    /// Until both the revision and the state are stored, nothing has changed.
    async fn start(&mut self, start: &Start, lifecycle: &mut Lifecycle, bd: &BundleDeployment) -> Started {
        let (context, revision) = (&self.context, &start.revision);
        if !self.applier.stop_removing(lifecycle) {
            return Err(StartError::Busy);
        }
        if !context.fleet.claim(&lifecycle.inventory().release_of(revision, &start.record), &start.claim) {
            return Err(StartError::Outdated);
        }
        let (next, dropped) = lifecycle.inventory().after(start);
        let stored = async {
            set_finalizer(context, bd, true).await?;
            if !context.shared.store.save(revision).await? {
                return Err(ApiError::Store(format!("stored revision {} has been deleted", revision.id)));
            }
            save_state(context, bd, &next).await
        };
        if let Err(error) = stored.await {
            context.fleet.set_current(&bd.name, lifecycle.inventory().release.clone());
            return Err(StartError::Api(error));
        }
        tracing::info!(name = bd.name, revision = revision.id, "revision started");
        Ok((Box::new(next), dropped))
    }
}

async fn fetch(context: Arc<Context>, request: Box<Request>) -> Outcome {
    let (began, resolution) = (Instant::now(), context.resolver.resolve(&request).await);
    context.metrics.pulled(&resolution, began.elapsed());
    Outcome::Fetched(Box::new(resolution))
}

async fn migrate(session: &Session, migrations: &[Migration]) -> Result<(), ApiError> {
    for migration in migrations {
        session.migrate(migration).await?;
    }
    Ok(())
}

async fn prepare_rollback(session: &Session, crds: &[(Item, Item)]) -> Result<BTreeMap<String, CrdRollback>, ApiError> {
    let mut verdicts = BTreeMap::new();
    for (newer, older) in crds {
        verdicts.insert(newer.key.name.clone(), session.prepare_crd_rollback(newer, older).await?);
    }
    Ok(verdicts)
}

async fn save_state(context: &Context, bd: &BundleDeployment, inventory: &Inventory) -> Result<(), ApiError> {
    context.shared.store.save_state(Owner::of(bd), &inventory.state, &inventory.plan.due()).await
}

/// An orphaning deletion strips the ownerReference too, and the watch may not have shown that deletion yet.
async fn attach_state(context: &Context, bd: &BundleDeployment) -> Result<(), ApiError> {
    let key = ObjectKey::new(BUNDLE_DEPLOYMENT, "", &bd.name);
    if context.shared.cluster.client.is_going(&Resource::bundle_deployments(), &key).await? {
        return Ok(());
    }
    context.shared.store.attach_state(Owner::of(bd)).await
}

async fn finalize(context: &Context, bd: &BundleDeployment) -> Result<(), ApiError> {
    context.shared.store.delete_all(&bd.name).await?;
    set_finalizer(context, bd, false).await
}

async fn set_finalizer(context: &Context, bd: &BundleDeployment, present: bool) -> Result<(), ApiError> {
    // An earlier step of this reconcile may have changed the resource version.
    let latest = context.latest(&bd.name, &bd.uid);
    let bd = latest.as_deref().unwrap_or(bd);
    if bd.has_finalizer(FINALIZER) == present {
        return Ok(());
    }
    let others = bd.finalizers.iter().map(String::as_str).filter(|name| *name != FINALIZER);
    let reply =
        context.shared.cluster.client.set_finalizers(bd, others.chain(present.then_some(FINALIZER)).collect()).await?;
    if present {
        context.deployments.insert_reply(&reply.body)?;
    }
    Ok(())
}
