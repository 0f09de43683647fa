//! Deletes the custom resources of one of the bundle's CRDs, under the policy `Purge`.

use super::data_rule::Ruling;
use super::inspect::PAGE;
use super::outcome::Failure;
use super::remove::Removed;
use super::session::Session;
use crate::api::DeletionPolicy;
use crate::cluster::{self, ApiError, Crd, List, Resource, View};
use crate::revision::Item;

impl Session {
    pub(super) async fn purge_instances(&self, item: &Item, known_uid: Option<u64>) -> Result<Removed, Failure> {
        // With a keep mark it lets go only once it has marked the CRD for the last sharer.
        if item.keep || self.shared.owners.leave(self.owner(), &item.key).is_some() {
            return Ok(Removed::Absent);
        }
        let Some(reply) = self.client.get(&Resource::crds(), &item.key, View::Full).await? else {
            return Ok(Removed::Absent);
        };
        let live = self.read(&item.key.kind, &reply.body)?;
        let is_spared = matches!(self.ruling(item, &live, DeletionPolicy::Purge, true), Ruling::Keep(_))
            || !self.may_remove(&item.key, &live, known_uid)
            || self.installer_of(&reply.parse()?).await?.is_some();
        let resource =
            Crd::read(reply.parse()?).filter(|crd| crd.is_established() && !is_spared).and_then(|crd| crd.instances());
        let Some(resource) = resource else { return Ok(Removed::Absent) };
        let reach = self.reach_of_purge(item, &live).await?;
        let (mut list, mut outcome) = (List::new(&resource, View::Metadata, PAGE), Removed::Absent);
        let read = |json: &[u8]| {
            let metadata = cluster::metadata_of(json)?;
            let key = resource.key(&metadata.namespace.unwrap_or_default(), &metadata.name.unwrap_or_default());
            Ok::<_, ApiError>((key, self.read(&resource.kind, json)?))
        };
        while let Some(page) = list.page(&self.client, read).await? {
            for instance in page {
                let (key, instance) = instance?;
                if !reach.includes(&key.namespace) {
                    continue;
                }
                if instance.terminating && !instance.keep {
                    outcome = Removed::Lingering(format!("its resource {key} remains: {}", instance.lingering()));
                } else if !self.survives_purge(&key, &instance).await? {
                    self.rule_out_owned_data(&key, &instance, DeletionPolicy::Purge).await?;
                    self.delete(&resource, (&key, &item.revision), &instance, "Background").await?;
                    if matches!(outcome, Removed::Absent) {
                        outcome = Removed::Lingering("its resources are being deleted".into());
                    }
                }
            }
        }
        Ok(outcome)
    }
}
