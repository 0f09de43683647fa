//! One label-selected watch for each kind in use, shared by all owners.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, Mutex, Weak};

use serde_json::Value;

use super::fields::Managers;
use super::health;
use super::live::Live;
use crate::api::kinds::NAMESPACE;
use crate::api::{GroupKind, ObjectKey};
use crate::cluster::{ApiError, Cluster, EventHandler, Name, Query, Reflector, Signals, Topic, View, parse};
use crate::json::string;
use crate::task::{Wake, lock};

pub const OWNED: &str = "core.rukpak.io/owner-kind=BundleDeployment";

pub type KindWatch = Reflector<Owned>;

pub struct Watches {
    cluster: Cluster,
    shared: Arc<Registry>,
    namespaces: Reflector<Namespaces>,
    autoscalers: Reflector<Autoscalers>,
}

#[derive(Default)]
struct Registry {
    managers: Managers,
    kinds: Mutex<HashMap<GroupKind, Weak<KindWatch>>>,
    owners: Mutex<HashMap<String, Owner>>,
    /// How many autoscalers target each object.
    scaled: Mutex<HashMap<ObjectKey, usize>>,
}

struct Owner {
    wake: Wake,
    /// Jobs that were removed so soon after they ended that their owner may not have seen it.
    ended: Vec<(ObjectKey, Arc<Live>)>,
}

impl Registry {
    fn wake(&self, owner: &str) {
        lock(&self.owners).get(owner).inspect(|owner| owner.wake.notify_one());
    }
}

pub struct Owned {
    kind: GroupKind,
    shared: Arc<Registry>,
}

impl EventHandler for Owned {
    type Value = Live;

    fn read(&self, json: &[u8]) -> Result<Live, ApiError> {
        Live::read(&self.kind, json, &self.shared.managers)
    }

    fn changed(&self, name: &Name, old: Option<&Arc<Live>>, new: Option<&Arc<Live>>) {
        // Another manager may have changed a field that it took over earlier, which shows in nothing but the version.
        if old.zip(new).is_some_and(|(old, new)| new.other_manager.is_none() && old.looks_like(new)) {
            return;
        }
        if let (Some(last), None) = (old.filter(|old| old.ended), new)
            && let Some(owner) = lock(&self.shared.owners).get_mut(&*last.owner)
        {
            owner.ended.push((name.key(&self.kind), last.clone()));
        }
        old.into_iter().chain(new).for_each(|live| self.shared.wake(&live.owner));
    }

    fn state_changed(&self) {
        lock(&self.shared.owners).values().for_each(|owner| owner.wake.notify_one());
    }
}

struct Namespaces(Arc<Signals>);

impl EventHandler for Namespaces {
    /// Whether it is being deleted.
    type Value = bool;

    fn read(&self, json: &[u8]) -> Result<bool, ApiError> {
        Ok(parse::<Value>(json)?["metadata"]["deletionTimestamp"].is_string())
    }

    fn changed(&self, name: &Name, _: Option<&Arc<bool>>, _: Option<&Arc<bool>>) {
        self.0.publish(&Topic::Namespace(name.parts().1.into()));
    }
}

struct Autoscalers(Arc<Registry>);

impl EventHandler for Autoscalers {
    type Value = ObjectKey;

    fn read(&self, json: &[u8]) -> Result<ObjectKey, ApiError> {
        let autoscaler: Value = parse(json)?;
        let target = &autoscaler["spec"]["scaleTargetRef"];
        let group = string(&target["apiVersion"]).split_once('/').map_or("", |(group, _)| group);
        Ok(ObjectKey::new(
            (group, string(&target["kind"])),
            string(&autoscaler["metadata"]["namespace"]),
            string(&target["name"]),
        ))
    }

    fn changed(&self, _: &Name, old: Option<&Arc<ObjectKey>>, new: Option<&Arc<ObjectKey>>) {
        if old == new {
            return;
        }
        let mut scaled = lock(&self.0.scaled);
        if let Some(target) = new {
            *scaled.entry((**target).clone()).or_default() += 1;
        }
        let Some(target) = old else { return };
        if let Some(count) = scaled.remove(target).filter(|count| *count > 1) {
            scaled.insert((**target).clone(), count - 1);
        }
        drop(scaled);
        let watch = lock(&self.0.kinds).get(&target.kind).and_then(Weak::upgrade);
        watch.and_then(|watch| watch.get(&Name::of(target))).inspect(|live| self.0.wake(&live.owner));
    }
}

