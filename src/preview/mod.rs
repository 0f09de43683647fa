//! What the controller would do, worked out by its own code through a client that cannot write.

mod compare;
mod renderer;
mod request;
mod shapes;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;

pub use renderer::Renderer;
use request::{Fallible, content, read, request, resolve};
pub use shapes::Shape;

use crate::api::{BundleDeployment, DeletionPolicy, Hold, ObjectKey, Spec, id_of};
use crate::catalog::Catalog;
use crate::cluster::{self, Client, List, Resource, View};
use crate::converge::{Caches, PlannedAction, Policy, Session};
use crate::diff::Sides;
use crate::fleet::Summary;
use crate::inventory::Inventory;
use crate::preflight::{self, PreflightResult};
use crate::render::HookEvent;
use crate::resolve::{Request, Resolver, Target};
use crate::revision::{Entry, RenderedFrom, Revision, SpecHash};
use crate::services::Services;
use crate::settings::Settings;

const WATCH_PATIENCE: Duration = Duration::from_secs(10);

pub struct Preview {
    services: Services,
    /// Keeps the watches running from one look at the objects to the next.
    caches: Caches,
    /// Holding a catalog spares the next look into it a pull.
    catalogs: Vec<Arc<Catalog>>,
    knows_the_fleet: bool,
}

/// The revision that a BundleDeployment asks for.
pub struct Proposal {
    pub id: String,
    pub version: String,
    /// The version that runs, if one does.
    pub running: Option<String>,
    pub is_current: bool,
    pub result: PreflightResult,
    pub sides: Sides,
}

/// What a deletion would do.
pub struct Uninstall {
    /// In the order in which they would run.
    pub hooks: Vec<(HookEvent, ObjectKey)>,
    pub actions: BTreeMap<ObjectKey, PlannedAction>,
    pub holds: Vec<Hold>,
}

impl Preview {
    pub fn start(settings: Settings, client: &Client) -> Self {
        let services = Services::start(settings, client.read_only());
        Self { services, caches: Caches::default(), catalogs: Vec::new(), knows_the_fleet: false }
    }

    pub fn resolver(&mut self) -> &mut Resolver {
        &mut self.services.resolver
    }

    /// `manifest` has the spec to judge, and the live status if there is one. With `pending`, the held revision
    /// is preferred to what the source offers now.
    pub async fn propose(&mut self, manifest: &Value, pending: bool) -> Fallible<Proposal> {
        let (bd, spec) = read(manifest)?;
        self.learn_the_fleet().await?;
        let mut inventory = self.inventory(&bd).await?;
        inventory.state.forget_rollback_unless(&bd.refresh);
        let Services { resolver, fleet, .. } = &self.services;
        fleet.describe(&bd.name, Summary::of(&bd));
        let renders_again = pending && bd.status.pending.is_some();
        let asked = async || Request { renders_again, ..request(resolver, &bd, &spec).await.after(&inventory, fleet) };
        let (mut revision, mut origin) = resolve(resolver, asked().await).await?;
        // A tag may have moved since the controller last polled it.
        if let Some(held) =
            bd.status.pending.as_ref().filter(|held| pending && held.revision.revision != id_of(&revision.id))
            && let Some(pinned) = held.revision.source.clone()
        {
            let chosen = Some(Target { pinned, ..Target::default() });
            (revision, origin) = resolve(resolver, Request { chosen, ..asked().await }).await?;
        }
        let mut input = self.services.preflight_input(&spec, &revision, &origin, &inventory);
        self.caches.keep(&input.session.caches);
        let _ = tokio::time::timeout(WATCH_PATIENCE, input.session.caches.synced()).await;
        let current = inventory.state.current();
        let is_current = current.is_some_and(|record| record.id == revision.id);
        let mut result = PreflightResult::default();
        if !is_current {
            result = Box::pin(preflight::check(&mut input)).await?;
            result.warnings.extend(revision.facts.warnings.iter().cloned());
        }
        // With the user's rights, so that the changes show even while the service account lacks its own.
        let session = self.as_user(&bd, &spec, &input.session.caches);
        let mut sides = compare::compare(&input, &session, self.services.settings.certificate_lifetime).await?;
        if !is_current {
            sides.risks = preflight::risk::of_candidate(&input, result.effects.clone()).await?;
        }
        let running = current.map(|record| record.origin.version.clone());
        Ok(Proposal { id: id_of(&revision.id).into(), version: origin.version, running, is_current, result, sides })
    }

    /// The revision that a BundleDeployment asks for, and what would hold it once the installers in `leaving` have gone.
    pub async fn take_over(
        &mut self,
        manifest: &Value,
        leaving: Vec<ObjectKey>,
    ) -> Fallible<(Arc<Revision>, PreflightResult)> {
        let (bd, spec) = read(manifest)?;
        self.learn_the_fleet().await?;
        let (inventory, Services { resolver, fleet, .. }) = (self.inventory(&bd).await?, &self.services);
        fleet.describe(&bd.name, Summary::of(&bd));
        fleet.disregard(leaving);
        let resolution = resolver.resolve(&request(resolver, &bd, &spec).await.after(&inventory, fleet)).await;
        self.catalogs.extend(resolution.catalog.filter(|new| !self.catalogs.iter().any(|old| Arc::ptr_eq(old, new))));
        let (revision, origin) = content(resolution.result?.content)?;
        if inventory.current().is_some_and(|current| current.id == revision.id) {
            return Ok((revision, PreflightResult::default()));
        }
        let mut input = self.services.preflight_input(&spec, &revision, &origin, &inventory);
        self.caches.keep(&input.session.caches);
        let _ = tokio::time::timeout(WATCH_PATIENCE, input.session.caches.synced()).await;
        let result = Box::pin(preflight::check(&mut input)).await?;
        Ok((input.revision, result))
    }

