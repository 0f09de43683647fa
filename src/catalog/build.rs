//! Joins documents into packages and checks them. A fault breaks only its own package or channel.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::bundle::Bundle;
use super::model::{Catalog, Channel, Entry, Error, Package, suspect};
use super::read::{Blob, Edges, File, Notice, Part};
use crate::text::some_of;

const MOST_FAULTS: usize = 100;

type Bundles = BTreeMap<String, Arc<Bundle>>;

/// Why a package or a channel cannot be used. `suspect` names the unreadable file that may hold what is missing.
#[derive(Debug, thiserror::Error)]
enum Broken<'a> {
    #[error("{0}")]
    Document(String),
    #[error("{0} is defined twice")]
    DefinedTwice(String),
    #[error("it has no olm.package document{suspect}")]
    NoPackage { suspect: &'a str },
    #[error("it has no channel{suspect}")]
    NoChannel { suspect: &'a str },
    #[error("it lists {name}, which has no bundle{suspect}")]
    NoBundle { name: String, suspect: &'a str },
    #[error("it has no entries")]
    NoEntries,
    #[error("it lists {0} twice")]
    ListedTwice(String),
    #[error("it has no head, since its entries replace or skip each other in a cycle")]
    NoHead,
    #[error("it has several heads, which nothing replaces or skips: {}", some_of(.0, 5, ", "))]
    SeveralHeads(Vec<String>),
    #[error("its entries replace each other in a cycle, at {0}")]
    Cycle(String),
}

impl Catalog {
    pub fn new(files: impl IntoIterator<Item = File>) -> Self {
        let (mut parts, mut faults) = (BTreeMap::<String, Vec<Part>>::new(), Vec::new());
        for file in files {
            faults.extend(file.faults.into_iter().take(MOST_FAULTS - faults.len()));
            for Blob { package, part } in file.blobs {
                parts.entry(package).or_default().push(part);
            }
        }
        let packages = parts.into_iter().map(|(name, parts)| {
            let suspect = suspect(&faults, &name);
            let built = package(&name, parts, &suspect);
            let built = built.map_err(|why| Error::new(format!("package {name} is broken in the catalog: {why}")));
            (name, built)
        });
        Self { packages: packages.collect(), faults }
    }
}

fn package<'a>(name: &str, parts: Vec<Part>, suspect: &'a str) -> Result<Package, Broken<'a>> {
    let (mut default_channel, mut notices) = (None, BTreeMap::new());
    let (mut channels, mut bundles) = (BTreeMap::new(), BTreeMap::new());
    for part in parts {
        let repeated = match part {
            Part::Package { default_channel: it } => default_channel.replace(it).map(|_| "olm.package".to_owned()),
            Part::Channel { name, entries } => {
                channels.insert(name.clone(), entries).map(|_| format!("channel {name}"))
            }
            Part::Bundle(it) => bundles.insert(it.name.clone(), it).map(|it| format!("bundle {}", it.name)),
            Part::Deprecations(list) => {
                let keyed = |Notice { reference, message }| ((reference.schema, reference.name), message);
                notices.extend(list.into_iter().map(keyed));
                None
            }
            Part::Broken(why) => return Err(Broken::Document(why)),
        };
        if let Some(what) = repeated {
            return Err(Broken::DefinedTwice(what));
        }
    }
    let default_channel = default_channel.ok_or(Broken::NoPackage { suspect })?;
    if channels.is_empty() {
        return Err(Broken::NoChannel { suspect });
    }
    let mut notice = |schema: &str, name: &str| notices.remove(&(schema.to_owned(), name.to_owned()));
    let bundles = bundles.into_iter().map(|(name, mut bundle)| {
        bundle.deprecation = notice("olm.bundle", &name);
        (name, Arc::from(bundle))
    });
    let bundles: Bundles = bundles.collect();
    let channels = channels.into_iter().map(|(channel, edges)| {
        let broken = |why| Error::new(format!("channel {channel} of package {name} is broken in the catalog: {why}"));
        let built = entries(edges, &bundles, suspect).map_err(broken).map(|(head, entries)| Channel {
            name: channel.clone(),
            deprecation: notice("olm.channel", &channel),
            head,
            entries,
        });
        (channel, built)
    });
    let channels = channels.collect();
    Ok(Package { name: name.into(), default_channel, deprecation: notice("olm.package", ""), channels, bundles })
}

/// The head, and the entries in order of preference.
fn entries<'a>(
    edges: Vec<Edges>,
    bundles: &Bundles,
    suspect: &'a str,
) -> Result<(Arc<Bundle>, Vec<Entry>), Broken<'a>> {
    let places = chain(&edges)?;
    let mut entries = Vec::with_capacity(edges.len());
    for Edges { name, replaces, mut skips, skip_range } in edges {
        let Some(bundle) = bundles.get(&name) else { return Err(Broken::NoBundle { name, suspect }) };
        let place = places.get(&name).copied();
        skips.extend(replaces.filter(|name| !name.is_empty()));
        skips.shrink_to_fit();
        let skip_range = skip_range.filter(|range| !range.is_empty());
        let entry = Entry { bundle: bundle.clone(), follows: skips, skip_range, withdrawn: place.is_none() };
        entries.push((place.unwrap_or(usize::MAX), entry));
    }
    entries.sort_by(|(a, first), (b, second)| a.cmp(b).then_with(|| second.bundle.version.cmp(&first.bundle.version)));
    let entries: Vec<_> = entries.into_iter().map(|(_, entry)| entry).collect();
    Ok((entries.first().ok_or(Broken::NoEntries)?.bundle.clone(), entries))
}

/// How far from the head each entry of its `replaces` chain is, leaving out those that are skipped.
fn chain(edges: &[Edges]) -> Result<BTreeMap<String, usize>, Broken<'static>> {
    let mut by_name = BTreeMap::new();
    if let Some(repeated) = edges.iter().find_map(|entry| by_name.insert(&entry.name, entry)) {
        return Err(Broken::ListedTwice(repeated.name.clone()));
    }
    let skipped: BTreeSet<_> = edges.iter().flat_map(|entry| &entry.skips).collect();
    let replaced: BTreeSet<_> = edges.iter().filter_map(|entry| entry.replaces.as_ref()).collect();
    let heads: Vec<_> = by_name.keys().filter(|name| !skipped.contains(*name) && !replaced.contains(*name)).collect();
    let mut next = match heads[..] {
        [] if edges.is_empty() => None,
        [] => return Err(Broken::NoHead),
        [head] => by_name.get(*head),
        _ => return Err(Broken::SeveralHeads(heads.iter().map(ToString::to_string).collect())),
    };
    let mut places = BTreeMap::new();
    while let Some(entry) = next {
        if places.insert(entry.name.clone(), places.len()).is_some() {
            return Err(Broken::Cycle(entry.name.clone()));
        }
        next = entry.replaces.as_ref().and_then(|name| by_name.get(name));
    }
    places.retain(|name, _| !skipped.contains(name));
    Ok(places)
}
