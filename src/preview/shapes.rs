//! How each object of a BundleDeployment fares.

use std::collections::BTreeSet;

use serde_json::Value;

use super::Preview;
use super::request::{Fallible, read};
use crate::api::kinds::{CRD, NAMESPACE};
use crate::api::{BundleDeployment, ObjectKey};
use crate::converge::Session;
use crate::inventory::Inventory;
use crate::lifecycle::DeleteHooks;
use crate::revision::{HookStep, Item};

#[derive(Clone, Debug, PartialEq)]
pub enum Shape {
    Healthy,
    /// Healthy, and shipped by others too. The text says by whom.
    Shared(String),
    Missing,
    Troubled(String),
    /// Neither good nor bad.
    Aside(String),
}

impl Preview {
    /// The objects of the current revision, those that await pruning, and the hooks whose turn it is.
    pub async fn objects(&mut self, manifest: &Value) -> Fallible<Vec<(ObjectKey, Shape)>> {
        let (bd, spec) = read(manifest)?;
        self.open_store().await?;
        let inventory = self.inventory(&bd).await?;
        let Inventory { plan, state, .. } = &inventory;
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
            .chain(hooks_under_way(&bd, &inventory))
            .collect())
    }
}

fn hooks_under_way(bd: &BundleDeployment, inventory: &Inventory) -> Vec<(ObjectKey, Shape)> {
    let Some((record, revision)) = inventory.state.current().zip(inventory.current()) else { return Vec::new() };
    let of_deletion = DeleteHooks::resume(bd);
    let runs = record.hooks.iter().chain(of_deletion.runs());
    runs.filter_map(|(event, run)| {
        let hooks = revision.hooks_of(*event);
        let (at, trouble) = match run.step(&hooks) {
            HookStep::Run(at) => (at, "has not completed"),
            HookStep::Failed(at) => (at, "has failed"),
            _ => return None,
        };
        Some((hooks[at].key.clone(), Shape::Troubled(format!("this {} hook {trouble}", event.name()))))
    })
    .collect()
}

/// Who else ships an object, and who holds it.
fn sharing(session: &Session, key: &ObjectKey, holder: &str) -> Option<String> {
    let mut others: BTreeSet<_> = session.sharers(key).iter().map(|copy| copy.revision.owner.clone()).collect();
    others.extend((key.is_shareable() && holder != session.owner()).then(|| holder.to_owned()));
    (!others.is_empty())
        .then(|| format!("healthy; shared with {}; held by {holder}", crate::text::some_of(&others, 5, ", ")))
}
