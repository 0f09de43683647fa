//! Moving stored resources off a version that a CRD drops.

use crate::lab::*;

const COUNT: usize = 30;

/// Installs a CRD that stores v1alpha1, and gives it users' resources.
fn install_old(lab: &Lab) -> BundleDeployment<'_> {
    let spec = json!({"upgrade": {"storageMigration": "Automatic"}});
    let bd = lab.install_with([&lab.widgets_in(&["v1alpha1", "v1"])], spec);
    for index in 0..COUNT {
        lab.apply(&lab.widget_in("v1alpha1", &format!("w{index:02}")).with(json!({"spec": {"size": index}})));
    }
    bd
}

fn stored_versions(lab: &Lab) -> Value {
    lab.field(&lab.widgets(), "/status/storedVersions")
}

/// The UID and spec of every resource. The server cannot list one that is stored in a version that has gone.
#[track_caller]
fn contents(lab: &Lab) -> Vec<Value> {
    let path = lab.collection(&lab.widget(""));
    let list =
        eventually_some("the resources can be listed", || Some(lab.call("GET", &path, None)).filter(|one| one.is_ok()));
    items(&list.body["items"]).iter().map(|one| json!([one["metadata"]["uid"], one["spec"]])).collect()
}

#[track_caller]
fn assert_migrated(lab: &Lab, before: &[Value]) {
    assert_eq!(stored_versions(lab), json!(["v1"]));
    let old = format!("/apis/{}/v1alpha1/widgets", lab.group());
    eventually_eq(|| lab.call("GET", &old, None).code, 404);
    assert_eq!(contents(lab), before);
    let metadata = Value::from(lab.list(&lab.widget(""), "")).to_string();
    assert!(!metadata.contains("v1alpha1"), "managedFields are stale: {metadata:.1000}");
}

#[test]
fn every_resource_is_rewritten_and_can_still_be_applied() {
    let lab = Lab::shared();
    let bd = install_old(&lab);
    let before = contents(&lab);
    assert_eq!(before.len(), COUNT);

    bd.upgrade([&lab.widgets()]);
    assert_migrated(&lab, &before);
    assert_eq!(lab.apply(&lab.sized_widget("w00", 99))["spec"]["size"], 99);
}

#[test]
fn it_waits_until_no_other_hold_stands() {
    let lab = Lab::shared();
    let bd = install_old(&lab);
    let (before, crd) = (contents(&lab), lab.get(&lab.widgets()));

    bd.set_upgrade(json!({"approval": "Manual"}));
    bd.change_to([&lab.widgets()]);
    bd.held("ApprovalRequired");
    lab.falls_silent();
    assert_eq!((lab.get(&crd), lab.writes_to(&lab.widget("w00"))), (crd, 0));

    bd.approve();
    bd.ready();
    assert_migrated(&lab, &before);
}

#[test]
fn it_does_not_start_if_a_value_would_be_lost_or_no_version_is_common() {
    let lab = Lab::shared();
    let bd = install_old(&lab);
    let (before, crd) = (contents(&lab), lab.get(&lab.widgets()));

    let lossy = lab.widgets_with(json!({"colour": {"type": "string"}}));
    for (next, word) in [(lossy, "size"), (lab.widgets_in(&["v2"]), "v1alpha1")] {
        bd.change_to([&next]);
        assert_mentions(&bd.held("UnsafeCRDChange"), &[word]);
        assert_eq!((&lab.get(&crd), &contents(&lab)), (&crd, &before));
    }
}

#[test]
fn it_survives_a_crash_at_each_step_and_trims_only_after_the_last_resource() {
    let lab = Lab::private();
    let bd = install_old(&lab);
    let before = contents(&lab);
    let denial = lab.deny("UPDATE", &lab.widget("w15"));
    let has_old_version = || items(&stored_versions(&lab)).contains(&json!("v1alpha1"));

    bd.change_to([&lab.widgets()]);
    eventually("storage has moved", || items(&stored_versions(&lab)).contains(&json!("v1")));
    lab.start_controller(&[]);
    assert_eq!(bd.wait_for_message("Ready", "w15")["status"], "False");
    lab.kill_controller();
    assert!(has_old_version());

    lab.delete(&denial);
    lab.start_controller(&[]);
    eventually("storedVersions is trimmed", || !has_old_version());
    lab.start_controller(&[]);
    bd.ready();
    assert_migrated(&lab, &before);
}

#[test]
fn a_shipped_resource_outlives_the_version_in_which_it_was_first_applied() {
    let lab = Lab::shared();
    let old = lab.widget_in("v1alpha1", "shipped");
    let bd = lab.install([&lab.widgets_in(&["v1", "v1alpha1"]), &old]);
    lab.apply_as("labeller", &old.with(json!({"spec": null})).annotated("note", "theirs"));
    let uid = lab.uid(&old);

    for size in [2, 3] {
        let new = lab.sized_widget("shipped", size);
        bd.upgrade([&lab.widgets(), &new]);
        assert_eq!((&lab.uid(&new), lab.field(&new, "/spec/size")), (&uid, json!(size)));
    }
    assert_eq!(lab.field(&lab.widget("shipped"), "/metadata/annotations/note"), "theirs");
    lab.assert_repaired(&lab.widget("shipped"));
}
