//! Finds out where a source points now, and fetches what is there. Each kind of source has its branch here.

use super::fetch::{Request, failure};
use super::{Context, config_maps, credentials, follow};
use crate::api::{
    CatalogSource, GitRef, GitSource, HttpSource, ImageSource, RegistryOptions, Source, SourceType, public_address,
};
use crate::revision::{Listing, Origin};
use crate::source::{self, Access, Download, Files, Remote, Retry, Wanted};

/// Content that can be fetched again and again with the same result.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Target {
    /// Its addresses hold no credentials, since status shows it.
    pub pinned: Source,
    /// What a catalog says of it.
    pub listing: Option<Listing>,
}

#[derive(Default)]
pub struct Located {
    pub target: Target,
    pub notes: Vec<String>,
    /// The catalog's record of the current revision.
    pub running: Option<Listing>,
    /// The content, if it took that to pin it.
    pub files: Option<Files>,
}

impl Target {
    pub fn of(origin: &Origin) -> Self {
        Self { pinned: origin.source.clone(), listing: origin.listing.clone() }
    }

    pub fn is_same(&self, other: &Self) -> bool {
        self.has_content_of(&other.pinned) && self.listing == other.listing
    }

    /// Nothing pins ConfigMaps, so their content has to be looked at each time.
    pub fn has_content_of(&self, pinned: &Source) -> bool {
        self.pinned.config_maps.is_none() && self.pinned.identity() == pinned.identity()
    }
}

impl Located {
    fn at(pinned: Source, files: Option<Files>) -> Self {
        Self { target: Target { pinned, listing: None }, files, ..Self::default() }
    }
}

/// Whether asking again can find anything new.
pub fn can_move(source: &Source) -> bool {
    source.image.as_ref().is_some_and(|image| !source::is_pinned(&image.reference))
        || source.catalog.as_ref().is_some_and(|catalog| !source::is_pinned(&catalog.reference))
        || source.git.as_ref().is_some_and(|git| git.reference.commit.is_none())
        || source.http.as_ref().is_some_and(|http| http.sha256.is_none())
        || source.config_maps.is_some()
}

/// The tag that was asked for or chosen, or else the start of the digest or commit.
pub fn label<'a>(asked: &'a Source, pinned: &'a Source) -> Option<&'a str> {
    let tag = |source: &'a Source| {
        let name = source.image.as_ref()?.reference.split('@').next()?;
        Some(name.rsplit('/').next()?.split_once(':')?.1)
    };
    let hash = (pinned.image.as_ref().and_then(|image| image.reference.rsplit(':').next()))
        .or_else(|| pinned.git.as_ref()?.reference.commit.as_deref())
        .or_else(|| pinned.http.as_ref()?.sha256.as_deref());
    tag(asked).or(tag(pinned)).or_else(|| asked.git.as_ref()?.reference.tag.as_deref()).or_else(|| hash?.get(..12))
}

/// The same content, reached as the spec says now.
pub fn reached_by(asked: &Source, pinned: &Source) -> Source {
    let mut pinned = pinned.clone();
    pinned.git.iter_mut().zip(&asked.git).for_each(|(git, asked)| git.auth = asked.auth.clone());
    pinned.http.iter_mut().zip(&asked.http).for_each(|(http, asked)| http.auth = asked.auth.clone());
    let Some(image) = &pinned.image else { return pinned };
    let registry = match (&asked.image, &asked.catalog) {
        (Some(asked), _) => asked.registry.clone(),
        (_, Some(catalog)) => for_bundle(catalog, &image.reference),
        _ => image.registry.clone(),
    };
    if registry == image.registry && pinned.kind == Some(SourceType::Image) {
        return pinned;
    }
    Source::of_image(ImageSource { registry, ..ImageSource::clone(image) })
}

/// Trust in a catalog's registry is no reason to drop the checks for another host that the catalog names.
fn for_bundle(catalog: &CatalogSource, image: &str) -> RegistryOptions {
    let mut options = catalog.registry.clone();
    if image.split('/').next() != catalog.reference.split('/').next() {
        (options.insecure_skip_tls_verify, options.plain_http) = (false, false);
    }
    options
}

pub async fn locate(context: &Context, request: &Request) -> Result<Located, source::Error> {
    let asked = &request.spec.source;
    let mut located = if let Some(maps) = &asked.config_maps {
        let pinned = Source { kind: Some(SourceType::ConfigMaps), ..asked.clone() };
        Located::at(pinned, Some(config_maps::read(context, maps).await?))
    } else if let Some(chosen) = &request.chosen {
        Located { target: chosen.clone(), ..Located::default() }
    } else if let Some(image) = &asked.image {
        Located::at(pin(context, image).await?, None)
    } else if let Some(git) = &asked.git {
        Located::at(pin_commit(context, git).await?, None)
    } else if let Some(http) = &asked.http {
        at_url(context, http).await?
    } else if let Some(catalog) = &asked.catalog {
        in_catalog(context, request, catalog).await?
    } else {
        return Err(failure("spec.source has no member that this davit supports".into(), Retry::Never));
    };
    located.target.pinned = reached_by(asked, &located.target.pinned);
    // Here and not with the download, which a stored revision makes unnecessary.
    if let Some((secret, image)) = asked.keys().zip(located.target.pinned.image.as_ref()) {
        let keys = &credentials::public_keys(context, secret).await?;
        credentials::registry(context, &image.registry, &image.reference, |reference, access| async move {
            context.sources.verify_image(&reference, keys, &access).await
        })
        .await?;
    }
    Ok(located)
}

