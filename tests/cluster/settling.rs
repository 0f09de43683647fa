//! Manifests as generators write them install once, and then nothing happens.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use crate::lab::*;

/// Installs the objects, and checks that each was written once although the controller has seen all their echoes.
#[track_caller]
fn assert_settles<'lab>(lab: &'lab Lab, objects: &[&Value]) -> BundleDeployment<'lab> {
    let bd = lab.install(objects.iter().copied());
    lab.falls_silent();
    for object in objects {
        eventually_eq(|| (object.name(), lab.writes_to(object)), (object.name(), 1));
    }
    bd
}

#[test]
fn values_that_the_server_rewrites_or_defaults_settle() {
    let lab = Lab::shared();
    let resources = json!({"limits": {"cpu": "1000m", "memory": "1000M"}, "requests": {"cpu": 0.5}});
    let mut app = deployment_with("app", json!({"resources": resources, "ports": [{"containerPort": 80}]}));
    app["spec"]["template"]["metadata"]["annotations"] = json!({});
    let front = service("app").with(json!({"spec": {"clusterIP": ""}}));
    let owner = lab.apply(&lab.cluster_role("owner"));
    let reference = json!({"apiVersion": owner["apiVersion"], "kind": "ClusterRole", "name": owner.name(), "uid": owner["metadata"]["uid"]});
    let binding =
        lab.cluster_binding("nobody").with(json!({"subjects": null, "metadata": {"ownerReferences": [reference]}}));
    let bd = assert_settles(&lab, &[&app, &front, &binding]);
    assert_eq!(
        lab.field(&app, "/spec/template/spec/containers/0/resources/limits"),
        json!({"cpu": "1", "memory": "1G"})
    );

    let address = lab.field(&front, "/spec/clusterIP");
    bd.upgrade([&front.annotated("changed", "yes")]);
    assert_eq!(lab.field(&front, "/spec/clusterIP"), address);
}

#[test]
fn status_and_server_set_metadata_are_dropped() {
    let lab = Lab::shared();
    let mut crd =
        lab.widgets().with(json!({"status": {"acceptedNames": {"kind": "", "plural": ""}, "storedVersions": []}}));
    crd["metadata"]["creationTimestamp"] = Value::Null;
    let exported = marker("exported").with(json!({"metadata": {
        "uid": "0c5e7a52-0000-4000-8000-000000000000",
        "resourceVersion": "1",
        "generation": 7,
        "creationTimestamp": "2020-01-01T00:00:00Z",
        "managedFields": [{"manager": "old", "operation": "Update"}],
    }}));
    assert_settles(&lab, &[&crd, &exported]);
    assert_eq!(lab.field(&crd, "/status/storedVersions"), json!(["v1"]));
    assert_ne!(exported["metadata"]["uid"], lab.uid(&exported));
}

#[test]
fn an_aggregated_role_keeps_its_gathered_rules() {
    let lab = Lab::shared();
    let labels = json!({"part-of": lab.namespace});
    let part = lab.cluster_role("part").with(json!({"metadata": {"labels": labels}}));
    let whole = lab
        .cluster_role("whole")
        .with(json!({"rules": [], "aggregationRule": {"clusterRoleSelectors": [{"matchLabels": labels}]}}));
    let bd = assert_settles(&lab, &[&part, &whole]);
    eventually_eq(|| lab.field(&whole, "/rules"), read_rules("pods"));

    bd.upgrade([&part, &whole.annotated("changed", "yes")]);
    let managers = lab.field(&whole, "/metadata/managedFields");
    let ours = items(&managers).iter().find(|entry| entry["manager"] == "davit").unwrap();
    assert_eq!(ours["fieldsV1"]["f:rules"], Value::Null);
    lab.falls_silent();
    eventually_eq(|| lab.writes_to(&whole), 2);
}

#[test]
fn an_injected_ca_bundle_outlives_its_placeholder() {
    let lab = Lab::shared();
    let mut webhook = lab.webhook();
    webhook["webhooks"][0]["clientConfig"]["caBundle"] = json!("Cg==");
    let conversion =
        json!({"conversionReviewVersions": ["v1"], "clientConfig": webhook["webhooks"][0]["clientConfig"]});
    let crd = lab.widgets().with(json!({"spec": {"conversion": {"strategy": "Webhook", "webhook": conversion}}}));
    let bd = lab.install([&webhook, &crd]);

    let authority = STANDARD.encode(Registry::with_login().authority);
    let injection = json!({"clientConfig": {"caBundle": authority}});
    lab.patch(&crd, json!({"spec": {"conversion": {"webhook": injection}}}));
    let hooks = json!([injection.with(json!({"name": webhook["webhooks"][0]["name"]}))]);
    lab.apply_as("injector", &webhook.with(json!({"webhooks": hooks})));

    bd.upgrade([&webhook.annotated("changed", "yes"), &crd.annotated("changed", "yes")]);
    assert_eq!(lab.field(&webhook, "/webhooks/0/clientConfig/caBundle"), authority);
    assert_eq!(lab.field(&crd, "/spec/conversion/webhook/clientConfig/caBundle"), authority);
}

#[test]
fn a_key_removed_from_string_data_goes() {
    let lab = Lab::shared();
    let bd = assert_settles(&lab, &[&secret("login", json!({"a": "1", "b": "2"}))]);
    let smaller = secret("login", json!({"a": "1"}));
    bd.upgrade([&smaller]);
    assert_eq!(lab.field(&smaller, "/data"), json!({"a": STANDARD.encode("1")}));
}

#[test]
fn of_duplicate_list_keys_the_last_wins_with_a_warning() {
    let lab = Lab::shared();
    let app = deployment_with(
        "app",
        json!({
            "env": [{"name": "LEVEL", "value": "first"}, {"name": "LEVEL", "value": "last"}],
            "ports": [{"name": "first", "containerPort": 80}, {"name": "last", "containerPort": 80, "protocol": "TCP"}],
        }),
    );
    let bd = assert_settles(&lab, &[&app]);

    let container = lab.field(&app, "/spec/template/spec/containers/0");
    assert_eq!(container["env"], json!([{"name": "LEVEL", "value": "last"}]));
    assert_eq!(container["ports"], json!([{"name": "last", "containerPort": 80, "protocol": "TCP"}]));
    assert_mentions(&bd.status()["warnings"].to_string(), &["LEVEL", "port 80"]);
}

#[test]
fn a_custom_resource_that_lacks_a_list_key_gets_the_servers_message() {
    let lab = Lab::shared();
    let port = json!({"type": "object", "required": ["port", "protocol"], "properties": {"port": {"type": "integer"}, "protocol": {"type": "string"}}});
    let ports = json!({"type": "array", "x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["port", "protocol"], "items": port});
    let widget = lab.widget("keyless").with(json!({"spec": {"size": null, "ports": [{"port": 80}]}}));
    let bd = lab.deploy(&lab.push([&lab.widgets_with(json!({"ports": ports})), &widget]));

    let installed = bd.wait_for_message("Installed", "protocol");
    assert_eq!(installed["status"], "False");
    assert_mentions(&installed["message"].to_string(), &["keyless"]);
    lab.falls_silent();
}
