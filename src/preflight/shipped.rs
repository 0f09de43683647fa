//! Tries the resources that a revision writes against the CEL rules of the CRDs that it writes first.
//!
//! A dry run cannot do that, since the API server still has the old CRD, or none.

use serde_json::Value;

use super::changes::Diff;
use super::findings::Findings;
use super::input::Input;
use super::schema::Schema;
use super::validations::{Occasion, Validations, not_evaluated};
use crate::api::kinds::CRD;
use crate::api::{HoldReason, ObjectKey, names};
use crate::cluster::ApiError;
use crate::json::{self, items, members};
use crate::revision::Item;
use crate::text;

pub async fn check(input: &Input, diff: &Diff, found: &mut Findings) -> Result<(), ApiError> {
    for (kind, name) in &input.revision.facts.crds {
        let key = ObjectKey::new(CRD, "", name);
        let resources: Vec<_> = diff.items().filter(|item| item.key.kind == *kind).collect();
        let Some(crd) = diff.items().find(|item| item.key == key && !resources.is_empty()) else { continue };
        let crd = input.session.shared.store.body(crd).await?;
        for version in items(&crd["spec"]["versions"]) {
            let root = &version["schema"]["openAPIV3Schema"];
            let has_own_status = version["subresources"]["status"].is_object();
            let trial = Trial { schema: Schema::new(root), rules: Validations::new(root), has_own_status };
            for item in resources.iter().filter(|item| version["name"] == *item.version && !trial.rules.is_empty()) {
                trial.run(input, item, found).await?;
            }
        }
    }
    Ok(())
}

struct Trial<'a> {
    schema: Schema<'a>,
    rules: Validations<'a>,
    /// A write of the resource leaves its status alone.
    has_own_status: bool,
}

impl Trial<'_> {
    async fn run(&self, input: &Input, item: &Item, found: &mut Findings) -> Result<(), ApiError> {
        let key = &item.key;
        let live = match read(input, item).await {
            Ok(live) => live,
            Err(error) if error.is_forbidden() || error.is_conversion_failure() => {
                found.unchecked.insert(format!("{key}: it cannot be read, so its CRD's CEL rules are not evaluated"));
                return Ok(());
            }
            Err(error) => return Err(error),
        };
        let mut object = input.session.shared.store.body(item).await?;
        // A mutating webhook may yet supply what is missing.
        let mut is_exact = item.awaits.is_empty();
        if let Some(live) = &live {
            is_exact &= add_what_stays(&mut object, live, self.has_own_status)
                && live["apiVersion"] == object["apiVersion"]
                && !input.spec.drift.ignore.iter().any(|rule| rule.target.matches(key));
        }
        let (mut object, old) = (self.schema.completed(&object), live.map(|live| self.schema.completed(&live)));
        if self.has_own_status {
            match old.as_ref().and_then(|old| old.get("status")) {
                Some(status) => json::set(&mut object, &["status"], status.clone()),
                None => _ = json::remove(&mut object, &["status"]),
            }
        }
        let report = self.rules.check(&object, old.as_ref().map_or(Occasion::Create, Occasion::Update));
        found.unchecked.extend(report.unchecked.iter().map(|(rule, why)| not_evaluated(key, rule, why)));
        let faults = text::some_of(&report.faults, 3, ", ");
        match (report.faults.is_empty(), is_exact) {
            (true, _) => {}
            (false, true) => found.hold(HoldReason::Rejected, format!("{key}: under its new CRD, {faults}")),
            (false, false) => _ = found.unchecked.insert(format!("{key}: unless others' fields mend it, {faults}")),
        }
        Ok(())
    }
}

