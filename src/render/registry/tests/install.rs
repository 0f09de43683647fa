//! Deployments, RBAC, install modes and configuration.

use super::*;

/// Computed apart from this code, by OLM v1's recipe.
const ROLE: &str = "op.v1.2.0-op-r8nuk4q6rkyntbiqzooqpxzxup0t7fbuvh2vxi4j55e";
const PROMOTED_ROLE: &str = "op.v1.2.0-op-28n751rod35l3i38px9ddojrfdjivpro9ikaezdl09m6";

#[test]
fn a_small_operator_gets_its_account_roles_condition_and_deployment() {
    let found = bundle().render();
    assert_eq!(
        Vec::from_iter(found.objects.iter().map(|object| object.key.to_string())),
        [
            "ServiceAccount shop/op",
            &format!("ClusterRole {PROMOTED_ROLE}"),
            &format!("ClusterRoleBinding {PROMOTED_ROLE}"),
            "OperatorCondition.operators.coreos.com shop/op.v1.2.0",
            "Role shop/op.v1.2.0",
            "RoleBinding shop/op.v1.2.0",
            "Deployment shop/op",
        ]
    );
    assert_eq!((found.format, found.version.as_deref(), found.warnings.len()), (Format::Registry, Some("1.2.0"), 0));
    assert_eq!(found.body("ClusterRole", PROMOTED_ROLE)["rules"][1]["resources"], json!(["namespaces"]));
    let subjects = yaml("[{kind: ServiceAccount, name: op, namespace: shop}]");
    assert_eq!(found.body("ClusterRoleBinding", PROMOTED_ROLE)["subjects"], subjects);
    let deployment = found.body("Deployment", "op");
    assert_eq!(deployment["metadata"]["labels"], json!({"tier": "control"}));
    assert_eq!(deployment["spec"]["revisionHistoryLimit"], 1);
}

#[test]
fn the_operator_may_write_its_own_condition_only() {
    let found =
        bundle().set(&format!("{POD}/containers/0/env"), "[{name: OPERATOR_CONDITION_NAME, value: x}]").render();
    let condition = found.of_kind("OperatorCondition")[0];
    assert!(condition.optional && found.operator.as_ref().unwrap().condition == condition.key);
    assert_eq!(condition.body["spec"], json!({"deployments": ["op"], "serviceAccounts": ["op"]}));
    let rule = &found.body("Role", "op.v1.2.0")["rules"][0];
    assert_eq!([&rule["resourceNames"], &rule["verbs"]], [&json!(["op.v1.2.0"]), &json!(["get", "update", "patch"])]);
    let env = &found.template()["spec"]["containers"][0]["env"];
    assert_eq!(*env, yaml("[{name: OPERATOR_CONDITION_NAME, value: op.v1.2.0}]"));
}

#[test]
fn pods_get_the_csvs_annotations_and_olms() {
    let annotations =
        format!("{{a: csv, olm.targetNamespaces: x, davit.dev/keep: x, 'a b': x, big: {}}}", "x".repeat(300_000));
    let found = bundle()
        .set("/metadata/annotations", &annotations)
        .set("/spec/install/spec/deployments/0/spec/template/metadata/annotations", "{a: pod, b: pod}")
        .render();
    let properties = r#"{"properties":[{"type":"olm.package","value":{"packageName":"op","version":"1.2.0"}}]}"#;
    let expected = json!({
        "a": "csv", "b": "pod", "olm.operatorGroup": "op", "olm.operatorNamespace": "shop", "olm.targetNamespaces": "",
        "operatorframework.io/properties": properties,
    });
    assert_eq!(found.template()["metadata"]["annotations"], expected);
    found.assert_warns("\"big\" is too large");
}

#[test]
fn namespaced_modes_grant_roles_at_home_and_in_each_target() {
    for (watched, annotation, namespaces) in [
        (&["shop"][..], "shop", &["shop"][..]),
        (&["a"], "a", &["a", "shop"]),
        (&["b", "a", "b"], "a,b", &["a", "b", "shop"]),
    ] {
        let found = bundle().watch(watched).render();
        assert_eq!(found.template()["metadata"]["annotations"]["olm.targetNamespaces"], annotation);
        for kind in ["Role", "RoleBinding"] {
            let roles = found.of_kind(kind).into_iter().filter(|role| role.key.name == ROLE);
            assert_eq!(Vec::from_iter(roles.map(|role| &role.key.namespace)), namespaces);
        }
        assert!(found.of_kind("ClusterRole").is_empty());
    }
}

