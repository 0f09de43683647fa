//! A chart's revision. What a chart renders depends on the cluster and on the occasion, so one id can have several.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::lookups::Lookups;
use super::queue::Input;
use super::request::{Content, Flaw, Held, Request};
use super::resolver::{Resolver, failure};
use super::revision::{Built, Job, Running};
use crate::api::names::HELM_HOOK;
use crate::api::{Adoption, Hold, HoldReason, ObjectKey, Spec, id_of, rendering_key};
use crate::cluster::{ApiError, Cluster, Topic, View};
use crate::helm::Records;
use crate::render::{Capabilities, Options, Release, ServedKind};
use crate::revision::{Observed, Revision};
use crate::source::{self, Retry};

struct Attempt<'a> {
    resolver: &'a Resolver,
    request: &'a Request,
    cluster: &'a Cluster,
    input: Input,
    job: Job,
}

fn unknown(error: ApiError) -> source::Error {
    failure(format!("cannot read the cluster for the chart: {error}"), Retry::Backoff)
}

impl Resolver {
    pub(super) async fn build_chart(
        &self,
        request: &Request,
        mut input: Input,
        mut job: Job,
    ) -> Result<Built, source::Error> {
        job.options.finds_lookups = request.finds_lookups;
        let Some((cluster, _)) = &self.cluster else { return Ok(self.render(&mut input, job).await) };
        let (state, id) = (&request.history, job.key.clone());
        let current = state.current().filter(|record| id_of(&record.id) == id);
        job.key = rendering_key(&id, state.next_rendering(&id));
        let mut attempt = Attempt { resolver: self, request, cluster, input, job };
        let Some(record) = current else { return attempt.first().await };
        let Some(revision) = self.stored(request, &record.id).await? else {
            attempt.job.key.clone_from(&record.id);
            return attempt.render(record.release(), Vec::new(), None).await;
        };
        if !request.renders_again {
            return Ok(Ok(revision));
        }
        // With the number that it had, or a chart that prints its number would always differ.
        let next = state.next_release().unwrap_or_default();
        let release = Release { number: record.release().number, ..next };
        let running = self.running(&revision, release == record.release()).await.map_err(unknown)?;
        match attempt.render(release, Vec::new(), Some(running)).await? {
            Ok(other) if other.id != revision.id && release != next => attempt.render(next, Vec::new(), None).await,
            built => Ok(built),
        }
    }

    async fn running(&self, revision: &Arc<Revision>, has_hooks: bool) -> Result<Running, ApiError> {
        let has_hooks = has_hooks && revision.entries.iter().all(|entry| entry.converged_hook.is_none());
        let mut bodies = Vec::new();
        for item in revision.items().chain(revision.hook_items().filter(|_| has_hooks)) {
            let body = self.body(&item).await?;
            let is_old_hook = item.converged_hook.is_some() && body["metadata"]["annotations"][HELM_HOOK].is_string();
            bodies.extend((!is_old_hook).then_some(body));
        }
        Ok(Running { revision: revision.clone(), bodies, has_hooks })
    }

    /// A chart's candidate for the cluster as it is now; `None` if it is that already. `request` has its content chosen.
    pub async fn update(
        &self,
        request: &Request,
        candidate: &Revision,
    ) -> Result<Option<Result<Arc<Revision>, Held>>, ApiError> {
        let (cluster, _) = self.connected()?;
        if let Some(observed) = candidate.observed.get().filter(|_| !candidate.is_stored())
            && next_release(cluster, request, &observed.workloads).await? == observed.release
            && self.lookups(cluster, request).confirms(observed).await?
        {
            return Ok(None);
        }
        let held = |reason, cause: String| {
            let message = format!("the chart has to be rendered again for the cluster as it is now: {cause}");
            Held { hold: Hold::new(reason, message), id: candidate.id.clone(), topics: BTreeSet::new() }
        };
        Ok(Some(match self.resolve(request).await.result.map(|resolved| resolved.content) {
            Ok(Content::Revision(revision, _)) if id_of(&revision.id) == id_of(&candidate.id) => Ok(revision),
            Ok(Content::Revision(..) | Content::Known) => {
                return Err(ApiError::NotYet("its inputs have just changed".into()));
            }
            Ok(Content::Flawed(Flaw::Held(held))) => Err(*held),
            Ok(Content::Flawed(flaw)) => Err(held(HoldReason::Rejected, flaw.to_string())),
            Err(error) => Err(held(HoldReason::RequirementsNotMet, error.message)),
        }))
    }

