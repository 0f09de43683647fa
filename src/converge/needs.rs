//! Which objects of a revision need which others, as their manifests say.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use serde_json::Value;

use crate::api::ObjectKey;
use crate::api::kinds::*;
use crate::cluster::ApiError;
use crate::json::{items, members, string};
use crate::revision::{Revision, Store};

/// The fields that name another object, with a string or with an object that has `name`.
const REFERENCES: [(&str, Kind); 15] = [
    ("claimName", CLAIM),
    ("configMap", CONFIG_MAP),
    ("configMapKeyRef", CONFIG_MAP),
    ("configMapRef", CONFIG_MAP),
    ("imagePullSecrets", SECRET),
    ("priorityClassName", PRIORITY_CLASS),
    ("runtimeClassName", RUNTIME_CLASS),
    ("secret", SECRET),
    ("secretKeyRef", SECRET),
    ("secretName", SECRET),
    ("secretRef", SECRET),
    ("service", SERVICE),
    ("serviceAccount", SERVICE_ACCOUNT),
    ("serviceAccountName", SERVICE_ACCOUNT),
    ("storageClassName", STORAGE_CLASS),
];

#[derive(Default)]
pub struct Needs {
    direct: HashMap<ObjectKey, BTreeSet<ObjectKey>>,
    /// The bindings of each ServiceAccount. They are needed by whatever runs as it.
    bindings: HashMap<ObjectKey, Vec<ObjectKey>>,
    /// Each Service's selector, and each workload's pod labels.
    labels: HashMap<ObjectKey, Value>,
    /// The workloads with a claim, or a template of claims.
    pub use_claims: bool,
}

fn references(value: &Value, namespace: &str, found: &mut BTreeSet<ObjectKey>) {
    items(value).for_each(|item| references(item, namespace, found));
    for (field, inner) in members(value) {
        if let Some((_, kind)) = REFERENCES.iter().find(|(name, _)| name == field) {
            for target in items(inner).chain([inner]) {
                let namespace = if kind.0.is_empty() { target["namespace"].as_str().unwrap_or(namespace) } else { "" };
                found.extend(
                    target.as_str().or(target["name"].as_str()).map(|name| ObjectKey::new(*kind, namespace, name)),
                );
            }
        }
        references(inner, namespace, found);
    }
}

impl Needs {
    /// Reads one manifest at a time.
    pub async fn load(store: &Store, revision: &Arc<Revision>) -> Result<Self, ApiError> {
        let mut needs = Self::default();
        for item in revision.items() {
            let names_nothing = matches!(item.key.kind.pair(), CRD | CONFIG_MAP | SECRET);
            let body = if names_nothing { Value::Null } else { store.body(&item).await? };
            needs.add(revision, &item.key, &body);
        }
        Ok(needs)
    }

    pub fn add(&mut self, revision: &Revision, key: &ObjectKey, body: &Value) {
        let mut found = BTreeSet::from([ObjectKey::new(NAMESPACE, "", &key.namespace)]);
        references(body, &key.namespace, &mut found);
        // A workload may be the operator of any of the CRDs.
        let crds = revision.facts.crds.iter().filter(|(kind, _)| key.kind.is_workload() || *kind == key.kind);
        found.extend(crds.map(|(_, name)| ObjectKey::new(CRD, "", name)));
        if key.kind.is_workload() {
            self.use_claims |=
                found.iter().any(|other| other.is(CLAIM)) || body["spec"]["volumeClaimTemplates"][0].is_object();
            if !found.iter().any(|other| other.is(SERVICE_ACCOUNT)) {
                found.insert(ObjectKey::new(SERVICE_ACCOUNT, &key.namespace, "default"));
            }
            let pod = if key.is(POD) { body } else { &body["spec"]["template"] };
            self.labels.insert(key.clone(), pod["metadata"]["labels"].clone());
        } else if key.is(SERVICE) {
            self.labels.insert(key.clone(), body["spec"]["selector"].clone());
        } else if key.kind.is_binding() {
            found.insert(key.bound_role(body));
            for subject in items(&body["subjects"]).filter(|subject| subject["kind"] == "ServiceAccount") {
                let namespace = subject["namespace"].as_str().unwrap_or(&key.namespace);
                let account = ObjectKey::new(SERVICE_ACCOUNT, namespace, string(&subject["name"]));
                self.bindings.entry(account).or_default().push(key.clone());
            }
        }
        found.retain(|other| other != key && (other.is(SERVICE_ACCOUNT) || revision.entry(other).is_some()));
        self.direct.insert(key.clone(), found);
    }

    pub fn of<'a>(&'a self, key: &ObjectKey) -> impl Iterator<Item = &'a ObjectKey> + use<'a> {
        let direct = self.direct.get(key).into_iter().flatten();
        direct.flat_map(|other| [other].into_iter().chain(self.bindings.get(other).into_iter().flatten()))
    }

    /// These objects, and all that they need directly or through others.
    pub fn closure(&self, keys: impl IntoIterator<Item = ObjectKey>) -> BTreeSet<ObjectKey> {
        let (mut all, mut open) = (BTreeSet::new(), Vec::from_iter(keys));
        while let Some(key) = open.pop() {
            if all.insert(key.clone()) {
                open.extend(self.of(&key).cloned());
            }
        }
        all
    }

    /// The workloads whose pods a Service selects.
    pub fn backends(&self, service: &ObjectKey) -> Vec<ObjectKey> {
        let selector = self.labels.get(service).filter(|selector| members(selector).next().is_some());
        let is_selected = |(key, labels): &(&ObjectKey, &Value)| {
            key.kind.is_workload()
                && key.namespace == service.namespace
                && selector.is_some_and(|selector| members(selector).all(|(name, value)| labels[name] == *value))
        };
        self.labels.iter().filter(is_selected).map(|(key, _)| key.clone()).collect()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::revision::testing;

    #[test]
    fn a_backend_needs_its_account_with_its_rights_and_what_it_mounts() {
        let object = |api: &str, kind: &str, name: &str, mut rest: Value| {
            (rest["apiVersion"], rest["kind"], rest["metadata"]) =
                (api.into(), kind.into(), json!({"name": name, "namespace": "n"}));
            rest
        };
        let pod = json!({"serviceAccountName": "account", "volumes": [{"secret": {"secretName": "mounted"}}]});
        let rights = json!({"roleRef": {"kind": "Role", "name": "role"}, "subjects": [{"kind": "ServiceAccount", "name": "account"}]});
        let objects = [
            object(
                "apps/v1",
                "Deployment",
                "backend",
                json!({"spec": {"template": {"metadata": {"labels": {"a": "b"}}, "spec": pod}}}),
            ),
            object("apps/v1", "Deployment", "other", json!({})),
            object("v1", "Service", "service", json!({"spec": {"selector": {"a": "b"}}})),
            object("rbac.authorization.k8s.io/v1", "RoleBinding", "binding", rights),
            object("rbac.authorization.k8s.io/v1", "Role", "role", json!({})),
            object("v1", "Secret", "mounted", json!({})),
            object("v1", "Secret", "unused", json!({})),
        ];
        let (revision, mut needs) = (testing::revision("r", objects.clone()), Needs::default());
        objects.into_iter().map(testing::object).for_each(|object| needs.add(&revision, &object.key, &object.body));
        let needed = needs.closure(needs.backends(&ObjectKey::new(SERVICE, "n", "service")));
        let names: BTreeSet<_> = needed.iter().map(|key| key.name.as_str()).collect();
        assert_eq!(names, ["account", "backend", "binding", "mounted", "role"].into());
        assert!(!needs.use_claims);
    }
}
