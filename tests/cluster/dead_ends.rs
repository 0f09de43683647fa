//! Upgrades in which one object is in the way of another, or has to wait for it.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use crate::lab::*;

/// Installs a Service, and returns it with a renamed one that asks for its node port.
fn renamed_service(lab: &Lab, spec: Value) -> (BundleDeployment<'_>, [Value; 2]) {
    let old = service("old").with(json!({"spec": {"type": "NodePort"}}));
    let bd = lab.install_with([&old, &settings("1")], spec);
    let ports = json!([{"port": 80, "nodePort": lab.field(&old, "/spec/ports/0/nodePort")}]);
    let old = old.with(json!({"spec": {"ports": ports}}));
    bd.upgrade([&old, &settings("1")]);
    let new = old.with(json!({"metadata": {"name": "new"}}));
    bd.change_to([&new, &settings("2")]);
    (bd, [old, new])
}

#[test]
fn a_service_in_the_way_is_named_and_its_deletion_starts_the_upgrade() {
    let lab = Lab::shared();
    let (bd, [old, new]) = renamed_service(&lab, json!({}));
    assert_mentions(&bd.held("Rejected"), &[&format!("{}/old", lab.namespace), "recreate"]);
    assert_eq!(lab.version(), "1");
    lab.delete(&old);
    bd.ready();
    assert_eq!((lab.exists(&old), lab.exists(&new), lab.version()), (false, true, json!("2")));
}

#[test]
fn a_service_in_the_way_is_replaced_where_that_is_allowed() {
    let lab = Lab::shared();
    let (bd, [old, new]) = renamed_service(&lab, json!({"upgrade": {"recreate": "Workloads"}}));
    bd.ready();
    assert_eq!((lab.exists(&old), lab.exists(&new)), (false, true));
}

#[test]
fn a_new_service_takes_the_port_that_another_gives_up_and_not_one_that_it_keeps() {
    let lab = Lab::shared();
    let old = service("old").with(json!({"spec": {"type": "NodePort"}}));
    let bd = lab.install([&old]);
    let ports = json!([{"port": 80, "nodePort": lab.field(&old, "/spec/ports/0/nodePort")}]);
    let new = old.with(json!({"metadata": {"name": "new"}, "spec": {"ports": ports}}));
    bd.change_to([&old.annotated("note", "keeps its port"), &new]);
    assert_mentions(&bd.held("Rejected"), &["already allocated"]);
    bd.upgrade([&old.with(json!({"spec": {"type": "ClusterIP"}})), &new]);
    assert_eq!(lab.field(&new, "/spec/ports/0/nodePort"), ports[0]["nodePort"]);
}

#[test]
fn a_service_is_renamed_under_a_quota_of_one() {
    for by_hand in [true, false] {
        let lab = Lab::shared();
        let quota = lab.apply(&object("v1", "ResourceQuota", "one").with(json!({"spec": {"hard": {"services": "1"}}})));
        eventually_eq(|| lab.field(&quota, "/status/used/services"), "0");
        let bd = lab.install([&service("old")]);
        eventually("the quota is used up", || !lab.dry_run(&service("new")).is_ok());
        bd.change_to([&service("new")]);
        assert_mentions(&bd.held("Rejected"), &[&format!("{}/old", lab.namespace), "quota"]);
        if by_hand {
            lab.delete(&service("old"))
        } else {
            bd.set_upgrade(json!({"recreate": "Workloads"}))
        }
        bd.ready();
        assert!(lab.exists(&service("new")) && !lab.exists(&service("old")));
    }
}

#[test]
fn the_default_priority_class_is_renamed_and_passed_on() {
    let lab = Lab::private();
    let class = |name, is_default: bool| {
        object("scheduling.k8s.io/v1", "PriorityClass", &lab.unique(name))
            .with(json!({"value": 0, "globalDefault": is_default}))
    };
    let bd = lab.install([&class("old", true)]);
    eventually("admission has noticed", || !lab.dry_run(&class("new", true)).is_ok());
    bd.change_to([&class("new", true)]);
    assert_mentions(&bd.held("Rejected"), &["is in the way"]);
    bd.set_upgrade(json!({"recreate": "Workloads"}));
    bd.ready();
    assert!(!lab.exists(&class("old", true)));
    bd.upgrade([&class("new", false), &class("third", true)]);
    bd.uninstall();
}

#[test]
fn a_waived_refusal_lets_the_rest_of_the_revision_start() {
    let lab = Lab::shared();
    let bd = lab.install([&settings("1")]);
    let refusing = lab.enforce(&[], |object| match object.name() {
        "refused" => Verdict::Deny(403, "not this one".into()),
        _ => Verdict::Allow,
    });
    bd.change_to([&settings("2"), &marker("refused")]);
    bd.held("Rejected");
    assert_eq!(lab.version(), "1");
    bd.waive("Rejected");
    eventually_eq(|| lab.version(), "2");
    assert_mentions(&bd.wait("Installed", false, "InstallFailed"), &["not this one"]);
    lab.delete(&refusing.manifest);
    bd.ready();
}

