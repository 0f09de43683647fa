//! Each kind of risk, and the routine changes that are none.

use serde_json::{Value, json};

use super::list::is_downgrade;
use super::*;
use crate::api::ObjectKey;
use crate::api::kinds::CRD;
use crate::revision::testing::object;

const NONE: [&str; 0] = [];

fn objects(bodies: &[Value]) -> Objects {
    bodies.iter().cloned().map(object).map(|object| (object.key, object.body)).collect()
}

fn risks_with(old: &[Value], new: &[Value], effects: &Effects) -> Vec<String> {
    let upgrade = Upgrade { old: &objects(old), new: &objects(new), versions: None, effects };
    list(&upgrade).iter().map(ToString::to_string).collect()
}

fn risks(old: &[Value], new: &[Value]) -> Vec<String> {
    risks_with(old, new, &Effects::default())
}

#[track_caller]
fn assert_one(found: &[String], text: &str) {
    assert!(found.len() == 1 && found[0].contains(text), "{text:?} is not all of {found:?}");
}

fn of(api_version: &str, kind: &str, name: &str, mut rest: Value) -> Value {
    (rest["apiVersion"], rest["kind"], rest["metadata"]["name"]) = (api_version.into(), kind.into(), name.into());
    rest
}

fn role(name: &str, group: &str, resource: &str, verbs: &[&str]) -> Value {
    let rules = json!([{"apiGroups": [group], "resources": [resource], "verbs": verbs}]);
    of("rbac.authorization.k8s.io/v1", "ClusterRole", name, json!({"rules": rules}))
}

fn account(name: &str) -> Value {
    of("v1", "ServiceAccount", name, json!({}))
}

fn binding(role: &str, name: &str) -> Value {
    let subject = json!({"kind": "ServiceAccount", "namespace": object(account(name)).key.namespace, "name": name});
    let rest = json!({"roleRef": {"kind": "ClusterRole", "name": role}, "subjects": [subject]});
    of("rbac.authorization.k8s.io/v1", "ClusterRoleBinding", role, rest)
}

fn crd(name: &str) -> Value {
    of("apiextensions.k8s.io/v1", "CustomResourceDefinition", name, json!({}))
}

fn workload(kind: &str, name: &str, mut pod: Value, mut container: Value) -> Value {
    container["name"] = "main".into();
    pod["containers"] = json!([container]);
    of(if kind == "Job" { "batch/v1" } else { "apps/v1" }, kind, name, json!({"spec": {"template": {"spec": pod}}}))
}

fn webhook(name: &str, change: Value) -> Value {
    let mut webhook = json!({
        "name": name,
        "failurePolicy": "Ignore",
        "clientConfig": {"service": {"namespace": "a", "name": name}},
        "namespaceSelector": {"matchExpressions": [{"key": "team", "operator": "In", "values": ["a", "b"]}]},
        "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"], "operations": ["CREATE"]}],
    });
    json_patch::merge(&mut webhook, &change);
    of("admissionregistration.k8s.io/v1", "ValidatingWebhookConfiguration", name, json!({"webhooks": [webhook]}))
}

#[test]
fn a_renamed_role_or_account_gains_only_what_is_new() {
    let release = |name, holder, verbs| [role(name, "", "pods", verbs), binding(name, holder), account(holder)];
    let old = release("v1", "a", &["get"]);
    assert_eq!(risks(&old, &release("v2", "b", &["get"])), NONE);
    assert_one(&risks(&old, &release("v2", "a", &["get", "delete"])), "a, cluster-wide: delete on pods");
    assert_eq!(risks(&release("v2", "a", &["*"]), &old), NONE);
    let second = [old.to_vec(), release("v2", "b", &["get"]).into()].concat();
    assert_one(&risks(&old, &second), "b, cluster-wide: get on pods");

    let admin = [binding("cluster-admin", "a"), account("a")];
    assert_one(&risks(&old, &admin), "all that ClusterRole cluster-admin grants");
    assert_eq!(risks(&admin, &old), NONE);
}

#[test]
fn a_role_counts_once_someone_may_hold_it() {
    let reader = role("reader", "", "secrets", &["get"]);
    let labelled = |label: &str| {
        let mut role = reader.clone();
        role["metadata"]["labels"] = json!({label: "true"});
        role
    };
    assert_eq!(risks(&[], std::slice::from_ref(&reader)), NONE);
    assert_eq!(risks(&[reader.clone(), binding("reader", "a")], std::slice::from_ref(&reader)), NONE);
    assert_one(
        &risks(&[role("reader", "", "pods", &["get"])], std::slice::from_ref(&reader)),
        "Holders of ClusterRole reader",
    );
    assert_one(&risks(&[], &[labelled("rbac.authorization.k8s.io/aggregate-to-view")]), "Holders of ClusterRole view");
    assert_one(&risks(&[], &[labelled("example.com/aggregate-to-mesh")]), "get on secrets");

    let mut parent = role("parent", "", "pods", &["get"]);
    parent["aggregationRule"] = json!({"clusterRoleSelectors": [{"matchLabels": {"part": "true"}}]});
    let old = [parent, binding("parent", "a")];
    assert_one(&risks(&old, &[old.to_vec(), vec![labelled("part")]].concat()), "a, cluster-wide: get on secrets");
}

