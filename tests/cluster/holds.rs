//! A revision that is known to fail does not start, and starts by itself once it can.

use crate::lab::*;

#[test]
fn a_second_owner_is_held_before_any_write_until_the_first_has_left() {
    let lab = Lab::shared();
    let contested = |owner| config("contested", json!({"owner": owner}));
    let first = lab.install([&contested("first")]);
    let second = lab.deploy(&lab.push([&account("earlier"), &contested("second")]));

    assert_mentions(&second.held("OwnershipConflict"), &["contested", &first.name]);
    second.wait("Installed", false, "OwnershipConflict");
    assert_eq!(second.condition("Healthy")["reason"], "NotInstalled");
    assert!(!lab.exists(&account("earlier")));
    assert_eq!(lab.field(&contested(""), "/data/owner"), "first");

    first.uninstall();
    second.ready();
    assert_eq!(lab.field(&contested(""), "/data/owner"), "second");
    assert_eq!(second.status()["pending"], Value::Null);
}

#[test]
fn of_two_that_start_together_one_gets_the_object() {
    let lab = Lab::shared();
    let images = ["a", "b"].map(|owner| lab.push([&config("contested", json!({"owner": owner}))]));
    let both = images.map(|image| lab.deploy(&image));

    let held = eventually_some("one is held", || both.iter().position(|bd| bd.is("Held")));
    both[1 - held].ready();
    lab.falls_silent();
    eventually_eq(|| lab.writes_to(&marker("contested")), 1);
}

#[test]
fn an_object_made_by_hand_is_not_taken_over() {
    let lab = Lab::shared();
    let theirs = lab.apply(&config("settings", json!({"by": "hand"})));
    let bd = lab.deploy(&lab.push([&marker("settings")]));
    assert_mentions(&bd.held("OwnershipConflict"), &["settings"]);
    assert_eq!(lab.get(&theirs), theirs);

    lab.delete(&theirs);
    bd.ready();
}

#[test]
fn uninstalling_a_held_bundle_deletes_nothing() {
    let lab = Lab::shared();
    let theirs = lab.apply(&marker("settings"));
    let bd = lab.deploy(&lab.push([&marker("settings")]));
    bd.held("OwnershipConflict");
    bd.uninstall();
    assert_eq!(lab.get(&theirs), theirs);
}

#[test]
fn an_existing_namespace_is_no_conflict() {
    let lab = Lab::shared();
    let shared = namespace(&lab.namespace);
    let both = ["a", "b"].map(|name| lab.install([&shared, &marker(name)]));
    lab.falls_silent();
    assert!(both.iter().all(|bd| bd.is("Ready") && bd.condition("Drifted").is_null()));
}

#[test]
fn a_missing_namespace_holds_until_it_exists() {
    let lab = Lab::shared();
    let late = lab.unique("late");
    let bd = lab.deploy(&lab.push([&lab.cluster_role("earlier"), &marker("settings").in_namespace(&late)]));
    assert_mentions(&bd.held("RequirementsNotMet"), &[&late]);
    assert!(!lab.exists(&lab.cluster_role("earlier")));

    lab.apply(&namespace(&late));
    bd.ready();
}

#[test]
fn an_unserved_kind_holds_an_upgrade_while_what_runs_is_repaired() {
    let lab = Lab::shared();
    let settings = |level| config("settings", json!({"level": level}));
    let bd = lab.install([&settings("1")]);
    let installed = bd.status()["installed"].clone();

    bd.change_to([&settings("2"), &lab.widget("needy")]);
    assert_mentions(&bd.held("RequirementsNotMet"), &["Widget", &lab.group()]);
    assert!(!bd.is("Ready") && bd.is("Healthy"));
    lab.assert_repaired(&settings(""));
    assert_eq!(lab.field(&settings(""), "/data/level"), "1");
    assert_eq!(bd.status()["current"], installed);

    lab.install([&lab.widgets()]);
    bd.ready();
    assert_eq!(lab.field(&settings(""), "/data/level"), "2");
}
