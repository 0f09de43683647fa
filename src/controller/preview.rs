//! What the controller would do, worked out by its own code through a client that cannot write.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, TryStreamExt, stream};
use serde_json::Value;

use super::bundle_deployment::BundleDeployment;
use super::fetch::{self, Content, Fetched, Request, SpecHash};
use super::inventory::Inventory;
use super::locate::Target;
use super::metrics::Metrics;
use super::{Context, Settings, certificates, values};
use crate::api::kinds::{NAMESPACE, RBAC};
use crate::api::{Hold, HoldReason, ObjectKey, Spec};
use crate::certificate::Keyring;
use crate::cluster::{ApiError, Client};
use crate::converge::{Caches, Disposal, PlannedAction, Session};
use crate::diff::Sides;
use crate::fleet::Release;
use crate::json::string;
use crate::preflight::least::Shipped;
use crate::preflight::{self, Diff, Input, PreflightResult};
use crate::revision::{Entry, Facts, Item, LastApplied, Origin, Revision};

type Fallible<T> = Result<T, Box<dyn std::error::Error + Send + Sync>>;

const WATCH_PATIENCE: Duration = Duration::from_secs(10);

pub struct Preview {
    context: Arc<Context>,
    /// Keeps the watches running from one look at the objects to the next.
    caches: Caches,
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

#[derive(Clone, Debug, PartialEq)]
pub enum Shape {
    Healthy,
    Missing,
    Troubled(String),
    /// Neither good nor bad.
    Aside(String),
}

impl Preview {
    pub fn start(settings: Settings, client: &Client) -> Self {
        let (context, _) = super::start(settings, client.read_only(), Arc::new(Metrics::new(Arc::default())));
        Self { context, caches: Caches::default(), knows_the_fleet: false }
    }

    /// The objects of a BundleDeployment's bundle in the order of their phases, and what is known of the bundle.
    pub async fn render(&self, manifest: &Value) -> Fallible<(Vec<Shipped>, Facts)> {
        let (bd, spec) = read(manifest)?;
        let spec_hash = self.spec_hash(&spec).await;
        let (revision, _) = self.fetch(&spec_hash, Request::new(&bd, &spec)).await?;
        let mut items: Vec<_> = revision.items().collect();
        items.sort_by_key(|item| item.phase);
        let mut objects = Vec::new();
        for item in items {
            let body = self.context.shared.store.body(&item).await?;
            objects.push(Shipped { key: item.key.clone(), body, if_absent: item.if_absent });
        }
        Ok((objects, revision.facts.clone()))
    }

    /// `manifest` has the spec to judge, and the live status if there is one. `pending` is the revision to prefer.
    pub async fn propose(&mut self, manifest: &Value, pending: bool) -> Fallible<Proposal> {
        let (bd, spec) = read(manifest)?;
        self.learn_the_fleet().await?;
        let inventory = self.inventory(&bd).await?;
        self.context.shared.fleet.describe(&bd.name, bd.summary());
        let spec_hash = self.spec_hash(&spec).await;
        let asked = || Request::after(&inventory, &bd, &spec, &spec_hash);
        let (mut revision, mut origin) = self.fetch(&spec_hash, asked()).await?;
        // A tag may have moved since the controller last polled it.
        if let Some(held) = bd.status.pending.as_ref().filter(|held| pending && held.revision.revision != revision.id)
            && let Some(pinned) = held.revision.source.clone()
        {
            let chosen = Some(Target { pinned, ..Target::default() });
            (revision, origin) = self.fetch(&spec_hash, Request { chosen, ..asked() }).await?;
        }
        let current = inventory.state.current();
        let mut proposal = Proposal {
            id: revision.id.clone(),
            version: origin.version.clone(),
            running: current.map(|record| record.origin.version.clone()),
            is_current: current.is_some_and(|record| record.id == revision.id),
            result: PreflightResult::default(),
            sides: Sides::default(),
        };
        let entries = revision.entries.iter().chain(inventory.plan.all().map(|desired| &*desired.item));
        let caches = self.watch(entries).await;
        self.caches.keep(&caches);
        let session = Arc::new(self.session(&bd, &spec, &caches, true));
        let revision = match preflight::in_cluster_scope(&session, &revision).await {
            Ok(revision) => revision,
            Err(message) => {
                proposal.result.holds.push(Hold { reason: HoldReason::Rejected, message });
                return Ok(proposal);
            }
        };
        let input = Input {
            session,
            spec: spec.clone(),
            release: Release::new(&revision, &origin),
            revision,
            version: origin.version,
            installed_version: inventory.state.installed().map(|record| record.origin.version.clone()),
            plan: inventory.plan.clone(),
            last_applied: inventory.state.last_applied.clone(),
            rolled_back: inventory.state.rolled_back.clone().filter(|earlier| earlier.refresh == bd.refresh),
            require_service_account: self.context.settings.require_service_account,
        };
        if !proposal.is_current {
            proposal.result = Box::pin(preflight::check(&input)).await?;
            proposal.result.warnings.extend(input.revision.facts.warnings.iter().cloned());
        }
        // With the user's rights, so that the changes show even while the service account lacks its own.
        proposal.sides = self.compare(&input, &self.session(&bd, &spec, &caches, false)).await?;
        Ok(proposal)
    }

