//! Wakes a worker when something that it waits for changes, other than its own objects.

use std::collections::{BTreeSet, HashMap};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use super::watch::{Header, Sink};
use super::{ApiError, Discovery, Name, Query, View, Watcher};
use crate::api::kinds::{API_SERVICE, CLUSTER_ROLE, CLUSTER_ROLE_BINDING, CRD, ROLE, ROLE_BINDING};
use crate::api::{GroupKind, ObjectKey};
use crate::task::{Task, Wake, lock};

/// Discovery follows a changed CRD a moment later, and each API server at its own pace.
const DISCOVERY_LAGS_MS: [u64; 5] = [0, 100, 400, 1500, 6000];

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Topic {
    /// The kinds that an API group serves.
    Group(String),
    /// Any object of a kind.
    Kind(GroupKind),
    Object(ObjectKey),
    Namespace(String),
    /// A Secret in the system namespace.
    SystemSecret(String),
    /// A ConfigMap in the system namespace.
    SystemConfigMap(String),
    /// The loss or the arrival of something stored for a BundleDeployment.
    Stored(String),
    /// What a BundleDeployment provides, or whether it is ready.
    Deployment(String),
    /// What any BundleDeployment provides or requires.
    Fleet,
    /// A BundleDeployment that was edited has found out what it asks for now.
    Decided,
}

impl Topic {
    /// Whatever can change who may do what.
    pub fn rights() -> [Self; 4] {
        [ROLE, ROLE_BINDING, CLUSTER_ROLE, CLUSTER_ROLE_BINDING].map(|kind| Self::Kind(kind.into()))
    }
}

/// One worker's topics. Dropping a topic stops the watch behind it, unless another subscription needs that too.
pub struct Subscription {
    signals: Arc<Signals>,
    inbox: Arc<Inbox>,
    /// Sorted by topic.
    topics: Vec<(Topic, Arc<Listener>, Option<Arc<Task>>)>,
}

struct Inbox {
    fired: Mutex<BTreeSet<Topic>>,
    wake: Wake,
}

struct Listener(Arc<Inbox>);

impl Subscription {
    /// Subscribes to exactly these. A topic that stays misses no change meanwhile.
    pub fn set(&mut self, topics: BTreeSet<Topic>) {
        if self.topics.iter().map(|(topic, ..)| topic).eq(&topics) {
            return;
        }
        let subscribe = |topic: Topic| match self.topics.binary_search_by(|(known, ..)| known.cmp(&topic)) {
            Ok(index) => self.topics[index].clone(),
            Err(_) => {
                let listener = Arc::new(Listener(self.inbox.clone()));
                let watch = self.signals.listen(&topic, &listener);
                (topic, listener, watch)
            }
        };
        self.topics = topics.into_iter().map(subscribe).collect();
    }

    /// The topics that have changed since the last call.
    pub fn take_fired(&self) -> BTreeSet<Topic> {
        std::mem::take(&mut lock(&self.inbox.fired))
    }
}

pub struct Signals {
    watcher: Watcher,
    discovery: Arc<Discovery>,
    listeners: Mutex<HashMap<Topic, Vec<Weak<Listener>>>>,
    trigger_watches: Mutex<HashMap<GroupKind, Weak<Task>>>,
    permanent: Mutex<Vec<Arc<Task>>>,
    settling: Mutex<HashMap<String, Task>>,
}

impl Signals {
    pub(super) fn start(watcher: Watcher, discovery: Arc<Discovery>) -> Arc<Self> {
        let signals = Arc::new(Self {
            watcher,
            discovery,
            listeners: Mutex::default(),
            trigger_watches: Mutex::default(),
            permanent: Mutex::default(),
            settling: Mutex::default(),
        });
        *lock(&signals.permanent) = [CRD, API_SERVICE].map(|kind| signals.trigger_watch(&kind.into())).into();
        signals
    }

    pub fn subscribe(self: &Arc<Self>, wake: &Wake) -> Subscription {
        let inbox = Arc::new(Inbox { fired: Mutex::default(), wake: wake.clone() });
        Subscription { signals: self.clone(), inbox, topics: Vec::new() }
    }

