//! Manual approval, and waivers.

use crate::lab::*;

fn manual() -> Value {
    json!({"upgrade": {"approval": "Manual"}})
}

#[test]
fn the_command_in_the_message_approves_that_revision_and_no_other() {
    let lab = Lab::shared();
    let bd = lab.deploy_with(&lab.push([&settings("1")]), manual());
    let mut running = Value::Null;
    for (version, next) in [("1", "2"), ("2", "3")] {
        let message = bd.held("ApprovalRequired");
        assert_eq!(lab.version(), running);
        // The command ends with its patch, in single quotes.
        lab.shell(&message[message.find("kubectl ").unwrap()..=message.rfind('\'').unwrap()]).output();
        bd.ready();
        running = lab.version();
        assert_eq!(running, version);
        bd.change_to([&settings(next)]);
    }
    bd.held("ApprovalRequired");
    lab.assert_repaired(&settings(""));
    assert_eq!(lab.version(), "2");
}

#[test]
fn an_approval_written_beforehand_holds_on_another_cluster() {
    let (here, there) = (Lab::shared(), Lab::private());
    let bd = here.deploy_with(&here.push([&settings("1")]), manual());
    let revision = bd.pending("ApprovalRequired")["revision"].clone();

    there.apply(&namespace(&here.namespace));
    there.apply(&bd.manifest.with(json!({"spec": {"upgrade": {"approvedRevisions": [revision]}}})));
    eventually_eq(|| there.field(&bd.manifest, "/status/installed/revision"), revision);
}

#[test]
fn an_offered_upgrade_waits_for_approval_without_disturbing_ready() {
    let lab = Lab::shared();
    let (tag, _) = lab.move_tag([&settings("1")]);
    let bd = lab.deploy_with(&tag, manual());
    bd.approve();
    bd.ready();

    let (_, offered) = lab.move_tag([&settings("2")]);
    bd.refresh();
    assert_eq!(bd.pending("ApprovalRequired")["source"]["image"]["ref"], offered);
    assert!(bd.is("Ready") && bd.condition("Stalled").is_null());
    bd.approve();
    eventually_eq(|| lab.version(), "2");
}

#[test]
fn an_approval_lifts_no_other_hold() {
    let lab = Lab::shared();
    let theirs = lab.apply(&settings("theirs"));
    let bd = lab.deploy_with(&lab.push([&settings("1")]), manual());
    bd.approve();
    eventually_eq(|| bd.hold_reasons(), ["OwnershipConflict"]);
    assert_eq!(lab.get(&theirs), theirs);
    lab.delete(&theirs);
    bd.ready();
}

#[test]
fn a_waiver_overrules_one_hold_for_one_revision() {
    let lab = Lab::shared();
    let spec = manual().with(json!({"dependsOn": [{"name": lab.unique("absent")}]}));
    let bd = lab.deploy_with(&lab.push([&settings("1")]), spec);
    bd.waive("RequirementsNotMet");
    eventually_eq(|| bd.hold_reasons(), ["ApprovalRequired"]);
    bd.set_upgrade(json!({"approval": "Automatic"}));
    bd.ready();

    bd.change_to([&settings("2")]);
    bd.held("RequirementsNotMet");
    assert_eq!(lab.version(), "1");
}

#[test]
fn some_holds_cannot_be_waived() {
    let lab = Lab::shared();
    let bd = lab.install([&settings("1")]);
    for reason in ["Forbidden", "OwnershipConflict", "ApprovalRequired"] {
        let patch = json!({"spec": {"upgrade": {"waive": [{"reason": reason, "revision": "any"}]}}});
        assert_mentions(&lab.call("PATCH", &lab.path(&bd.manifest), Some(&patch)).refusal(), &["waive"]);
    }
}