/// What a schema refuses in a manifest, less what the live resource excuses: values that stay, and others' fields.
pub async fn faults(input: &Input, item: &Item, schema: &Schema<'_>, manifest: &Value) -> Vec<String> {
    let mut faults = schema.faults(manifest);
    if !faults.is_empty()
        && let Ok(Some(live)) = read(input, item).await
    {
        let mut object = manifest.clone();
        add_what_stays(&mut object, &live, false);
        let remaining = schema.new_faults(&object, Some(&live));
        faults.retain(|fault| remaining.contains(fault));
    }
    faults
}

async fn read(input: &Input, item: &Item) -> Result<Option<Value>, ApiError> {
    let (session, key) = (&input.session, &item.key);
    if !session.policy.adopt && session.caches.is_complete(&key.kind) && session.caches.get(key).is_none() {
        return Ok(None);
    }
    match session.shared.cluster.discovery.resolve_any(&key.kind, Some(&item.version)).await? {
        Some(resource) => session.client.get_value(&resource, key).await,
        None => Ok(None),
    }
}

/// Adds the live fields that an apply would leave. False if the result may not be what the API server arrives at.
fn add_what_stays(manifest: &mut Value, live: &Value, has_own_status: bool) -> bool {
    let entries = items(&live["metadata"]["managedFields"]);
    let (ours, theirs): (Vec<_>, Vec<_>) = entries.partition(|entry| entry["manager"] == names::FIELD_MANAGER);
    let [ours, theirs] = [ours, theirs].map(|entries| Vec::from_iter(entries.iter().map(|entry| &entry["fieldsV1"])));
    let is_written = |name: &str| name != "metadata" && !(has_own_status && name == "status");
    let content = members(live).filter(|(name, _)| is_written(name)).map(|(name, value)| (name.clone(), value.clone()));
    let before = manifest.clone();
    // An adoption removes the fields of the earlier installer.
    merge(manifest, &content.collect(), &ours, &theirs) && (!ours.is_empty() || *manifest == before)
}

/// `ours` and `theirs` are the managers' sets of fields at this place.
fn merge(manifest: &mut Value, live: &Value, ours: &[&Value], theirs: &[&Value]) -> bool {
    let has_parts = |sets: &[&Value]| sets.iter().flat_map(|set| members(set)).any(|(name, _)| name != ".");
    // Others' items of a list stay among the manifest's.
    let Value::Object(fields) = manifest else { return !has_parts(theirs) };
    let mut is_exact = true;
    for (name, value) in members(live) {
        let step = format!("f:{name}");
        let [ours, theirs] = [ours, theirs].map(|sets| Vec::from_iter(sets.iter().filter_map(|set| set.get(&step))));
        match fields.get_mut(name) {
            // A field that is owned as a whole is replaced as a whole.
            Some(_) if !ours.is_empty() && !has_parts(&ours) && !has_parts(&theirs) => {}
            Some(inner) => is_exact &= merge(inner, value, &ours, &theirs),
            None if !ours.is_empty() && theirs.is_empty() => {}
            None => {
                is_exact &= !has_parts(&ours);
                fields.insert(name.clone(), value.clone());
            }
        }
    }
    is_exact
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_apply_drops_what_only_davit_had_set() {
        let owns = |manager: &str, spec: Value| json!({"manager": manager, "fieldsV1": {"f:spec": spec}});
        let managers = [
            owns("davit", json!({"f:size": {}, "f:dropped": {}, "f:shared": {}})),
            owns("operator", json!({"f:shared": {}, "f:added": {}, "f:ports": {"v:80": {}}})),
        ];
        let spec = json!({"size": 1, "dropped": 1, "shared": 1, "added": 1, "ports": [80]});
        let live = json!({"metadata": {"managedFields": managers}, "spec": spec});
        let mut manifest = json!({"spec": {"size": 2}});
        assert!(add_what_stays(&mut manifest, &live, true));
        assert_eq!(manifest, json!({"spec": {"size": 2, "shared": 1, "added": 1, "ports": [80]}}));
        assert!(!add_what_stays(&mut json!({"spec": {"ports": [443]}}), &live, true));
    }
}
