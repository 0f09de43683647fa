//! The rights that are gained. They are compared by who holds them, since operators rename their roles each release.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::core::{Selector, SelectorExt};
use serde::Deserialize;
use serde_json::Value;

use super::objects::{Objects, Upgrade};
use super::pod_specs::{account, pod_specs};
use crate::api::kinds::{CLUSTER_ROLE, CRD, OPERATOR_CONDITION, ROLE, SERVICE_ACCOUNT};
use crate::api::{GroupKind, ObjectKey};
use crate::json::{items, members, string};
use crate::preflight::rules::{Grant, MOST_GRANTS, uncovered};

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Holder {
    Account(ObjectKey),
    /// A user or a group.
    Subject(String),
    /// Those who are bound to a role outside the bundle.
    Of(ObjectKey),
    /// Those who are bound to a ClusterRole that aggregates by this label.
    Labelled(String),
}

#[derive(Default)]
struct Held {
    rules: Vec<Value>,
    /// Rights whose extent only a cluster knows.
    opaque: BTreeSet<String>,
}

/// By holder and namespace.
type Holdings = BTreeMap<(Holder, String), Held>;

impl fmt::Display for Holder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Account(key) => key.fmt(f),
            Self::Subject(subject) => subject.fmt(f),
            Self::Of(role) => write!(f, "Holders of {role}"),
            Self::Labelled(label) => write!(f, "Holders of the ClusterRoles that aggregate {label}"),
        }
    }
}

impl Held {
    fn add(&mut self, key: &ObjectKey, objects: &Objects) {
        let (mut open, mut seen) = (vec![key], BTreeSet::from([key]));
        while let Some(key) = open.pop() {
            let Some(role) = objects.get(key) else {
                self.opaque.insert(format!("all that {key} grants"));
                continue;
            };
            self.rules.extend(items(&role["rules"]).cloned());
            for selector in items(&role["aggregationRule"]["clusterRoleSelectors"]) {
                self.opaque.insert(format!("all that the ClusterRoles matching {selector} grant"));
                open.extend(selected(selector, objects).filter(|key| seen.insert(key)));
            }
        }
    }
}

fn selected<'a>(selector: &Value, objects: &'a Objects) -> impl Iterator<Item = &'a ObjectKey> + use<'a> {
    let selector = LabelSelector::deserialize(selector).ok().and_then(|selector| Selector::try_from(selector).ok());
    let matches = move |role: &Value| {
        let labels = BTreeMap::deserialize(&role["metadata"]["labels"]).unwrap_or_default();
        selector.as_ref().is_some_and(|selector| selector.matches(&labels))
    };
    objects.iter().filter(move |(key, role)| key.is(CLUSTER_ROLE) && matches(role)).map(|(key, _)| key)
}

fn holdings(objects: &Objects, aggregators: &[(ObjectKey, Value)]) -> Holdings {
    let (mut holdings, mut bound) = (Holdings::new(), BTreeSet::new());
    let mut parents = BTreeMap::<_, BTreeSet<_>>::new();
    for (parent, selector) in aggregators.iter().filter(|(parent, _)| !objects.contains_key(parent)) {
        selected(selector, objects)
            .for_each(|key| _ = parents.entry(key).or_default().insert(Holder::Of(parent.clone())));
    }
    for (key, binding) in objects.iter().filter(|(key, _)| key.kind.is_binding()) {
        let role = key.bound_role(binding);
        for subject in items(&binding["subjects"]) {
            let home = subject["namespace"].as_str().filter(|home| !home.is_empty()).unwrap_or(&key.namespace);
            let holder = match (string(&subject["kind"]), string(&subject["name"])) {
                ("ServiceAccount", name) => Holder::Account(ObjectKey::new(SERVICE_ACCOUNT, home, name)),
                (kind, name) => Holder::Subject(format!("{kind} {name}")),
            };
            holdings.entry((holder, key.namespace.clone())).or_default().add(&role, objects);
            bound.insert(role.clone());
        }
    }
    for (key, role) in objects.iter().filter(|(key, _)| key.is(ROLE) || key.is(CLUSTER_ROLE)) {
        let labels = members(&role["metadata"]["labels"]).filter(|(_, value)| key.is(CLUSTER_ROLE) && *value == "true");
        let parent = |(label, _): (&String, _)| match label.strip_prefix("rbac.authorization.k8s.io/aggregate-to-") {
            Some(parent) => Some(Holder::Of(ObjectKey::new(CLUSTER_ROLE, "", parent))),
            None => label.contains("aggregate-to").then(|| Holder::Labelled(label.clone())),
        };
        let mut holders = parents.remove(key).unwrap_or_else(|| labels.filter_map(parent).collect());
        if holders.is_empty() && !bound.contains(key) {
            holders.insert(Holder::Of(key.clone()));
        }
        for holder in holders {
            holdings.entry((holder, key.namespace.clone())).or_default().add(key, objects);
        }
    }
    holdings
}

