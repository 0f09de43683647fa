//! Get, apply, patch and delete.

use http::Method;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::client::{Reply, Request};
use super::error::redact;
use super::{ApiError, Client, Resource, View};
use crate::api::ObjectKey;
use crate::api::kinds::SECRET;
use crate::api::names::FIELD_MANAGER;

const JSON: &str = "application/json";

#[derive(Clone, Copy)]
pub struct Apply {
    pub dry_run: bool,
    pub view: View,
}

/// The state of an object that a delete was decided on.
pub struct Precondition<'a> {
    pub uid: &'a str,
    pub resource_version: Option<&'a str>,
}

impl Client {
    pub async fn get_path<T: DeserializeOwned>(&self, path: String) -> Result<Option<T>, ApiError> {
        found(self.call(Request::new(Method::GET, path)).await)?.map(|reply| reply.parse()).transpose()
    }

    pub async fn get(&self, resource: &Resource, key: &ObjectKey, view: View) -> Result<Option<Reply>, ApiError> {
        found(self.call(Request::new(Method::GET, resource.path(key)).view(view)).await)
    }

    pub async fn get_value(&self, resource: &Resource, key: &ObjectKey) -> Result<Option<Value>, ApiError> {
        self.get_path(resource.path(key)).await
    }

    /// A forced server-side apply under davit's field manager.
    pub async fn apply(
        &self,
        resource: &Resource,
        key: &ObjectKey,
        body: &Value,
        how: Apply,
    ) -> Result<Reply, ApiError> {
        self.apply_as(FIELD_MANAGER, resource, key, body, how).await
    }

    pub async fn apply_as(
        &self,
        manager: &str,
        resource: &Resource,
        key: &ObjectKey,
        body: &Value,
        how: Apply,
    ) -> Result<Reply, ApiError> {
        let request = Request::new(Method::PATCH, resource.path(key))
            .param("fieldManager", manager)
            .param("force", "true")
            .dry_run(how.dry_run)
            .view(how.view)
            .body("application/apply-patch+yaml", body);
        discreetly(resource, body, self.call(request).await)
    }

    pub async fn create(
        &self,
        resource: &Resource,
        namespace: &str,
        body: &Value,
        dry_run: bool,
    ) -> Result<Reply, ApiError> {
        let request = Request::new(Method::POST, resource.collection(namespace)).param("fieldManager", FIELD_MANAGER);
        let request = request.dry_run(dry_run).view(View::Metadata);
        discreetly(resource, body, self.call(request.body(JSON, body)).await)
    }

    /// Asks a question, such as an access review. Marked as a dry run, so that audits do not count it as a write.
    pub async fn review(&self, path: &str, body: &Value) -> Result<Value, ApiError> {
        self.call(Request::new(Method::POST, path.into()).dry_run(true).body(JSON, body)).await?.parse()
    }

    /// A JSON patch if `patch` is a list of operations, else a merge patch.
    pub async fn patch(&self, path: String, patch: &Value, how: Apply) -> Result<Reply, ApiError> {
        self.patch_as(FIELD_MANAGER, path, patch, how).await
    }

    pub async fn patch_as(&self, manager: &str, path: String, patch: &Value, how: Apply) -> Result<Reply, ApiError> {
        let content_type =
            if patch.is_array() { "application/json-patch+json" } else { "application/merge-patch+json" };
        let request = Request::new(Method::PATCH, path).param("fieldManager", manager).dry_run(how.dry_run);
        self.call(request.view(how.view).body(content_type, patch)).await
    }

    /// An object that is gone already is no error.
    pub async fn delete(
        &self,
        resource: &Resource,
        key: &ObjectKey,
        precondition: Option<Precondition<'_>>,
        propagation: &str,
    ) -> Result<(), ApiError> {
        let mut options = json!({"apiVersion": "v1", "kind": "DeleteOptions", "propagationPolicy": propagation});
        if let Some(Precondition { uid, resource_version }) = precondition {
            options["preconditions"] = json!({"uid": uid, "resourceVersion": resource_version});
        }
        let request = Request::new(Method::DELETE, resource.path(key)).view(View::Metadata).body(JSON, &options);
        found(self.call(request).await).map(drop)
    }
}

impl Apply {
    pub fn write(view: View) -> Self {
        Self { dry_run: false, view }
    }

    pub fn dry_run(view: View) -> Self {
        Self { dry_run: true, view }
    }
}

fn found(outcome: Result<Reply, ApiError>) -> Result<Option<Reply>, ApiError> {
    match outcome {
        Err(error) if error.is_not_found() => Ok(None),
        other => other.map(Some),
    }
}

fn discreetly(resource: &Resource, body: &Value, outcome: Result<Reply, ApiError>) -> Result<Reply, ApiError> {
    if resource.kind.pair() != SECRET {
        return outcome;
    }
    let mut reply = outcome.map_err(|error| error.without_values_of(body))?;
    reply.warnings.iter_mut().for_each(|warning| *warning = redact(warning, body));
    Ok(reply)
}
