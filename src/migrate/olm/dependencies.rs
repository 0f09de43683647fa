//! Which operators have to move first. OLM would install a missing provider again, over davit's objects.

use serde_json::Value;

use super::objects::{Id, csv_key, namespace};
use super::snapshot::Snapshot;
use crate::api::ObjectKey;
use crate::catalog::{Constraint, Requirement, properties_meet};
use crate::json::{items, string};
use crate::olm::properties_of;

fn is_met(property: &Value, operators: &[Value]) -> bool {
    let value = &property["value"];
    let constraint = match string(&property["type"]) {
        "olm.gvk.required" => serde_json::json!({"gvk": value}),
        "olm.package.required" => serde_json::json!({"package": value}),
        "olm.constraint" => value.clone(),
        "olm.label.required" => {
            let label = Requirement::Label(string(&value["label"]).into());
            return operators.iter().any(|operator| properties_meet(operator, &label));
        }
        _ => return true,
    };
    Constraint::parse(&constraint.to_string()).is_ok_and(|constraint| constraint.holds(operators, &[]))
}

/// The ClusterServiceVersions that would miss `provider`, which is one of the snapshot's.
fn dependents(snapshot: &Snapshot, provider: &Value) -> Vec<ObjectKey> {
    let others: Vec<_> = snapshot.csvs.iter().filter(|csv| csv_key(csv) != csv_key(provider)).collect();
    let (properties, provided) = (Vec::from_iter(others.iter().map(|csv| properties_of(csv))), properties_of(provider));
    let needs_it = |(csv, own): &(&&Value, &Value)| {
        // OLM looks for a provider in the dependent's own namespace.
        let near = others.iter().zip(&properties).filter(|(other, _)| namespace(other) == namespace(csv));
        let without: Vec<_> = near.map(|(_, properties)| properties.clone()).collect();
        let with = [&without[..], std::slice::from_ref(&provided)].concat();
        items(own).any(|property| !is_met(property, &without) && is_met(property, &with))
    };
    others.iter().zip(&properties).filter(needs_it).map(|(csv, _)| csv_key(csv)).collect()
}

fn dependents_of(snapshot: &Snapshot, id: &Id) -> Vec<ObjectKey> {
    let csv = snapshot.subscription(id).and_then(|subscription| snapshot.installed(subscription));
    csv.map(|csv| dependents(snapshot, csv)).unwrap_or_default()
}

/// The operators that may not stay with OLM when this one leaves, each with the reason. `co_owners` own its objects too.
pub fn blockers(snapshot: &Snapshot, id: &Id, co_owners: &[(ObjectKey, ObjectKey)]) -> Vec<(Option<Id>, String)> {
    let needing = dependents_of(snapshot, id).into_iter().map(|csv| (csv, "requires it".to_owned(), "first"));
    let sharing = co_owners.iter().filter(|(csv, _)| snapshot.has_csv(csv));
    let sharing = sharing.map(|(csv, object)| (csv.clone(), format!("owns {object} too"), "with it"));
    let describe = |(csv, why, when): (ObjectKey, String, &str)| match snapshot.subscriber(&csv) {
        Some(other) => (Some(other.clone()), format!("{other} {why}, and has to move {when}")),
        None => (None, format!("{csv} {why}, and has no Subscription to move it by")),
    };
    needing.chain(sharing).map(describe).collect()
}

/// Dependents come before their providers. Operators that require each other come in the order given.
pub fn in_order(snapshot: &Snapshot, ids: &[Id]) -> Vec<Id> {
    let earlier = |id| Vec::from_iter(dependents_of(snapshot, id).iter().filter_map(|csv| snapshot.subscriber(csv)));
    let mut left: Vec<_> = ids.iter().map(|id| (id, earlier(id))).collect();
    let mut ordered = Vec::new();
    while !left.is_empty() {
        let is_next = |(_, earlier): &(_, Vec<Id>)| left.iter().all(|(id, _)| !earlier.contains(id));
        let next = left.iter().position(is_next).unwrap_or(0);
        ordered.push(left.remove(next).0.clone());
    }
    ordered
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::migrate::olm::snapshot::tests::snapshot;

    #[test]
    fn dependents_move_first_unless_another_provider_stays() {
        let api = json!({"group": "g", "version": "v1", "kind": "K"});
        let provides = json!([{"type": "olm.gvk", "value": api}]);
        let package =
            json!([{"type": "olm.package.required", "value": {"packageName": "b", "versionRange": ">=1.0.0"}}]);
        let mut packages =
            vec![("a", provides.clone()), ("b", json!([{"type": "olm.gvk.required", "value": api}])), ("c", package)];
        let ids = ["n/a", "n/b", "n/c"].map(|id| id.parse::<Id>().unwrap());
        let chain = snapshot(&packages);
        assert_eq!(Vec::from_iter(in_order(&chain, &ids).iter().map(|id| id.name.as_str())), ["c", "b", "a"]);
        assert_eq!(
            blockers(&chain, &ids[0], &[]),
            [(Some(ids[1].clone()), "n/b requires it, and has to move first".into())]
        );
        packages.push(("d", provides));
        assert_eq!(blockers(&snapshot(&packages), &ids[0], &[]), []);
    }
}
