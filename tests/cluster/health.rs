//! Health follows the live objects, and never blocks a fix.

use crate::lab::*;

#[test]
fn health_follows_a_workload_after_it_is_installed() {
    let lab = Lab::shared();
    let app = deployment("flaky", "app:1");
    let bd = lab.install([&app]);

    lab.set_pods_ready(&app, false);
    assert_mentions(&bd.wait("Healthy", false, "Unhealthy"), &["Deployment", "flaky"]);
    assert!(bd.is("Installed") && !bd.is("Ready"));
    lab.set_pods_ready(&app, true);
    bd.ready();
}

#[test]
fn a_fix_does_not_queue_behind_a_revision_that_never_turns_healthy() {
    let lab = Lab::shared();
    let bd = lab.install([&deployment("app", "app:1")]);
    bd.change_to([&deployment("app", "broken:2")]);
    bd.wait("Installed", true, "InstallationSucceeded");
    assert!(!bd.is("Healthy"), "the old pods' status counted for the new generation");

    let fixed = deployment("app", "app:3");
    bd.upgrade([&fixed]);
    assert_eq!(lab.field(&fixed, "/spec/template/spec/containers/0/image"), "app:3");
}

#[test]
fn an_object_can_opt_out_of_health() {
    let lab = Lab::shared();
    let optional = deployment("optional", "broken:1").annotated("davit.dev/ignore-health", "true");
    let bd = lab.install([&optional]);
    assert!(bd.is("Healthy"));
    assert_eq!(lab.field(&optional, "/status/availableReplicas"), Value::Null);
}

#[test]
fn a_terminating_object_is_not_ready_and_returns_once_it_has_gone() {
    let lab = Lab::shared();
    let dying = marker("dying");
    let bd = lab.install([&dying]);
    let uid = lab.uid(&dying);

    lab.patch(&dying, json!({"metadata": {"finalizers": ["example.com/slow"]}}));
    lab.delete(&dying);
    assert_eq!(bd.wait_for_message("Ready", "dying")["status"], "False");

    lab.patch(&dying, json!({"metadata": {"finalizers": null}}));
    bd.ready();
    assert_ne!(lab.uid(&dying), uid);
}

#[test]
fn a_claim_may_wait_for_its_first_consumer_until_there_is_one() {
    let lab = Lab::shared();
    let class = object("storage.k8s.io/v1", "StorageClass", &lab.unique("zonal"))
        .with(json!({"provisioner": "disk.example.com", "volumeBindingMode": "WaitForFirstConsumer"}));
    let bd = lab.deploy(&lab.push([&claim("backups").with(json!({"spec": {"storageClassName": class.name()}}))]));
    assert_mentions(&bd.wait("Healthy", false, "Unhealthy"), &["backups", "not bound"]);
    lab.apply(&class);
    bd.ready();

    let volumes = json!([{"name": "data", "persistentVolumeClaim": {"claimName": "backups"}}]);
    let spec =
        json!({"containers": [{"name": "main", "image": "app:1"}], "volumes": volumes, "serviceAccountName": "user"});
    lab.apply(&account("user"));
    let pod = object("v1", "Pod", "consumer").with(json!({"spec": spec}));
    eventually("the account is known", || lab.dry_run(&pod).is_ok());
    lab.apply(&pod);
    assert_mentions(&bd.wait("Healthy", false, "Unhealthy"), &["backups"]);
}

#[test]
fn a_crd_that_needs_conversion_is_healthy_only_with_its_service() {
    let lab = Lab::shared();
    let bd = lab.deploy(&lab.push([&lab.converted_widgets(), &settings("1")]));
    bd.installed();
    assert_mentions(&bd.wait("Healthy", false, "Unhealthy"), &[lab.widgets().name(), "conversion", "backend"]);
    lab.apply(&service("backend"));
    bd.ready();
    lab.delete(&service("backend"));
    bd.wait("Healthy", false, "Unhealthy");
}

#[test]
fn nothing_is_pruned_before_a_resources_controller_has_had_time_to_object() {
    let lab = Lab::shared();
    let open = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
    let mut crd = loose_crd(&lab.group(), "v1", "Widget", open);
    crd["spec"]["versions"][0]["subresources"] = json!({"status": {}});
    let bd = lab.install([&crd, &lab.sized_widget("web", 1), &marker("old")]);

    let began = std::time::Instant::now();
    bd.change_to([&crd, &lab.sized_widget("web", 2)]);
    lab.wait_gone(&marker("old"));
    assert!(began.elapsed().as_secs() >= 3);
    bd.ready();
}
