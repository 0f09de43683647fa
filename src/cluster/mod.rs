//! The API server: requests, discovery and shared watches.

mod bundle_deployments;
mod client;
mod connect;
mod crd;
mod discovery;
mod election;
mod error;
mod list;
mod name;
mod reflector;
mod resource;
mod served;
mod signals;
mod term;
mod token;
mod traffic;
mod unreachable;
mod verbs;
mod watch;
mod window;

use std::sync::Arc;

pub use bundle_deployments::read_bundle_deployment;
pub use client::{Client, Reply, View, metadata_of, parse};
pub use connect::configuration;
pub use crd::Crd;
pub use discovery::Discovery;
pub use election::Election;
pub use error::{ApiError, Cause, redact};
pub use list::List;
pub use name::Name;
pub use reflector::{EventHandler, Reflector, WatchState};
pub use resource::Resource;
pub use signals::{Signals, Subscription, Topic};
pub use traffic::Lane;
pub use verbs::{Apply, Precondition};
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
