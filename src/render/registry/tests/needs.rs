//! Requirements.

use super::*;
use crate::render::{Operator, Requirement};

fn needs(bundle: Bundle) -> Vec<Requirement> {
    bundle.render().operator.unwrap().requirements
}

fn api(group: &str, kind: &str) -> Requirement {
    Requirement::Api { group: group.into(), version: "v1".into(), kind: kind.into() }
}

fn package(name: &str, range: &str) -> Requirement {
    Requirement::Package { name: name.into(), range: range.into() }
}

#[test]
fn the_csv_requires_a_version_and_apis_but_not_its_own() {
    let crds =
        "{required: [{name: widgets.x.example, version: v1, kind: Widget}, {name: as.a.example, version: v1, kind: A}],
        owned: [{name: cs.c.example, version: v1, kind: C}]}";
    let found = needs(
        bundle()
            .widgets("")
            .set("/spec/MinKubeVersion", "v1.30-0")
            .set("/spec/nativeAPIs", "[{group: '', version: v1, kind: Pod}]")
            .set("/spec/apiservicedefinitions", "required: [{name: bs, group: b.example, version: v1, kind: B}]")
            .set("/spec/customresourcedefinitions", crds),
    );
    let version = Requirement::KubeVersion("1.30.0".into());
    assert_eq!(found, [version, api("", "Pod"), api("a.example", "A"), api("b.example", "B"), api("c.example", "C")]);
}

#[test]
fn dependencies_and_properties_are_requirements() {
    let dependencies = "dependencies:
        - {type: olm.gvk, value: {group: a.example, version: v1, kind: A}}
        - {type: olm.package, value: {packageName: b, version: '>=1.0.0 <2.0.0'}}
        - {type: olm.package, value: {packageName: op, version: 1.2.0}}
        - {type: olm.label, value: {label: theirs}}
        - {type: olm.label, value: {label: ours}}";
    let properties = "properties:
        - {type: olm.label, value: {label: ours}}
        - {type: olm.gvk, value: {group: z.example, version: v1, kind: Z}}
        - {type: olm.constraint, value: {all: {constraints: [{package: {packageName: c, versionRange: 1.x}}, {cel: {rule: r}}]}}}";
    let operator = bundle()
        .file("metadata/dependency.yaml", dependencies)
        .file("metadata/properties.yaml", properties)
        .set(
            "/metadata/annotations",
            r#"olm.properties: '[{"type": "olm.gvk.required", "value": {"version": "v1", "kind": "Pod"}}]'"#,
        )
        .render()
        .operator
        .unwrap();
    let expected = [
        api("", "Pod"),
        api("a.example", "A"),
        package("b", ">=1.0.0 <2.0.0"),
        package("c", "1.x"),
        Requirement::Label("theirs".into()),
        Requirement::Constraint(r#"{"cel":{"rule":"r"}}"#.into()),
    ];
    assert_eq!(operator.requirements, expected);
    assert_eq!(operator.labels, ["ours"]);
}

#[test]
fn what_cannot_be_understood_is_ignored_with_a_warning() {
    for (bundle, warning) in [
        (bundle().file("metadata/dependencies.yaml", "a: b: c"), "ignored, with any requirements in it"),
        (bundle().file("metadata/dependencies.yaml", "dependencies: [{type: x}]"), "a dependency is not understood"),
        (bundle().set("/spec/minKubeVersion", "new"), "minKubeVersion is not understood"),
        (bundle().set("/metadata/annotations", "olm.properties: x"), "olm.properties is no JSON list"),
    ] {
        bundle.render().assert_warns(warning);
        assert_eq!(needs(bundle), []);
    }
}

#[test]
fn the_stored_form_of_an_operator_is_frozen() {
    let key = json!({"group": "", "kind": "Secret", "namespace": "a", "name": "b"});
    let stored = json!({
        "package": "op", "name": "op.v1", "condition": key, "labels": ["a"],
        "certificates": [{"secret": key, "service": "a", "deployment": key, "trustedBy": [key]}],
        "requirements": [
            {"kubeVersion": "1.30.0"}, {"api": {"group": "", "version": "v1", "kind": "Pod"}},
            {"package": {"name": "a", "range": "1.x"}}, {"label": "a"}, {"constraint": "{}"},
        ],
    });
    assert_eq!(json!(serde_json::from_value::<Operator>(stored.clone()).unwrap()), stored);
}
