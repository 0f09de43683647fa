//! Requests on BundleDeployments and on their CRD.

use serde_json::{Value, json};

use super::{ApiError, Apply, Client, Reply, Resource, View};
use crate::api::kinds::{BUNDLE_DEPLOYMENT, CRD};
use crate::api::{BundleDeployment, ObjectKey, Status, crd, names};

fn path(bd: &BundleDeployment) -> String {
    Resource::bundle_deployments().path(&ObjectKey::new(BUNDLE_DEPLOYMENT, "", &bd.name))
}

pub fn read_bundle_deployment(json: &[u8]) -> Result<BundleDeployment, ApiError> {
    BundleDeployment::read(json).map_err(super::client::unreadable)
}

impl Client {
    async fn patch_metadata(&self, bd: &BundleDeployment, metadata: Value) -> Result<Reply, ApiError> {
        self.patch(path(bd), &json!({"metadata": metadata}), Apply::write(View::Full)).await
    }

    /// Fails if the BundleDeployment has changed since it was read.
    pub async fn set_finalizers(&self, bd: &BundleDeployment, finalizers: Vec<&str>) -> Result<Reply, ApiError> {
        self.patch_metadata(bd, json!({"resourceVersion": bd.resource_version, "finalizers": finalizers})).await
    }

    /// On the BundleDeployment and not in its state Secret, which a foreground deletion removes at once. The value is
    /// the UID, so that the annotation means nothing on a copy.
    pub async fn mark_uninstalling(&self, bd: &BundleDeployment) -> Result<Reply, ApiError> {
        self.patch_metadata(bd, json!({"uid": bd.uid, "annotations": {names::UNINSTALLING: bd.uid}})).await
    }

    pub async fn note_delete_hooks(&self, bd: &BundleDeployment, note: &str) -> Result<Reply, ApiError> {
        self.patch_metadata(bd, json!({"uid": bd.uid, "annotations": {names::DELETE_HOOKS: note}})).await
    }

    pub async fn set_status(&self, bd: &BundleDeployment, status: &Status) -> Result<Reply, ApiError> {
        let patch = json!([
            {"op": "test", "path": "/metadata/uid", "value": bd.uid},
            {"op": "add", "path": "/status", "value": status},
        ]);
        self.patch(format!("{}/status", path(bd)), &patch, Apply::write(View::Full)).await
    }

    /// Asks the server, since the watch may be behind.
    pub async fn is_going(&self, resource: &Resource, key: &ObjectKey) -> Result<bool, ApiError> {
        let metadata = self.get(resource, key, View::Metadata).await?.map(|reply| reply.metadata()).transpose()?;
        Ok(metadata.is_none_or(|metadata| metadata.deletion_timestamp.is_some()))
    }

    /// Whether the CRD of BundleDeployments is being deleted, which deletes all of them.
    pub async fn is_own_crd_going(&self) -> Result<bool, ApiError> {
        self.is_going(&Resource::crds(), &ObjectKey::new(CRD, "", crd::NAME)).await
    }
}
