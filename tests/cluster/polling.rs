//! Following a tag.

use crate::lab::*;

#[test]
fn a_moved_tag_is_followed_and_an_unmoved_one_is_not_pulled_again() {
    let lab = Lab::shared();
    let front = Front::of(lab.registry);
    let (tag, _) = lab.move_tag([&settings("1")]);
    let bd = lab.deploy_with(&front.route(&tag), json!({"pollInterval": "1s"}));
    bd.ready();

    let (blobs, polls) = (front.count("/blobs/"), front.count("/manifests/"));
    eventually("two more polls", || front.count("/manifests/") >= polls + 2);
    assert_eq!(front.count("/blobs/"), blobs);

    let (_, pinned) = lab.move_tag([&settings("2")]);
    eventually_eq(|| bd.status()["installed"]["source"]["image"]["ref"].clone(), front.route(&pinned));
    assert_eq!(lab.version(), "2");
}

#[test]
fn a_tag_is_looked_up_on_refresh_but_not_on_repair() {
    let lab = Lab::shared();
    let (tag, _) = lab.move_tag([&settings("1")]);
    let bd = lab.deploy_with(&tag, json!({"pollInterval": "1h"}));
    bd.ready();

    lab.move_tag([&settings("2")]);
    lab.assert_repaired(&settings(""));
    assert_eq!(lab.version(), "1");
    bd.refresh();
    eventually_eq(|| lab.version(), "2");
}

#[test]
fn a_failed_poll_changes_only_unpacked() {
    let lab = Lab::shared();
    let front = Front::of(lab.registry);
    let (tag, _) = lab.move_tag([&settings("1")]);
    let bd = lab.deploy_with(&front.route(&tag), json!({"pollInterval": "1s"}));
    bd.ready();
    let the_rest = || {
        let status = bd.status();
        let others: Vec<_> = items(&status["conditions"]).iter().filter(|one| one["type"] != "Unpacked").collect();
        status.with(json!({"conditions": others}))
    };
    let before = the_rest();

    front.set_rule(|_| Reply::Status(500, "Content-Type", "text/plain".into()));
    bd.wait("Unpacked", false, "UnpackFailed");
    assert_eq!(the_rest(), before);
    front.set_rule(|_| Reply::Forward);
    bd.wait("Unpacked", true, "UnpackSuccessful");
}

#[test]
fn an_edit_is_rendered_on_the_chosen_content_while_an_offered_upgrade_is_held() {
    let lab = Lab::shared();
    let (tag, chosen) = lab.move_tag([&settings("1")]);
    let bd = lab.deploy_with(&tag, json!({"pollInterval": "1s"}));
    bd.ready();
    lab.move_tag([&settings("2"), &lab.widget("unserved")]);
    bd.held("RequirementsNotMet");
    assert!(bd.is("Ready"));

    let moved = lab.apply(&namespace(&lab.unique("moved")));
    bd.edit(json!({"installNamespace": moved.name()}));
    bd.ready();
    assert_eq!(lab.field(&settings("").in_namespace(moved.name()), "/data/version"), "1");
    assert!(!lab.exists(&settings("")));
    assert_eq!(bd.status()["installed"]["source"]["image"]["ref"], chosen);
    bd.held("RequirementsNotMet");
}