#[test]
fn the_default_is_all_namespaces_or_else_its_own() {
    let watched =
        |bundle: Bundle| bundle.render().template()["metadata"]["annotations"]["olm.targetNamespaces"].clone();
    assert_eq!([watched(bundle()), watched(bundle().watch(&[""])), watched(bundle().watch(&[]))], ["", "", ""]);
    assert_eq!(watched(bundle().modes(&["OwnNamespace"])), "shop");
}

#[test]
fn an_unsupported_mode_is_refused_with_the_supported_ones() {
    let others = || bundle().modes(&["SingleNamespace", "MultiNamespace"]);
    others()
        .assert_refused("mode OwnNamespace; it supports SingleNamespace (name one other namespace), MultiNamespace");
    others().watch(&["a", "shop"]).assert_refused("mode OwnNamespace;");
    others().watch(&[""]).assert_refused("mode AllNamespaces;");
    bundle().modes(&["AllNamespaces"]).watch(&["a"]).assert_refused("mode SingleNamespace; it supports AllNamespaces");
    bundle().modes(&["OwnNamespace"]).watch(&["a", "b"]).assert_refused("mode MultiNamespace;");
    bundle().modes(&[]).assert_refused("supports no install mode");
    bundle().watch(&["a", ""]).assert_refused("must stand alone");
    bundle().watch(&["A"]).assert_refused("watchNamespaces: \"A\" is no valid namespace");
    assert!(crate::render::check(&others().files(), None, &Limits::default()).is_ok());
}

#[test]
fn equal_permissions_make_one_role_and_long_names_are_cut() {
    let entry = "{rules: [{nonResourceURLs: [/metrics], verbs: [get]}]}";
    let found = bundle()
        .set("/metadata/name", "a-rather-long-operator.v1.2.0")
        .set("/spec/install/spec/permissions", "[]")
        .set("/spec/install/spec/clusterPermissions", &format!("[{entry}, {entry}]"))
        .render();
    let [binding] = found.of_kind("ClusterRoleBinding")[..] else { panic!("not one binding") };
    assert!(binding.key.name.len() == 63 && binding.key.name.starts_with("a-rather-long-oper"));
    assert_eq!(binding.body["subjects"], yaml("[{kind: ServiceAccount, name: default, namespace: shop}]"));
    assert!(found.of_kind("ServiceAccount").is_empty());
    found.assert_warns("lacks its ServiceAccount \"op\"");
}

#[test]
fn shipped_accounts_and_roles_are_merged_with_generated_ones() {
    let found = bundle()
        .ship("v1", "ServiceAccount", "op", "imagePullSecrets: [{name: pull}]")
        .ship("v1", "ServiceAccount", "default", "")
        .ship("rbac.authorization.k8s.io/v1", "Role", "op.v1.2.0", "rules: [{verbs: [list]}]")
        .render();
    let [account] = found.of_kind("ServiceAccount")[..] else { panic!("not one account") };
    assert_eq!(account.body["imagePullSecrets"], json!([{"name": "pull"}]));
    assert_eq!(found.body("Role", "op.v1.2.0")["rules"].as_array().unwrap().len(), 2);
}

#[test]
fn owned_apis_get_aggregated_roles() {
    let owned = "owned: [{name: widgets.x.example, version: v1, kind: Widget}]";
    let found = bundle().widgets("").set("/spec/customresourcedefinitions", owned).render();
    for (role, level, verb) in
        [("admin", "admin", "*"), ("edit", "edit", "create"), ("view", "view", "get"), ("crdview", "view", "get")]
    {
        let role = found.body("ClusterRole", &format!("widgets.x.example-v1-{role}"));
        assert_eq!(
            role["metadata"]["labels"],
            json!({format!("rbac.authorization.k8s.io/aggregate-to-{level}"): "true"})
        );
        assert_eq!(role["rules"][0]["verbs"][0], verb);
    }
    let rule = yaml("{apiGroups: [x.example], resources: [widgets], verbs: ['*']}");
    assert_eq!(found.body("ClusterRole", "widgets.x.example-v1-admin")["rules"], json!([rule]));
}