    /// The cluster's version and APIs, for a chart that is to look nothing up.
    pub async fn capabilities(&self) -> Result<Capabilities, ApiError> {
        let lookups = Lookups::new(&self.connected()?.0.client, &Spec::default(), true);
        let (cluster, _) = lookups.cluster().await?;
        let of_kind = |it: &ServedKind| [it.api_version(), format!("{}/{}", it.api_version(), it.kind)];
        let apis = BTreeSet::from_iter(cluster.kinds.iter().flat_map(of_kind));
        let version = cluster.version["gitVersion"].as_str().map(String::from);
        Ok(Capabilities { version, apis: apis.into_iter().collect() })
    }

    fn lookups(&self, cluster: &Cluster, request: &Request) -> Lookups {
        Lookups::new(&cluster.client, &request.spec, self.settings.require_service_account)
    }
}

impl Attempt<'_> {
    /// Whether a first revision is a takeover can be told only from the workloads that an install would have.
    async fn first(&mut self) -> Result<Built, source::Error> {
        let (cluster, request) = (self.cluster, self.request);
        let release = next_release(cluster, request, &[]).await.map_err(unknown)?;
        let built = self.render(release, Vec::new(), None).await?;
        let workloads = built.as_ref().ok().and_then(|it| it.observed.get()).map(|it| it.workloads.clone());
        let Some(workloads) = workloads.filter(|_| !release.is_upgrade) else { return Ok(built) };
        match next_release(cluster, request, &workloads).await.map_err(unknown)? {
            other if other != release => self.render(other, workloads, None).await,
            _ => Ok(built),
        }
    }

    async fn render(
        &mut self,
        release: Release,
        mut workloads: Vec<ObjectKey>,
        running: Option<Running>,
    ) -> Result<Built, source::Error> {
        let lookups = self.resolver.lookups(self.cluster, self.request);
        let (live, apis) = lookups.cluster().await.map_err(unknown)?;
        let options =
            Options { live: Some(live), release, finds_random: running.is_some(), ..self.job.options.clone() };
        let job = Job { options, running: running.map(Arc::new), ..self.job.clone() };
        let built = self.resolver.render(&mut self.input, job).await;
        if let (Ok(revision), false) = (&built, release.is_upgrade) {
            workloads = revision.entries.iter().map(|it| it.key.clone()).filter(|key| key.kind.is_workload()).collect();
        }
        let observed = Observed { release, workloads, apis, reads: lookups.shown() };
        let missing_rights = observed.missing_rights(&self.request.spec);
        Ok(match built {
            Ok(revision) if revision.id == self.job.key => {
                revision.observed.get_or_init(|| observed.into());
                Ok(revision)
            }
            Ok(running) if missing_rights.is_none() => Ok(running),
            Err(flaw) if missing_rights.is_none() && self.request.awaited.is_none() => Err(flaw),
            _ => Err(Flaw::Held(Box::new(self.held(missing_rights)))),
        })
    }

    /// A chart that has failed for want of rights, or before its dependencies were there, only waits.
    fn held(&self, missing_rights: Option<String>) -> Held {
        let (reason, message, topics) = match (missing_rights, self.request.awaited.clone().unwrap_or_default()) {
            (Some(message), _) => (HoldReason::Forbidden, message, Topic::rights().into()),
            (None, other) => {
                let message = format!("it depends on BundleDeployment {other}, which is not Ready");
                (HoldReason::RequirementsNotMet, message, [Topic::Deployment(other)].into())
            }
        };
        Held { hold: Hold::new(reason, message), id: self.job.key.clone(), topics }
    }
}

/// With the controller's rights, since nothing of what it reads is shown.
async fn next_release(cluster: &Cluster, request: &Request, workloads: &[ObjectKey]) -> Result<Release, ApiError> {
    if let Some(release) = request.history.next_release() {
        return Ok(release);
    }
    if request.spec.adoption == Adoption::Unowned
        && let Some(last) = last_of_helm(cluster, request).await?
    {
        return Ok(Release { is_upgrade: true, number: last.saturating_add(1) });
    }
    for key in workloads {
        if let Some(resource) = cluster.discovery.resolve_any(&key.kind, None).await?
            && let Some(reply) = cluster.client.get(&resource, key, View::Metadata).await?
            && reply.metadata()?.deletion_timestamp.is_none()
        {
            return Ok(Release::FIRST_UPGRADE);
        }
    }
    Ok(Release::INSTALL)
}

/// The number that Helm has reached, if it has a live release of this name.
async fn last_of_helm(cluster: &Cluster, Request { name, spec, .. }: &Request) -> Result<Option<u32>, ApiError> {
    let name = spec.config.release_name.as_ref().unwrap_or(name).clone();
    match Records::of_release(&cluster.client, &spec.install_namespace, &name).await {
        // Only a preview lacks this right.
        Err(error) if error.is_forbidden() => Ok(None),
        found => Ok(found?.and_then(|it| it.0.number.try_into().ok())),
    }
}
