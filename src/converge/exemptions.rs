//! Lets single requests past one of the bundle's own admission webhooks while that cannot be reached.
//!
//! An exemption is a match condition under a field manager of its own. That manager's entry is the only record of it,
//! so a later process finds and removes what an earlier one left.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::outcome::Failure;
use super::session::Session;
use crate::api::{ObjectKey, names};
use crate::cluster::{Apply, View};
use crate::revision::Item;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Exempt {
    Object(ObjectKey),
    /// The creation of a workload's pods.
    PodsOf(ObjectKey),
}

/// For each webhook of one configuration, by name.
pub type Exemptions = BTreeMap<String, BTreeSet<Exempt>>;

impl Exempt {
    /// CEL reads a JSON string as the same text.
    fn expression(&self) -> String {
        let (Self::Object(key) | Self::PodsOf(key)) = self;
        let [group, kind, namespace, name] =
            [&key.kind.group, &key.kind.kind, &key.namespace, &key.name].map(|it| json!(it));
        let place = if key.namespace.is_empty() {
            String::new()
        } else {
            format!("has(request.namespace) && request.namespace == {namespace} && ")
        };
        match self {
            Self::Object(_) => format!(
                "{place}request.kind.group == {group} && request.kind.kind == {kind} && has(request.name) && request.name == {name}"
            ),
            // A Deployment's pods belong to a ReplicaSet whose name starts with its own.
            Self::PodsOf(_) => format!(
                "{place}request.operation == 'CREATE' && request.kind.kind in ['Pod', 'ReplicaSet'] && has(object.metadata.ownerReferences) \
                 && object.metadata.ownerReferences.exists(owner, owner.name == {name} || owner.name.startsWith({name} + '-'))"
            ),
        }
    }
}

impl std::fmt::Display for Exempt {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Object(key) => key.fmt(f),
            Self::PodsOf(key) => write!(f, "the pods of {key}"),
        }
    }
}

impl Session {
    /// Replaces the configuration's exemptions. With none, it is as the bundle has it again.
    pub(super) async fn exempt(&self, item: &Item, exemptions: &Exemptions) -> Result<(), Failure> {
        let (resource, key) = (self.resource(&item.api()).await?, &item.key);
        let Some(live) = self.caches.get(key) else { return Ok(()) };
        let webhook = |(name, exempt): (&String, &BTreeSet<Exempt>)| {
            let any: Vec<_> = exempt.iter().map(|one| format!("({})", one.expression())).collect();
            json!({"name": name, "matchConditions": [{"name": names::EXEMPTION, "expression": format!("!({})", any.join(" || "))}]})
        };
        let metadata = json!({"name": key.name, "uid": live.uid});
        let mut body =
            json!({"apiVersion": key.kind.api_version(&item.version), "kind": key.kind.kind, "metadata": metadata});
        if !exemptions.is_empty() {
            body["webhooks"] = Value::from_iter(exemptions.iter().map(webhook));
        }
        let reply =
            self.urgent.apply_as(names::EXEMPTION_MANAGER, &resource, key, &body, Apply::write(View::Metadata)).await?;
        self.insert_reply(&key.kind, &reply.body)?;
        Ok(())
    }
}
