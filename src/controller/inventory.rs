//! One BundleDeployment's stored revisions and state, kept in step with the store.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::Context;
use super::bundle_deployment::BundleDeployment;
use super::fetch::SpecHash;
use super::follow::Position;
use super::status::{self, HEALTHY_OUTCOME};
use crate::api::kinds::CRD;
use crate::api::{ObjectKey, Spec, condition};
use crate::cluster::{ApiError, Topic};
use crate::converge::Plan;
use crate::fleet::Release;
use crate::revision::{LastApplied, Listing, Origin, Record, Revision, RolledBack, State};

pub struct Inventory {
    pub state: State,
    /// The live revisions, but for those that are lost.
    loaded: BTreeMap<String, Arc<Revision>>,
    pub plan: Arc<Plan>,
    /// The store has to be told of a change.
    pub unsaved: bool,
    /// Something was lost, so there may be objects that no revision lists.
    pub suspects_strays: bool,
    attached: bool,
}

pub fn now() -> i64 {
    jiff::Timestamp::now().as_millisecond()
}

impl Inventory {
    pub async fn open(context: &Context, bd: &BundleDeployment) -> Result<Self, ApiError> {
        let store = &context.shared.store;
        let stored = store.state(&bd.name).await?;
        let unsaved = stored.is_none() && bd.status.current.is_some();
        let mut state = stored.unwrap_or_else(|| state_from_status(bd));
        recall_health(&mut state, bd);
        store.ids(&bd.name).iter().for_each(|id| state.inherit(id));
        let mut loaded = BTreeMap::new();
        for record in state.records.iter().filter(|record| state.is_live(&record.id)) {
            loaded.extend(store.revision(&bd.name, &record.id).await?.map(|revision| (record.id.clone(), revision)));
        }
        let mut inventory =
            Self { state, loaded, plan: Arc::default(), unsaved, suspects_strays: unsaved, attached: false };
        inventory.replan(context, &bd.name);
        Ok(inventory)
    }

    pub fn current(&self) -> Option<&Arc<Revision>> {
        self.loaded.get(&self.state.current()?.id)
    }

    pub fn release(&self) -> Option<Arc<Release>> {
        Some(Release::new(self.current()?, &self.state.current()?.origin))
    }

    /// Whether the current revision is at hand, and is made from what the spec asks for.
    pub fn satisfies(&self, spec_hash: &SpecHash) -> bool {
        self.current().is_some() && self.state.current().is_some_and(|record| spec_hash.is_met_by(&record.origin))
    }

    /// Whether it has what tells its requirements: the current revision, and for a follower its catalog's record.
    pub fn knows_requirements(&self, spec: &Spec) -> bool {
        let is_listed = |record: &Record| spec.source.catalog.is_none() || record.origin.listing.is_some();
        self.state.current().is_none_or(|record| self.current().is_some() && is_listed(record))
    }

    /// Takes in a catalog's record of the current revision, unless it has one.
    pub fn relist(&mut self, context: &Context, name: &str, listing: Listing) {
        if let Some(record) = self.state.current_mut().filter(|record| record.origin.listing.is_none()) {
            (record.origin.listing, self.unsaved) = (Some(listing), true);
            self.announce(context, name);
        }
    }

    fn announce(&self, context: &Context, name: &str) {
        context.shared.fleet.set_current(name, self.release());
        context.shared.cluster.signals.publish(&Topic::Fleet);
    }

    /// `None` unless it follows a catalog.
    pub fn position(&self, spec: &Spec, spec_hash: &SpecHash) -> Option<Position> {
        let package = &spec.source.catalog.as_ref()?.package;
        Some(Position::of(package, &spec_hash.source_key, &self.state, self.current().map(|current| &**current)))
    }

    /// To be called after any change to which revisions are live.
    fn replan(&mut self, context: &Context, name: &str) {
        let current = self.state.current().map(|record| record.id.clone());
        let is_lost = |record: &Record| {
            !record.pruned && !self.loaded.contains_key(&record.id) && Some(&record.id) != current.as_ref()
        };
        for record in self.state.records.iter_mut().filter(|record| is_lost(record)) {
            (record.pruned, record.proven, self.suspects_strays, self.unsaved) = (true, false, true, true);
        }
        for (_, revision) in self.loaded.extract_if(.., |id, _| !self.state.is_live(id)) {
            context.shared.store.uncache(&revision);
        }
        self.plan = Arc::new(Plan::new(&self.state, &self.loaded));
        self.announce(context, name);
        context.shared.cluster.signals.publish(&Topic::Deployment(name.into()));
    }

    /// Stores again what has gone from the store, as far as it is still in memory.
    pub async fn restore_lost(&mut self, context: &Context, bd: &BundleDeployment) -> Result<(), ApiError> {
        let store = &context.shared.store;
        for revision in self.loaded.values().filter(|revision| !store.has_whole(revision)).cloned().collect::<Vec<_>>()
        {
            if !store.save(&revision).await? {
                self.loaded.remove(&revision.id);
                self.replan(context, &bd.name);
            }
        }
        self.unsaved |= !self.state.records.is_empty() && !store.has_state(&bd.name);
        if !self.attached && store.is_state_detached(bd.owner()) {
            // An orphaning deletion detaches it too, and the watch may not have shown that yet.
            let fresh: Option<serde_json::Value> = context.shared.cluster.client.get_path(bd.path()).await?;
            if fresh.is_some_and(|fresh| fresh["metadata"]["deletionTimestamp"].is_null()) {
                store.attach_state(bd.owner()).await?;
            }
        }
        self.attached = true;
        Ok(())
    }

