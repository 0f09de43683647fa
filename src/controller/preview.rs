//! What the controller would do, worked out by its own code through a client that cannot write.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, TryStreamExt, stream};
use serde_json::Value;

use super::fetch::{self, Content, Fetched, Request, Wish};
use super::inventory::Inventory;
use super::locate::Target;
use super::metrics::Metrics;
use super::seen::Seen;
use super::{Context, Settings, certificates, values};
use crate::api::kinds::{NAMESPACE, RBAC};
use crate::api::{Hold, HoldReason, ObjectKey, Spec};
use crate::certificate::Keyring;
use crate::cluster::{ApiError, Client};
use crate::converge::{Disposal, Fate, Session, Views};
use crate::diff::Sides;
use crate::fleet::Release;
use crate::json::string;
use crate::preflight::least::Shipped;
use crate::preflight::{self, Case, Diff, Verdict};
use crate::revision::{Entry, Facts, Item, Ledger, Origin, Revision};

type Fallible<T> = Result<T, Box<dyn std::error::Error + Send + Sync>>;

const WATCH_PATIENCE: Duration = Duration::from_secs(10);

pub struct Preview {
    context: Arc<Context>,
    /// Keeps the watches running from one look at the objects to the next.
    views: Views,
    knows_the_fleet: bool,
}

