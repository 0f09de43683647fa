//! A revision that does not turn healthy in time, and the history that a rollback draws on.

use base64::prelude::{BASE64_STANDARD, Engine};

use crate::lab::*;

fn app(image: &str) -> Value {
    deployment("app", image)
}

/// Shortens the timeout only now, so that a slow machine cannot make a good revision miss it.
#[track_caller]
fn time_out(bd: &BundleDeployment, action: &str) {
    bd.installed();
    bd.set_upgrade(json!({"onTimeout": action, "timeout": "1s"}));
}

#[track_caller]
fn assert_rolled_back(lab: &Lab, bd: &BundleDeployment, image: &str) {
    bd.held("RolledBack");
    eventually_eq(|| lab.image(&app("")), image);
    bd.wait("Healthy", true, "Healthy");
    bd.wait("Installed", false, "RolledBack");
}

fn history(bd: &BundleDeployment) -> Vec<Value> {
    items(&bd.status()["history"]).iter().map(|entry| entry["revision"].clone()).collect()
}

#[test]
fn wait_names_the_stall_prunes_nothing_and_ends_by_itself() {
    let lab = Lab::shared();
    let bd = lab.install([&marker("old")]);
    let slow = deployment("sluggish", "broken:1");
    bd.set_upgrade(json!({"timeout": "2s"}));
    bd.change_to([&slow]);
    assert_mentions(&bd.wait("Stalled", true, "TimedOut"), &["sluggish"]);
    lab.assert_repaired(&marker("old"));

    lab.set_pods_ready(&slow, true);
    bd.ready();
    assert_eq!((bd.condition("Stalled"), lab.exists(&marker("old"))), (Value::Null, false));
}

#[test]
fn prune_finishes_though_unhealthy() {
    let lab = Lab::shared();
    let bd = lab.install([&marker("old")]);
    bd.change_to([&app("broken:1")]);
    time_out(&bd, "Prune");
    lab.wait_gone(&marker("old"));
    bd.wait("Healthy", false, "Unhealthy");
    assert!(!bd.is("Ready"));
}

#[test]
fn a_rollback_needs_no_registry_and_no_approval_and_is_remembered_across_a_restart() {
    let lab = Lab::private();
    let front = Front::of(lab.registry);
    let first = front.route(&lab.push([&app("app:1"), &settings("1")]));
    let bd = lab.deploy_with(&first, json!({"upgrade": {"approval": "Manual"}}));
    bd.approve();
    bd.ready();
    let healthy = bd.status()["installed"].clone();
    bd.pin(&front.route(&lab.push([&app("broken:2"), &settings("2"), &marker("added")])));
    bd.approve();
    bd.installed();
    drop(front);
    lab.start_controller(&[]);

    time_out(&bd, "Rollback");
    assert_rolled_back(&lab, &bd, "app:1");
    lab.wait_gone(&marker("added"));
    bd.event("RolledBack");
    assert_eq!((&bd.status()["current"], lab.version()), (&healthy, json!("1")));

    lab.start_controller(&[]);
    lab.assert_repaired(&settings(""));
    assert_eq!(lab.version(), "1");
    assert_rolled_back(&lab, &bd, "app:1");
}

#[test]
fn a_rolled_back_revision_is_tried_again_on_refresh_and_not_on_restart() {
    let lab = Lab::private();
    let bd = lab.install([&app("app:1"), &settings("1")]);
    bd.change_to([&app("broken:2"), &settings("2")]);
    time_out(&bd, "Rollback");
    assert_rolled_back(&lab, &bd, "app:1");
    bd.set_upgrade(json!({"timeout": "10m"}));

    lab.start_controller(&[]);
    lab.assert_repaired(&settings(""));
    lab.falls_silent();
    assert_eq!(lab.version(), "1");

    bd.refresh();
    bd.installed();
    assert_eq!(lab.image(&app("")), "broken:2");
}

