//! From a request to a revision: pin the source, then find the revision in the store or download and render it.

use std::sync::Arc;

use serde_json::Value;

use super::aging::{Aging, Poll};
use super::dependencies::Parent;
use super::pin::{self, Pinned};
use super::queue::{Input, blocking};
use super::request::{Content, Flaw, Request, Resolution, Resolved};
use super::resolver::{Resolver, failure};
use super::target::{self, Target};
use crate::api::{Source, Spec, id_of};
use crate::catalog::Catalog;
use crate::memory::{self, SpillError};
use crate::render::{self, Format, Options, SecretValues};
use crate::revision::{self, Origin, RenderedFrom, Revision, render_options};
use crate::source::{self, Files, Retry};
use crate::text;

pub(super) type Built = Result<Arc<Revision>, Flaw>;

/// One rendering of a bundle.
#[derive(Clone)]
pub(super) struct Job {
    pub key: String,
    pub options: Options,
    /// A guess at the memory that it takes.
    pub bytes: u64,
    pub from: RenderedFrom,
    /// It is the result if it has the same objects.
    pub running: Option<Arc<Running>>,
}

/// The objects of the current revision, for a refresh to compare with.
pub struct Running {
    pub revision: Arc<Revision>,
    pub bodies: Vec<Value>,
    /// A chart may have other hooks for an upgrade than for its install, and that alone is no change.
    pub has_hooks: bool,
}

impl Resolver {
    pub async fn resolve(&self, request: &Request) -> Resolution {
        let mut catalog = None;
        let result = Box::pin(async {
            let values =
                self.values(&request.spec).await.map_err(|error| failure(error.to_string(), Retry::Backoff))?;
            let Pinned { target, mut notes, running, files } = pin::pin(self, request, &mut catalog).await?;
            let mut poll = request.chosen.is_none().then(|| Poll { latest: target.clone(), flawed: Vec::new() });
            if let Some((aging, found)) = request.aging.as_ref().zip(poll.as_mut())
                && let Some((earlier, content)) =
                    Box::pin(self.old_enough(request, aging, catalog.as_deref(), &values, found)).await
            {
                let listed = target.listing.as_ref().map(|listing| listing.version.as_str());
                let version = listed.or(target::label(&target.pinned, &target.pinned)).unwrap_or_default();
                notes.extend(aging.note(&target, version, &request.spec.upgrade));
                return Ok(Resolved { target: earlier, notes, running, content, poll });
            }
            let content = self.content(request, &target, files, values).await?;
            Ok(Resolved { target, notes, running, content, poll })
        })
        .await;
        Resolution { catalog, result }
    }

    /// The newest content that is old enough and still to be had, unless that is the latest.
    async fn old_enough(
        &self,
        request: &Request,
        aging: &Aging,
        catalog: Option<&Catalog>,
        values: &[SecretValues],
        poll: &mut Poll,
    ) -> Option<(Target, Content)> {
        for sighting in aging.instead_of(&poll.latest, &request.spec.upgrade) {
            let attempt = async {
                let Some(target) = pin::again(self, request, catalog, &sighting).await? else { return Ok(None) };
                self.content(request, &target, None, values.to_vec()).await.map(|content| Some((target, content)))
            };
            match attempt.await {
                Ok(Some((_, Content::Flawed(Flaw::Invalid(_) | Flaw::Unreadable(_))))) => {
                    poll.flawed.push(sighting.source)
                }
                Ok(Some((_, Content::Flawed(Flaw::Unrendered(_)))) | None) => {}
                Ok(found) => return found,
                Err(error) => tracing::warn!(name = request.name, %error, "cannot fetch a version that is old enough"),
            }
        }
        None
    }

    async fn content(
        &self,
        request: &Request,
        target: &Target,
        at_hand: Option<Files>,
        values: Vec<SecretValues>,
    ) -> Result<Content, source::Error> {
        if request.known.as_ref().is_some_and(|known| known.is_same(target)) {
            return Ok(Content::Known);
        }
        Ok(match self.revision_of(request, target, at_hand, values).await? {
            Ok(revision) => Content::Revision(revision.clone(), origin(request, &revision, target).into()),
            Err(flaw) => Content::Flawed(flaw),
        })
    }

    async fn revision_of(
        &self,
        request: &Request,
        target: &Target,
        at_hand: Option<Files>,
        values: Vec<SecretValues>,
    ) -> Result<Built, source::Error> {
        let stored = match request.stored.iter().rfind(|(other, _)| target.has_content_of(other)) {
            Some((_, id)) => self.stored(request, id).await?,
            None => None,
        };
        let is_current = |revision: &Revision| request.history.current().is_some_and(|record| record.id == revision.id);
        if let Some(revision) =
            stored.as_ref().filter(|it| !it.is_chart() || (is_current(it) && !request.renders_again))
        {
            return Ok(Ok(revision.clone()));
        }
        match self.files(&request.spec, &target.pinned, at_hand).await {
            Ok(Ok(files)) => match self.build(request, files, values).await? {
                Ok(revision) => self.with_own_names(request, revision).await,
                flawed => Ok(flawed),
            },
            Ok(Err(flaw)) => Ok(Err(flaw)),
            // Going back must work without the source. The chart then returns as it was, as in `helm rollback`.
            Err(_) if let Some(earlier) = stored.filter(|it| !is_current(it)) => Ok(Ok(earlier)),
            Err(error) if error.retry == Retry::Never => Ok(Err(Flaw::Unreadable(error.message))),
            Err(error) => Err(error),
        }
    }

