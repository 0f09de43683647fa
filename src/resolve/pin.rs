//! Finds out where a source points now, and fetches what is there. Each kind of source has its branch here.

use std::sync::Arc;

use super::request::Request;
use super::resolver::{Resolver, failure};
use super::target::{Target, for_bundle, reached_by};
use super::{channel, config_maps, credentials};
use crate::api::{
    CatalogSource, GitRef, GitSource, HelmSource, HttpSource, ImageSource, Source, SourceType, Spec, public_address,
};
use crate::catalog::Catalog;
use crate::revision::{Listing, Sighting};
use crate::source::{self, Access, ChartRequest, ChartVersion, Download, Files, Remote, Retry, Wanted};

#[derive(Default)]
pub struct Pinned {
    pub target: Target,
    pub notes: Vec<String>,
    /// The catalog's record of the current revision.
    pub running: Option<Listing>,
    /// The files, if pinning had to download them, as for HTTP.
    pub files: Option<Files>,
}

impl Pinned {
    fn at(pinned: Source, files: Option<Files>) -> Self {
        Self { target: Target { pinned, listing: None }, files, ..Self::default() }
    }
}

impl Resolver {
    /// Where a source points now. The addresses in the result lack their credentials.
    pub async fn pin(&self, source: &Source) -> Result<Source, source::Error> {
        let request = Request { spec: Spec { source: source.clone(), ..Spec::default() }.into(), ..Request::default() };
        Ok(pin(self, &request, &mut None).await?.target.pinned)
    }
}

/// `read` receives the catalog, if one is read.
pub async fn pin(
    resolver: &Resolver,
    request: &Request,
    read: &mut Option<Arc<Catalog>>,
) -> Result<Pinned, source::Error> {
    let (spec, asked) = (&*request.spec, &request.spec.source);
    check_provider(resolver, asked)?;
    let mut found = if let Some(maps) = &asked.config_maps {
        let pinned = Source { kind: Some(SourceType::ConfigMaps), ..asked.clone() };
        Pinned::at(pinned, Some(config_maps::read(resolver, maps).await?))
    } else if let Some(chosen) = &request.chosen {
        Pinned { target: chosen.clone(), ..Pinned::default() }
    } else if let Some(image) = &asked.image {
        Pinned::at(pin_image(resolver, spec, image).await?, None)
    } else if let Some(git) = &asked.git {
        Pinned::at(pin_commit(resolver, git).await?, None)
    } else if let Some(http) = &asked.http {
        at_url(resolver, http).await?
    } else if let Some(helm) = &asked.helm {
        in_repository(resolver, helm).await?
    } else if let Some(catalog) = &asked.catalog {
        in_catalog(resolver, request, catalog, read).await?
    } else {
        return Err(failure("spec.source has no member that this davit supports".into(), Retry::Never));
    };
    found.target.pinned = reached_by(asked, &found.target.pinned);
    // Signatures are verified here and not with the download, since a stored revision is not downloaded again.
    if let Some(image) = found.target.pinned.image.as_ref().filter(|_| asked.image.is_some()) {
        verify(resolver, spec, image).await?;
    }
    Ok(found)
}

/// What an earlier poll found, unless its catalog or its tag has withdrawn it since. Its signature is checked anew.
pub async fn again(
    resolver: &Resolver,
    request: &Request,
    catalog: Option<&Catalog>,
    sighting: &Sighting,
) -> Result<Option<Target>, source::Error> {
    let (spec, asked) = (&*request.spec, &request.spec.source);
    if let Some((source, catalog)) = asked.catalog.as_deref().zip(catalog) {
        let (only, [demands, coming]) =
            (CatalogSource { version: sighting.listed_version.clone(), ..source.clone() }, &request.demands);
        let choice = channel::choose(catalog, &only, &request.position, demands, coming);
        let Some(listing) = choice.ok().and_then(|choice| choice.next) else { return Ok(None) };
        let pinned = reached_by(asked, &pin_bundle(resolver, spec, source, &listing.image).await?);
        return Ok(Some(Target { pinned, listing: Some(listing) }).filter(|it| it.has_content_of(&sighting.source)));
    }
    let pinned = reached_by(asked, &sighting.source);
    if let Some((image, asked)) = pinned.image.as_deref().zip(asked.image.as_deref()) {
        let digest = |source: &ImageSource| source::reference_parts(&source.reference).2.map(String::from);
        if let Some((tagged, _)) = image.reference.split_once('@').filter(|_| asked.version.is_some()) {
            let now = pin_image(resolver, spec, &ImageSource { reference: tagged.into(), ..image.clone() }).await?;
            if now.image.as_deref().and_then(digest) != digest(image) {
                return Ok(None);
            }
        }
        verify(resolver, spec, image).await?;
    }
    Ok(Some(Target { pinned, listing: None }))
}

