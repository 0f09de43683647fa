//! The Secrets or ConfigMaps in which Helm stores the history of a release.

use serde_json::{Value, json};

use super::release::Release;
use crate::api::ObjectKey;
use crate::cluster::{ApiError, Apply, Client, List, Resource, View};
use crate::json::string;
use crate::revision::HelmRelease;

/// Helm finds its records by the label `owner=helm`, so with this value it no longer sees them.
const RETIRED: &str = "davit-retired";

pub struct Records {
    resource: Resource,
    /// Oldest first, and never empty. Each has its status.
    history: Vec<(ObjectKey, String)>,
    /// The newest one's `.Release.Revision`.
    pub number: u64,
}

impl Records {
    /// The records that are stored in that namespace.
    pub async fn find(client: &Client, stored: &HelmRelease) -> Result<Option<Self>, ApiError> {
        Ok(Self::list(client, &stored.namespace, &stored.name).await?.pop())
    }

    /// The records of the release that installs into `namespace`, and what they say of it. Flux stores them beside its
    /// HelmRelease, which may be in another namespace. `None` if it has been uninstalled.
    pub async fn of_release(client: &Client, namespace: &str, name: &str) -> Result<Option<(Self, Release)>, ApiError> {
        let mut candidates = Self::list(client, namespace, name).await?;
        if candidates.is_empty() {
            candidates = match Self::list(client, "", name).await {
                Err(error) if error.is_forbidden() => Vec::new(),
                all => all?,
            };
        }
        for records in candidates {
            if let Some(release) = records.read(client).await?.filter(|release| release.namespace == namespace) {
                return Ok((records.status() != "uninstalled").then_some((records, release)));
            }
        }
        Ok(None)
    }

    /// One for each namespace. An empty `namespace` stands for all.
    async fn list(client: &Client, namespace: &str, name: &str) -> Result<Vec<Self>, ApiError> {
        // The name may come from an annotation, and must not add to the selector.
        if name.is_empty() || name.len() > 63 || !name.chars().all(|c| c.is_ascii_alphanumeric() || "-.".contains(c)) {
            return Ok(Vec::new());
        }
        let selector = format!("owner=helm,name={name}");
        for resource in [Resource::secrets(), Resource::config_maps()] {
            let (mut list, mut found) =
                (List::new(&resource, View::Metadata, 500).within(namespace).labelled(&selector), Vec::new());
            while let Some(page) = list.values(client).await? {
                found.extend(page.iter().map(|record| {
                    let (metadata, labels) = (&record["metadata"], &record["metadata"]["labels"]);
                    let key = resource.key(string(&metadata["namespace"]), string(&metadata["name"]));
                    (
                        key.namespace.clone(),
                        string(&labels["version"]).parse().unwrap_or(0u64),
                        key,
                        string(&labels["status"]).to_owned(),
                    )
                }));
            }
            found.sort();
            let of_namespace = |records: &[(String, u64, ObjectKey, String)]| {
                let history = records.iter().map(|(_, _, key, status)| (key.clone(), status.clone())).collect();
                Self {
                    resource: resource.clone(),
                    history,
                    number: records.last().map_or(0, |(_, number, ..)| *number),
                }
            };
            if !found.is_empty() {
                return Ok(found.chunk_by(|a, b| a.0 == b.0).map(of_namespace).collect());
            }
        }
        Ok(Vec::new())
    }

    pub fn newest(&self) -> Option<&ObjectKey> {
        self.history.last().map(|(key, _)| key)
    }

    pub fn namespace(&self) -> &str {
        self.newest().map_or("", |key| &key.namespace)
    }

    /// That of the last operation, such as `deployed`, `failed` or `pending-upgrade`.
    pub fn status(&self) -> &str {
        self.history.last().map_or("", |(_, status)| status)
    }

    pub fn is_busy(&self) -> bool {
        self.status().starts_with("pending") || self.status() == "uninstalling"
    }

    /// The last revision that was deployed, or else the last of all. `None` if it is gone or damaged.
    async fn read(&self, client: &Client) -> Result<Option<Release>, ApiError> {
        let deployed = self.history.iter().rfind(|(_, status)| status == "deployed");
        let Some((key, _)) = deployed.or(self.history.last()) else { return Ok(None) };
        let Some(record) = client.get_value(&self.resource, key).await? else { return Ok(None) };
        let read = tokio::task::spawn_blocking(move || Release::decode(&record));
        Ok(read.await.ok().flatten())
    }

    /// Hides the records from Helm, and keeps their content. The newest goes last, so that Helm never takes an older
    /// one for the release's state.
    pub async fn retire(&self, client: &Client, how: Apply) -> Result<(), ApiError> {
        let patch: Value = json!({"metadata": {"labels": {"owner": RETIRED}}});
        for (key, _) in &self.history {
            match client.patch(self.resource.path(key), &patch, how).await {
                Err(error) if !error.is_not_found() => return Err(error),
                _ => {}
            }
        }
        Ok(())
    }

    pub fn plural(&self) -> &str {
        &self.resource.plural
    }
}

/// What gives a retired release back to Helm.
pub fn restore_command(HelmRelease { namespace, name }: &HelmRelease) -> String {
    format!("kubectl -n {namespace} label secrets,configmaps -l owner={RETIRED},name={name} owner=helm --overwrite")
}
