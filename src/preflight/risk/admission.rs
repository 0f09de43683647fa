//! The admission webhooks and APIServices that an upgrade adds or widens.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::objects::{Objects, Upgrade, predecessors};
use crate::api::ObjectKey;
use crate::api::kinds::{API_SERVICE, Kind, MUTATING_WEBHOOKS, VALIDATING_WEBHOOKS};
use crate::json::{items, members, string, strings};
use crate::text;

/// Rules can multiply to millions of requests. A webhook with more than these counts as widened whenever they change.
const MOST_REQUESTS: usize = 20_000;

/// One operation on one resource.
#[derive(Clone, Copy)]
struct Request<'a> {
    operation: &'a str,
    group: &'a str,
    version: &'a str,
    resource: &'a str,
    scope: &'a str,
}

pub fn widened(upgrade: &Upgrade<'_>) -> Vec<String> {
    let mut lines = Vec::new();
    for kind in [MUTATING_WEBHOOKS, VALIDATING_WEBHOOKS] {
        let (old, new) = (webhooks(upgrade.old, kind), webhooks(upgrade.new, kind));
        for (id @ (key, name), webhook) in &new {
            let earlier = predecessors(id, &old, &new);
            if old.contains_key(id) {
                lines.extend(
                    gains(earlier[0], webhook).iter().map(|gain| format!("{key} widens webhook {name}: {gain}")),
                );
            } else if !earlier.iter().any(|earlier| gains(earlier, webhook).is_empty()) {
                lines.push(format!("{key} adds webhook {name}, for {}", describe(requests(webhook))));
            }
        }
    }
    for (key, new) in upgrade.new.iter().filter(|(key, _)| key.is(API_SERVICE)) {
        let Some(old) = upgrade.old.get(key) else {
            lines.push(format!("{key} is added"));
            continue;
        };
        let (old, new) = (&old["spec"], &new["spec"]);
        if new["service"].is_object() && backend(old) != backend(new) {
            lines.push(format!("{key} is now served by {}", backend(new)));
        }
        if new["insecureSkipTLSVerify"] == true && old["insecureSkipTLSVerify"] != true {
            lines.push(format!("{key} no longer checks its server's certificate"));
        }
    }
    lines
}

fn webhooks(objects: &Objects, kind: Kind) -> BTreeMap<(&ObjectKey, &str), &Value> {
    let configurations = objects.iter().filter(|(key, _)| key.is(kind));
    let all = configurations.flat_map(|(key, body)| items(&body["webhooks"]).map(move |webhook| (key, webhook)));
    all.map(|(key, webhook)| ((key, string(&webhook["name"])), webhook)).collect()
}

/// A Service that is renamed within its namespace is the same backend. A URL's path or query may hold a token.
fn backend(config: &Value) -> String {
    match config["url"].as_str() {
        Some(url) => crate::api::public_address(url).split('/').take(3).collect::<Vec<_>>().join("/"),
        None => format!("a Service in {}", string(&config["service"]["namespace"])),
    }
}

fn gains(old: &Value, new: &Value) -> Vec<String> {
    let mut gains = Vec::new();
    if old["rules"] != new["rules"] {
        let is_new = |(index, request): &(usize, Request<'_>)| *index + 1 == MOST_REQUESTS || !intercepts(old, request);
        let more: Vec<_> = requests(new).enumerate().filter(is_new).map(|(_, request)| request).collect();
        gains.extend((!more.is_empty()).then(|| format!("it now sees {}", describe(more.into_iter()))));
    }
    for field in ["namespaceSelector", "objectSelector"] {
        let (before, after) = (requirements(&old[field]), requirements(&new[field]));
        if !before.iter().all(|before| after.iter().any(|after| implies(after, before))) {
            gains.push(format!("its {field} may match more"));
        }
    }
    let conditions =
        |webhook| items(webhook).map(|condition| string(&condition["expression"])).collect::<BTreeSet<_>>();
    if !conditions(&old["matchConditions"]).is_subset(&conditions(&new["matchConditions"])) {
        gains.push("its matchConditions may match more".into());
    }
    if old["matchPolicy"] == "Exact" && new["matchPolicy"] != "Exact" {
        gains.push("it now sees every version of its resources".into());
    }
    if old["failurePolicy"] == "Ignore" && new["failurePolicy"] != "Ignore" {
        gains.push("its failurePolicy is now Fail".into());
    }
    if backend(&old["clientConfig"]) != backend(&new["clientConfig"]) {
        gains.push(format!("it now calls {}", backend(&new["clientConfig"])));
    }
    gains
}

fn requests(webhook: &Value) -> impl Iterator<Item = Request<'_>> {
    let all = items(&webhook["rules"]).flat_map(|rule| {
        let (scope, list) = (rule["scope"].as_str().unwrap_or("*"), move |field: &'static str| strings(&rule[field]));
        let apis = list("apiGroups").flat_map(move |group| list("apiVersions").map(move |version| (group, version)));
        apis.flat_map(move |(group, version)| {
            list("resources").flat_map(move |resource| {
                list("operations").map(move |operation| Request { operation, group, version, resource, scope })
            })
        })
    });
    all.take(MOST_REQUESTS)
}

fn intercepts(webhook: &Value, request: &Request<'_>) -> bool {
    let fits = |held: &str, wanted: &str| held == "*" || held == wanted;
    let (resource, subresource) = request.resource.split_once('/').unwrap_or((request.resource, ""));
    items(&webhook["rules"]).any(|rule| {
        let has = |field: &str, wanted| strings(&rule[field]).any(|held| fits(held, wanted));
        let mut resources = strings(&rule["resources"]).map(|held| held.split_once('/').unwrap_or((held, "")));
        has("operations", request.operation)
            && has("apiGroups", request.group)
            // By default a webhook sees its resources under every version.
            && (webhook["matchPolicy"] != "Exact" || has("apiVersions", request.version))
            && resources.any(|held| fits(held.0, resource) && fits(held.1, subresource))
            && fits(rule["scope"].as_str().unwrap_or("*"), request.scope)
    })
}

fn describe<'a>(requests: impl Iterator<Item = Request<'a>>) -> String {
    let (mut operations, mut resources) = (BTreeSet::new(), BTreeSet::new());
    for Request { operation, group, resource, .. } in requests {
        operations.insert(operation);
        resources.insert(if group.is_empty() { resource.to_owned() } else { format!("{resource}.{group}") });
    }
    if resources.is_empty() {
        return "no request".into();
    }
    format!("{} of {}", text::some_of(operations, 5, ", "), text::some_of(resources, 8, ", "))
}

/// A label selector as a list of expressions.
fn requirements(selector: &Value) -> Vec<Value> {
    let labels =
        members(&selector["matchLabels"]).map(|(key, value)| json!({"key": key, "operator": "In", "values": [value]}));
    labels.chain(items(&selector["matchExpressions"]).cloned()).collect()
}

/// Whether all that meets the one expression meets the other.
fn implies(one: &Value, other: &Value) -> bool {
    let [ours, theirs] = [one, other].map(|expression| strings(&expression["values"]).collect::<BTreeSet<_>>());
    one["key"] == other["key"]
        && match (string(&one["operator"]), string(&other["operator"])) {
            ("In", "In") => ours.is_subset(&theirs),
            ("NotIn", "NotIn") => ours.is_superset(&theirs),
            ("In", "NotIn") => ours.is_disjoint(&theirs),
            ("In" | "Exists", "Exists") | ("DoesNotExist", "DoesNotExist" | "NotIn") => true,
            _ => false,
        }
}
