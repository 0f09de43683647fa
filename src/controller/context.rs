//! What all workers share.

use std::ops::Deref;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use tokio::sync::mpsc;

use super::admin::metrics::Metrics;
use super::admin::recorder::Recorder;
use super::admission::Admission;
use super::handlers::{BundleDeployments, ConfigMaps};
use crate::api::BundleDeployment;
use crate::api::kinds::{BUNDLE_DEPLOYMENT, CONFIG_MAP};
use crate::cluster::{Name, Query, Reflector, View};
use crate::converge::StrayScan;
use crate::migrate::rukpak::DependentScan;
use crate::services::Services;

pub struct Context {
    services: Services,
    pub deployments: Reflector<BundleDeployments>,
    /// Started by the first source that names a ConfigMap.
    config_maps: OnceLock<Reflector<ConfigMaps>>,
    pub events: Recorder,
    pub metrics: Arc<Metrics>,
    pub strays: StrayScan,
    pub rukpak: Arc<DependentScan>,
    /// For what a user has just asked for.
    pub first_tries: Admission,
    /// For polls and retries, so that they never delay a first try.
    pub retries: Admission,
    /// Workers ignore any timer that is further away.
    pub longest_timer: Duration,
}

impl Context {
    /// Starts the watch of BundleDeployments. The receiver hears the name of each one that changes.
    pub fn start(
        services: Services,
        metrics: Arc<Metrics>,
        longest_timer: Duration,
    ) -> (Arc<Self>, mpsc::UnboundedReceiver<String>) {
        let (cluster, (changed, changes)) = (&services.shared.cluster, mpsc::unbounded_channel());
        let handler = BundleDeployments { fleet: services.fleet.clone(), signals: cluster.signals.clone(), changed };
        let query = Query::all(BUNDLE_DEPLOYMENT, Some("v1alpha2"), View::Full);
        let context = Self {
            deployments: Reflector::start(&cluster.watcher, query, handler),
            config_maps: OnceLock::new(),
            events: Recorder::start(cluster.client.clone()),
            strays: StrayScan::default(),
            rukpak: Arc::default(),
            first_tries: Admission::new(&cluster.client),
            retries: Admission::new(&cluster.client),
            services,
            metrics,
            longest_timer,
        };
        (Arc::new(context), changes)
    }

    /// The BundleDeployment as it is now, unless it has gone or been replaced.
    pub fn latest(&self, name: &str, uid: &str) -> Option<Arc<BundleDeployment>> {
        self.deployments.get(&Name::new("", name)).filter(|bd| bd.uid == uid)
    }

    /// A reflector and not a trigger watch, so that a change between two lists is noticed too.
    pub fn watch_config_maps(&self) {
        self.config_maps.get_or_init(|| {
            let (cluster, namespace) = (&self.shared.cluster, self.settings.system_namespace.clone());
            let query = Query { namespace, ..Query::all(CONFIG_MAP, Some("v1"), View::Metadata) };
            Reflector::start(&cluster.watcher, query, ConfigMaps(cluster.signals.clone()))
        });
    }
}

impl Deref for Context {
    type Target = Services;

    fn deref(&self) -> &Services {
        &self.services
    }
}