#[test]
fn deployment_config_merges_each_key_in_its_own_way() {
    let pod = "{serviceAccountName: op, initContainers: [{name: init}], nodeSelector: {a: b}, tolerations: [{key: a}],
        volumes: [{name: v, emptyDir: {}}], affinity: {podAffinity: {}, nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution: {}}},
        containers: [{name: main, env: [{name: A, value: old}], resources: {limits: {cpu: 1}}, volumeMounts: [{name: v, mountPath: /old}]}]}";
    let config = "{env: [{name: B}, {name: A, value: new}], envFrom: [{prefix: p}], resources: {requests: {cpu: 2}},
        nodeSelector: {c: d}, tolerations: [{key: a}, {key: b}], volumes: [{name: v, secret: {}}], affinity: {podAffinity: {}},
        volumeMounts: [{name: v, mountPath: /a}, {name: v, mountPath: /b}], annotations: {olm.operatorNamespace: x, a: b}}";
    let expected = "{serviceAccountName: op, initContainers: [{name: init}], nodeSelector: {c: d}, tolerations: [{key: a}, {key: b}],
        volumes: [{name: v, secret: {}}], affinity: {nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution: {}}},
        containers: [{name: main, env: [{name: A, value: new}, {name: B}, {name: OPERATOR_CONDITION_NAME, value: op.v1.2.0}],
        envFrom: [{prefix: p}], resources: {requests: {cpu: 2}}, volumeMounts: [{name: v, mountPath: /a}, {name: v, mountPath: /b}]}]}";
    let found = bundle().set(POD, pod).config(config).render();
    assert_eq!(found.template()["spec"], yaml(expected));
    let annotations = &found.template()["metadata"]["annotations"];
    assert_eq!([&annotations["olm.operatorNamespace"], &annotations["a"]], ["shop", "b"]);
    assert_eq!(found.body("Deployment", "op")["metadata"]["annotations"]["a"], "b");
    assert!(bundle().set(POD, pod).config("affinity: {}").render().template()["spec"]["affinity"].is_null());
}

#[test]
fn a_bad_deployment_config_is_refused_and_an_unknown_key_gives_a_warning() {
    bundle().config("[1]").assert_refused("deploymentConfig: must be a mapping, not a list");
    bundle()
        .config("env: [{name: A, value: 1}]")
        .assert_refused("deploymentConfig: env[0].value must be text, not a number");
    bundle().config("volumeMounts: [{name: a}]").assert_refused("deploymentConfig: volumeMounts[0] has no mountPath");
    bundle().config("replicas: 2").render().assert_warns("deploymentConfig: replicas is unknown");
}

#[test]
fn manual_steps_come_from_the_csv_first() {
    let annotated = bundle()
        .ship("v1", "ConfigMap", "a, annotations: {davit.dev/manual-steps-url: object}", "")
        .set("/metadata/annotations", "{davit.dev/manual-steps-url: csv, davit.dev/manual-steps-from: <1.0.0}");
    let found = annotated.render();
    assert_eq!([found.manual_steps_url.unwrap(), found.manual_steps_from.unwrap()], ["csv", "<1.0.0"]);
    assert_eq!(annotated.set("/spec/manualStepsUrl", "spec").render().manual_steps_url.unwrap(), "spec");
}

#[test]
fn generated_objects_count_against_the_limits() {
    let error = |bundle: Bundle, limits| render(&bundle.files(), &bundle.options, &limits).unwrap_err().to_string();
    assert!(error(bundle(), Limits { max_objects: 6, ..Limits::default() }).contains("--max-objects"));
    let large = bundle().set("/spec/install/spec/permissions/0/rules/0/resources", &"x".repeat(400_000));
    assert!(
        error(large.watch(&["a", "b"]), Limits { max_bundle_mib: 1, ..Limits::default() }).contains("--max-bundle-mib")
    );
}
