//! Brings one object to its manifest, or finds out whether that would work.

use std::sync::Arc;

use serde_json::Value;

use super::requests::{NO_VERSION, Write};
use crate::api::kinds::{CRD, DEPLOYMENT, SECRET};
use crate::cluster::{ApiError, Apply, Resource, View};
use crate::converge::outcome::{self, Effect, Failure, Purpose, Written};
use crate::converge::past::Past;
use crate::converge::session::Session;
use crate::converge::{hooks, lenient};
use crate::json;
use crate::render::{drop_nulls, has_nulls};
use crate::revision::{Api, Item};

const MOST_DROPPED: usize = 100;

impl Session {
    pub async fn write(&self, item: &Item, past: &Past, purpose: Purpose) -> Result<Written, Failure> {
        let _room = self.room.take(item).await;
        let (resource, mut body) = self.manifest(item).await?;
        let addition = self.keyring.add_to(&mut body, item).or((purpose == Purpose::Check).then_some(0));
        let addition = addition.ok_or_else(|| ApiError::NotYet("its certificate cannot be loaded".into()))?;
        let client = if matches!(purpose, Purpose::Repair | Purpose::Compare) { &self.urgent } else { &self.client };
        let mut write = Write { session: self, client, item, resource, purpose, body, past };
        let (mut outcome, mut dropped) = (write.run().await, Vec::new());
        // An integration is written for some version of another project's CRD, and an operator's Deployment for an
        // installer that drops what the cluster does not know.
        while (item.optional || (item.revision.facts.operator.is_some() && item.key.is(DEPLOYMENT)))
            && dropped.len() < MOST_DROPPED
            && let Err(Failure::Api(error)) = &outcome
        {
            match lenient::drop_undeclared(&mut write.body, error) {
                fields if fields.is_empty() => break,
                fields => dropped
                    .extend(fields.iter().map(|field| format!("{field} is left out, since the cluster lacks it"))),
            }
            outcome = write.run().await;
        }
        if let Err(Failure::Api(error)) = &outcome
            && let Some(blocker) = Box::pin(write.blocker(error)).await?
        {
            outcome = Err(Failure::InTheWay(error.clone(), blocker.key.clone().into()));
        }
        let outcome = outcome::without_secrets(outcome, item);
        match outcome.map(|written| Written {
            addition,
            has_status: write.resource.has_status,
            warnings: [dropped, written.warnings].concat(),
            ..written
        }) {
            // It only has to exist, which takes no rights.
            Err(Failure::Api(error))
                if error.is_forbidden() && item.if_absent && self.shared.watches.has_namespace(&item.key.name) =>
            {
                Ok(Written::of(Effect::LeftAlone))
            }
            Err(Failure::Api(error)) if item.key.is(SECRET) => {
                let carried = past.carried.as_ref().map(|carried| &*carried.values);
                let values = serde_json::json!([past.generated.as_deref(), carried]);
                Err(error
                    .without_values_of(&write.body)
                    .without_values_of(&serde_json::json!({"values": values}))
                    .into())
            }
            outcome => outcome,
        }
    }

    /// What the API server would make of the live object on an upgrade.
    pub async fn dry_run_write(&self, item: &Item, past: &Past, object: &Value) -> Result<Value, Failure> {
        let (resource, mut body) = self.manifest(item).await?;
        self.keyring.add_to(&mut body, item);
        if item.key.is(CRD) {
            self.extend_by(item, &mut body, self.sharers(&item.key)).await?;
        }
        let write = Write { session: self, client: &self.client, item, resource, purpose: Purpose::Check, body, past };
        let body = write.body_for(object, &self.read(&item.key.kind, object.to_string().as_bytes())?, false).await?;
        Ok(self.client.apply(&write.resource, &item.key, &body, Apply::dry_run(View::Full)).await?.parse()?)
    }

    async fn manifest(&self, item: &Item) -> Result<(Arc<Resource>, Value), Failure> {
        let (resource, mut body) = (self.resource(&item.api()).await?, self.shared.store.body(item).await?);
        hooks::postpone_expiry(item, &mut body);
        if !resource.namespaced {
            json::remove(&mut body, &["metadata", "namespace"]);
        }
        // Rendering has done this for the kinds whose CRDs the bundle has.
        let kind = &item.key.kind;
        if !kind.is_built_in() && has_nulls(&body) && !item.revision.provides(&item.api()) {
            let crd = self.shared.cluster.client.get_value(&Resource::crds(), &resource.crd_key()).await?;
            crd.inspect(|crd| drop_nulls(&mut body, crd));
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
        let _room = self.room.take(item).await;
        let (resource, mut body) = self.manifest(item).await?;
        self.keyring.add_to(&mut body, item);
        json::set(&mut body, &["metadata", "namespace"], namespace.into());
        json::set(&mut body, &["metadata", "resourceVersion"], NO_VERSION.into());
        let key = resource.key(namespace, &item.key.name);
        let reply = self.client.apply(&resource, &key, &body, Apply::dry_run(View::Metadata)).await;
        outcome::without_secrets(reply.map(|_| Written::of(Effect::Created)).map_err(Failure::from), item).map(drop)
    }
}
