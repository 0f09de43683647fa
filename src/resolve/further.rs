//! Lets a further install of an operator keep its names from one revision to the next.

use std::sync::Arc;

use super::queue::blocking;
use super::request::{Flaw, Request};
use super::resolver::{Resolver, failure};
use crate::api::names::OWNER_NAME_LABEL;
use crate::cluster::{ApiError, View};
use crate::revision::Revision;
use crate::source::{self, Retry};

/// How many objects are looked for before an install counts as the first.
const MOST_PROBES: usize = 8;

impl Resolver {
    pub(super) async fn with_own_names(
        &self,
        request: &Request,
        revision: Arc<Revision>,
    ) -> Result<Result<Arc<Revision>, Flaw>, source::Error> {
        let unknown = |error| failure(format!("cannot tell which names its objects have: {error}"), Retry::Backoff);
        let is_further = match &request.current {
            Some(current) => revision.is_further_after(current) == Some(true),
            None if request.running.is_none() && request.chosen.is_none() => false,
            None => Box::pin(self.has_renamed_objects(&revision)).await.map_err(unknown)?,
        };
        if !is_further {
            return Ok(Ok(revision));
        }
        Ok(blocking(move || revision.of_further_install().map_err(|error| Flaw::Invalid(error.to_string())))
            .await
            .flatten())
    }

    /// Once the current revision is lost, only the cluster tells.
    async fn has_renamed_objects(&self, revision: &Revision) -> Result<bool, ApiError> {
        let Some(((cluster, _), operator)) = self.cluster.as_ref().zip(revision.facts.operator.as_ref()) else {
            return Ok(false);
        };
        for key in operator.tenancy.renaming.new_keys().filter(|key| key.kind.is_built_in()).take(MOST_PROBES) {
            if let Some(resource) = cluster.discovery.resolve_any(&key.kind, None).await?
                && let Some(reply) = cluster.client.get(&resource, &key, View::Metadata).await?
                && reply.metadata()?.labels.unwrap_or_default().get(OWNER_NAME_LABEL) == Some(&revision.owner)
            {
                return Ok(true);
            }
        }
        Ok(false)
    }
}