    /// The bundle that a spec's source has at `pinned`, with a chart's dependencies.
    pub async fn files(
        &self,
        spec: &Spec,
        pinned: &Source,
        at_hand: Option<Files>,
    ) -> Result<Result<Files, Flaw>, source::Error> {
        let parent = Parent { spec, format: render_options("", spec).format, read_folder: None };
        self.with_dependencies(pin::download(self, spec, pinned, at_hand).await?, &parent).await
    }

    pub(super) async fn stored(&self, request: &Request, id: &str) -> Result<Option<Arc<Revision>>, source::Error> {
        if let Some(current) = request.current.as_ref().filter(|current| current.id == id) {
            return Ok(Some(current.clone()));
        }
        let Some((_, store)) = &self.cluster else { return Ok(None) };
        let unreadable = |error| failure(format!("cannot read revision {id}: {error}"), Retry::Backoff);
        Ok(store.revision(&request.name, id).await.map_err(unreadable)?.filter(|revision| store.has_whole(revision)))
    }

    async fn build(&self, request: &Request, files: Files, values: Vec<SecretValues>) -> Result<Built, source::Error> {
        let (name, limits) = (request.name.clone(), self.settings.limits);
        let options = Options { secret_values: values, ..render_options(&name, &request.spec) };
        let mut input = Input::from(files);
        let identify = move |files: &Files| {
            let format = options.format.unwrap_or_else(|| Format::detect(files));
            let id = revision::id(&render::digest(files, format, &limits)?, format, &options);
            Ok((id, Options { format: Some(format), ..options.clone() }, render::footprint(files, format)))
        };
        let (id, options, bytes) = match self.queue.run(&mut input, None, 0, identify).await {
            Ok(identified) => identified,
            Err(flaw) => return Ok(Err(flaw)),
        };
        let job = Job { key: id, options, bytes, from: RenderedFrom::of(&request.spec), running: None };
        if job.options.format == Some(Format::Helm) {
            return Box::pin(self.build_chart(request, input, job)).await;
        }
        // A newer davit might render it differently, and an approved id must keep its meaning.
        if let Some(revision) = self.stored(request, &job.key).await? {
            return Ok(Ok(revision));
        }
        Ok(self.render(&mut input, job).await)
    }

    pub(super) async fn render(&self, input: &mut Input, Job { key, options, bytes, from, running }: Job) -> Built {
        let (id, limits, cluster) =
            (key.clone(), self.settings.limits, self.cluster.as_ref().map(|(cluster, _)| cluster));
        let render = move |files: &Files| {
            let rendered = render::render(files, &options, &limits)?;
            if let Some(Running { revision, bodies, has_hooks }) = running.as_deref()
                && render::is_unchanged(bodies, rendered.objects.iter().filter(|it| *has_hooks || it.hook.is_none()))
            {
                return Ok(revision.clone());
            }
            let owner = options.name.as_deref().unwrap_or_default();
            let revision = Revision::new(owner, id.clone(), rendered, Some(from.clone()));
            spilled(revision.map_err(|error| Flaw::Invalid(error.to_string()))?.into())
        };
        let built = self.queue.run(input, Some(id_of(&key)), bytes, render).await;
        match (built, cluster) {
            (Ok(revision), Some(cluster)) => match revision.in_cluster_scope(&cluster.discovery).await {
                Ok(scoped) if !Arc::ptr_eq(&scoped, &revision) => {
                    drop(revision);
                    blocking(|| spilled(scoped)).await.flatten()
                }
                // Preflight reports objects that collide once they are in their true scope.
                _ => Ok(revision),
            },
            (built, _) => built,
        }
    }
}

fn spilled(revision: Arc<Revision>) -> Built {
    match revision.spill(&memory::budget().unstored_revisions) {
        Ok(()) => {}
        Err(SpillError::Full) => {
            return Err(Flaw::Unrendered(
                "other large revisions that have not started take the room for this one; resolve their holds, or raise \
                 the controller's memory limit (--memory-limit-mib)"
                    .into(),
            ));
        }
        Err(error) => tracing::warn!(name = revision.owner, %error, "a revision waits in memory"),
    }
    Ok(revision)
}

/// The version is the one that the bundle declares, or else its catalog's, its source's, or the revision's id.
fn origin(request: &Request, revision: &Revision, Target { pinned, listing }: &Target) -> Origin {
    let declared = revision.facts.version.as_deref().or(listing.as_ref().map(|listing| listing.version.as_str()));
    let version = declared.or(target::label(&request.spec.source, pinned)).unwrap_or(id_of(&revision.id));
    Origin { listing: listing.clone(), ..request.spec_hash.origin(text::bounded(version, 128), pinned.brief()) }
}

impl From<render::Error> for Flaw {
    fn from(error: render::Error) -> Self {
        if error.may_pass { Self::Unrendered(error.to_string()) } else { Self::Invalid(error.to_string()) }
    }
}
