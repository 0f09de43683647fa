//! Pinned content, and what can be told about a source without I/O.

use crate::api::{CatalogSource, ImageSource, RegistryOptions, Source, SourceType};
use crate::revision::{Listing, Origin, Sighting};
use crate::source::{self, ImageRef};

/// Content that can be fetched again and again with the same result.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Target {
    /// Its addresses hold no credentials, since status shows it.
    pub pinned: Source,
    /// What a catalog says of it.
    pub listing: Option<Listing>,
}

impl Target {
    pub fn of(origin: &Origin) -> Self {
        Self { pinned: origin.source.clone(), listing: origin.listing.clone() }
    }

    pub fn sighted(&self, first_seen: i64) -> Sighting {
        let listed_version = self.listing.as_ref().map(|listing| listing.version.clone());
        Sighting { source: self.pinned.brief(), listed_version, first_seen, ..Sighting::default() }
    }

    pub fn is_same(&self, other: &Self) -> bool {
        self.has_content_of(&other.pinned) && self.listing == other.listing
    }

    /// Nothing pins ConfigMaps, so their content has to be looked at each time.
    pub fn has_content_of(&self, pinned: &Source) -> bool {
        self.pinned.config_maps.is_none() && self.pinned.identity() == pinned.identity()
    }
}

/// Whether asking again can find anything new.
pub fn can_move(source: &Source) -> bool {
    source.image.as_ref().is_some_and(|image| !source::is_pinned(&image.reference))
        || source.catalog.as_ref().is_some_and(|catalog| !source::is_pinned(&catalog.reference))
        || source.git.as_ref().is_some_and(|git| git.reference.commit.is_none())
        || source.http.as_ref().is_some_and(|http| http.sha256.is_none())
        || source.helm.as_ref().is_some_and(|helm| helm.sha256.is_none())
        || source.config_maps.is_some()
}

/// ConfigMaps are watched, and need no poll.
pub fn is_polled(source: &Source) -> bool {
    can_move(source) && source.config_maps.is_none()
}

/// The tag that was asked for or chosen, or else the start of the digest or commit.
pub fn label<'a>(asked: &'a Source, pinned: &'a Source) -> Option<&'a str> {
    let parts = |source: &'a Source| Some(source::reference_parts(&source.image.as_ref()?.reference));
    let tag = |source: &'a Source| parts(source)?.1;
    let hash = (parts(pinned).and_then(|(.., digest)| Some(digest?.split_once(':')?.1)))
        .or_else(|| pinned.git.as_ref()?.reference.commit.as_deref())
        .or_else(|| pinned.http.as_ref()?.sha256.as_deref());
    let chart = pinned.helm.as_ref().and_then(|helm| helm.version.as_deref());
    tag(asked)
        .or(tag(pinned))
        .or(chart)
        .or_else(|| asked.git.as_ref()?.reference.tag.as_deref())
        .or_else(|| hash?.get(..12))
}

/// The same content, reached as the spec says now.
pub fn reached_by(asked: &Source, pinned: &Source) -> Source {
    let mut pinned = pinned.clone();
    pinned.git.iter_mut().zip(&asked.git).for_each(|(git, asked)| git.auth = asked.auth.clone());
    pinned.http.iter_mut().zip(&asked.http).for_each(|(http, asked)| http.auth = asked.auth.clone());
    pinned.helm.iter_mut().zip(&asked.helm).for_each(|(helm, asked)| helm.auth = asked.auth.clone());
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
pub fn for_bundle(catalog: &CatalogSource, image: &str) -> RegistryOptions {
    let mut options = catalog.registry.clone();
    let registry = |reference| ImageRef::parse(reference).ok().map(|image| image.registry().to_owned());
    if registry(image) != registry(&catalog.reference) {
        (options.insecure_skip_tls_verify, options.plain_http) = (false, false);
    }
    options
}