    /// The BundleDeployments that run a package.
    pub fn runners_of(&self, package: &str) -> Vec<String> {
        self.services.fleet.providers(package).into_iter().map(|provider| provider.name).collect()
    }

    pub async fn learn_the_fleet_again(&mut self) -> Fallible<()> {
        self.knows_the_fleet = false;
        self.learn_the_fleet().await
    }

    /// What deleting the BundleDeployment would do to each object, and what would hold that.
    pub async fn uninstall(&mut self, manifest: &Value) -> Fallible<Uninstall> {
        let (bd, spec) = read(manifest)?;
        self.learn_the_fleet().await?;
        let (Inventory { plan, state, .. }, policy) = (self.inventory(&bd).await?, spec.deletion_policy);
        let items: Vec<_> = plan.everything().map(|desired| desired.item.clone()).collect();
        let caches = self.watch(items.iter().map(|item| &**item)).await;
        let actions = self.as_user(&bd, &spec, &caches).dry_run_removal(&items, &state.last_applied, policy).await?;
        if state.current().is_none() || policy == DeletionPolicy::Orphan {
            return Ok(Uninstall { actions, hooks: Vec::new(), holds: Vec::new() });
        }
        let session = self.services.session(self.services.policy(&bd.name, &spec), caches);
        let result = preflight::check_uninstall(&session, &self.services.fleet, &spec, (&state, &plan), policy).await?;
        let of = |event| {
            plan.revisions
                .first()
                .into_iter()
                .flat_map(move |it| it.hooks_of(event))
                .map(move |it| (event, it.key.clone()))
        };
        let hooks =
            of(HookEvent::PreDelete).chain(of(HookEvent::PostDelete)).filter(|_| !state.is_taking_over()).collect();
        Ok(Uninstall { actions, hooks, holds: result.holds })
    }

    /// The fields that a stored revision was rendered from, if it records them, and their hash.
    pub async fn rendered_from(&self, name: &str, id: &str) -> Fallible<(Option<RenderedFrom>, Option<String>)> {
        self.open_store().await?;
        let store = &self.services.shared.store;
        let missing = || format!("it is not stored in {}", store.namespace());
        let revision = store.revision(name, id).await?.ok_or_else(missing)?;
        let render_key = store.state(name).await?.and_then(|state| Some(state.record(id)?.origin.render_key.clone()));
        Ok((revision.facts.rendered_from.clone(), render_key))
    }

    /// The hash of the fields that affect rendering, with what `valuesFrom` holds now.
    pub async fn render_key(&self, spec: &Spec) -> String {
        SpecHash::of(spec, self.services.resolver.values_digest(spec).await.ok().as_deref()).render_key
    }

    /// The lines of the current revision's NOTES.txt.
    pub async fn notes(&self, manifest: &Value) -> Fallible<Vec<String>> {
        let (bd, _) = read(manifest)?;
        self.open_store().await?;
        let inventory = self.inventory(&bd).await?;
        Ok(inventory.current().iter().flat_map(|revision| revision.facts.notes.lines()).map(String::from).collect())
    }

    async fn open_store(&self) -> Fallible<()> {
        let shared = &self.services.shared;
        let store = &shared.store;
        let unreadable = |cause: &str| format!("cannot read the stored revisions in {}: {cause}", store.namespace());
        if !store.watch_state().listed {
            let preloaded = tokio::time::timeout(6 * WATCH_PATIENCE, store.preload()).await;
            preloaded.map_err(|_| unreadable("no answer"))?.map_err(|error| unreadable(&error.to_string()))?;
        }
        let _ = tokio::time::timeout(WATCH_PATIENCE, shared.watches.synced()).await;
        Ok(())
    }

    /// Only once, or a file of many BundleDeployments would read every revision again for each.
    async fn learn_the_fleet(&mut self) -> Fallible<()> {
        if self.knows_the_fleet {
            return Ok(());
        }
        self.open_store().await?;
        let (services, resource) = (&self.services, Resource::bundle_deployments());
        let (client, mut list) = (&services.shared.cluster.client, List::new(&resource, View::Full, 100));
        let unlisted = |error| format!("cannot list the BundleDeployments: {error}");
        while let Some(page) = list.page(client, cluster::read_bundle_deployment).await.map_err(unlisted)? {
            for bd in page.into_iter().flatten() {
                services.fleet.describe(&bd.name, Summary::of(&bd));
                if bd.needs_worker() {
                    // The controller, too, goes on without an inventory that it cannot read.
                    let _ = services.open(&bd).await;
                }
            }
        }
        services.shared.store.end_preload();
        self.knows_the_fleet = true;
        Ok(())
    }

    async fn inventory(&self, bd: &BundleDeployment) -> Fallible<Inventory> {
        let inventory = self.services.open(bd).await?;
        if bd.status.current.is_some() && inventory.current().is_none() {
            let (name, namespace) = (&bd.name, self.services.shared.store.namespace());
            let remedy = "name the controller's namespace with --system-namespace";
            return Err(format!("the current revision of {name} is not stored in {namespace}; {remedy}").into());
        }
        Ok(inventory)
    }

    async fn watch<'a>(&self, entries: impl Iterator<Item = &'a Entry>) -> Caches {
        let caches = self.services.watch(entries);
        let _ = tokio::time::timeout(WATCH_PATIENCE, caches.synced()).await;
        caches
    }

    /// A session with the rights of whoever runs the command.
    fn as_user(&self, bd: &BundleDeployment, spec: &Spec, caches: &Caches) -> Arc<Session> {
        self.services.session(Policy { user: None, ..self.services.policy(&bd.name, spec) }, caches.clone())
    }
}
