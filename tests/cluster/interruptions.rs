//! The controller stops, or cannot write its state, at the worst moment.

use crate::lab::*;

const STATE: &str = "/secrets/davit.state.";

fn refuse_writes_of_the_state(lab: &Lab) {
    lab.gateway().refuse(500, |method, uri| method != "GET" && uri.contains(STATE));
}

/// Waits until davit has tried again and again to write the record at this path, and fails as soon as the object is touched.
#[track_caller]
fn assert_spared_meanwhile(lab: &Lab, record: &str, object: &Value) {
    eventually("the record is tried again", || {
        let tries = lab.gateway().disturbed(record);
        assert!(lab.exists(object), "{} is deleted though that is not recorded", object.name());
        tries > 3
    });
}

#[track_caller]
fn wait_until_terminating(lab: &Lab, object: &Value) {
    eventually("it is being deleted", || !lab.field(object, "/metadata/deletionTimestamp").is_null());
}

/// A restart may repeat a deletion, but no other write.
#[track_caller]
fn assert_only_deleted(lab: &Lab, object: &Value, writes_before: usize) {
    let (path, writes) = (lab.path(object), lab.writes());
    let mut again = writes[writes_before..].iter().filter(|write| write.uri.split('?').next() == Some(&path));
    assert_eq!(again.find(|write| write.verb != "delete"), None, "{} is created again", object.name());
    assert!(!lab.exists(object));
}

#[test]
fn what_a_timeout_pruned_is_not_created_again_after_a_restart() {
    let lab = Lab::private();
    let (pruned, slow) = (marker("pruned"), account("slow"));
    let bd = lab.install([&settings("1"), &pruned, &slow]);
    lab.patch(&slow, finalizers(true));
    bd.set_upgrade(json!({"onTimeout": "Prune", "timeout": "1s"}));
    bd.change_to([&settings("2"), &deployment("app", "broken:2")]);
    lab.wait_gone(&pruned);
    wait_until_terminating(&lab, &slow);

    lab.kill_controller();
    // Only the record can now tell that pruning has begun.
    bd.set_upgrade(json!({"timeout": "10m"}));
    lab.falls_silent();
    let before = lab.writes().len();
    lab.start_controller(&[]);
    lab.assert_repaired(&settings(""));
    lab.falls_silent();
    assert_only_deleted(&lab, &pruned, before);

    lab.patch(&slow, finalizers(false));
    lab.set_pods_ready(&deployment("app", ""), true);
    bd.ready();
    assert_only_deleted(&lab, &pruned, before);
    assert!(!lab.exists(&slow));
}

#[test]
fn nothing_is_pruned_until_that_is_recorded() {
    let lab = Lab::private_behind_gateway(&[]);
    let [(recovering, first), (overdue, second)] = ["recovering", "overdue"].map(|name| {
        let bd = lab.install([&marker(name)]);
        bd.change_to([&deployment(name, "broken:1")]);
        bd.installed();
        (bd, marker(name))
    });
    lab.falls_silent();

    refuse_writes_of_the_state(&lab);
    lab.set_pods_ready(&deployment("recovering", ""), true);
    overdue.set_upgrade(json!({"onTimeout": "Prune", "timeout": "1s"}));
    assert_spared_meanwhile(&lab, &format!("{STATE}{}", recovering.name), &first);
    assert_spared_meanwhile(&lab, &format!("{STATE}{}", overdue.name), &second);

    lab.gateway().restore();
    lab.wait_gone(&first);
    lab.wait_gone(&second);
    recovering.ready();
}

#[test]
fn nothing_is_uninstalled_until_that_is_recorded() {
    let lab = Lab::private_behind_gateway(&[]);
    let bd = lab.install([&settings("1")]);
    lab.falls_silent();

    let record = format!("/bundledeployments/{}?", bd.name);
    let refused = record.clone();
    lab.gateway().refuse(500, move |method, uri| method == "PATCH" && uri.contains(&refused));
    lab.delete(&bd.manifest);
    assert_spared_meanwhile(&lab, &record, &settings(""));

    lab.gateway().restore();
    lab.wait_gone(&bd.manifest);
    assert!(!lab.exists(&settings("")));
}

