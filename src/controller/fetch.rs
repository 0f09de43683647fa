//! From a spec to a revision.

use std::sync::Arc;

use super::Context;
use crate::api::{HELM_CLASS, ImageSource, PLAIN_CLASS, REGISTRY_CLASS, Source, SourceType, Spec};
use crate::render::{self, Format, Options};
use crate::revision::{self, Origin, Revision};
use crate::source::{self, Access, Files, Login, Retry};
use crate::{hash, text};

/// What a spec asks for, as hashes that are stored with each revision.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Wish {
    pub source_key: String,
    pub render_key: String,
}

impl Wish {
    /// A later field joins a hash only when it is set, so that a new release finds old revisions still current.
    pub fn of(spec: &Spec) -> Self {
        let key = |parts: &[String]| text::hex(&hash::of_parts(parts)[..12]);
        let mut rendering =
            vec![spec.install_namespace.clone(), spec.provisioner_class_name.clone().unwrap_or_default()];
        rendering.extend(options("", spec).settings());
        Self { source_key: key(&[spec.source.identity()]), render_key: key(&rendering) }
    }

    pub fn is_met_by(&self, origin: &Origin) -> bool {
        self.source_key == origin.source_key && self.render_key == origin.render_key
    }

    pub fn origin(&self, version: String, source: Source) -> Origin {
        Origin { version, source, source_key: self.source_key.clone(), render_key: self.render_key.clone() }
    }
}

pub struct Request {
    pub name: String,
    pub spec: Arc<Spec>,
    /// Content to use instead of asking where the source points now.
    pub chosen: Option<Source>,
    /// Content whose outcome the caller has already.
    pub known: Option<Source>,
    /// The revisions rendered with the same fields: where each came from, and its id.
    pub stored: Vec<(Source, String)>,
    pub current: Option<Arc<Revision>>,
}

pub enum Content {
    Known,
    Revision(Arc<Revision>),
    /// It was fetched, and is no valid bundle.
    Invalid(String),
    /// It can never be unpacked.
    Unreadable(String),
}

pub struct Fetched {
    /// Pinned.
    pub source: Source,
    pub content: Content,
}

fn failure(message: String, retry: Retry) -> source::Error {
    source::Error { message, retry }
}

pub fn can_move(source: &Source) -> bool {
    source.image.as_ref().is_some_and(|image| !source::is_pinned(&image.reference))
}

pub async fn fetch(context: &Context, request: Request) -> Result<Fetched, source::Error> {
    let Some(image) = &request.spec.source.image else {
        return Err(failure("spec.source has no member that this davit supports".into(), Retry::Never));
    };
    let mut access = None;
    let reference = match request.chosen.as_ref().and_then(|chosen| chosen.image.as_ref()) {
        Some(chosen) => chosen.reference.clone(),
        None if source::is_pinned(&image.reference) => {
            context.sources.resolve_image(&image.reference, &Access::default()).await?
        }
        None => context.sources.resolve_image(&image.reference, access.insert(log_in(context, image).await?)).await?,
    };
    let source = Source {
        kind: Some(SourceType::Image),
        image: Some(ImageSource { reference: reference.clone(), ..image.clone() }),
    };
    let is_same = |other: &Source| other.identity() == source.identity();
    if request.known.as_ref().is_some_and(is_same) {
        return Ok(Fetched { source, content: Content::Known });
    }
    if let Some((_, id)) = request.stored.iter().find(|(other, _)| is_same(other))
        && let Some(revision) = stored(context, &request, id).await?
    {
        return Ok(Fetched { source, content: Content::Revision(revision) });
    }
    let access = match access {
        Some(access) => access,
        None => log_in(context, image).await?,
    };
    let content = match context.sources.pull_image(&reference, &access).await {
        Ok(files) => build(context, &request, files).await?,
        Err(error) if error.retry == Retry::Never => Content::Unreadable(error.message),
        Err(error) => return Err(error),
    };
    Ok(Fetched { source, content })
}

/// The Secret is read for each attempt, so that a rotated one is used at once.
async fn log_in(context: &Context, image: &ImageSource) -> Result<Access, source::Error> {
    let (options, store) = (&image.registry, &context.shared.store);
    let mut login = None;
    if !options.pull_secret.is_empty() {
        let unusable = |cause: String| {
            failure(format!("pull Secret {}/{}: {cause}", store.namespace(), options.pull_secret), Retry::Backoff)
        };
        let data = store.user_secret(&options.pull_secret).await.map_err(|error| unusable(error.to_string()))?;
        let data = data.ok_or_else(|| unusable("it does not exist; create it in that namespace".into()))?;
        login = Login::from_pull_secret(&data, &image.reference).map_err(|error| unusable(error.message))?;
    }
    Ok(Access {
        login,
        certificate_data: Some(options.certificate_data.clone()).filter(|pem| !pem.is_empty()),
        insecure_skip_tls_verify: options.insecure_skip_tls_verify,
        plain_http: options.plain_http,
    })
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
            _ => None,
        },
        watch_namespaces: spec.config.watch_namespaces.clone(),
        deployment_config: spec.config.deployment_config.clone(),
    }
}

async fn build(context: &Context, request: &Request, files: Files) -> Result<Content, source::Error> {
    let (name, limits) = (request.name.clone(), context.settings.limits);
    if request.spec.provisioner_class_name.as_deref() == Some(HELM_CLASS) {
        return Ok(Content::Invalid("this davit does not read Helm charts".into()));
    }
    let options = options(&name, &request.spec);
    let identified = blocking(move || {
        let format = options.format.map_or_else(|| Format::detect(&files), Ok).map_err(|error| error.to_string())?;
        Ok((revision::id(&files.digest(), format, &options), options, files))
    });
    let (id, options, files) = match identified.await {
        Ok(identified) => identified,
        Err(cause) => return Ok(Content::Invalid(cause)),
    };
    // A newer davit might render it differently, and an approved id must keep its meaning.
    if let Some(revision) = stored(context, request, &id).await? {
        return Ok(Content::Revision(revision));
    }
    let built = blocking(move || {
        Revision::new(&name, id, render::render(&files, &options, &limits).map_err(|error| error.to_string())?)
    });
    Ok(built.await.map_or_else(Content::Invalid, |revision| Content::Revision(Arc::new(revision))))
}

async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T, String> + Send + 'static) -> Result<T, String> {
    tokio::task::spawn_blocking(work).await.unwrap_or_else(|_| Err("davit failed while rendering; see its log".into()))
}

/// The version that the bundle declares, or else the tag that was asked for, or the start of the digest.
pub fn version(revision: &Revision, asked: &Source, pinned: &Source) -> String {
    let reference = |source: &Source| source.image.as_ref().map(|image| image.reference.clone()).unwrap_or_default();
    let (asked, pinned) = (reference(asked), reference(pinned));
    let tag = asked.split('@').next().and_then(|name| name.rsplit('/').next()?.split_once(':')).map(|(_, tag)| tag);
    let digest = pinned.rsplit(':').next().and_then(|digest| digest.get(..12));
    text::bounded(revision.facts.version.as_deref().or(tag).or(digest).unwrap_or_default(), 128)
}