    /// What deleting the BundleDeployment would do to each object, and what would hold that.
    pub async fn uninstall(&mut self, manifest: &Value) -> Fallible<(BTreeMap<ObjectKey, PlannedAction>, Vec<Hold>)> {
        let (bd, spec) = read(manifest)?;
        self.learn_the_fleet().await?;
        let Inventory { plan, state, .. } = self.inventory(&bd).await?;
        let disposal = Disposal::from(spec.deletion_policy);
        let items: Vec<_> = plan.all().map(|desired| desired.item.clone()).collect();
        let caches = self.watch(items.iter().map(|item| &**item)).await;
        let actions =
            self.session(&bd, &spec, &caches, false).dry_run_removal(&items, &state.last_applied, disposal).await?;
        let mut holds = Vec::new();
        if let Some(current) = state.current().filter(|_| disposal != Disposal::Orphan) {
            let (session, required) =
                (self.session(&bd, &spec, &caches, true), self.context.settings.require_service_account);
            holds = preflight::for_uninstall(&session, &spec, &plan, disposal, required).await?.holds;
            holds.extend(preflight::against_deletion(&self.context.shared.fleet, &bd.name, &spec, &current.id).holds);
        }
        Ok((actions, holds))
    }

    /// The objects of the current revision, and those that await pruning.
    pub async fn objects(&mut self, manifest: &Value) -> Fallible<Vec<(ObjectKey, Shape)>> {
        let (bd, spec) = read(manifest)?;
        self.open_store().await?;
        let Inventory { plan, state, .. } = self.inventory(&bd).await?;
        self.caches = self.watch(plan.all().map(|desired| &*desired.item)).await;
        let session = self.session(&bd, &spec, &self.caches, false);
        let shape = |item: &Item| match self.caches.get(&item.key) {
            Some(live) if live.terminating => Shape::Troubled(live.lingering()),
            Some(live) => match live.health.trouble() {
                Some(trouble) if item.ignore_health => Shape::Aside(format!("{trouble} (ignored)")),
                Some(trouble) => Shape::Troubled(trouble.into()),
                None if live.suspended => Shape::Aside("healthy; its repair is suspended".into()),
                None => Shape::Healthy,
            },
            None if session.skips(item) => Shape::Aside("skipped, since the cluster lacks its kind".into()),
            None if !self.caches.is_complete(&item.key.kind) => {
                Shape::Aside("unknown, since it cannot be listed".into())
            }
            None if item.key.is(NAMESPACE) && self.context.shared.watches.has_namespace(&item.key.name) => {
                Shape::Aside("shared".into())
            }
            None => Shape::Missing,
        };
        let wanted = plan.wanted.iter().map(|desired| match shape(&desired.item) {
            Shape::Missing if state.last_applied.get(desired.key_hash).is_some_and(|entry| entry.finished) => {
                (desired.item.key.clone(), Shape::Aside("finished and removed".into()))
            }
            shape => (desired.item.key.clone(), shape),
        });
        let obsolete = plan.obsolete.iter().filter(|desired| self.caches.get(&desired.item.key).is_some());
        Ok(wanted
            .chain(obsolete.map(|desired| (desired.item.key.clone(), Shape::Aside("awaits pruning".into()))))
            .collect())
    }

    async fn open_store(&self) -> Fallible<()> {
        let shared = &self.context.shared;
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
        let deployments = &self.context.deployments;
        let _ = tokio::time::timeout(WATCH_PATIENCE, deployments.synced()).await;
        if !deployments.is_listed() {
            let cause = deployments.state().error.unwrap_or_else(|| "no answer".into());
            return Err(format!("cannot list the BundleDeployments: {cause}").into());
        }
        super::open_all(&self.context).await;
        self.knows_the_fleet = true;
        Ok(())
    }

