//! Fields of the bundle that others complete: placeholders that a controller fills, and lists that a platform extends.

use serde_json::Value;

use super::fields::{self, Managers};
use crate::api::GroupKind;
use crate::api::kinds::{API_SERVICE, CRD, ROLE_BINDING, SECRET, SERVICE_ACCOUNT};
use crate::json::{self, items, members};

type Path = Vec<String>;

/// A line break in base64, which older API servers demanded in the place of an empty `caBundle`.
const BLANK_LINE: &str = "Cg==";
pub const TOKEN_TYPE: &str = "kubernetes.io/service-account-token";

fn path(steps: &[&str]) -> Path {
    steps.iter().map(|step| (*step).into()).collect()
}

/// Each of a webhook's fields, as its path in the manifest and in the live object.
fn in_webhooks(body: &Value, live: &Value, field: &[&str]) -> Vec<(Path, Path)> {
    let place = |index: usize| [path(&["webhooks", &index.to_string()]), path(field)].concat();
    let places = |(index, webhook): (usize, &Value)| {
        let live_index = items(&live["webhooks"]).position(|other| other["name"] == webhook["name"])?;
        Some((place(index), place(live_index)))
    };
    items(&body["webhooks"]).enumerate().filter_map(places).collect()
}

fn placeholders(kind: &GroupKind, body: &Value, live: &Value) -> Vec<(Path, Path)> {
    let twice = |steps: &[&str]| (path(steps), path(steps));
    let mut places = match kind.pair() {
        SECRET => members(&body["data"]).map(|(key, _)| twice(&["data", key])).collect(),
        CRD => vec![twice(&["spec", "conversion", "webhook", "clientConfig", "caBundle"])],
        API_SERVICE => vec![twice(&["spec", "caBundle"])],
        _ if kind.is_webhook_configuration() => in_webhooks(body, live, &["clientConfig", "caBundle"]),
        _ => Vec::new(),
    };
    let is_blank = |value: &Value| value == "" || (value == BLANK_LINE && kind.pair() != SECRET);
    places.retain(|(place, _)| json::get(body, place).is_some_and(is_blank));
    places
}

/// Lists and selectors that server-side apply replaces whole. RBAC's are not among them: a right that is added must go.
fn extensible(kind: &GroupKind, body: &Value, live: &Value) -> Vec<(Path, Path)> {
    let mut places = match kind.pair() {
        SERVICE_ACCOUNT => vec![(path(&["imagePullSecrets"]), path(&["imagePullSecrets"]))],
        _ if kind.is_webhook_configuration() => {
            ["namespaceSelector", "objectSelector"].iter().flat_map(|field| in_webhooks(body, live, &[field])).collect()
        }
        _ => Vec::new(),
    };
    places.retain(|(place, _)| json::get(body, place).is_some());
    places
}

/// Whether the manifest can be applied only with the live object at hand.
pub fn has_any(kind: &GroupKind, body: &Value) -> bool {
    !placeholders(kind, body, body).is_empty() || has_extensible(kind, body)
}

pub fn has_extensible(kind: &GroupKind, body: &Value) -> bool {
    !extensible(kind, body, body).is_empty()
}

/// A subject without a namespace is in the binding's. OLM insists on that spelling, and it grants the same.
pub fn keep_spelling(kind: &GroupKind, body: &mut Value, live: &Value) {
    if kind.pair() != ROLE_BINDING {
        return;
    }
    let meaning = |binding: &Value| -> Vec<_> {
        let spelled_out = |subject: &Value| {
            let mut subject = subject.clone();
            if subject["kind"] == SERVICE_ACCOUNT.1 && subject["namespace"].is_null() {
                subject["namespace"] = live["metadata"]["namespace"].clone();
            }
            subject
        };
        items(&binding["subjects"]).map(spelled_out).collect()
    };
    if live["subjects"].is_array() && meaning(body) == meaning(live) {
        json::set(body, &["subjects"], live["subjects"].clone());
    }
}

pub fn can_be_extended(kind: &GroupKind) -> bool {
    kind.pair() == SERVICE_ACCOUNT || kind.is_webhook_configuration()
}

/// Whether `previous` has such a list where the manifest has none.
pub fn drops_extensible(kind: &GroupKind, body: &Value, previous: &Value) -> bool {
    extensible(kind, previous, body).iter().any(|(_, place)| json::get(body, place).is_none())
}

