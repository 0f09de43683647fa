//! What the controller would do, worked out by its own code through a client that cannot write.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures::TryStreamExt;
use serde_json::Value;

use crate::api::kinds::{CRD, NAMESPACE, RBAC};
use crate::api::{BundleDeployment, DeletionPolicy, Hold, ObjectKey, Spec, id_of};
use crate::catalog::Catalog;
use crate::cluster::{self, ApiError, Client, List, Resource, View};
use crate::converge::{self, Caches, PlannedAction, Policy, Session, Share};
use crate::diff::{Sides, generated};
use crate::fleet::Summary;
use crate::inventory::Inventory;
use crate::json::string;
use crate::preflight::least::Shipped;
use crate::preflight::{self, Diff, Input, PreflightResult};
use crate::render::HookEvent;
use crate::resolve::{Content, Request, Resolver, Target};
use crate::revision::{Entry, Facts, Item, LastApplied, Origin, RenderedFrom, Revision, SpecHash};
use crate::services::Services;
use crate::settings::Settings;

type Fallible<T> = Result<T, Box<dyn std::error::Error + Send + Sync>>;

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

#[derive(Clone, Debug, PartialEq)]
pub enum Shape {
    Healthy,
    /// Healthy, and in the words of this also another's.
    Shared(String),
    Missing,
    Troubled(String),
    /// Neither good nor bad.
    Aside(String),
}

/// Renders BundleDeployments as the controller would. Without a client, a source that needs a cluster is refused.
pub struct Renderer(Resolver);

impl Renderer {
    pub fn new(settings: Settings, client: Option<&Client>) -> Self {
        Self(match client {
            Some(client) => Services::start(settings, client.read_only()).resolver,
            None => Resolver::new(Arc::new(settings), None),
        })
    }

    pub fn resolver(&self) -> &Resolver {
        &self.0
    }

    /// The objects of a BundleDeployment's bundle in the order of their phases, and what is known of the bundle.
    pub async fn render(&self, manifest: &Value, finds_lookups: bool) -> Fallible<(Vec<Shipped>, Facts)> {
        let (bd, spec) = read(manifest)?;
        let (revision, origin) =
            resolve(&self.0, Request { finds_lookups, ..request(&self.0, &bd, &spec).await }).await?;
        let mut items: Vec<_> = revision.items().chain(revision.hook_items()).collect();
        items.sort_by_key(|item| item.phase);
        let mut objects = Vec::new();
        for item in items {
            objects.push(Shipped { key: item.key.clone(), body: self.0.body(&item).await?, if_absent: item.if_absent });
        }
        let mut facts = Facts { version: Some(origin.version), ..revision.facts.clone() };
        facts
            .warnings
            .extend(revision.observed.get().and_then(|it| it.missing_rights(&spec)).filter(|_| !finds_lookups));
        Ok((objects, facts))
    }
}

impl Preview {
    pub fn start(settings: Settings, client: &Client) -> Self {
        let services = Services::start(settings, client.read_only());
        Self { services, caches: Caches::default(), catalogs: Vec::new(), knows_the_fleet: false }
    }

    pub fn resolver(&mut self) -> &mut Resolver {
        &mut self.services.resolver
    }

    /// `manifest` has the spec to judge, and the live status if there is one. `pending` is the revision to prefer.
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
        let mut sides = self.compare(&input, &self.as_user(&bd, &spec, &input.session.caches)).await?;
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

