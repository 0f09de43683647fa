//! A new process carries on from what the cluster holds.

use crate::lab::*;

#[test]
fn a_restart_writes_nothing_pulls_nothing_and_then_reads_nothing() {
    let lab = Lab::private();
    let front = Front::of(lab.registry);
    let objects = [
        lab.widgets(),
        lab.widget("shipped"),
        account("app"),
        secret("app", json!({"a": "b"})),
        deployment("app", "app:1"),
    ];
    let bd = lab.deploy(&front.route(&lab.push(&objects)));
    bd.ready();
    // An Event may trail the status.
    bd.event("Installed");
    lab.falls_silent();
    lab.kill_controller();
    let (writes, pulls, status) = (lab.writes().len(), front.count(""), bd.status());

    lab.start_controller(&[]);
    eventually("it watches the bundle's kinds again", || {
        lab.requests().iter().filter(|one| one.verb == "watch" && one.uri.contains("/widgets?")).count() > 1
    });
    lab.falls_silent();
    assert_eq!(lab.writes()[writes..], []);
    assert_eq!((front.count(""), bd.status()), (pulls, status));
    assert!(lab.controller().probe("/healthz"));
    lab.assert_repaired(&objects[2]);
}

#[test]
fn what_happened_meanwhile_is_repaired_and_pruned_with_the_registry_down() {
    let lab = Lab::private();
    let front = Front::of(lab.registry);
    let (deleted, edited, old, app) =
        (account("deleted"), marker("edited"), marker("old"), deployment("app", "broken:1"));
    let bd = lab.install([&old]);
    bd.pin(&front.route(&lab.push([&deleted, &edited, &app])));
    bd.wait("Installed", true, "InstallationSucceeded");

    lab.kill_controller();
    drop(front);
    lab.delete(&deleted);
    lab.patch(&edited, json!({"data": {"name": "changed"}}));
    lab.set_pods_ready(&app, true);
    lab.start_controller(&[]);

    bd.ready();
    lab.wait_for(&deleted);
    eventually_eq(|| lab.field(&edited, "/data/name"), "edited");
    assert!(!lab.exists(&old) && bd.is("Unpacked"));
}

/// Kills the controller once the first object of a large second revision exists.
fn crash_in_an_upgrade(lab: &Lab) -> BundleDeployment<'_> {
    let bd = lab.install([&marker("first")]);
    let many: Vec<_> = (0..150).map(|index| marker(&format!("second{index}"))).collect();
    bd.change_to(&many);
    eventually("the upgrade has begun", || bd.config_names().iter().any(|name| name != "first"));
    lab.kill_controller();
    bd
}

#[test]
fn an_upgrade_cut_short_by_a_crash_finishes() {
    let lab = Lab::private();
    let bd = crash_in_an_upgrade(&lab);
    lab.start_controller(&[]);
    bd.ready();
    assert_eq!(bd.config_names().len(), 150);
    assert!(!lab.exists(&marker("first")));
}

#[test]
fn an_upgrade_cut_short_by_a_crash_and_then_replaced_leaves_nothing() {
    let lab = Lab::private();
    let bd = crash_in_an_upgrade(&lab);
    bd.change_to([&marker("third")]);
    lab.start_controller(&[]);
    bd.ready();
    assert_eq!(bd.config_names(), ["third"]);
}

#[test]
fn lost_revisions_make_strays_which_are_reported_and_not_deleted() {
    let lab = Lab::private();
    let (stays, stray) = (marker("stays"), marker("stray"));
    let bd = lab.install([&stays, &stray]);
    let uids = || (lab.uid(&stays), lab.uid(&stray));
    let before = uids();

    lab.kill_controller();
    let revisions = bd.stored("davit.revision.");
    assert!(!revisions.is_empty());
    revisions.iter().for_each(|secret| lab.delete(secret));
    bd.change_to([&stays]);
    lab.start_controller(&[]);

    bd.ready();
    let strays = eventually_some("strays are listed", || bd.status()["strays"].as_array().cloned());
    assert!(strays.len() == 1 && strays[0].to_string().contains("stray"), "{strays:?}");
    assert_eq!(uids(), before);
    bd.uninstall();
    assert!(lab.exists(&stray) && !lab.exists(&stays));
}

#[test]
fn a_store_that_is_lost_while_the_controller_runs_is_written_again() {
    let lab = Lab::shared();
    let settings = marker("settings");
    let bd = lab.install([&settings]);
    let (uid, stored) = (lab.uid(&settings), bd.stored("davit."));
    let owned: Vec<_> =
        stored.iter().filter(|one| !lab.field(one, "/metadata/ownerReferences").is_null()).map(Value::name).collect();
    assert_eq!(owned, [format!("davit.state.{}", bd.name)]);

    stored.iter().for_each(|secret| lab.delete(secret));
    eventually_eq(|| bd.stored("davit.").len(), stored.len());
    assert_eq!(lab.uid(&settings), uid);
    bd.upgrade([&marker("other")]);
    assert_eq!(bd.config_names(), ["other"]);
}
