//! Finds out where a source points now, and fetches what is there. Each kind of source has its branch here.

use super::Context;
use super::fetch::{Request, failure};
use super::follow;
use crate::api::{CatalogSource, ImageSource, RegistryOptions, Source};
use crate::revision::{Listing, Origin};
use crate::source::{self, Access, Files, Login, Retry};

/// Content that can be fetched again and again with the same result.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Target {
    pub pinned: Source,
    /// What a catalog says of it.
    pub listing: Option<Listing>,
}

#[derive(Default)]
pub struct Located {
    pub target: Target,
    pub notes: Vec<String>,
}

impl Target {
    pub fn of(origin: &Origin) -> Self {
        Self { pinned: origin.source.clone(), listing: origin.listing.clone() }
    }

    pub fn is_same(&self, other: &Self) -> bool {
        self.pinned.identity() == other.pinned.identity() && self.listing == other.listing
    }
}

/// Whether polling can find anything new.
pub fn can_move(source: &Source) -> bool {
    let reference = source
        .image
        .as_ref()
        .map(|image| &image.reference)
        .or(source.catalog.as_ref().map(|catalog| &catalog.reference));
    reference.is_some_and(|reference| !source::is_pinned(reference))
}

/// The same content, reached as the spec says now.
pub fn reached_by(asked: &Source, pinned: &Source) -> Source {
    let Some(image) = &pinned.image else { return pinned.clone() };
    let registry = match (&asked.image, &asked.catalog) {
        (Some(asked), _) => asked.registry.clone(),
        (_, Some(catalog)) => for_bundle(catalog, &image.reference),
        _ => image.registry.clone(),
    };
    Source::of_image(ImageSource { registry, ..image.clone() })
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
    let mut located = match (&request.chosen, &asked.image, &asked.catalog) {
        (Some(chosen), ..) => Located { target: chosen.clone(), ..Located::default() },
        (_, Some(image), _) => {
            Located { target: Target { pinned: pin(context, image).await?, listing: None }, ..Located::default() }
        }
        (_, _, Some(catalog)) => in_catalog(context, request, catalog).await?,
        _ => return Err(failure("spec.source has no member that this davit supports".into(), Retry::Never)),
    };
    located.target.pinned = reached_by(asked, &located.target.pinned);
    Ok(located)
}

pub async fn download(context: &Context, pinned: &Source) -> Result<Files, source::Error> {
    let Some(image) = &pinned.image else { return Err(failure("the source is not pinned".into(), Retry::Never)) };
    context.sources.pull_image(&image.reference, &log_in(context, &image.registry, &image.reference).await?).await
}

async fn pin(context: &Context, image: &ImageSource) -> Result<Source, source::Error> {
    // A stored revision must be usable when its pull Secret is gone.
    let access = if source::is_pinned(&image.reference) {
        Access::default()
    } else {
        log_in(context, &image.registry, &image.reference).await?
    };
    let reference = context.sources.resolve_image(&image.reference, &access).await?;
    Ok(Source::of_image(ImageSource { reference, ..image.clone() }))
}

async fn in_catalog(context: &Context, request: &Request, source: &CatalogSource) -> Result<Located, source::Error> {
    let access = log_in(context, &source.registry, &source.reference).await?;
    let catalog =
        context.sources.catalog(&context.sources.resolve_catalog(&source.reference, &access).await?, &access).await?;
    // From here on a failure still keeps the index, or each retry would pull it again.
    let _ = request.catalog.set(catalog.clone());
    let fleet = &context.shared.fleet;
    let (demands, coming) = (fleet.demands(&request.name), fleet.coming_demands(&request.name));
    let choice = follow::choose(&catalog, source, &request.position, &demands, &coming)
        .map_err(|cause| failure(cause, Retry::Never))?;
    let target = match (choice.next, &request.known) {
        (None, _) => {
            let running = request.running.clone().unwrap_or_default();
            Target { listing: running.listing.or(choice.running), ..running }
        }
        (Some(listing), Some(known)) if known.listing.as_ref() == Some(&listing) && !request.known_is_bad => {
            known.clone()
        }
        (Some(listing), _) => {
            let image = ImageSource { reference: listing.image.clone(), registry: for_bundle(source, &listing.image) };
            Target { pinned: pin(context, &image).await?, listing: Some(listing) }
        }
    };
    Ok(Located { target, notes: choice.notes })
}

async fn log_in(context: &Context, options: &RegistryOptions, reference: &str) -> Result<Access, source::Error> {
    let (store, mut login) = (&context.shared.store, None);
    if !options.pull_secret.is_empty() {
        let unusable = |cause: String| {
            failure(format!("pull Secret {}/{}: {cause}", store.namespace(), options.pull_secret), Retry::Backoff)
        };
        let data = store.user_secret(&options.pull_secret).await.map_err(|error| unusable(error.to_string()))?;
        let data = data.ok_or_else(|| unusable("it does not exist; create it in that namespace".into()))?;
        login = Login::from_pull_secret(&data, reference).map_err(|error| unusable(error.message))?;
    }
    Ok(Access {
        login,
        certificate_data: Some(options.certificate_data.clone()).filter(|pem| !pem.is_empty()),
        insecure_skip_tls_verify: options.insecure_skip_tls_verify,
        plain_http: options.plain_http,
    })
}
