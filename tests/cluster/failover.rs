//! Several controllers, of which one acts.

use crate::lab::*;

const ELECT: &str = "--leader-elect";
const LEADER: &str = "davit_leader";

fn lease(lab: &Lab) -> Value {
    object("coordination.k8s.io/v1", "Lease", "davit").in_namespace(&lab.system_namespace)
}

fn holder(lab: &Lab) -> String {
    lab.field(&lease(lab), "/spec/holderIdentity").as_str().unwrap_or_default().into()
}

#[test]
fn a_standby_is_ready_reads_no_store_and_gets_the_lease_on_sigterm() {
    let lab = Lab::private_with(&[ELECT, "POD_NAME=first"]);
    let bd = lab.install([&settings("1")]);
    assert!(holder(&lab).starts_with("first_"));
    let store_lists = || lab.requests().iter().filter(|one| one.verb == "list" && one.uri.contains("/secrets")).count();
    let before = store_lists();

    let standby = lab.second_controller(&[ELECT, "POD_NAME=second"]);
    bd.upgrade([&settings("2"), &marker("from-the-first")]);
    assert_eq!((lab.controller().metric(LEADER), standby.metric(LEADER), store_lists()), (1.0, 0.0, before));
    assert!(standby.probe("/readyz") && !standby.metrics().contains(&bd.name));

    lab.controller().signal("TERM");
    assert!(lab.controller().exit());
    assert!(!holder(&lab).starts_with("first_"), "the Lease was not released");
    bd.upgrade([&settings("3")]);
    assert_eq!(bd.config_names(), ["settings"]);
    assert!(holder(&lab).starts_with("second_") && standby.metric(LEADER) == 1.0);
}

#[test]
fn a_standby_finishes_the_upgrade_of_a_leader_that_was_killed() {
    let lab = Lab::private_with(&[ELECT]);
    let bd = lab.install([&marker("first")]);
    let _standby = lab.second_controller(&[ELECT]);
    bd.change_to(&(0..60).map(|index| marker(&format!("second{index}"))).collect::<Vec<_>>());
    eventually("the upgrade has begun", || bd.config_names().len() > 1);
    lab.kill_controller();
    eventually_eq(|| lab.field(&lease(&lab), "/spec/leaseTransitions"), 1);
    bd.ready();
    assert!(bd.config_names().len() == 60 && !lab.exists(&marker("first")));
}

#[test]
fn a_leader_that_wakes_after_its_deadline_writes_nothing_and_exits() {
    let lab = Lab::private_with(&[ELECT]);
    let settings = marker("settings");
    lab.install([&settings]);
    let (standby, first) = (lab.second_controller(&[ELECT]), holder(&lab));

    lab.controller().signal("STOP");
    eventually("the standby leads", || holder(&lab) != first);
    drop(standby);
    lab.delete(&settings);
    lab.controller().signal("CONT");
    assert!(!lab.controller().exit());
    steadily("nothing is repaired", || !lab.exists(&settings));
    assert_ne!(holder(&lab), first);
}

#[test]
fn a_leader_that_is_cut_off_exits_and_a_deleted_lease_is_made_again() {
    let lab = Lab::private_with(&[ELECT, "--log-format=json"]);
    let first = holder(&lab);
    lab.assert_repaired(&lease(&lab));
    assert_eq!(holder(&lab), first);

    lab.link().stall();
    assert!(!lab.controller().exit());
    let last: Value = serde_json::from_str(lab.controller_log().lines().last().unwrap()).unwrap();
    assert_mentions(&last.to_string(), &["ERROR", "lost the Lease"]);
}
