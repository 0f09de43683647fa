//! The rights that are gained. They are compared by who holds them, since operators rename their roles each release.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::objects::Objects;
use crate::api::ObjectKey;
use crate::api::kinds::{CLUSTER_ROLE, ROLE};
use crate::json::{items, members, string};
use crate::preflight::rules::uncovered;

#[derive(Default)]
struct Held {
    rules: Vec<Value>,
    /// Rights whose extent only a cluster knows.
    opaque: BTreeSet<String>,
}

/// By holder and namespace.
type Holdings = BTreeMap<(String, String), Held>;

impl Held {
    fn add(&mut self, key: &ObjectKey, role: Option<&Value>) {
        let Some(role) = role else {
            self.opaque.insert(format!("all that {key} grants"));
            return;
        };
        self.rules.extend(items(&role["rules"]).cloned());
        let selectors = items(&role["aggregationRule"]["clusterRoleSelectors"]);
        self.opaque.extend(selectors.map(|selector| format!("all that the ClusterRoles matching {selector} grant")));
    }
}

fn holdings(objects: &Objects) -> Holdings {
    let (mut holdings, mut bound) = (Holdings::new(), BTreeSet::new());
    for (key, binding) in objects.iter().filter(|(key, _)| key.kind.is_binding()) {
        let name = string(&binding["roleRef"]["name"]);
        let role = match string(&binding["roleRef"]["kind"]) {
            "Role" => ObjectKey::new(ROLE, &key.namespace, name),
            _ => ObjectKey::new(CLUSTER_ROLE, "", name),
        };
        for subject in items(&binding["subjects"]) {
            let (kind, name) = (string(&subject["kind"]), string(&subject["name"]));
            let home = subject["namespace"].as_str().filter(|home| !home.is_empty()).unwrap_or(&key.namespace);
            let holder =
                if kind == "ServiceAccount" { format!("{kind} {home}/{name}") } else { format!("{kind} {name}") };
            holdings.entry((holder, key.namespace.clone())).or_default().add(&role, objects.get(&role));
            bound.insert(role.clone());
        }
    }
    for (key, role) in objects.iter().filter(|(key, _)| key.is(ROLE) || key.is(CLUSTER_ROLE)) {
        let labels = members(&role["metadata"]["labels"]).filter(|(_, value)| *value == "true");
        let parents = labels.filter_map(|(label, _)| label.strip_prefix("rbac.authorization.k8s.io/aggregate-to-"));
        let mut holders: Vec<_> = parents.map(|parent| format!("Holders of ClusterRole {parent}")).collect();
        if holders.is_empty() && !bound.contains(key) {
            holders.push(format!("Holders of {key}"));
        }
        for holder in holders {
            holdings.entry((holder, key.namespace.clone())).or_default().add(key, Some(role));
        }
    }
    holdings
}

pub fn gained(old: &Objects, new: &Objects) -> Vec<String> {
    let (before, mut lines) = (holdings(old), Vec::new());
    for ((holder, namespace), held) in holdings(new) {
        let earlier = [&namespace, ""].map(|place| before.get(&(holder.clone(), place.to_owned())));
        let rules: Vec<_> = earlier.iter().flatten().flat_map(|held| held.rules.clone()).collect();
        let mut verbs = BTreeMap::<_, BTreeSet<_>>::new();
        for grant in held.rules.iter().flat_map(|rule| uncovered(&rules, [rule].into_iter())) {
            let group = grant.group.filter(|group| !group.is_empty()).map(|group| format!(".{group}"));
            let name = grant.name.map(|name| format!(" named {name}"));
            let thing = [grant.resource, group.unwrap_or_default(), name.unwrap_or_default()].concat();
            verbs.entry(thing).or_default().insert(grant.verb);
        }
        let named = verbs.into_iter().map(|(thing, verbs)| format!("{} on {thing}", Vec::from_iter(verbs).join(", ")));
        let is_new = |what: &String| !earlier.iter().flatten().any(|held| held.opaque.contains(what));
        let place = match namespace.as_str() {
            _ if holder.starts_with("Holders") => String::new(),
            "" => ", cluster-wide".into(),
            namespace => format!(", in {namespace}"),
        };
        lines
            .extend(held.opaque.into_iter().filter(is_new).chain(named).map(|what| format!("{holder}{place}: {what}")));
    }
    lines
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::diff::tests::objects;

    fn granting(name: &str, role: &str, verbs: &[&str]) -> Objects {
        let head =
            |kind| json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": kind, "metadata": {"name": name}});
        let (mut shipped, mut binding) = (head("ClusterRole"), head("ClusterRoleBinding"));
        shipped["rules"] = json!([{"apiGroups": [""], "resources": ["pods"], "verbs": verbs}]);
        binding["roleRef"] = json!({"kind": "ClusterRole", "name": role});
        binding["subjects"] = json!([{"kind": "ServiceAccount", "namespace": "n", "name": "a"}]);
        objects([shipped, binding])
    }

    #[test]
    fn a_renamed_role_gains_only_what_is_new() {
        let old = granting("v1", "v1", &["get"]);
        let new = granting("v2", "v2", &["get", "delete"]);
        assert_eq!(gained(&old, &new), ["ServiceAccount n/a, cluster-wide: delete on pods"]);
        assert_eq!(gained(&new, &old), [""; 0]);
        let admin = gained(&old, &granting("v1", "cluster-admin", &[]));
        assert_eq!(admin, ["ServiceAccount n/a, cluster-wide: all that ClusterRole cluster-admin grants"]);
    }
}
