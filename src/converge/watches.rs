//! One label-selected watch for each kind in use, shared by all owners.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, Mutex, OnceLock, Weak};

use serde_json::Value;

use super::fields::Managers;
use super::health::{self, Judged, Reliance};
use super::health_rule::Rules;
use super::live::Live;
use super::neighbours::{Neighbours, Surroundings};
use super::owners::Owners;
use super::rulebook::{RULES_LABEL, RuleMaps, Rulebook};
use super::verdicts::{Evaluator, Verdicts};
use super::wakes::Wakes;
use crate::api::kinds::{CONFIG_MAP, CRD, NAMESPACE};
use crate::api::{GroupKind, HealthRule, ObjectKey};
use crate::cluster::{ApiError, Cluster, EventHandler, Name, Query, Reflector, Signals, Topic, View, parse};
use crate::json::string;
use crate::task::{Wake, lock};

pub const OWNED: &str = "core.rukpak.io/owner-kind=BundleDeployment";

pub type KindWatch = Reflector<Owned>;

type KindInVersion = (GroupKind, Option<String>);

pub struct Watches {
    cluster: Cluster,
    shared: Arc<Registry>,
    namespaces: Reflector<Namespaces>,
    /// Started by the first chart that uses a CRD which is nobody's.
    crds: OnceLock<Reflector<Crds>>,
    autoscalers: Reflector<Autoscalers>,
    book: Arc<Rulebook>,
    rule_maps: Arc<Reflector<RuleMaps>>,
    verdicts: Mutex<HashMap<KindInVersion, Weak<Verdicts>>>,
}

struct Registry {
    managers: Managers,
    kinds: Mutex<HashMap<GroupKind, Weak<KindWatch>>>,
    wakes: Arc<Wakes>,
    owners: Arc<dyn Owners>,
    neighbours: Neighbours,
    /// How many autoscalers target each object.
    scaled: Mutex<HashMap<ObjectKey, usize>>,
}

impl Registry {
    fn wake_sharers(&self, key: &ObjectKey) {
        if key.is_shareable() {
            self.owners.sharers("", key).iter().for_each(|copy| self.wakes.wake(&copy.revision.owner));
        }
    }
}

pub struct Owned {
    kind: GroupKind,
    shared: Arc<Registry>,
    /// For the few objects whose health depends on others.
    surroundings: Mutex<HashMap<Name, Surroundings>>,
}

impl EventHandler for Owned {
    type Value = Live;

    fn read(&self, json: &[u8]) -> Result<Live, ApiError> {
        Live::read(&self.kind, json, &self.shared.managers)
    }

    fn changed(&self, name: &Name, old: Option<&Arc<Live>>, new: Option<&Arc<Live>>) {
        match new.and_then(|live| self.shared.neighbours.around(name, live)) {
            Some(surroundings) => lock(&self.surroundings).insert(name.clone(), surroundings),
            None => lock(&self.surroundings).remove(name),
        };
        // Another manager may have changed a field that it took over earlier, which shows in nothing but the version.
        if old.zip(new).is_some_and(|(old, new)| new.other_manager.is_none() && old.looks_like(new)) {
            return;
        }
        if let (Some(last), None) = (old.filter(|old| old.ended), new) {
            self.shared.wakes.add_ended(name.key(&self.kind), last);
        }
        old.into_iter().chain(new).for_each(|live| self.shared.wakes.wake(&live.owner));
        self.shared.wake_sharers(&name.key(&self.kind));
    }

