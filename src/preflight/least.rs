//! The fewest rights with which the check in `rights` passes, worked out from a bundle alone.

use std::collections::{BTreeMap, BTreeSet};

use kube::core::{ApiResource, GroupVersionKind};
use serde_json::{Value, json};

use super::rights::{to_check_instances, to_remove, to_remove_instances, to_write};
use crate::api::kinds::{CLUSTER_ROLE, CRD, NAMESPACE, RBAC, ROLE};
use crate::api::{ObjectKey, Recreate, names};
use crate::converge::{Effect, may_recreate};
use crate::json::{items, string};
use crate::render::{Hook, Lookup};

pub struct Shipped {
    pub key: ObjectKey,
    pub body: Value,
    pub if_absent: bool,
}

/// The settings of a BundleDeployment that take more rights.
#[derive(Clone, Copy, Default)]
pub struct Scope {
    pub purges: bool,
    pub migrates: bool,
    pub recreate: Recreate,
    pub any_name: bool,
}

/// Namespace, API group and resource.
type Place = (String, String, String);

#[derive(Default)]
pub struct Rights {
    /// For each verb, the names that it is needed for. An empty name means all.
    needs: BTreeMap<Place, BTreeMap<&'static str, BTreeSet<String>>>,
    /// The rules of the bundle's roles: RBAC lets nobody grant what they lack.
    granted: BTreeMap<String, Vec<Value>>,
    /// Roles that only `escalate` can create.
    pub escalated: BTreeSet<ObjectKey>,
}

impl Rights {
    pub fn add(&mut self, objects: &[Shipped], scope: Scope) {
        // The account lives in the install namespace, so that exists.
        for Shipped { key, body, .. } in objects.iter().filter(|object| !(object.if_absent && object.key.is(NAMESPACE)))
        {
            let place = (key.namespace.clone(), key.kind.group.clone(), plural(key, objects));
            let name = if scope.any_name { "" } else { &key.name };
            let keep = names::says_keep(|name| body["metadata"]["annotations"][name].as_str());
            self.need(&place, to_write(Effect::Created), name);
            self.need(&place, to_remove(key, keep, scope.purges), name);
            let is_hook = body["metadata"]["annotations"][names::HELM_HOOK].is_string();
            if is_hook && !key.kind.holds_data() {
                self.need(&place, &["delete"], name);
            }
            // A StatefulSet is recreated when its claims grow.
            let has_claims = body["spec"]["volumeClaimTemplates"][0].is_object();
            if !keep && (has_claims || (is_hook && Hook::runs(key)) || may_recreate(&key.kind, scope.recreate)) {
                self.need(&place, &["create"], "");
            }
            match key.kind.pair() {
                CRD => self.add_crd(key, keep, scope),
                ROLE | CLUSTER_ROLE => self.add_role(key, body, &place),
                _ if key.kind.is_binding() => {
                    let roles = format!("{}s", string(&body["roleRef"]["kind"]).to_lowercase());
                    self.need(
                        &(key.namespace.clone(), RBAC.into(), roles),
                        &["bind"],
                        string(&body["roleRef"]["name"]),
                    );
                }
                _ if has_claims || body["spec"]["persistentVolumeClaimRetentionPolicy"]["whenDeleted"] == "Delete" => {
                    self.need(&(key.namespace.clone(), String::new(), "persistentvolumeclaims".into()), &["patch"], "");
                }
                _ => {}
            }
        }
    }

    pub fn add_lookups(&mut self, lookups: &[Lookup], scope: Scope) {
        for lookup @ Lookup { of, namespace, name } in lookups {
            let place = (namespace.clone(), of.group.clone(), of.plural.clone());
            self.need(&place, &[lookup.verb()], if scope.any_name { "" } else { name });
        }
    }

    fn add_crd(&mut self, key: &ObjectKey, keep: bool, scope: Scope) {
        let (resource, group) = key.name.split_once('.').unwrap_or_default();
        let instances = (String::new(), group.into(), resource.into());
        self.need(&instances, to_check_instances(scope.migrates), "");
        self.need(&instances, to_remove_instances(scope.purges && !keep), "");
        if scope.migrates {
            self.need(&(String::new(), CRD.0.into(), "customresourcedefinitions/status".into()), &["patch"], &key.name);
        }
    }

    fn add_role(&mut self, key: &ObjectKey, body: &Value, place: &Place) {
        if body["aggregationRule"].is_object() {
            self.need(place, &["escalate"], &key.name);
            self.escalated.insert(key.clone());
            return;
        }
        self.granted.entry(key.namespace.clone()).or_default().extend(items(&body["rules"]).cloned());
    }

    fn need(&mut self, place: &Place, verbs: &[&'static str], name: &str) {
        for verb in verbs {
            self.needs.entry(place.clone()).or_default().entry(verb).or_default().insert(name.into());
        }
    }

    /// The rules for each namespace, and under the empty name those for the cluster.
    pub fn rules(&self) -> BTreeMap<&str, Vec<Value>> {
        let mut rules = BTreeMap::<&str, Vec<Value>>::new();
        for ((namespace, group, resource), verbs) in &self.needs {
            let mut by_names = BTreeMap::<_, Vec<_>>::new();
            for (verb, names) in verbs {
                by_names.entry(Some(names).filter(|names| !names.contains(""))).or_default().push(verb);
            }
            for (names, verbs) in by_names {
                let mut rule = json!({"apiGroups": [group], "resources": [resource], "verbs": verbs});
                names.inspect(|names| rule["resourceNames"] = json!(names));
                rules.entry(namespace).or_default().push(rule);
            }
        }
        for (namespace, granted) in &self.granted {
            let mut seen = BTreeSet::new();
            rules
                .entry(namespace)
                .or_default()
                .extend(granted.iter().filter(|rule| seen.insert(rule.to_string())).cloned());
        }
        rules
    }
}

/// As the bundle's own CRD has it, or else by the rules of English.
fn plural(key: &ObjectKey, objects: &[Shipped]) -> String {
    let specs = objects.iter().filter(|object| object.key.is(CRD)).map(|crd| &crd.body["spec"]);
    let mut defining = specs.filter(|spec| spec["group"] == *key.kind.group && spec["names"]["kind"] == *key.kind.kind);
    defining.next().map_or_else(
        || ApiResource::from_gvk(&GroupVersionKind::gvk(&key.kind.group, "", &key.kind.kind)).plural,
        |spec| string(&spec["names"]["plural"]).into(),
    )
}
