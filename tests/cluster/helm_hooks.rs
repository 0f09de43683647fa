//! A chart's hooks: failures, restarts and uninstalls. `helm_versus` compares the ordinary course with Helm's.

use crate::lab::*;

const NOTHING: [&str; 0] = [];

fn is_gone(lab: &Lab, bd: &BundleDeployment) -> bool {
    !lab.exists(&object("core.rukpak.io/v1alpha2", "BundleDeployment", &bd.name))
}

fn delete(lab: &Lab, bd: &BundleDeployment, cascade: &str) {
    lab.kubectl(&["delete", "bundledeployment", &bd.name, "--wait=false", &format!("--cascade={cascade}")]).output();
}

#[test]
fn pre_upgrade_hooks_come_before_templated_crds_and_what_runs_is_repaired_meanwhile() {
    let lab = Lab::shared();
    let (crd, migrate) = (lab.widgets().annotated("version", "{{ .Values.version }}"), task("migrate", "app:1"));
    let bd = lab.deploy(&lab.push_chart(&[SETTINGS, &format!("{crd:#}"), &hook(&migrate, "pre-upgrade")]));
    bd.ready();
    bd.set_version("2");
    bd.wait_for_message("Installed", "migrate to complete");
    lab.delete(&settings(""));
    lab.wait_for(&settings(""));
    let versions = || [lab.version(), lab.field(&crd, "/metadata/annotations/version")];
    assert_eq!(versions(), ["default", "default"]);
    lab.finish(&migrate);
    bd.ready();
    assert_eq!(versions(), ["2", "2"]);
    lab.delete(&migrate);
    lab.wait_gone(&migrate);
    steadily("a hook is not repaired", || !lab.exists(&migrate) && bd.is("Ready"));
}

#[test]
fn a_failed_hook_stalls_names_its_pod_and_runs_again_on_a_refresh() {
    let (lab, rights) = (Lab::shared(), account("migrator"));
    let (jobs, failing) = (Jobs::of(&lab), task("migrate", "fails:1"));
    let bd = lab.deploy(&lab.push_chart(&[
        SETTINGS,
        &hook_with(&rights, "pre-install", -2, "hook-succeeded"),
        &hook_with(&task("backup", "backup:1"), "pre-install", -1, "hook-succeeded"),
        &hook(&failing, "pre-install"),
    ]));
    assert_eq!(jobs.run_until("it stalls", || bd.is("Stalled")), ["backup:1", "fails:1"]);
    let pod = lab.list(&object("v1", "Pod", ""), "job-name=migrate").remove(0);
    assert_mentions(&bd.wait("Stalled", true, "InstallFailed"), &[pod.name(), "davit refresh"]);
    assert!(!lab.exists(&rights) && !lab.exists(&settings("")));

    let first = lab.uid(&failing);
    lab.davit(&["refresh", &bd.name]).output();
    eventually("it runs again", || lab.field(&failing, "/metadata/uid").as_str().is_some_and(|uid| uid != first));
    assert!(lab.exists(&rights) && !lab.exists(&task("backup", "")));
    lab.finish(&failing);
    bd.ready();
    assert!(!lab.exists(&rights));
}

#[test]
fn a_failed_pod_runs_again_once_it_is_deleted() {
    let lab = Lab::shared();
    let pod = object("v1", "Pod", "check").with(json!({"spec": job("check", "app:1")["spec"]["template"]["spec"]}));
    let end = |phase: &str| {
        eventually("the pod runs", || lab.exists(&pod) && lab.field(&pod, "/status/phase") == "Running");
        lab.call("PATCH", &format!("{}/status", lab.path(&pod)), Some(&json!({"status": {"phase": phase}}))).ok();
    };
    let bd = lab.deploy(&lab.push_chart(&[SETTINGS, &hook(&pod, "pre-install")]));
    end("Failed");
    assert_mentions(&bd.wait("Installed", false, "InstallFailed"), &["hook Pod", "check failed"]);
    lab.delete(&pod);
    end("Succeeded");
    bd.ready();
}

#[test]
fn a_restart_runs_no_finished_hook_twice_even_if_it_expires_at_once() {
    let lab = Lab::private();
    let expiring = |name| task(name, &format!("{name}:1")).with(json!({"spec": {"ttlSecondsAfterFinished": 0}}));
    let [seed, drain] = ["seed", "drain"].map(expiring);
    let bd = lab.deploy(&lab.push_chart(&[SETTINGS, &hook(&seed, "pre-install"), &hook(&drain, "pre-delete")]));
    let finish_unseen = |job: &Value| {
        lab.wait_for(job);
        lab.kill_controller();
        lab.finish(job);
        eventually("it has completed", || lab.field(job, "/status/completionTime").is_string());
        lab.start_controller(&[]);
    };
    finish_unseen(&seed);
    assert_eq!(Jobs::of(&lab).run_until("it is ready", || bd.is("Ready")), NOTHING);
    lab.wait_gone(&seed);
    delete(&lab, &bd, "foreground");
    finish_unseen(&drain);
    assert_eq!(Jobs::of(&lab).run_until("it is gone", || is_gone(&lab, &bd)), NOTHING);
}

