//! Restoring from a backup, and losing parts of davit itself.

use crate::lab::*;

fn own_crd() -> Value {
    object("apiextensions.k8s.io/v1", "CustomResourceDefinition", "bundledeployments.core.rukpak.io")
}

/// As a backup tool restores it.
fn backup(lab: &Lab, object: &Value) -> Value {
    let dropped = json!({"uid": null, "resourceVersion": null, "managedFields": null, "ownerReferences": null, "finalizers": null});
    lab.get(object).with(json!({"metadata": dropped, "status": null}))
}

fn restore(lab: &Lab, copies: &[Value]) {
    copies.iter().for_each(|copy| lab.create_all("backup", std::slice::from_ref(copy)));
}

/// Stops davit, and removes everything. Returns copies of the objects, the BundleDeployment and the store.
fn disaster(lab: &Lab, bd: &BundleDeployment, objects: &[Value]) -> [Vec<Value>; 3] {
    lab.falls_silent();
    lab.kill_controller();
    let all = [objects.to_vec(), vec![bd.manifest.clone()], bd.stored("davit.")];
    let copies = all.each_ref().map(|part| part.iter().map(|object| backup(lab, object)).collect());
    lab.patch(&bd.manifest, json!({"metadata": {"finalizers": null}}));
    all.iter().rev().flatten().for_each(|object| lab.delete(object));
    all.iter().flatten().for_each(|object| lab.wait_gone(object));
    copies
}

#[test]
fn a_backup_is_taken_up_without_the_registry_whenever_its_secrets_come() {
    for secrets_first in [true, false] {
        let lab = Lab::private();
        let (front, objects) = (Front::of(lab.registry), [settings("1"), account("app"), marker("dropped")]);
        let bd = lab.deploy(&front.route(&lab.push(&objects)));
        bd.ready();
        let [copies, deployment, store] = disaster(&lab, &bd, &objects);
        drop(front);

        restore(&lab, &copies);
        let uids = || objects.each_ref().map(|object| lab.uid(object));
        let before = uids();
        lab.start_controller(&[]);
        if secrets_first {
            restore(&lab, &[store, deployment].concat());
        } else {
            restore(&lab, &deployment);
            bd.wait("Unpacked", false, "UnpackFailed");
            restore(&lab, &store);
        }
        bd.ready();
        assert_eq!(uids(), before);
        lab.assert_repaired(&objects[1]);
        bd.upgrade(&objects[..2]);
        assert_eq!(bd.config_names(), ["settings"]);
        bd.uninstall();
        assert!(!lab.exists(&objects[0]) && bd.stored("davit.").is_empty());
    }
}

#[test]
fn a_backup_without_the_secrets_is_pulled_again_and_older_secrets_do_no_harm() {
    let lab = Lab::private();
    let objects = [settings("2"), marker("stays")];
    let bd = lab.install([&settings("1"), &objects[1]]);
    bd.upgrade(&objects);
    let [copies, deployment, store] = disaster(&lab, &bd, &objects);
    restore(&lab, &[copies, deployment].concat());
    let uids = || objects.each_ref().map(|object| lab.uid(object));
    let before = uids();

    lab.start_controller(&[]);
    bd.ready();
    restore(&lab, &store.into_iter().filter(|secret| !lab.exists(secret)).collect::<Vec<_>>());
    lab.start_controller(&[]);
    lab.falls_silent();
    bd.ready();
    assert_eq!((uids(), lab.version()), (before, json!("2")));
}

#[test]
fn a_whole_store_that_was_lost_while_davit_was_down_is_made_again() {
    let lab = Lab::private();
    let objects = [settings("1"), account("app")];
    let bd = lab.install(&objects);
    let uids = || objects.each_ref().map(|object| lab.uid(object));
    let (before, stored) = (uids(), bd.stored("davit."));
    lab.kill_controller();
    stored.iter().for_each(|secret| lab.delete(secret));

    lab.start_controller(&[]);
    eventually_eq(|| bd.stored("davit.").len(), stored.len());
    lab.falls_silent();
    bd.ready();
    assert_eq!(uids(), before);
    lab.assert_repaired(&objects[0]);
}