/// What is to remain of each live list that the manifest drops, where the apply would not see to that by itself.
pub fn remains<'a>(
    kind: &GroupKind,
    body: &Value,
    live: &'a Value,
    previous: &'a Value,
) -> impl Iterator<Item = (Path, Value)> + use<'a> {
    let mut dropped = extensible(kind, previous, live);
    let staying = extensible(kind, body, live);
    dropped.retain(|(_, place)| staying.iter().all(|(_, other)| other != place));
    dropped.into_iter().filter_map(|(before, place)| {
        let found = json::get(live, &place)?;
        let rest = with_additions(&Value::Null, found, json::get(previous, &before)?);
        (rest != *found && (has_content(&rest) || has_other_setter(live, &place))).then_some((place, rest))
    })
}

pub fn has_other_setter(live: &Value, place: &[String]) -> bool {
    setters(live, place).next().is_some()
}

/// The other managers that have set the value at a path.
fn setters<'a>(live: &'a Value, place: &'a [String]) -> impl Iterator<Item = &'a str> {
    let sets_it = move |entry: &&Value| {
        let set = &entry["fieldsV1"];
        // An apply through `stringData` is recorded under that name.
        let through_alias =
            matches!(place, [data, key] if data == "data" && set["f:stringData"][format!("f:{key}")].is_object());
        !fields::is_applied_by_us(entry) && (through_alias || fields::names_path(set, live, place))
    };
    fields::entries(live).filter(sets_it).map(|entry| json::string(&entry["manager"]))
}

/// Sharing a field would make each change of its other manager look like drift, so it is left out unless davit has it.
fn leave_as_it_is(body: &mut Value, place: &[String], live: &Value, live_place: &[String], value: Value) {
    if fields::names_path(fields::ours(live), live, live_place) {
        json::set(body, place, value);
    } else {
        json::remove(body, place);
    }
}

/// An empty value in a Secret or a `caBundle` does not blank what another manager has put there.
pub fn keep_filled(kind: &GroupKind, body: &mut Value, live: &Value) {
    for (place, live_place) in placeholders(kind, body, live) {
        let filled = json::get(live, &live_place).filter(|value| *value != "");
        if let Some(value) = filled.filter(|_| has_other_setter(live, &live_place)) {
            leave_as_it_is(body, &place, live, &live_place, value.clone());
        }
    }
}

/// What a program has added to a list of the bundle stays. What a person has added goes, as does what only `previous`,
/// the manifest that was last applied, had.
pub fn keep_additions(kind: &GroupKind, body: &mut Value, live: &Value, previous: &Value, managers: &Managers) {
    let earlier = extensible(kind, previous, live);
    for (place, live_place) in extensible(kind, body, live) {
        let Some((wanted, found)) = json::get(body, &place).zip(json::get(live, &live_place)) else { continue };
        let before = earlier.iter().find(|(_, other)| *other == live_place).and_then(|(at, _)| json::get(previous, at));
        let is_by_hand = setters(live, &live_place).any(|manager| managers.is_manual(manager));
        // Without an earlier manifest, nothing tells an addition from what an earlier installer had.
        if is_by_hand || previous.is_null() {
            continue;
        }
        let joined = with_additions(wanted, found, before.unwrap_or(&Value::Null));
        if joined == *found && joined != *wanted {
            leave_as_it_is(body, &place, live, &live_place, joined);
        } else {
            json::set(body, &place, joined);
        }
    }
}

/// In the live order where that has all that is wanted, so that nothing needs to be written.
fn with_additions(wanted: &Value, found: &Value, before: &Value) -> Value {
    if let Value::Array(found) = found {
        let is_in = |list: &Value, item: &Value| items(list).any(|other| other == item);
        let kept = found.iter().filter(|item| is_in(wanted, item) || !is_in(before, item));
        return kept.chain(items(wanted).filter(|item| !found.contains(item))).cloned().collect();
    }
    if !found.is_object() {
        return if wanted.is_null() && before.is_null() { found } else { wanted }.clone();
    }
    let mut joined = wanted.as_object().cloned().unwrap_or_default();
    for (name, found) in members(found) {
        joined.extend(
            Some(with_additions(&wanted[name], found, &before[name])).filter(has_content).map(|it| (name.clone(), it)),
        );
    }
    joined.into()
}

fn has_content(value: &Value) -> bool {
    value.is_string() || items(value).count() + members(value).count() > 0
}