#[test]
fn a_renamed_ingress_that_a_webhook_sees_twice_replaces_the_old_one() {
    let lab = Lab::shared();
    let is_taken = Arc::new(AtomicBool::new(true));
    let taken = is_taken.clone();
    let _webhook = lab.enforce(&["ingresses"], move |ingress| match ingress.name() {
        "new" if taken.load(Relaxed) => Verdict::Deny(400, "host shop.example.com is already defined".into()),
        _ => Verdict::Allow,
    });
    let rules = json!({"spec": {"rules": [{"host": "shop.example.com"}]}});
    let [old, new] = ["old", "new"].map(|name| object("networking.k8s.io/v1", "Ingress", name).with(rules.clone()));
    let bd = lab.install([&old]);

    bd.change_to([&new]);
    assert_mentions(&bd.held("Rejected"), &[&format!("{}/old", lab.namespace)]);
    bd.set_upgrade(json!({"recreate": "Workloads"}));
    lab.wait_gone(&old);
    is_taken.store(false, Relaxed);
    bd.ready();
    assert!(lab.exists(&new) && !lab.exists(&old));
}

#[test]
fn deleting_an_object_whose_change_is_refused_starts_the_upgrade() {
    let lab = Lab::shared();
    let bd = lab.install([&service("front")]);
    bd.change_to([&service("front").with(json!({"spec": {"clusterIP": "None"}}))]);
    assert_mentions(&bd.held("Rejected"), &["delete it by hand"]);
    lab.delete(&service("front"));
    bd.ready();
    assert_eq!(lab.field(&service("front"), "/spec/clusterIP"), "None");
}

#[test]
fn classes_are_recreated_by_default() {
    let lab = Lab::shared();
    let class = |api, kind, rest| object(api, kind, &lab.unique("class")).with(rest);
    let version = |number: u32| {
        let name = format!("example.com/v{number}");
        [
            class("scheduling.k8s.io/v1", "PriorityClass", json!({"value": number})),
            class("storage.k8s.io/v1", "StorageClass", json!({"provisioner": name})),
            class("networking.k8s.io/v1", "IngressClass", json!({"spec": {"controller": name}})),
            class("node.k8s.io/v1", "RuntimeClass", json!({"handler": format!("v{number}")})),
        ]
    };
    let bd = lab.install(&version(1));
    bd.upgrade(&version(2));
    for (class, field) in version(2).iter().zip(["/value", "/provisioner", "/spec/controller", "/handler"]) {
        assert_eq!(Some(&lab.field(class, field)), class.pointer(field));
    }
}

#[test]
fn a_failing_object_blocks_only_what_needs_it() {
    let lab = Lab::shared();
    let denial = lab.deny("CREATE", &marker("refused"));
    let needy = deployment_with("needy", json!({"envFrom": [{"configMapRef": {"name": "refused"}}]}));
    let bd = lab.deploy(&lab.push([&marker("refused"), &needy, &deployment("free", "app:1")]));
    lab.wait_for(&deployment("free", ""));
    assert_mentions(&bd.wait("Installed", false, "InstallFailed"), &["refused"]);
    assert!(!lab.exists(&needy));
    lab.delete(&denial);
    bd.ready();
}

#[test]
fn a_resource_whose_webhook_wants_a_sibling_installs_once_that_exists() {
    for code in [400, 403, 500] {
        let (lab, exists) = (Lab::shared(), Arc::new(AtomicBool::new(false)));
        lab.apply(&lab.widgets());
        let has_worker = exists.clone();
        let _webhook = lab.enforce(&["widgets"], move |object| match object["kind"].as_str() {
            Some("Widget") if !has_worker.load(Relaxed) => Verdict::Deny(code, "deployment worker not found".into()),
            _ => Verdict::Allow,
        });
        lab.collection(&lab.widget("scaler"));
        let bd = lab.deploy(&lab.push([&lab.widget("scaler"), &deployment("worker", "app:1")]));
        lab.wait_for(&deployment("worker", ""));
        exists.store(true, Relaxed);
        bd.ready();
    }
}

#[test]
fn an_object_with_its_own_phase_may_be_of_a_kind_that_comes_at_run_time() {
    let lab = Lab::shared();
    let late = lab.widget("late").annotated("davit.dev/phase", "100");
    let bd = lab.deploy(&lab.push([&deployment("operator", "app:1"), &late]));
    lab.wait_for(&deployment("operator", ""));
    lab.apply(&lab.widgets().with(json!({"spec": {"scope": "Cluster"}})));
    bd.ready();
    assert_eq!(lab.get(&late)["metadata"]["namespace"], Value::Null);
    lab.assert_repaired(&late);
    bd.uninstall();
    assert!(!lab.exists(&late));
}