#[test]
fn what_an_uninstall_removed_is_not_created_again_after_a_restart_into_a_hold() {
    let lab = Lab::private();
    let (removed, slow) = (marker("removed"), account("slow"));
    let bd = lab.install([&removed, &slow]);
    let dependent = lab.install([&marker("dependent")]);
    lab.patch(&slow, finalizers(true));
    lab.delete(&bd.manifest);
    lab.wait_gone(&removed);
    wait_until_terminating(&lab, &slow);

    lab.kill_controller();
    dependent.edit(json!({"dependsOn": [{"name": bd.name}]}));
    lab.falls_silent();
    let before = lab.writes().len();
    lab.start_controller(&[]);
    lab.assert_repaired(&marker("dependent"));
    lab.falls_silent();
    assert_only_deleted(&lab, &removed, before);

    lab.patch(&slow, finalizers(false));
    dependent.edit(json!({"dependsOn": null}));
    lab.wait_gone(&bd.manifest);
    assert_only_deleted(&lab, &removed, before);
    assert!(!lab.exists(&slow));
}

#[test]
fn a_restored_object_is_known_by_its_new_uid_after_a_restart() {
    let lab = Lab::private();
    let bd = lab.install([&settings("1")]);
    lab.falls_silent();
    let state = &bd.stored("davit.state.")[0];
    let before = lab.field(state, "/data");
    lab.assert_repaired(&settings(""));
    eventually("the new UID is stored", || lab.field(state, "/data") != before);

    lab.kill_controller();
    let uid = lab.uid(&settings(""));
    lab.patch(&settings(""), json!({"metadata": {"labels": null}, "data": {"version": "by hand"}}));
    lab.start_controller(&[]);
    eventually_eq(|| lab.version(), "1");
    assert_eq!((lab.uid(&settings("")), bd.config_names()), (uid, vec!["settings".to_owned()]));
}

/// The ids of the revisions that have Secrets, and those in the history, both sorted.
fn stored_and_listed(bd: &BundleDeployment) -> (Vec<String>, Vec<String>) {
    let id = |secret: &Value| secret.name().rsplit('.').nth(1).unwrap().to_owned();
    let mut stored: Vec<_> = bd.stored("davit.revision.").iter().map(id).collect();
    let status = bd.status();
    let listed = items(&status["history"]).iter().filter_map(|entry| entry["revision"].as_str());
    let mut listed: Vec<_> = listed.map(String::from).collect();
    stored.sort();
    listed.sort();
    (stored, listed)
}

#[test]
fn a_revision_that_leaves_the_history_while_the_state_cannot_be_written_is_deleted_later() {
    let lab = Lab::private_behind_gateway(&[]);
    let slow = account("slow");
    let bd = lab.install([&settings("0"), &slow]);
    lab.patch(&slow, finalizers(true));
    // The first revision stays beyond the history's five for as long as its object does.
    for version in 1..6 {
        bd.change_to([&settings(&version.to_string())]);
        bd.installed();
    }
    wait_until_terminating(&lab, &slow);
    lab.falls_silent();
    assert_eq!(bd.stored("davit.revision.").len(), 6);

    refuse_writes_of_the_state(&lab);
    lab.patch(&slow, finalizers(false));
    eventually("the state is tried again", || lab.gateway().disturbed(STATE) > 1);
    lab.gateway().restore();
    bd.ready();
    eventually_eq(|| stored_and_listed(&bd).1.len(), 5);
    eventually_eq(|| stored_and_listed(&bd).0, stored_and_listed(&bd).1);
}

#[test]
fn a_revision_that_could_not_be_recorded_as_started_is_deleted_once_another_takes_its_place() {
    let lab = Lab::private_behind_gateway(&[]);
    let bd = lab.install([&settings("1")]);
    lab.falls_silent();

    refuse_writes_of_the_state(&lab);
    for version in ["2", "3"] {
        let (known, tries) = (bd.stored("davit.revision."), lab.gateway().disturbed(STATE));
        bd.change_to([&settings(version)]);
        eventually("it is stored", || bd.stored("davit.revision.").iter().any(|secret| !known.contains(secret)));
        eventually("its start is refused", || lab.gateway().disturbed(STATE) > tries);
    }
    assert_eq!(lab.version(), "1");

    lab.gateway().restore();
    bd.ready();
    eventually_eq(|| stored_and_listed(&bd).0, stored_and_listed(&bd).1);
}

#[test]
fn a_candidate_that_vanishes_from_the_store_is_pulled_again() {
    let lab = Lab::shared();
    let bd = lab.install([&settings("1")]);
    let first = bd.stored("davit.revision.");
    bd.upgrade([&settings("2")]);
    bd.set_upgrade(json!({"approval": "Manual"}));
    bd.change_to([&settings("1")]);
    bd.held("ApprovalRequired");
    for secret in &first {
        let path = format!("/api/v1/namespaces/{}/secrets/{}", lab.system_namespace, secret.name());
        lab.call("DELETE", &path, None).ok();
    }
    bd.approve();
    bd.ready();
    assert_eq!(lab.version(), "1");
}
