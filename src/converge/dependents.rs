//! The data that the garbage collector would delete with an object, found by following ownerReferences up from the data.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, OwnerReference};
use tokio::sync::Mutex;

use crate::api::kinds::{CLAIM, CRD, NAMESPACE, VOLUME};
use crate::api::{GroupKind, ObjectKey, names};
use crate::cluster::{self, ApiError, Cluster, List, View};
use crate::task::lock;

/// One scan serves all the deletions of a moment.
const FRESH: Duration = Duration::from_secs(2);
const PAGE: usize = 500;

/// An object that has owners.
pub struct Dependent {
    pub key: ObjectKey,
    pub uid: String,
    pub resource_version: String,
    pub owners: Vec<OwnerReference>,
    pub is_marked: bool,
}

#[derive(Default)]
pub struct Dependents {
    /// By the UID of each of their owners.
    by_owner: HashMap<String, Vec<Arc<Dependent>>>,
    /// The kinds of owner that could not be listed, so that nothing is known of their own owners.
    unlisted: Vec<(GroupKind, ApiError)>,
}

fn kind_and_version(owner: &OwnerReference) -> (GroupKind, &str) {
    let (group, version) = owner.api_version.rsplit_once('/').unwrap_or(("", &owner.api_version));
    (GroupKind::new(group, &owner.kind), version)
}

impl Dependent {
    fn of(key: ObjectKey, metadata: ObjectMeta) -> Option<Self> {
        let owners = metadata.owner_references.filter(|owners| !owners.is_empty())?;
        // The claim of a generic ephemeral volume is named after its pod, and is meant to go with it.
        let is_scratch_of = |owner: &OwnerReference| {
            owner.kind == "Pod" && owner.controller == Some(true) && key.name.starts_with(&format!("{}-", owner.name))
        };
        if key.kind.holds_data() && (metadata.deletion_timestamp.is_some() || owners.iter().any(is_scratch_of)) {
            return None;
        }
        let is_marked = names::says_keep(|name| metadata.annotations.as_ref()?.get(name).map(String::as_str));
        Some(Self { key, uid: metadata.uid?, resource_version: metadata.resource_version?, owners, is_marked })
    }
}

impl Dependents {
    fn add(&mut self, dependent: Dependent) {
        let dependent = Arc::new(dependent);
        dependent
            .owners
            .iter()
            .for_each(|owner| self.by_owner.entry(owner.uid.clone()).or_default().push(dependent.clone()));
    }

    /// What an object owns, directly or through others, as far as that leads to data.
    pub fn below(&self, uid: &str) -> Vec<&Dependent> {
        let (mut found, mut seen, mut open) = (Vec::new(), HashSet::new(), vec![uid]);
        while let Some(uid) = open.pop() {
            for dependent in
                self.by_owner.get(uid).into_iter().flatten().filter(|dependent| seen.insert(&dependent.uid))
            {
                found.push(&**dependent);
                open.push(&dependent.uid);
            }
        }
        found
    }

    pub fn data_below(&self, uid: &str) -> impl Iterator<Item = &Dependent> {
        self.below(uid).into_iter().filter(|dependent| dependent.key.kind.holds_data())
    }

    /// Some data whose owners could not be followed to the top, with the kind at which that ended, and why.
    pub fn untraced(&self, counts: impl Fn(&Dependent) -> bool) -> Option<(&Dependent, &GroupKind, &ApiError)> {
        self.unlisted.iter().find_map(|(kind, error)| {
            let owners = self.by_owner.values().flatten().flat_map(|dependent| &dependent.owners);
            let of_kind = owners.filter(|owner| kind_and_version(owner).0 == *kind);
            let data = of_kind.flat_map(|owner| self.data_below(&owner.uid)).filter(|data| counts(data));
            Some((data.min_by_key(|data| &data.key)?, kind, error))
        })
    }

    /// Whether the object with this key owns data, or did before it was deleted.
    pub fn is_owner_of_data(&self, key: &ObjectKey) -> bool {
        let near = |dependent: &&Arc<Dependent>| key.namespace.is_empty() || dependent.key.namespace == key.namespace;
        let mut owners = self.by_owner.values().flatten().filter(near).flat_map(|dependent| &dependent.owners);
        owners.any(|it| it.name == key.name && it.kind == key.kind.kind && self.data_below(&it.uid).next().is_some())
    }
}

/// One owner's latest scan of each namespace. The empty name stands for the whole cluster.
#[derive(Default)]
pub struct DependentScans(Mutex<HashMap<String, (Instant, Arc<Dependents>)>>);

impl DependentScans {
    /// What objects of a namespace can own, or with the empty name what cluster-scoped ones can.
    pub async fn of(&self, scanner: &Scanner, cluster: &Cluster, namespace: &str) -> Result<Arc<Dependents>, ApiError> {
        let (asked, mut scans) = (Instant::now(), self.0.lock().await);
        scans.retain(|_, (ended, _)| asked < *ended + FRESH);
        if let Some((_, dependents)) = scans.get(namespace).or(scans.get("")) {
            return Ok(dependents.clone());
        }
        let dependents = scanner.scan(cluster, namespace).await?;
        scans.insert(namespace.into(), (Instant::now(), dependents.clone()));
        Ok(dependents)
    }

