//! The holds that only an operator's upgrade can meet.

use serde_json::Value;

use super::changes::Diff;
use super::findings::Findings;
use super::input::Input;
use crate::api::kinds::CRD;
use crate::api::names::FIELD_MANAGER;
use crate::api::{HoldReason, ObjectKey};
use crate::catalog::Version;
use crate::cluster::{ApiError, Crd, List, Topic, View};
use crate::json::{items, string};
use crate::revision::Revision;
use crate::text;

pub async fn check(input: &Input, diff: &Diff, found: &mut Findings) -> Result<(), ApiError> {
    let new = &input.revision.facts;
    if let Some(old) = input.plan.revisions.first().map(|current| &current.facts)
        && let Some((from, to)) = old.operator.as_ref().zip(new.operator.as_ref())
    {
        let parsed = |version: &Option<String>| Version::parse(version.as_deref()?).ok();
        if from.package != to.package {
            let remedy = "give it a BundleDeployment of its own, or list PackageChanged in spec.upgrade.waive";
            found.hold(
                HoldReason::PackageChanged,
                format!("the installed operator is {}, and the new bundle is {}; {remedy}", from.package, to.package),
            );
        } else if let Some((from, to)) = parsed(&old.version).zip(parsed(&new.version)).filter(|(from, to)| to < from) {
            found
                .warnings
                .insert(format!("this is a downgrade from {from} to {to}, which the operator may not support"));
        }
    }
    // The pods of an older revision run until it is pruned, so it has a say too.
    for running in input.plan.revisions.iter().filter(|running| running.facts.version != new.version) {
        upgradeable(input, running, found).await?;
    }
    if new.operator.is_some() {
        for item in diff.items().filter(|item| item.key.is(CRD)) {
            conversion(input, &item.key, input.session.shared.store.body(item).await?, found).await?;
        }
    }
    Ok(())
}

async fn upgradeable(input: &Input, running: &Revision, found: &mut Findings) -> Result<(), ApiError> {
    let Some(key) = running.facts.operator.as_ref().map(|operator| &operator.condition) else { return Ok(()) };
    let Some(resource) = input.session.shared.cluster.discovery.resolve_any(&key.kind, Some("v2")).await? else {
        return Ok(());
    };
    let condition = match input.session.client.get_value(&resource, key).await {
        Err(error) if error.is_forbidden() => {
            found.topics.extend(crate::converge::topics_of(key, &error.clone().into()));
            found.hold(HoldReason::Forbidden, format!("{key}: {error}"));
            return Ok(());
        }
        outcome => outcome?.unwrap_or_default(),
    };
    if let Some(objection) = objection(&condition) {
        let remedy = "wait, or set Upgradeable to True in its spec.overrides";
        found.hold(HoldReason::NotUpgradeable, format!("{key}: {objection}; {remedy}"));
        found.topics.insert(Topic::Object(key.clone()));
    }
    Ok(())
}

/// An override wins either way. Operators write to the spec in v2 of the API, and to the status in v1.
fn objection(condition: &Value) -> Option<String> {
    let find = |list| items(list).rfind(|entry| entry["type"] == "Upgradeable");
    let (who, entry) = match find(&condition["spec"]["overrides"]) {
        Some(entry) => ("an override", Some(entry).filter(|entry| entry["status"] != "True")?),
        None => {
            let entry = find(&condition["spec"]["conditions"]).or_else(|| find(&condition["status"]["conditions"]));
            ("the operator", entry.filter(|entry| entry["status"] == "False")?)
        }
    };
    let [status, reason, message] =
        ["status", "reason", "message"].map(|field| text::bounded(string(&entry[field]), 500));
    Some(format!("{who} says Upgradeable={status} ({reason}: {message})"))
}

/// Without conversion, resources would be served in other versions with nothing but their apiVersion changed.
async fn conversion(input: &Input, key: &ObjectKey, new: Value, found: &mut Findings) -> Result<(), ApiError> {
    if Crd::read(new).is_none_or(|new| new.has_conversion_webhook() || new.versions().count() < 2) {
        return Ok(());
    }
    // A conversion that the operator has set up itself stays, so only one that davit has applied is at stake.
    let is_applied_by_us = |live: &Crd| {
        let entries = live.metadata().managed_fields.iter().flatten();
        let ours = entries.filter(|entry| entry.manager.as_deref() == Some(FIELD_MANAGER));
        ours.filter_map(|entry| entry.fields_v1.as_ref())
            .any(|set| set.0["f:spec"]["f:conversion"]["f:strategy"].is_object())
    };
    let live = match input.session.client.crd(key).await {
        Err(error) if error.is_forbidden() => None,
        outcome => outcome?.filter(|live| live.has_conversion_webhook() && is_applied_by_us(live)),
    };
    let Some(resource) = live.and_then(|live| live.instances()) else { return Ok(()) };
    if !List::new(&resource, View::Metadata, 1)
        .page(&input.session.client, |_| ())
        .await
        .is_ok_and(|page| page.is_none_or(|page| page.is_empty()))
    {
        let remedy = "if its versions no longer differ, list UnsafeCRDChange in spec.upgrade.waive";
        found.hold(HoldReason::UnsafeCrdChange, format!("CRD {} has resources and several versions, and the new bundle switches its conversion webhook off; {remedy}", key.name));
        found.topics.insert(Topic::Kind(resource.kind));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_override_wins_either_way() {
        let says = |status: &str| {
            if status.is_empty() { json!([]) } else { json!([{"type": "Upgradeable", "status": status}]) }
        };
        let blocks = |(overrides, spec, status)| {
            objection(&json!({"spec": {"overrides": says(overrides), "conditions": says(spec)}, "status": {"conditions": says(status)}})).is_some()
        };
        assert!(
            [("", "False", ""), ("False", "True", ""), ("Unknown", "", ""), ("", "", "False")].into_iter().all(blocks)
        );
        assert!(
            ![("", "", ""), ("True", "False", "False"), ("", "Unknown", ""), ("", "True", "False")]
                .into_iter()
                .any(blocks)
        );
    }
}
