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
