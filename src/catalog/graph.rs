//! Chooses what a follower of a channel should run.

use std::cmp::Ordering;

use super::bundle::Bundle;
use super::model::{Catalog, Channel, Entry, Error, Package, short};
use super::range::Range;
use super::version::Version;
use crate::text::bounded;

/// The package, channel and versions that a catalog source asks for.
#[derive(Clone, Copy, Debug, Default)]
pub struct Follow<'a> {
    pub package: &'a str,
    /// `None` is the default channel.
    pub channel: Option<&'a str>,
    pub version: Option<&'a Range>,
    /// Counts for the first install only.
    pub starting_version: Option<&'a Version>,
}

/// What runs now. The catalog need not hold it.
#[derive(Clone, Copy, Debug)]
pub struct Installed<'a> {
    pub name: Option<&'a str>,
    pub version: &'a Version,
}

#[derive(Debug)]
pub enum Step<'a> {
    /// The first install, or one edge.
    To(&'a Bundle),
    AtHead,
    /// What runs is within `version`, and every edge leaves that range. Holds the best of them.
    Capped(&'a Bundle),
    /// There are candidates, and the caller's predicate refuses them all. Holds the best of them.
    Excluded(&'a Bundle),
    NoPath(String),
}

#[derive(Debug)]
pub struct Choice<'a> {
    pub channel: &'a Channel,
    pub step: Step<'a>,
    /// What would have been chosen but for the caller's predicate.
    pub excluded: Option<&'a Bundle>,
    /// The catalog's record of what runs.
    pub installed: Option<&'a Bundle>,
    /// Deprecation notices of the package, the channel, the installed bundle and the chosen one.
    pub deprecations: Vec<String>,
}

impl Catalog {
    /// The first install or the next edge: the candidate nearest the head that `accepts` lets through.
    pub fn choose(
        &self,
        follow: &Follow,
        installed: Option<Installed>,
        accepts: impl Fn(&Bundle) -> bool,
    ) -> Result<Choice<'_>, Error> {
        let graph = Graph::new(self, follow)?;
        let known = installed.and_then(|installed| graph.find(installed));
        let candidates = match installed {
            Some(installed) => graph.upgrades(known.map_or(installed, |known| installed.named(known))),
            None => graph.first_installs(),
        };
        let (step, excluded) = match candidates {
            Ok((best, _)) if accepts(best) => (Step::To(best), None),
            Ok((best, rest)) => {
                (rest.into_iter().find(|bundle| accepts(bundle)).map_or(Step::Excluded(best), Step::To), Some(best))
            }
            Err(step) => (step, None),
        };
        let chosen = if let Step::To(bundle) = step { Some(bundle) } else { None };
        let deprecations = graph.deprecations(known.into_iter().chain(chosen));
        Ok(Choice { channel: graph.channel, step, excluded, installed: known, deprecations })
    }

    /// Each upgrade that follows from `from`, and why there is no more: `AtHead`, `Capped` or `NoPath`.
    pub fn path(&self, follow: &Follow, from: Installed) -> Result<(Vec<&Bundle>, Step<'_>), Error> {
        let graph = Graph::new(self, follow)?;
        let mut next = graph.upgrades(graph.find(from).map_or(from, |known| from.named(known)));
        let mut path = Vec::new();
        // Each step raises the version or nears the head, so this ends.
        loop {
            match next {
                Ok((bundle, _)) => {
                    path.push(bundle);
                    next = graph.upgrades(Installed { name: Some(&bundle.name), version: &bundle.version });
                }
                Err(end) => return Ok((path, end)),
            }
        }
    }
}

impl<'a> Installed<'a> {
    fn named(self, bundle: &'a Bundle) -> Self {
        Self { name: Some(&bundle.name), ..self }
    }

    /// The installed bundle's name. If only its version is known, this relies on the convention `package.v1.2.3`.
    fn is_called(&self, name: &str) -> bool {
        let by_version = || {
            let stem = name.strip_suffix(&self.version.to_string());
            stem.is_some_and(|stem| stem.strip_suffix('v').unwrap_or(stem).ends_with(['.', '-']))
        };
        self.name.map_or_else(by_version, |own| own == name)
    }
}

/// The best candidate and the others in order, or why there is none.
type Candidates<'a> = Result<(&'a Bundle, Vec<&'a Bundle>), Step<'a>>;

struct Graph<'a, 'f> {
    package: &'a Package,
    channel: &'a Channel,
    follow: &'f Follow<'f>,
    /// Each entry's skipRange. One that does not parse is no edge, as in OLM.
    skip_ranges: Vec<Option<Range>>,
}

impl<'a, 'f> Graph<'a, 'f> {
    fn new(catalog: &'a Catalog, follow: &'f Follow) -> Result<Self, Error> {
        let package = catalog.package(follow.package)?;
        let channel = package.channel(follow.channel)?;
        let skip_ranges = channel.entries.iter().map(|entry| Range::blang(entry.skip_range.as_ref()?).ok()).collect();
        Ok(Self { package, channel, follow, skip_ranges })
    }

