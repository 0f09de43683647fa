//! What others change is put back.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use crate::lab::*;

#[test]
fn deleted_objects_of_every_phase_come_back() {
    let lab = Lab::shared();
    let (crd, widget) = (lab.widgets(), lab.widget("shipped"));
    let others = [
        account("app"),
        lab.cluster_role("app"),
        lab.cluster_binding("app"),
        service("app"),
        deployment("app", "app:1"),
    ];
    let bd = lab.install(others.iter().chain([&crd, &widget]));

    for object in others.iter().chain([&widget, &crd]) {
        lab.assert_repaired(object);
    }
    lab.wait_for(&widget);
    lab.assert_repaired(&widget);
    bd.ready();
}

#[test]
fn only_the_touched_object_is_applied_and_only_our_fields_are_restored() {
    let lab = Lab::shared();
    let (touched, untouched) = (config("touched", json!({"level": "info"})), marker("untouched"));
    lab.install([&touched, &untouched]);

    lab.patch(&touched, json!({"data": {"level": "off", "note": "mine"}}));
    eventually_eq(|| lab.field(&touched, "/data"), json!({"level": "info", "note": "mine"}));
    lab.falls_silent();
    eventually_eq(|| (lab.writes_to(&touched), lab.writes_to(&untouched)), (2, 1));
}

#[test]
fn removing_the_labels_does_not_hide_an_object() {
    let lab = Lab::shared();
    let settings = config("settings", json!({"level": "info"}));
    let bd = lab.install([&settings]);

    lab.patch(&settings, json!({"metadata": {"labels": null}, "data": {"level": "off"}}));
    eventually_eq(|| lab.field(&settings, "/data/level"), "info");
    assert_eq!(bd.config_names(), ["settings"]);
}

#[test]
fn changes_to_status_and_to_others_fields_cause_no_write() {
    let lab = Lab::shared();
    let (app, barrier) = (deployment("app", "app:1"), deployment("barrier", "app:1"));
    let bd = lab.install([&app, &barrier]);

    lab.patch(&app, json!({"metadata": {"annotations": {"note": "mine"}}}));
    lab.set_pods_ready(&app, false);
    bd.wait("Healthy", false, "Unhealthy");
    lab.assert_repaired(&barrier);
    assert_eq!(lab.writes_to(&app), 1);
}

#[test]
fn a_value_overwritten_through_string_data_is_restored() {
    let lab = Lab::shared();
    let login = secret("login", json!({"user": "ours"}));
    lab.install([&login]);

    lab.apply_as("intruder", &secret("login", json!({"user": "theirs"})));
    eventually_eq(|| lab.field(&login, "/data/user"), STANDARD.encode("ours"));
}

#[test]
fn edits_that_apply_alone_cannot_undo_are_undone_in_place() {
    let lab = Lab::shared();
    let volumes =
        |source: Value| json!({"spec": {"template": {"spec": {"volumes": [source.with(json!({"name": "cache"}))]}}}});
    let (front, app) = (service("app"), deployment("app", "app:1").with(volumes(json!({"emptyDir": {}}))));
    lab.install([&front, &app]);
    let uids = (lab.uid(&front), lab.uid(&app));

    lab.patch(&front, json!({"spec": {"ports": [{"port": 81}]}}));
    lab.patch(&app, volumes(json!({"hostPath": {"path": "/cache"}})));
    eventually_eq(|| lab.field(&front, "/spec/ports"), json!([{"port": 80, "protocol": "TCP", "targetPort": 80}]));
    eventually_eq(|| lab.field(&app, "/spec/template/spec/volumes"), json!([{"name": "cache", "emptyDir": {}}]));
    assert_eq!((lab.uid(&front), lab.uid(&app)), uids);
}

#[test]
fn the_version_that_a_crd_stores_is_not_repaired() {
    let lab = Lab::shared();
    let first = lab.widgets()["spec"]["versions"][0].clone();
    let storing = |stored: &str| {
        let version = |name| first.with(json!({"name": name, "storage": name == stored}));
        json!({"spec": {"versions": [version("v1"), version("v2")]}})
    };
    let crd = lab.widgets().with(storing("v1")).annotated("note", "ours");
    lab.install([&crd]);

    lab.patch(&crd, storing("v2").annotated("note", "theirs"));
    eventually_eq(|| lab.field(&crd, "/metadata/annotations/note"), "ours");
    assert_eq!(lab.field(&crd, "/spec/versions/1/storage"), true);
}

#[test]
fn a_suspended_object_is_reported_and_left_until_the_annotation_goes() {
    let lab = Lab::shared();
    let (settings, other) = (config("settings", json!({"level": "info"})), marker("other"));
    let bd = lab.install([&settings, &other]);

    lab.patch(&settings, json!({"data": {"level": "debug"}}).annotated("davit.dev/suspend", "true"));
    assert_mentions(&bd.wait("Drifted", true, "Suspended"), &["settings"]);
    lab.assert_repaired(&other);
    assert_eq!(lab.field(&settings, "/data/level"), "debug");

    lab.patch(&settings, json!({"metadata": {"annotations": {"davit.dev/suspend": null}}}));
    eventually_eq(|| lab.field(&settings, "/data/level"), "info");
    eventually_eq(|| bd.condition("Drifted"), Value::Null);
}

#[test]
fn a_fight_backs_off_names_the_rival_and_ends_by_itself() {
    let lab = Lab::shared();
    let (contested, other) = (config("contested", json!({"level": "ours"})), marker("other"));
    let bd = lab.install([&contested, &other]);

    eventually("the fight is reported", || {
        lab.apply_as("rival", &config("contested", json!({"level": "theirs"})));
        let drifted = bd.condition("Drifted");
        drifted["reason"] == "Fight"
            && ["contested", "rival"].iter().all(|word| drifted["message"].to_string().contains(word))
    });
    lab.assert_repaired(&other);

    eventually_eq(|| lab.field(&contested, "/data/level"), "ours");
    eventually_eq(|| bd.condition("Drifted"), Value::Null);
}

#[test]
fn a_refused_repair_is_reported_and_retried() {
    let lab = Lab::shared();
    let settings = marker("settings");
    let bd = lab.install([&settings]);
    let denial = lab.deny("CREATE", &settings);

    lab.delete(&settings);
    assert_mentions(&bd.wait("Drifted", true, "RepairFailed"), &["settings", "denied by the lab"]);
    lab.delete(&denial);
    lab.wait_for(&settings);
    eventually_eq(|| bd.condition("Drifted"), Value::Null);
}
