//! Watches the objects, the bundle's or not, that the health of a claim or a CRD depends on.
//!
//! Each watch runs only while some object needs it.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, Mutex, Weak};

use serde_json::Value;

use super::health::{Health, Judged, Reliance};
use super::live::Live;
use super::wakes::Wakes;
use crate::api::kinds::{Kind, POD, SERVICE, STORAGE_CLASS};
use crate::cluster::{ApiError, EventHandler, Name, Query, Reflector, View, WatchState, Watcher, parse};
use crate::json::{items, string};
use crate::task::lock;

type Watch = Arc<Reflector<Subjects>>;
type KindInNamespace = (Kind, String);

pub struct Neighbours {
    watcher: Watcher,
    wakes: Arc<Wakes>,
    watches: Mutex<HashMap<KindInNamespace, Weak<Reflector<Subjects>>>>,
}

/// Reduces an object to the names that it answers for: a Service's own, a class's own if it waits for a first consumer, and
/// those of a pod's claims.
pub struct Subjects {
    kind: Kind,
    wakes: Arc<Wakes>,
    /// The owners that have asked about each name.
    asked: Mutex<HashMap<Name, BTreeSet<Box<str>>>>,
}

impl EventHandler for Subjects {
    type Value = Box<[Name]>;

    fn read(&self, json: &[u8]) -> Result<Box<[Name]>, ApiError> {
        let object: Value = parse(json)?;
        let named = |name: &Value| Name::new(string(&object["metadata"]["namespace"]), string(name));
        Ok(match self.kind {
            STORAGE_CLASS if object["volumeBindingMode"] != "WaitForFirstConsumer" => [].into(),
            POD if matches!(string(&object["status"]["phase"]), "Succeeded" | "Failed") => [].into(),
            POD => {
                let claims = items(&object["spec"]["volumes"]).map(|it| &it["persistentVolumeClaim"]["claimName"]);
                claims.filter(|name| name.is_string()).map(named).collect()
            }
            _ => [named(&object["metadata"]["name"])].into(),
        })
    }

    fn changed(&self, _: &Name, old: Option<&Arc<Box<[Name]>>>, new: Option<&Arc<Box<[Name]>>>) {
        let (asked, names) = (lock(&self.asked), old.into_iter().chain(new).filter(|_| old != new));
        let owners = names.flat_map(|names| names.iter()).filter_map(|name| asked.get(name)).flatten();
        owners.for_each(|owner| self.wakes.wake(owner));
    }

    fn state_changed(&self) {
        lock(&self.asked).values().flatten().for_each(|owner| self.wakes.wake(owner));
    }
}

/// One name, and the watch that answers for it.
#[derive(Clone)]
pub struct Question(Watch, Name);

/// What one object's health depends on. It keeps the watches running.
#[derive(Clone)]
pub enum Surroundings {
    Claim { class: Question, consumer: Question },
    Crd { service: Question },
}

impl Neighbours {
    pub fn new(watcher: &Watcher, wakes: &Arc<Wakes>) -> Self {
        Self { watcher: watcher.clone(), wakes: wakes.clone(), watches: Mutex::default() }
    }

    pub fn around(&self, name: &Name, live: &Live) -> Option<Surroundings> {
        let ask = |kind, namespace: &str, about: Name| {
            let watch = self.watch(kind, namespace);
            lock(&watch.handler().asked).entry(about.clone()).or_default().insert(live.owner.clone());
            Question(watch, about)
        };
        Some(match live.relies_on.as_deref()? {
            Reliance::Class(class) => Surroundings::Claim {
                class: ask(STORAGE_CLASS, "", Name::new("", class)),
                consumer: ask(POD, name.parts().0, name.clone()),
            },
            Reliance::Conversion(service) => Surroundings::Crd { service: ask(SERVICE, "", Name::of(service)) },
        })
    }

    fn watch(&self, kind: Kind, namespace: &str) -> Watch {
        let (mut watches, key) = (lock(&self.watches), (kind, namespace.to_owned()));
        watches.get(&key).and_then(Weak::upgrade).unwrap_or_else(|| {
            let view = if kind == SERVICE { View::Metadata } else { View::Full };
            let query = Query { namespace: namespace.into(), ..Query::all(kind, Some("v1"), view) };
            let handler = Subjects { kind, wakes: self.wakes.clone(), asked: Mutex::default() };
            let watch = Arc::new(Reflector::start(&self.watcher, query, handler));
            watches.retain(|_, watch| watch.strong_count() > 0);
            watches.insert(key, Arc::downgrade(&watch));
            watch
        })
    }
}

impl Question {
    /// Whether some object answers for the name. `None` until the watch has listed.
    fn answer(&self) -> Option<bool> {
        let Self(watch, name) = self;
        watch.is_listed().then(|| match watch.handler().kind {
            POD => !watch.matching(|names| names.contains(name)).is_empty(),
            _ => watch.get(name).is_some_and(|names| !names.is_empty()),
        })
    }
}

impl Surroundings {
    fn watches(&self) -> Vec<&Watch> {
        match self {
            Self::Claim { class, consumer } => vec![&class.0, &consumer.0],
            Self::Crd { service } => vec![&service.0],
        }
    }

    pub async fn synced(&self) {
        for watch in self.watches() {
            watch.synced().await;
        }
    }

    /// Where a watch is refused, the object is judged by itself.
    pub fn judge(&self, live: &Live) -> Judged {
        let health = match self {
            Self::Claim { class, consumer } if (class.answer(), consumer.answer()) == (Some(true), Some(false)) => {
                Health::Current
            }
            Self::Crd { service } if live.health == Health::Current && service.answer() == Some(false) => {
                let key = service.1.key(&SERVICE.into());
                Health::InProgress(format!("it needs conversion, and the {key} for that is missing").into())
            }
            _ => live.health.clone(),
        };
        let is_listing = |state: WatchState| !state.listed && state.error.is_none();
        Judged { health, is_settling: self.watches().iter().any(|watch| is_listing(watch.state())) }
    }
}
