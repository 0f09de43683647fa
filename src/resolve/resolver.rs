//! What resolving has access to.

use std::sync::Arc;

use super::queue::Queue;
use crate::cluster::{ApiError, Cluster};
use crate::memory;
use crate::revision::{Item, SecretData, Store};
use crate::settings::Settings;
use crate::source::{self, Retry, Sources};

pub struct Resolver {
    pub(super) settings: Arc<Settings>,
    pub(super) sources: Sources,
    pub(super) queue: Queue,
    /// `None` for a command that runs without a cluster.
    pub(super) cluster: Option<(Cluster, Arc<Store>)>,
}

impl Resolver {
    pub fn new(settings: Arc<Settings>, cluster: Option<(Cluster, Arc<Store>)>) -> Self {
        let sources = Sources::new(settings.limits)
            .with_catalog_limits(settings.catalog_limits)
            .with_defaults(settings.sources.clone());
        Self { settings, sources, queue: Queue::new(memory::budget()), cluster }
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
        self.connected()?.1.user_secret(name).await
    }
}

pub fn failure(message: String, retry: Retry) -> source::Error {
    source::Error { message, retry }
}
