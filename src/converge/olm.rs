//! Recognises what OLM owns. It deletes those objects with their ClusterServiceVersion, whoever has them by then.

use serde_json::Value;

use super::Session;
use crate::api::ObjectKey;
use crate::api::kinds::Kind;
use crate::cluster::{ApiError, View};
use crate::json::{items, string};

pub const CLUSTER_SERVICE_VERSION: Kind = ("operators.coreos.com", "ClusterServiceVersion");

fn named_owners(object: &Value) -> Vec<ObjectKey> {
    let (metadata, labels) = (&object["metadata"], &object["metadata"]["labels"]);
    let (group, kind) = CLUSTER_SERVICE_VERSION;
    // An OperatorCondition has its ClusterServiceVersion's name, and passes the ownership on to a Role and its binding.
    let is_olms = |owner: &&Value| {
        string(&owner["apiVersion"]).starts_with(group)
            && (owner["kind"] == kind || owner["kind"] == "OperatorCondition")
    };
    let referenced =
        items(&metadata["ownerReferences"]).filter(is_olms).map(|owner| (&metadata["namespace"], &owner["name"]));
    let labelled = (labels["olm.owner.kind"] == kind).then(|| (&labels["olm.owner.namespace"], &labels["olm.owner"]));
    let keys = referenced
        .chain(labelled)
        .map(|(namespace, name)| ObjectKey::new(CLUSTER_SERVICE_VERSION, string(namespace), string(name)));
    keys.filter(|key| !key.namespace.is_empty() && !key.name.is_empty()).collect()
}

impl Session {
    /// The ClusterServiceVersion that owns the object, if that still exists.
    pub(super) async fn olm_owner(&self, object: &Value) -> Result<Option<ObjectKey>, ApiError> {
        let cluster = &self.shared.cluster;
        for key in named_owners(object) {
            if let Some(resource) = cluster.discovery.resolve_any(&key.kind, None).await?
                && cluster.client.get(&resource, &key, View::Metadata).await?.is_some()
            {
                return Ok(Some(key));
            }
        }
        Ok(None)
    }
}
