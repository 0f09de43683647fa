//! The little that davit remembers of a live object.

use std::borrow::Cow;
use std::collections::HashMap;

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::fields::Managers;
use super::health::{self, Evidence, Health, Reliance};
use super::leaving::Left;
use super::pods::Pods;
use crate::api::kinds::{CLAIM, CLUSTER_ROLE, CRD, JOB, POD, SECRET, SERVICE_ACCOUNT};
use crate::api::{GroupKind, names};
use crate::cluster::{ApiError, parse};
use crate::hash;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Live {
    pub uid: Box<str>,
    pub resource_version: Box<str>,
    /// The owner that the labels name.
    pub owner: Box<str>,
    /// A hash of the fields that davit has applied and still owns; 0 if it has none.
    pub fields: u64,
    /// A hash of the fields that were set by hand; 0 if there are none.
    pub by_hand: u64,
    /// A hash of what shows a change that may have left `fields` as it was.
    pub stamp: u64,
    /// The other manager that wrote last, status aside.
    pub other_manager: Option<Box<str>>,
    /// davit has written to it other than by apply, and has yet to tidy up.
    pub patched: bool,
    pub owns_replicas: bool,
    /// A ClusterRole with an aggregation rule.
    pub aggregates: bool,
    /// A webhook configuration in which davit has exempted some requests.
    pub has_exemptions: bool,
    pub terminating: bool,
    pub finalizers: Box<[Box<str>]>,
    pub suspended: bool,
    pub keep: bool,
    /// What the sharers that have left have asked for.
    pub left: Left,
    pub released: bool,
    pub created: bool,
    pub inherited: bool,
    /// A Job, or a hook's Pod, that is over.
    pub ended: bool,
    /// By the object alone. `Caches::health` also asks users' rules and `relies_on`.
    pub health: Health,
    pub evidence: Evidence,
    pub relies_on: Option<Box<Reliance>>,
    pub pods: Option<Box<Pods>>,
}

#[derive(Deserialize)]
struct Object<'a> {
    #[serde(borrow)]
    metadata: Metadata<'a>,
    spec: Option<&'a RawValue>,
    status: Option<&'a RawValue>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata<'a> {
    uid: Box<str>,
    resource_version: Box<str>,
    generation: Option<i64>,
    deletion_timestamp: Option<Box<str>>,
    finalizers: Box<[Box<str>]>,
    labels: HashMap<String, String>,
    annotations: HashMap<String, String>,
    #[serde(borrow)]
    managed_fields: Vec<Entry<'a>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Entry<'a> {
    #[serde(borrow)]
    manager: Cow<'a, str>,
    operation: &'a str,
    subresource: &'a str,
    time: &'a str,
    fields_v1: Option<&'a RawValue>,
}

/// Skips the schemas, which can weigh a megabyte.
#[derive(Default, Deserialize)]
#[serde(default)]
struct CrdSpec {
    conversion: Value,
    versions: Vec<IgnoredAny>,
}

impl Entry<'_> {
    fn fields(&self) -> &str {
        self.fields_v1.map_or("", RawValue::get)
    }
}