    async fn inventory(&self, bd: &BundleDeployment) -> Fallible<Inventory> {
        let inventory = Inventory::open(&self.context, bd).await?;
        if bd.status.current.is_some() && inventory.current().is_none() {
            let (name, namespace) = (&bd.name, self.context.shared.store.namespace());
            let remedy = "name the controller's namespace with --system-namespace";
            return Err(format!("the current revision of {name} is not stored in {namespace}; {remedy}").into());
        }
        Ok(inventory)
    }

    /// The fetch reports a Secret that cannot be read.
    async fn spec_hash(&self, spec: &Spec) -> SpecHash {
        let values = values::read(&self.context.shared.store, &spec.config.values_from).await;
        SpecHash::of(spec, values.ok().map(|all| values::digest(&all)).as_deref())
    }

    async fn fetch(&self, spec_hash: &SpecHash, request: Request) -> Fallible<(Arc<Revision>, Origin)> {
        let spec = request.spec.clone();
        let Fetched { located, content, .. } = Box::pin(fetch::fetch(&self.context, request)).await?;
        let revision = match content {
            Content::Revision(revision) => revision,
            Content::Invalid(cause) | Content::Unrendered(cause) | Content::Unreadable(cause) => {
                return Err(cause.into());
            }
            Content::Known => return Err("the source gave no content".into()),
        };
        let origin = spec_hash.origin_of(&revision, &spec.source, &located.target);
        Ok((revision, origin))
    }

    async fn watch<'a>(&self, entries: impl Iterator<Item = &'a Entry>) -> Caches {
        let kinds = entries.map(|entry| (&entry.key.kind, Some(entry.version.as_str())));
        let caches = Caches::new(&self.context.shared.watches, kinds);
        let _ = tokio::time::timeout(WATCH_PATIENCE, caches.synced()).await;
        caches
    }

    fn session(&self, bd: &BundleDeployment, spec: &Spec, caches: &Caches, as_account: bool) -> Session {
        let mut policy = bd.policy(spec, self.context.settings.require_service_account);
        policy.user.take_if(|_| !as_account);
        Session::new(&self.context.shared, policy, caches.clone(), Keyring::default())
    }

    async fn compare(&self, input: &Input, session: &Session) -> Result<Sides, ApiError> {
        let (diff, mut sides) = (Diff::new(input), Sides::default());
        let revisions = input.plan.revisions.iter().chain([&input.revision]);
        sides.secrets = revisions.flat_map(|revision| revision.facts.secrets.clone()).collect();
        certificates::load(session, &input.plan, self.context.settings.certificate_lifetime).await?;
        let mut written = stream::iter(diff.items()).map(|item| dry_run(input, session, item)).buffered(16);
        while let Some(one) = written.try_next().await? {
            sides.extend(one);
        }
        let actions = session.dry_run_removal(&diff.dropped, &input.last_applied, Disposal::Delete).await?;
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
        sides.new.insert(key.clone(), store.body(item).await?);
        return Ok(sides);
    };
    let owner = string(&live["metadata"]["labels"][crate::api::names::OWNER_NAME_LABEL]);
    if key.is(NAMESPACE) && owner != session.owner() && (item.if_absent || !owner.is_empty()) {
        return Ok(sides);
    }
    let (old, new) = match session.dry_run_write(item, &live).await {
        Ok(new) => (live, new),
        // The live object is full of defaults, which a manifest would seem to remove.
        Err(_) => {
            sides.note(key, "the API server does not take this as an update now, so the manifests are compared".into());
            let applied = input
                .last_applied
                .get(LastApplied::key_hash(key))
                .and_then(|entry| input.plan.applied(key, entry.hash));
            let old = if let Some(applied) = applied { store.body(&applied).await? } else { live };
            (old, store.body(item).await?)
        }
    };
    sides.old.insert(key.clone(), old);
    sides.new.insert(key.clone(), new);
    Ok(sides)
}

fn read(manifest: &Value) -> Fallible<(BundleDeployment, Arc<Spec>)> {
    let bd = BundleDeployment::read(manifest.to_string().as_bytes())?;
    let spec = bd.spec.clone()?;
    if !spec.is_ours() {
        return Err(format!("{} has a provisionerClassName that davit leaves alone", bd.name).into());
    }
    Ok((bd, spec))
}