#[test]
fn a_rollback_leaves_crds_at_the_newer_version_and_another_revision_clears_it() {
    let lab = Lab::shared();
    let bd = lab.install([&lab.widgets(), &app("app:1")]);
    let newer = lab.widgets_in(&["v2", "v1"]);
    bd.change_to([&newer, &app("broken:2")]);
    bd.installed();
    let users = lab.apply(&lab.widget_in("v2", "users"));

    time_out(&bd, "Rollback");
    assert_rolled_back(&lab, &bd, "app:1");
    lab.falls_silent();
    assert_eq!(lab.field(&newer, "/spec/versions"), newer["spec"]["versions"]);
    assert_eq!(lab.get(&users), users);

    bd.set_upgrade(json!({"timeout": "10m"}));
    bd.upgrade([&newer, &app("app:3")]);
    assert_eq!(bd.status()["pending"], Value::Null);
}

#[test]
fn a_first_install_just_waits() {
    let lab = Lab::shared();
    let bd = lab.deploy(&lab.push([&app("broken:1")]));
    time_out(&bd, "Rollback");
    bd.wait("Stalled", true, "TimedOut");
    assert!(!bd.is("Held"));
    lab.set_pods_ready(&app(""), true);
    bd.ready();
}

#[test]
fn a_revision_that_has_been_healthy_is_not_rolled_back_later() {
    let lab = Lab::shared();
    let bd = lab.install([&settings("1")]);
    bd.upgrade([&settings("2"), &app("app:2")]);
    time_out(&bd, "Rollback");
    lab.set_pods_ready(&app(""), false);
    bd.wait("Healthy", false, "Unhealthy");
    lab.falls_silent();
    assert_eq!((lab.version(), bd.is("Held")), (json!("2"), false));
}

#[test]
fn history_keeps_the_last_five_revisions() {
    let lab = Lab::shared();
    let bd = lab.install([&settings("0")]);
    let mut newest_first = Vec::new();
    for version in 1..8 {
        bd.upgrade([&settings(&version.to_string())]);
        newest_first.insert(0, bd.status()["installed"]["revision"].clone());
    }
    eventually_eq(|| history(&bd), &newest_first[..5]);
    eventually_eq(|| bd.stored("davit.revision.").len(), 5);
}

#[test]
fn history_also_keeps_the_last_healthy_revision_and_any_with_unpruned_objects() {
    let lab = Lab::shared();
    let bd = lab.install([&app("app:1")]);
    bd.change_to([&app("broken:0"), &marker("unpruned")]);
    bd.installed();
    let protected = history(&bd);
    for version in 1..7 {
        bd.change_to([&app(&format!("broken:{version}"))]);
        bd.installed();
    }
    assert!(protected.len() == 2 && history(&bd).ends_with(&protected), "{:?}", history(&bd));

    time_out(&bd, "Rollback");
    assert_rolled_back(&lab, &bd, "app:1");
    lab.wait_gone(&marker("unpruned"));
}

#[test]
fn an_object_that_cannot_go_back_keeps_no_other_from_it() {
    let lab = Lab::shared();
    let bd = lab.install(&[lab.widgets(), lab.sized_widget("shipped", 1), app("app:1")]);
    let stricter = lab.widgets_with(json!({"size": {"type": "integer", "minimum": 2}}));
    bd.change_to(&[stricter, lab.sized_widget("shipped", 2), app("broken:2")]);
    time_out(&bd, "Rollback");
    eventually_eq(|| lab.image(&app("")), "app:1");
    bd.wait_for_message("Ready", "shipped");
}

/// Makes the stored revisions a day older, as if davit had been down for that long.
fn backdate(lab: &Lab, bd: &BundleDeployment) {
    let secret = &bd.stored("davit.state.")[0];
    let json = BASE64_STANDARD.decode(lab.field(secret, "/data/state").as_str().unwrap()).unwrap();
    let mut state: Value = serde_json::from_slice(&json).unwrap();
    for record in state["records"].as_array_mut().unwrap() {
        record["started"] = (record["started"].as_i64().unwrap() - 24 * 3600 * 1000).into();
    }
    lab.patch(secret, json!({"data": {"state": BASE64_STANDARD.encode(state.to_string())}}));
}

