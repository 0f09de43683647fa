//! The controller's view of a cluster that is crowded, partly broken or hard to reach.

use crate::lab::*;

const WATCH_ERRORS: &str = "davit_watch_errors_total";

#[test]
fn other_peoples_objects_cost_no_memory() {
    let lab = Lab::private();
    let settings = marker("settings");
    lab.install([&settings]);
    let peak_after_restart = || {
        lab.start_controller(&[]);
        lab.assert_repaired(&settings);
        lab.controller().peak_memory()
    };
    let alone = peak_after_restart();

    let (count, size) = (48, 500_000);
    let foreign: Vec<_> =
        (0..count).map(|index| config(&format!("foreign{index}"), json!({"text": "x".repeat(size)}))).collect();
    foreign.iter().for_each(|object| drop(lab.apply(object)));
    assert!(peak_after_restart() < alone + count * size / 3);
    for request in lab.requests().iter().filter(|request| request.uri.starts_with("/api/v1/configmaps")) {
        assert_mentions(&request.uri, &["labelSelector=core.rukpak.io"]);
    }
    foreign.iter().for_each(|object| lab.delete(object));
}

#[test]
fn a_forbidden_watch_is_reported_until_it_is_allowed() {
    let lab = Lab::private();
    let widget = lab.widget("unwatched");
    let bd = lab.install([&lab.widgets(), &widget]);
    let role = object("rbac.authorization.k8s.io/v1", "ClusterRole", "lab-controller");
    let all_rights = lab.field(&role, "/rules");
    let groups = ["", "core.rukpak.io", "apiextensions.k8s.io", "apiregistration.k8s.io", "rbac.authorization.k8s.io"];
    lab.patch(
        &role,
        json!({"rules": [
            {"apiGroups": groups, "resources": ["*"], "verbs": ["*"]},
            {"apiGroups": ["*"], "resources": ["*"], "verbs": ["get", "list", "create", "update", "patch", "delete"]},
        ]}),
    );
    lab.start_controller(&["--watch-timeout=2s", "--resync-interval=2s"]);

    assert_mentions(&bd.wait("Watching", false, "WatchFailed"), &["Widget"]);
    assert!(lab.controller().metric(WATCH_ERRORS) > 0.0);
    lab.assert_repaired(&widget);

    lab.patch(&role, json!({"rules": all_rights}));
    eventually_eq(|| bd.condition("Watching"), Value::Null);
}

#[test]
fn a_watch_that_falls_silent_is_counted_and_replaced() {
    let lab = Lab::private_with(&["--watch-timeout=2s"]);
    let settings = marker("settings");
    lab.install([&settings]);
    let errors = lab.controller().metric(WATCH_ERRORS);

    lab.link().stall();
    lab.delete(&settings);
    eventually("the stall is counted", || lab.controller().metric(WATCH_ERRORS) > errors);
    steadily("the link really is stalled", || !lab.exists(&settings));
    lab.link().resume();
    lab.wait_for(&settings);
}

#[test]
fn a_dead_api_service_stops_only_its_own_group_and_never_counts_as_gone() {
    let lab = Lab::private();
    // The garbage collector and the namespace controller take a while to recover.
    lab.discard_cluster_afterwards();
    let widget = lab.widget("hidden");
    lab.apply(&lab.widgets());
    let user = lab.install([&widget]);

    let api = object("apiregistration.k8s.io/v1", "APIService", &format!("v1.{}", lab.group()));
    let absent = json!({"service": {"namespace": lab.namespace, "name": "absent"}, "insecureSkipTLSVerify": true});
    let path = lab.path(&widget);
    lab.kill_controller();
    lab.patch(&api, json!({"metadata": {"labels": null}, "spec": absent}));
    eventually_eq(|| lab.call("GET", &path, None).code, 503);
    user.change_to([&marker("replacement")]);
    lab.start_controller(&[]);

    lab.install([&marker("unrelated"), &lab.cluster_role("unrelated")]).uninstall();
    user.wait("Installed", true, "InstallationSucceeded");
    assert_eq!(user.wait_for_message("Ready", "hidden")["status"], "False");

    lab.delete(&api);
    user.ready();
    assert!(!lab.exists(&widget));
}

#[test]
fn a_watch_that_an_overloaded_server_refuses_resumes_without_a_list() {
    let lab = Lab::private_behind_gateway(&["--watch-timeout=2s"]);
    lab.install([&settings("1")]);
    lab.falls_silent();
    let lists = || lab.requests().into_iter().filter(|request| request.verb == "list").map(|request| request.uri);
    let relisted = [429, 503].map(|code| {
        let before = lists().count();
        lab.gateway().refuse(code, |_, uri| uri.contains("watch=true"));
        // The client itself repeats a request a few times after a 429.
        eventually("the watch is refused again and again", || lab.gateway().disturbed("/api/v1/configmaps?") > 3);
        lab.patch(&settings(""), json!({"data": {"version": "unseen"}}));
        lab.gateway().restore();
        eventually_eq(|| lab.version(), "1");
        lab.falls_silent();
        (code, lists().skip(before).count())
    });
    assert_eq!(relisted, [(429, 0), (503, 0)]);
}
