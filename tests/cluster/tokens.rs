//! A recreated ServiceAccount voids its pods' tokens.

use crate::lab::*;

const RESTARTED_FOR: &str = "/spec/template/metadata/annotations/davit.dev~1account-uid";

fn running_as(kind: &str, name: &str, account: &str) -> Value {
    deployment(name, "app:1")
        .with(json!({"kind": kind, "spec": {"template": {"spec": {"serviceAccountName": account}}}}))
}

#[test]
fn the_workloads_of_a_recreated_account_restart_once_and_that_is_no_drift() {
    let lab = Lab::shared();
    let (app, bystander) = (account("app"), running_as("Deployment", "bystander", "other"));
    let users = ["Deployment", "StatefulSet", "DaemonSet"].map(|kind| running_as(kind, &kind.to_lowercase(), "app"));
    let others = [app.clone(), account("other"), bystander.clone()];
    let bd = lab.install_with(others.iter().chain(&users), json!({"drift": {"mode": "Strict"}}));

    lab.assert_repaired(&app);
    users.iter().for_each(|user| eventually_eq(|| lab.field(user, RESTARTED_FOR), lab.uid(&app)));
    bd.event("Restarted");
    lab.falls_silent();
    assert!(users.iter().all(|user| lab.field(user, "/metadata/generation") == 2 && lab.writes_to(user) == 2));
    assert_eq!((lab.writes_to(&bystander), bd.condition("Drifted")), (1, Value::Null));

    // A repair of the workload must not restart it again.
    lab.patch(&users[0], json!({"metadata": {"labels": {OWNER_KIND: null}}}));
    eventually("it is repaired", || lab.get(&users[0])["metadata"]["labels"][OWNER_KIND].is_string());
    assert_eq!(lab.field(&users[0], RESTARTED_FOR), lab.uid(&app));
}

#[test]
fn an_account_that_was_deleted_or_replaced_while_davit_was_down_counts_too() {
    let lab = Lab::private();
    let accounts = ["deleted", "replaced"].map(account);
    let users = ["deleted", "replaced"].map(|name| running_as("Deployment", name, name));
    lab.install(accounts.iter().chain(&users));
    lab.falls_silent();

    lab.kill_controller();
    let copy = lab.get(&accounts[1]).with(json!({"metadata": {"uid": null, "resourceVersion": null}}));
    accounts.iter().for_each(|account| lab.delete(account));
    lab.create_all("backup", &[copy]);
    lab.start_controller(&[]);
    lab.wait_for(&accounts[0]);
    for (account, user) in accounts.iter().zip(&users) {
        eventually_eq(|| lab.field(user, RESTARTED_FOR), lab.uid(account));
    }

    lab.falls_silent();
    let writes = lab.writes().len();
    lab.start_controller(&[]);
    lab.falls_silent();
    assert_eq!(lab.writes()[writes..], []);
}

#[test]
fn without_replicas_the_repair_restarts_nothing_and_later_pods_are_left_alone() {
    let lab = Lab::private();
    let (app, idle) = (account("app"), running_as("Deployment", "idle", "app").with(json!({"spec": {"replicas": 0}})));
    lab.install_with([&app, &idle], json!({"drift": {"ignore": [{"paths": ["/spec/replicas"]}]}}));
    let since = |start: usize| {
        lab.falls_silent();
        let all = lab.requests().into_iter().filter(|one| one.verb != "watch" && !one.uri.contains("/events"));
        all.skip(start).collect::<Vec<_>>()
    };
    let before = since(0).len();
    lab.assert_repaired(&app);
    let requests = since(before);
    // The account, and its new UID in the state.
    assert_eq!(requests.len(), 2, "{requests:?}");

    lab.patch(&idle, json!({"spec": {"replicas": 1}}));
    lab.falls_silent();
    lab.start_controller(&[]);
    lab.falls_silent();
    assert_eq!(lab.field(&idle, RESTARTED_FOR), Value::Null);
}