/// Every right that someone holds afterwards and did not hold before.
pub fn gained(old: &Objects, new: &Objects) -> Vec<String> {
    let (before, after) = (holdings(old, &[]), holdings(new, &[]));
    after
        .iter()
        .flat_map(|(place, held)| lines(place, held, &held_by(&before, &[&place.0], &place.1), |_| true))
        .collect()
}

/// The rights gained, without those that come with the routine of a release.
pub fn risky(upgrade: &Upgrade<'_>) -> Vec<String> {
    let [before, after] = [upgrade.old, upgrade.new].map(|side| holdings(side, &upgrade.effects.aggregators));
    let (counts, mut found) = (|grant: &Grant| !is_routine(upgrade, grant), Vec::new());
    for (place @ (holder, namespace), held) in &after {
        // A role that loses its last binding or label grants no more than it did.
        let (mut own, mut renamed) = (Held::default(), Vec::new());
        match holder {
            // Nobody is bound to a role that is only now created, and that the bundle does not bind.
            Holder::Of(role) if upgrade.creates(role) => continue,
            Holder::Of(role) if upgrade.old.contains_key(role) => own.add(role, upgrade.old),
            Holder::Account(account) if upgrade.creates(account) => renamed = former_names(upgrade, account),
            _ => {}
        }
        let against = |earlier: &Holder| {
            lines(place, held, &[vec![&own], held_by(&before, &[earlier, holder], namespace)].concat(), counts)
        };
        found.extend(renamed.iter().chain([holder]).map(against).min_by_key(Vec::len).unwrap_or_default());
    }
    for (key, body) in upgrade.new {
        let Some((from, to)) = upgrade.old.get(key).and_then(|old| account_of(key, old)).zip(account_of(key, body))
        else {
            continue;
        };
        let (earlier, now) = (Holder::Account(from.clone()), Holder::Account(to.clone()));
        let mut places = after.iter().filter(|((holder, _), _)| from != to && !upgrade.creates(&to) && *holder == now);
        if places.any(|(place, held)| !lines(place, held, &held_by(&before, &[&earlier], &place.1), counts).is_empty())
        {
            found.push(format!("{key}: those of {to}, which it runs as in the place of {}", from.name));
        }
    }
    found
}

fn account_of(key: &ObjectKey, body: &Value) -> Option<ObjectKey> {
    Some(account(key, pod_specs(key, body).first()?))
}

/// The dropped accounts that all the users of a new one ran as.
fn former_names(upgrade: &Upgrade<'_>, new: &ObjectKey) -> Vec<Holder> {
    let runs_as = |(key, body), wanted: &ObjectKey| account_of(key, body).as_ref() == Some(wanted);
    let users = upgrade.new.iter().filter(|user| runs_as(*user, new));
    let was_theirs =
        |old: &&ObjectKey| users.clone().all(|(key, _)| upgrade.predecessors(key).any(|it| runs_as(it, old)));
    upgrade.predecessors(new).map(|(key, _)| key).filter(was_theirs).cloned().map(Holder::Account).collect()
}