    pub async fn forget(&self) {
        self.0.lock().await.clear();
    }
}

type Queue = Mutex<Option<(Instant, Arc<Dependents>)>>;

/// Lets the owners that wait for a scan at the same time share one.
#[derive(Default)]
pub struct Scanner(std::sync::Mutex<HashMap<String, Weak<Queue>>>);

impl Scanner {
    /// Never one that began before the call, since that could miss a claim which exists already.
    async fn scan(&self, cluster: &Cluster, namespace: &str) -> Result<Arc<Dependents>, ApiError> {
        let (asked, queue) = (Instant::now(), self.queue(namespace));
        let mut last = queue.lock().await;
        if let Some((_, dependents)) = last.as_ref().filter(|(began, _)| *began >= asked) {
            return Ok(dependents.clone());
        }
        let (began, dependents) = (Instant::now(), Arc::new(scan(cluster, namespace).await?));
        *last = Some((began, dependents.clone()));
        Ok(dependents)
    }

    fn queue(&self, namespace: &str) -> Arc<Queue> {
        let mut queues = lock(&self.0);
        queues.retain(|_, queue| queue.strong_count() > 0);
        let queue = queues.get(namespace).and_then(Weak::upgrade).unwrap_or_default();
        queues.insert(namespace.into(), Arc::downgrade(&queue));
        queue
    }
}

/// Lists the kinds of data, then the kinds of their owners, and so on. With the controller's rights: an account cannot
/// be asked to list every kind.
async fn scan(cluster: &Cluster, namespace: &str) -> Result<Dependents, ApiError> {
    let data = if namespace.is_empty() { &[CLAIM, VOLUME, NAMESPACE, CRD][..] } else { &[CLAIM] };
    let mut open: Vec<_> = data.iter().map(|kind| (GroupKind::from(*kind), "v1".to_owned())).collect();
    let (mut dependents, mut seen) = (Dependents::default(), BTreeSet::from_iter(open.iter().map(|it| it.0.clone())));
    while let Some((kind, version)) = open.pop() {
        let found = match list(cluster, &kind, &version, namespace).await {
            Err(error) if !kind.is_built_in() && !error.is_unanswered() => {
                dependents.unlisted.push((kind, error));
                continue;
            }
            found => found?,
        };
        for dependent in found {
            for owner in &dependent.owners {
                let (kind, version) = kind_and_version(owner);
                open.extend(seen.insert(kind.clone()).then(|| (kind, version.into())));
            }
            dependents.add(dependent);
        }
    }
    Ok(dependents)
}

async fn list(cluster: &Cluster, kind: &GroupKind, version: &str, namespace: &str) -> Result<Vec<Dependent>, ApiError> {
    let resource = cluster.discovery.resolve_any(kind, Some(version)).await?;
    let Some(resource) = resource.filter(|resource| resource.namespaced || namespace.is_empty()) else {
        return Ok(Vec::new());
    };
    let read = |json: &[u8]| {
        let metadata = cluster::metadata_of(json).ok()?;
        Dependent::of(
            resource.key(metadata.namespace.as_deref().unwrap_or_default(), metadata.name.as_ref()?),
            metadata,
        )
    };
    List::new(&resource, View::Metadata, PAGE).within(namespace).all(&cluster.client, read).await
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::api::kinds::{POD, STATEFUL_SET};

    #[test]
    fn data_is_found_through_other_objects_and_scratch_space_is_none() {
        let mut dependents = Dependents::default();
        for (kind, name, owner_kind, owner) in [
            (CLAIM, "data", "StatefulSet", "set"),
            (STATEFUL_SET, "set", "Database", "db"),
            (CLAIM, "pod-scratch", "Pod", "pod"),
            (POD, "pod", "Cache", "cache"),
            (POD, "loop", "Pod", "loop"),
        ] {
            let owners = json!([{"kind": owner_kind, "name": owner, "uid": owner, "controller": true}]);
            let metadata =
                serde_json::from_value(json!({"uid": name, "resourceVersion": "1", "ownerReferences": owners}));
            Dependent::of(ObjectKey::new(kind, "n", name), metadata.unwrap())
                .into_iter()
                .for_each(|it| dependents.add(it));
        }
        for (kind, hides_data) in [("Cache", false), ("Database", true)] {
            dependents.unlisted = vec![(GroupKind::new("", kind), ApiError::NotYet("down".into()))];
            assert_eq!(dependents.untraced(|_| true).is_some(), hides_data);
            assert!(dependents.untraced(|data| data.is_marked).is_none());
        }
        assert_eq!(["db", "set", "cache", "loop"].map(|uid| dependents.data_below(uid).count()), [1, 1, 0, 0]);
        let owns = |(kind, namespace, name)| dependents.is_owner_of_data(&ObjectKey::new(("", kind), namespace, name));
        let asked = [("Database", "n", "db"), ("Database", "other", "db"), ("Cache", "n", "cache")];
        assert_eq!(asked.map(owns), [true, false, false]);
    }
}