    /// Returns the watch that publishes the topic, if it takes one of its own.
    fn listen(self: &Arc<Self>, topic: &Topic, listener: &Arc<Listener>) -> Option<Arc<Task>> {
        let mut listeners = lock(&self.listeners);
        // Sweeping only when the table would grow keeps it bounded at a constant cost for each subscription.
        if listeners.len() == listeners.capacity() {
            listeners.retain(|_, list| list.iter().any(|listener| listener.strong_count() > 0));
        }
        let list = listeners.entry(topic.clone()).or_default();
        if list.len() == list.capacity() {
            list.retain(|listener| listener.strong_count() > 0);
        }
        list.push(Arc::downgrade(listener));
        drop(listeners);
        match topic {
            Topic::Kind(kind) | Topic::Object(ObjectKey { kind, .. }) => Some(self.trigger_watch(kind)),
            _ => None,
        }
    }

    pub fn publish(&self, topic: &Topic) {
        for listener in lock(&self.listeners).get(topic).into_iter().flatten().filter_map(Weak::upgrade) {
            lock(&listener.0.fired).insert(topic.clone());
            listener.0.wake.notify_one();
        }
    }

    /// A watch on all objects of a kind that keeps nothing.
    fn trigger_watch(self: &Arc<Self>, kind: &GroupKind) -> Arc<Task> {
        let mut trigger_watches = lock(&self.trigger_watches);
        if let Some(running) = trigger_watches.get(kind).and_then(Weak::upgrade) {
            return running;
        }
        let version = kind.is_built_in().then_some("v1");
        let query = Query::all(kind.clone(), version, View::Metadata);
        let sink = TriggerWatch { kind: kind.clone(), signals: Arc::downgrade(self), started: AtomicBool::new(false) };
        let watcher = self.watcher.clone();
        let task = Arc::new(Task::spawn(async move { watcher.run(query, &sink).await }));
        trigger_watches.insert(kind.clone(), Arc::downgrade(&task));
        task
    }

    fn group_changed(self: &Arc<Self>, group: &str) {
        let (signals, name) = (Arc::downgrade(self), group.to_owned());
        let settle = Task::spawn(async move {
            for lag in DISCOVERY_LAGS_MS {
                tokio::time::sleep(Duration::from_millis(lag)).await;
                let Some(signals) = signals.upgrade() else { return };
                signals.discovery.forget(&name);
                signals.publish(&Topic::Group(name.clone()));
            }
        });
        lock(&self.settling).insert(group.into(), settle);
    }
}

struct TriggerWatch {
    kind: GroupKind,
    signals: Weak<Signals>,
    started: AtomicBool,
}

impl Sink for TriggerWatch {
    type Item = Name;
    const LISTS: bool = false;

    fn read(&self, header: Header, _: &[u8]) -> Option<Name> {
        Some(header.name)
    }

    /// Events between two lists are lost. Holds are checked again by backoff, but discovery must not stay stale.
    fn listed(&self, _: Vec<Name>, _: &str) {
        let Some(signals) = self.signals.upgrade() else { return };
        if self.started.swap(true, Ordering::Relaxed) && self.kind.pair() == CRD {
            for group in signals.discovery.custom_groups() {
                signals.discovery.forget(&group);
                signals.publish(&Topic::Group(group));
            }
        }
    }

    fn event(&self, name: Name, _: bool) {
        let Some(signals) = self.signals.upgrade() else { return };
        // Both kinds are named `<something>.<group>`.
        if matches!(self.kind.pair(), CRD | API_SERVICE)
            && let Some((_, group)) = name.parts().1.split_once('.')
        {
            signals.group_changed(group);
        }
        signals.publish(&Topic::Object(name.key(&self.kind)));
        signals.publish(&Topic::Kind(self.kind.clone()));
    }

    fn failed(&self, _: &ApiError, _: bool) {}

    fn recovered(&self) {}
}
