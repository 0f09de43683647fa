//! Frees a workload's claims, which the garbage collector would otherwise delete with it.

use k8s_openapi::api::apps::v1::StatefulSet;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use serde_json::json;

use super::live::Live;
use super::session::Session;
use crate::api::kinds::{CLAIM, STATEFUL_SET};
use crate::api::{DeletionPolicy, ObjectKey};
use crate::cluster::{ApiError, Apply, Resource, View};

impl Session {
    /// Takes one step towards removing the ownerReferences from its claims, and tells whether they were gone already.
    pub(super) async fn has_detached_claims(
        &self,
        resource: &Resource,
        key: &ObjectKey,
        live: &Live,
        policy: DeletionPolicy,
    ) -> Result<bool, ApiError> {
        let dependents = self.dependents_in(&key.namespace).await?;
        let below = dependents.below(&live.uid);
        let claims = || below.iter().filter(|dependent| dependent.key.is(CLAIM));
        if !claims().any(|claim| policy != DeletionPolicy::Purge || claim.is_marked) {
            return Ok(true);
        }
        self.dependents.forget().await;
        let write = Apply::write(View::Metadata);
        // A StatefulSet's controller puts the references back for as long as its policy says `Delete`.
        if key.is(STATEFUL_SET) {
            let Some(StatefulSet { metadata, spec, status }) = self.client.get_path(resource.path(key)).await? else {
                return Ok(true);
            };
            let retention = spec.and_then(|spec| spec.persistent_volume_claim_retention_policy).unwrap_or_default();
            if [retention.when_deleted, retention.when_scaled].iter().flatten().any(|when| when == "Delete") {
                let spec =
                    json!({"persistentVolumeClaimRetentionPolicy": {"whenDeleted": "Retain", "whenScaled": "Retain"}});
                let patch = json!({"metadata": {"uid": live.uid}, "spec": spec});
                return self.client.patch(resource.path(key), &patch, write).await.map(|_| false);
            }
            if status.and_then(|status| status.observed_generation) != metadata.generation {
                return Ok(false);
            }
        }
        let goes = |owner: &OwnerReference| *owner.uid == *live.uid || below.iter().any(|other| other.uid == owner.uid);
        for claim in claims() {
            let others: Vec<_> = claim.owners.iter().filter(|owner| !goes(owner)).collect();
            let patch = json!({"metadata": {"resourceVersion": claim.resource_version, "ownerReferences": others}});
            self.client.patch(Resource::claims().path(&claim.key), &patch, write).await?;
        }
        Ok(false)
    }
}