    fn find(&self, installed: Installed) -> Option<&'a Bundle> {
        match installed.name {
            Some(name) => self.package.bundles.get(name).map(|bundle| &**bundle),
            None => {
                let mut all = self.channel.bundles().chain(self.package.bundles.values().map(|bundle| &**bundle));
                all.find(|bundle| bundle.version == *installed.version)
            }
        }
    }

    fn allows(&self, version: &Version) -> bool {
        self.follow.version.is_none_or(|range| range.contains(version))
    }

    /// Publishers skip a release because it is bad, so such a one is taken only if `version` leaves no other.
    fn rank(&self, entries: impl IntoIterator<Item = &'a Entry>) -> Option<(&'a Bundle, Vec<&'a Bundle>)> {
        let mut allowed = entries.into_iter().filter(|entry| self.allows(&entry.bundle.version));
        let best = allowed.next()?;
        let rest = allowed.filter(|entry| entry.withdrawn == best.withdrawn).map(|entry| &*entry.bundle);
        Some((&best.bundle, rest.collect()))
    }

    fn first_installs(&self) -> Candidates<'a> {
        let (entries, within) = (&self.channel.entries, self.within());
        let Some(start) = self.follow.starting_version else {
            return self.rank(entries).ok_or_else(|| self.no_path(format!("nothing is{within}")));
        };
        let exact = entries.iter().find(|entry| entry.bundle.version == *start);
        match exact.or_else(|| entries.iter().find(|entry| entry.bundle.version.precedence(start).is_eq())) {
            None => Err(self.no_path(format!("startingVersion {start} does not exist"))),
            entry => self.rank(entry).ok_or_else(|| self.no_path(format!("startingVersion {start} is not{within}"))),
        }
    }

    fn upgrades(&self, from: Installed) -> Candidates<'a> {
        let entries = &self.channel.entries;
        let place = entries.iter().position(|entry| Some(entry.bundle.name.as_str()) == from.name);
        let version = from.version;
        let (mut forward, mut backward) = (Vec::new(), None);
        for (at, (entry, skip_range)) in entries.iter().zip(&self.skip_ranges).enumerate() {
            let by_name = entry.follows.iter().any(|name| from.is_called(name));
            if place == Some(0) || !(by_name || skip_range.as_ref().is_some_and(|range| range.contains(version))) {
                continue;
            }
            match entry.bundle.version.precedence(version) {
                Ordering::Greater => forward.push(entry),
                // A rebuild of the same version.
                Ordering::Equal if place.map_or(by_name || entry.bundle.version > *version, |own| at < own) => {
                    forward.push(entry);
                }
                Ordering::Equal => {}
                Ordering::Less => backward = backward.or(Some(&entry.bundle)),
            }
        }
        if let Some(candidates) = self.rank(forward.iter().copied()) {
            return Ok(candidates);
        }
        let (within, head) = (self.within(), &self.channel.head);
        Err(match (forward.first(), backward) {
            (None, _) if place == Some(0) && self.allows(version) => Step::AtHead,
            (Some(next), _) if self.allows(version) => Step::Capped(&next.bundle),
            (Some(next), _) => self.no_path(format!(
                "neither the installed {version} nor its upgrade {} is{within}; widen the range to cover each step",
                next.bundle.version
            )),
            (None, _) if !self.allows(version) => {
                self.no_path(format!("the installed {version} is not{within}, and has no upgrade"))
            }
            (None, Some(older)) => {
                self.no_path(format!("{} follows the installed {version}, but would be a downgrade", older.name))
            }
            (None, None) if head.version < *version => {
                self.no_path(format!("the installed {version} is newer than the head, and davit does not downgrade"))
            }
            (None, None) => {
                self.no_path(format!("no entry replaces or skips the installed {version}{}", self.bad_range()))
            }
        })
    }

    fn within(&self) -> String {
        self.follow.version.map(|range| format!(" within version \"{range}\"")).unwrap_or_default()
    }

    fn bad_range(&self) -> String {
        let clause = |entry: &Entry| {
            let error = Range::blang(entry.skip_range.as_ref()?).err()?;
            Some(format!("; the skipRange of {} is ignored, since {error}", entry.bundle.name))
        };
        self.channel.entries.iter().find_map(clause).unwrap_or_default()
    }

    fn no_path(&self, why: String) -> Step<'a> {
        let (channel, package, head) = (&self.channel.name, &self.package.name, &self.channel.head.version);
        Step::NoPath(bounded(&format!("in channel {channel} of package {package}, whose head is {head}, {why}"), 1000))
    }

    fn deprecations(&self, bundles: impl Iterator<Item = &'a Bundle>) -> Vec<String> {
        let Self { package, channel, .. } = self;
        let own = [("package", &package.name, &package.deprecation), ("channel", &channel.name, &channel.deprecation)];
        let subjects = own.into_iter().chain(bundles.map(|bundle| ("bundle", &bundle.name, &bundle.deprecation)));
        let line = |(kind, name, message): (&str, &String, &Option<String>)| {
            let message = message.as_ref()?.split_whitespace().collect::<Vec<_>>().join(" ");
            Some(format!("{kind} {} is deprecated: {}", short(name), bounded(&message, 600)))
        };
        subjects.filter_map(line).collect()
    }
}

impl Channel {
    /// Whether `bundle` makes `installed` unnecessary, instead of building on it.
    pub fn skips(&self, bundle: &Bundle, installed: Installed) -> bool {
        let is_withdrawn = self.entries.iter().all(|entry| entry.withdrawn || !installed.is_called(&entry.bundle.name));
        self.entries.iter().filter(|entry| entry.bundle.name == bundle.name).any(|entry| {
            let range = entry.skip_range.as_ref().and_then(|range| Range::blang(range).ok());
            is_withdrawn || range.is_some_and(|range| range.contains(installed.version))
        })
    }
}
