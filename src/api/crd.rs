//! The CustomResourceDefinition, generated from the types.

use kube::CustomResourceExt;
use serde_json::{Value, json};

use super::spec::BundleDeployment;

pub const NAME: &str = "bundledeployments.core.rukpak.io";

pub fn generate() -> Value {
    let mut crd = json!(BundleDeployment::crd());
    // Deleting the CRD deletes every BundleDeployment, so GitOps tools must not prune it.
    crd["metadata"]["annotations"] = json!({
        "kustomize.toolkit.fluxcd.io/prune": "disabled",
        "argocd.argoproj.io/sync-options": "Prune=false,Delete=false",
    });
    let version = &mut crd["spec"]["versions"][0];
    version["additionalPrinterColumns"] = columns();
    let schema = &mut version["schema"]["openAPIV3Schema"];
    tidy(schema);
    let status = &mut schema["properties"]["status"];
    status["default"] = json!({"observedGeneration": -1});
    drop_rules(status);
    crd
}

fn columns() -> Value {
    let of = |condition: &str, field: &str| format!(".status.conditions[?(@.type==\"{condition}\")].{field}");
    json!([
        {"name": "Version", "type": "string", "jsonPath": ".status.installed.version"},
        {"name": "Ready", "type": "string", "jsonPath": of("Ready", "status")},
        {"name": "Reason", "type": "string", "jsonPath": of("Ready", "reason")},
        {"name": "Pending", "type": "string", "jsonPath": ".status.pending.version"},
        {"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"},
        {"name": "Message", "type": "string", "jsonPath": of("Ready", "message")},
        {"name": "Namespace", "type": "string", "jsonPath": ".spec.installNamespace", "priority": 1},
        {"name": "Image", "type": "string", "jsonPath": ".status.installed.source.image.ref", "priority": 1},
        {"name": "Install State", "type": "string", "jsonPath": of("Installed", "reason"), "priority": 1},
        {"name": "Provisioner", "type": "string", "jsonPath": ".spec.provisionerClassName", "priority": 1},
    ])
}

fn each_child(schema: &mut Value, visit: fn(&mut Value)) {
    if let Some(properties) = schema.get_mut("properties").and_then(Value::as_object_mut) {
        properties.values_mut().for_each(visit);
    }
    if let Some(items) = schema.get_mut("items") {
        visit(items);
    }
}

/// Without `nullable` the server drops a null, which is what an empty YAML value should mean.
fn tidy(schema: &mut Value) {
    if let Some(fields) = schema.as_object_mut() {
        fields.remove("nullable");
        if let Some(Value::Array(values)) = fields.get_mut("enum") {
            values.retain(|value| !value.is_null());
        }
        if let Some(Value::String(description)) = fields.get_mut("description") {
            *description = description.replace('\n', " ");
        }
    }
    each_child(schema, tidy);
}

/// Status repeats the source's type; its rules would only cost time on each status write.
fn drop_rules(schema: &mut Value) {
    if let Some(fields) = schema.as_object_mut() {
        fields.remove("x-kubernetes-validations");
        fields.remove("pattern");
    }
    each_child(schema, drop_rules);
}

/// The fields that davit uses and the schema of a cluster's CRD lacks. The server would drop them without a word.
pub fn missing_fields(live: &Value) -> Vec<String> {
    fn compare(ours: &Value, theirs: &Value, path: &str, missing: &mut Vec<String>) {
        for (name, ours) in ours["properties"].as_object().into_iter().flatten() {
            let path = if path.is_empty() { name.clone() } else { format!("{path}.{name}") };
            match theirs["properties"].get(name) {
                Some(theirs) => compare(ours, theirs, &path, missing),
                None if theirs["x-kubernetes-preserve-unknown-fields"] == true => {}
                None => missing.push(path),
            }
        }
        if let Some(items) = ours.get("items") {
            compare(items, &theirs["items"], path, missing);
        }
    }
    let mut missing = Vec::new();
    compare(&generate()["spec"]["versions"][0]["schema"]["openAPIV3Schema"], live, "", &mut missing);
    missing
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_older_crd_is_told_by_what_it_lacks() {
        let mut crd = generate()["spec"]["versions"][0]["schema"]["openAPIV3Schema"].take();
        assert_eq!(missing_fields(&crd), [""; 0]);
        let spec = &mut crd["properties"]["spec"];
        spec["properties"].as_object_mut().unwrap().remove("deletionPolicy");
        assert_eq!(missing_fields(&crd), ["spec.deletionPolicy"]);
    }

    #[test]
    fn every_field_is_described() {
        fn check(schema: &Value, path: &str) {
            for (name, field) in schema["properties"].as_object().into_iter().flatten() {
                assert!(field["description"].is_string(), "{path}.{name} has no description");
                check(field.get("items").unwrap_or(field), &format!("{path}.{name}"));
            }
        }
        check(&generate()["spec"]["versions"][0]["schema"]["openAPIV3Schema"], "");
    }
}
