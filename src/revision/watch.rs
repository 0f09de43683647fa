//! Finds the resources that a revision's operator reconciles.

use std::sync::Arc;

use super::index::Revision;
use super::store::Store;
use crate::api::kinds::DEPLOYMENT;
use crate::cluster::ApiError;
use crate::render::Watch;

impl Store {
    pub async fn watch_of(&self, revision: &Arc<Revision>) -> Result<Option<Watch>, ApiError> {
        let Some(operator) = &revision.facts.operator else { return Ok(None) };
        if operator.tenancy.watch.is_some() {
            return Ok(operator.tenancy.watch.clone());
        }
        // A revision that an earlier release has stored tells it only to its pods.
        for item in revision.items().filter(|item| item.key.is(DEPLOYMENT)) {
            let body = self.body(&item).await?;
            if let Some(targets) = body["spec"]["template"]["metadata"]["annotations"]["olm.targetNamespaces"].as_str()
            {
                return Ok(Some(Watch::new(revision.facts.crds.iter().map(|(_, name)| name.clone()), targets)));
            }
        }
        Ok(None)
    }
}