impl Live {
    pub fn read(kind: &GroupKind, json: &[u8], managers: &Managers) -> Result<Self, ApiError> {
        let Object { metadata, spec, status } = parse(json)?;
        let entries = || metadata.managed_fields.iter().filter(|entry| entry.subresource != "status");
        let own =
            |operation| entries().find(|entry| entry.manager == names::FIELD_MANAGER && entry.operation == operation);
        let others =
            || entries().filter(|entry| ![names::FIELD_MANAGER, names::SHARING_MANAGER].contains(&&*entry.manager));
        let applied = own("Apply");
        let by_hand: Vec<_> = others().filter(|entry| managers.is_manual(&entry.manager)).map(Entry::fields).collect();

        // An autoscaler raises the generation all day.
        let scaled = others().any(|entry| entry.subresource == "scale");
        let generation = metadata.generation.filter(|_| !scaled).unwrap_or(0).to_string();
        // These kinds have no generation, and through these fields others change the bundle's values and not `fields`.
        let shared_field = match kind.pair() {
            SECRET => Some("\"f:stringData\""),
            SERVICE_ACCOUNT => Some("\"f:imagePullSecrets\""),
            _ => None,
        };
        let is_shared = shared_field.is_some_and(|field| others().any(|entry| entry.fields().contains(field)));
        let stamp = hash::short([&*metadata.uid, &generation, if is_shared { &metadata.resource_version } else { "" }]);

        let mut judged = json!({"metadata": {"generation": metadata.generation}});
        if health::depends_on_status(kind) {
            let value = |raw: Option<&RawValue>| raw.map_or(Ok(Value::Null), |raw| parse(raw.get().as_bytes()));
            judged["spec"] = value(spec.filter(|_| kind.is_built_in() && kind.pair() != CRD))?;
            judged["status"] = value(status)?;
        }
        let owns_replicas = |entry: &Entry| {
            parse::<Value>(entry.fields().as_bytes()).is_ok_and(|set| set["f:spec"]["f:replicas"].is_object())
        };
        let annotation = |name: &str| metadata.annotations.get(name).map(String::as_str);
        let is_hook = annotation(names::HOOK_OF).is_some() && matches!(kind.pair(), JOB | POD);
        let health = if is_hook { health::judge_hook(kind, &judged) } else { health::judge(kind, &judged) };
        let relies_on = match (kind.pair(), spec) {
            (CLAIM, _) => Reliance::of_claim(&judged, annotation),
            (CRD, Some(spec)) => {
                let CrdSpec { conversion, versions } = parse(spec.get().as_bytes())?;
                Reliance::of_crd(&conversion, versions.len())
            }
            _ => None,
        };
        Ok(Self {
            relies_on: relies_on.map(Box::new),
            owner: metadata.labels.get(names::OWNER_NAME_LABEL).map_or("", String::as_str).into(),
            fields: applied.map_or(0, |entry| hash::short([entry.fields()])),
            by_hand: if by_hand.is_empty() { 0 } else { hash::short(by_hand) },
            stamp,
            other_manager: others().max_by_key(|entry| entry.time).map(|entry| entry.manager.as_ref().into()),
            patched: own("Update").is_some(),
            aggregates: kind.pair() == CLUSTER_ROLE
                && entries().any(|entry| entry.fields().contains("\"f:aggregationRule\"")),
            has_exemptions: others()
                .any(|entry| entry.manager == names::EXEMPTION_MANAGER && entry.fields().contains("f:matchConditions")),
            owns_replicas: applied
                .is_some_and(|entry| entry.fields().contains("\"f:replicas\"") && owns_replicas(entry)),
            terminating: metadata.deletion_timestamp.is_some(),
            suspended: names::is_on(annotation(names::SUSPEND)),
            keep: names::says_keep(annotation),
            left: Left::read(annotation),
            released: annotation(names::RELEASED_BY).is_some(),
            created: annotation(names::CREATED).is_some(),
            evidence: if kind.is_built_in() { Evidence::Dated } else { Evidence::of(&judged) },
            inherited: annotation(names::INHERITED).is_some(),
            pods: Pods::of(kind, &judged["spec"]),
            ended: (kind.pair() == JOB && health::job_has_ended(&judged)) || (is_hook && health == Health::Current),
            health,
            uid: metadata.uid,
            resource_version: metadata.resource_version,
            finalizers: metadata.finalizers,
        })
    }

    pub fn uid_hash(&self) -> u64 {
        hash::short([&*self.uid])
    }

    /// Whether nothing but the resource version has changed.
    pub fn looks_like(&self, other: &Self) -> bool {
        *self == Self { resource_version: self.resource_version.clone(), ..other.clone() }
    }

    /// What stands between an object that is being deleted and its end.
    pub fn lingering(&self) -> String {
        if self.finalizers.is_empty() {
            return "it is being deleted".into();
        }
        format!("it is being deleted, and waits for the finalizers {}", crate::text::some_of(&self.finalizers, 5, ", "))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn secret(version: &str, entries: Value) -> Live {
        let json = json!({"metadata": {"uid": "u", "resourceVersion": version, "managedFields": entries}}).to_string();
        Live::read(&SECRET.into(), json.as_bytes(), &Managers::default()).unwrap()
    }

    #[test]
    fn a_write_through_string_data_shows_in_the_stamp() {
        let ours = json!({"manager": "davit", "operation": "Apply", "fieldsV1": {"f:data": {"f:k": {}}}});
        let theirs = json!({"manager": "kubectl", "operation": "Apply", "fieldsV1": {"f:stringData": {"f:k": {}}}});
        assert!(secret("1", json!([ours])).looks_like(&secret("2", json!([ours]))));
        let (first, second) = (secret("3", json!([ours, theirs])), secret("4", json!([ours, theirs])));
        assert!(first.fields == second.fields && first.stamp != second.stamp && first.by_hand != 0);
    }
}
