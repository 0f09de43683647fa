//! From a spec to a revision.

use std::sync::{Arc, OnceLock};

use super::Context;
use super::bundle_deployment::BundleDeployment;
use super::follow::Position;
use super::inventory::Inventory;
use super::locate::{self, Located, Target};
use super::values::{self, Unread};
use crate::api::{HELM_CLASS, PLAIN_CLASS, REGISTRY_CLASS, Source, Spec};
use crate::catalog::Catalog;
use crate::cluster::{ApiError, Cluster};
use crate::render::{self, Capabilities, Format, Options, SecretValues};
use crate::revision::{self, Origin, Revision};
use crate::source::{self, Files, Retry};
use crate::{hash, text};

/// What a spec asks for, as hashes that are stored with each revision.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct SpecHash {
    pub source_key: String,
    pub render_key: String,
}

impl SpecHash {
    /// A later field joins a hash only when it is set, so that a new release finds old revisions still current.
    /// `values` is the digest of what `valuesFrom` names.
    pub fn of(spec: &Spec, values: Option<&str>) -> Self {
        let key = |parts: &[String]| text::hex(&hash::of_parts(parts)[..12]);
        let mut rendering =
            vec![spec.install_namespace.clone(), spec.provisioner_class_name.clone().unwrap_or_default()];
        rendering.extend(options("", spec).settings());
        if !spec.config.values_from.is_empty() {
            rendering.extend(["valuesFrom", values.unwrap_or_default()].map(String::from));
        }
        Self { source_key: key(&[spec.source.identity()]), render_key: key(&rendering) }
    }

    pub fn is_met_by(&self, origin: &Origin) -> bool {
        self.source_key == origin.source_key && self.render_key == origin.render_key
    }

    pub fn origin(&self, version: String, source: Source) -> Origin {
        Origin {
            version,
            source,
            listing: None,
            source_key: self.source_key.clone(),
            render_key: self.render_key.clone(),
        }
    }

    /// Its version is the one that the bundle declares, or else its catalog's, its source's, or the revision's id.
    pub fn origin_of(&self, revision: &Revision, asked: &Source, Target { pinned, listing }: &Target) -> Origin {
        let declared = revision.facts.version.as_deref().or(listing.as_ref().map(|listing| listing.version.as_str()));
        let version = text::bounded(declared.or(locate::label(asked, pinned)).unwrap_or(&revision.id), 128);
        Origin { listing: listing.clone(), ..self.origin(version, pinned.brief()) }
    }
}

#[derive(Default)]
pub struct Request {
    pub name: String,
    pub spec: Arc<Spec>,
    /// Content to use instead of asking where the source points now.
    pub chosen: Option<Target>,
    /// Content whose outcome the caller has already.
    pub known: Option<Target>,
    /// The revisions rendered with the same fields: where each came from, and its id.
    pub stored: Box<[(Source, String)]>,
    pub current: Option<Arc<Revision>>,
    /// The current revision's content, and its place in a catalog.
    pub running: Option<Target>,
    pub position: Position,
    /// Receives the catalog that was read.
    pub catalog: Arc<OnceLock<Arc<Catalog>>>,
}

impl Request {
    /// As if nothing were installed.
    pub fn new(bd: &BundleDeployment, spec: &Arc<Spec>) -> Self {
        Self { name: bd.name.clone(), spec: spec.clone(), ..Self::default() }
    }

    /// An edit is rendered on the content already chosen, and a lost revision is pulled as it was.
    pub fn after(inventory: &Inventory, bd: &BundleDeployment, spec: &Arc<Spec>, spec_hash: &SpecHash) -> Self {
        let current = inventory.state.current().map(|record| &record.origin);
        let chosen =
            current.filter(|origin| origin.source_key == spec_hash.source_key && !inventory.satisfies(spec_hash));
        let same_fields =
            inventory.state.records.iter().filter(|record| record.origin.render_key == spec_hash.render_key);
        Self {
            chosen: chosen.map(Target::of),
            running: current.map(Target::of),
            position: inventory.position(spec, spec_hash).unwrap_or_default(),
            stored: same_fields.map(|record| (record.origin.source.clone(), record.id.clone())).collect(),
            current: inventory.current().cloned(),
            ..Self::new(bd, spec)
        }
    }
}

pub enum Content {
    Known,
    Revision(Arc<Revision>),
    /// It was fetched, and is no valid bundle.
    Invalid(String),
    /// Helm or Kustomize failed, and might not another time.
    Unrendered(String),
    /// It can never be unpacked.
    Unreadable(String),
}

pub struct Fetched {
    pub located: Located,
    pub content: Content,
}

