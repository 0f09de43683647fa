//! Packages and their channels.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::bundle::Bundle;
use crate::text::{bounded, some_of};

/// Why a package or channel cannot be followed.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{0}")]
pub struct Error(String);

impl Error {
    pub(super) fn new(message: impl AsRef<str>) -> Self {
        Self(bounded(message.as_ref(), 1000))
    }
}

#[derive(Debug)]
pub struct Catalog {
    pub(super) packages: BTreeMap<String, Result<Package, Error>>,
    pub(super) faults: Vec<Fault>,
}

/// A file or document that could not be read.
#[derive(Debug)]
pub struct Fault {
    pub(super) path: String,
    pub(super) message: String,
}

#[derive(Debug)]
pub struct Package {
    pub name: String,
    pub default_channel: String,
    pub deprecation: Option<String>,
    pub(super) channels: BTreeMap<String, Result<Channel, Error>>,
    pub(super) bundles: BTreeMap<String, Arc<Bundle>>,
}

#[derive(Debug)]
pub struct Channel {
    pub name: String,
    pub deprecation: Option<String>,
    pub head: Arc<Bundle>,
    /// Best first: the head's `replaces` chain, then the withdrawn entries from the highest version down.
    pub(super) entries: Vec<Entry>,
}

#[derive(Debug)]
pub(super) struct Entry {
    pub bundle: Arc<Bundle>,
    /// The bundles that it replaces or skips.
    pub follows: Vec<String>,
    pub skip_range: Option<String>,
    /// Another entry skips it, or it is not on the head's chain.
    pub withdrawn: bool,
}

impl Catalog {
    /// By name, with the broken ones.
    pub fn packages(&self) -> impl Iterator<Item = (&str, Result<&Package, &Error>)> {
        self.packages.iter().map(|(name, package)| (name.as_str(), package.as_ref()))
    }

    pub fn package(&self, name: &str) -> Result<&Package, Error> {
        let missing =
            || Error::new(format!("the catalog has no package {}{}", short(name), suspect(&self.faults, name)));
        self.packages.get(name).ok_or_else(missing)?.as_ref().map_err(Error::clone)
    }

    /// Files and documents that could not be read, and belong to no known package.
    pub fn faults(&self) -> Vec<String> {
        self.faults.iter().map(|fault| fault.message.clone()).collect()
    }
}

impl Package {
    /// By name, with the broken ones.
    pub fn channels(&self) -> impl Iterator<Item = (&str, Result<&Channel, &Error>)> {
        self.channels.iter().map(|(name, channel)| (name.as_str(), channel.as_ref()))
    }

    /// `None` is the default channel.
    pub fn channel(&self, name: Option<&str>) -> Result<&Channel, Error> {
        let wanted = name.unwrap_or(&self.default_channel);
        let Some(channel) = self.channels.get(wanted) else {
            let lack = match name {
                Some(name) => format!("no channel {}", short(name)),
                None => "no default channel".to_owned(),
            };
            let others = some_of(self.channels.keys(), 20, ", ");
            return Err(Error::new(format!("package {} has {lack}; name one of: {others}", self.name)));
        };
        channel.as_ref().map_err(Error::clone)
    }
}

impl Channel {
    /// The head first, and skipped ones last.
    pub fn bundles(&self) -> impl Iterator<Item = &Bundle> {
        self.entries.iter().map(|entry| &*entry.bundle)
    }
}

/// A clause that names the unreadable document which most likely held what a package lacks.
pub(super) fn suspect(faults: &[Fault], package: &str) -> String {
    let fault = faults.iter().find(|fault| fault.path.contains(package)).or(faults.first());
    fault.map(|fault| format!("; it may be in what could not be read, such as {}", fault.message)).unwrap_or_default()
}

pub(super) fn short(name: &str) -> String {
    bounded(name, 253)
}
