//! Chooses the bundle image that a catalog's follower should run next, without I/O.

use crate::api::{CatalogSource, Spec};
use crate::catalog::{
    self, Bundle, Catalog, Follow, Installed, InvalidRange, InvalidVersion, Range, Requirement, Step, Version,
};
use crate::inventory::Inventory;
use crate::revision::{Listing, Record, SpecHash};

/// Where a BundleDeployment stands in its package's graph.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Position {
    current: Option<Place>,
    /// The current revision has been healthy, so any upgrade edge may be followed from it.
    is_sound: bool,
    last_healthy: Option<Place>,
}

#[derive(Clone, Debug, PartialEq)]
struct Place {
    name: Option<String>,
    version: Version,
}

pub struct Choice {
    /// `None` to stay.
    pub next: Option<Listing>,
    /// The catalog's record of what runs.
    pub running: Option<Listing>,
    pub notes: Vec<String>,
}

/// Why nothing can be installed.
#[derive(Debug, thiserror::Error)]
pub enum NoChoice {
    #[error("source.catalog.version: {0}")]
    Range(#[from] InvalidRange),
    #[error("source.catalog.startingVersion: {0}")]
    Start(#[from] InvalidVersion),
    #[error(transparent)]
    Catalog(#[from] catalog::Error),
    #[error("{0}")]
    NoPath(String),
}

impl Place {
    fn installed(&self) -> Installed<'_> {
        Installed { name: self.name.as_deref(), version: &self.version }
    }
}

impl Position {
    /// An operator that was installed from a pinned image has a place too.
    pub fn of(spec: &Spec, spec_hash: &SpecHash, inventory: &Inventory) -> Self {
        let Some(package) = spec.source.catalog.as_ref().map(|catalog| catalog.package.as_str()) else {
            return Self::default();
        };
        let (state, current) = (&inventory.state, inventory.current());
        let listed = |record: &Record| {
            let listing = record.origin.listing.as_ref().filter(|listing| listing.package == package)?;
            Some(Place { name: Some(listing.name.clone()), version: Version::parse(&listing.version).ok()? })
        };
        let pinned = |record: &Record| {
            let operator = current?.facts.operator.as_ref().filter(|operator| operator.package == package)?;
            Some(Place { name: Some(operator.name.clone()), version: Version::parse(&record.origin.version).ok()? })
        };
        // After a loss of the state only the version is left. A first install from there could go backwards.
        let recalled = |record: &Record| {
            let is_ours = record.origin.listing.is_none()
                && (current.is_none() || record.origin.source_key == spec_hash.source_key);
            Some(Place { name: None, version: Version::parse(&record.origin.version).ok().filter(|_| is_ours)? })
        };
        Self {
            current: state
                .current()
                .and_then(|record| listed(record).or_else(|| pinned(record)).or_else(|| recalled(record))),
            is_sound: state.current().is_some_and(|record| record.healthy || record.rollback),
            last_healthy: state.last_healthy().and_then(listed),
        }
    }
}

pub fn listing(bundle: &Bundle) -> Listing {
    Listing {
        package: bundle.package.clone(),
        name: bundle.name.clone(),
        version: bundle.version.to_string(),
        image: bundle.image.clone(),
        requirements: bundle.requires.clone(),
    }
}

/// The requirement, if a package can meet it.
pub fn sought(requirement: &Requirement) -> Option<Requirement> {
    (!matches!(requirement, Requirement::KubeVersion(_) | Requirement::Constraint(_))).then(|| requirement.clone())
}

/// `demands` are the requirements of the other BundleDeployments, and `coming` those of their candidates.
pub fn choose(
    catalog: &Catalog,
    source: &CatalogSource,
    position: &Position,
    demands: &[Requirement],
    coming: &[Requirement],
) -> Result<Choice, NoChoice> {
    let range = source.version.as_deref().map(Range::user).transpose()?;
    let start = source.starting_version.as_deref().map(Version::parse).transpose()?;
    let follow = Follow {
        package: &source.package,
        channel: source.channel.as_deref(),
        version: range.as_ref(),
        starting_version: start.as_ref(),
    };
    let from = |place: Option<&Place>, accepts: &dyn Fn(&Bundle) -> bool| {
        catalog.choose(&follow, place.map(Place::installed), accepts)
    };

    let running = from(position.current.as_ref(), &|_| true)?.installed;
    let concerns_it = |demand: &Requirement| match demand {
        Requirement::Package { name, .. } => *name == source.package,
        other => running.is_some_and(|running| running.meets(other)),
    };
    let demands: Vec<_> = demands.iter().filter_map(sought).filter(concerns_it).collect();
    let coming: Vec<_> = coming.iter().filter_map(sought).filter(concerns_it).collect();
    let accepts = |bundle: &Bundle| demands.iter().all(|demand| bundle.meets(demand));
    let mut choice = from(position.current.as_ref(), &accepts)?;
    // If no bundle meets every demand, prefer one that still meets those which the running bundle meets. Failing that,
    // take the one that the dependents' candidates ask for, so that all can upgrade together.
    let kept: Vec<_> =
        demands.iter().filter(|demand| running.is_none_or(|running| running.meets(demand))).cloned().collect();
    for lesser in [kept, coming] {
        if matches!(choice.step, Step::Excluded(_)) {
            choice = from(position.current.as_ref(), &|bundle| lesser.iter().all(|demand| bundle.meets(demand)))?;
        }
    }
    let mut notes = choice.deprecations.clone();
    if let (Some(best), Step::To(_)) = (choice.excluded, &choice.step) {
        notes.push(format!("{} is available, and another BundleDeployment does not accept it", best.version));
    }
    let mut next = match (&choice.step, &position.current) {
        // A bundle that others do not accept is offered all the same: its hold says why, and can be waived.
        (Step::To(bundle) | Step::Excluded(bundle), _) => Some(*bundle),
        (Step::NoPath(why), None) => return Err(NoChoice::NoPath(why.clone())),
        (Step::NoPath(why), Some(_)) => {
            notes.push(format!("there is no upgrade path: {why}"));
            None
        }
        (Step::Capped(bundle), _) => {
            notes.push(format!("{} is available, and outside source.catalog.version", bundle.version));
            None
        }
        (Step::AtHead, _) => None,
    };
    // From a version that never turned healthy, only an upgrade that skips it is taken.
    if let Some(current) = position.current.as_ref().filter(|_| !position.is_sound) {
        let bypass = match position.last_healthy.as_ref().filter(|earlier| earlier.version < current.version) {
            Some(earlier) => match from(Some(earlier), &accepts)?.step {
                Step::To(bundle) if bundle.version > current.version => Some(bundle),
                _ => None,
            },
            None => None,
        };
        let waiting = next;
        next = bypass.or(next.filter(|bundle| choice.channel.skips(bundle, current.installed())));
        if let Some(bundle) = waiting.filter(|_| next.is_none()) {
            notes.push(format!("the upgrade to {} waits until {} is healthy", bundle.version, current.version));
        }
    }
    Ok(Choice { next: next.map(listing), running: running.map(listing), notes })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::catalog::tests::{catalog, package};

    fn place(version: &str) -> Option<Place> {
        Some(Place { name: Some(format!("shop.v{version}")), version: Version::parse(version).ok()? })
    }

    /// The version that is chosen; empty to stay.
    fn next(position: &Position, demands: &[&str], coming: &[&str]) -> String {
        let entries = "1.0.0; 2.0.0 replaces=1.0.0; 2.0.1 replaces=1.0.0 skips=2.0.0; 3.0.0 replaces=2.0.1";
        let source = CatalogSource { package: "shop".into(), ..CatalogSource::default() };
        let required = |ranges: &[&str]| {
            Vec::from_iter(
                ranges.iter().map(|range| Requirement::Package { name: "shop".into(), range: (*range).into() }),
            )
        };
        let choice =
            choose(&catalog(&package("shop", entries)), &source, position, &required(demands), &required(coming));
        choice.unwrap().next.map(|listing| listing.version).unwrap_or_default()
    }

    #[test]
    fn a_follower_takes_the_next_step_that_its_dependents_accept() {
        let at = |version| Position { current: place(version), is_sound: true, last_healthy: None };
        assert_eq!(next(&at(""), &[], &[]), "3.0.0");
        assert_eq!(next(&at(""), &["<3.0.0"], &[]), "2.0.1");
        assert_eq!(next(&at("1.0.0"), &[], &[]), "2.0.1");
        assert_eq!(next(&at("3.0.0"), &[], &[]), "");
        // It is offered all the same, so that its hold can say who objects.
        assert_eq!(next(&at("2.0.1"), &["<3.0.0"], &["<3.0.0"]), "3.0.0");
    }

    #[test]
    fn an_unhealthy_step_is_left_only_for_one_that_skips_it() {
        let unhealthy = |version| Position { current: place(version), is_sound: false, last_healthy: place("1.0.0") };
        assert_eq!(next(&unhealthy("2.0.0"), &[], &[]), "2.0.1");
        assert_eq!(next(&unhealthy("2.0.1"), &[], &[]), "");
    }
}
