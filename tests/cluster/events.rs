//! Each step of a BundleDeployment's life leaves an Event.

use crate::lab::*;

#[track_caller]
fn assert_event(bd: &BundleDeployment, reason: &str, severity: &str, words: &[&str]) {
    let event = bd.event(reason);
    assert_eq!((&event["type"], &event["regarding"]["kind"]), (&json!(severity), &json!("BundleDeployment")));
    assert_mentions(event["note"].as_str().unwrap(), words);
}

#[test]
fn install_repair_prune_release_and_uninstall_are_announced() {
    let lab = Lab::shared();
    let (goes, kept) = (marker("goes"), marker("precious").annotated("davit.dev/keep", "true"));
    let bd = lab.install([&goes, &kept]);
    assert_event(&bd, "Installed", "Normal", &[]);
    lab.assert_repaired(&goes);
    assert_event(&bd, "Repaired", "Normal", &["goes"]);
    bd.upgrade([&marker("other")]);
    assert_event(&bd, "Pruned", "Normal", &["goes"]);
    assert_event(&bd, "Released", "Normal", &["precious"]);
    assert_event(&bd, "Upgraded", "Normal", &[]);
    bd.uninstall();
    assert_event(&bd, "Uninstalled", "Normal", &[]);
}

#[test]
fn trouble_is_announced_as_a_warning() {
    let lab = Lab::shared();
    let bd = lab.deploy(&format!("{}/{}:absent", lab.registry.host, lab.namespace));
    assert_event(&bd, "UnpackFailed", "Warning", &["absent"]);
    bd.pin(&lab.push_layers(&[Layer::files([("manifests/typo.yaml", "kind: [")])]));
    assert_event(&bd, "InstallFailed", "Warning", &["typo.yaml"]);
    assert!(bd.wait("Stalled", true, "InstallFailed").contains("typo.yaml"));
    bd.change_to([&lab.widget("unserved")]);
    assert_event(&bd, "Held", "Warning", &["Widget"]);
}

#[test]
fn an_offered_a_finished_and_a_rolled_back_upgrade_name_both_versions() {
    let lab = Lab::shared();
    let release = |version: &str, object: &Value| {
        lab.registry.push(&lab.namespace, version, &[Layer::of([object])]);
        format!("{}/{}:{version}", lab.registry.host, lab.namespace)
    };
    let bd = lab.deploy(&release("1.0.0", &settings("1")));
    let assert_step = |reason: &str, severity: &str, from: &str, to: &str| {
        assert_event(&bd, reason, severity, &[&format!("from {from} to {to}")]);
        let versions = json!({"davit.dev/from-version": from, "davit.dev/to-version": to});
        assert_eq!(bd.event(reason)["metadata"]["annotations"], versions);
    };
    bd.ready();
    bd.set_upgrade(json!({"approval": "Manual"}));
    bd.pin(&release("1.1.0", &settings("2")));
    assert_step("UpgradeOffered", "Normal", "1.0.0", "1.1.0");
    // An edit that leaves the offer held does not announce it again.
    bd.set_upgrade(json!({"windows": [{"schedule": "0 0 29 2 *", "duration": "1s"}]}));
    bd.pending("OutsideWindow");
    bd.set_upgrade(json!({"approval": "Automatic", "windows": null}));
    assert_step("Upgraded", "Normal", "1.0.0", "1.1.0");
    bd.set_upgrade(json!({"onTimeout": "Rollback", "timeout": "1s"}));
    bd.pin(&release("2.0.0", &deployment("web", "broken:1")));
    assert_step("RolledBack", "Warning", "2.0.0", "1.1.0");
    bd.pending("RolledBack");
    bd.event("Pruned");
    let steps = bd.events().into_iter().filter(|event| event["metadata"]["annotations"].is_object());
    assert_eq!(steps.count(), 3);
}
