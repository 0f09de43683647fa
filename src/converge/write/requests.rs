//! The requests that a write is made of.

use std::sync::Arc;

use serde_json::Value;

use crate::api::kinds::{CRD, NAMESPACE, SECRET};
use crate::api::names;
use crate::cluster::{ApiError, Apply, Client, Reply, Resource, View};
use crate::converge::ignore::{self, Occasion};
use crate::converge::live::Live;
use crate::converge::outcome::{Effect, Purpose, Written};
use crate::converge::past::Past;
use crate::converge::session::Session;
use crate::converge::watches::view_of;
use crate::converge::{carry, difference, others_fields};
use crate::json;
use crate::revision::{Generated, Item};

/// No object has this resource version, so an apply that demands it can only create.
pub const NO_VERSION: &str = "1";

pub struct Write<'a> {
    pub session: &'a Session,
    pub client: &'a Client,
    pub item: &'a Item,
    pub resource: Arc<Resource>,
    pub purpose: Purpose,
    pub body: Value,
    pub past: &'a Past,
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

    /// The manifest that was last applied; null if there is none.
    pub async fn previous(&self) -> Result<Value, ApiError> {
        match &self.past.manifest {
            Some(previous) if previous.hash != self.item.hash => self.session.shared.store.body(previous).await,
            None if !self.is_repair() => Ok(Value::Null),
            _ => Ok(self.body.clone()),
        }
    }

    /// A Secret's ignored keys may hold the real password, where the manifest has only a first value.
    fn ignored_keys(&self) -> Vec<String> {
        let mut pointers = if self.item.key.is(SECRET) { self.session.ignored(&self.item.key) } else { Vec::new() };
        pointers.retain(|pointer| pointer == "/data" || pointer.starts_with("/data/"));
        pointers
    }

    /// What to restore the object with if it is deleted. `applied` may lack the keys that others own.
    pub fn remembered(&self, applied: &Value, object: &Value) -> Option<Generated> {
        let (generated, ignored) = (&self.item.generated, self.ignored_keys());
        let values = generated.iter().filter_map(|pointer| Some((pointer.clone(), applied.pointer(pointer)?.clone())));
        (!generated.is_empty() || !ignored.is_empty())
            .then(|| carry::differing(&self.body, object, &ignored).into_iter().chain(values).collect())
    }

    /// The manifest with the generated values and ignored keys that its object had when it was last seen.
    pub fn as_it_was(&self) -> Value {
        let (mut body, known) = (self.body.clone(), self.past.generated.iter().flat_map(|values| values.iter()));
        let ignored = self.ignored_keys();
        for (pointer, value) in known.filter(|(at, _)| self.item.generated.contains(at) || ignored.contains(at)) {
            json::set(&mut body, &json::steps(pointer), value.clone());
        }
        body
    }

    /// Creates an object that is missing, which may be one that a recreation has deleted.
    pub async fn restore(&self) -> Result<Written, ApiError> {
        let Some(carried) = &self.past.carried else { return self.create(self.as_it_was()).await };
        let (key, ignored) = (&self.item.key, self.session.ignored(&self.item.key));
        // A newer revision or spec may have a say in some of the values by now.
        let mut values = Generated::clone(&carried.values);
        values.retain(|at, _| {
            ignored.contains(at) || self.item.generated.contains(at) || carry::is_left_open(&key.kind, &self.body, at)
        });
        let written = self.create(self.carrying(&values)).await?;
        if !self.is_dry() {
            Box::pin(self.share_keys(&values)).await?;
        }
        Ok(written)
    }

    pub fn carrying(&self, values: &Generated) -> Value {
        let mut body = self.as_it_was();
        values.iter().for_each(|(pointer, value)| json::set(&mut body, &json::steps(pointer), value.clone()));
        body
    }

    pub async fn create(&self, mut body: Value) -> Result<Written, ApiError> {
        if self.item.key.is(NAMESPACE) {
            json::set(&mut body, &["metadata", "annotations", names::CREATED], "true".into());
        }
        let written = self.apply(body, ("resourceVersion", NO_VERSION), &Live::default(), None).await?;
        Ok(Written { effect: Effect::Created, ..written })
    }

    /// With the `object` that was read, a repair tells which fields it has changed.
    pub async fn apply(
        &self,
        mut body: Value,
        (field, value): (&str, &str),
        before: &Live,
        object: Option<&Value>,
    ) -> Result<Written, ApiError> {
        json::set(&mut body, &["metadata", field], value.into());
        let generated = self.remembered(&body, object.unwrap_or(&body));
        let object = object.filter(|_| self.purpose == Purpose::Repair);
        let view = match object {
            Some(_) => View::Full,
            None if self.is_dry() => View::Metadata,
            None => view_of(&self.item.key.kind),
        };
        let reply =
            self.client.apply(&self.resource, &self.item.key, &body, Apply { dry_run: self.is_dry(), view }).await?;
        let live =
            if self.is_dry() { None } else { Some(self.session.insert_reply(&self.item.key.kind, &reply.body)?) };
        let unchanged = live.as_ref().is_some_and(|live| live.resource_version == before.resource_version);
        let changed =
            object.map(|object| reply.parse().map(|after| difference::between(object, &after))).transpose()?;
        Ok(Written {
            live,
            warnings: reply.warnings,
            generated,
            changed: changed.unwrap_or_default(),
            ..Written::of(if unchanged { Effect::Unchanged } else { Effect::Changed })
        })
    }

    /// Whether a dry run finds the body valid as an update.
    pub async fn accepts(&self, body: &Value) -> Result<bool, ApiError> {
        match self.client.apply(&self.resource, &self.item.key, body, Apply::dry_run(View::Metadata)).await {
            Err(error) if error.is_invalid() => Ok(false),
            outcome => outcome.map(|_| true),
        }
    }

    /// A dry run decides nothing that a concurrent change could make wrong.
    pub fn precondition<'a>(&self, live: &'a Live) -> (&'static str, &'a str) {
        if self.is_dry() { ("uid", &live.uid) } else { ("resourceVersion", &live.resource_version) }
    }

    /// The manifest, with what is left to others as the live object has it.
    pub async fn body_for(&self, object: &Value, live: &Live, taking_over: bool) -> Result<Value, ApiError> {
        let (mut body, kind) = (self.as_it_was(), &self.item.key.kind);
        others_fields::keep_filled(kind, &mut body, object);
        others_fields::keep_spelling(kind, &mut body, object);
        if others_fields::has_extensible(kind, &body) {
            let (previous, managers) = (self.previous().await?, self.session.shared.watches.managers());
            others_fields::keep_additions(kind, &mut body, object, &previous, managers);
        }
        ignore::keep_generated(&mut body, object, &self.item.generated);
        ignore::keep_live(&mut body, object, &self.ignored(live), Occasion { repair: self.is_repair(), taking_over });
        if self.item.key.is(CRD) && self.is_repair() {
            ignore::keep_storage_version(&mut body, object);
        }
        if self.item.key.is(NAMESPACE) && live.created {
            json::set(&mut body, &["metadata", "annotations", names::CREATED], "true".into());
        }
        Ok(body)
    }

    pub async fn patch(&self, patch: &Value, dry_run: bool) -> Result<Reply, ApiError> {
        self.client.patch(self.resource.path(&self.item.key), patch, Apply { dry_run, view: View::Metadata }).await
    }
}
