//! The watches, the store and the resolver, put together in the same way for the controller and for a preview.

use std::sync::Arc;

use crate::api::{BundleDeployment, Spec};
use crate::certificate::Keyring;
use crate::cluster::{ApiError, Client, Cluster};
use crate::converge::{Caches, Managers, Policy, Session, Shared, Watches};
use crate::fleet::Fleet;
use crate::inventory::{self, Inventory};
use crate::preflight;
use crate::resolve::Resolver;
use crate::revision::{Entry, Origin, Revision, Store};
use crate::settings::Settings;

pub struct Services {
    pub settings: Arc<Settings>,
    pub shared: Arc<Shared>,
    pub fleet: Arc<Fleet>,
    pub resolver: Resolver,
}

impl Services {
    pub fn start(settings: Settings, client: Client) -> Self {
        let (settings, fleet) = (Arc::new(settings), Arc::new(Fleet::default()));
        let cluster = Cluster::start(client, settings.timing);
        let store = Arc::new(Store::start(&cluster, &settings.system_namespace));
        let watches = Watches::start(
            &cluster,
            fleet.clone(),
            Managers(settings.manual_managers.as_slice().into()),
            &settings.system_namespace,
        );
        let resolver = Resolver::new(settings.clone(), Some((cluster.clone(), store.clone())));
        let shared = Arc::new(Shared { cluster, store, watches, owners: fleet.clone(), scanner: Default::default() });
        Self { settings, shared, fleet, resolver }
    }

    /// Reads a BundleDeployment's inventory, and tells the fleet what it runs and the watches its health rules.
    pub async fn open(&self, bd: &BundleDeployment) -> Result<Inventory, ApiError> {
        if let Ok(spec) = &bd.spec {
            self.shared.watches.set_health_rules(&bd.name, &spec.health);
        }
        let inventory = inventory::load(&self.shared.store, bd).await?;
        self.fleet.set_current(&bd.name, inventory.release.clone());
        Ok(inventory)
    }

    /// From now on, the watches judge its objects by the health rules of this spec.
    pub fn policy(&self, name: &str, spec: &Spec) -> Policy {
        let health = self.shared.watches.set_health_rules(name, &spec.health);
        Policy { health, ..Policy::new(name, spec, self.settings.require_service_account) }
    }

    /// Starts the watches of these objects' kinds, unless they run already.
    pub fn watch<'a>(&self, entries: impl Iterator<Item = &'a Entry>) -> Caches {
        Caches::new(&self.shared.watches, entries.map(|entry| (&entry.key.kind, Some(entry.version.as_str()))))
    }

    pub fn session(&self, policy: Policy, caches: Caches) -> Arc<Session> {
        Arc::new(Session::new(&self.shared, policy, caches, Keyring::default()))
    }

    /// What a revision is checked against. Its session watches the kinds of the revision and of what runs.
    pub fn preflight_input(
        &self,
        spec: &Arc<Spec>,
        revision: &Arc<Revision>,
        origin: &Origin,
        Inventory { state, plan, .. }: &Inventory,
    ) -> preflight::Input {
        let caches =
            self.watch(revision.entries.iter().chain(&revision.hooks).chain(plan.all().map(|desired| &*desired.item)));
        preflight::Input {
            session: self.session(self.policy(&revision.owner, spec), caches),
            fleet: self.fleet.clone(),
            spec: spec.clone(),
            revision: revision.clone(),
            release: crate::fleet::Release::new(revision, origin),
            origin: origin.clone(),
            arrival: preflight::timing::Arrival::of(state, spec, &revision.id, origin),
            installed_version: state.installed().map(|record| record.origin.version.clone()),
            plan: plan.clone(),
            last_applied: state.last_applied.clone(),
            rolled_back: state.rolled_back.clone(),
        }
    }
}
