//! What it takes when an apply is refused: renewing stale managedFields, leaving a field as it is, recreating the
//! object, or removing what clashes.

use serde_json::{Value, json};

use super::requests::Write;
use crate::cluster::ApiError;
use crate::converge::clash::{Merged, Path};
use crate::converge::live::Live;
use crate::converge::outcome::{Effect, Failure, Written};
use crate::converge::{fields, immutable};
use crate::json::{self, string};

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
        let would_work = Ok(self.is_dry().then(|| Written::of(Effect::Changed)));
        if error.is_server_error()
            && let Some(entries) = self.without_stale_versions(object).await?
        {
            self.patch(&fields::patch(object, entries), self.is_dry()).await?;
            return would_work;
        }
        if immutable::is_refused_change(&error) {
            return Ok(Some(match self.with_unasked_changes_undone(&error, object, body).await? {
                Some(body) => self.apply(body, self.precondition(live), live, Some(object)).await?,
                None => self.recreate(error, object, live, body).await?,
            }));
        }
        let Some(patch) = self.without_clash(&error, object, body).await? else { return Err(error.into()) };
        if !self.is_dry() {
            self.patch(&patch, false).await?;
        }
        would_work
    }

    /// The manifest with the fewest live values that make the API server accept it, found by dry runs.
    async fn with_unasked_changes_undone(
        &self,
        error: &ApiError,
        object: &Value,
        body: &Value,
    ) -> Result<Option<Value>, ApiError> {
        let mut kept = immutable::unasked_changes(error, &self.item.key.kind, [&self.previous().await?, body, object]);
        let keeping = |paths: &[Path]| {
            let mut body = body.clone();
            for path in paths {
                json::set(&mut body, path, json::get(object, path).cloned().unwrap_or_default());
            }
            body
        };
        if kept.is_empty() || !self.accepts_on(object, &keeping(&kept)).await? {
            return Ok(None);
        }
        for index in (0..kept.len()).rev() {
            let fewer = [&kept[..index], &kept[index + 1..]].concat();
            if !fewer.is_empty() && self.accepts_on(object, &keeping(&fewer)).await? {
                kept = fewer;
            }
        }
        Ok(Some(keeping(&kept)))
    }

    /// A dry run cannot take fields over, so after one that would have, this tries what the apply would leave.
    async fn accepts_on(&self, object: &Value, body: &Value) -> Result<bool, ApiError> {
        if !self.is_dry() {
            return self.accepts(body).await;
        }
        match self.patch(&json!(Merged::new(object, body).patch(&[])), true).await {
            Err(error) if error.is_invalid() => Ok(false),
            outcome => outcome.map(|_| true),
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

    /// A patch that sets the manifest's values and removes the fewest foreign ones, found by dry runs. It leaves the
    /// metadata out, so it proves nothing about what a policy has refused.
    async fn without_clash(&self, error: &ApiError, object: &Value, body: &Value) -> Result<Option<Value>, ApiError> {
        let is_about_content =
            |cause: &crate::cluster::Cause| !cause.field.is_empty() && !cause.field.starts_with("metadata");
        if !error.is_invalid() || error.causes().is_empty() || !error.causes().iter().all(is_about_content) {
            return Ok(None);
        }
        let merged = Merged::new(object, body);
        let (mut removed, mut faults) = (Vec::new(), error.causes().len());
        // The first try removes nothing more: the clash may lie inside something that the manifest has dropped.
        for suspect in [Path::new()].into_iter().chain(merged.suspects(error)).take(MOST_SUSPECTS) {
            removed.push(suspect);
            let mut patch = merged.patch(&removed);
            if !self.is_dry() {
                let version = &object["metadata"]["resourceVersion"];
                patch.push(json!({"op": "replace", "path": "/metadata/resourceVersion", "value": version}));
            }
            let patch = Value::from(patch);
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