/// The keys in a field of a live Secret or ConfigMap that hold something which the bundle did not put there.
pub fn others_keys<'a>(field: &'a str, body: &'a Value, live: &'a Value) -> impl Iterator<Item = &'a String> {
    let is_others = move |(key, value): &(&String, &Value)| {
        let place = path(&[field, key]);
        let is_only_ours = fields::names_path(fields::ours(live), live, &place) && !has_other_setter(live, &place);
        *value != "" && json::string(&body[field][key]).is_empty() && !is_only_ours
    };
    members(&live[field]).filter(is_others).map(|(key, _)| key)
}

/// The keys of a live Secret that are left to others, and no longer have the manifest's value.
pub fn changed_keys<'a>(body: &'a Value, live: &'a Value, ignored: &'a [String]) -> impl Iterator<Item = &'a String> {
    let is_changed = |(key, value): &(&String, &Value)| {
        let is_ignored = ignored.iter().any(|pointer| path(&["data", key]).starts_with(&json::steps(pointer)));
        is_ignored && *value != "" && body["data"][key] != **value
    };
    members(&live["data"]).filter(is_changed).map(|(key, _)| key)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::api::kinds::VALIDATING_WEBHOOKS;

    fn managed(mut live: Value, manager: &str, set: Value) -> Value {
        live["metadata"]["managedFields"] = json!([{"manager": manager, "operation": "Apply", "fieldsV1": set}]);
        live
    }

    #[test]
    fn a_placeholder_blanks_only_davits_own_value() {
        for (manager, expected, others) in [("issuer", json!({}), 1), ("davit", json!({"key": ""}), 0)] {
            let live = managed(json!({"data": {"key": "YQ=="}}), manager, json!({"f:data": {"f:key": {}}}));
            let mut body = json!({"data": {"key": ""}});
            assert_eq!(others_keys("data", &body, &live).count(), others);
            keep_filled(&SECRET.into(), &mut body, &live);
            assert_eq!(body["data"], expected);
        }
    }

    #[test]
    fn subjects_stay_as_they_are_spelled_only_if_they_mean_the_same() {
        let live = json!({"metadata": {"namespace": "n"}, "subjects": [{"kind": "ServiceAccount", "name": "a"}]});
        let stays = |name, namespace| {
            let mut body = json!({"subjects": [{"kind": "ServiceAccount", "name": name, "namespace": namespace}]});
            keep_spelling(&ROLE_BINDING.into(), &mut body, &live);
            body["subjects"] == live["subjects"]
        };
        assert!(stays("a", "n") && !stays("a", "other") && !stays("b", "n"));
    }

    #[test]
    fn a_platforms_selector_stays_beside_the_bundles_and_a_persons_does_not() {
        let with = |keys: &[&str]| {
            let expressions: Vec<_> = keys.iter().map(|key| json!({"key": key})).collect();
            json!({"webhooks": [{"name": "w", "namespaceSelector": {"matchExpressions": expressions}}]})
        };
        let applied = |wanted: &[&str], manager| {
            let set = json!({"f:webhooks": {"k:{\"name\":\"w\"}": {"f:namespaceSelector": {}}}});
            let (mut body, live) = (with(wanted), managed(with(&["old", "platform"]), manager, set));
            keep_additions(&VALIDATING_WEBHOOKS.into(), &mut body, &live, &with(&["old"]), &Managers::default());
            body
        };
        assert_eq!(applied(&["old"], "admissionsenforcer"), json!({"webhooks": [{"name": "w"}]}));
        assert_eq!(applied(&["new"], "admissionsenforcer"), with(&["platform", "new"]));
        assert_eq!(applied(&["old"], "kubectl-edit"), with(&["old"]));
    }

    #[test]
    fn of_a_selector_that_the_bundle_drops_only_the_platforms_part_remains() {
        let with = |labels: Value| json!({"webhooks": [{"name": "w", "objectSelector": {"matchLabels": labels}}]});
        let (kind, previous) = (VALIDATING_WEBHOOKS.into(), with(json!({"old": "a"})));
        let (body, live) = (json!({"webhooks": [{"name": "w"}]}), with(json!({"old": "a", "platform": "b"})));
        assert!(drops_extensible(&kind, &body, &previous) && !drops_extensible(&kind, &live, &previous));
        let rest = (path(&["webhooks", "0", "objectSelector"]), json!({"matchLabels": {"platform": "b"}}));
        assert_eq!(Vec::from_iter(remains(&kind, &body, &live, &previous)), [rest]);
        assert_eq!(remains(&kind, &body, &previous, &previous).count(), 0);
    }
}
