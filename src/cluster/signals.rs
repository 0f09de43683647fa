//! Wakes whoever waits for something in the cluster that is not theirs.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use super::watch::{Header, Sink};
use super::{ApiError, Discovery, Name, Query, View, Watcher};
use crate::api::kinds::{API_SERVICE, CRD};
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
}

/// A subscription. Dropping it stops the watches that nobody else needs.
pub struct Subscription {
    listener: Arc<Listener>,
    _trigger_watches: Vec<Arc<Task>>,
}

struct Listener {
    fired: AtomicBool,
    wake: Wake,
}

impl Subscription {
    /// Whether a topic has changed since the last call.
    pub fn fired(&self) -> bool {
        self.listener.fired.swap(false, Ordering::AcqRel)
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

    pub fn subscribe<'a>(self: &Arc<Self>, topics: impl IntoIterator<Item = &'a Topic>, wake: &Wake) -> Subscription {
        let listener = Arc::new(Listener { fired: AtomicBool::new(false), wake: wake.clone() });
        let mut trigger_watches = Vec::new();
        for topic in topics {
            if let Topic::Kind(kind) | Topic::Object(ObjectKey { kind, .. }) = topic {
                trigger_watches.push(self.trigger_watch(kind));
            }
            let mut listeners = lock(&self.listeners);
            // Sweeping only when the table would grow keeps it bounded at a constant cost for each subscription.
            if listeners.len() == listeners.capacity() {
                listeners.retain(|_, list| list.iter().any(|listener| listener.strong_count() > 0));
            }
            let list = listeners.entry(topic.clone()).or_default();
            if list.len() == list.capacity() {
                list.retain(|listener| listener.strong_count() > 0);
            }
            list.push(Arc::downgrade(&listener));
        }
        Subscription { listener, _trigger_watches: trigger_watches }
    }

    pub fn publish(&self, topic: &Topic) {
        for listener in lock(&self.listeners).get(topic).into_iter().flatten().filter_map(Weak::upgrade) {
            listener.fired.store(true, Ordering::Release);
            listener.wake.notify_one();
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

    fn failing(&self, _: Option<&ApiError>) {}
}
