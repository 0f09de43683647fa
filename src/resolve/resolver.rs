//! What resolving has access to.

use std::collections::BTreeMap;
use std::sync::Arc;

use k8s_openapi::api::core::v1::ConfigMap;

use super::queue::Queue;
use crate::cluster::{ApiError, Cluster, Resource};
use crate::memory;
use crate::revision::{Item, SecretData, Store};
use crate::settings::Settings;
use crate::source::{self, Retry, Sources};

pub struct Resolver {
    pub(super) settings: Arc<Settings>,
    pub(super) sources: Sources,
    pub(super) queue: Queue,
    /// Secrets that a preview takes to exist, by their name.
    pub assumed_secrets: BTreeMap<String, SecretData>,
    /// `None` for a command that runs without a cluster.
    pub(super) cluster: Option<(Cluster, Arc<Store>)>,
}

impl Resolver {
    pub fn new(settings: Arc<Settings>, cluster: Option<(Cluster, Arc<Store>)>) -> Self {
        let sources = Sources::new(settings.limits)
            .with_catalog_limits(settings.catalog_limits)
            .with_defaults(settings.sources.clone());
        Self { settings, sources, queue: Queue::new(memory::budget()), assumed_secrets: BTreeMap::new(), cluster }
    }

    pub(super) fn connected(&self) -> Result<&(Cluster, Arc<Store>), ApiError> {
        self.cluster.as_ref().ok_or_else(|| ApiError::Internal("that takes a cluster; add --from-cluster".into()))
    }

    /// The object of a resolved revision, which is in memory unless it came from the store.
    pub async fn body(&self, item: &Item) -> Result<serde_json::Value, ApiError> {
        match item.unstored_body() {
            Some(body) => Ok(body),
            None => self.connected()?.1.body(item).await,
        }
    }

    /// A user's Secret in the system namespace.
    pub(super) async fn secret(&self, name: &str) -> Result<Option<SecretData>, ApiError> {
        match self.assumed_secrets.get(name) {
            Some(data) => Ok(Some(data.clone())),
            None => self.connected()?.1.user_secret(name).await,
        }
    }

    /// The `data` and `binaryData` of a ConfigMap in the system namespace.
    pub(super) async fn config_map(&self, name: &str) -> Result<Option<SecretData>, ApiError> {
        let resource = Resource::config_maps();
        let path = resource.path(&resource.key(&self.settings.system_namespace, name));
        let found: Option<ConfigMap> = self.connected()?.0.client.get_path(path).await?;
        Ok(found.map(|found| {
            let texts = found.data.into_iter().flatten().map(|(key, text)| (key, text.into_bytes()));
            texts.chain(found.binary_data.into_iter().flatten().map(|(key, data)| (key, data.0))).collect()
        }))
    }
}

pub fn failure(message: String, retry: Retry) -> source::Error {
    source::Error { message, retry }
}