#[test]
fn rights_over_a_kind_are_routine_only_if_the_upgrade_creates_it() {
    let release =
        |group, plural| [crd(&format!("{plural}.{group}")), role("r", group, plural, &["*"]), binding("r", "a")];
    let new = release("example.com", "widgets");
    assert_eq!(risks(&[], &new), NONE);
    assert_one(&risks(&new[..1], &new), "* on widgets.example.com");
    let effects = Effects { existing: [ObjectKey::new(CRD, "", "widgets.example.com")].into(), ..Effects::default() };
    assert_one(&risks_with(&[], &new, &effects), "* on widgets.example.com");
    assert_one(&risks(&[], &release("rbac.authorization.k8s.io", "clusterroles")), "* on clusterroles");
}

#[test]
fn a_rule_too_large_to_compare_does_not_pass() {
    let old = [role("r", "", "pods", &["get"]), binding("r", "a")];
    let mut new = old.clone();
    new[0]["rules"][0]["resources"] = json!([vec!["pods"; 20_000], vec!["secrets"]].concat());
    assert_one(&risks(&old, &new), "more than 20000 rights");
}

#[test]
fn a_workload_or_data_that_goes_is_a_risk_and_a_job_is_none() {
    let plain = |kind| workload(kind, "a", json!({}), json!({}));
    assert_one(&risks(&[plain("Deployment")], &[]), "a is deleted");
    assert_one(&risks(&[of("v1", "PersistentVolumeClaim", "a", json!({}))], &[]), "stays behind");
    assert_one(&risks(&[crd("a.example.com")], &[]), "Lost from CRD a.example.com: the whole CRD");
    let kept = json!({"metadata": {"annotations": {"helm.sh/resource-policy": "keep"}}});
    assert_one(&risks(&[of("v1", "Secret", "a", kept)], &[]), "stays behind");
    assert_eq!(risks(&[plain("Job"), of("v1", "ConfigMap", "a", json!({}))], &[]), NONE);

    let mut moved = plain("Deployment");
    moved["spec"]["selector"] = json!({"matchLabels": {"a": "b"}});
    assert_one(&risks(&[plain("Deployment")], &[moved]), "created again");
}

#[test]
fn a_pod_gains_a_privilege_only_if_it_or_its_predecessor_lacked_it() {
    let context = |context: Value| json!({"securityContext": context});
    let host = |path: &str| json!({"volumes": [{"name": "v", "hostPath": {"path": path}}]});
    let mount = |read_only: bool| json!({"volumeMounts": [{"name": "v", "readOnly": read_only}]});
    for (pod, container, gain) in [
        (json!({"hostPID": true}), json!({}), "gains hostPID"),
        (json!({"serviceAccountName": "admin"}), json!({}), "admin, which the bundle does not ship"),
        (host("/var"), mount(true), "gains hostPath /var, read-only"),
        (json!({}), context(json!({"privileged": true})), "container main, becomes privileged"),
        (json!({}), context(json!({"capabilities": {"add": ["cap_net_admin"]}})), "capability NET_ADMIN"),
        (json!({}), json!({"ports": [{"hostPort": 80}]}), "hostPort 80"),
    ] {
        let (plain, named) = ([workload("Job", "a", json!({}), json!({}))], |name| {
            [workload("Job", name, pod.clone(), container.clone())]
        });
        assert_one(&risks(&plain, &named("a")), gain);
        assert_one(&risks(&[], &named("a")), gain);
        assert_eq!([risks(&named("a"), &plain), risks(&named("a"), &named("b"))].concat(), NONE);
    }
    let with = |pod, container| [workload("DaemonSet", "a", pod, container)];
    assert_eq!(risks(&with(host("/var"), mount(false)), &with(host("/var/log"), mount(true))), NONE);
    assert_one(&risks(&with(host("/var"), mount(true)), &with(host("/var"), mount(false))), "writable");
    let dropping = with(json!({}), context(json!({"capabilities": {"drop": ["ALL"]}})));
    assert_one(&risks(&dropping, &with(json!({}), json!({}))), "no longer drops capability ALL");
}

