//! The API server: requests, discovery and shared watches.

mod client;
mod discovery;
mod election;
mod error;
mod proxy;
mod reflector;
mod signals;
mod traffic;
mod unreachable;
mod verbs;
mod watch;

use std::sync::Arc;

pub use client::{Client, Reply, View, parse};
pub use discovery::{Discovery, Resource};
pub use election::Election;
pub use error::{ApiError, redact};
pub use reflector::{EventHandler, Name, Reflector, WatchState};
pub use signals::{Signals, Subscription, Topic};
pub use traffic::Lane;
pub use unreachable::UNREACHABLE;
pub use verbs::{Apply, List, Precondition};
pub use watch::{Query, Timing, Watcher};

/// What everything that talks to one cluster shares.
#[derive(Clone)]
pub struct Cluster {
    /// Acts with the controller's own rights.
    pub client: Client,
    pub discovery: Arc<Discovery>,
    pub watcher: Watcher,
    pub signals: Arc<Signals>,
}

impl Cluster {
    /// Starts the watches that keep discovery current.
    pub fn start(client: Client, timing: Timing) -> Self {
        let discovery = Arc::new(Discovery::new(client.in_lane(Lane::Urgent)));
        let watcher = Watcher::new(client.in_lane(Lane::Urgent), discovery.clone(), timing);
        let signals = Signals::start(watcher.clone(), discovery.clone());
        Self { client, discovery, watcher, signals }
    }
}