/// The revision that a BundleDeployment asks for.
pub struct Proposal {
    pub id: String,
    pub version: String,
    /// The version that runs, if one does.
    pub running: Option<String>,
    pub is_current: bool,
    pub verdict: Verdict,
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
        Self { context, views: Views::default(), knows_the_fleet: false }
    }

    /// The objects of a BundleDeployment's bundle in the order of their phases, and what is known of the bundle.
    pub async fn render(&self, manifest: &Value) -> Fallible<(Vec<Shipped>, Facts)> {
        let (seen, spec) = read(manifest)?;
        let wish = self.wish(&spec).await;
        let (revision, _) = self.fetch(&wish, Request::new(&seen, &spec)).await?;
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
        let (seen, spec) = read(manifest)?;
        self.learn_the_fleet().await?;
        let inventory = self.inventory(&seen).await?;
        self.context.shared.fleet.describe(&seen.name, seen.profile());
        let wish = self.wish(&spec).await;
        let asked = || Request::after(&inventory, &seen, &spec, &wish);
        let (mut revision, mut origin) = self.fetch(&wish, asked()).await?;
        // A tag may have moved since the controller last polled it.
        if let Some(held) = seen.status.pending.as_ref().filter(|held| pending && held.revision.revision != revision.id)
            && let Some(pinned) = held.revision.source.clone()
        {
            let chosen = Some(Target { pinned, ..Target::default() });
            (revision, origin) = self.fetch(&wish, Request { chosen, ..asked() }).await?;
        }
        let current = inventory.state.current();
        let mut proposal = Proposal {
            id: revision.id.clone(),
            version: origin.version.clone(),
            running: current.map(|record| record.origin.version.clone()),
            is_current: current.is_some_and(|record| record.id == revision.id),
            verdict: Verdict::default(),
            sides: Sides::default(),
        };
        let entries = revision.entries.iter().chain(inventory.plan.all().map(|want| &*want.item));
        let views = self.watch(entries).await;
        self.views.keep(&views);
        let session = Arc::new(self.session(&seen, &spec, &views, true));
        let revision = match preflight::in_cluster_scope(&session, &revision).await {
            Ok(revision) => revision,
            Err(message) => {
                proposal.verdict.holds.push(Hold { reason: HoldReason::Rejected, message });
                return Ok(proposal);
            }
        };
        let case = Case {
            session,
            spec: spec.clone(),
            release: Release::new(&revision, &origin),
            revision,
            version: origin.version,
            installed_version: inventory.state.installed().map(|record| record.origin.version.clone()),
            plan: inventory.plan.clone(),
            ledger: inventory.state.ledger.clone(),
            rolled_back: inventory.state.rolled_back.clone().filter(|earlier| earlier.refresh == seen.refresh),
            require_service_account: self.context.settings.require_service_account,
        };
        if !proposal.is_current {
            proposal.verdict = Box::pin(preflight::check(&case)).await?;
            proposal.verdict.warnings.extend(case.revision.facts.warnings.iter().cloned());
        }
        // With the user's rights, so that the changes show even while the service account lacks its own.
        proposal.sides = self.compare(&case, &self.session(&seen, &spec, &views, false)).await?;
        Ok(proposal)
    }

    /// What deleting the BundleDeployment would do to each object, and what would hold that.
    pub async fn uninstall(&mut self, manifest: &Value) -> Fallible<(BTreeMap<ObjectKey, Fate>, Vec<Hold>)> {
        let (seen, spec) = read(manifest)?;
        self.learn_the_fleet().await?;
        let Inventory { plan, state, .. } = self.inventory(&seen).await?;
        let disposal = Disposal::from(spec.deletion_policy);
        let items: Vec<_> = plan.all().map(|want| want.item.clone()).collect();
        let views = self.watch(items.iter().map(|item| &**item)).await;
        let fates = self.session(&seen, &spec, &views, false).foresee_removal(&items, &state.ledger, disposal).await?;
        let mut holds = Vec::new();
        if let Some(current) = state.current().filter(|_| disposal != Disposal::Orphan) {
            let (session, required) =
                (self.session(&seen, &spec, &views, true), self.context.settings.require_service_account);
            holds = preflight::for_uninstall(&session, &spec, &plan, disposal, required).await?.holds;
            holds.extend(preflight::against_deletion(&self.context.shared.fleet, &seen.name, &spec, &current.id).holds);
        }
        Ok((fates, holds))
    }

    /// The objects of the current revision, and those that await pruning.
    pub async fn objects(&mut self, manifest: &Value) -> Fallible<Vec<(ObjectKey, Shape)>> {
        let (seen, spec) = read(manifest)?;
        self.open_store().await?;
        let Inventory { plan, state, .. } = self.inventory(&seen).await?;
        self.views = self.watch(plan.all().map(|want| &*want.item)).await;
        let session = self.session(&seen, &spec, &self.views, false);
        let shape = |item: &Item| match self.views.get(&item.key) {
            Some(live) if live.terminating => Shape::Troubled(live.lingering()),
            Some(live) => match live.health.trouble() {
                Some(trouble) if item.ignore_health => Shape::Aside(format!("{trouble} (ignored)")),
                Some(trouble) => Shape::Troubled(trouble.into()),
                None if live.suspended => Shape::Aside("healthy; its repair is suspended".into()),
                None => Shape::Healthy,
            },
            None if session.skips(item) => Shape::Aside("skipped, since the cluster lacks its kind".into()),
            None if !self.views.is_complete(&item.key.kind) => {
                Shape::Aside("unknown, since it cannot be listed".into())
            }
            None if item.key.is(NAMESPACE) && self.context.shared.watches.has_namespace(&item.key.name) => {
                Shape::Aside("shared".into())
            }
            None => Shape::Missing,
        };
        let wanted = plan.wanted.iter().map(|want| match shape(&want.item) {
            Shape::Missing if state.ledger.get(want.slot).is_some_and(|mark| mark.finished) => {
                (want.item.key.clone(), Shape::Aside("finished and removed".into()))
            }
            shape => (want.item.key.clone(), shape),
        });
        let obsolete = plan.obsolete.iter().filter(|want| self.views.get(&want.item.key).is_some());
        Ok(wanted.chain(obsolete.map(|want| (want.item.key.clone(), Shape::Aside("awaits pruning".into())))).collect())
    }

    async fn open_store(&self) -> Fallible<()> {
        let shared = &self.context.shared;
        let store = &shared.store;
        let unreadable = |cause: &str| format!("cannot read the stored revisions in {}: {cause}", store.namespace());
        if !store.watch_state().listed {
            let preloaded = tokio::time::timeout(6 * WATCH_PATIENCE, store.preload()).await;
            preloaded.map_err(|_| unreadable("no answer"))?.map_err(|error| unreadable(&error.to_string()))?;
        }
        let _ = tokio::time::timeout(WATCH_PATIENCE, shared.watches.settled()).await;
        Ok(())
    }

    /// Only once, or a file of many BundleDeployments would read every revision again for each.
    async fn learn_the_fleet(&mut self) -> Fallible<()> {
        if self.knows_the_fleet {
            return Ok(());
        }
        self.open_store().await?;
        let deployments = &self.context.deployments;
        let _ = tokio::time::timeout(WATCH_PATIENCE, deployments.settled()).await;
        if !deployments.is_listed() {
            let cause = deployments.state().error.unwrap_or_else(|| "no answer".into());
            return Err(format!("cannot list the BundleDeployments: {cause}").into());
        }
        super::open_all(&self.context).await;
        self.knows_the_fleet = true;
        Ok(())
    }

    async fn inventory(&self, seen: &Seen) -> Fallible<Inventory> {
        let inventory = Inventory::open(&self.context, seen).await?;
        if seen.status.current.is_some() && inventory.current().is_none() {
            let (name, namespace) = (&seen.name, self.context.shared.store.namespace());
            let remedy = "name the controller's namespace with --system-namespace";
            return Err(format!("the current revision of {name} is not stored in {namespace}; {remedy}").into());
        }
        Ok(inventory)
    }

    /// The fetch reports a Secret that cannot be read.
    async fn wish(&self, spec: &Spec) -> Wish {
        let values = values::read(&self.context.shared.store, &spec.config.values_from).await;
        Wish::of(spec, values.ok().map(|all| values::digest(&all)).as_deref())
    }

    async fn fetch(&self, wish: &Wish, request: Request) -> Fallible<(Arc<Revision>, Origin)> {
        let spec = request.spec.clone();
        let Fetched { located, content, .. } = Box::pin(fetch::fetch(&self.context, request)).await?;
        let revision = match content {
            Content::Revision(revision) => revision,
            Content::Invalid(cause) | Content::Unrendered(cause) | Content::Unreadable(cause) => {
                return Err(cause.into());
            }
            Content::Known => return Err("the source gave no content".into()),
        };
        let origin = wish.origin_of(&revision, &spec.source, &located.target);
        Ok((revision, origin))
    }

    async fn watch<'a>(&self, entries: impl Iterator<Item = &'a Entry>) -> Views {
        let kinds = entries.map(|entry| (&entry.key.kind, Some(entry.version.as_str())));
        let views = Views::new(&self.context.shared.watches, kinds);
        let _ = tokio::time::timeout(WATCH_PATIENCE, views.settled()).await;
        views
    }

    fn session(&self, seen: &Seen, spec: &Spec, views: &Views, as_account: bool) -> Session {
        let mut policy = seen.policy(spec, self.context.settings.require_service_account);
        policy.user.take_if(|_| !as_account);
        Session::new(&self.context.shared, policy, views.clone(), Keyring::default())
    }

    async fn compare(&self, case: &Case, session: &Session) -> Result<Sides, ApiError> {
        let (diff, mut sides) = (Diff::new(case), Sides::default());
        let revisions = case.plan.revisions.iter().chain([&case.revision]);
        sides.secrets = revisions.flat_map(|revision| revision.facts.secrets.clone()).collect();
        certificates::load(session, &case.plan, self.context.settings.certificate_lifetime).await?;
        let mut written = stream::iter(diff.items()).map(|item| foresee(case, session, item)).buffered(16);
        while let Some(one) = written.try_next().await? {
            sides.extend(one);
        }
        let fates = session.foresee_removal(&diff.dropped, &case.ledger, Disposal::Delete).await?;
        for item in &diff.dropped {
            match fates.get(&item.key) {
                Some(Fate::Kept(why)) => sides.note(&item.key, format!("leaves the bundle and is kept, since {why}")),
                Some(_) => _ = sides.old.insert(item.key.clone(), session.shared.store.body(item).await?),
                None => {}
            }
        }
        // Who gains a right depends on the roles and bindings that do not change, too.
        for item in case.revision.items().filter(|item| item.key.kind.group == RBAC && !diff.touches(&item.key)) {
            let body = session.shared.store.body(&item).await?;
            sides.old.insert(item.key.clone(), body.clone());
            sides.new.insert(item.key.clone(), body);
        }
        Ok(sides)
    }
}

/// One object as it is, and as it would be.
async fn foresee(case: &Case, session: &Session, item: &Item) -> Result<Sides, ApiError> {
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
    let (old, new) = match session.foresee_write(item, &live).await {
        Ok(new) => (live, new),
        // The live object is full of defaults, which a manifest would seem to remove.
        Err(_) => {
            sides.note(key, "the API server does not take this as an update now, so the manifests are compared".into());
            let applied = case.ledger.get(Ledger::slot(key)).and_then(|mark| case.plan.applied(key, mark.hash));
            let old = if let Some(applied) = applied { store.body(&applied).await? } else { live };
            (old, store.body(item).await?)
        }
    };
    sides.old.insert(key.clone(), old);
    sides.new.insert(key.clone(), new);
    Ok(sides)
}

fn read(manifest: &Value) -> Fallible<(Seen, Arc<Spec>)> {
    let seen = Seen::read(manifest.to_string().as_bytes())?;
    let spec = seen.spec.clone()?;
    if !spec.is_ours() {
        return Err(format!("{} has a provisionerClassName that davit leaves alone", seen.name).into());
    }
    Ok((seen, spec))
}