    /// The objects of the current revision, and those that await pruning.
    pub async fn objects(&mut self, manifest: &Value) -> Fallible<Vec<(ObjectKey, Shape)>> {
        let (bd, spec) = read(manifest)?;
        self.open_store().await?;
        let Inventory { plan, state, .. } = self.inventory(&bd).await?;
        if plan.wanted.iter().any(|desired| desired.item.key.is_shareable()) {
            // Without the right to list the others, the label still names the holder.
            let _ = self.learn_the_fleet().await;
        }
        self.caches = self.watch(plan.all().map(|desired| &*desired.item)).await;
        let session = self.as_user(&bd, &spec, &self.caches);
        let shape = |item: &Item| match self.caches.get(&item.key) {
            Some(live) if live.terminating => Shape::Troubled(live.lingering()),
            Some(live) => match self.caches.health(&item.key, &live).health.trouble() {
                Some(trouble) if item.ignore_health => Shape::Aside(format!("{trouble} (ignored)")),
                Some(trouble) => Shape::Troubled(trouble.into()),
                None if live.suspended => Shape::Aside("healthy; its repair is suspended".into()),
                None => sharing(&session, &item.key, &live.owner).map_or(Shape::Healthy, Shape::Shared),
            },
            None if session.skips(item) => Shape::Aside("skipped, since the cluster lacks its kind".into()),
            None if !self.caches.is_complete(&item.key.kind) => {
                Shape::Aside("unknown, since it cannot be listed".into())
            }
            None if item.key.is(NAMESPACE) && self.services.shared.watches.has_namespace(&item.key.name) => {
                Shape::Aside("shared".into())
            }
            None => Shape::Missing,
        };
        let wanted = plan.wanted.iter().map(|desired| match shape(&desired.item) {
            Shape::Missing if state.last_applied.get(desired.key_hash).is_some_and(|entry| entry.finished) => {
                (desired.item.key.clone(), Shape::Aside("finished and removed".into()))
            }
            Shape::Missing
                if desired.item.if_absent
                    && desired.item.key.is(CRD)
                    && state.last_applied.get(desired.key_hash).is_some_and(|entry| entry.uid == 0) =>
            {
                (desired.item.key.clone(), Shape::Aside("left as it is, since it is no BundleDeployment's".into()))
            }
            shape => (desired.item.key.clone(), shape),
        });
        let obsolete = plan.obsolete.iter().filter(|desired| self.caches.get(&desired.item.key).is_some());
        Ok(wanted
            .chain(obsolete.map(|desired| (desired.item.key.clone(), Shape::Aside("awaits pruning".into()))))
            .collect())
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

    async fn compare(&self, input: &Input, session: &Session) -> Result<Sides, ApiError> {
        let (diff, mut sides) = (Diff::new(input), Sides::default());
        let revisions = input.plan.revisions.iter().chain([&input.revision]);
        sides.secrets = revisions.flat_map(|revision| revision.facts.secrets.clone()).collect();
        converge::load_certificates(session, &input.plan, self.services.settings.certificate_lifetime).await?;
        let mut written =
            session.client.width().buffered(diff.items().map(|item| Box::pin(dry_run(input, session, item))).collect());
        while let Some(one) = written.try_next().await? {
            sides.extend(one);
        }
        let actions = session.dry_run_removal(&diff.dropped, &input.last_applied, DeletionPolicy::Delete).await?;
        for item in &diff.dropped {
            match actions.get(&item.key) {
                Some(PlannedAction::Kept(why)) => {
                    sides.note(&item.key, format!("leaves the bundle and is kept, since {why}"))
                }
                Some(_) => _ = sides.old.insert(item.key.clone(), session.shared.store.body(item).await?),
                None => {}
            }
        }
        // Who gains a right depends on the roles and bindings that do not change, too.
        for item in input.revision.items().filter(|item| item.key.kind.group == RBAC && !diff.touches(&item.key)) {
            let body = session.shared.store.body(&item).await?;
            sides.old.insert(item.key.clone(), body.clone());
            sides.new.insert(item.key.clone(), body);
        }
        Ok(sides)
    }
}

/// Who else ships an object, and who holds it.
fn sharing(session: &Session, key: &ObjectKey, holder: &str) -> Option<String> {
    let mut others: BTreeSet<_> = session.sharers(key).iter().map(|copy| copy.revision.owner.clone()).collect();
    others.extend((key.is_shareable() && holder != session.owner()).then(|| holder.to_owned()));
    (!others.is_empty())
        .then(|| format!("healthy; shared with {}; held by {holder}", crate::text::some_of(&others, 5, ", ")))
}

/// One object as it is, and as it would be.
async fn dry_run(input: &Input, session: &Session, item: &Item) -> Result<Sides, ApiError> {
    let (key, store, mut sides) = (&item.key, &session.shared.store, Sides::default());
    let live = match session.shared.cluster.discovery.resolve_any(&key.kind, Some(&item.version)).await? {
        Some(resource) => match session.client.get_value(&resource, key).await {
            Err(error) if error.is_conversion_failure() => None,
            live => live?,
        },
        None => None,
    };
    let Some(live) = live else {
        sides.new.insert(key.clone(), generated::mark_at(store.body(item).await?, &item.generated));
        return Ok(sides);
    };
    let owner = string(&live["metadata"]["labels"][crate::api::names::OWNER_NAME_LABEL]);
    if key.is(NAMESPACE) && owner != session.owner() && (item.if_absent || !owner.is_empty()) {
        return Ok(sides);
    }
    let past = input.past_of(item);
    let note = match session.share(item, &past, &live).await? {
        Share::Own | Share::Differs(_) | Share::Yield(_) => None,
        Share::Join(holder) => Some(format!("is shared with BundleDeployment {holder}, and stays as it is")),
        Share::Extend => Some("is shared, and keeps what it has".into()),
        Share::Leave => Some("is used and left as it is, since it is no BundleDeployment's".into()),
    };
    if let Some(note) = note {
        if past.uid.is_none() {
            sides.note(key, note);
        }
        return Ok(sides);
    }
    if let Some(copy) = session.sharers(key).first() {
        sides.note(key, format!("BundleDeployment {} ships it too", copy.revision.owner));
    }
    let (old, new) = match session.dry_run_write(item, &past, &live).await {
        Ok(new) => (live, new),
        // The live object is full of defaults, which a manifest would seem to remove.
        Err(_) => {
            sides.note(key, "the API server does not take this as an update now, so the manifests are compared".into());
            let applied = input
                .last_applied
                .get(LastApplied::key_hash(key))
                .and_then(|entry| input.plan.applied(key, entry.hash));
            let old = if let Some(applied) = applied { store.body(&applied).await? } else { live };
            (generated::mark_at(old, &item.generated), generated::mark_at(store.body(item).await?, &item.generated))
        }
    };
    sides.old.insert(key.clone(), old);
    sides.new.insert(key.clone(), new);
    Ok(sides)
}

/// Resolving reports a Secret of `valuesFrom` that cannot be read.
async fn request(resolver: &Resolver, bd: &BundleDeployment, spec: &Arc<Spec>) -> Request {
    let values = resolver.values_digest(spec).await.ok();
    Request::new(&bd.name, spec, SpecHash::of(spec, values.as_deref()))
}

async fn resolve(resolver: &Resolver, request: Request) -> Fallible<(Arc<Revision>, Origin)> {
    content(resolver.resolve(&request).await.result?.content)
}

fn content(content: Content) -> Fallible<(Arc<Revision>, Origin)> {
    match content {
        Content::Revision(revision, origin) => Ok((revision, *origin)),
        Content::Flawed(flaw) => Err(flaw.into()),
        Content::Known => Err("the source gave no content".into()),
    }
}

fn read(manifest: &Value) -> Fallible<(BundleDeployment, Arc<Spec>)> {
    let bd = cluster::read_bundle_deployment(manifest.to_string().as_bytes())?;
    let spec = bd.spec.clone()?;
    if !spec.is_ours() {
        return Err(format!("{} has a provisionerClassName that davit leaves alone", bd.name).into());
    }
    Ok((bd, spec))
}
