//! What a removal would do, found without doing it.

use std::collections::BTreeMap;

use futures::{StreamExt, TryStreamExt, stream};
use serde_json::Value;

use super::remove::{IN_USE, PAGE};
use super::{Disposal, Session, claim, immutable, instances_of};
use crate::api::kinds::CRD;
use crate::api::{GroupKind, ObjectKey, Recreate};
use crate::cluster::{ApiError, List, Resource, View};
use crate::json::string;
use crate::revision::{Item, Ledger};

#[derive(Clone, Debug, PartialEq)]
pub enum Fate {
    Deleted,
    /// A CRD, with so many resources that the bundle did not ship.
    Purged(usize),
    Kept(String),
}

/// Whether objects of a kind are deleted and created again when an immutable field changes.
pub fn may_recreate(kind: &GroupKind, policy: Recreate) -> bool {
    immutable::objection(kind, &Value::Null, false, policy).is_none()
}

impl Session {
    /// Objects that are gone, or no longer ours, are left out.
    pub async fn foresee_removal(
        &self,
        items: &[Item],
        ledger: &Ledger,
        disposal: Disposal,
    ) -> Result<BTreeMap<ObjectKey, Fate>, ApiError> {
        let asked = items.iter().map(|item| self.fate(item, ledger, disposal));
        let answers: Vec<_> = stream::iter(asked).buffered(16).try_collect().await?;
        let mut fates: BTreeMap<_, _> =
            items.iter().zip(answers).filter_map(|(item, fate)| Some((item.key.clone(), fate?))).collect();
        // A CRD is judged only after those of its resources have gone that go.
        let in_use = |key: &&ObjectKey| matches!(fates.get(*key), Some(Fate::Kept(why)) if why.starts_with(IN_USE));
        for key in fates.keys().filter(|key| key.is(CRD)).filter(in_use).cloned().collect::<Vec<_>>() {
            match self.instances_purged(&key, &fates, disposal).await? {
                Some(0) => fates.insert(key, Fate::Deleted),
                Some(count) => fates.insert(key, Fate::Purged(count)),
                None => continue,
            };
        }
        Ok(fates)
    }

    async fn fate(&self, item: &Item, ledger: &Ledger, disposal: Disposal) -> Result<Option<Fate>, ApiError> {
        let resource = self.shared.cluster.discovery.resolve_any(&item.key.kind, Some(&item.version)).await?;
        let Some(resource) = resource else { return Ok(None) };
        let known_uid = ledger.get(Ledger::slot(&item.key)).map(|mark| mark.uid);
        let live = self.look_up(&resource, &item.key).await?;
        let Some(live) = live.filter(|live| claim::is_removable(self.owner(), live, known_uid)) else {
            return Ok(None);
        };
        Ok(Some(self.reason_to_keep(item, &live, disposal).await?.map_or(Fate::Deleted, Fate::Kept)))
    }

    /// `None` if one of them stays.
    async fn instances_purged(
        &self,
        crd: &ObjectKey,
        fates: &BTreeMap<ObjectKey, Fate>,
        disposal: Disposal,
    ) -> Result<Option<usize>, ApiError> {
        let crd = self.client.get_value(&Resource::crds(), crd).await?;
        let Some(resource) = crd.as_ref().and_then(instances_of) else { return Ok(None) };
        let (mut list, mut count) = (List::new(&resource, View::Metadata, PAGE), 0);
        loop {
            let page = match list.values(&self.client).await {
                Err(error) if error.is_conversion_failure() => return Ok(None),
                page => page?,
            };
            let Some(page) = page else { return Ok(Some(count)) };
            for instance in page {
                let metadata = &instance["metadata"];
                let key = resource.key(string(&metadata["namespace"]), string(&metadata["name"]));
                let is_spared = self.read(&key.kind, instance.to_string().as_bytes())?.keep
                    || self.shared.fleet.claimant(self.owner(), &key).is_some();
                match fates.get(&key) {
                    Some(Fate::Deleted) => {}
                    None if disposal == Disposal::Purge && !is_spared => count += 1,
                    _ => return Ok(None),
                }
            }
        }
    }
}
