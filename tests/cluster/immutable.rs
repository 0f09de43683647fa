//! Changes that need an object to be made again, and Jobs.

use crate::lab::*;

fn recreating_workloads() -> Value {
    json!({"upgrade": {"recreate": "Workloads"}})
}

fn frozen(object: Value) -> Value {
    object.with(json!({"immutable": true}))
}

fn headless(name: &str) -> Value {
    service(name).with(json!({"spec": {"clusterIP": "None"}}))
}

fn reselected(name: &str) -> Value {
    let labels = json!({"tier": "web"});
    let spec = json!({"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}}});
    deployment(name, "app:1").with(json!({"spec": spec}))
}

#[test]
fn bindings_jobs_and_immutable_configuration_are_recreated() {
    let lab = Lab::shared();
    let version = |name: &str| {
        [
            binding("app", &lab.cluster_role(name), "app"),
            lab.cluster_binding("app").with(json!({"roleRef": {"name": lab.unique(name)}})),
            job("setup", &format!("app:{name}")),
            frozen(settings(name)),
            frozen(secret("login", json!({"key": name}))),
        ]
    };
    let (old, new) = (version("old"), version("new"));
    let bd = lab.deploy(&lab.push(&old));
    bd.installed();
    let uids = old.each_ref().map(|object| lab.uid(object));

    bd.change_to(&new);
    bd.installed();
    for (object, uid) in new.iter().zip(uids) {
        assert_ne!(lab.uid(object), uid, "{}", object["kind"]);
    }
    assert_eq!(lab.field(&new[0], "/roleRef/name"), lab.unique("new"));
    assert_eq!((lab.image(&new[2]), lab.version()), (json!("app:new"), json!("new")));
    eventually_eq(|| lab.list(&object("v1", "Pod", ""), "app=setup").len(), 1);
}

#[test]
fn workloads_and_services_are_recreated_only_when_allowed() {
    let lab = Lab::shared();
    let old = [deployment("app", "app:1"), service("front").with(json!({"spec": {"clusterIP": ""}}))];
    let bd = lab.install(&old);
    let uids = || old.each_ref().map(|object| lab.uid(object));
    let before = uids();

    bd.change_to([&reselected("app"), &headless("front")]);
    assert_mentions(&bd.held("Rejected"), &["selector", "clusterIP", "recreate"]);
    assert_eq!(uids(), before);

    bd.edit(recreating_workloads());
    bd.ready();
    assert_eq!(lab.field(&old[0], "/spec/selector/matchLabels/tier"), "web");
    assert_eq!(lab.field(&old[1], "/spec/clusterIP"), "None");
}

#[test]
fn nothing_is_deleted_for_another_error_or_for_an_invalid_replacement() {
    let lab = Lab::shared();
    let old = [service("front"), deployment("app", "app:1"), frozen(settings("1"))];
    let bd = lab.install_with(&old, recreating_workloads());
    let uids = || old.each_ref().map(|object| lab.uid(object));
    let before = uids();

    for (index, invalid) in [
        (0, service("front").with(json!({"spec": {"ports": []}}))),
        (1, reselected("app").with(json!({"spec": {"replicas": -1}}))),
        (2, frozen(settings("2")).with(json!({"data": {"no spaces": ""}}))),
    ] {
        let mut new = old.clone();
        new[index] = invalid;
        bd.change_to(&new);
        assert_mentions(&bd.held("Rejected"), &[old[index].name()]);
        assert_eq!(uids(), before);
    }
}

#[test]
fn data_is_never_recreated() {
    let lab = Lab::shared();
    let disk = |class| {
        claim("disk").annotated("davit.dev/ignore-health", "true").with(json!({"spec": {"storageClassName": class}}))
    };
    let precious = |version| frozen(settings(version)).annotated("davit.dev/keep", "true");
    let bd = lab.install_with([&disk("slow"), &precious("1")], recreating_workloads());
    let uids = || (lab.uid(&disk("")), lab.uid(&precious("")));
    let before = uids();

    bd.change_to([&disk("fast"), &precious("2")]);
    assert_mentions(&bd.held("Rejected"), &["disk", "settings"]);
    assert_eq!(uids(), before);
}

#[test]
fn a_defaulted_rolling_update_does_not_stop_a_move_to_recreate() {
    let lab = Lab::shared();
    let app = deployment("app", "app:1");
    let bd = lab.install([&app]);
    let uid = lab.uid(&app);
    bd.upgrade([&app.with(json!({"spec": {"strategy": {"type": "Recreate"}}}))]);
    assert_eq!((lab.uid(&app), lab.field(&app, "/spec/strategy")), (uid, json!({"type": "Recreate"})));
}

fn expiring(image: &str, seconds: u32) -> Value {
    job("setup", image).with(json!({"spec": {"ttlSecondsAfterFinished": seconds}}))
}

#[test]
fn a_finished_job_that_was_removed_runs_again_only_if_it_changes() {
    let lab = Lab::private();
    let setup = expiring("app:1", 3600);
    let bd = lab.deploy(&lab.push([&setup, &settings("1")]));
    lab.finish(&setup);
    eventually("the Job is complete", || !lab.field(&setup, "/status/completionTime").is_null());
    bd.ready();
    lab.falls_silent();

    lab.delete(&setup);
    lab.falls_silent();
    assert!(!lab.exists(&setup));
    lab.start_controller(&[]);
    bd.upgrade([&setup, &settings("2")]);
    assert!(!lab.exists(&setup));

    bd.change_to([&expiring("app:2", 3600)]);
    eventually_eq(|| lab.image(&setup), "app:2");
}

#[test]
fn a_job_that_expires_the_moment_it_ends_is_not_run_again() {
    let lab = Lab::shared();
    let setup = expiring("app:1", 0);
    let bd = lab.deploy(&lab.push([&setup]));
    bd.installed();
    lab.finish(&setup);
    lab.wait_gone(&setup);
    bd.ready();
    lab.falls_silent();
    assert!(!lab.exists(&setup));
}

#[test]
fn a_job_that_is_deleted_before_it_ends_comes_back() {
    let lab = Lab::shared();
    let setup = expiring("app:1", 0);
    lab.deploy(&lab.push([&setup])).installed();
    lab.assert_repaired(&setup);
}

#[test]
fn a_secret_is_not_recreated_while_it_has_keys_that_others_added() {
    let lab = Lab::shared();
    let login = secret("login", json!({"user": "a"}));
    let bd = lab.install([&login]);
    lab.patch(&login, json!({"data": {"generated": "YQ=="}}));

    bd.change_to([&login.with(json!({"type": "example.com/login"}))]);
    assert_mentions(&bd.held("Rejected"), &["login", "keys"]);
    assert_eq!(lab.field(&login, "/data/generated"), "YQ==");
    lab.patch(&login, json!({"data": {"generated": null}}));
    bd.ready();
    assert_eq!(lab.field(&login, "/type"), "example.com/login");
}

#[test]
fn an_immutable_secret_is_recreated_with_what_others_have_added_and_filled() {
    let lab = Lab::shared();
    let version = |user| secret("login", json!({"user": user, "key": ""}));
    let (login, theirs) = (version("a"), json!({"key": "aXNzdWVk", "added": "eA=="}));
    let bd = lab.install([&login]);
    lab.patch_as("operator", &login, "", frozen(json!({"data": theirs})));

    let edited = frozen(version("b")).annotated("note", "new");
    for (next, user) in [(frozen(version("b")), "Yg=="), (edited, "Yg=="), (version("c"), "Yw==")] {
        bd.upgrade([&next]);
        assert_eq!(lab.field(&login, "/data"), theirs.with(json!({"user": user})));
    }
    bd.uninstall();
    assert!(lab.exists(&login));
}