/// A right over something that did not exist before reaches nothing that anyone has stored.
fn is_routine(upgrade: &Upgrade<'_>, Grant { group, resource, name, verb }: &Grant) -> bool {
    let is_new_crd = |name: &str| upgrade.creates(&ObjectKey::new(CRD, "", name));
    let is_own_condition = |name: &str| upgrade.new.keys().any(|key| key.is(OPERATOR_CONDITION) && key.name == name);
    match (group.as_deref(), resource.split('/').next().unwrap_or_default(), name) {
        (None, ..) => false,
        // Each version of an operator has an OperatorCondition of another name.
        (Some(group), "operatorconditions", Some(name)) if group == OPERATOR_CONDITION.0 => is_own_condition(name),
        (Some(group), "customresourcedefinitions", Some(name)) if group == CRD.0 => verb == "get" && is_new_crd(name),
        (Some(group), plural, _) => {
            !GroupKind::new(group, "").is_built_in() && is_new_crd(&format!("{plural}.{group}"))
        }
    }
}

fn held_by<'a>(holdings: &'a Holdings, holders: &[&Holder], namespace: &str) -> Vec<&'a Held> {
    let places = holders.iter().flat_map(|holder| [namespace, ""].map(|place| ((*holder).clone(), place.to_owned())));
    places.filter_map(|place| holdings.get(&place)).collect()
}

fn lines(
    (holder, namespace): &(Holder, String),
    held: &Held,
    earlier: &[&Held],
    counts: impl Fn(&Grant) -> bool,
) -> Vec<String> {
    let rules: Vec<_> = earlier.iter().flat_map(|held| held.rules.clone()).collect();
    let had = |what: &String| earlier.iter().any(|held| held.opaque.contains(what));
    if had(&format!("all that {} grants", ObjectKey::new(CLUSTER_ROLE, "", "cluster-admin"))) {
        return Vec::new();
    }
    let mut verbs = BTreeMap::<_, BTreeSet<_>>::new();
    for rule in held.rules.iter().filter(|rule| !rules.contains(rule)) {
        for grant in uncovered(&rules, [rule].into_iter()).into_iter().filter(&counts) {
            let group = grant.group.filter(|group| !group.is_empty()).map(|group| format!(".{group}"));
            let name = grant.name.map(|name| format!(" named {name}"));
            let thing = [grant.resource, group.unwrap_or_default(), name.unwrap_or_default()].concat();
            verbs.entry(thing).or_default().insert(grant.verb);
        }
        // `uncovered` stops at this many, and what it has not seen must not pass.
        if grants_in(rule) > MOST_GRANTS {
            verbs.entry(format!("a rule of more than {MOST_GRANTS} rights")).or_default().insert("more".into());
        }
    }
    let named = verbs.into_iter().map(|(thing, verbs)| format!("{} on {thing}", Vec::from_iter(verbs).join(", ")));
    let place = match (holder, namespace.as_str()) {
        (Holder::Of(_) | Holder::Labelled(_), _) => String::new(),
        (_, "") => ", cluster-wide".into(),
        (_, namespace) => format!(", in {namespace}"),
    };
    let opaque = held.opaque.iter().filter(|what| !had(what)).cloned();
    opaque.chain(named).map(|what| format!("{holder}{place}: {what}")).collect()
}

fn grants_in(rule: &Value) -> usize {
    let count = |field: &str| items(&rule[field]).count();
    let resources = count("apiGroups").saturating_mul(count("resources")).saturating_mul(count("resourceNames").max(1));
    resources.saturating_add(count("nonResourceURLs")).saturating_mul(count("verbs"))
}
