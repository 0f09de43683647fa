//! A watched copy of one kind, with each object reduced to the little that its reader needs.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use tokio::sync::watch;

use super::watch::{Header, Sink};
use super::{ApiError, Name, Query, Watcher};
use crate::task::{Task, lock};

/// Reduces objects, and hears of their changes. It runs under the reflector's lock, and so must not read the reflector.
pub trait EventHandler: Send + Sync + 'static {
    type Value: Send + Sync + 'static;

    fn read(&self, json: &[u8]) -> Result<Self::Value, ApiError>;

    /// On a deletion, `old` is the object's last state.
    fn changed(&self, name: &Name, old: Option<&Arc<Self::Value>>, new: Option<&Arc<Self::Value>>);

    fn state_changed(&self) {}
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct WatchState {
    /// The reflector has held a complete list.
    pub listed: bool,
    /// The cluster has said that it does not serve the kind.
    pub unserved: bool,
    pub error: Option<String>,
    /// The last list or watch failed, and no bundle can be the cause, so the copy may be out of date.
    pub is_stale: bool,
}

impl WatchState {
    /// Whether the objects' state is unknown for a reason that has nothing to do with them.
    pub fn is_blind(&self) -> bool {
        self.is_stale || (!self.listed && self.error.is_none())
    }
}

pub struct Reflector<O: EventHandler> {
    shared: Arc<Store<O>>,
    _task: Task,
}

struct Store<O: EventHandler> {
    handler: O,
    objects: Mutex<Objects<O::Value>>,
    state: watch::Sender<WatchState>,
}

struct Objects<V> {
    by_name: BTreeMap<Name, (u64, Arc<V>)>,
    /// The watch has delivered everything up to this resource version.
    seen: u64,
}

struct Item<V> {
    name: Name,
    version: u64,
    value: Arc<V>,
}

/// The resource versions of one kind are ordered numbers. An aggregated API's may not be: those count as 0.
fn ordinal(resource_version: &str) -> u64 {
    resource_version.parse().unwrap_or(0)
}

impl<O: EventHandler> Reflector<O> {
    pub fn start(watcher: &Watcher, query: Query, handler: O) -> Self {
        let objects = Mutex::new(Objects { by_name: BTreeMap::new(), seen: 0 });
        let shared = Arc::new(Store { handler, objects, state: watch::Sender::default() });
        let (watcher, sink) = (watcher.clone(), shared.clone());
        Self { shared, _task: Task::spawn(async move { watcher.run(query, &*sink).await }) }
    }

    pub fn handler(&self) -> &O {
        &self.shared.handler
    }

    pub fn get(&self, name: &Name) -> Option<Arc<O::Value>> {
        lock(&self.shared.objects).by_name.get(name).map(|(_, value)| value.clone())
    }

    /// The objects of a namespace whose names start with `prefix`.
    pub fn starting_with(&self, namespace: &str, prefix: &str) -> Vec<(Name, Arc<O::Value>)> {
        let first = Name::new(namespace, prefix);
        let objects = lock(&self.shared.objects);
        let matching = objects.by_name.range(&first..).take_while(|(name, _)| name.0.starts_with(&*first.0));
        matching.map(|(name, (_, value))| (name.clone(), value.clone())).collect()
    }

    pub fn matching(&self, test: impl Fn(&O::Value) -> bool) -> Vec<Name> {
        lock(&self.shared.objects)
            .by_name
            .iter()
            .filter(|(_, (_, value))| test(value))
            .map(|(name, _)| name.clone())
            .collect()
    }

    pub fn is_listed(&self) -> bool {
        self.shared.state.borrow().listed
    }

    pub fn state(&self) -> WatchState {
        self.shared.state.borrow().clone()
    }

    /// Waits until there is a list, or a reason why there is none.
    pub async fn synced(&self) {
        let _ = self.shared.state.subscribe().wait_for(|state| state.listed || state.error.is_some()).await;
    }

