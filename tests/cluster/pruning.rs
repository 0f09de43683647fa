//! What leaves a bundle leaves the cluster, unless it is data.

use crate::lab::*;

#[test]
fn an_upgrade_changes_in_place_and_prunes_and_so_does_going_back() {
    let lab = Lab::shared();
    let (stays, goes) = (config("stays", json!({"a": "1", "b": "1"})), marker("goes"));
    let first = lab.push([&stays, &goes]);
    let bd = lab.deploy(&first);
    bd.ready();
    let (uid, revision) = (lab.uid(&stays), bd.status()["installed"]["revision"].clone());

    bd.upgrade([&config("stays", json!({"a": "2"})), &marker("comes")]);
    assert_eq!(bd.config_names(), ["comes", "stays"]);
    assert_eq!(lab.field(&stays, "/data"), json!({"a": "2"}));
    assert_eq!(bd.status()["history"][1]["revision"], revision);

    bd.pin(&first);
    bd.ready();
    assert_eq!(bd.config_names(), ["goes", "stays"]);
    assert_eq!((lab.uid(&stays), lab.field(&stays, "/data")), (uid, stays["data"].clone()));
    assert_eq!(bd.status()["installed"]["revision"], revision);
}

#[test]
fn old_objects_stay_and_are_repaired_until_the_new_revision_is_healthy() {
    let lab = Lab::shared();
    let (first, second) = (lab.cluster_role("first"), lab.cluster_role("second"));
    let bd = lab.install([&first, &deployment("app", "app:1")]);

    bd.change_to([&second, &deployment("app", "broken:2")]);
    bd.wait("Installed", true, "InstallationSucceeded");
    lab.assert_repaired(&first);

    bd.upgrade([&deployment("app", "app:3")]);
    assert!(!lab.exists(&first) && !lab.exists(&second));
}

#[test]
fn neither_the_api_version_nor_a_needless_namespace_is_part_of_identity() {
    let lab = Lab::shared();
    let spec =
        json!({"maxReplicas": 3, "scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": "absent"}});
    let scaler = |version| object(version, "HorizontalPodAutoscaler", "scaler").with(json!({"spec": spec}));
    let role = lab.cluster_role("reader");
    let bd = lab.install([&scaler("autoscaling/v1"), &role.in_namespace("anywhere")]);
    let uids = || (lab.uid(&scaler("autoscaling/v2")), lab.uid(&role));
    let before = uids();

    bd.upgrade([&scaler("autoscaling/v2"), &role]);
    assert_eq!(uids(), before);
}

#[test]
fn an_object_served_by_two_groups_is_not_pruned_under_its_old_name() {
    let lab = Lab::shared();
    // Events are the one built-in kind that two groups serve.
    let about = json!({"kind": "ConfigMap", "name": "settings", "namespace": lab.namespace});
    let common = json!({"eventTime": "2026-01-01T00:00:00.000000Z", "reportingInstance": "a", "action": "A", "reason": "R", "type": "Normal"});
    let old = object("v1", "Event", "twice")
        .with(common.with(json!({"involvedObject": about, "reportingComponent": "a.example/a"})));
    let new = object("events.k8s.io/v1", "Event", "twice")
        .with(common.with(json!({"regarding": about, "reportingController": "a.example/a"})));
    let bd = lab.install([&old]);
    let uid = lab.uid(&old);

    bd.upgrade([&new]);
    assert_eq!(lab.uid(&new), uid);
}

#[test]
fn a_foreign_object_that_copied_our_labels_is_never_deleted() {
    let lab = Lab::shared();
    let bd = lab.install([&marker("parent")]);
    let labels = lab.field(&marker("parent"), "/metadata/labels");
    let child = lab.apply(&marker("child").with(json!({"metadata": {"labels": labels}})));

    bd.upgrade([&marker("other")]);
    assert_eq!(bd.status()["strays"], Value::Null);
    bd.uninstall();
    assert_eq!(lab.get(&child), child);
}

