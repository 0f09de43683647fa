//! The requests that a write is made of.

use std::sync::Arc;

use serde_json::Value;

use crate::api::kinds::{CRD, NAMESPACE};
use crate::api::names;
use crate::cluster::{ApiError, Apply, Client, Reply, Resource, View};
use crate::converge::ignore::{self, Occasion};
use crate::converge::live::Live;
use crate::converge::outcome::{Effect, Purpose, Written};
use crate::converge::session::Session;
use crate::converge::watches::view_of;
use crate::json;
use crate::revision::Item;

/// No object has this resource version, so an apply that demands it can only create.
pub const NO_VERSION: &str = "1";

pub struct Write<'a> {
    pub session: &'a Session,
    pub client: &'a Client,
    pub item: &'a Item,
    pub resource: Arc<Resource>,
    pub purpose: Purpose,
    pub body: Value,
}

impl Write<'_> {
    pub fn is_dry(&self) -> bool {
        matches!(self.purpose, Purpose::Check | Purpose::Compare)
    }

    pub fn is_repair(&self) -> bool {
        matches!(self.purpose, Purpose::Repair | Purpose::Compare)
    }

    pub fn ignored(&self, live: &Live) -> Vec<String> {
        let mut pointers = self.session.ignored(&self.item.key);
        // Dropping the field would scale the workload to 1 before an autoscaler takes over.
        if live.owns_replicas && self.item.key.kind.is_workload() && self.body.pointer(ignore::REPLICAS).is_none() {
            pointers.push(ignore::REPLICAS.into());
        }
        pointers
    }

    pub async fn create(&self, mut body: Value) -> Result<Written, ApiError> {
        if self.item.key.is(NAMESPACE) {
            json::set(&mut body, &["metadata", "annotations", names::CREATED], "true".into());
        }
        let written = self.apply(body, ("resourceVersion", NO_VERSION), &Live::default()).await?;
        Ok(Written { effect: Effect::Created, ..written })
    }

    pub async fn apply(
        &self,
        mut body: Value,
        (field, value): (&str, &str),
        before: &Live,
    ) -> Result<Written, ApiError> {
        json::set(&mut body, &["metadata", field], value.into());
        let view = if self.is_dry() { View::Metadata } else { view_of(&self.item.key.kind) };
        let reply =
            self.client.apply(&self.resource, &self.item.key, &body, Apply { dry_run: self.is_dry(), view }).await?;
        let live =
            if self.is_dry() { None } else { Some(self.session.insert_reply(&self.item.key.kind, &reply.body)?) };
        let unchanged = live.as_ref().is_some_and(|live| live.resource_version == before.resource_version);
        Ok(Written {
            effect: if unchanged { Effect::Unchanged } else { Effect::Changed },
            live,
            warnings: reply.warnings,
            addition: 0,
        })
    }

    /// A dry run decides nothing that a concurrent change could make wrong.
    pub fn precondition<'a>(&self, live: &'a Live) -> (&'static str, &'a str) {
        if self.is_dry() { ("uid", &live.uid) } else { ("resourceVersion", &live.resource_version) }
    }

    pub fn body_for(&self, object: &Value, live: &Live, taking_over: bool) -> Value {
        let mut body = self.body.clone();
        ignore::keep_generated(&mut body, object, &self.item.generated);
        ignore::keep_live(&mut body, object, &self.ignored(live), Occasion { repair: self.is_repair(), taking_over });
        if self.item.key.is(CRD) && self.is_repair() {
            ignore::keep_storage_version(&mut body, object);
        }
        if self.item.key.is(NAMESPACE) && live.created {
            json::set(&mut body, &["metadata", "annotations", names::CREATED], "true".into());
        }
        body
    }

    pub async fn patch(&self, patch: &Value, dry_run: bool) -> Result<Reply, ApiError> {
        self.client.patch(self.resource.path(&self.item.key), patch, Apply { dry_run, view: View::Metadata }).await
    }
}
