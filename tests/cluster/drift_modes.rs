//! `drift.ignore`, the modes Strict and Report, and `suspend`.

use crate::lab::*;

fn mode(mode: &str) -> Value {
    json!({"drift": {"mode": mode}})
}

#[test]
fn an_ignore_rule_covers_only_its_paths_and_its_target() {
    let lab = Lab::shared();
    let ours = |name| config(name, json!({"tuned": "ours", "fixed": "ours"})).annotated("example.com/tuned", "ours");
    let paths = ["/data/tuned", "/metadata/annotations/example.com~1tuned"];
    let spec = json!({"drift": {"ignore": [{"target": {"kind": "ConfigMap", "name": "loose"}, "paths": paths}]}});
    let (loose, tight) = (ours("loose"), ours("tight"));
    lab.install_with([&loose, &tight], spec);
    assert_eq!(lab.field(&loose, "/data"), loose["data"]);

    for object in [&loose, &tight] {
        lab.patch(
            object,
            json!({"data": {"tuned": "theirs", "fixed": "theirs"}}).annotated("example.com/tuned", "theirs"),
        );
    }
    eventually_eq(|| lab.field(&tight, "/data"), tight["data"].clone());
    eventually_eq(|| lab.field(&loose, "/data"), json!({"tuned": "theirs", "fixed": "ours"}));
    assert_eq!(lab.field(&loose, paths[1]), "theirs");
}

#[test]
fn strict_undoes_additions_by_hand_but_not_a_controllers_nor_a_rollout_restart() {
    let lab = Lab::shared();
    let app = deployment("app", "app:1");
    let bd = lab.install_with([&app], mode("Strict"));
    let injected = json!([{"name": "INJECTED", "value": "yes"}]);
    let containers = json!([{"name": "main", "env": injected}]);
    lab.apply_as(
        "injector",
        &object("apps/v1", "Deployment", "app")
            .with(json!({"spec": {"template": {"spec": {"containers": containers}}}})),
    );
    lab.kubectl(&["rollout", "restart", "deployment/app"]).output();
    lab.kubectl(&["set", "env", "deployment/app", "BY_HAND=yes"]).output();

    eventually_eq(|| lab.field(&app, "/spec/template/spec/containers/0/env"), injected);
    bd.ready();
    lab.falls_silent();
    assert!(lab.field(&app, "/spec/template/metadata/annotations/kubectl.kubernetes.io~1restartedAt").is_string());
}

#[test]
fn strict_leaves_ignored_paths_and_davits_own_annotations() {
    let lab = Lab::shared();
    let spec = mode("Strict").with(json!({"drift": {"ignore": [{"paths": ["/data/note"]}]}}));
    lab.install_with([&settings("1")], spec);
    let additions = json!({"data": {"note": "stays", "extra": "goes"}}).annotated("davit.dev/keep", "true");
    lab.patch_as("kubectl-edit", &settings(""), "", additions);

    eventually_eq(|| lab.field(&settings(""), "/data"), json!({"version": "1", "note": "stays"}));
    assert_eq!(lab.field(&settings(""), "/metadata/annotations/davit.dev~1keep"), "true");
}

#[test]
fn a_flag_says_which_managers_are_people() {
    let lab = Lab::private_with(&["--manual-managers=dashboard"]);
    lab.install_with([&settings("1")], mode("Strict"));
    for manager in ["injector", "dashboard"] {
        lab.patch_as(manager, &settings(""), "", json!({"data": {manager: "yes"}}));
    }
    eventually_eq(|| lab.field(&settings(""), "/data"), json!({"version": "1", "injector": "yes"}));
}

#[test]
fn report_names_what_has_drifted_and_changes_nothing() {
    let lab = Lab::shared();
    let (deleted, intact) = (marker("vanished"), marker("intact"));
    let bd = lab.install_with([&settings("1"), &deleted, &intact], mode("Report"));

    lab.patch(&settings(""), settings("edited"));
    lab.delete(&deleted);
    // An edit is reported only after a dry run, so the later deletion can show first.
    bd.wait_for_message("Drifted", "settings");
    bd.wait_for_message("Drifted", "vanished");
    let message = bd.wait("Drifted", true, "Report");
    assert!(message.contains("settings") && !message.contains("intact"), "{message}");
    lab.falls_silent();
    assert_eq!((lab.version(), lab.exists(&deleted)), (json!("edited"), false));

    bd.edit(mode("Repair"));
    eventually_eq(|| (lab.version(), lab.exists(&deleted)), (json!("1"), true));
    bd.ready();
    eventually_eq(|| bd.condition("Drifted"), Value::Null);
}

#[test]
fn a_report_ends_when_the_edit_is_undone_and_stops_no_upgrade() {
    let lab = Lab::shared();
    let bd = lab.install_with([&settings("1")], mode("Report"));
    lab.patch(&settings(""), settings("edited"));
    bd.wait("Drifted", true, "Report");
    lab.patch(&settings(""), settings("1"));
    eventually_eq(|| bd.condition("Drifted"), Value::Null);

    bd.upgrade([&settings("2")]);
    assert_eq!(lab.version(), "2");
}

#[test]
fn suspend_stops_repair_and_upgrades_until_it_is_lifted() {
    let lab = Lab::shared();
    let other = marker("other");
    let bd = lab.install([&settings("1"), &other]);
    bd.edit(json!({"suspend": true}));
    eventually_eq(|| bd.status()["observedGeneration"].clone(), 2);

    lab.delete(&other);
    bd.change_to([&settings("2"), &other]);
    eventually_eq(|| bd.status()["observedGeneration"].clone(), 3);
    lab.falls_silent();
    assert_eq!((lab.version(), lab.exists(&other), bd.is("Ready")), (json!("1"), false, false));

    bd.edit(json!({"suspend": false}));
    bd.ready();
    assert_eq!((lab.version(), lab.exists(&other)), (json!("2"), true));
}

#[test]
fn a_suspended_bundle_deployment_is_still_uninstalled() {
    let lab = Lab::shared();
    let bd = lab.install([&settings("1")]);
    bd.edit(json!({"suspend": true}));
    bd.uninstall();
    assert!(!lab.exists(&settings("")));
}