    fn state_changed(&self) {
        self.shared.wakes.wake_all();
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

struct Crds(Arc<Registry>);

impl EventHandler for Crds {
    type Value = ();

    fn read(&self, _: &[u8]) -> Result<(), ApiError> {
        Ok(())
    }

    fn changed(&self, name: &Name, _: Option<&Arc<()>>, _: Option<&Arc<()>>) {
        self.0.wake_sharers(&name.key(&CRD.into()));
    }

    fn state_changed(&self) {
        self.0.wakes.wake_all();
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
        watch.and_then(|watch| watch.get(&Name::of(target))).inspect(|live| self.0.wakes.wake(&live.owner));
    }
}

pub fn view_of(kind: &GroupKind) -> View {
    if health::depends_on_status(kind) { View::Full } else { View::Metadata }
}

impl Watches {
    pub fn start(cluster: &Cluster, owners: Arc<dyn Owners>, managers: Managers, system_namespace: &str) -> Self {
        let (wakes, book, kinds, scaled): (Arc<Wakes>, Arc<Rulebook>, _, _) = Default::default();
        let rule_maps = RuleMaps { book: book.clone(), wakes: wakes.clone(), signals: cluster.signals.clone() };
        let config_maps = Query::all(CONFIG_MAP, Some("v1"), View::Full);
        let config_maps = Query { namespace: system_namespace.into(), selector: RULES_LABEL, ..config_maps };
        let neighbours = Neighbours::new(&cluster.watcher, &wakes);
        let shared = Arc::new(Registry { managers, kinds, wakes, owners, neighbours, scaled });
        let namespaces = Query::all(NAMESPACE, Some("v1"), View::Metadata);
        let autoscalers = Query::all(("autoscaling", "HorizontalPodAutoscaler"), Some("v2"), View::Full);
        Self {
            namespaces: Reflector::start(&cluster.watcher, namespaces, Namespaces(cluster.signals.clone())),
            autoscalers: Reflector::start(&cluster.watcher, autoscalers, Autoscalers(shared.clone())),
            rule_maps: Arc::new(Reflector::start(&cluster.watcher, config_maps, rule_maps)),
            crds: OnceLock::new(),
            verdicts: Mutex::default(),
            book,
            cluster: cluster.clone(),
            shared,
        }
    }

    pub async fn synced(&self) {
        self.namespaces.synced().await;
        self.autoscalers.synced().await;
        self.rule_maps.synced().await;
    }

    pub fn managers(&self) -> &Managers {
        &self.shared.managers
    }

    /// From now on, changes to the owner's objects notify `wake`.
    pub fn register(&self, owner: &str, wake: &Wake) {
        self.shared.wakes.register(owner, wake);
    }

    pub fn unregister(&self, owner: &str) {
        self.shared.wakes.unregister(owner);
        self.book.set(owner, &[]);
    }

    pub fn take_ended(&self, owner: &str) -> Vec<(ObjectKey, Arc<Live>)> {
        self.shared.wakes.take_ended(owner)
    }

    /// Returns all rules for the owner's objects, the cluster's among them.
    pub fn set_health_rules(&self, owner: &str, written: &[HealthRule]) -> Rules {
        self.book.set(owner, written);
        self.book.of(owner)
    }

    /// A rule is written for one version of a kind, so each version has verdicts of its own.
    fn verdicts(&self, kind: &GroupKind, version: Option<&str>) -> Arc<Verdicts> {
        let (mut all, key) = (lock(&self.verdicts), (kind.clone(), version.map(String::from)));
        all.get(&key).and_then(Weak::upgrade).unwrap_or_else(|| {
            let query = Query { selector: OWNED, ..Query::all(kind.clone(), version, View::Full) };
            let evaluator = Evaluator { kind: kind.clone(), book: self.book.clone(), wakes: self.shared.wakes.clone() };
            let verdicts = Arc::new(Verdicts::new(&self.cluster.watcher, query, evaluator));
            all.retain(|_, verdicts| verdicts.strong_count() > 0);
            all.insert(key, Arc::downgrade(&verdicts));
            verdicts
        })
    }

    /// The watch lasts as long as someone holds it.
    pub fn of(&self, kind: &GroupKind, version: Option<&str>) -> Arc<KindWatch> {
        let mut kinds = lock(&self.shared.kinds);
        kinds.get(kind).and_then(Weak::upgrade).unwrap_or_else(|| {
            let query = Query { selector: OWNED, ..Query::all(kind.clone(), version, view_of(kind)) };
            let watch = Arc::new(Reflector::start(
                &self.cluster.watcher,
                query,
                Owned { kind: kind.clone(), shared: self.shared.clone(), surroundings: Mutex::default() },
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

    /// Whether a CRD exists, labelled or not. `None` until that is known.
    pub fn has_crd(&self, name: &str) -> Option<bool> {
        let query = || Query::all(CRD, Some("v1"), View::Metadata);
        let crds =
            self.crds.get_or_init(|| Reflector::start(&self.cluster.watcher, query(), Crds(self.shared.clone())));
        crds.is_listed().then(|| crds.get(&Name::new("", name)).is_some())
    }

    pub fn is_autoscaled(&self, key: &ObjectKey) -> bool {
        lock(&self.shared.scaled).contains_key(key)
    }
}

/// The watches that one owner uses.
#[derive(Clone, Default)]
pub struct Caches {
    kinds: HashMap<GroupKind, Cache>,
    book: Arc<Rulebook>,
    rule_maps: Option<Arc<Reflector<RuleMaps>>>,
}

#[derive(Clone)]
struct Cache {
    watch: Arc<KindWatch>,
    verdicts: Arc<Verdicts>,
}

impl Cache {
    /// A kind that came about at run time may have turned out to be cluster-scoped.
    fn find(&self, key: &ObjectKey) -> Option<(Name, Arc<Live>)> {
        let under = |name: Name| self.watch.get(&name).map(|live| (name, live));
        under(Name::of(key)).or_else(|| (!key.kind.is_built_in()).then(|| under(Name::new("", &key.name)))?)
    }

    /// Waits for what [`Caches::health`] needs, too, so that a restart or a new rule does not show as a spell of ill health.
    async fn synced(&self, kind: &GroupKind, book: &Rulebook) {
        self.watch.synced().await;
        let around = Vec::from_iter(lock(&self.watch.handler().surroundings).values().cloned());
        for surroundings in around {
            surroundings.synced().await;
        }
        if !book.may_cover(kind) {
            return self.verdicts.stop();
        }
        if !self.verdicts.is_up_to_date() {
            for name in self.watch.matching(|_| true) {
                let rules = self.watch.get(&name).map(|live| book.of(&live.owner)).unwrap_or_default();
                rules.rule_for(&name.key(kind)).and_then(|rule| self.verdicts.find(&name, rule));
            }
        }
        self.verdicts.synced().await;
    }
}

impl Caches {
    pub fn new<'a>(watches: &Watches, kinds: impl IntoIterator<Item = (&'a GroupKind, Option<&'a str>)>) -> Self {
        let mut caches = HashMap::new();
        for (kind, version) in kinds {
            if !caches.contains_key(kind) {
                let cache = Cache { watch: watches.of(kind, version), verdicts: watches.verdicts(kind, version) };
                caches.insert(kind.clone(), cache);
            }
        }
        Self { kinds: caches, book: watches.book.clone(), rule_maps: Some(watches.rule_maps.clone()) }
    }

    pub fn keep(&mut self, others: &Self) {
        self.kinds.extend(others.kinds.clone());
    }

    pub fn watch(&self, kind: &GroupKind) -> Option<&Arc<KindWatch>> {
        self.kinds.get(kind).map(|cache| &cache.watch)
    }

    pub fn get(&self, key: &ObjectKey) -> Option<Arc<Live>> {
        self.kinds.get(&key.kind)?.find(key).map(|(_, live)| live)
    }

    /// By the first rule that covers the object; else by davit's own test, and by the objects that it relies on.
    pub fn health(&self, key: &ObjectKey, live: &Live) -> Judged {
        let rules = self.book.of(&live.owner);
        let judged = || {
            let cache = self.kinds.get(&key.kind).filter(|_| !rules.is_empty() || live.relies_on.is_some())?;
            let (name, _) = cache.find(key)?;
            let by_rule = rules.rule_for(&name.key(&key.kind)).and_then(|rule| cache.verdicts.judge(&name, live, rule));
            by_rule.or_else(|| {
                let surroundings = lock(&cache.watch.handler().surroundings).get(&name).cloned()?;
                // The watch of all Services may not have seen one that davit has just created.
                let is_ours = matches!(live.relies_on.as_deref()?, Reliance::Conversion(it) if self.get(it).is_some());
                (!is_ours).then(|| surroundings.judge(live))
            })
        };
        judged().unwrap_or_else(|| live.health.clone().into())
    }

    /// Whether an object that the watch does not show is really absent, or unlabelled.
    pub fn is_complete(&self, kind: &GroupKind) -> bool {
        self.watch(kind).is_some_and(|watch| watch.is_listed())
    }

    pub async fn synced(&self) {
        for (kind, cache) in &self.kinds {
            cache.synced(kind, &self.book).await;
        }
    }

    /// Whether the state of some kind is unknown for a reason that has nothing to do with its objects.
    pub fn is_blind(&self) -> bool {
        self.kinds
            .iter()
            .map(|(kind, cache)| (kind, cache.watch.state()))
            .any(|(kind, state)| state.is_blind() || (kind.is_built_in() && state.error.is_some()))
    }

    pub fn errors(&self) -> BTreeSet<String> {
        let of_kind = |(kind, cache): (&GroupKind, &Cache)| {
            let error = cache.watch.state().error.or_else(|| cache.verdicts.state()?.error)?;
            Some(format!("cannot watch {kind}: {error}"))
        };
        let unread = self.rule_maps.iter().map(|maps| maps.state()).filter(|state| !state.listed);
        let of_rules = unread.filter_map(|state| Some(format!("cannot read the health rules: {}", state.error?)));
        self.kinds.iter().filter_map(of_kind).chain(of_rules).collect()
    }
}
