//! Finds and removes the ownerReferences that rukpak put on the objects of a BundleDeployment.

use std::collections::HashMap;
use std::time::Duration;

use futures::StreamExt;
use serde_json::{Value, json};
use tokio::sync::Mutex;
use tokio::time::Instant;

use crate::api::{ObjectKey, names};
use crate::cluster::{ApiError, Apply, Client, Cluster, List, Resource, View, parse};
use crate::converge::OWNED;
use crate::json::{items, string};

/// All of rukpak's BundleDeployments are met at once, and one scan serves them all.
const FRESH: Duration = Duration::from_secs(2);
const CONFLICT_TRIES: usize = 5;

/// An object that the garbage collector would delete with its BundleDeployment.
#[derive(Clone)]
pub struct Dependent {
    pub key: ObjectKey,
    /// It can hold data, or is marked to be kept.
    pub holds_data: bool,
    path: String,
}

#[derive(Clone, Default)]
pub struct Dependents {
    pub found: Vec<Dependent>,
    /// Why there may be more, among kinds that are not Kubernetes' own.
    pub gap: Option<ApiError>,
}

struct Scan {
    ended: Instant,
    by_owner: HashMap<String, Vec<Dependent>>,
    gap: Option<ApiError>,
}

#[derive(Default)]
pub struct DependentScan(Mutex<Option<Scan>>);

impl DependentScan {
    /// The objects that refer to the BundleDeployment with this UID.
    pub async fn of(&self, cluster: &Cluster, uid: &str) -> Result<Dependents, ApiError> {
        let asked = Instant::now();
        let mut last = self.0.lock().await;
        let scan = match last.take().filter(|scan| asked < scan.ended + FRESH) {
            Some(scan) => last.insert(scan),
            None => last.insert(scan(cluster).await?),
        };
        Ok(Dependents { found: scan.by_owner.get(uid).cloned().unwrap_or_default(), gap: scan.gap.clone() })
    }
}

async fn scan(cluster: &Cluster) -> Result<Scan, ApiError> {
    let (resources, errors) = cluster.discovery.everything().await?;
    // Every cluster serves namespaces, CRDs, volumes and claims.
    if resources.iter().filter(|resource| resource.kind.holds_data()).count() < 4 {
        return Err(errors.into_iter().next().unwrap_or_else(|| ApiError::NotYet("discovery is incomplete".into())));
    }
    let (mut by_owner, mut gap) = (HashMap::<_, Vec<_>>::new(), errors.into_iter().next());
    let lists: Vec<_> =
        resources.iter().map(|resource| async move { (resource, list(&cluster.client, resource).await) }).collect();
    let mut lists = cluster.client.width().buffered(lists);
    while let Some((resource, outcome)) = lists.next().await {
        match outcome {
            Ok(found) => {
                found.into_iter().for_each(|(uid, dependent)| by_owner.entry(uid).or_default().push(dependent))
            }
            Err(error) => {
                let error = error.context(format!("cannot list {}", resource.kind));
                if resource.kind.is_built_in() {
                    return Err(error);
                }
                gap = Some(error);
            }
        }
    }
    Ok(Scan { ended: Instant::now(), by_owner, gap })
}

async fn list(client: &Client, resource: &Resource) -> Result<Vec<(String, Dependent)>, ApiError> {
    let read = |json: &[u8]| {
        let metadata = &parse::<Value>(json).ok()?["metadata"];
        let owner = items(&metadata["ownerReferences"]).find(|owner| owner["kind"] == names::OWNER_KIND)?;
        let key = resource.key(string(&metadata["namespace"]), string(&metadata["name"]));
        let holds_data = key.kind.holds_data() || names::says_keep(|name| metadata["annotations"][name].as_str());
        Some((string(&owner["uid"]).to_owned(), Dependent { path: resource.path(&key), key, holds_data }))
    };
    List::new(resource, View::Metadata, 250).labelled(OWNED).all(client, read).await
}

/// A failure on one object does not stop the others.
pub async fn orphan_all(client: &Client, dependents: &[Dependent], uid: &str) -> Result<(), ApiError> {
    let patches: Vec<_> = dependents.iter().map(|dependent| orphan(client, dependent, uid)).collect();
    let outcomes: Vec<_> = client.width().buffered(patches).collect().await;
    outcomes.into_iter().collect()
}

async fn orphan(client: &Client, Dependent { key, path, .. }: &Dependent, uid: &str) -> Result<(), ApiError> {
    let mut tries = 0;
    loop {
        let Some(object) = client.get_path::<Value>(path.clone()).await? else { return Ok(()) };
        let metadata = &object["metadata"];
        let (ours, others): (Vec<_>, Vec<_>) =
            items(&metadata["ownerReferences"]).partition(|owner| owner["uid"] == uid);
        if ours.is_empty() {
            return Ok(());
        }
        let patch = json!({"metadata": {"resourceVersion": metadata["resourceVersion"], "ownerReferences": others}});
        tries += 1;
        match client.patch(path.clone(), &patch, Apply::write(View::Metadata)).await {
            Err(error) if error.is_conflict() && tries < CONFLICT_TRIES => {}
            Err(error) if !error.is_not_found() => {
                return Err(error.context(key));
            }
            _ => return Ok(()),
        }
    }
}