/// Addresses come from `asked`, since those of `pinned` lack their credentials.
pub async fn download(
    context: &Context,
    asked: &Source,
    pinned: &Source,
    at_hand: Option<Files>,
) -> Result<Files, source::Error> {
    let commit = pinned.git.as_ref().and_then(|git| git.reference.commit.as_deref());
    let sha256 = pinned.http.as_ref().and_then(|http| http.sha256.as_deref());
    let files = if let Some(files) = at_hand {
        files
    } else if let Some(image) = &pinned.image {
        credentials::registry(context, &image.registry, &image.reference, |reference, access| async move {
            context.sources.pull_image(&reference, &access).await
        })
        .await?
    } else if let Some((git, commit)) = asked.git.as_ref().zip(commit) {
        let (remote, credentials) =
            (Remote::parse(&git.repository)?, credentials::credentials(context, &git.auth).await?);
        context.sources.fetch_commit(&remote, commit, &git.directory, &credentials).await?
    } else if let Some((http, sha256)) = asked.http.as_ref().zip(sha256) {
        let (download, credentials) =
            (Download::parse(&http.url)?, credentials::credentials(context, &http.auth).await?);
        context.sources.fetch_archive(&download, sha256, &credentials).await?
    } else {
        return Err(failure("the source is not pinned".into(), Retry::Never));
    };
    files.within(pinned.directory())
}

async fn pin(context: &Context, image: &ImageSource) -> Result<Source, source::Error> {
    let range = image.version.as_deref();
    let reference = if source::is_pinned(&image.reference) && range.is_none() {
        // A stored revision must be usable when its pull Secret is gone.
        context.sources.resolve_image(&image.reference, &Access::default()).await?
    } else {
        credentials::registry(context, &image.registry, &image.reference, |reference, access| async move {
            context.sources.resolve_as(&image.reference, &reference, range, &access).await
        })
        .await?
    };
    Ok(Source::of_image(ImageSource { reference, version: None, ..image.clone() }))
}

async fn pin_commit(context: &Context, git: &GitSource) -> Result<Source, source::Error> {
    let remote = Remote::parse(&git.repository)?;
    let GitRef { branch, tag, commit } = &git.reference;
    let commit = match Wanted::parse(branch.as_deref(), tag.as_deref(), commit.as_deref())? {
        Wanted::Commit(commit) => commit,
        Wanted::Ref(name) => {
            context.sources.resolve_ref(&remote, &name, &credentials::credentials(context, &git.auth).await?).await?
        }
    };
    let reference = GitRef { commit: Some(commit), ..GitRef::default() };
    let git = GitSource { repository: public_address(&git.repository), reference, ..git.clone() };
    Ok(Source { kind: Some(SourceType::Git), git: Some(git.into()), ..Source::default() })
}

async fn at_url(context: &Context, http: &HttpSource) -> Result<Located, source::Error> {
    let download = Download::parse(&http.url)?;
    let (sha256, files) = match &http.sha256 {
        Some(sha256) => (sha256.clone(), None),
        None => context.sources.poll_archive(&download, &credentials::credentials(context, &http.auth).await?).await?,
    };
    let http = HttpSource { url: public_address(&http.url), sha256: Some(sha256), ..http.clone() };
    Ok(Located::at(Source { kind: Some(SourceType::Http), http: Some(http.into()), ..Source::default() }, files))
}

async fn in_catalog(context: &Context, request: &Request, source: &CatalogSource) -> Result<Located, source::Error> {
    let catalog = credentials::registry(context, &source.registry, &source.reference, |reference, access| async move {
        context.sources.catalog(&context.sources.resolve_catalog(&reference, &access).await?, &access).await
    })
    .await?;
    // From here on a failure still keeps the index, or each retry would pull it again.
    let _ = request.catalog.set(catalog.clone());
    let fleet = &context.shared.fleet;
    let (demands, coming) = (fleet.demands(&request.name), fleet.coming_demands(&request.name));
    let choice = follow::choose(&catalog, source, &request.position, &demands, &coming)
        .map_err(|cause| failure(cause, Retry::Never))?;
    let target = match choice.next {
        None => {
            let running = request.running.clone().unwrap_or_default();
            Target { listing: running.listing.or(choice.running.clone()), ..running }
        }
        // Until it has started, pushing its tag again can mend it.
        Some(listing) => {
            let image = ImageSource {
                reference: listing.image.clone(),
                registry: for_bundle(source, &listing.image),
                ..ImageSource::default()
            };
            Target { pinned: pin(context, &image).await?, listing: Some(listing) }
        }
    };
    Ok(Located { target, notes: choice.notes, running: choice.running, files: None })
}
