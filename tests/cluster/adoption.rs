//! Taking objects over from other tools, and handing them from one BundleDeployment to another.

use crate::lab::*;

fn adopting() -> Value {
    json!({"adoption": "Unowned"})
}

fn with_stale_key() -> Value {
    settings("old").with(json!({"data": {"stale": "yes"}}))
}

#[track_caller]
fn assert_adopted_cleanly(lab: &Lab) {
    lab.patch_as("injector", &settings(""), "", json!({"data": {"injected": "yes"}}));
    let uid = lab.uid(&settings(""));
    let bd = lab.deploy(&lab.push([&settings("1")]));
    assert_mentions(&bd.held("OwnershipConflict"), &["settings", "adoption"]);

    bd.edit(adopting());
    bd.ready();
    let live = lab.get(&settings(""));
    assert_eq!(live["metadata"]["uid"], uid);
    assert_eq!(live["data"], json!({"version": "1", "injected": "yes"}));
    assert!(!live["metadata"].to_string().contains("last-applied-configuration"), "{live}");
    let mut managers: Vec<_> =
        items(&live["metadata"]["managedFields"]).iter().map(|one| one["manager"].as_str().unwrap()).collect();
    managers.sort_unstable();
    assert_eq!(managers, ["davit", "injector"]);

    bd.uninstall();
    assert!(!lab.exists(&live));
}

#[test]
fn what_kubectl_applied_loses_its_stale_fields() {
    for mode in ["--server-side=false", "--server-side=true"] {
        let (lab, scratch) = (Lab::shared(), Scratch::new());
        lab.kubectl(&["apply", mode, "-f", &scratch.write("old.json", with_stale_key().to_string())]).output();
        assert_adopted_cleanly(&lab);
    }
}

#[test]
fn what_helm_3_created_loses_its_stale_fields() {
    let lab = Lab::shared();
    lab.create_all("helm", &[with_stale_key().annotated("meta.helm.sh/release-name", "shop")]);
    assert_adopted_cleanly(&lab);
}

#[test]
fn what_helm_4_applied_loses_its_stale_fields() {
    let lab = Lab::shared();
    lab.apply_as("helm", &with_stale_key().annotated("meta.helm.sh/release-name", "shop"));
    assert_adopted_cleanly(&lab);
}

#[test]
fn another_bundle_deployments_object_is_never_adopted() {
    let lab = Lab::shared();
    let owner = lab.install([&settings("1")]);
    let rival = lab.deploy_with(&lab.push([&settings("2")]), adopting());
    assert_mentions(&rival.held("OwnershipConflict"), &[&owner.name]);
    assert_eq!(lab.version(), "1");
}

#[test]
fn an_object_that_another_waits_for_is_handed_over_instead_of_pruned() {
    let lab = Lab::shared();
    let giver = lab.install([&settings("1"), &marker("stays")]);
    let uid = lab.uid(&settings(""));
    let taker = lab.deploy(&lab.push([&settings("2")]));
    taker.held("OwnershipConflict");

    giver.upgrade([&marker("stays")]);
    taker.ready();
    assert_eq!((lab.uid(&settings("")), lab.version()), (uid.clone(), json!("2")));
    assert_eq!(taker.config_names(), ["settings"]);
    giver.uninstall();
    assert_eq!(lab.uid(&settings("")), uid);
}

#[test]
fn an_object_that_awaits_pruning_is_handed_over_too() {
    let lab = Lab::shared();
    let giver = lab.install([&with_stale_key()]);
    let (uid, app) = (lab.uid(&settings("")), deployment("app", "broken:1"));
    giver.change_to([&app]);
    giver.installed();
    let taker = lab.deploy(&lab.push([&settings("2")]));
    taker.held("OwnershipConflict");

    lab.set_pods_ready(&app, true);
    giver.ready();
    taker.ready();
    assert_eq!((lab.uid(&settings("")), lab.field(&settings(""), "/data")), (uid, json!({"version": "2"})));
}

#[test]
fn a_rename_is_no_outage() {
    let lab = Lab::shared();
    let objects = [
        lab.widgets(),
        lab.widget("shipped"),
        account("app"),
        lab.cluster_role("app"),
        service("app"),
        deployment("app", "app:1"),
    ];
    let old = lab.install(&objects);
    let uids = || objects.each_ref().map(|object| lab.uid(object));
    let before = uids();
    let new = lab.deploy(&lab.push(&objects));
    new.held("OwnershipConflict");

    old.uninstall();
    new.ready();
    assert_eq!(uids(), before);
    assert_eq!(lab.list(&object("apps/v1", "ReplicaSet", ""), "").len(), 1, "the pods were replaced");
    new.uninstall();
    assert!(objects.iter().all(|object| !lab.exists(object)));
}

#[test]
fn a_shared_namespace_passes_to_the_bundle_that_remains() {
    let lab = Lab::shared();
    let shared = namespace(&lab.unique("shared"));
    let (first, second) = (lab.install([&shared]), lab.install([&shared]));
    first.uninstall();
    eventually_eq(|| lab.field(&shared, "/metadata/labels")[OWNER_NAME].clone(), json!(second.name));
}
