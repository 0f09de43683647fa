use serde_json::{Value, json};

use crate::limits::Limits;
use crate::render::tests::options;
use crate::render::{Options, render};
use crate::source::Files;

const BUNDLE: &str = "
apiVersion: apps/v1
kind: Deployment
metadata: {name: app, labels: {a: '1', b: '2'}}
spec:
  template:
    spec:
      initContainers: [{name: setup, image: 'host:5000/app@sha256:00'}]
      containers:
      - name: main
        image: host:5000/app:v1
        args: [a, b]
        env: [{name: A, value: host:5000/app:v1}, {name: RELATED_IMAGE_B, value: host:5000/app:v0}]
        ports: [{containerPort: 53}, {containerPort: 53, protocol: UDP}]
      - {name: side, image: host:5000/app-side}
---
apiVersion: test.example/v1
kind: Sample
metadata: {name: app}
spec: {containers: [{name: a, image: other}]}
";

fn edited(patches: Value, images: Value) -> Result<Vec<Value>, String> {
    let (patches, images) = (serde_json::from_value(patches).unwrap(), serde_json::from_value(images).unwrap());
    let rendered =
        render(&Files::from_iter([("a.yaml", BUNDLE)]), &Options { patches, images, ..options() }, &Limits::default());
    Ok(rendered.map_err(|error| error.to_string())?.objects.into_iter().map(|object| object.unpacked().body).collect())
}

fn patched(kind: &str, patch: Value) -> Result<Vec<Value>, String> {
    edited(json!([{"target": {"kind": kind, "namespace": "shop"}, "patch": patch}]), json!([]))
}

fn containers(changes: Value) -> Result<Value, String> {
    let objects = patched("Deployment", json!({"spec": {"template": {"spec": {"containers": changes}}}}))?;
    Ok(objects[0]["spec"]["template"]["spec"]["containers"].clone())
}

#[test]
fn keyed_lists_are_merged_and_others_replaced() {
    let main = json!({"name": "main", "image": null, "args": ["c"], "env": [{"name": "A", "value": "x"}, {"name": "RELATED_IMAGE_B", "$patch": "delete"}], "ports": [{"containerPort": 53, "protocol": "TCP", "name": "t"}]});
    let ports =
        json!([{"containerPort": 53, "protocol": "TCP", "name": "t"}, {"containerPort": 53, "protocol": "UDP"}]);
    assert_eq!(
        containers(json!([main, {"name": "new"}, {"name": "side", "$patch": "delete"}])).unwrap(),
        json!([{"name": "main", "args": ["c"], "env": [{"name": "A", "value": "x"}], "ports": ports}, {"name": "new"}])
    );
    assert_eq!(containers(json!([{"$patch": "replace"}, {"name": "only"}])).unwrap(), json!([{"name": "only"}]));
    assert!(containers(json!([{"image": "x"}])).unwrap_err().contains("needs its name"));
    let ports = containers(json!([{"name": "main", "ports": [{"containerPort": 53, "name": "first"}]}])).unwrap();
    assert_eq!(ports[0]["ports"][0], json!({"containerPort": 53, "name": "first"}));
    let unnamed = json!([{"name": "main", "ports": [{"containerPort": 53, "protocol": "", "$patch": "delete"}]}]);
    assert_eq!(containers(unnamed).unwrap()[0]["ports"], json!([{"containerPort": 53, "protocol": "UDP"}]));
    let custom = patched("Sample", json!({"spec": {"containers": [{"name": "b"}]}})).unwrap();
    assert_eq!(custom[1]["spec"]["containers"], json!([{"name": "b"}]));
}

#[test]
fn a_patch_can_name_its_own_object_and_delete_it() {
    let left = edited(json!([{"patch": "{kind: Sample, metadata: {name: app}, $patch: delete}"}]), json!([])).unwrap();
    assert_eq!((left.len(), &left[0]["kind"]), (1, &json!("Deployment")));
    assert!(
        edited(json!([{"target": {}, "patch": {"$patch": "delete"}}]), json!([])).unwrap_err().contains("no objects")
    );
}

#[test]
fn a_bad_patch_is_named_with_its_cause() {
    let doubling =
        Value::from_iter((0..40).map(|at| json!({"op": "copy", "from": "/spec", "path": format!("/spec/{at}")})));
    for (kind, patch, cause) in [
        ("Service", json!({}), "matches no object"),
        ("Sample", json!("text"), "must be a mapping"),
        ("Sample", json!([{"op": "frob"}]), "operation 0 needs an op"),
        ("Sample", json!([{"op": "remove", "path": "/spec/none"}]), "fails at /spec/none"),
        ("Sample", json!([{"op": "replace", "path": "/metadata/name", "value": "b"}]), "kind or name"),
        ("Sample", json!([{"op": "replace", "path": "", "value": 1}]), "no object"),
        ("Sample", json!({"metadata": {"labels": {"a": 1}}}), "must be a string"),
        ("Sample", json!({"spec": {"containers": [{"$patch": "delete"}]}}), "replaced as a whole"),
        ("Sample", json!({"spec": {"$setElementOrder/a": [2, 1], "a": [1, 2]}}), "in their order"),
        ("Deployment", doubling, "larger than"),
    ] {
        let error = patched(kind, patch).unwrap_err();
        assert!(error.starts_with("patches[0]: ") && error.contains(cause), "{error}");
    }
}

#[test]
fn images_change_in_containers_and_related_variables() {
    let with = |mut rule: Value| {
        rule["name"] = "host:5000/app".into();
        let pod = edited(json!([]), json!([rule])).unwrap()[0]["spec"]["template"]["spec"].take();
        assert_eq!(
            [&pod["containers"][0]["env"][0]["value"], &pod["containers"][1]["image"]],
            ["host:5000/app:v1", "host:5000/app-side"]
        );
        ["/initContainers/0/image", "/containers/0/image", "/containers/0/env/1/value"]
            .map(|at| pod.pointer(at).unwrap().clone())
    };
    assert_eq!(with(json!({"newName": "new"})), ["new@sha256:00", "new:v1", "new:v0"]);
    assert_eq!(with(json!({"newTag": "v2"})), ["host:5000/app:v2"; 3]);
    assert_eq!(with(json!({"newName": "new", "digest": "sha256:11"})), ["new@sha256:11"; 3]);
    let custom = edited(json!([]), json!([{"name": "other", "newTag": "2"}])).unwrap();
    assert_eq!(custom[1]["spec"]["containers"][0]["image"], "other:2");
    assert!(edited(json!([]), json!([{"name": "other:9", "newTag": "2"}])).unwrap_err().contains("matches no image"));
}
