//! Brings one object to its manifest, or finds out whether that would work.

mod remedy;

use std::sync::Arc;

use serde_json::Value;

use super::ignore::{self, Occasion};
use super::live::Live;
pub use super::outcome::{Effect, Failure, Written};
use super::ownership::{self, Ownership};
use super::watches::view_of;
use super::{Session, fields, lenient, outcome};
use crate::api::kinds::{CRD, NAMESPACE, SECRET};
use crate::api::names;
use crate::cluster::{ApiError, Apply, Client, Reply, Resource, View};
use crate::json;
use crate::revision::{Api, Item};

/// No object has it, so an apply that demands it can only create.
const NO_VERSION: &str = "1";
const TRIES: usize = 6;
const MOST_DROPPED: usize = 100;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Purpose {
    /// A dry run of an upgrade.
    Check,
    Upgrade,
    Repair,
    /// A dry run of a repair.
    Compare,
}

struct Write<'a> {
    session: &'a Session,
    client: &'a Client,
    item: &'a Item,
    resource: Arc<Resource>,
    purpose: Purpose,
    body: Value,
}

impl Session {
    /// `known_uid` is that of the object last applied under the item's key.
    pub async fn write(&self, item: &Item, known_uid: Option<u64>, purpose: Purpose) -> Result<Written, Failure> {
        let (resource, mut body) = self.manifest(item).await?;
        let addition = self.keyring.add_to(&mut body, item).or((purpose == Purpose::Check).then_some(0));
        let addition = addition.ok_or_else(|| ApiError::other("its certificate cannot be loaded"))?;
        let client = if matches!(purpose, Purpose::Repair | Purpose::Compare) { &self.urgent } else { &self.client };
        let mut write = Write { session: self, client, item, resource, purpose, body };
        let (mut outcome, mut dropped) = (write.run(known_uid).await, Vec::new());
        // An integration is written for some version of another project's CRD, and not always for this cluster's.
        while item.optional
            && dropped.len() < MOST_DROPPED
            && let Err(Failure::Api(error)) = &outcome
        {
            match lenient::drop_undeclared(&mut write.body, error) {
                fields if fields.is_empty() => break,
                fields => {
                    dropped.extend(fields.iter().map(|field| format!("{field} is left out, since its CRD lacks it")))
                }
            }
            outcome = write.run(known_uid).await;
        }
        let outcome = outcome::without_secrets(outcome, item);
        match outcome.map(|written| Written { addition, warnings: [dropped, written.warnings].concat(), ..written }) {
            // It only has to exist, which takes no rights.
            Err(Failure::Api(error))
                if error.is_forbidden() && item.if_absent && self.shared.watches.has_namespace(&item.key.name) =>
            {
                Ok(Written::of(Effect::LeftAlone))
            }
            Err(Failure::Api(error)) if item.key.is(SECRET) => Err(error.without_values_of(&write.body).into()),
            outcome => outcome,
        }
    }

    /// What the API server would make of the live object on an upgrade.
    pub async fn dry_run_write(&self, item: &Item, object: &Value) -> Result<Value, Failure> {
        let (resource, mut body) = self.manifest(item).await?;
        self.keyring.add_to(&mut body, item);
        let write = Write { session: self, client: &self.client, item, resource, purpose: Purpose::Check, body };
        let body = write.body_for(object, &self.read(&item.key.kind, object.to_string().as_bytes())?, false);
        Ok(self.client.apply(&write.resource, &item.key, &body, Apply::dry_run(View::Full)).await?.parse()?)
    }

    async fn manifest(&self, item: &Item) -> Result<(Arc<Resource>, Value), Failure> {
        let (resource, mut body) = (self.resource(&item.api()).await?, self.shared.store.body(item).await?);
        if item.key.namespace.is_empty() {
            json::remove(&mut body, &["metadata", "namespace"]);
        }
        Ok((resource, body))
    }

    pub async fn resource(&self, api: &Api) -> Result<Arc<Resource>, Failure> {
        self.shared
            .cluster
            .discovery
            .resolve(&api.kind, &api.version)
            .await?
            .ok_or_else(|| Failure::Unserved(api.clone()))
    }

