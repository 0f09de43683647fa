//! Which other managers' fields become davit's, so that an apply removes those that the manifest lacks.

use std::collections::BTreeMap;

use serde_json::Value;

use super::requests::Write;
use crate::api::kinds::SECRET;
use crate::converge::fields;
use crate::json::{self, items, members, string};

/// The field managers of Helm, Flux, Argo CD, kapp and OLM. Any other installer is told by its share of the fields.
const INSTALLERS: [&str; 10] = [
    "helm",
    "helm-controller",
    "kustomize-controller",
    "argocd-controller",
    "argocd-application-controller",
    "kapp",
    "kapp-controller",
    "catalog",
    "olm",
    "olm.install",
];
pub const AGGREGATION_CONTROLLER: &str = "clusterrole-aggregation-controller";
const KUBERNETES: [&str; 2] = [AGGREGATION_CONTROLLER, "kube-controller-manager"];

/// Counts the manifest's values, and how many of them each manager has set.
fn count<'a>(body: &Value, live: &Value, sets: &[(&'a str, &Value)], shares: &mut BTreeMap<&'a str, usize>) -> usize {
    let sets: Vec<_> = sets.iter().filter(|(_, set)| set.is_object()).copied().collect();
    let inner = |step: &dyn Fn(&Value) -> &Value| -> Vec<_> {
        sets.iter().map(|(manager, set)| (*manager, step(set))).collect()
    };
    match body {
        _ if sets.is_empty() => 0,
        _ if sets.iter().all(|(_, set)| members(set).next().is_none()) => {
            sets.iter().for_each(|(manager, _)| *shares.entry(manager).or_default() += 1);
            1
        }
        Value::Array(wanted) => {
            let pairs = wanted.iter().zip(items(live));
            pairs.map(|(body, live)| count(body, live, &inner(&|set| fields::of_item(set, live)), shares)).sum()
        }
        _ => members(body)
            .map(|(name, body)| count(body, &live[name], &inner(&|set| &set[format!("f:{name}")]), shares))
            .sum(),
    }
}

/// The managers that have set most of what the manifest and the live object have in common.
fn main_managers<'a>(body: &Value, live: &'a Value) -> Vec<&'a str> {
    let sets: Vec<_> = fields::entries(live).map(|entry| (string(&entry["manager"]), &entry["fieldsV1"])).collect();
    let mut shares = BTreeMap::new();
    let all = count(body, live, &sets, &mut shares);
    shares
        .into_iter()
        .filter(|(manager, share)| 2 * share > all && !KUBERNETES.contains(manager))
        .map(|(manager, _)| manager)
        .collect()
}

impl Write<'_> {
    /// The new managedFields; `None` if they stay as they are. `adopts`: davit has never had the object.
    pub(super) fn taken_over(&self, object: &Value, adopts: bool, is_strict: bool) -> Option<Vec<Value>> {
        let installers =
            if adopts { [main_managers(&self.body, object), INSTALLERS.into()].concat() } else { Vec::new() };
        // What a Secret holds beyond the manifest may exist nowhere else.
        let stays = |key: &&String| {
            json::get(&self.body, &["data".into(), key.to_string()]).map_or(adopts, |value| value == "")
        };
        let keys = members(&object["data"]).map(|(key, _)| key).filter(|_| self.item.key.is(SECRET)).filter(stays);
        let is_foreign =
            |key: &&String| !fields::names_path(fields::ours(object), object, &["data".into(), key.to_string()]);
        let staying: Vec<_> = keys
            .filter(is_foreign)
            .flat_map(|key| ["f:data", "f:stringData"].map(|field| vec![field.into(), format!("f:{key}")]))
            .collect();
        let managers = self.session.shared.watches.managers();
        fields::take_over(object, &staying, |name| {
            installers.contains(&name) || ((adopts || is_strict) && managers.is_manual(name))
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_installer_is_told_by_its_share_of_the_manifest() {
        let entry = |manager: &str, set: Value| json!({"manager": manager, "fieldsV1": {"f:spec": set}});
        let listed = json!({"f:list": {"k:{\"name\":\"a\"}": {".": {}, "f:name": {}, "f:image": {}}}});
        let body = json!({"spec": {"replicas": 1, "new": 1, "newer": 1, "list": [{"name": "a", "image": "i"}]}});
        let mut live = body.clone();
        live["metadata"]["managedFields"] =
            json!([entry("some-tool", listed), entry("scaler", json!({"f:replicas": {}, "f:a": {}, "f:b": {}}))]);
        assert_eq!(main_managers(&body, &live), ["some-tool"]);
    }
}