#[test]
fn a_webhook_is_a_risk_if_it_is_added_or_sees_more() {
    let old = [webhook("a", json!({}))];
    let rules = |resources: &[&str], version: &str| json!({"rules": [{"apiGroups": [""], "apiVersions": [version], "resources": resources, "operations": ["CREATE"]}]});
    assert_one(&risks(&[], &old), "adds webhook a, for CREATE of pods");
    assert_one(&risks(&old, &[old[0].clone(), webhook("b", json!({}))]), "adds webhook b");
    for (change, gain) in [
        (rules(&["pods", "secrets"], "v1"), "now sees CREATE of secrets"),
        (rules(&["pods/exec"], "v1"), "pods/exec"),
        (json!({"namespaceSelector": null}), "namespaceSelector"),
        (json!({"failurePolicy": null}), "now Fail"),
        (json!({"clientConfig": {"url": "https://a.example/token"}}), "calls https://a.example"),
    ] {
        assert_one(&risks(&old, &[webhook("a", change.clone())]), gain);
        assert_one(&risks(&old, &[webhook("b", change)]), "adds webhook b");
    }
    let narrower = json!({"namespaceSelector": {"matchExpressions": null, "matchLabels": {"team": "a"}}});
    for change in [json!({}), narrower, rules(&["pods"], "v2")] {
        assert_eq!(risks(&old, &[webhook("renamed", change)]), NONE);
    }
}

#[test]
fn an_api_service_is_a_risk_if_it_is_added_or_moved() {
    let service = |namespace: &str| {
        [of("apiregistration.k8s.io/v1", "APIService", "v1.a", json!({"spec": {"service": {"namespace": namespace}}}))]
    };
    assert_one(&risks(&[], &service("a")), "is added");
    assert_one(&risks(&service("a"), &service("b")), "a Service in b");
    assert_eq!(risks(&service("a"), &service("a")), NONE);
}

#[test]
fn only_versions_can_go_down() {
    assert!(
        [("1.10.0", "1.9.0"), ("v2", "v1"), ("1.0.0", "1.0.0-rc.1")].iter().all(|(from, to)| is_downgrade(from, to))
    );
    assert!(
        ![("1.9", "1.10"), ("stable", "1.0"), ("912345678901", "112345678901")]
            .iter()
            .any(|(from, to)| is_downgrade(from, to))
    );
}

#[test]
fn a_privilege_passes_only_to_what_may_be_the_same_thing_renamed() {
    let on_host = |kind, name| workload(kind, name, json!({"hostPID": true}), json!({}));
    assert_one(&risks(&[on_host("Job", "setup")], &[on_host("Deployment", "web")]), "gains hostPID");

    let run = |kind, name, account: &str| workload(kind, name, json!({"serviceAccountName": account}), json!({}));
    let admin = |name| vec![binding("cluster-admin", name), account(name)];
    let old =
        [admin("setup"), vec![account("web"), run("Job", "once", "setup"), run("Deployment", "web", "web")]].concat();
    assert_one(&risks(&old, &[admin("new"), vec![run("Deployment", "web", "new")]].concat()), "cluster-admin");
    assert_one(
        &risks(&old, &[admin("setup"), vec![run("Deployment", "web", "setup")]].concat()),
        "in the place of web",
    );
    let renamed = vec![account("web"), run("Job", "again", "new"), run("Deployment", "web", "web")];
    assert_eq!(risks(&old, &[admin("new"), renamed].concat()), NONE);

    let dropping =
        workload("DaemonSet", "a", json!({}), json!({"securityContext": {"capabilities": {"drop": ["ALL"]}}}));
    let mut other = workload("DaemonSet", "a", json!({}), json!({}));
    other["spec"]["template"]["spec"]["containers"][0]["name"] = "other".into();
    assert_one(&risks(&[dropping], &[other]), "no longer drops");
}

#[test]
fn the_host_counts_however_it_is_reached() {
    let root = json!({"volumes": [{"name": "v", "hostPath": {"path": "/"}}]});
    let mounting =
        |part| [workload("DaemonSet", "a", root.clone(), json!({"volumeMounts": [{"name": "v", "subPath": part}]}))];
    assert_one(&risks(&mounting("var/log"), &mounting("")), "hostPath /, writable");
    assert_one(
        &risks(&[], &[of("v1", "PersistentVolume", "a", json!({"spec": {"hostPath": {"path": "/"}}}))]),
        "hostPath /",
    );

    let custom = |spec| [of("example.com/v1", "Agent", "a", json!({"spec": spec}))];
    assert_one(&risks(&custom(json!({})), &custom(json!({"hostNetwork": true}))), "gains hostNetwork");
    let containers = json!([{"name": "main", "securityContext": {"privileged": true}}]);
    let deep = custom(json!({"daemonSet": {"podTemplate": {"spec": {"containers": containers}}}}));
    assert_one(&risks(&custom(json!({})), &deep), "becomes privileged");
    assert_one(&risks(&deep, &[]), "is deleted");
}

#[test]
fn a_role_counts_if_one_in_the_cluster_aggregates_it() {
    let mut part = role("part", "", "secrets", &["get"]);
    part["metadata"]["labels"] = json!({"controller": "yes"});
    let parent = (object(role("parent", "", "", &[])).key, json!({"matchLabels": {"controller": "yes"}}));
    let effects = Effects { aggregators: vec![parent], ..Effects::default() };
    assert_one(&risks_with(&[], &[part], &effects), "Holders of ClusterRole parent");
}