    /// Dry-runs the creation of an object in a namespace that stands in for its own.
    pub async fn check_in(&self, item: &Item, namespace: &str) -> Result<(), Failure> {
        let (resource, mut body) = self.manifest(item).await?;
        self.keyring.add_to(&mut body, item);
        json::set(&mut body, &["metadata", "namespace"], namespace.into());
        json::set(&mut body, &["metadata", "resourceVersion"], NO_VERSION.into());
        let key = resource.key(namespace, &item.key.name);
        let reply = self.client.apply(&resource, &key, &body, Apply::dry_run(View::Metadata)).await;
        outcome::without_secrets(reply.map(|_| Written::of(Effect::Created)).map_err(Failure::from), item).map(drop)
    }
}

impl Write<'_> {
    fn is_dry(&self) -> bool {
        matches!(self.purpose, Purpose::Check | Purpose::Compare)
    }

    fn is_repair(&self) -> bool {
        matches!(self.purpose, Purpose::Repair | Purpose::Compare)
    }

    async fn run(&self, known_uid: Option<u64>) -> Result<Written, Failure> {
        // Most writes need no read: the watch says enough, and a precondition guards against its lag.
        let watched = self.session.caches.get(&self.item.key);
        let tried_creating = watched.is_none();
        let quick = match watched {
            None if self.item.key.is(NAMESPACE) || self.purpose == Purpose::Compare => None,
            None => Some(self.create(self.body.clone()).await),
            Some(live) if self.needs_reading(&live) => None,
            Some(live) => Some(self.apply(self.body.clone(), ("uid", &live.uid), &live).await),
        };
        let mut last = match quick {
            Some(Ok(written)) => return Ok(written),
            Some(Err(error)) if matches!(error.code, 0 | 429) || error.unreachable_webhook().is_some() => {
                return Err(error.into());
            }
            Some(Err(error)) => Some(error),
            None => None,
        };
        let mut adopted = false;
        for _ in 0..TRIES {
            let outcome = match self.client.get(&self.resource, &self.item.key, View::Full).await? {
                None if self.purpose == Purpose::Compare => {
                    return Ok(Written::of(Effect::Created));
                }
                None if let Some(error) = last.take_if(|error| tried_creating && !error.is_conflict()) => {
                    Err(error.into())
                }
                None => self.create(self.body.clone()).await.map(Some).map_err(Failure::from),
                Some(reply) => self.update(&reply, known_uid, &mut adopted).await,
            };
            match outcome {
                Ok(Some(written)) if adopted => return Ok(Written { effect: Effect::Adopted, ..written }),
                Ok(Some(written)) => return Ok(written),
                Ok(None) => {}
                Err(Failure::Api(error)) if error.is_conflict() => last = Some(error),
                Err(failure) => return Err(failure),
            }
        }
        Err(last.unwrap_or_else(|| ApiError::other("it keeps changing")).into())
    }

    fn needs_reading(&self, live: &Live) -> bool {
        self.purpose == Purpose::Compare
            || *live.owner != *self.session.owner()
            || live.fields == 0
            || live.patched
            || self.item.runs()
            || !self.item.generated.is_empty()
            || live.terminating
            || !self.ignored(live).is_empty()
            || (self.session.is_strict(&self.item.key) && live.by_hand != 0)
            || self.item.key.is(NAMESPACE)
            || (self.item.key.is(CRD) && self.is_repair())
    }

    fn ignored(&self, live: &Live) -> Vec<String> {
        let mut pointers = self.session.ignored(&self.item.key);
        // Dropping the field would scale the workload to 1 before an autoscaler takes over.
        if live.owns_replicas && self.item.key.kind.is_workload() && self.body.pointer(ignore::REPLICAS).is_none() {
            pointers.push(ignore::REPLICAS.into());
        }
        pointers
    }

    async fn create(&self, mut body: Value) -> Result<Written, ApiError> {
        if self.item.key.is(NAMESPACE) {
            json::set(&mut body, &["metadata", "annotations", names::CREATED], "true".into());
        }
        let written = self.apply(body, ("resourceVersion", NO_VERSION), &Live::default()).await?;
        Ok(Written { effect: Effect::Created, ..written })
    }

    async fn apply(&self, mut body: Value, (field, value): (&str, &str), before: &Live) -> Result<Written, ApiError> {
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

    /// `None` after a preparatory write, which calls for reading the object again.
    async fn update(
        &self,
        reply: &Reply,
        known_uid: Option<u64>,
        adopted: &mut bool,
    ) -> Result<Option<Written>, Failure> {
        let Self { session, item, .. } = self;
        let (object, live) = (reply.parse::<Value>()?, Arc::new(session.read(&item.key.kind, &reply.body)?));
        let ownership = ownership::judge(session.owner(), &item.key, &live, known_uid, &session.shared.fleet);
        let is_namespace = item.key.is(NAMESPACE);
        let is_shared = matches!(ownership, Ownership::Other(_))
            || (item.if_absent && ownership != Ownership::Ours && !live.created);
        if is_namespace && is_shared && !live.terminating {
            return Ok(Some(Written::of(Effect::LeftAlone)));
        }
        if matches!(ownership, Ownership::Other(_)) && !is_namespace {
            return Err(Failure::Conflict(ownership));
        }
        if live.terminating {
            return Err(Failure::Terminating(live.lingering()));
        }
        if ownership != Ownership::Ours
            && !is_namespace
            && let Some(owner) = session.olm_owner(&object).await?
        {
            return Err(Failure::Olm(owner));
        }
        // Kubernetes makes a default account in each namespace before any bundle can.
        if ownership == Ownership::Unowned && !session.policy.adopt && !is_namespace && !self.is_made_by_kubernetes() {
            return Err(Failure::Conflict(ownership));
        }
        *adopted |= ownership != Ownership::Ours;
        let hook_of = |object: &Value| object["metadata"]["annotations"][names::HOOK_OF].clone();
        if item.runs() && hook_of(&object) != hook_of(&self.body) && self.purpose != Purpose::Compare && !live.keep {
            return self.replace(&object, &live, &self.body).await.map(Some);
        }

        // What others have put on a shared Namespace stays theirs.
        let taking_over = !is_namespace
            && !item.key.is(crate::api::kinds::OPERATOR_CONDITION)
            && live.fields == 0
            && !live.released
            && known_uid != Some(live.uid_hash());
        let strict = session.is_strict(&item.key) && (!is_namespace || live.created);
        let managers = session.shared.watches.managers();
        let taken_over = fields::take_over(&object, |name| {
            (taking_over && managers.is_installer(name)) || (strict && managers.is_manual(name))
        });
        let body = self.body_for(&object, &live, strict);
        if self.purpose == Purpose::Compare {
            return self.compare(body, &object, live, taken_over.is_some() && strict).await.map(Some);
        }
        if let Some(entries) = taken_over.filter(|_| !self.is_dry()) {
            return self.patch(&fields::patch(&object, entries), false).await.map(|_| None).map_err(Failure::from);
        }
        match self.apply(body.clone(), self.precondition(&live), &live).await {
            Ok(written) => Ok(Some(written)),
            Err(error) => match self.remedy(error, &object, &live, &body).await {
                // The body holds live values, which the manifest lacks.
                Err(Failure::Api(error)) if item.key.is(SECRET) => Err(error.without_values_of(&body).into()),
                outcome => outcome,
            },
        }
    }

    fn is_made_by_kubernetes(&self) -> bool {
        self.item.key.is(crate::api::kinds::SERVICE_ACCOUNT) && self.item.key.name == "default"
    }

    /// A dry run decides nothing that a concurrent change could make wrong.
    fn precondition<'a>(&self, live: &'a Live) -> (&'static str, &'a str) {
        if self.is_dry() { ("uid", &live.uid) } else { ("resourceVersion", &live.resource_version) }
    }

    fn body_for(&self, object: &Value, live: &Live, taking_over: bool) -> Value {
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

    async fn compare(
        &self,
        mut body: Value,
        object: &Value,
        live: Arc<Live>,
        edited: bool,
    ) -> Result<Written, Failure> {
        let content = |mut object: Value| {
            for path in [
                &["status"][..],
                &["metadata", "managedFields"],
                &["metadata", "generation"],
                &["metadata", "resourceVersion"],
            ] {
                json::remove(&mut object, path);
            }
            object
        };
        json::set(&mut body, &["metadata", "resourceVersion"], (*live.resource_version).into());
        let differs = match self.client.apply(&self.resource, &self.item.key, &body, Apply::dry_run(View::Full)).await {
            Ok(reply) => content(reply.parse()?) != content(object.clone()),
            Err(error) if error.is_invalid() => true,
            Err(error) => return Err(error.into()),
        };
        Ok(Written {
            effect: if differs || edited { Effect::Changed } else { Effect::Unchanged },
            live: Some(live),
            ..Written::of(Effect::Unchanged)
        })
    }

    async fn patch(&self, patch: &Value, dry_run: bool) -> Result<Reply, ApiError> {
        self.client.patch(self.resource.path(&self.item.key), patch, Apply { dry_run, view: View::Metadata }).await
    }
}
