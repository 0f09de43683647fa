//! The event handlers of the controller's own watches.

use std::sync::Arc;
use std::time::Instant;

use tokio::sync::mpsc;

use crate::api::BundleDeployment;
use crate::cluster::{self, ApiError, EventHandler, Name, Signals, Topic};
use crate::converge::HANDOVER_WAIT;
use crate::fleet::{Fleet, Summary};

/// Keeps the fleet's summaries current, and has the dispatcher wake the worker.
pub struct BundleDeployments {
    pub fleet: Arc<Fleet>,
    pub signals: Arc<Signals>,
    pub changed: mpsc::UnboundedSender<String>,
}

impl EventHandler for BundleDeployments {
    type Value = BundleDeployment;

    fn read(&self, json: &[u8]) -> Result<BundleDeployment, ApiError> {
        cluster::read_bundle_deployment(json)
    }

    fn changed(&self, name: &Name, old: Option<&Arc<BundleDeployment>>, new: Option<&Arc<BundleDeployment>>) {
        let (_, name) = name.parts();
        let is_edited = old.map(|old| old.generation) != new.map(|new| new.generation);
        let has_new_summary = match new {
            Some(bd) => self.fleet.describe(name, Summary::of(bd)),
            None => {
                self.fleet.remove(name);
                self.signals.publish(&Topic::Decided);
                true
            }
        };
        if is_edited && new.is_some_and(|bd| bd.is_ours() && !bd.deleting && !bd.is_observed()) {
            self.fleet.set_undecided(name, Instant::now() + HANDOVER_WAIT);
        }
        if has_new_summary {
            self.signals.publish(&Topic::Deployment(name.into()));
        }
        if is_edited {
            self.signals.publish(&Topic::Fleet);
        }
        let _ = self.changed.send(name.into());
    }
}

/// Publishes the changes of the ConfigMaps in the system namespace.
pub struct ConfigMaps(pub Arc<Signals>);

impl EventHandler for ConfigMaps {
    type Value = ();

    fn read(&self, _: &[u8]) -> Result<(), ApiError> {
        Ok(())
    }

    fn changed(&self, name: &Name, _: Option<&Arc<()>>, _: Option<&Arc<()>>) {
        self.0.publish(&Topic::SystemConfigMap(name.parts().1.into()));
    }
}