    pub async fn save(&mut self, context: &Context, bd: &BundleDeployment) -> Result<(), ApiError> {
        let store = &context.shared.store;
        let dropped = self.state.trim();
        store.save_state(bd.owner(), &self.state, &self.plan.due()).await?;
        self.unsaved = false;
        for id in dropped {
            store.delete_revision(&bd.name, &id).await?;
        }
        Ok(())
    }

    /// Stores the revision and then the intent to apply it. Until both are stored, nothing changes.
    pub async fn start(
        &mut self,
        context: &Context,
        bd: &BundleDeployment,
        revision: Arc<Revision>,
        record: Record,
        rolled_back: Option<RolledBack>,
    ) -> Result<(), ApiError> {
        let store = &context.shared.store;
        if !store.save(&revision).await? {
            return Err(ApiError::other(format!("stored revision {} has been deleted", revision.id)));
        }
        let (mut state, mut loaded) = (self.state.clone(), self.loaded.clone());
        state.start(Record { id: revision.id.clone(), started: now(), ..record });
        state.rolled_back = rolled_back;
        loaded.insert(revision.id.clone(), revision);
        let dropped = state.trim();
        store.save_state(bd.owner(), &state, &Plan::new(&state, &loaded).due()).await?;
        (self.state, self.loaded, self.unsaved) = (state, loaded, false);
        self.replan(context, &bd.name);
        for id in dropped {
            // One that stays is taken in again after a restart, and dropped then.
            if let Err(error) = store.delete_revision(&bd.name, &id).await {
                tracing::warn!(name = bd.name, %error, "cannot delete an old revision");
            }
        }
        Ok(())
    }

    /// The current revision has been reached by another way, or has been pulled again after its loss.
    pub async fn confirm(
        &mut self,
        context: &Context,
        bd: &BundleDeployment,
        revision: Arc<Revision>,
        origin: Origin,
    ) -> Result<(), ApiError> {
        if self.current().is_none() {
            context.shared.store.save(&revision).await?;
            self.loaded.insert(revision.id.clone(), revision);
            self.replan(context, &bd.name);
        }
        self.unsaved |= self.state.rolled_back.take().is_some();
        if let Some(record) = self.state.current_mut().filter(|record| record.origin != origin) {
            (record.origin, self.unsaved) = (origin, true);
            // A listing brings requirements of its own.
            self.announce(context, &bd.name);
        }
        Ok(())
    }

    /// Returns to the last healthy revision. False if there is none.
    pub async fn roll_back(
        &mut self,
        context: &Context,
        bd: &BundleDeployment,
        cause: String,
    ) -> Result<bool, ApiError> {
        let (Some(failed), Some(target)) = (self.state.current(), self.state.last_healthy()) else { return Ok(false) };
        let revision = match self.loaded.get(&target.id) {
            Some(revision) => Some(revision.clone()),
            None => context.shared.store.revision(&bd.name, &target.id).await?,
        };
        let Some(revision) = revision else { return Ok(false) };
        // Resources may be stored under a newer CRD already.
        let newer =
            |key: &ObjectKey| self.plan.applied(key, self.state.last_applied.get(LastApplied::key_hash(key))?.hash);
        let crds = revision.entries.iter().filter(|entry| entry.key.is(CRD));
        let newer_crds = crds.filter_map(|entry| newer(&entry.key).filter(|newer| newer.hash != entry.hash));
        let newer_crds = newer_crds.map(|item| (item.key.name.clone(), item.revision.id.clone())).collect();
        let record = Record {
            origin: target.origin.clone(),
            warnings: target.warnings.clone(),
            rollback: true,
            newer_crds,
            ..Record::default()
        };
        let rolled_back = RolledBack { id: failed.id.clone(), refresh: bd.refresh.clone(), cause };
        self.start(context, bd, revision, record, Some(rolled_back)).await.map(|()| true)
    }

    pub fn has_unpruned(&self) -> bool {
        self.state.records.iter().rev().skip(1).any(|record| !record.pruned)
    }

    /// Nothing is left that only an older revision lists.
    pub fn mark_pruned(&mut self, context: &Context, name: &str) {
        self.state.records.iter_mut().rev().skip(1).for_each(|record| record.pruned = true);
        self.unsaved = true;
        self.replan(context, name);
    }
}

/// Enough to go on repairing after the loss of the state.
fn state_from_status(bd: &BundleDeployment) -> State {
    let Some(current) = &bd.status.current else { return State::default() };
    let applied = bd.status.installed.as_ref().is_some_and(|installed| installed.revision == current.revision);
    let spec_hash = bd
        .spec
        .as_deref()
        .ok()
        .filter(|_| bd.is(condition::INSTALLED))
        .map(|spec| SpecHash::of(spec, None))
        .unwrap_or_default();
    let origin = spec_hash.origin(current.version.clone(), current.source.clone().unwrap_or_default());
    let healthy = bd.status.history.first().is_some_and(|entry| entry.outcome == HEALTHY_OUTCOME);
    let record = Record {
        id: current.revision.clone(),
        origin,
        started: now(),
        applied,
        healthy,
        proven: healthy,
        upgrade: bd.status.history.len() > 1,
        ..Record::default()
    };
    State { installed: applied.then(|| record.id.clone()), records: vec![record], ..State::default() }
}

/// Turning healthy is noted in the status alone, which saves a write for each revision.
fn recall_health(state: &mut State, bd: &BundleDeployment) {
    let Some(record) = state.current_mut().filter(|record| !record.healthy) else { return };
    match bd.status.history.first() {
        Some(entry) if entry.revision.revision == record.id && entry.started == status::timestamp(record.started) => {
            record.healthy = record.applied && entry.outcome == HEALTHY_OUTCOME;
            record.proven |= record.healthy;
        }
        Some(_) => {}
        // Restored from a backup: it deserves its full time to turn healthy.
        None => record.started = now(),
    }
}
