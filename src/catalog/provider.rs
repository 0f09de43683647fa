//! Finds the package that meets a requirement.

use super::bundle::Bundle;
use super::model::{Catalog, Package};
use super::requirement::Requirement;

#[derive(Debug)]
pub enum Provider<'a> {
    None,
    /// `channel` is `None` if the default one will do. `bundle` is its best that meets the requirement.
    One {
        bundle: &'a Bundle,
        channel: Option<&'a str>,
    },
    /// The packages, by name.
    Ambiguous(Vec<&'a str>),
}

impl Catalog {
    /// Broken packages and channels provide nothing.
    pub fn provider(&self, requirement: &Requirement) -> Provider<'_> {
        let offers: Vec<_> = self.packages.values().flatten().filter_map(|it| offer(it, requirement)).collect();
        match offers[..] {
            [] => Provider::None,
            [(bundle, channel)] => Provider::One { bundle, channel },
            _ => Provider::Ambiguous(offers.iter().map(|(bundle, _)| bundle.package.as_str()).collect()),
        }
    }
}

/// Tries the default channel, and then the others by name, as OLM does.
fn offer<'a>(package: &'a Package, requirement: &Requirement) -> Option<(&'a Bundle, Option<&'a str>)> {
    let others = package.channels.values().flatten().map(|channel| (channel, Some(channel.name.as_str())));
    let mut channels = package.channel(None).map(|channel| (channel, None)).into_iter().chain(others);
    channels.find_map(|(channel, name)| Some((channel.bundles().find(|bundle| bundle.meets(requirement))?, name)))
}
