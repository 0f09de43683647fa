//! The references, labels and annotations by which OLM knows an operator's objects, and how to take them off.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::api::ObjectKey;
use crate::api::kinds::{CLUSTER_SERVICE_VERSION, OPERATOR_CONDITION, RBAC};
use crate::cluster::Resource;
use crate::json::{items, members, string};
use crate::olm::{ALONGSIDE, COPIED_FROM, OPERATOR_LABEL, owners_of};

const OWNER_LABELS: [&str; 3] = ["olm.owner", "olm.owner.kind", "olm.owner.namespace"];
const OTHER_LABELS: [&str; 5] =
    ["olm.managed", COPIED_FROM, "olm.deployment-spec-hash", "olm.permissions.hash", "olm.webhook-description-hash"];
const MANAGERS: [&str; 3] = ["olm", "catalog", "olm.install"];

/// The operator whose marks are meant.
pub struct Owner<'a> {
    pub csv: ObjectKey,
    pub package: &'a str,
}

/// An object with the marks that it had.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Marked {
    #[serde(flatten)]
    pub key: ObjectKey,
    pub version: String,
    pub resource: String,
    pub uid: String,
    pub labels: Value,
    pub owner_references: Value,
    /// OLM made it for rights or admission, which davit provides under names of its own.
    pub is_replaceable: bool,
}

impl Owner<'_> {
    /// OLM cuts the package short where the label would be too long.
    pub fn label(&self) -> String {
        let room = 62usize.saturating_sub(self.csv.namespace.len());
        let package = self.package.get(..room).map_or(self.package, |cut| cut.trim_end_matches(['-', '.', '_']));
        format!("{OPERATOR_LABEL}{package}.{}", self.csv.namespace)
    }

    fn is_alongside(&self, (name, value): (&String, &Value)) -> bool {
        name.starts_with(ALONGSIDE) && string(value).split_once('/') == Some((&self.csv.namespace, &self.csv.name))
    }

    /// The Role and the binding of an OperatorCondition belong to that, and OLM keeps them whoever runs the operator.
    fn owns(&self, object: &Value) -> bool {
        !items(&object["metadata"]["ownerReferences"]).any(|owner| owner["kind"] == OPERATOR_CONDITION.1)
            && owners_of(object).contains(&self.csv)
    }

    pub fn has_marked(&self, object: &Value) -> bool {
        let metadata = &object["metadata"];
        self.owns(object)
            || metadata["labels"][self.label()].is_string()
            || members(&metadata["annotations"]).any(|annotation| self.is_alongside(annotation))
    }

    /// A merge patch that takes the marks off. `None` if there are none.
    ///
    /// Any other ClusterServiceVersion that owns the object too loses it as well, since it would take it along later.
    pub fn detachment(&self, object: &Value) -> Option<Value> {
        let (metadata, own) = (&object["metadata"], self.label());
        let is_owned = self.owns(object);
        let names = || members(&metadata["labels"]).map(|(name, _)| name.as_str());
        let is_used = !is_owned && names().any(|name| name.starts_with(OPERATOR_LABEL) && name != own);
        let goes = |name: &&str| {
            *name == own
                || (is_owned && (OWNER_LABELS.contains(name) || name.starts_with(OPERATOR_LABEL)))
                || (!is_used && OTHER_LABELS.contains(name))
        };
        let labels: Map<_, _> = names().filter(goes).map(|name| (name.into(), Value::Null)).collect();
        let annotations = members(&metadata["annotations"]).filter(|annotation| self.is_alongside(*annotation));
        let annotations: Map<_, _> = annotations.map(|(name, _)| (name.clone(), Value::Null)).collect();
        let stays = |owner: &&Value| !is_owned || owner["kind"] != CLUSTER_SERVICE_VERSION.1;
        let references: Vec<_> = items(&metadata["ownerReferences"]).filter(stays).collect();
        let version = &metadata["resourceVersion"];
        self.has_marked(object).then(|| {
            json!({"metadata": {"resourceVersion": version, "labels": labels, "annotations": annotations, "ownerReferences": references}})
        })
    }

    pub fn note(&self, resource: &Resource, object: &Value) -> Marked {
        let metadata = &object["metadata"];
        let key = resource.key(string(&metadata["namespace"]), string(&metadata["name"]));
        // An operator may pass its own labels, or its owner, on to what it makes.
        let is_olms = items(&metadata["managedFields"]).any(|entry| MANAGERS.contains(&string(&entry["manager"])))
            || metadata["labels"]["olm.owner"] == *self.csv.name;
        let is_a_child = items(&metadata["ownerReferences"]).any(|owner| owner["kind"] != CLUSTER_SERVICE_VERSION.1);
        let grants = key.kind.group == RBAC || key.kind.is_webhook_configuration();
        Marked {
            is_replaceable: grants && is_olms && !is_a_child && self.owns(object),
            key,
            version: resource.version.clone(),
            resource: resource.plural.clone(),
            uid: string(&metadata["uid"]).into(),
            labels: metadata["labels"].clone(),
            owner_references: metadata["ownerReferences"].clone(),
        }
    }
}

impl Marked {
    pub fn resource(&self) -> Resource {
        Resource::known(self.key.kind.clone(), &self.version, &self.resource, !self.key.namespace.is_empty())
    }

    /// The other ClusterServiceVersions that own it, each together with its key.
    pub fn co_owners(&self, own: &ObjectKey) -> Vec<(ObjectKey, ObjectKey)> {
        let metadata =
            json!({"namespace": self.key.namespace, "labels": self.labels, "ownerReferences": self.owner_references});
        let owners = owners_of(&json!({"metadata": metadata})).into_iter();
        owners.filter(|csv| csv != own).map(|csv| (csv, self.key.clone())).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn detached(metadata: Value) -> Option<Value> {
        let owner = Owner { csv: ObjectKey::new(CLUSTER_SERVICE_VERSION, "red", "op.v1"), package: "op" };
        let mut object = json!({"metadata": metadata});
        let patch = owner.detachment(&object)?;
        json_patch::merge(&mut object, &patch);
        assert!(!owner.has_marked(&object));
        Some(object["metadata"]["labels"].take())
    }

    #[test]
    fn the_marks_of_another_install_stay() {
        let labels = |namespace| json!({"olm.owner": "op.v1", "olm.owner.kind": "ClusterServiceVersion", "olm.owner.namespace": namespace, "a": "b"});
        assert_eq!(detached(json!({"labels": labels("red")})), Some(json!({"a": "b"})));
        assert_eq!(detached(json!({"labels": labels("blue")})), None);
        let mut copy = labels("watched");
        copy[COPIED_FROM] = "red".into();
        assert_eq!(detached(json!({"labels": copy})), Some(json!({"a": "b"})));
        let crd = json!({"olm.managed": "true", "operators.coreos.com/op.red": "", "operators.coreos.com/op.blue": ""});
        assert_eq!(
            detached(json!({"labels": crd})),
            Some(json!({"olm.managed": "true", "operators.coreos.com/op.blue": ""}))
        );
    }
}