#[test]
fn a_failed_delete_hook_holds_the_deletion_until_it_is_waived() {
    let lab = Lab::shared();
    let jobs = Jobs::of(&lab);
    let hooks = [hook(&task("drain", "fails:1"), "pre-delete"), hook(&task("sweep", "sweep:1"), "post-delete")];
    let bd = lab.deploy(&lab.push_chart(&[SETTINGS, &hooks[0], &hooks[1]]));
    bd.ready();
    let plan = lab.davit(&["uninstall", &bd.name, "--dry-run"]).output();
    let places = ["pre-delete: Job", "post-delete: Job", "To be deleted"].map(|text| plan.find(text).unwrap());
    assert!(places.is_sorted(), "{plan}");

    delete(&lab, &bd, "background");
    assert_eq!(jobs.run_until("it is held", || bd.is("Held")), ["fails:1"]);
    assert_mentions(&bd.held("HookFailed"), &["drain failed", "kubectl logs", "spec.upgrade.waive"]);
    assert!(bd.is("Stalled") && lab.exists(&settings("")));
    bd.waive("HookFailed");
    lab.wait_for(&task("sweep", ""));
    assert!(!lab.exists(&settings("")));
    assert_eq!(jobs.run_until("it is gone", || is_gone(&lab, &bd)), ["sweep:1"]);
    assert!(lab.list(&task("", ""), "").is_empty());
}

#[test]
fn a_delete_hook_that_never_ends_can_be_waived_too() {
    let lab = Lab::shared();
    let image = lab.push_chart(&[SETTINGS, &hook(&task("drain", "app:1"), "pre-delete")]);
    let bd = lab.deploy(&image);
    bd.ready();
    bd.set_upgrade(json!({"timeout": "1s"}));
    delete(&lab, &bd, "background");
    assert_mentions(&bd.held("HookFailed"), &["upgrade.timeout", "drain"]);
    bd.waive("HookFailed");
    eventually("it is gone", || is_gone(&lab, &bd));
}

#[test]
fn orphaning_runs_no_delete_hook() {
    let lab = Lab::shared();
    let image = lab.push_chart(&[SETTINGS, &hook(&task("drain", "app:1"), "pre-delete,post-delete")]);
    let bd = lab.deploy_with(&image, json!({"deletionPolicy": "Orphan"}));
    bd.ready();
    assert!(!lab.davit(&["uninstall", &bd.name, "--dry-run"]).output().contains("Hooks"));
    bd.uninstall();
    assert!(lab.exists(&settings("")) && !lab.exists(&task("drain", "")));
}

#[test]
fn what_an_earlier_revisions_hooks_made_is_found_at_uninstall_and_no_hook_deletes_a_claim() {
    let lab = Lab::shared();
    let (rights, login, data) = (account("seeder"), secret("login", json!({"a": "b"})), claim("data"));
    let on_install =
        |object| format!("{{{{ if .Release.IsInstall }}}}\n{}\n{{{{ end }}}}", hook(object, "pre-install"));
    let replaced = hook_with(&data, "pre-install,pre-upgrade", 0, "before-hook-creation,hook-succeeded");
    let bd = lab.deploy(&lab.push_chart(&[SETTINGS, &on_install(&rights), &on_install(&login), &replaced]));
    bd.ready();
    let uids = || [&rights, &login, &data].map(|object| lab.uid(object));
    let first = uids();
    // The install's revision leaves the store.
    for version in ["2", "3", "4", "5", "6"] {
        bd.set_version(version);
        bd.ready();
    }
    assert_eq!(uids(), first);
    bd.uninstall();
    assert!(!lab.exists(&rights) && lab.exists(&data));
    assert_eq!(lab.field(&login, "/metadata/annotations/davit.dev~1released-by"), *bd.name);
}

#[test]
fn a_rollback_runs_its_own_hooks_and_takes_the_unfinished_upgrades_rights() {
    let lab = Lab::shared();
    let (rights, migrate, undo) = (account("migrator"), job("migrate", "app:1"), job("undo", "app:1"));
    let bd = lab.deploy(&lab.push_chart(&[
        SETTINGS,
        &hook_with(&rights, "post-upgrade", -1, "hook-succeeded"),
        &hook(&migrate, "post-upgrade"),
        &hook(&undo, "pre-rollback"),
    ]));
    bd.ready();
    bd.set_version("2");
    bd.wait_for_message("Installed", "migrate to complete");
    bd.set_upgrade(json!({"onTimeout": "Rollback", "timeout": "1s"}));
    lab.wait_for(&undo);
    assert!(lab.version() == "2" && lab.exists(&rights));
    lab.finish(&undo);
    eventually_eq(|| lab.version(), "default");
    lab.wait_gone(&rights);
    bd.held("RolledBack");
}

#[test]
fn a_hook_takes_nothing_that_is_anothers() {
    let lab = Lab::shared();
    let uid = lab.apply(&marker("theirs"))["metadata"]["uid"].clone();
    let bd = lab.deploy(&lab.push_chart(&[SETTINGS, &hook(&marker("theirs"), "pre-install")]));
    assert_mentions(&bd.held("OwnershipConflict"), &["theirs"]);
    assert_eq!(lab.uid(&marker("theirs")), uid);
}

#[test]
fn the_rights_of_a_hook_are_a_risk() {
    let lab = Lab::shared();
    let bd = lab.deploy_with(&lab.push_chart(&[SETTINGS]), json!({"upgrade": {"approval": "OnRisk"}}));
    bd.ready();
    let reader = role("reader", read_rules("secrets"));
    let hooks = [&reader, &binding("reader", &reader, "default")].map(|object| hook(object, "pre-upgrade"));
    bd.pin(&lab.push_chart(&[SETTINGS, &hooks[0], &hooks[1]]));
    assert_mentions(&bd.held("ApprovalRequired"), &["secrets"]);
    assert!(!lab.exists(&reader));
}
