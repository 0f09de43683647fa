//! rukpak named the roles for an operator's `permissions` by another hash. They go once davit's own are there.

use serde_json::Value;

use crate::api::kinds::{CLUSTER_ROLE, CLUSTER_ROLE_BINDING};
use crate::api::{ObjectKey, names};
use crate::cluster::{ApiError, Client, Precondition, Resource, View};
use crate::json::string;
use crate::revision::Revision;

/// The bindings come first.
pub fn renamed_roles(revision: &Revision) -> Vec<ObjectKey> {
    let names = || revision.facts.operator.iter().flat_map(|operator| &operator.rukpak_roles);
    let keys = [CLUSTER_ROLE_BINDING, CLUSTER_ROLE].map(|kind| names().map(move |name| ObjectKey::new(kind, "", name)));
    keys.into_iter().flatten().filter(|key| revision.entry(key).is_none()).collect()
}

/// Deletes those that rukpak has labelled as `owner`'s.
pub async fn delete(client: &Client, keys: &[ObjectKey], owner: &str) -> Result<(), ApiError> {
    for key in keys {
        let resource = Resource::known(key.kind.clone(), "v1", &format!("{}s", key.kind.kind.to_lowercase()), false);
        let Some(reply) = client.get(&resource, key, View::Metadata).await? else { continue };
        let metadata = &reply.parse::<Value>()?["metadata"];
        let is_kept = names::says_keep(|name| metadata["annotations"][name].as_str());
        if metadata["labels"][names::OWNER_NAME_LABEL] == owner && !is_kept {
            let same = Precondition { uid: string(&metadata["uid"]), resource_version: None };
            client.delete(&resource, key, Some(same), "Background").await.map_err(|error| error.context(key))?;
        }
    }
    Ok(())
}
