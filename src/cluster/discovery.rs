//! Which kinds the cluster serves.
//!
//! Only the groups that are asked for are looked up, so a dead aggregated API troubles no other. A failed lookup is
//! an error, and never means that a kind is gone.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde::Deserialize;
use tokio::sync::{OnceCell, watch};

use super::client::{escape, metadata_of};
use super::resource::base_path;
use super::{ApiError, Client, List, Resource, View};
use crate::api::GroupKind;
use crate::task::lock;

const LOOKUP_DEADLINE: Duration = Duration::from_secs(8);

type Resources = Arc<[Arc<Resource>]>;

/// Replaced whole when the group changes, so that a lookup in flight cannot store a stale answer.
#[derive(Default)]
struct Group {
    versions: OnceCell<Vec<String>>,
    resources: Mutex<HashMap<String, Arc<OnceCell<Resources>>>>,
}

pub struct Discovery {
    client: Client,
    groups: Mutex<HashMap<String, Arc<Group>>>,
    changes: watch::Sender<()>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Listing {
    name: String,
    groups: Vec<Listing>,
    versions: Vec<Version>,
    preferred_version: Option<Version>,
    resources: Option<Vec<Served>>,
}

#[derive(Deserialize)]
struct Version {
    version: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Served {
    name: String,
    kind: String,
    namespaced: bool,
    verbs: Option<Vec<String>>,
}

impl Discovery {
    pub fn new(client: Client) -> Self {
        Self { client, groups: Mutex::default(), changes: watch::Sender::new(()) }
    }

    /// Drops what is known about a group.
    pub fn forget(&self, group: &str) {
        if lock(&self.groups).remove(group).is_some() {
            self.changes.send_replace(());
        }
    }

    /// The groups that have been looked up and are not Kubernetes' own.
    pub fn custom_groups(&self) -> Vec<String> {
        lock(&self.groups).keys().filter(|group| !GroupKind::new(group, "").is_built_in()).cloned().collect()
    }

    /// Fires when an answer given earlier may have become wrong.
    pub fn changes(&self) -> watch::Receiver<()> {
        self.changes.subscribe()
    }

    pub async fn resolve(&self, kind: &GroupKind, version: &str) -> Result<Option<Arc<Resource>>, ApiError> {
        Ok(self.resources(&kind.group, version).await?.iter().find(|resource| resource.kind == *kind).cloned())
    }

    /// The kind in the version hinted at if that is served, else in the best one that is.
    pub async fn resolve_any(&self, kind: &GroupKind, hint: Option<&str>) -> Result<Option<Arc<Resource>>, ApiError> {
        if let Some(version) = hint
            && let Some(resource) = self.resolve(kind, version).await?
        {
            return Ok(Some(resource));
        }
        for version in self.versions(&kind.group).await? {
            if let Some(resource) = self.resolve(kind, &version).await? {
                return Ok(Some(resource));
            }
        }
        Ok(None)
    }

    /// One version of each kind that can be watched, and the errors of the groups that did not answer.
    pub async fn everything(&self) -> Result<(Vec<Arc<Resource>>, Vec<ApiError>), ApiError> {
        let groups = self.lookup("/apis".into()).await?.groups.into_iter().map(|group| group.name);
        let (mut all, mut errors) = (Vec::<Arc<Resource>>::new(), Vec::new());
        for group in groups.chain([String::new()]) {
            for version in self.versions(&group).await? {
                match self.resources(&group, &version).await {
                    Ok(resources) => {
                        for resource in resources.iter().filter(|resource| resource.watchable) {
                            if !all.iter().any(|seen| seen.kind == resource.kind) {
                                all.push(resource.clone());
                            }
                        }
                    }
                    Err(error) => errors.push(error),
                }
            }
        }
        match self.undiscovered(&all).await {
            Ok(more) => all.extend(more),
            Err(error) => errors.push(error.context("cannot read the CRDs")),
        }
        Ok((all, errors))
    }

    /// Discovery takes several requests and is cached, so it misses a CRD that is new or has just changed its version.
    async fn undiscovered(&self, known: &[Arc<Resource>]) -> Result<Vec<Arc<Resource>>, ApiError> {
        let (crds, known) = (Resource::crds(), HashSet::<_>::from_iter(known.iter().map(|it| it.crd_key())));
        let unknown = |json: &[u8]| Some(crds.key("", &metadata_of(json).ok()?.name?)).filter(|it| !known.contains(it));
        let mut found = Vec::new();
        for key in List::new(&crds, View::Metadata, 500).all(&self.client, unknown).await? {
            found.extend(self.client.served_by_crd(&key).await?.map(Arc::new));
        }
        Ok(found)
    }

    fn group(&self, name: &str) -> Arc<Group> {
        lock(&self.groups).entry(name.into()).or_default().clone()
    }

    /// The preferred version comes first.
    async fn versions(&self, group: &str) -> Result<Vec<String>, ApiError> {
        if group.is_empty() {
            return Ok(vec!["v1".into()]);
        }
        let fetch = || async {
            let listing = self.lookup(format!("/apis/{}", escape(group))).await?;
            let mut versions: Vec<_> = listing.versions.into_iter().map(|listed| listed.version).collect();
            let preferred = listing.preferred_version.map(|listed| listed.version);
            versions.sort_by_key(|version| Some(version) != preferred.as_ref());
            Ok(versions)
        };
        self.group(group).versions.get_or_try_init(fetch).await.cloned()
    }

    async fn resources(&self, group: &str, version: &str) -> Result<Resources, ApiError> {
        let cell = lock(&self.group(group).resources).entry(version.into()).or_default().clone();
        let fetch = || async {
            let served = self.lookup(base_path(group, version)).await?.resources.unwrap_or_default();
            let with_status: Vec<String> =
                served.iter().filter_map(|it| Some(it.name.strip_suffix("/status")?.into())).collect();
            let resources = served.into_iter().filter(|served| !served.name.contains('/')).map(|served| Resource {
                kind: GroupKind::new(group, &served.kind),
                version: version.into(),
                has_status: with_status.contains(&served.name),
                plural: served.name,
                namespaced: served.namespaced,
                watchable: served.verbs.is_some_and(|verbs| verbs.iter().any(|verb| verb == "watch")),
            });
            Ok(resources.map(Arc::new).collect())
        };
        // The deadline covers the wait for another caller's lookup too.
        let bounded = tokio::time::timeout(LOOKUP_DEADLINE, cell.get_or_try_init(fetch)).await;
        bounded
            .unwrap_or_else(|_| Err(ApiError::Transport(format!("discovery of {group}/{version} timed out"))))
            .cloned()
    }

    async fn lookup(&self, path: String) -> Result<Listing, ApiError> {
        match self.client.get_path(path.clone()).await {
            Ok(listing) => Ok(listing.unwrap_or_default()),
            Err(error) => Err(error.context(format!("discovery of {path} failed"))),
        }
    }
}