#[test]
fn the_time_in_which_davit_was_down_does_not_count() {
    let lab = Lab::private();
    let bd = lab.install_with([&settings("1")], json!({"upgrade": {"onTimeout": "Rollback", "timeout": "1h"}}));
    bd.change_to([&settings("2"), &app("broken:2")]);
    bd.installed();
    lab.falls_silent();
    lab.kill_controller();
    backdate(&lab, &bd);

    lab.start_controller(&[]);
    lab.assert_repaired(&settings(""));
    lab.falls_silent();
    assert_eq!(lab.version(), "2", "it is rolled back");
    bd.wait("Ready", false, "Unhealthy");
    lab.set_pods_ready(&app(""), true);
    bd.ready();
}

#[test]
fn a_revision_does_not_time_out_while_a_watch_of_its_kinds_has_not_listed() {
    let lab = Lab::private_behind_gateway(&[]);
    let bd = lab.install([&settings("1")]);
    lab.gateway().delay(|_, uri| uri.starts_with("/apis/apps/v1/deployments?"));
    bd.change_to([&settings("2"), &app("app:2")]);
    eventually_eq(|| lab.field(&app(""), "/status/availableReplicas"), 1);

    time_out(&bd, "Rollback");
    eventually("the edit is seen", || !bd.condition("Ready").is_null());
    // The silence outlasts the timeout.
    lab.falls_silent();
    lab.assert_repaired(&settings(""));
    assert!(lab.gateway().disturbed("deployments") > 0);
    assert_eq!(lab.version(), "2", "it is rolled back");
    assert_ne!(bd.condition("Ready")["reason"], "TimedOut");

    lab.gateway().restore();
    bd.ready();
    assert_eq!(lab.version(), "2");
}

/// Times the provider out, and returns the id that its held rollback would return to.
#[track_caller]
fn assert_rollback_is_held(provider: &BundleDeployment, user: &BundleDeployment) -> Value {
    let (current, target) = (provider.status()["current"].clone(), history(provider)[1].clone());
    time_out(provider, "Rollback");
    eventually("it is held", || provider.is("Held"));
    assert_eq!(provider.status()["current"], current, "it is rolled back");
    assert_mentions(&provider.wait("Held", true, "RequiredByOthers"), &[&user.name]);
    provider.wait("Ready", false, "TimedOut");
    assert_eq!(provider.status()["pending"]["revision"], target);
    target
}

#[test]
fn a_rollback_waits_while_another_operator_requires_the_newer_version() {
    let lab = Lab::shared();
    let old = lab.operator("provider", "1.0.0");
    let provider = lab.install_operator(&old);
    provider.pin(&lab.push_operator(&lab.operator("provider", "2.0.0").broken()));
    provider.installed();
    let user = lab.install_operator(&lab.operator("consumer", "1.0.0").requiring_package(&old, ">=2.0.0"));

    assert_rollback_is_held(&provider, &user);
    lab.assert_repaired(&old.deployment());
    assert_eq!(lab.image(&old.deployment()), "broken:1");

    user.uninstall();
    provider.held("RolledBack");
    eventually_eq(|| lab.image(&old.deployment()), "operator:1.0.0");
}

#[test]
fn a_rollback_that_drops_an_api_in_use_can_be_waived() {
    let lab = Lab::shared();
    let provider = lab.install([&app("app:1")]);
    provider.change_to([&app("broken:2"), &lab.widgets()]);
    provider.installed();
    let user = lab.install([&lab.widget("needy")]);
    let uid = lab.uid(&lab.widget("needy"));

    let target = assert_rollback_is_held(&provider, &user);
    provider.set_upgrade(json!({"waive": [{"reason": "RequiredByOthers", "revision": target}]}));
    assert_rolled_back(&lab, &provider, "app:1");
    lab.falls_silent();
    assert_eq!(lab.uid(&lab.widget("needy")), uid);
}

#[test]
fn a_rollback_is_not_held_for_a_version_that_the_newer_crd_goes_on_serving() {
    let lab = Lab::shared();
    let provider = lab.install([&app("app:1"), &lab.widgets()]);
    provider.change_to([&app("broken:2"), &lab.widgets_in(&["v1", "v2"])]);
    provider.installed();
    let modern = lab.widget_in("v2", "modern");
    lab.install([&modern]);

    time_out(&provider, "Rollback");
    assert_rolled_back(&lab, &provider, "app:1");
    lab.assert_repaired(&modern);
}
