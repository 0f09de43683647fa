//! Moves a CRD's resources to another storage version.
//!
//! Each step can be repeated, and `storedVersions` is trimmed last, so a crash at any point loses nothing.

use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use futures::TryStreamExt;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tokio::time::sleep;

use super::fields;
use super::session::Session;
use crate::api::ObjectKey;
use crate::cluster::{ApiError, Apply, List, Resource, View};
use crate::json::{items, string};

/// The other API servers of a cluster follow a changed CRD a little later, and cannot be asked.
const PEER_LAG: Duration = Duration::from_secs(2);
const CONFLICT_TRIES: usize = 8;

#[derive(Clone, Debug, PartialEq)]
pub struct Migration {
    pub crd: ObjectKey,
    pub target: String,
    /// The versions that the new CRD has.
    pub surviving: Vec<String>,
}

impl Session {
    pub async fn migrate(&self, migration: &Migration) -> Result<(), ApiError> {
        let (crds, write) = (Resource::crds(), Apply::write(View::Metadata));
        let Some(crd) = self.client.crd(&migration.crd).await? else { return Ok(()) };
        let mut patch = vec![json!({"op": "test", "path": "/metadata/generation", "value": crd.metadata().generation})];
        for (index, version) in crd.versions().enumerate() {
            patch.push(json!({"op": "add", "path": format!("/spec/versions/{index}/storage"), "value": version == migration.target}));
        }
        let switched = self.client.patch(crds.path(&migration.crd), &patch.into(), write).await?.metadata()?;
        let resource = crd.instances_in(&migration.target);
        self.await_storage(&resource).await?;

        let mut list = List::new(&resource, View::Metadata, 250);
        while let Some(page) = list.values(&self.client).await? {
            let rewrites: Vec<_> = page.into_iter().map(|object| self.rewrite(&resource, object, migration)).collect();
            self.client.width().buffered(rewrites).try_collect::<()>().await?;
        }
        // If the spec has changed meanwhile, resources may have been written in another version.
        let trim = json!([
            {"op": "test", "path": "/metadata/generation", "value": switched.generation},
            {"op": "replace", "path": "/status/storedVersions", "value": [migration.target]},
        ]);
        self.client.patch(format!("{}/status", crds.path(&migration.crd)), &trim, write).await.map(drop)
    }

    /// Discovery shows a hash of the storage version once the API server has taken it up.
    async fn await_storage(&self, resource: &Resource) -> Result<(), ApiError> {
        let api_version = resource.kind.api_version(&resource.version);
        let wanted = BASE64_STANDARD.encode(&Sha256::digest(format!("{api_version}/{}", resource.kind.kind))[..8]);
        for _ in 0..100 {
            let listing: Value = self.client.get_path(format!("/apis/{api_version}")).await?.unwrap_or_default();
            let served = items(&listing["resources"]).find(|served| served["name"] == *resource.plural);
            if served.is_some_and(|served| served["storageVersionHash"].as_str().is_none_or(|hash| hash == wanted)) {
                sleep(PEER_LAG).await;
                return Ok(());
            }
            sleep(Duration::from_millis(200)).await;
        }
        Err(ApiError::NotYet(format!(
            "the API server has not begun to store {} as {}",
            resource.plural, resource.version
        )))
    }

    /// Any write stores a resource anew, even one that changes nothing.
    async fn rewrite(&self, resource: &Resource, mut object: Value, migration: &Migration) -> Result<(), ApiError> {
        let key = resource.key(string(&object["metadata"]["namespace"]), string(&object["metadata"]["name"]));
        let mut tries = 0;
        loop {
            object["apiVersion"] = resource.kind.api_version(&resource.version).into();
            let renewed =
                fields::with_served_versions(&object, |version| migration.surviving.iter().any(|name| name == version));
            let patch = renewed.map_or_else(|| json!({}), |entries| fields::patch(&object, entries));
            tries += 1;
            match self.client.patch(resource.path(&key), &patch, Apply::write(View::Metadata)).await {
                Err(error) if error.is_conflict() && tries < CONFLICT_TRIES => {}
                Err(error) if !error.is_not_found() => {
                    return Err(error.context(format!("cannot rewrite {key}")));
                }
                _ => return Ok(()),
            }
            match self.client.get(resource, &key, View::Metadata).await? {
                Some(reply) => object = reply.parse()?,
                None => return Ok(()),
            }
        }
    }
}