pub fn view_of(kind: &GroupKind) -> View {
    if health::depends_on_status(kind) { View::Full } else { View::Metadata }
}

impl Watches {
    pub fn start(cluster: &Cluster, managers: Managers) -> Self {
        let shared = Arc::new(Registry { managers, ..Registry::default() });
        let namespaces = Query::all(NAMESPACE, Some("v1"), View::Metadata);
        let autoscalers = Query::all(("autoscaling", "HorizontalPodAutoscaler"), Some("v2"), View::Full);
        Self {
            namespaces: Reflector::start(&cluster.watcher, namespaces, Namespaces(cluster.signals.clone())),
            autoscalers: Reflector::start(&cluster.watcher, autoscalers, Autoscalers(shared.clone())),
            cluster: cluster.clone(),
            shared,
        }
    }

    pub async fn synced(&self) {
        self.namespaces.synced().await;
        self.autoscalers.synced().await;
    }

    pub fn managers(&self) -> &Managers {
        &self.shared.managers
    }

    /// From now on, changes to the owner's objects notify `wake`.
    pub fn register(&self, owner: &str, wake: &Wake) {
        lock(&self.shared.owners).insert(owner.into(), Owner { wake: wake.clone(), ended: Vec::new() });
    }

    pub fn unregister(&self, owner: &str) {
        lock(&self.shared.owners).remove(owner);
    }

    pub fn take_ended(&self, owner: &str) -> Vec<(ObjectKey, Arc<Live>)> {
        lock(&self.shared.owners).get_mut(owner).map(|owner| std::mem::take(&mut owner.ended)).unwrap_or_default()
    }

    /// The watch lasts as long as someone holds it.
    pub fn of(&self, kind: &GroupKind, version: Option<&str>) -> Arc<KindWatch> {
        let mut kinds = lock(&self.shared.kinds);
        kinds.get(kind).and_then(Weak::upgrade).unwrap_or_else(|| {
            let query = Query { selector: OWNED, ..Query::all(kind.clone(), version, view_of(kind)) };
            let watch = Arc::new(Reflector::start(
                &self.cluster.watcher,
                query,
                Owned { kind: kind.clone(), shared: self.shared.clone() },
            ));
            kinds.retain(|_, watch| watch.strong_count() > 0);
            kinds.insert(kind.clone(), Arc::downgrade(&watch));
            watch
        })
    }

    /// True only if the namespace is known to exist and to accept objects.
    pub fn has_namespace(&self, name: &str) -> bool {
        self.namespaces.get(&Name::new("", name)).is_some_and(|terminating| !*terminating)
    }

    pub fn is_autoscaled(&self, key: &ObjectKey) -> bool {
        lock(&self.shared.scaled).contains_key(key)
    }
}

/// The watches that one owner uses.
#[derive(Clone, Default)]
pub struct Caches(HashMap<GroupKind, Arc<KindWatch>>);

impl Caches {
    pub fn new<'a>(watches: &Watches, kinds: impl IntoIterator<Item = (&'a GroupKind, Option<&'a str>)>) -> Self {
        let mut caches = HashMap::new();
        for (kind, version) in kinds {
            if !caches.contains_key(kind) {
                caches.insert(kind.clone(), watches.of(kind, version));
            }
        }
        Self(caches)
    }

    pub fn keep(&mut self, others: &Self) {
        self.0.extend(others.0.clone());
    }

    pub fn watch(&self, kind: &GroupKind) -> Option<&Arc<KindWatch>> {
        self.0.get(kind)
    }

    pub fn get(&self, key: &ObjectKey) -> Option<Arc<Live>> {
        self.0.get(&key.kind)?.get(&Name::of(key))
    }

    /// Whether an object that the watch does not show is really absent, or unlabelled.
    pub fn is_complete(&self, kind: &GroupKind) -> bool {
        self.0.get(kind).is_some_and(|watch| watch.is_listed())
    }

    pub async fn synced(&self) {
        for watch in self.0.values() {
            watch.synced().await;
        }
    }

    /// Whether the state of some kind is unknown for a reason that has nothing to do with its objects.
    pub fn is_blind(&self) -> bool {
        self.0.values().any(|watch| watch.state().is_blind())
    }

    pub fn errors(&self) -> BTreeSet<String> {
        self.0
            .iter()
            .filter_map(|(kind, watch)| Some(format!("cannot watch {kind}: {}", watch.state().error?)))
            .collect()
    }
}
