//! What it takes when an apply is refused: renewing stale managedFields, recreating, or removing what clashes.

use serde_json::{Value, json};

use super::requests::Write;
use crate::cluster::{ApiError, Precondition};
use crate::converge::clash::{Merged, Path};
use crate::converge::live::Live;
use crate::converge::outcome::{Effect, Failure, Written};
use crate::converge::{fields, ignore, immutable};
use crate::json::{self, members, string};

const MOST_SUSPECTS: usize = 24;

impl Write<'_> {
    /// `None` after a preparatory write, which calls for reading the object again.
    pub(super) async fn remedy(
        &self,
        error: ApiError,
        object: &Value,
        live: &Live,
        body: &Value,
    ) -> Result<Option<Written>, Failure> {
        let would_work = |effect| Ok(Some(Written::of(effect)));
        if let Some(entries) = self.without_stale_versions(object).await?.filter(|_| error.is_server_error()) {
            self.patch(&fields::patch(object, entries), self.is_dry()).await?;
            return if self.is_dry() { would_work(Effect::Changed) } else { Ok(None) };
        }
        if immutable::is_refused_change(&error) {
            let keep = live.keep || self.item.keep;
            if let Some(remedy) = immutable::objection(&self.item.key.kind, object, keep, self.session.policy.recreate)
            {
                return Err(Failure::Immutable(error, remedy));
            }
            return self.replace(object, live, body).await.map(Some);
        }
        let Some(patch) = self.without_clash(&error, object, body).await? else { return Err(error.into()) };
        if self.is_dry() {
            return would_work(Effect::Changed);
        }
        self.patch(&patch, false).await?;
        Ok(None)
    }

    /// Deletes the object and creates it again, if a dry run of `body` says that will work.
    pub(super) async fn replace(&self, object: &Value, live: &Live, body: &Value) -> Result<Written, Failure> {
        match self.client.create(&self.resource, &self.item.key.namespace, body, true).await {
            Err(error) if !immutable::is_only_in_the_way(&error, object) => return Err(error.into()),
            _ if self.is_dry() => return Ok(Written::of(Effect::Recreated)),
            _ => {}
        }
        let mut body = self.body.clone();
        ignore::keep_generated(&mut body, object, &self.item.generated);
        let precondition = Precondition { uid: &live.uid, resource_version: Some(&live.resource_version) };
        self.client.delete(&self.resource, &self.item.key, Some(precondition), "Background").await?;
        match self.create(body).await {
            Ok(written) => Ok(Written { effect: Effect::Recreated, ..written }),
            Err(error) if error.is_conflict() || error.is_invalid() => Err(Failure::Recreating),
            Err(error) => Err(error.into()),
        }
    }

    async fn without_stale_versions(&self, object: &Value) -> Result<Option<Vec<Value>>, ApiError> {
        let mut served = Vec::new();
        for entry in fields::entries(object) {
            let version = string(&entry["apiVersion"]).rsplit('/').next().unwrap_or_default();
            if self.item.key.kind.is_built_in()
                || self.session.shared.cluster.discovery.resolve(&self.item.key.kind, version).await?.is_some()
            {
                served.push(version);
            }
        }
        Ok(fields::with_served_versions(object, |version| served.contains(&version)))
    }

    /// A patch that sets the manifest's values and removes the fewest foreign ones, found by dry runs.
    async fn without_clash(&self, error: &ApiError, object: &Value, body: &Value) -> Result<Option<Value>, ApiError> {
        if !error.is_invalid() {
            return Ok(None);
        }
        let merged = Merged::new(object, body);
        let patch_without = |removed: &[Path]| {
            let whole = merged.without(removed);
            let parts = members(&whole).filter(|(name, _)| !["metadata", "status"].contains(&name.as_str()));
            let mut patch: Vec<_> = parts
                .map(
                    |(name, part)| json!({"op": "add", "path": format!("/{}", json::escape_step(name)), "value": part}),
                )
                .collect();
            if !self.is_dry() {
                patch.push(json!({"op": "replace", "path": "/metadata/resourceVersion", "value": object["metadata"]["resourceVersion"]}));
            }
            Value::from(patch)
        };
        let (mut removed, mut faults) = (Vec::new(), error.causes().len());
        // The first try removes nothing more: the clash may lie inside something that the manifest has dropped.
        for suspect in [Path::new()].into_iter().chain(merged.suspects(error)).take(MOST_SUSPECTS) {
            removed.push(suspect);
            let patch = patch_without(&removed);
            match self.patch(&patch, true).await {
                Ok(_) => return Ok(Some(patch)),
                Err(error) if error.is_invalid() && (1..faults).contains(&error.causes().len()) => {
                    faults = error.causes().len()
                }
                Err(error) if error.is_invalid() => drop(removed.pop()),
                Err(error) => return Err(error),
            }
        }
        Ok(None)
    }
}
