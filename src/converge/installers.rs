//! Asks whether another tool has an object now.

use serde_json::Value;

use super::live::Live;
use super::owners::Installer;
use super::session::Session;
use crate::api::ObjectKey;
use crate::cluster::{ApiError, Resource, View};

impl Session {
    /// The first of the installers that the object names which still exists.
    pub(super) async fn installer_of(&self, object: &Value) -> Result<Option<Installer>, ApiError> {
        let cluster = &self.shared.cluster;
        for installer in self.shared.owners.installers_of(object) {
            if let Some(resource) = cluster.discovery.resolve_any(&installer.key.kind, None).await?
                && cluster.client.get(&resource, &installer.key, View::Metadata).await?.is_some()
            {
                return Ok(Some(installer));
            }
        }
        Ok(None)
    }

    /// It takes no request for an object that only davit has written to.
    pub(super) async fn look_up_installer(
        &self,
        resource: &Resource,
        key: &ObjectKey,
        live: &Live,
    ) -> Result<Option<Installer>, ApiError> {
        if live.other_manager.is_none() {
            return Ok(None);
        }
        match self.shared.cluster.client.get(resource, key, View::Metadata).await? {
            Some(reply) => self.installer_of(&reply.parse()?).await,
            None => Ok(None),
        }
    }
}