fn check_provider(resolver: &Resolver, asked: &Source) -> Result<(), source::Error> {
    let reference =
        asked.image.as_ref().map(|image| &image.reference).or(asked.catalog.as_ref().map(|it| &it.reference));
    match asked.provider().zip(reference) {
        // The CLI ignores the provider, and does not know the controller's mirrors.
        Some((provider, reference)) if !resolver.settings.docker_login => {
            source::check_provider(provider, reference, &resolver.sources.defaults)
        }
        _ => Ok(()),
    }
}

/// Checks the signature of a pinned image, if the spec asks for one.
async fn verify(resolver: &Resolver, spec: &Spec, image: &ImageSource) -> Result<(), source::Error> {
    let Some(verify) = spec.source.verify() else { return Ok(()) };
    let signers = &credentials::signers(resolver, verify).await?;
    credentials::registry(resolver, spec, &image.registry, &image.reference, |reference, access| async move {
        resolver.sources.verify_image(&reference, signers, &access).await
    })
    .await
}

/// Addresses come from the spec, since those of `pinned` lack their credentials.
pub async fn download(
    resolver: &Resolver,
    spec: &Spec,
    pinned: &Source,
    at_hand: Option<Files>,
) -> Result<Files, source::Error> {
    let asked = &spec.source;
    let commit = pinned.git.as_ref().and_then(|git| git.reference.commit.as_deref());
    let sha256 = pinned.http.as_ref().and_then(|http| http.sha256.as_deref());
    let files = if let Some(files) = at_hand {
        files
    } else if let Some(image) = &pinned.image {
        credentials::registry(resolver, spec, &image.registry, &image.reference, |reference, access| async move {
            resolver.sources.pull_directory(&reference, &image.directory, &access).await
        })
        .await?
    } else if let Some((git, commit)) = asked.git.as_ref().zip(commit) {
        let (remote, credentials) =
            (Remote::parse(&git.repository)?, credentials::credentials(resolver, &git.auth).await?);
        resolver.sources.fetch_commit(&remote, commit, &git.directory, &credentials).await?
    } else if let Some((http, sha256)) = asked.http.as_ref().zip(sha256) {
        let (download, credentials) =
            (Download::parse(&http.url)?, credentials::credentials(resolver, &http.auth).await?);
        resolver.sources.fetch_archive(&download, sha256, &credentials).await?
    } else if let Some((helm, HelmSource { chart, version, sha256: Some(sha256), .. })) =
        asked.helm.as_ref().zip(pinned.helm.as_deref())
    {
        let (repository, credentials) = (&repository_of(helm)?, &credentials::credentials(resolver, &helm.auth).await?);
        let request = ChartRequest { repository, credentials, chart, version: version.as_deref() };
        resolver.sources.fetch_chart(&request, sha256).await?
    } else {
        return Err(failure("the source is not pinned".into(), Retry::Never));
    };
    files.within(pinned.directory())
}

async fn pin_image(resolver: &Resolver, spec: &Spec, image: &ImageSource) -> Result<Source, source::Error> {
    let range = image.version.as_deref();
    let reference = if source::is_pinned(&image.reference) && range.is_none() {
        // A stored revision must be usable when its pull Secret is gone.
        resolver.sources.resolve_image(&image.reference, &Access::default()).await?
    } else {
        credentials::registry(resolver, spec, &image.registry, &image.reference, |reference, access| async move {
            resolver.sources.resolve_as(&image.reference, &reference, range, &access).await
        })
        .await?
    };
    Ok(Source::of_image(ImageSource { reference, version: None, ..image.clone() }))
}

async fn pin_commit(resolver: &Resolver, git: &GitSource) -> Result<Source, source::Error> {
    let remote = Remote::parse(&git.repository)?;
    let GitRef { branch, tag, commit } = &git.reference;
    let commit = match Wanted::parse(branch.as_deref(), tag.as_deref(), commit.as_deref())? {
        Wanted::Commit(commit) => commit,
        Wanted::Ref(name) => {
            resolver.sources.resolve_ref(&remote, &name, &credentials::credentials(resolver, &git.auth).await?).await?
        }
    };
    let reference = GitRef { commit: Some(commit), ..GitRef::default() };
    let git = GitSource { repository: public_address(&git.repository), reference, ..git.clone() };
    Ok(Source { kind: Some(SourceType::Git), git: Some(git.into()), ..Source::default() })
}