pub fn failure(message: String, retry: Retry) -> source::Error {
    source::Error { message, retry }
}

pub async fn fetch(context: &Context, request: Request) -> Result<Fetched, source::Error> {
    let secret_values = values::read(&context.shared.store, &request.spec.config.values_from)
        .await
        .map_err(|(Unread::Missing(cause) | Unread::Failed(cause))| failure(cause, Retry::Backoff))?;
    let mut located = locate::locate(context, &request).await?;
    let (at_hand, target) = (located.files.take(), &located.target);
    if request.known.as_ref().is_some_and(|known| known.is_same(target)) {
        return Ok(Fetched { located, content: Content::Known });
    }
    if let Some((_, id)) = request.stored.iter().find(|(other, _)| target.has_content_of(other))
        && let Some(revision) = stored(context, &request, id).await?
    {
        return Ok(Fetched { located, content: Content::Revision(revision) });
    }
    let content = match locate::download(context, &request.spec.source, &target.pinned, at_hand).await {
        Ok(files) => build(context, &request, files, secret_values).await?,
        Err(error) if error.retry == Retry::Never => Content::Unreadable(error.message),
        Err(error) => return Err(error),
    };
    Ok(Fetched { located, content })
}

async fn stored(context: &Context, request: &Request, id: &str) -> Result<Option<Arc<Revision>>, source::Error> {
    if let Some(current) = request.current.as_ref().filter(|current| current.id == id) {
        return Ok(Some(current.clone()));
    }
    let store = &context.shared.store;
    let revision = store
        .revision(&request.name, id)
        .await
        .map_err(|error| failure(format!("cannot read revision {id}: {error}"), Retry::Backoff))?;
    Ok(revision.filter(|revision| store.has_whole(revision)))
}

fn options(name: &str, spec: &Spec) -> Options {
    Options {
        name: Some(name.into()),
        namespace: spec.install_namespace.clone(),
        create_namespace: spec.create_namespace,
        format: match spec.provisioner_class_name.as_deref() {
            Some(PLAIN_CLASS) => Some(Format::Plain),
            Some(REGISTRY_CLASS) => Some(Format::Registry),
            Some(HELM_CLASS) => Some(Format::Helm),
            _ => None,
        },
        watch_namespaces: spec.config.watch_namespaces.clone(),
        deployment_config: spec.config.deployment_config.clone(),
        values: Vec::from_iter(spec.config.values.clone()),
        patches: spec.patches.clone(),
        images: spec.images.clone(),
        ..Options::default()
    }
}

async fn build(
    context: &Context,
    request: &Request,
    files: Files,
    secret_values: Vec<SecretValues>,
) -> Result<Content, source::Error> {
    let (name, limits) = (request.name.clone(), context.settings.limits);
    let options = Options { secret_values, ..options(&name, &request.spec) };
    let identified = blocking(move || {
        let format = options.format.unwrap_or_else(|| Format::detect(&files));
        let id = revision::id(&render::digest(&files, format, &limits)?, format, &options);
        Ok((id, Options { format: Some(format), ..options }, files))
    });
    let (id, mut options, files) = match identified.await {
        Ok(identified) => identified,
        Err(refusal) => return Ok(refusal),
    };
    // A newer davit might render it differently, and an approved id must keep its meaning.
    if let Some(revision) = stored(context, request, &id).await? {
        return Ok(Content::Revision(revision));
    }
    if options.format == Some(Format::Helm) && !context.shared.cluster.client.is_offline() {
        let unknown = |error| failure(format!("cannot tell Helm the cluster's APIs: {error}"), Retry::Backoff);
        options.cluster = capabilities(&context.shared.cluster).await.map_err(unknown)?;
    }
    let built = blocking(move || {
        Revision::new(&name, id, render::render(&files, &options, &limits)?).map_err(Content::Invalid)
    });
    Ok(built.await.map_or_else(|refusal| refusal, |revision| Content::Revision(Arc::new(revision))))
}

async fn capabilities(cluster: &Cluster) -> Result<Capabilities, ApiError> {
    let info: serde_json::Value = cluster.client.get_path("/version".into()).await?.unwrap_or_default();
    Ok(Capabilities { version: info["gitVersion"].as_str().map(String::from), apis: cluster.discovery.apis().await? })
}

impl From<render::Error> for Content {
    fn from(error: render::Error) -> Self {
        if error.may_pass { Self::Unrendered(error.to_string()) } else { Self::Invalid(error.to_string()) }
    }
}

async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T, Content> + Send + 'static) -> Result<T, Content> {
    let crashed = |_| Err(Content::Invalid("davit failed while rendering; see its log".into()));
    tokio::task::spawn_blocking(work).await.unwrap_or_else(crashed)
}