#[test]
fn a_refused_deletion_is_remembered_across_later_revisions() {
    let lab = Lab::shared();
    let stubborn = marker("stubborn");
    let bd = lab.install([&stubborn]);
    let denial = lab.deny("DELETE", &stubborn);

    for name in ["second", "third"] {
        bd.change_to([&marker(name)]);
        assert_eq!(bd.wait_for_message("Ready", "stubborn")["status"], "False");
    }
    lab.delete(&denial);
    bd.ready();
    assert_eq!(bd.config_names(), ["third"]);
}

#[test]
fn what_a_half_applied_revision_made_is_pruned_by_the_next() {
    let lab = Lab::shared();
    let bd = lab.install([&marker("first")]);
    let (reached, refused) = (account("reached"), marker("refused"));
    lab.deny("CREATE", &refused);

    bd.change_to([&reached, &refused]);
    assert_mentions(&bd.wait("Installed", false, "InstallFailed"), &["refused", "denied by the lab"]);
    assert!(lab.exists(&reached));
    assert_ne!(bd.status()["current"], bd.status()["installed"]);
    lab.assert_repaired(&marker("first"));

    bd.upgrade([&marker("third")]);
    assert!(!lab.exists(&reached));
    assert_eq!(bd.config_names(), ["third"]);
}

#[test]
fn data_is_released_and_can_be_taken_up_again() {
    let lab = Lab::shared();
    let storage = json!({"capacity": {"storage": "1Gi"}, "accessModes": ["ReadWriteOnce"], "storageClassName": lab.namespace, "hostPath": {"path": "/data"}});
    let data = [
        namespace(&lab.unique("shipped")),
        object("v1", "PersistentVolume", &lab.unique("volume")).with(json!({"spec": storage})),
        claim("disk").annotated("davit.dev/ignore-health", "true"),
        lab.widgets(),
        marker("kept").annotated("davit.dev/keep", "true"),
        marker("kept-for-helm").annotated("helm.sh/resource-policy", "keep"),
        marker("kept-by-hand"),
    ];
    let bd = lab.install(&data);
    lab.patch(&marker("kept-by-hand"), json!({}).annotated("davit.dev/keep", "true"));
    let users = lab.apply(&lab.widget("users"));
    let uids = || data.iter().chain([&users]).map(|object| lab.uid(object)).collect::<Vec<_>>();
    let before = uids();

    bd.upgrade([&marker("other")]);
    assert_eq!(uids(), before);
    for object in &data {
        let metadata = lab.field(object, "/metadata");
        assert_eq!(metadata["labels"][OWNER_NAME], Value::Null, "{}", object.name());
        assert_eq!(metadata["annotations"]["davit.dev/released-by"], bd.name, "{}", object.name());
    }
    assert_eq!(lab.field(&marker("kept"), "/data/name"), "kept");

    let heir = lab.install(&data);
    assert_eq!(uids(), before);
    assert_eq!(heir.config_names(), ["kept", "kept-by-hand", "kept-for-helm"]);
}

#[test]
fn a_crd_with_only_shipped_instances_is_pruned() {
    let lab = Lab::shared();
    let bd = lab.install([&lab.widgets(), &lab.widget("shipped")]);
    bd.upgrade([&marker("other")]);
    assert!(!lab.exists(&lab.widgets()));
}

#[test]
fn a_stateful_set_does_not_take_its_claims_with_it() {
    let lab = Lab::shared();
    let retention = json!({"persistentVolumeClaimRetentionPolicy": {"whenDeleted": "Delete"}});
    let set = stateful_set("db", None, "1Gi").with(json!({"spec": retention}));
    let (bd, disk) = (lab.install([&set]), claim("data-db-0"));
    eventually("it owns its claim", || lab.field(&disk, "/metadata/ownerReferences/0/name") == "db");
    let uid = lab.uid(&disk);

    bd.upgrade([&marker("other")]);
    assert!(!lab.exists(&set));
    assert_eq!(lab.uid(&disk), uid);
    assert!(["ownerReferences", "deletionTimestamp"].iter().all(|name| lab.get(&disk)["metadata"][name].is_null()));
}