#[test]
fn removing_the_namespace_and_the_crd_in_any_order_deletes_nothing() {
    let lab = Lab::private();
    lab.discard_cluster_afterwards();
    let (home, crd) = (namespace(&lab.system_namespace), own_crd());
    let orders = [(true, [&home, &crd]), (true, [&crd, &home]), (false, [&crd, &home])];
    for (round, (running, order)) in orders.into_iter().enumerate() {
        let objects = [marker(&format!("settings{round}")), claim(&format!("data{round}"))];
        let bd = lab.deploy_with(&lab.push(&objects), json!({"deletionPolicy": "Purge"}));
        bd.installed();
        let uids = || objects.each_ref().map(|object| lab.uid(object));
        let before = uids();
        if !running {
            lab.kill_controller();
        }
        for part in order {
            lab.delete(part);
            if running || *part == home {
                lab.wait_gone(part);
            }
        }
        if !running {
            lab.start_controller(&[]);
            lab.wait_gone(&crd);
        }
        lab.falls_silent();
        assert_eq!(uids(), before);

        lab.apply(&home);
        lab.kubectl(&["apply", "--server-side", "--kustomize", repository("crds").to_str().unwrap()]).output();
        eventually("the CRD is served", || lab.call("GET", &lab.collection(&bd.manifest), None).is_ok());
        lab.start_controller(&[]);
    }
}

/// Deletes the BundleDeployments and loses their store while davit is down, and starts it again.
fn delete_without_the_store(lab: &Lab, all: &[&BundleDeployment]) {
    lab.kill_controller();
    for bd in all {
        bd.stored("davit.").iter().for_each(|secret| lab.delete(secret));
        lab.delete(&bd.manifest);
    }
    lab.start_controller(&[]);
}

#[test]
fn an_uninstall_without_the_store_pulls_what_was_installed_and_removes_it() {
    let lab = Lab::private();
    let (objects, disk) =
        ([settings("1"), lab.cluster_role("reader")], claim("disk").annotated("davit.dev/ignore-health", "true"));
    let (tag, _) = lab.move_tag(objects.iter().chain([&disk]));
    let bd = lab.deploy_with(&tag, json!({"pollInterval": "1h"}));
    bd.ready();
    lab.falls_silent();
    let uid = lab.uid(&disk);
    lab.move_tag([&marker("newer")]);

    delete_without_the_store(&lab, &[&bd]);
    bd.wait_for_message("Held", "--cascade=orphan");
    assert!(objects.iter().all(|object| lab.exists(object)));
    bd.refresh();
    lab.wait_gone(&bd.manifest);
    assert!(objects.iter().all(|object| !lab.exists(object)), "its objects are left behind");
    assert_eq!((lab.uid(&disk), lab.writes_to(&marker("newer"))), (uid, 0));
    eventually_eq(|| bd.stored("davit.").len(), 0);
}

#[test]
fn an_uninstall_without_the_store_or_the_registry_is_held_until_the_pull_works_or_it_orphans() {
    let lab = Lab::private();
    let front = Front::of(lab.registry);
    let [patient, orphaning] = ["removed", "left"].map(|name| lab.deploy(&front.route(&lab.push([&marker(name)]))));
    patient.ready();
    orphaning.ready();
    front.set_rule(|_| Reply::Status(503, "Content-Type", "text/plain".into()));

    delete_without_the_store(&lab, &[&patient, &orphaning]);
    for bd in [&patient, &orphaning] {
        bd.wait_for_message("Held", "503");
        assert_mentions(&bd.wait("Held", true, "RequirementsNotMet"), &["deletionPolicy", "Orphan"]);
    }
    orphaning.edit(json!({"deletionPolicy": "Orphan"}));
    lab.wait_gone(&orphaning.manifest);
    assert!(lab.exists(&patient.manifest) && lab.exists(&marker("removed")));

    front.set_rule(|_| Reply::Forward);
    patient.refresh();
    patient.wait_for_message("Held", "--cascade=orphan");
    patient.refresh();
    lab.wait_gone(&patient.manifest);
    assert!(!lab.exists(&marker("removed")) && lab.exists(&marker("left")));
}