    pub async fn listed(&self) {
        let _ = self.shared.state.subscribe().wait_for(|state| state.listed).await;
    }

    /// Stores the object in the reply to a write, so that the caller need not wait for the watch to catch up.
    pub fn insert_reply(&self, json: &[u8]) -> Result<Arc<O::Value>, ApiError> {
        let header = Header::read(json)?;
        let (version, value) = (ordinal(&header.resource_version), Arc::new(self.handler().read(json)?));
        let mut objects = lock(&self.shared.objects);
        // If the watch is past this reply, it may have seen the object's deletion too.
        if version == 0 || version > objects.seen {
            self.shared.put(&mut objects, Item { name: header.name, version, value: value.clone() });
        }
        Ok(value)
    }
}

impl<O: EventHandler> Store<O> {
    fn put(&self, objects: &mut Objects<O::Value>, item: Item<O::Value>) {
        if item.version != 0 && objects.by_name.get(&item.name).is_some_and(|(known, _)| *known >= item.version) {
            return;
        }
        let old = objects.by_name.insert(item.name.clone(), (item.version, item.value.clone()));
        self.handler.changed(&item.name, old.as_ref().map(|(_, value)| value), Some(&item.value));
    }

    fn set_state(&self, change: impl FnOnce(&mut WatchState)) {
        let changed = self.state.send_if_modified(|state| {
            let before = state.clone();
            change(state);
            *state != before
        });
        if changed {
            self.handler.state_changed();
        }
    }
}

impl<O: EventHandler> Sink for Store<O> {
    type Item = Item<O::Value>;
    const LISTS: bool = true;

    fn read(&self, header: Header, json: &[u8]) -> Option<Self::Item> {
        match self.handler.read(json) {
            Ok(value) => {
                Some(Item { name: header.name, version: ordinal(&header.resource_version), value: Arc::new(value) })
            }
            Err(error) => {
                tracing::warn!(object = ?header.name.0, %error, "cannot read a watched object");
                None
            }
        }
    }

    fn listed(&self, items: Vec<Self::Item>, resource_version: &str) {
        let version = ordinal(resource_version);
        let mut objects = lock(&self.objects);
        // A restored etcd starts again from lower versions, and then nothing known is newer than the list.
        let rewound = version == 0 || version < objects.seen;
        let mut before = std::mem::take(&mut objects.by_name);
        for item in items {
            if let Some(known) = before.remove(&item.name) {
                objects.by_name.insert(item.name.clone(), if rewound { (0, known.1) } else { known });
            }
            self.put(&mut objects, item);
        }
        for (name, (known, value)) in before {
            if known > version && !rewound {
                objects.by_name.insert(name, (known, value));
            } else {
                self.handler.changed(&name, Some(&value), None);
            }
        }
        objects.seen = version;
        drop(objects);
        self.set_state(|state| (state.listed, state.unserved) = (true, resource_version.is_empty()));
    }

    fn event(&self, item: Self::Item, deleted: bool) {
        let mut objects = lock(&self.objects);
        objects.seen = objects.seen.max(item.version);
        if !deleted {
            self.put(&mut objects, item);
        } else if objects.by_name.get(&item.name).is_some_and(|(known, _)| *known <= item.version || item.version == 0)
        {
            objects.by_name.remove(&item.name);
            self.handler.changed(&item.name, Some(&item.value), None);
        }
    }

    fn failed(&self, error: &ApiError, is_lasting: bool) {
        self.set_state(|state| {
            // A bundle's own conversion webhook or aggregated API can be what is down.
            state.is_stale = !error.is_conversion_failure() && !matches!(error.code(), Some(404 | 410 | 503));
            if is_lasting {
                state.error = Some(error.to_string());
            }
        });
    }

    fn recovered(&self) {
        self.set_state(|state| (state.error, state.is_stale) = (None, false));
    }
}