async fn at_url(resolver: &Resolver, http: &HttpSource) -> Result<Pinned, source::Error> {
    let download = Download::parse(&http.url)?;
    let (sha256, files) = match &http.sha256 {
        Some(sha256) => (sha256.clone(), None),
        None => {
            resolver.sources.poll_archive(&download, &credentials::credentials(resolver, &http.auth).await?).await?
        }
    };
    let http = HttpSource { url: public_address(&http.url), sha256: Some(sha256), ..http.clone() };
    Ok(Pinned::at(Source { kind: Some(SourceType::Http), http: Some(http.into()), ..Source::default() }, files))
}

fn repository_of(helm: &HelmSource) -> Result<Download, source::Error> {
    if helm.repository.starts_with("oci://") {
        let remedy = "name the chart as source.image.ref, without oci://, and its version as the tag";
        return Err(failure(format!("source.helm is for classic repositories; {remedy}"), Retry::Never));
    }
    Download::parse(&helm.repository)
}

async fn in_repository(resolver: &Resolver, helm: &HelmSource) -> Result<Pinned, source::Error> {
    let repository = &repository_of(helm)?;
    let (mut pinned, mut content) = (HelmSource { repository: public_address(&helm.repository), ..helm.clone() }, None);
    if helm.sha256.is_none() {
        let credentials = &credentials::credentials(resolver, &helm.auth).await?;
        let request = ChartRequest { repository, credentials, chart: &helm.chart, version: helm.version.as_deref() };
        let ChartVersion { version, sha256, files } = resolver.sources.resolve_chart(&request).await?;
        (pinned.version, pinned.sha256, content) = (Some(version), Some(sha256), files);
    }
    Ok(Pinned::at(Source { kind: Some(SourceType::Helm), helm: Some(pinned.into()), ..Source::default() }, content))
}

async fn in_catalog(
    resolver: &Resolver,
    request: &Request,
    source: &CatalogSource,
    read: &mut Option<Arc<Catalog>>,
) -> Result<Pinned, source::Error> {
    let spec = &*request.spec;
    let signers = &match &source.verify {
        Some(verify) => Some(credentials::signers(resolver, verify).await?),
        None => None,
    };
    let read_at = |reference: String, access: Access| async move {
        let pinned = resolver.sources.resolve_catalog(&reference, &access).await?;
        if let Some(signers) = signers {
            resolver.sources.verify_image(&pinned, signers, &access).await?;
        }
        resolver.sources.catalog(&pinned, &access).await
    };
    let catalog = credentials::registry(resolver, spec, &source.registry, &source.reference, read_at).await?;
    // From here on a failure still keeps the index, or each retry would pull it again.
    *read = Some(catalog.clone());
    let [demands, coming] = &request.demands;
    let choice = channel::choose(&catalog, source, &request.position, demands, coming)
        .map_err(|cause| failure(cause.to_string(), Retry::Never))?;
    let target = match choice.next {
        None => {
            let running = request.running.clone().unwrap_or_default();
            Target { listing: running.listing.or(choice.running.clone()), ..running }
        }
        // The bundle's tag is resolved on each poll until it has started, so that pushing the tag again can fix it.
        Some(listing) => {
            Target { pinned: pin_bundle(resolver, spec, source, &listing.image).await?, listing: Some(listing) }
        }
    };
    Ok(Pinned { target, notes: choice.notes, running: choice.running, files: None })
}

async fn pin_bundle(
    resolver: &Resolver,
    spec: &Spec,
    catalog: &CatalogSource,
    image: &str,
) -> Result<Source, source::Error> {
    // Status shows this source and `davit rollback` copies it into the spec, so it has only a provider that fits.
    let fits = |provider: &_| source::check_provider(*provider, image, &resolver.sources.defaults).is_ok();
    let (registry, provider) = (for_bundle(catalog, image), catalog.provider.filter(fits));
    let bundle = ImageSource { reference: image.into(), provider, registry, ..ImageSource::default() };
    let pinned = pin_image(resolver, spec, &bundle).await?;
    // The catalog's signature vouches for a digest that it lists, but not for whatever a tag points to now.
    if let Some(bundle) = pinned.image.as_ref().filter(|_| !source::is_pinned(image)) {
        verify(resolver, spec, bundle).await?;
    }
    Ok(pinned)
}
